"""A wrong scale as the cause of an alarm, and the rows that can pass for one."""

from functools import partial

import numpy as np
from scipy import optimize

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.conjugate.box_cox import Powers
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.ties import find_ties
from boxdiag.core.validation import NotApplicable
from boxdiag.criticism import bayes_factor, effects
from boxdiag.criticism.advice import FEWEST_ROBUST_DF, can_discount
from boxdiag.criticism.bad_rows import likeliest_bad_rows
from boxdiag.criticism.bayes_factor import Explanation
from boxdiag.criticism.layout import Layout
from boxdiag.wording import Note, listing, percent

CONVENIENT = {
    -2.0: "the reciprocal of the square",
    -1.0: "the reciprocal",
    -0.5: "the reciprocal of the square root",
    0.0: "the logarithm",
    0.5: "the square root",
    1.0: "no transformation",
    2.0: "the square",
}
_SPELT = {-1.0: "I(1 / {})", 0.0: "np.log({})", 0.5: "np.sqrt({})", 1.0: "{}"}
_POWERS = -2.0, 3.0  # beyond which one stands for a curve, not for a scale
_MOST_LOST = 2  # in log likelihood, by a convenient power that is to be advised
_TOLERANCE = 0.005
_MOST_DECIDING = 2  # rows
# In so many rows, one can decide only if its square is this times the root of n.
_MANY_ROWS, _LEAST_PART = 10_000, 1.0


def convenient(power: float) -> float:
    """The nearest power that has a name."""
    return min(CONVENIENT, key=lambda x: abs(x - power))


def explain(layout: Layout, powers: Powers) -> list[Explanation]:
    """At the likeliest power. A short scale, as of ratings, is to be kept."""
    if (ties := find_ties(layout.regression.response)) and ties.is_coarse:
        return []
    best = optimize.minimize_scalar(
        lambda x: -powers.log_density(x), bounds=_POWERS, options={"xatol": _TOLERANCE}
    )
    gain = -best.fun - powers.log_density(powers.null)
    describe = partial(_describe, layout, powers, best.x, gain)
    where = layout.regression.response_name
    return [Explanation("boxcox", where, bayes_factor.of_gain(gain), describe)]


def _describe(layout: Layout, powers: Powers, power: float, gain: float) -> Note:
    fit, near = layout.regression, convenient(power)
    name = powers.logarithm.factor if powers.logarithm else fit.response_name
    if powers.log_density(near) - powers.log_density(powers.null) < gain - _MOST_LOST:
        near = round(float(power), 2)
    repairs = []
    if near != powers.null and not layout.allowed:
        spelt = _SPELT.get(near, f"I({{}} ** {near})").format(name)
        repairs.append(f"refit with {spelt} as the response")
    if fit.df_resid >= FEWEST_ROBUST_DF:
        repairs.append(f"estimate with {layout.posterior('boxcox')}")
    repair = ", or ".join(repairs) or "refit with that power"
    shrinkage = -np.expm1(-gain / fit.df_resid)
    words = (
        f"The power {power:z.2f} of {name} shrinks the residuals by "
        f"{percent(shrinkage)}."
    )
    effect = effects.of_share(words, 1 - (1 - shrinkage) ** 2)
    return effect.note(
        "the scale of the response.", f"{repair[0].upper()}{repair[1:]}."
    )


def deciding_rows(regression: Regression, powers: Powers, power: float) -> Note | None:
    """A note, if a row or two that are bad on either scale decide `power`."""
    if regression.nobs > _MANY_ROWS and not _may_decide(regression, powers, power):
        return None
    every, roots = np.ones(regression.nobs, dtype=bool), regression.root_weights
    for fit in regression, regression.refit(every, powers.at(power), roots):
        if fit.defect or (bad := likeliest_bad_rows(fit, _MOST_DECIDING)).evidence <= 0:
            continue
        rest = regression.without(bad.rows)
        try:
            rest.require_df(2, "A power")
            posterior = Powers(rest, powers.shift).posterior()
            (lower, upper), without = posterior.conf_int(), posterior.peak
        except NotApplicable:  # the other rows fit exactly, or tie
            lower = upper = without = powers.null
        is_moved = (
            convenient(without) != convenient(power) and not lower <= power <= upper
        )
        if is_moved or lower <= powers.null <= upper:
            return _blame(regression, bad.rows, without, (lower, upper))
    return None


def _may_decide(regression: Regression, powers: Powers, power: float) -> bool:
    """Whether one row has a fair part of the squared residuals, on either scale."""
    other = regression.residuals_of(powers.at(power) * regression.root_weights)
    sizes = np.abs([regression.direction, other / np.abs(other).max(initial=TINY)])
    shares = sizes.max(axis=1) ** 2 / np.vecdot(sizes, sizes)
    return bool(shares.max() * regression.nobs**0.5 > _LEAST_PART)


def _blame(
    regression: Regression, rows: Array, power: float, limits: tuple[float, float]
) -> Note:
    names = listing(regression.labels[rows])
    who = f"rows {names} decide" if len(rows) > 1 else f"row {names} decides"
    then = ", and estimate with robust_posterior()" if can_discount(regression) else ""
    return Note(
        f"But {who} the power: for the other rows it is {power:z.2f} ({limits[0]:z.2f} "
        f"to {limits[1]:z.2f}).",
        f"Look at how the data were recorded there{then}.",
    )
