"""The ways to compute a posterior. No engine imports another."""
