"""Box's contaminated normal model, as a sum over sets of outliers."""
