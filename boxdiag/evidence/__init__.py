"""Good's methods for comparing models and priors, and for combining p-values."""
