"""Importance sampling and MCMC."""
