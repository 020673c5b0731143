"""The one table of the faults that a posterior can allow for."""

from boxdiag.estimation.model import correlations  # noqa: F401, it defines subclasses
from boxdiag.estimation.model.correlation import Correlation
from boxdiag.estimation.model.discrepancy import Fault

CORRELATIONS = {kind.fault.name: kind for kind in Correlation.__subclasses__()}
_SHARE = "{:.0%} of the variance"

# A prior probability is lower for a fault that easily passes for others, or that clean
# data can hardly rule out.
_TABLE = (
    Fault(
        "outlier",
        noun="bad rows",
        term="outliers",
        measure="share of rows",
        parameter="outlier_share",
        place=" ({})",
        prior=0.33,
        options=("eps", "kappa", "contamination", "max_bad", "trusted"),
    ),
    Fault(
        "tails",
        noun="heavy tails",
        term="heavy tails",
        measure="df of t",
        parameter="inverse_df",
        size="t on {:g} df",
        prior=0.1,
    ),
    Fault(
        "skew",
        noun="skewed errors",
        term="skewed errors",
        measure="skewness",
        parameter="skewness",
        size="skewness {:.2g}",
        prior=0.06,
    ),
    Fault(
        "variance",
        noun="unequal variances",
        term="heteroscedasticity",
        measure="ratio of SDs",
        parameter="sd_ratio",
        size="SD ratio {:g}",
        place=" along {}",
        prior=0.2,
        options=("variance",),
    ),
    *(kind.fault._replace(options=kind.options) for kind in CORRELATIONS.values()),
    Fault(
        "cluster",
        noun="clustering",
        term="a random intercept for each group",
        measure="variance share",
        parameter="group_share",
        size=_SHARE,
        place=" by {}",
        prior=0.15,
        options=("groups",),
    ),
    Fault(
        "slopes",
        noun="varying slopes",
        term="random slopes",
        measure="variance share",
        parameter="slope_share",
        size=_SHARE,
        place=" of {}",
        options=("groups", "slopes"),
    ),
    Fault(
        "spatial",
        noun="spatial correlation",
        term="a Gaussian random field with a Matérn covariance",
        measure="variance share",
        parameter="spatial_share",
        size=_SHARE,
        prior=0.2,
        options=("coords",),
    ),
    Fault(
        "censored",
        noun="censoring",
        term="censoring of the response",
        measure="share of rows",
        parameter="censored_share",
        size="{:.0%} of the rows",
        place=" at {}",
        options=("limits",),
    ),
    Fault(
        "boxcox",
        noun="a wrong scale",
        term="a Box-Cox transformation of the response",
        measure="power",
        parameter="power",
        size="power {:z.2f}",
        place=" for {}",
        prior=0.1,
        options=("shift",),
    ),
    Fault(
        "curvature",
        noun="a curve",
        term="cubic terms in the numeric regressors",
        measure="variance share",
        parameter="curve_share",
        size=_SHARE,
        place=" in {}",
        prior=0.35,
    ),
    Fault(
        "sign",
        noun="wrong signs",
        term="responses recorded with the wrong sign",
        measure="share of rows",
        parameter="sign_share",
        place=" ({})",
        options=("contamination",),
    ),
)
FAULTS = {fault.name: fault for fault in _TABLE}
DISTRIBUTIONS = ("outlier", "tails", "skew")  # which can pass for each other
DEFAULT = (*DISTRIBUTIONS, "variance", "ar1", "lags", "cluster", "spatial")


def faults_taking(option: str) -> list[str]:
    """The faults to which an option of ``robust_posterior`` applies."""
    return [name for name, fault in FAULTS.items() if option in fault.options]
