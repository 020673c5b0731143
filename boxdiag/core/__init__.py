"""The solved regression and the reference distributions; no particular check."""
