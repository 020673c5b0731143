"""The posterior under normal errors and a conjugate prior, with its table."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate import Conjugate
from boxdiag.core.validation import Seed, interval_tails
from boxdiag.estimation.draws import draws_frame
from boxdiag.plots.canvas import ALERT, QUIET, Canvas
from boxdiag.plots.figure import Panel
from boxdiag.tables.cells import estimate_rows, estimates, figure
from boxdiag.tables.result import Result
from boxdiag.tables.summary import Summary

_STYLES = {
    "posterior": {},
    "likelihood": {"color": ALERT, "linestyle": "--"},
    "prior": {"color": QUIET, "linestyle": ":"},
}


@dataclass(frozen=True, eq=False, repr=False)
class NormalPosterior(Result):
    """A multivariate t for the coefficients, and an inverse chi-square for sigma."""

    _fit: Conjugate
    _notes: tuple[str, ...]

    @property
    def params(self) -> pd.Series:
        """The posterior means; NaN for a redundant column that has no prior."""
        return self._fit.by_name(self._fit.params)

    @property
    def bse(self) -> pd.Series:
        """The posterior SDs, which are infinite on 2 degrees of freedom or fewer."""
        return self._fit.bse

    @property
    def sigma(self) -> float:
        """The estimate of the errors' SD, from the data and the prior together."""
        return self._fit.error_sd

    @property
    def df_posterior(self) -> float:
        """The degrees of freedom of `sigma`, and of the coefficients' t."""
        return self._fit.sigma.df

    @property
    def log_marginal_likelihood(self) -> float:
        """The log density of the responses before they were seen.

        It is NaN unless every coefficient and sigma have a proper prior.
        """
        return self._fit.log_marginal_likelihood

    def cov_params(self) -> pd.DataFrame:
        """The posterior covariance of the coefficients."""
        fit, bse = self._fit, self.bse
        lengths = fit.by_name(fit.param_units).to_numpy() / fit.radius
        unit = fit.to_params / lengths[:, None]
        with np.errstate(invalid="ignore"):  # with infinite SDs it is undefined
            cov = unit @ unit.T * np.outer(bse, bse)
        return pd.DataFrame(cov, bse.index, bse.index)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Equal-tailed 1 - `alpha` posterior intervals, in columns 0 and 1."""
        scales = self._fit.param_units * (self.sigma / self._fit.radius)
        ends = stats.t.ppf(interval_tails(alpha), self.df_posterior)
        return pd.DataFrame({i: self.params + t * scales for i, t in enumerate(ends)})

    def sample(self, size: int = 1000, *, rng: Seed = None) -> pd.DataFrame:
        """Independent draws from the posterior.

        Parameters
        ----------
        size : int
        rng : int or numpy.random.Generator, optional
            By default the same call gives the same draws.

        Returns
        -------
        pandas.DataFrame
            A row for each draw, with the coefficients and then ``sigma``.
        """
        moments = np.r_[self.params, self.bse]
        return draws_frame(self._draw, self._fit.regression, moments, size, rng)

    def _draw(self, size: int, random: np.random.Generator) -> tuple[Array, Array]:
        fit = self._fit
        sigmas = np.sqrt(fit.sigma.draw(np.full(size, fit.ssr), random))
        shifts = random.standard_normal((size, fit.rank)) * sigmas[:, None]
        draws = self.params.to_numpy() + shifts @ (fit.radius * fit.to_params.T)
        return draws, fit.radius * sigmas

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The prior and the posterior of each coefficient; NaN for a flat prior."""
        prior = self._fit.prior
        stated = np.where(np.isfinite(prior.spread), 1, np.nan)
        frame = estimates(self.params, self.bse, self.conf_int(alpha), alpha)
        frame.insert(0, "prior_mean", prior.mean * stated)
        frame.insert(1, "prior_sd", self._fit.prior_sd * stated)
        return frame

    def summary(self, alpha: float = 0.05) -> Summary:
        fit, frame = self._fit, self.summary_frame(alpha)
        ends = (fit.sigma.quantile(fit.ssr, q) for q in interval_tails(alpha))
        interval = " to ".join(f"{fit.radius * x**0.5:.4g}" for x in ends)
        headline = {
            "Sigma": figure(self.sigma),
            f"Sigma's {100 * (1 - alpha):g}% interval": interval,
            "Df Posterior": f"{self.df_posterior:.10g}",
            "Log marginal lik.": figure(self.log_marginal_likelihood),
        }
        priors = [["prior mean", "prior sd"]] + [
            ["flat", ""] if np.isnan(sd) else [figure(mean, sd), figure(sd, sd)]
            for mean, sd in frame.to_numpy()[:, :2]
        ]
        body = [
            [name, *prior, *posterior]
            for prior, (name, *posterior) in zip(
                priors, estimate_rows(frame.iloc[:, 2:]), strict=True
            )
        ]
        notes = [*self._notes]
        if np.isnan(self.log_marginal_likelihood):
            notes.append(
                "There is no marginal likelihood unless every coefficient and sigma "
                "have a proper prior. weight_of_evidence() can still compare models."
            )
        return self._summary("Bayesian Regression Results", headline, [body], notes)

    def _panels(self) -> dict[str, Panel]:
        fit = self._fit
        order = np.argsort(np.isinf(fit.prior.spread), kind="stable")  # priors first
        return {
            str(fit.regression.names[j]): partial(_densities, fit, j)
            for j in order[~fit.redundant[order]]
        }


def _densities(fit: Conjugate, j: int, canvas: Canvas) -> None:
    """Plot the jth coefficient's posterior, likelihood and prior, each a t."""

    def marginal(given: Conjugate) -> stats.rv_continuous:
        scale = given.param_units[j] * (given.error_sd / given.radius)
        return stats.t(given.sigma.df, given.params[j], scale)

    data, curves = Conjugate.of(fit.regression), {"posterior": marginal(fit)}
    if data.ssr and data.determines(np.eye(len(fit.params))[[j]]):
        curves["likelihood"] = marginal(data)
    ends = [curve.ppf([0.003, 0.997]) for curve in curves.values()]
    if np.isfinite(sd := fit.prior_sd[j]):
        mean = fit.prior.mean[j]
        curves["prior"] = stats.t(fit.prior.sigma_df or np.inf, mean, sd)
        # A vague prior that agrees with the data runs off the edges.
        if sd < np.ptp(ends) or abs(mean - fit.params[j]) > 2 * sd:
            ends.append([mean - 3 * sd, mean + 3 * sd])
    ends.append([np.min(ends), np.max(ends)])
    x = np.unique([np.linspace(low, high, 200) for low, high in ends])
    for name, curve in curves.items():
        canvas.density(
            x, curve.pdf(x) / curve.pdf(curve.median()), name, **_STYLES[name]
        )
    canvas.finish(str(fit.regression.names[j]), "coefficient", "density, over its peak")
