"""The models of bad rows, their guards, and the search for their modes."""
