"""Box's contaminated normal with eps and kappa fixed: a sum over sets of bad rows."""
