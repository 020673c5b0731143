"""The solved regression and the reference distributions that all methods share."""
