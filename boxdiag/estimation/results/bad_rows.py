"""The result of allowing for bad rows, and its table."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.semiconjugate import SemiConjugate
from boxdiag.core.validation import Seed, one_of
from boxdiag.estimation.posterior import Posterior
from boxdiag.estimation.results.draws import draws_frame
from boxdiag.estimation.results.fit import Fit
from boxdiag.estimation.results.mixture import MixtureResult
from boxdiag.estimation.results.prediction import (
    Prediction,
    RowReader,
    mixture_prediction,
)
from boxdiag.estimation.results.sensitivity import Sensitivity
from boxdiag.estimation.two_fits import two_parts
from boxdiag.plots.canvas import Canvas
from boxdiag.plots.figure import Panel
from boxdiag.tables.cells import chance, figure, share
from boxdiag.tables.summary import Summary
from boxdiag.wording import label, listing

_ROWS_SHOWN = 12
_MOST_SDS = 20  # of a plot of residuals, in SDs
_Body = list[list[str]]
Description = tuple[dict[str, str], list[_Body], list[str]]


@dataclass(frozen=True, eq=False, repr=False)
class RobustPosterior(MixtureResult):
    """The result of ``robust_posterior()``, for bad rows.

    Attributes
    ----------
    params, bse : pandas.Series
        Posterior means and SDs; NaN for a redundant column.
    mcse : pandas.Series
        The Monte Carlo error of each mean; zero when the sum is exact.
    prob_bad : pandas.Series
        Each row's posterior chance of being bad, by its label.
    n_bad : float
        The expected number of bad rows.
    weights : pandas.Series
        Each row's expected weight, which is 1 if it is good and 1 / kappa^2 if not.
    resid : pandas.Series
        About the posterior mean, and not multiplied by any weights.
    fits : tuple of Fit
        Two, if the data support two different fits; otherwise none.
    log_bayes_factor, log_bayes_factor_mcse : float
        For this model against one with no bad rows, and its Monte Carlo error.
    contamination, kappa : float
        The chance that a row is bad, and a bad row's size over sigma. For one that was
        learnt, the posterior median.
    """

    mcse: pd.Series
    prob_bad: pd.Series
    n_bad: float
    weights: pd.Series
    resid: pd.Series
    fits: tuple[Fit, ...]
    log_bayes_factor: float
    log_bayes_factor_mcse: float
    contamination: float
    kappa: float
    _rows: RowReader
    _seed: int

    @classmethod
    def of(cls, posterior: Posterior, **own: Any) -> Self:
        estimates = posterior.estimates
        base, params = estimates.scale.fit, estimates.params
        labels, about = base.regression.labels, base.about
        if isinstance(base, SemiConjugate):
            about = about.noting(
                "The prior is taken as the conjugate one with the same SDs at sigma = "
                f"{base.prior.matched_at:.3g}, which is approximate."
            )
        return cls(
            _about=about,
            method=posterior.method,
            params=params,
            bse=estimates.bse,
            mcse=posterior.mcse,
            prob_bad=pd.Series(posterior.prob_bad, labels.copy(), name="prob_bad"),
            n_bad=posterior.n_bad,
            weights=pd.Series(posterior.weights, labels.copy(), name="weights"),
            resid=pd.Series(base.regression.resid_at(params), labels.copy()),
            fits=tuple(Fit._of(posterior, x) for x in two_parts(posterior.members)),
            log_bayes_factor=posterior.log_bayes_factor,
            log_bayes_factor_mcse=posterior.error.log_total,
            _posterior=posterior,
            **own,
        )

    @property
    def eps(self) -> float:
        """Box's eps: the odds that a row is bad, over kappa."""
        return self.contamination / (1 - self.contamination) / self.kappa

    def sample(self, size: int = 1000, *, rng: Seed = None) -> pd.DataFrame:
        """Draws from the posterior.

        Parameters
        ----------
        size : int
        rng : int or numpy.random.Generator, optional
            The same call gives the same draws. Those of another posterior are
            independent of them, whatever the seeds.

        Returns
        -------
        pandas.DataFrame
            A row for each draw, with the coefficients and then ``sigma``.

        Notes
        -----
        The draws are independent, from a mixture of up to 1,000 normal distributions
        that stands in for the posterior. Its SDs are good to a few per cent.

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.ols("calls ~ year", bd.datasets.load("phones")).fit()
        >>> print((res.robust_posterior().sample(1000)["year"] > 1).mean() > 0.9)
        True
        """
        sampler, moments = self._posterior.sample, np.r_[self.params, self.bse]
        return draws_frame(sampler, self._base.regression, moments, size, rng)

    def get_prediction(
        self,
        exog: Any = None,
        transform: bool = True,
        weights: Any = None,
        *,
        row: str = "good",
    ) -> Prediction:
        """Predict the response, with intervals for its mean and for a new value.

        Parameters
        ----------
        exog : pandas.DataFrame or array_like, optional
            New rows; by default those fitted. A row with a missing value gives NaN.
        transform : bool
            Whether to pass them through the formula, if there is one.
        weights : array_like, optional
            Of the new rows; 1 by default.
        row : {"good", "any"}
            Geisser's two cases: whether the new value is known to be good, or may be
            bad as the fitted ones may. The mean is that of a good row in both.

        Returns
        -------
        Prediction
            With `predicted_mean`, `conf_int()` and `summary_frame()`.

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.ols("calls ~ year", bd.datasets.load("phones")).fit()
        >>> new = res.robust_posterior().get_prediction({"year": [74]})
        >>> new.predicted_mean.round().tolist()
        [29.0]
        """
        is_any = one_of("row", row, ("good", "any")) == "any"
        rows = self._rows.weighted(exog, transform, weights)
        return mixture_prediction(self._posterior, *rows, is_any, self._has_variance)

    def sensitivity(self, eps: Iterable[float] | None = None) -> Sensitivity:
        """The estimates and the likelihood at each of several eps: Box's Table 1.

        Parameters
        ----------
        eps : iterable of float, optional
            By default six values for which 0 to 9% of rows are bad; at kappa = 5
            they are Box's. `kappa` and `max_bad` stay as they are. If the size and
            kind of the bad rows were learnt, they are learnt again at each value, and
            the share's median and upper limit join the values; but giving `eps` then
            asks for Box's model, with kappa = 5.

        Returns
        -------
        Sensitivity

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.ols("diff ~ 1", bd.datasets.load("darwin")).fit()
        >>> table = res.robust_posterior(0.01).sensitivity(eps=[0, 0.01])
        >>> table.params.loc["Intercept"].round(2).tolist()
        [20.93, 24.67]
        """
        return self._sensitivity(eps)

    def summary(self) -> Summary:
        headline, bodies, notes = self._model()
        headline["Expected No. Bad"] = f"{self.n_bad:.2f}"
        headline["Log Bayes factor"] = figure(self.log_bayes_factor, decimals=3)
        beside, moves = self._beside()
        suspects, finding = self._suspects()
        if self.fits:
            bodies.insert(0, self._both_fits())
            first, second = (listing(fit.far_rows) or "none" for fit in self.fits)
            notes.insert(
                0,
                "The data support two different fits, and the posterior mean may suit "
                f"neither: report both, from .fits. Rows far from the first: {first}. "
                f"From the second: {second}.",
            )
        if not self._base.prior.is_flat:
            notes.append("The fit's prior is kept.")
        if (error := self._posterior.error).largest:
            poor = " That is too large to rely on." if error.excess > 1 else ""
            notes.append(f"Monte Carlo error: {error}.{poor}")
        advice = ".get_prediction() and .sensitivity() go further."
        notes.insert(0, f"{finding} {moves} {advice}")
        bodies = [beside, *bodies, *suspects]
        return self._summary("Robust Posterior", headline, bodies, notes)

    def _panels(self) -> dict[str, Panel]:
        return {"chances": self._chances, "weights": self._weights}

    def _chances(self, canvas: Canvas) -> None:
        positions = np.flatnonzero(self._base.regression.used) + 1
        self._by_row(canvas, positions, self.prob_bad)
        canvas.finish(
            "Which rows are bad?", "position in the data", "chance of being bad"
        )

    def _weights(self, canvas: Canvas) -> None:
        """Box's Fig. 4."""
        z = self.resid.to_numpy() * self._base.regression.root_weights
        z /= self._posterior.sigma
        self._by_row(canvas, z.clip(-_MOST_SDS, _MOST_SDS), self.weights)
        cut = f", cut off at {_MOST_SDS}" if np.abs(z).max() > _MOST_SDS else ""
        canvas.finish(
            "How much does each row count?", f"residual, in SDs{cut}", "weight"
        )

    def _by_row(self, canvas: Canvas, x: Array, y: pd.Series) -> None:
        """Plot a share for each row, and name the suspect rows."""
        canvas.points(x, y)
        canvas.span(0, 1)
        chances = self.prob_bad.to_numpy()
        suspect = np.argsort(-chances)[: min(np.sum(chances > 0.5), _ROWS_SHOWN)]
        canvas.name_points(x[suspect], y.iloc[suspect], y.index[suspect])

    @property
    def _has_variance(self) -> bool:
        """Whether a bad row does."""
        return True

    @abstractmethod
    def _sensitivity(self, eps: Iterable[float] | None) -> Sensitivity: ...

    @abstractmethod
    def _model(self) -> Description:
        """What the header, further bodies and the notes say of the bad rows' model."""

    def _suspects(self) -> tuple[list[_Body], str]:
        columns = self.prob_bad, self.resid, self.weights
        rows = pd.DataFrame(np.column_stack(columns), self.resid.index)
        if not (count := int((self.prob_bad > 0.5).sum())):
            if not self.n_bad:
                return [], "No row is allowed to be bad."
            return [], (
                "No row is more likely bad than good; the likeliest is row "
                f"{label(self.prob_bad.idxmax())}, with a chance of "
                f"{chance(rows[0].max())}."
            )
        order = np.lexsort([-np.abs(rows[1]), -rows[0].round(3)])
        shown = rows.iloc[np.sort(order[: min(count, _ROWS_SHOWN)])]
        body = [["suspect row", "P(bad)", "residual", "weight"]] + [
            [label(name), share(p), figure(resid), share(weight)]
            for name, p, resid, weight in shown.itertuples()
        ]
        finding = f"{count:,} rows are" if count > 1 else "One row is"
        finding += " more likely bad than good"
        if count > _ROWS_SHOWN:
            finding += f"; .prob_bad has those beyond these {_ROWS_SHOWN}"
        return [body], f"{finding}."

    def _both_fits(self) -> _Body:
        frame = pd.concat(
            [x for fit in self.fits for x in (fit.params, fit.bse)], axis=1
        )
        body = [["two fits", "first", "sd", "second", "sd"]]
        for name, a, sd_a, b, sd_b in frame.itertuples():
            pairs = (a, sd_a), (sd_a, sd_a), (b, sd_b), (sd_b, sd_b)
            body.append([str(name), *(figure(*pair) for pair in pairs)])
        first, second = self.fits
        body.append(["sigma", figure(first.sigma), "", figure(second.sigma), ""])
        return [
            *body,
            ["chance", f"{first.chance:.2f}", "", f"{second.chance:.2f}", ""],
        ]
