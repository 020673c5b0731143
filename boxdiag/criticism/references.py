"""Checks made on common draws, and the verdict that those give."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.reference import large_sample
from boxdiag.core.reference.sphere import Reference, Simulation
from boxdiag.core.settings import SETTINGS
from boxdiag.criticism.check import Check, Row

_PLAINLY_LARGE, _PLAINLY_SMALL = 0.15, 0.001  # a p-value; and the verdict's


def make(
    regression: Regression, checks: Sequence[Check], simulation: Simulation
) -> tuple[list[Row | None], str]:
    """Make the checks, and name the method. None marks a constant."""
    if simulation.is_needed(regression) or not all(c.sums or c.apart for c in checks):
        return _simulated(regression, checks, simulation)
    count, rng, drawn = simulation.draws, simulation.rng, []
    sums = [check.sums() for check in checks if check.sums]
    joint = iter(large_sample.draw(regression, sums, count, rng) if sums else [])
    for check in checks:
        values = check.apart(count, rng) if check.apart else next(joint)
        observed = check.observed
        if observed is None:
            observed = check.statistic(regression.direction[None])[0]
        drawn.append(Reference(np.r_[observed, values], large_sample.ROUNDING))
    return _rows(checks, drawn, "large-sample"), "large-sample"


def make_one(
    regression: Regression, check: Check, simulation: Simulation
) -> tuple[float, bool, str]:
    """One check's p-value, whether that is a bound, and the method."""
    (row,), method = make(regression, [check], simulation)
    return (row.pvalue, row.is_bound, method) if row else (1.0, False, method)


def _simulated(
    regression: Regression, checks: Sequence[Check], simulation: Simulation
) -> tuple[list[Row | None], str]:
    """Stopping where a p-value is plainly large leaves the small ones exact."""
    simulation.require_feasible(regression.nobs)
    count = simulation.draws
    first = count if simulation.is_forced else min(count, SETTINGS.first_draws)

    def run(some: Sequence[Check], draws: int) -> list[Reference]:
        own = replace(simulation, draws=draws)
        return own.run(regression, [check.statistic for check in some])

    drawn = run(checks, first)
    for check, reference in zip(checks, drawn, strict=True):
        if check.observed is not None:
            reference.values[0] = check.observed
    rows = _rows(checks, drawn, "simulated")
    made = {i: row for i, row in enumerate(rows) if row}
    if first == count or not made:
        return rows, replace(simulation, draws=first).method

    is_open = _PLAINLY_SMALL < verdict([*made.values()]) < _PLAINLY_LARGE
    doubtful = [
        i
        for i, row in made.items()
        if is_open or (row.reference == "simulated" and row.pvalue < _PLAINLY_LARGE)
    ]
    if not doubtful:
        return rows, replace(simulation, draws=first).method
    more = run([checks[i] for i in doubtful], count - first)
    for i, reference in zip(doubtful, more, strict=True):
        row = checks[i].row(drawn[i].extended(reference), "simulated")
        rows[i] = row if is_open else replace(row, pvalues=made[i].pvalues)
    if len(doubtful) == len(made):
        return rows, simulation.method
    return rows, f"simulated, {first:,}+ draws"


def _rows(
    checks: Sequence[Check], drawn: Sequence[Reference], kind: str
) -> list[Row | None]:
    pairs = zip(checks, drawn, strict=True)
    return [None if x.is_constant else check.row(x, kind) for check, x in pairs]


def weights_of(rows: Sequence[Row]) -> Array:
    """In the verdict."""
    return np.array([row.weight for row in rows])


def common_pvalues(rows: Sequence[Row]) -> Array:
    """Each row's, for the data and then for each of the draws that all the rows have.

    Those are exchangeable under the model, so any summary of them has an exact rank.
    """
    count = min(len(row.pvalues) for row in rows)
    return np.array([row.pvalues[:count] for row in rows])


def verdict(rows: Sequence[Row]) -> float:
    """The p-value of the rows' harmonic mean p-value."""
    surprise = weights_of(rows) @ (1 / common_pvalues(rows).clip(TINY))
    return float(np.mean(surprise >= surprise[0] * (1 - 1e-12)))
