"""How strong an omitted variable would have to be (Cinelli and Hazlett, 2020)."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from boxdiag.core.arrays import TINY, norms
from boxdiag.core.linalg.columns import varying_terms
from boxdiag.models.robustness.focus import Focus


class Benchmark(NamedTuple):
    """A measured term's partial R^2 with the focus and with the response.

    `bias` is the most that an omitted variable of that strength could move the focus.
    """

    name: str
    with_focus: float
    with_response: float
    bias: float


def robustness_value(focus: Focus, margin: float = 0.0) -> float:
    """The partial R^2, with both, that would leave the estimate only `margin`."""
    fit = focus.regression
    unit = fit.radius * norms(focus.direction)  # the classical SE times the root of df
    margin *= np.sqrt(fit.df_resid / (fit.df_resid - 1))
    f = max(abs(focus.estimate.coef) - margin, 0) / unit
    value = 2 * f / (np.hypot(f, 2) + f)
    # Past this point, explaining all of the response would narrow the interval.
    if margin and f > unit / margin:
        whole = f + margin / unit
        return float((whole**2 - (margin / unit) ** 2) / (1 + whole**2))
    return float(value)


def strongest_covariate(focus: Focus) -> Benchmark | None:
    """Of the terms that share no variable with the focus, that of the largest bias."""
    fit, found = focus.regression, []
    length = norms(focus.direction)
    fitted = fit.coordinates @ fit.params / fit.radius
    for term in varying_terms(fit):
        is_related = (
            term.variables & focus.variables
            or np.isin(term.columns, focus.columns).any()
        )
        if term.codes is not None or is_related:
            continue
        rows = fit.to_params[term.columns]
        axes = linalg.orth((rows / norms(rows)[:, None]).T)  # what only this term adds
        with_focus = float(np.sum((focus.direction / length @ axes) ** 2))
        odds = float(np.sum((fitted @ axes) ** 2))
        bias = fit.radius * length * _bias_factor(with_focus, odds)
        found.append(Benchmark(term.name, with_focus, odds / (1 + odds), float(bias)))
    return max(found, key=lambda x: (x.bias, x.with_response), default=None)


def _bias_factor(with_focus: float, response_odds: float) -> float:
    """Their bounds on a confounder that is as strong as a covariate, as one factor."""
    of_focus = with_focus / max(1 - with_focus, TINY)
    if of_focus >= 1:
        return np.inf
    of_response = min((1 + of_focus) ** 2 / (1 - of_focus**2) * response_odds, 1)
    return float(np.sqrt(of_response * of_focus / (1 - of_focus)))
