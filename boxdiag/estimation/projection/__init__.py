"""The default's estimator: least squares without outliers, and its covariance."""
