"""Atkinson's half-normal plot, from the discussion of Box (1980)."""

from collections.abc import Callable

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.validation import generator
from boxdiag.plots.canvas import Canvas

_DRAWS = 19  # so that the largest value passes its envelope one time in twenty
_MOST_POINTS = 1000


def half_normal(regression: Regression, by_influence: bool, canvas: Canvas) -> None:
    """Plot sorted studentised residuals, or his modified Cook statistics."""
    rows = np.flatnonzero(regression.leverage < 1)
    n, sizes = len(rows), _sizes(regression, rows, by_influence)
    # Among many rows, show every one of the largest and a spread of the rest.
    steps = np.geomspace(1, n, _MOST_POINTS) if n > _MOST_POINTS else np.arange(n) + 1
    ranks = n - np.unique(steps.round().astype(int))[::-1]
    scores = special.ndtri((ranks + n + 0.875) / (2 * n + 0.5))

    rng, drawn = generator(None), []
    for _ in range(_DRAWS):
        resid = regression.residuals_of(rng.standard_normal(regression.nobs))
        drawn.append(np.sort(sizes(resid / np.linalg.norm(resid)))[ranks])
    low, high = np.min(drawn, axis=0), np.max(drawn, axis=0)
    observed = sizes(regression.direction)
    order = np.argsort(observed)[ranks]
    canvas.band(scores, low, high, f"range of {_DRAWS} simulations")
    canvas.points(scores, observed[order])
    far = np.flatnonzero((observed[order] > high) & (ranks >= n - 5))[::-1]
    names = regression.labels[rows[order[far]]]
    canvas.name_points(scores[far], observed[order[far]], names)
    question, measure = (
        ("Does any row have undue influence?", "modified Cook statistic")
        if by_influence
        else ("Is any row too far out?", "|studentised residual|")
    )
    canvas.finish(question, "half-normal score", measure)


def _sizes(
    regression: Regression, rows: Array, by_influence: bool
) -> Callable[[Array], Array]:
    leverage, nu = regression.leverage[rows], regression.df_resid
    factor = nu / regression.rank * leverage / (1 - leverage) if by_influence else 1

    def sizes(direction: Array) -> Array:
        share = np.minimum(direction[rows] ** 2 / (1 - leverage), 1 - 1e-16)
        return np.sqrt(factor * (nu - 1) * share / (1 - share))

    return sizes
