"""Notes on what a default estimate depends on: GLS, a few rows, or one cluster."""

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.estimation.model.screen import PossibleCode
from boxdiag.estimation.posterior.draws import LIKELY
from boxdiag.estimation.projection.estimator import Projection
from boxdiag.tables.cells import figure
from boxdiag.tables.paragraph import rows_named
from boxdiag.tables.terms import ShownTerms
from boxdiag.wording import Note, caution, listing

_GLS_SHIFT = 3  # SDs from least squares, at which a note explains the difference
_DECIDES = 0.7  # standard errors by which a row pulls, if it has half of the variance
_MOSTLY = 0.25  # of a variance, that rests on one cluster
_MOST_VALUES = 3  # of a possible code, that a note lists


def on_gls(shifts: pd.Series, baseline: str) -> list[Note]:
    """Explain the largest of the slopes' shifts from least squares, if it is large."""
    if not shifts.abs().max() > _GLS_SHIFT:
        return []
    finding = (
        f"GLS moves the coefficient of {shifts.abs().idxmax()} far from its {baseline} "
        "estimate, since GLS relies more on short-run changes. A trend may be missing, "
        "or the long-run effect may differ."
    )
    return [Note(finding, f'To use {baseline}, fit with cov_type="HAC".')]


def on_one_row(projection: Projection, is_slope: Array, prob_bad: Array) -> list[Note]:
    """Name a row that is judged valid, but that a slope largely depends on."""
    fit, estimates = projection.scale.fit, projection.estimates
    if not is_slope.any():
        return []
    loadings = fit.loadings[is_slope[~fit.redundant]]
    rows, pulls = projection.covariance.deciding_rows(loadings)
    k = np.abs(pulls).argmax()
    j, row = np.flatnonzero(is_slope)[k], rows[k]
    # A doubtful row pulls by only its weight, but adds its whole share of variance.
    if prob_bad[row] > LIKELY or abs(pulls[k]) < _DECIDES * (1 - prob_bad[row]) ** 2:
        return []
    coef, se = estimates.params.iloc[j], estimates.bse.iloc[j]
    finding = (
        f"The estimate of {estimates.params.index[j]} depends largely on "
        f"{rows_named(fit.regression.labels[[row]])}, which is not judged an outlier. "
        f"Without it, the estimate would be about {figure(coef - pulls[k] * se, se)}."
    )
    return [caution(finding, "Check its values.")]


def on_possible_code(code: PossibleCode, is_kept: Array) -> list[Note]:
    """Name a variable's remote, repeated values that are not judged outliers."""
    if not len(kept := code.values[code.rows & is_kept]):
        return []
    low, high, *values = (f"{x:.7g}" for x in (code.low, code.high, *np.unique(kept)))
    finding = (
        f"In {len(kept):,} of the observations, {code.name} is far from its other "
        f"values ({listing(values, _MOST_VALUES)}, against {low} to {high}). They are "
        "treated as valid. If they are codes for missing data, the estimates are wrong."
    )
    return [caution(finding, "In that case, replace them with NaN.")]


def on_one_cluster(projection: Projection) -> list[Note]:
    """Name the estimates whose uncertainty no cluster's residuals can measure."""
    fit, names = projection.scale.fit, projection.estimates.params.index
    is_lone = np.zeros(len(names), dtype=bool)
    shares = projection.covariance.on_one_cluster(fit.loadings)
    is_lone[~fit.redundant] = shares > _MOSTLY
    is_lone &= fit.regression.varies & names.map(str).isin(ShownTerms.of(names).lines)
    if not is_lone.any():
        return []
    each = "each of " * bool(is_lone.sum() > 1)
    return [
        caution(
            f"The estimate of {each}{listing(names[is_lone])} depends largely on one "
            "cluster, whose own residuals cannot measure its uncertainty. Its interval "
            "assumes that this cluster varies as the others do."
        )
    ]
