"""The posterior at each of several eps, and the eps that the data favour."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import interpolate

from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.estimation.choose import box_posterior
from boxdiag.estimation.model.contaminated import Contamination
from boxdiag.estimation.posterior.posterior import Posterior

_FEWEST_BAD = 0.05  # expected rows, below which an eps is as good as zero


class Column(NamedTuple):
    """What is kept of the posterior at one eps."""

    params: pd.Series
    bse: pd.Series
    mcse: pd.Series
    log_bayes_factor: float
    method: str

    @classmethod
    def of(cls, found: Posterior) -> Self:
        params, bse = found.estimates.params, found.estimates.bse
        return cls(params, bse, found.mcse, found.log_bayes_factor, found.label)


def profile(
    base: Conjugate, grid: list[float], kappa: float, max_bad: int | None, seed: int
) -> tuple[dict[float, Column], float]:
    """A column for each eps in the rising `grid`, and the likelihood's mode."""
    curve: dict[float, tuple[float, float]] = {}

    def visit(eps: float) -> Posterior:
        model = Contamination(base, eps, kappa)
        posterior = box_posterior(model, seed, max_bad)
        # The log likelihood's slope in log eps is the excess of bad rows.
        slope = posterior.n_bad - base.nobs * model.alpha
        curve[eps] = posterior.log_bayes_factor, slope
        return posterior

    columns = {eps: Column.of(visit(eps)) for eps in grid}
    # If it falls at the least positive eps, the peak may lie between there and zero.
    eps = grid[1] if len(grid) > 1 and grid[0] == 0 else 0
    while eps * kappa * base.nobs > _FEWEST_BAD and curve[eps][1] < 0:
        visit(eps := eps / 10)
    if (guess := _peak(curve)) not in curve:
        visit(guess)
    return columns, _peak(curve)


def _peak(curve: dict[float, tuple[float, float]]) -> float:
    """The highest point of the cubic through these log likelihoods and slopes."""
    heights = {eps: height for eps, (height, _) in curve.items()}
    if len(grid := sorted(eps for eps in curve if eps)) > 1:
        values, slopes = np.transpose([curve[eps] for eps in grid])
        cubic = interpolate.CubicHermiteSpline(np.log(grid), values, slopes)
        turns = cubic.derivative().roots(extrapolate=False)
        heights |= {float(np.exp(x)): float(cubic(x)) for x in turns}
    return max(heights, key=heights.__getitem__)
