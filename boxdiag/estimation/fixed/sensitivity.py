"""How the estimates depend on eps, and what the data say of it (Box's Table 1)."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import interpolate

from boxdiag.core.conjugate import Conjugate
from boxdiag.core.validation import grid_of, valid_kappa
from boxdiag.estimation.findings import Findings
from boxdiag.estimation.fixed.bad_sets import (
    Contamination,
    chance_bad,
    valid_eps,
    warn_if_mistaken,
)
from boxdiag.estimation.fixed.posterior import Posterior, find
from boxdiag.tables.cells import chance
from boxdiag.tables.summary import Summary
from boxdiag.tables.sweep import Sweep

_TABLE_1_ODDS = (0, 0.005, 0.025, 0.05, 0.075, 0.1)  # eps times kappa


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Sweep):
    """The result of ``robust_posterior(...).sensitivity()``.

    Attributes
    ----------
    params, bse, mcse : pandas.DataFrame
        Posterior means, SDs and the means' Monte Carlo errors; a column for each eps.
    log_bayes_factor : pandas.Series
        The log likelihood of each eps, against eps = 0.
    likelihood : pandas.Series
        The likelihood of each eps, over the largest of them.
    eps_mode : float
        Where the likelihood is largest, between the least and the greatest eps.
    kappa : float
    """

    mcse: pd.DataFrame
    log_bayes_factor: pd.Series
    likelihood: pd.Series
    eps_mode: float
    kappa: float

    def summary(self) -> Summary:
        grid = self.params.columns
        headline = {"Kappa": f"{self.kappa:g}", "Mode of eps": f"{self.eps_mode:.3g}"}
        above = {"prior P(bad)": [f"{chance_bad(x, self.kappa):.3g}" for x in grid]}
        below = {
            "likelihood": [chance(x) for x in self.likelihood],
            "log Bayes factor": [f"{x:.3f}" for x in self.log_bayes_factor],
        }
        notes = [
            f"{self._largest_move('these values of eps')} Run robust_posterior(eps) "
            "for intervals.",
            "Posterior means, with SDs beneath. The likelihood is over its largest "
            "value here; the Bayes factor is against eps = 0.",
        ]
        if self.eps_mode == grid[-1] and len(grid) > 1:
            notes.append("The likelihood is still rising: try larger values of eps.")
        if error := np.nanmax(self.mcse / self.bse):
            notes.append(
                f"Monte Carlo error: {100 * error:.2g}% of an SD at most in any mean."
            )
        title = "Sensitivity to Bad Values"
        return self._summary(title, headline, self._blocks(above, below), notes)


def sensitivity(
    base: Conjugate,
    values: Iterable[float] | None,
    kappa: float | None,
    max_bad: int | None,
    seed: int,
) -> Sensitivity:
    """Find the posterior at each of these values of eps."""
    kappa = valid_kappa(kappa)
    if values is None:
        values = [odds / kappa for odds in _TABLE_1_ODDS]
    grid = grid_of("eps", values, partial(valid_eps, kappa=kappa))
    warn_if_mistaken(grid[-1], kappa)
    curve: dict[float, tuple[float, float]] = {}

    def visit(eps: float) -> Posterior | Findings:
        model = Contamination(base, eps, kappa)
        posterior = find(model, max_bad, seed)
        # The log likelihood's slope in log eps is the excess of bad rows.
        slope = posterior.mean_bad - base.nobs * model.alpha
        curve[eps] = posterior.log_bayes_factor, slope
        return posterior

    columns, methods = [], []
    for eps in grid:
        posterior = visit(eps)
        columns.append(posterior.moments())
        methods.append(posterior.method)
    # If it falls at the least positive eps, the peak may lie between there and zero.
    eps = grid[1] if len(grid) > 1 and grid[0] == 0 else 0
    while eps * kappa * base.nobs > 0.05 and curve[eps][1] < 0:
        visit(eps := eps / 10)
    if (guess := _peak(curve)) not in curve:
        visit(guess)

    index = pd.Index(grid, name="eps")
    params, bse, mcse = (
        pd.concat(c, axis=1, keys=index) for c in zip(*columns, strict=True)
    )
    logs = pd.Series([curve[eps][0] for eps in grid], index)
    return Sensitivity(
        _about=base.about,
        method=methods[-1],
        params=params,
        bse=bse,
        mcse=mcse,
        log_bayes_factor=logs,
        likelihood=np.exp(logs - logs.max()),
        eps_mode=_peak(curve),
        kappa=kappa,
    )


def _peak(curve: dict[float, tuple[float, float]]) -> float:
    """The highest point of the cubic through these log likelihoods and slopes."""
    heights = {eps: height for eps, (height, _) in curve.items()}
    if len(grid := sorted(eps for eps in curve if eps)) > 1:
        values, slopes = np.transpose([curve[eps] for eps in grid])
        cubic = interpolate.CubicHermiteSpline(np.log(grid), values, slopes)
        turns = cubic.derivative().roots(extrapolate=False)
        heights |= {float(np.exp(x)): float(cubic(x)) for x in turns}
    return max(heights, key=heights.__getitem__)
