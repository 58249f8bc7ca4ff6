"""Tables in and out. Of the rest of bothways, this package imports only `errors`, `terminal` and `data.cells`."""
