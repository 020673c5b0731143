"""Correlation structures. Importing one here makes it available to ``against``."""

from boxdiag.estimation.model.correlations import ar1 as ar1
from boxdiag.estimation.model.correlations import lags as lags
