"""Box's predictive checks and robust posteriors for statsmodels regressions."""

from boxdiag import datasets
from boxdiag.core.validation import BoxdiagWarning
from boxdiag.models.least_squares import OLS, WLS, diagnose, ols, wls

__version__ = "0.1.0"
__all__ = ["OLS", "WLS", "BoxdiagWarning", "datasets", "diagnose", "ols", "wls"]
