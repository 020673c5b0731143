"""Box's predictive checks and robust posteriors for statsmodels regressions."""

from boxdiag import counts, datasets
from boxdiag.core.validation import BoxdiagWarning
from boxdiag.evidence.harmonic import harmonic_mean_pvalue
from boxdiag.models.fits.bayes import BayesLM, bayes_lm
from boxdiag.models.fits.diagnose import diagnose
from boxdiag.models.fits.least_squares import OLS, WLS, ols, wls
from boxdiag.models.methods.comparison import compare
from boxdiag.models.methods.evidence import weight_of_evidence
from boxdiag.models.priors.prior import Prior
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
