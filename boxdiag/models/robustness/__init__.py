"""Whether one conclusion survives other analyses, deletions and confounding."""
