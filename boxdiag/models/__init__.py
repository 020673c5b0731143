"""The fits that users hold, and the only code that reads statsmodels' internals."""
