"""Posteriors with normal errors, in closed form or by one-dimensional quadrature."""
