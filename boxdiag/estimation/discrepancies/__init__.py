"""The ways in which a model can be wrong, one to a module."""
