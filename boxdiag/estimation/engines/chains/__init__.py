"""Markov chains on all the unknowns of any composed model."""
