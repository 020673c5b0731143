"""Reads other packages' fits, formulas and data frames."""
