"""Predictions and forecasts from the draws of a posterior."""
