"""The reading of ``focus``: a variable, two levels, a coefficient or a contrast."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from boxdiag.hypotheses import constraints
from boxdiag.marginal.formula import Formula
from boxdiag.marginal.plan import STEP, plan_effects
from boxdiag.marginal.population import Block, Scenario
from boxdiag.models.robustness.focus import Focus
from boxdiag.models.robustness.refit import Refitter
from boxdiag.wording import label, listing, nearest, quoted


def read_focus(fit: Any, given: Any) -> Focus:
    """Read a variable, one of its effects' labels, a coefficient or a contrast."""
    source = fit._read()
    if not hasattr(fit, "cov_type"):
        raise ValueError(
            "A focus needs a least-squares fit, which can be refitted with other "
            "observations and terms. Fit with boxdiag.ols; for a Bayesian fit, call "
            ".sensitivity()."
        )
    source.regression.require_df(3, "A focus")
    refit, formula = Refitter(fit, source.regression), None
    with suppress(ValueError):
        formula = fit._formula()
    variables = formula.variables if formula and isinstance(given, str) else []
    named = [x for x in variables if given == x or given.startswith(f"{x}: ")]
    if formula and named:
        focus = _of_variable(refit, formula, max(named, key=len), given)
    else:
        focus = _of_contrast(refit, given, variables)
    if np.isnan(focus.estimate.coef):
        raise ValueError(
            f"The design cannot estimate {focus.name}: it is confounded with other "
            "terms or with the fixed effects. Drop the redundant terms."
        )
    if not focus.estimate.sd > 0:
        raise ValueError(f"The fit has no standard error for {focus.name}.")
    return focus


def _of_variable(refit: Refitter, formula: Formula, variable: str, given: str) -> Focus:
    if any(variable in x.variables for x in refit.regression.absorbed_terms):
        raise ValueError(f"{variable} is absorbed. Put it in the formula instead.")
    plan = plan_effects(formula, variable, None, None, "observed")
    name, changes, labels = variable, plan.changes, [*plan.labels["effect"]]
    if labels != [variable]:
        pair = labels[0] if (given, len(labels)) == (variable, 1) else given
        pair = pair.removeprefix(f"{variable}: ")
        changes = _pair_of(pair, {label(x[0][variable]): x for x in changes})
        name = f"{variable} ({pair})"
    elif not plan.is_slope:  # it is 0 or 1
        changes = changes[::-1]
    if not changes or (name == variable != given):
        raise ValueError(
            f"focus= must name a single comparison between levels of {variable}. The "
            f"comparisons are {listing([*map(quoted, labels)])}."
        )
    above, below = replace(plan, changes=changes).averages()
    steps = plan.population.shares / above.weights.data
    reread = partial(_of_variable, refit, variable=variable, given=given)
    scenarios = above.scenario, below.scenario
    return Focus(name, refit, *scenarios, steps, variable, reread=reread)


def _of_contrast(refit: Refitter, given: Any, variables: list[str]) -> Focus:
    fit, design = refit.regression, refit.design
    try:
        rows, values, labels = constraints.read(given, fit.names)
    except ValueError as error:
        if not isinstance(given, str):
            raise
        near = nearest(given, [*variables, *map(str, fit.names)], 0)
        raise ValueError(
            f"focus={given!r} is not a variable, coefficient or contrast of this fit. "
            f"Did you mean {near!r}?"
        ) from error
    if len(rows) > 1 or values.any():
        raise ValueError('A focus is one contrast, with no constant, such as "a - b".')
    (contrast,), columns = rows, np.flatnonzero(rows[0])
    if rows.sum() == len(columns) == 1 and np.isin(design[:, columns], (0, 1)).all():
        # A dummy goes from its term's reference level to its own.
        columns = next(x.columns for x in fit.terms if columns[0] in x.columns)
        ends, step = [contrast[None, columns], 0 * contrast[None, columns]], 1.0
        codes = np.zeros(fit.nobs, dtype=int)
    else:
        part, along = design[:, columns], contrast[columns]
        sds = part.std(axis=0)
        step = STEP * np.min(np.where(sds > 0, sds, 1) / np.abs(along))
        ends = [part + sign * step / 2 * along for sign in (1, -1)]
        codes = np.arange(fit.nobs)
    dummies = fit.absorbed and fit.absorbed.dummies_with()
    above, below = (
        Scenario(len(contrast), design, [Block(columns, x, codes)], dummies)
        for x in ends
    )
    return Focus(labels[0], refit, above, below, np.full(fit.nobs, step), "", contrast)


def _pair_of(text: str, levels: dict[str, Any]) -> list[Any]:
    """Read "later - earlier" as two of the levels; nothing, if it is no such pair."""
    for first, level in levels.items():
        second = text.removeprefix(f"{first} - ")
        if second not in (text, first) and second in levels:
            return [level, levels[second]]
    return []
