"""Marginal effects and means: averages of what a model predicts at changed rows."""
