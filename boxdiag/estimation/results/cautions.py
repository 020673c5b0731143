"""What a table says when its model still does not fit, and of its intervals."""

import numpy as np
import pandas as pd
from scipy import special

from boxdiag.core.arrays import Array, norms
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.estimation.fitted import FittedModel
from boxdiag.estimation.model.mistyped import Mistyped
from boxdiag.estimation.posterior.draws import LIKELY, Draws
from boxdiag.estimation.posterior.posterior import Posterior
from boxdiag.tables.paragraph import rows_named
from boxdiag.tables.verdict import ALPHA
from boxdiag.wording import Note, caution, listing

MANY_BAD = 0.2  # of the rows
MOST_PHI, _LEAST_DF = 0.99, 1.5  # beyond which each is on its limit
_WIDER = 1.05  # an SD over the model's own, that is worth a note
_LEAST_MARGIN = 1.1  # kappa over its floor
_POWERS = 0.5, 0.0, -1.0
_CLOSER = 0.9  # the residuals' size after a power, over their size without
_LEAST_GAIN = 5  # in the log likelihood


def misfit(fitted: FittedModel, diagnosis: pd.DataFrame, share: float) -> Note:
    """The gravest sign of misfit, with the next call; empty if there is none.

    `share` is that of the rows which are outliers.
    """
    posterior, request = fitted.posterior, fitted.request
    sizes = diagnosis["estimate"][diagnosis["prob"] > LIKELY]
    has_weighed_all = {"boxcox", "curvature"} <= request.probs.keys()
    look = (
        'Call robust_posterior(against="all"), which also considers a Box-Cox '
        "transformation and nonlinearity."
    )
    if has_weighed_all:
        look = "Look for a missing term, and call .sensitivity() to see what matters."

    if "mixture" in sizes:
        return Note(
            "The estimates describe both components together.",
            "Check that both are in the same units, and look for a missing term that "
            "separates them.",
        )
    if share > MANY_BAD and "sign" not in request.probs:
        return caution(
            f"The model may not fit: {share:.0%} of the observations are treated as "
            "outliers, and they may be a second population and not mistakes.",
            f'If they are valid, keep them with trusted="all". {look}',
        )
    is_hinted = request.is_open and not has_weighed_all
    is_uneven = is_hinted and ("variance" in sizes or "skew" in sizes)
    if is_uneven and _suits_a_power(posterior, posterior.prob_bad <= LIKELY):
        return caution(
            "The response may need a transformation, since a Box-Cox power gives a "
            "better fit.",
            look,
        )
    has_outliers = "outlier" in sizes and fitted.draws.prob("outlier") > LIKELY
    if has_outliers and _is_kappa_on_its_floor(fitted.draws):
        return caution(
            "The model may not fit: the outliers are as close to the other "
            "observations as it allows, so they may only reflect non-normal errors.",
            look,
        )
    if "ar1" in sizes and diagnosis.loc["ar1", "upper"] > MOST_PHI:
        return near_random_walk()
    if sizes.get("tails", np.inf) < _LEAST_DF:
        return caution(
            "The model may not fit: the degrees of freedom of Student's t are at their "
            "lower limit, so the tails may be heavier still.",
            look,
        )
    return Note("")


def near_random_walk() -> Note:
    """Warn of serial correlation whose interval reaches past `MOST_PHI`."""
    return caution(
        "The model may not fit: the interval for the AR(1) coefficient phi reaches "
        "almost 1, so the errors may be a random walk.",
        "Fit the first differences instead.",
    )


def mistyped_notes(mistyped: Mistyped | None, effect: str = "") -> list[Note]:
    """Name any rows that were left out for their regressors, and the `effect`."""
    if not mistyped:
        return []
    regression = mistyped.given.regression
    rows = rows_named(regression.labels[mistyped.rows])
    columns = " or ".join(mistyped.names)
    finding = (
        f"In {rows}, {columns} is far beyond its other values, and the response is "
        "not what that would predict. This suggests a typing error or a code for "
        "missing values, so each such row is left out as an outlier."
    )
    if mistyped.is_relearnt:
        finding += (
            " The formula's centres, scales and knots are also computed without them, "
            "and so differ from the original fit's."
        )
    if mistyped.stale_term:
        finding += (
            f" However, {mistyped.stale_term} could not be computed again without "
            "them, so they still set any centre, scale or knots that it has."
        )
    if (lost := mistyped.rest.redundant & ~regression.redundant).any():
        finding += (
            " A factor level then has no observations, so "
            f"{listing(regression.names[lost])} has no estimate. If the empty level "
            "was the reference, this one takes its place."
        )
    advice = (
        f"Correct {columns} in those rows, or list them in trusted= if they are right."
    )
    return [caution(f"{finding} {effect}".rstrip(), advice)]


def scale_notes(base: Conjugate) -> list[Note]:
    """Note a prior or a fixed scale that the posterior keeps."""
    if not base.prior.is_fixed_scale:
        return (
            [Note("The posterior uses the fit's prior.")]
            if base.prior.is_stated
            else []
        )
    note, df = (
        Note("The error SD is held at the fit's fixed scale."),
        base.regression.df_resid,
    )
    with np.errstate(over="ignore"):
        q = np.square(base.regression.radius / base.prior.sigma)
    if special.chdtrc(df, q) > ALPHA:
        return [note]
    excess = caution(
        f"The residuals vary more than that allows (Q = {q:.3g} on {df:,} df), so the "
        "intervals may be too narrow.",
        "To estimate the scale from the data, leave out cov_type.",
    )
    return [note.then(excess)]


def interval_notes(fitted: FittedModel) -> list[str]:
    """What the model's intervals rest on, besides the model."""
    ratios = (fitted.widened.estimates.bse / fitted.posterior.estimates.bse).dropna()
    most = f"The largest increase is {ratios.max() - 1:.0%}, for {ratios.idxmax()}."
    if asked := fitted.request.dependence:
        return [
            f"The fit has {asked.kind.label} standard errors, so the intervals are "
            f"widened to match the {asked.sandwich.label} sandwich covariance wherever "
            f"that is larger. {most}"
        ]
    if ratios.max() > _WIDER:
        return [
            "The data vary more than this model predicts, so the intervals are widened "
            f"towards those of a sandwich covariance. {most}"
        ]
    return []


def _is_kappa_on_its_floor(draws: Draws) -> bool:
    """Whether the outliers are as near the rest as the model allows."""
    outliers = draws.model.outliers
    if not outliers or outliers.kappa:
        return False
    x, on = draws.model.variables(outliers, draws.states)
    given = outliers.given(x, on)
    margins = (given.kappa / outliers.least_kappa(given.share))[on.any(axis=1)]
    return bool(np.quantile(margins, 0.9) < _LEAST_MARGIN)


def _suits_a_power(posterior: Posterior, is_valid: Array) -> bool:
    """Whether the valid rows plainly fit better after a Box-Cox transformation."""
    regression = posterior.base.regression
    y, basis = regression.response[is_valid], regression.within_basis[is_valid]
    if regression.logarithm or len(y) <= regression.full_rank or y.min() <= 0:
        return False
    ratios = y / np.exp(np.log(y).mean())
    powers = np.array([1, *_POWERS])
    z = special.boxcox(ratios[:, None], powers) + 1
    z *= regression.root_weights[is_valid, None]
    if factors := regression.large_factors:
        factors = factors.take(is_valid, regression.root_weights[is_valid])
        z, basis = factors.residuals_of(z.T).T, factors.residuals_of(basis.T).T
    plain, *others = norms((z - basis @ np.linalg.lstsq(basis, z)[0]).T)
    return bool(min(others) < plain * min(_CLOSER, np.exp(-_LEAST_GAIN / len(y))))
