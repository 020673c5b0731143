"""Linear algebra: the solved regression, and its updates for added or deleted parts."""
