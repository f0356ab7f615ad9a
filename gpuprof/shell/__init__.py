"""IPython's side: running a cell inside a measurement as if it were a plain cell."""
