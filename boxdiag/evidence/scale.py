"""How the conclusions depend on the scale of a prior, and what the data say of it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import optimize

from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.semiconjugate import SemiConjugate, combine
from boxdiag.core.validation import grid_of, valid_scale
from boxdiag.tables.cells import chance, figure
from boxdiag.tables.summary import Summary
from boxdiag.tables.sweep import Sweep
from boxdiag.tables.verdict import LEVEL
from boxdiag.wording import Note

_SCALES = (0.1, 0.3, 1, 3, 10)
_NO_GAIN = 1e-6  # in the log likelihood, as the quadrature cannot tell it from zero
_CHECK, _FACTOR = "prior check p", "log Bayes factor"


@dataclass(frozen=True, eq=False, repr=False)
class PriorSensitivity(Sweep):
    """The result of a Bayesian fit's ``sensitivity()``.

    Attributes
    ----------
    params, bse : pandas.DataFrame
        Posterior means and SDs; a column for each scale.
    pvalue : pandas.Series
        Of the check of the coefficients' prior.
    log_bayes_factor : pandas.Series
        Against a scale of zero, which holds the coefficients at their prior means.
    log_marginal_likelihood : pandas.Series
        NaN unless the prior is proper.
    extremes : pandas.DataFrame
        The ``least`` and ``greatest`` of each mean, of the p-value and of the log
        Bayes factor, over the whole range from the smallest scale to the largest.
    scale_ml : float
        Good's Type II maximum likelihood estimate of the scale, from 0 to infinity.
        NaN if the likelihood is the same at every scale.
    """

    pvalue: pd.Series
    log_bayes_factor: pd.Series
    log_marginal_likelihood: pd.Series
    extremes: pd.DataFrame
    scale_ml: float
    _is_logarithmic = True

    def summary(self) -> Summary:
        scales = self.params.columns
        likeliest = "n/a" if np.isnan(self.scale_ml) else f"{self.scale_ml:.4g}"
        headline = {
            "Most likely scale": likeliest,
            "Range of scales": f"{scales[0]:.4g} to {scales[-1]:.4g}",
        }
        below = {
            _CHECK: [chance(p) for p in self.pvalue],
            _FACTOR: [figure(x, decimals=3) for x in self.log_bayes_factor],
        }
        *means, pvalues, factors = self.extremes.to_numpy()
        extremes = [["over the range", "least", "greatest"]]
        extremes += [
            [str(name), *(figure(x, sd, 3) for x in ends)]
            for (name, sd), ends in zip(
                self.bse.min(axis=1).items(), means, strict=True
            )
        ]
        extremes.append([_CHECK, *map(chance, pvalues)])
        extremes.append([_FACTOR, *(figure(x, decimals=3) for x in factors)])
        notes: list[Note | str] = [
            Note(self._finding(), "Prior.scaled() applies another scale."),
            "A scale multiplies the prior's SDs. Posterior means have SDs beneath. The "
            "Bayes factor is against holding the coefficients at their prior means.",
        ]
        if np.isnan(self.scale_ml):
            notes.append("With no estimate of sigma, the data cannot choose a scale.")
        if self.scale_ml == 0:
            notes.append("The data favour the prior means themselves: a scale of 0.")
        bodies = [*self._blocks({}, below), extremes]
        return self._summary(
            "Sensitivity to the Prior's Scale", headline, bodies, notes
        )

    def _finding(self) -> str:
        *widths, _, _ = self.extremes["greatest"] - self.extremes["least"]
        finding = self._largest_move("this range", widths)
        if self.pvalue.isna().any():
            return f"{finding} With no estimate of sigma, there is no prior check."
        if not len(alarms := self.pvalue.index[self.pvalue <= LEVEL]):
            return f"{finding} The prior passes its check at every scale shown."
        return (
            f"{finding} The data call the prior into question at a scale of "
            f"{alarms[-1]:.4g} or less."
        )


def sensitivity(fit: Conjugate, scales: Iterable[float] | None) -> PriorSensitivity:
    """Refit with the prior's SDs multiplied by each scale."""
    grid = grid_of("scale", _SCALES if scales is None else scales, valid_scale)
    if not len(fit.gaps):
        raise ValueError(
            "The prior is flat on every coefficient that the data determine, so it "
            "has no scale to vary. Give bayes_lm a prior on some coefficients."
        )
    scale_ml = _most_likely(fit)
    held = Conjugate.of(fit.regression, fit.prior)  # at a scale of 0 both kinds agree
    log_null = held.log_evidence - float(held.spectrum().log_ratio(1.0))

    # An extreme may lie between the scales that are shown.
    steps = 1 + min(round(20 * np.log10(grid[-1] / grid[0])), 100)
    between = np.geomspace(grid[0], grid[-1], steps)
    if grid[0] < scale_ml < grid[-1]:
        between = np.r_[between, scale_ml]
    means, sds, checks, logs = {}, {}, {}, {}
    for scale in {*grid, *between}:
        refit = _scaled(fit, scale)
        own = refit.mixture.marginals
        means[scale], sds[scale] = refit.by_name(own.mean), refit.by_name(own.sd)
        logs[scale] = refit.log_marginal_likelihood
        checks[scale] = {
            _CHECK: refit.check_gaps()[1] if scale in grid else np.nan,  # it only rises
            _FACTOR: refit.log_evidence - log_null,
        }
    params, bse, rest = map(pd.DataFrame, (means, sds, checks))
    every, shown = pd.concat([params, rest]), pd.Index(grid, name="scale")
    params, bse, rest = (frame.reindex(columns=shown) for frame in (params, bse, rest))
    return PriorSensitivity(
        _about=fit.about,
        method=fit.method,
        params=params,
        bse=bse,
        pvalue=rest.loc[_CHECK].rename("pvalue"),
        log_bayes_factor=rest.loc[_FACTOR].rename("log_bayes_factor"),
        log_marginal_likelihood=pd.Series(logs).reindex(shown),
        extremes=pd.DataFrame(
            {"least": every.min(axis=1), "greatest": every.max(axis=1)}
        ),
        scale_ml=scale_ml,
    )


def _scaled(fit: Conjugate, scale: float) -> Conjugate:
    return combine(fit.regression, fit.prior.scaled(scale))


def _most_likely(fit: Conjugate) -> float:
    """The scale that maximises the marginal likelihood."""
    spectrum = fit.spectrum()
    if not isinstance(fit, SemiConjugate):
        gamma = spectrum.most_likely()
        return gamma**-0.5 if gamma else math.inf

    def fall(log_scale: float) -> float:
        return -_scaled(fit, math.exp(log_scale)).log_evidence

    vaguest, sharpest = -spectrum.log_gammas()[[0, -1]] / 2
    scan = np.arange(sharpest, vaguest + 1)
    falls = np.array([*map(fall, scan)])
    best = scan[falls.argmin()]
    top = optimize.minimize_scalar(
        fall, bounds=(best - 1, best + 1), options={"xatol": 1e-7}
    )
    return math.exp(top.x) if top.fun < falls[0] - _NO_GAIN else 0.0
