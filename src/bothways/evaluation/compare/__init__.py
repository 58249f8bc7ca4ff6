"""Model selection: which method, correction and template are most accurate on labelled rows."""
