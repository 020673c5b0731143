"""Correlation structures. Importing one here makes it available to ``against``."""
