"""Box's predictive checks and robust posteriors for statsmodels regressions."""

from boxdiag import counts, datasets
from boxdiag.core.validation import BoxdiagWarning
from boxdiag.evidence.harmonic import harmonic_mean_pvalue
from boxdiag.models.bayes import BayesLM, bayes_lm
from boxdiag.models.comparison import compare
from boxdiag.models.evidence import weight_of_evidence
from boxdiag.models.least_squares import OLS, WLS, diagnose, ols, wls
from boxdiag.models.prior import Prior
from boxdiag.version import __version__

__all__ = [
    "OLS",
    "WLS",
    "BayesLM",
    "BoxdiagWarning",
    "Prior",
    "__version__",
    "bayes_lm",
    "compare",
    "counts",
    "datasets",
    "diagnose",
    "harmonic_mean_pvalue",
    "ols",
    "weight_of_evidence",
    "wls",
]
