"""A family's reference beside a lagged response, which is no fixed regressor.

A persistent series drifts as if it had breaks, curves and levels of its own, so the F
tests for those reject too often. Each series that is regrown from the fit is therefore
searched in the same way as the data.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.linalg.added_variables import f_test
from boxdiag.core.reference.bootstrap import regrow
from boxdiag.core.reference.sphere import Simulation
from boxdiag.core.structure.dynamics import Dynamics
from boxdiag.criticism.check import Check, Row
from boxdiag.criticism.families.base import Family, surprise

_DRAWS = 1999  # unless the user asks for others
_NEGLIGIBLE_BIAS = 0.01  # in an F statistic, over its SD
# A fault inflates the lags' slopes already. To take off all of their bias as well costs
# power, and to take off none gives too many false alarms.
_CORRECTION = 2 / 3
_MATCHED = 0.975  # the quantile at which a member's inflation is measured
_TAIL_DRAWS = 5  # the most extreme, among which ranks are too coarse for a p-value


def check(family: Family, simulation: Simulation) -> Check | Row:
    """The family's row of a predictive check."""
    if not (dynamics := _dynamics(family, simulation)):
        return family.check()
    own = simulation if simulation.is_forced else replace(simulation, draws=_DRAWS)
    batches = regrow(dynamics, own, family.regrown_width, _CORRECTION)
    drawn = _deflate(family, np.hstack([family.regrown_shares(x) for x in batches]))
    made, pvalue = family.check(), _pvalue(family.least, np.sort(drawn))
    assert made.explain
    return Row(
        surprise(np.r_[family.least, drawn]),
        pvalue,
        False,
        "bootstrap",
        np.r_[pvalue, simulation.rng.random(simulation.draws)],
        made.explain,
        *(made.notes, made.shown, made.where, made.details, family.lagged_weight),
    )


def _dynamics(family: Family, simulation: Simulation) -> Dynamics | None:
    """Any lagged response, unless the series is so long that it may count as fixed."""
    dynamics = family.layout.dynamics if family.regrown_width else None
    if not dynamics or simulation.is_needed(fit := family.regression):
        return dynamics
    # Fitting G levels adds about memory G^2 / n to a chi-square whose SD is root 2G.
    bias = dynamics.memory * family.n_levels**1.5 / fit.nobs
    return dynamics if bias > _NEGLIGIBLE_BIAS else None


def _deflate(family: Family, shares: Array) -> Array:
    """Correct the members by their `shares` in the draws; give each draw's `least`.

    As in Bartlett's correction, each likelihood ratio statistic is scaled down. Without
    that, the members that drift can mimic would hide the others, and overstate their
    Bayes factors. The times of a break share one factor, so that its date is still that
    of least squares. The data count as a draw, so as to stay exchangeable with them.
    """
    df_resid, pvalues = family.regression.df_resid, []
    kinds = [(x.where, x.df) for x in family.members]
    shares = np.c_[[x.share for x in family.members], shares]
    ratios = -np.log(np.maximum(1 - shares, TINY))  # log likelihood ratios, over n / 2
    for kind, weight in dict(zip(kinds, family.weights, strict=True)).items():
        own, df = ratios[[x == kind for x in kinds]], kind[1]
        fixed = -np.log1p(-special.betaincinv(df / 2, (df_resid - df) / 2, _MATCHED))
        family.inflation[kind] = inflation = max(np.quantile(own, _MATCHED) / fixed, 1)
        most = -np.expm1(-own[:, 1:].max(axis=0) / inflation)
        pvalues.append(f_test(most, df, df_resid)[1] / weight)
    family.members = [family.deflated(x) for x in family.members]
    return np.min(pvalues, axis=0)


def _pvalue(least: float, drawn: Array) -> float:
    """By its rank in the sorted draws; in their far tail, in proportion to itself."""
    rank = 1 + drawn.searchsorted(least, "right")
    if rank <= _TAIL_DRAWS:
        rank = _TAIL_DRAWS * least / drawn[_TAIL_DRAWS - 1]
    return float(rank / (1 + len(drawn)))
