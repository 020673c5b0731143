"""The predictive half of Box's factoring: checks of the model."""
