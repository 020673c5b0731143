"""Sandwich covariances: heteroscedasticity-consistent, clustered and long-run."""
