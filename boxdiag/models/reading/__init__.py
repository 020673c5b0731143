"""Reading of other packages' fits, formulas and data frames."""
