"""Plotting. Only this layer uses matplotlib."""
