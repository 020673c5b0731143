"""The search for the modes of the posterior density."""
