"""Residual plots and one-page reports, for fits and for posteriors."""
