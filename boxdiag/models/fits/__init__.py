"""The public models and their results: OLS, WLS and the Bayesian linear model."""
