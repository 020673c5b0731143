"""Exact sums and integrals, for the error models that have them."""
