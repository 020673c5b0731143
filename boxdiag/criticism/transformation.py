"""A Box-Cox transformation as the likeliest cause, and outliers that can mimic one."""

from functools import partial

import numpy as np
from scipy import optimize

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.conjugate.box_cox import BoxCoxFamily
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.ties import find_ties
from boxdiag.core.validation import NotApplicable
from boxdiag.criticism import bayes_factor, effects
from boxdiag.criticism.advice import MIN_ROBUST_DF, robust_clause
from boxdiag.criticism.bayes_factor import Explanation
from boxdiag.criticism.deletion import likeliest_outliers
from boxdiag.criticism.layout import Layout
from boxdiag.tables.paragraph import rows_named
from boxdiag.wording import Note, percent

CONVENIENT = {
    -2.0: "the reciprocal of the square",
    -1.0: "the reciprocal",
    -0.5: "the reciprocal of the square root",
    0.0: "the logarithm",
    0.5: "the square root",
    1.0: "no transformation",
    2.0: "the square",
}
_FORMULAS = {-1.0: "I(1 / {})", 0.0: "np.log({})", 0.5: "np.sqrt({})", 1.0: "{}"}
_POWERS = -2.0, 3.0  # beyond which a power mimics a nonlinear mean
_MAX_LOSS = 2  # of log likelihood, for a convenient power to be advised
_TOLERANCE = 0.005
_MAX_INFLUENTIAL = 2  # rows
# With so many rows, one is influential only if its square exceeds this times sqrt(n).
_MANY_ROWS, _MIN_SHARE = 10_000, 1.0


def convenient(power: float) -> float:
    """Return the nearest power that has a name."""
    return min(CONVENIENT, key=lambda x: abs(x - power))


def explain(layout: Layout, powers: BoxCoxFamily) -> list[Explanation]:
    """Propose the likeliest power, unless the response is coarse, like a rating."""
    if (ties := find_ties(layout.regression.response)) and ties.is_coarse:
        return []
    best = optimize.minimize_scalar(
        lambda x: -powers.log_density(x), bounds=_POWERS, options={"xatol": _TOLERANCE}
    )
    gain = -best.fun - powers.log_density(powers.null)
    describe = partial(_describe, layout, powers, best.x, gain)
    where = layout.regression.response_name
    evidence, remedy = bayes_factor.from_gain(gain), _remedy(powers, best.x, gain)
    return [Explanation("boxcox", where, evidence, describe, (), remedy)]


def _remedy(powers: BoxCoxFamily, power: float, gain: float) -> effects.Remedy:
    """Choose a convenient power if it is nearly as likely, and else round this one."""
    rounded = convenient(power)
    if powers.log_density(rounded) - powers.log_density(powers.null) < gain - _MAX_LOSS:
        rounded = round(float(power), 2)
    name = f"with the Box-Cox power {rounded:g}" if rounded else "with a logarithm"
    variable = powers.variable or "the response"
    return effects.Remedy(f"{name} of {variable}", (), powers, rounded)


def _describe(layout: Layout, powers: BoxCoxFamily, power: float, gain: float) -> Note:
    fit, change = layout.regression, _remedy(powers, power, gain)
    name = powers.logarithm.factor if powers.logarithm else fit.response_name
    rounded, remedies = change.power, []
    if rounded != powers.null and not layout.allowed:
        code = _FORMULAS.get(rounded, f"I({{}} ** {rounded})").format(name)
        if layout.focus and rounded < 0:  # so that its sign is kept
            code = f"I(-{code[2:]}"
        remedies.append(f"refit with {code} as the response")
    if fit.df_resid >= MIN_ROBUST_DF:
        remedies.append(f"estimate with {layout.posterior('boxcox')}")
    remedy = ", or ".join(remedies) or "refit with that lambda"
    shrinkage = -np.expm1(-gain / fit.df_resid)
    percentage = percent(shrinkage)
    text = (
        f"A Box-Cox transformation of {name} (lambda = {power:z.2f}) reduces the "
        f"residual SD by {percentage}."
    )
    effect = effects.share_effect(text, 1 - (1 - shrinkage) ** 2)
    if layout.focus:
        effect = effects.refit_effect(layout.focus, change)
        effect = effect._replace(text=f"{text} {effect.text}")
    remedy = f"{remedy[0].upper()}{remedy[1:]}."
    return effect.note("the scale of the response.", remedy)


def influence_note(
    regression: Regression, powers: BoxCoxFamily, power: float
) -> Note | None:
    """Return a note if one or two outliers, on either scale, determine `power`."""
    is_large = regression.nobs > _MANY_ROWS
    if is_large and not _has_large_residual(regression, powers, power):
        return None
    all_rows, roots = np.ones(regression.nobs, dtype=bool), regression.root_weights
    for fit in regression, regression.refit(all_rows, powers.at(power), roots):
        if (
            fit.defect
            or (outliers := likeliest_outliers(fit, _MAX_INFLUENTIAL)).evidence <= 0
        ):
            continue
        rest = regression.without(outliers.rows)
        try:
            rest.require_df(2, "A Box-Cox transformation")
            posterior = BoxCoxFamily(rest, powers.shift).posterior()
            (lower, upper), without = posterior.conf_int(), posterior.peak
        except NotApplicable:  # the other rows fit exactly, or tie
            lower = upper = without = powers.null
        is_outside = not lower <= power <= upper
        is_moved = is_outside and convenient(without) != convenient(power)
        if is_moved or lower <= powers.null <= upper:
            return _describe_rows(regression, outliers.rows, without, (lower, upper))
    return None


def _has_large_residual(
    regression: Regression, powers: BoxCoxFamily, power: float
) -> bool:
    """Return whether one row has much of the sum of squares, on either scale."""
    other = regression.residuals_of(powers.at(power) * regression.root_weights)
    sizes = np.abs([regression.direction, other / np.abs(other).max(initial=TINY)])
    shares = sizes.max(axis=1) ** 2 / np.vecdot(sizes, sizes)
    return bool(shares.max() * regression.nobs**0.5 > _MIN_SHARE)


def _describe_rows(
    regression: Regression, rows: Array, power: float, limits: tuple[float, float]
) -> Note:
    verb = "determine" if len(rows) > 1 else "determines"
    subject = f"{rows_named(regression.labels[rows])} {verb}"

    return Note(
        f"But {subject} this estimate: for the other observations, lambda is "
        f"{power:z.2f} (95% interval {limits[0]:z.2f} to {limits[1]:z.2f}).",
        f"Check how the data were recorded there{robust_clause(regression)}.",
    )
