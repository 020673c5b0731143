"""The result class of ``robust_posterior``, whose subclasses add their tables."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.validation import Seed, interval_tails
from boxdiag.estimation.adjusted import Adjusted, adjust
from boxdiag.estimation.posterior.contrasts import MixtureTests
from boxdiag.estimation.posterior.draws import LIKELY, Draws
from boxdiag.estimation.posterior.posterior import Posterior
from boxdiag.estimation.projection.estimator import Projection
from boxdiag.estimation.projection.hausman import significant_differences
from boxdiag.estimation.results import allowing, cautions, departures, describing
from boxdiag.estimation.results.by_row import ByRow
from boxdiag.estimation.results.draws import (
    DrawnColumns,
    Sampled,
    named_parameters,
    with_parameters,
)
from boxdiag.estimation.results.fit import fits_of
from boxdiag.estimation.results.marginal import Marginal
from boxdiag.hypotheses.methods import TestedPosterior
from boxdiag.plots.canvas import Canvas
from boxdiag.plots.figure import Panel
from boxdiag.tables.cells import estimate_rows, estimates, figure
from boxdiag.tables.comparison import Allowances
from boxdiag.tables.paragraph import Paragraph
from boxdiag.tables.report import Report
from boxdiag.tables.terms import ShownTerms
from boxdiag.wording import Note, and_list, as_notes, caution, joined

_ESTIMATES_SHOWN = 12
_ANOTHER_ESTIMAND = (
    "those of the error model, which estimates a different quantity from least squares"
)


@dataclass(frozen=True, eq=False, repr=False)
class RobustPosterior(ByRow, Marginal, Sampled):
    """The result of ``robust_posterior()``, whatever it allows for.

    Attributes
    ----------
    params, bse : pandas.Series
        Posterior means and SDs; NaN for a redundant column.
    mcse : pandas.Series
        The Monte Carlo or approximation error of each mean; zero if it is exact.
    diagnosis : pandas.DataFrame
        A row for each departure from the model that was considered. ``prob`` is its
        posterior probability, allowing for the others; 1 if it was named in
        ``against``. ``where`` has its term or rows. ``estimate``, ``lower`` and
        ``upper`` are the median and 95% limits of its size, given that it is present.
        ``note`` says why one could not be considered.
    prob_bad : pandas.Series
        Each observation's probability of being an outlier, or of a sign error.
    n_bad : float
        The expected number of such observations.
    weights : pandas.Series
        The weight that the error model gives each observation, from 0 to 1.
    fittedvalues, resid : pandas.Series
        `predict` at the fitted observations, and the response minus that.
    fits : tuple of Fit
        Two, if the data support two different fits; otherwise none.
    """

    params: pd.Series
    bse: pd.Series
    mcse: pd.Series
    diagnosis: pd.DataFrame
    _seed: int
    _critic: Any = field(default=None, kw_only=True)

    @classmethod
    def of(cls, posterior: Posterior, **fields: Any) -> Self:
        estimates, base = posterior.estimates, posterior.base
        prob_bad, weights = posterior.prob_bad, posterior.weights
        if mistyped := fields.get("_mistyped"):
            prob_bad, weights = (
                mistyped.padded(prob_bad, 1.0),
                mistyped.padded(weights, 0.0),
            )
            base = mistyped.given
            fields["diagnosis"] = departures.with_sure_outliers(
                fields["diagnosis"], pd.Series(prob_bad, base.regression.labels)
            )
        labels = base.regression.labels
        usual = {
            "_about": base.about,
            "method": posterior.label,
            "params": estimates.params,
            "bse": estimates.bse,
            "mcse": posterior.mcse,
            "prob_bad": pd.Series(prob_bad, labels.copy(), name="prob_bad"),
            "n_bad": float(prob_bad.sum()),
            "weights": pd.Series(weights, labels.copy(), name="weights"),
        }
        if "fits" not in fields:
            fields["fits"] = fits_of(posterior)
        return cls(_posterior=posterior, **usual | fields)

    @property
    def finding(self) -> str:
        """What the data show, as a sentence or two that can be quoted."""
        return departures.sentence(self.diagnosis, self._named)

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """The ``median`` and 95% ``lower`` and ``upper`` limits of each parameter.

        They are sigma, and those of any random effects, lags and spatial field, given
        that these are present.

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.ols("time ~ C(poison)", bd.datasets.load("poisons")).fit()
        >>> post = res.robust_posterior(against="cluster", groups="treat")
        >>> list(post.parameters.index)
        ['group_sd', 'sigma']
        """
        draws = self._model_draws
        found = named_parameters(draws, where_present=True)
        found["sigma"] = draws.model.sigma(draws.states) * draws.model.pilot.unit
        rows = {
            k: np.quantile(x, departures.QUANTILES)
            for k, x in found.items()
            if len(x) >= departures.FEWEST_DRAWS
        }
        return pd.DataFrame(rows.values(), [*rows], ["median", "lower", "upper"])

    @property
    def _model_draws(self) -> Draws:
        return self._posterior.draws

    @property
    def _named(self) -> list[str]:
        probs = self.diagnosis["prob"].dropna()
        return [x for x in probs.index if self._request.is_named(x)]

    def predictive_check(
        self,
        *,
        checks: Any = None,
        order_by: Any = None,
        groups: Any = None,
        coords: Any = None,
        n_resamples: int | None = None,
        rng: Seed = None,
    ) -> Any:
        """Check the model again, after allowing for this posterior's departures.

        Parameters
        ----------
        checks, n_resamples, rng : optional
            As in a fit's ``predictive_check``. By default, checks for departures
            that are already modelled are left out.
        order_by, groups, coords : optional
            By default those that the posterior was given.

        Returns
        -------
        PredictiveCheck

        Notes
        -----
        The data are adjusted for the likely departures, at the posterior medians.
        Outliers are dropped and the variances become weights. With e the errors after
        any transformation and nonlinear terms, R their correlation and F their cdf, the
        usual checks are made on::

            x'beta + sd * Phi^-1(F(R^(-1/2) e / sd))

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.ols("cycles ~ x1 + x2 + x3", bd.datasets.load("wool")).fit()
        >>> res.predictive_check().culprit
        'boxcox'
        >>> res.robust_posterior(against="boxcox").predictive_check().pvalue > 0.05
        True
        """
        keys = {"order_by": order_by, "groups": groups, "coords": coords}
        after = self._critic.layout_after(self._data_to_check(), **keys)
        return self._critic.check(*after, checks, n_resamples, rng)

    def plot_residuals(
        self,
        ax: Any = None,
        *,
        panel: str | None = None,
        order_by: Any = None,
        groups: Any = None,
        coords: Any = None,
        rng: Seed = None,
    ) -> Any:
        """Plot the adjusted residuals, which `predictive_check` tests.

        The options are those of a fit's ``plot_residuals``. Outliers are left out. If
        the errors may have any distribution, the bands come from a wild bootstrap.

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.ols("cycles ~ x1 + x2 + x3", bd.datasets.load("wool")).fit()
        >>> post = res.robust_posterior(against="boxcox")
        >>> post.plot_residuals(panel="fitted").axes[0].get_title("left")
        'Nonlinearity in the fitted values? No evidence'
        """
        return self._critic.plot(
            self, ax, panel, rng, order_by=order_by, groups=groups, coords=coords
        )

    def report(self, *, n_resamples: int | None = None, rng: Seed = None) -> Report:
        """The HTML page of a fit's ``report``, with this posterior's estimates.

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.ols("diff ~ 1", bd.datasets.load("darwin")).fit()
        >>> res.robust_posterior(against="tails").report().title
        'Regression of diff'
        """
        return self._critic.report(self, n_resamples, rng)

    def _data_to_check(self) -> Adjusted:
        """The adjusted data, with its outliers marked among all the given rows."""
        adjusted = self._adjusted()
        if not self._mistyped:
            return adjusted
        return adjusted._replace(
            departures=tuple(dict.fromkeys(["outlier", *adjusted.departures])),
            is_outlier=self._mistyped.padded(adjusted.is_outlier, 0) > 0,
        )

    def _adjusted(self) -> Adjusted:
        return adjust(self._base.regression, self._posterior.prob_bad, self._draws)

    def _draw(self, size: int, rng: np.random.Generator) -> DrawnColumns:
        return self._posterior.sample(size, rng)

    def _draw_all(self, size: int, rng: np.random.Generator) -> DrawnColumns:
        return with_parameters(self._posterior, size, rng)

    def _cov_params(self) -> pd.DataFrame:
        """The posterior covariance of the coefficients."""
        loadings, kept = self._base.loadings, ~self._base.redundant
        cov = loadings @ self._posterior.estimates.cov @ loadings.T
        sd = np.sqrt(np.diag(cov))
        correlation = np.full((len(kept),) * 2, np.nan)
        correlation[np.ix_(kept, kept)] = cov / sd / sd[:, None]
        with np.errstate(invalid="ignore"):  # with an infinite SD it is undefined
            cov = correlation * np.outer(self.bse, self.bse)
        return pd.DataFrame(cov, self.bse.index, self.bse.index)

    def _conf_int(self, alpha: float) -> pd.DataFrame:
        """Equal-tailed 1 - `alpha` intervals of the mixture, in columns 0 and 1."""
        found = self._posterior.estimates
        ends = map(found.marginals.quantile, interval_tails(alpha))
        return pd.DataFrame(
            {i: found.params + found.scale.widths(end) for i, end in enumerate(ends)}
        )

    def summary_frame(self) -> pd.DataFrame:
        """The estimates, those of the original fit, and the shift in SDs, ``moved``."""
        frame = estimates(self.params, self.bse, self.conf_int())
        before = self._given.by_name(self._given.mixture.mean)
        frame["normal" if self._base.prior.is_stated else "least_squares"] = before
        frame["moved"] = ((self.params - before) / self.bse).where(self.bse < np.inf)
        return frame

    @property
    def _base(self) -> Conjugate:
        return self._posterior.base

    @property
    def _method_name(self) -> str:
        return self._posterior.algorithm

    @property
    def _baseline(self) -> str:
        """Name the fit that allows for no departure."""
        if self._base.prior.is_stated:
            return "normal-error"
        return "WLS" if np.ptp(self._base.regression.root_weights) else "OLS"

    @property
    def _column_key(self) -> str:
        """Say what the columns ``coef`` and ``sd`` hold."""
        return (
            "coef and sd are the posterior mean and SD of each coefficient under this "
            "model."
        )

    @property
    def _allowances(self) -> Allowances:
        likely = self.diagnosis.index[self.diagnosis["prob"] > LIKELY]
        nouns = tuple(departures.WORDS[departure].noun for departure in likely)
        prior = ("a prior",) if self._base.prior.is_stated else ()
        meanings = tuple(
            x for departure, x in departures.MEANINGS.items() if departure in likely
        )
        if self._difference and not meanings:
            meanings = (_ANOTHER_ESTIMAND,)
        return Allowances("posterior", nouns + prior, meanings)

    @property
    def _is_shown(self) -> Array:
        """Mark the coefficients that are not the levels of a large factor."""
        names = self.params.index
        return names.map(str).isin(ShownTerms.of(names).plotted)

    @cached_property
    def _without_outliers(self) -> Projection | None:
        """The default's estimator, with this model's outliers."""
        if self._draws.model.censoring:
            return None
        return Projection.of(self._draws, self._request, 1 - self._posterior.prob_bad)

    @cached_property
    def _difference(self) -> str:
        """How the estimates differ from the default's, if by more than chance."""
        if not (projection := self._without_outliers):
            return ""
        modelled = self._posterior.estimates
        if not len(
            gaps := significant_differences(modelled, projection, self._is_shown)
        ):
            return ""
        j, plain = gaps.index[0], projection.estimates
        sd = max(x.bse.iloc[j] for x in (modelled, plain))
        first, second = (figure(x.params.iloc[j], sd) for x in (modelled, plain))
        return (
            f"{modelled.params.index[j]} is {first} under the error model, and "
            f"{second} by {allowing.estimator(projection)} without any outliers"
        )

    def _difference_notes(self) -> list[Note]:
        if not self._difference:
            return []
        return [
            Note(
                "This model estimates a different quantity from the default robust "
                "posterior, since their estimates differ significantly: "
                f"{self._difference}."
            )
        ]

    def _pattern_notes(self) -> list[Note]:
        """What the outliers have in common."""
        if not (self._critic and "outlier" in self._request.probs):
            return []
        is_outlier = self.prob_bad.to_numpy() > LIKELY
        if self._mistyped:  # whose cause is known
            is_outlier &= ~self._mistyped.rows
        return self._critic.outlier_patterns(is_outlier)

    def _describe(self, text: Paragraph) -> None:
        prior, says = self._base.prior, self._allowances
        text.add(
            f"The estimand is the coefficients of a Bayesian linear model of "
            f"{self._base.regression.response_name}, with "
            f"{'the stated prior' if prior.is_stated else 'flat priors on them'}."
        )
        self._describe_model(text)
        text.add(*(f"The coefficients are {meaning}." for meaning in says.meanings))
        if "outlier" in self._request.probs:
            text.add(describing.outliers(self.prob_bad, self._request))
        widened = ""
        if asked := self._request.dependence:
            widened = (
                f", widened where needed to match the {asked.sandwich.label} sandwich "
                "covariance"
            )
        elif self._request.is_open:
            widened = (
                ", widened towards those of a sandwich covariance where the data "
                "varied significantly more than the model predicted"
            )
        text.add(
            "The estimates are posterior means, and the intervals are equal-tailed "
            f"credible intervals{widened}."
        )

    def _describe_model(self, text: Paragraph) -> None:
        if effects := self._about.effects:
            text.add(f"The regression included fixed effects for {and_list(effects)}.")
        describing.add_model(text, self._request, self.diagnosis, self._method_name)

    @property
    def _leading_notes(self) -> list[Note]:
        return as_notes([self.finding, *self._two_fits_notes()])

    @property
    def _main_notes(self) -> list[Note]:
        """What a report says of it first."""
        return self._leading_notes

    @property
    def _lost(self) -> Array:
        """In columns, the changes in the coefficients whose variance is infinite."""
        return np.empty((len(self.params), 0))

    @property
    def _subject(self) -> TestedPosterior:
        fit, posterior = self._base, MixtureTests.of(self._posterior, self._lost)
        names, terms = fit.regression.names, fit.regression.terms
        return TestedPosterior("robust", names, terms, fit, posterior)

    def _beside(self) -> tuple[list[list[str]], str]:
        """The body of the table, and a note that explains its columns."""
        frame, baseline = self.summary_frame(), self._baseline
        body = estimate_rows(frame.iloc[:, :-1])
        body[0][-1:] = baseline, "shift"
        for row, move in zip(body[1:], frame["moved"], strict=True):
            row.append(f"{move:z.2f}" if abs(move) < 1e3 else figure(move, decimals=2))
        moves = frame["moved"].abs().dropna()
        largest = "all the shifts are small"
        if len(moves) and moves.max() >= 0.05:
            largest = f"it is largest for {moves.idxmax()}"
        shift = f"Here shift = (coef - {baseline} estimate) / sd; {largest}."
        return body, joined(self._column_key, shift)

    def _last_notes(self) -> list[Note | str]:
        notes: list[Note | str] = [*cautions.scale_notes(self._base)]
        error = self._posterior.error
        if error.largest:
            kind, detail = "The Monte Carlo error", self._posterior.detail
            if self._posterior.method == "sampled":
                kind = f"With {detail}, the Monte Carlo error"
            elif self._posterior.method == "large-sample" and not self._request.is_only(
                "outlier"
            ):
                kind = "The estimated error of the Laplace approximation"
            note = Note(f"{kind} is {error}.")
            if error.excess > 1:
                note = note.then(
                    caution("That error is too large for the results to be reliable.")
                )
            notes.append(note)
        return notes

    def _panels(self) -> dict[str, Panel]:
        return {"diagnosis": partial(departures.draw_probs, self.diagnosis)}

    def _moves(self, canvas: Canvas) -> None:
        """Plot the estimates that move most."""
        ends = self.conf_int().assign(middle=self.params)
        scores = (
            ends.sub(self._given.mixture.mean, axis=0).div(self.bse, axis=0).dropna()
        )
        scores = scores[scores.index.map(str).isin(ShownTerms.of(scores.index).plotted)]
        shown = scores["middle"].abs().rank(ascending=False, method="first")
        scores = scores[shown <= _ESTIMATES_SHOWN]
        canvas.intervals(
            scores["middle"], scores[[0, 1]].to_numpy(), [*map(str, scores.index)]
        )
        canvas.vline(0)
        canvas.finish(
            f"Shifts from the {self._baseline} estimates",
            "shift in posterior SDs, with 95% interval",
            "",
        )
