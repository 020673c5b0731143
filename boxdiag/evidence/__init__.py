"""Good's devices for weighing models, priors and p-values."""
