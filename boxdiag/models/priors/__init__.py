"""The ways in which a user can state a prior."""
