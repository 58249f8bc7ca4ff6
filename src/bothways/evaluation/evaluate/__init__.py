"""`bothways.evaluate`: the metrics of one classifier on labelled texts."""
