"""The error model: its discrepancies, their priors and the posterior density."""
