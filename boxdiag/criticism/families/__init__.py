"""Families of tests, each calibrated as a whole by its minimum p-value."""
