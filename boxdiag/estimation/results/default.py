"""The result of ``robust_posterior()`` with no arguments, and its table."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.covariance.cov_types import CovType
from boxdiag.core.linalg.regression import Regression
from boxdiag.estimation.adjusted import Adjusted, adjust
from boxdiag.estimation.fitted import FittedModel
from boxdiag.estimation.model.request import Request
from boxdiag.estimation.model.screen import Screen
from boxdiag.estimation.posterior.contrasts import SandwichTests
from boxdiag.estimation.posterior.draws import LIKELY, Draws
from boxdiag.estimation.projection.estimator import Projection
from boxdiag.estimation.projection.prediction import (
    centred_draws,
    predictive_draws,
    with_outliers_imputed,
)
from boxdiag.estimation.results import allowing, departures, describing, influence
from boxdiag.estimation.results.by_row import Body
from boxdiag.estimation.results.cautions import mistyped_notes, near_random_walk
from boxdiag.estimation.results.composed import ComposedPosterior, findings
from boxdiag.estimation.results.draws import DrawnColumns, model_parameters
from boxdiag.hypotheses.methods import TestedPosterior
from boxdiag.marginal.methods import Subject
from boxdiag.tables.cells import estimate_rows, estimates, figure
from boxdiag.tables.comparison import HALF_WIDTHS, Allowances
from boxdiag.tables.paragraph import Paragraph
from boxdiag.wording import Note, caution, listing

_MATTERS = 0.25  # the move in an estimate, in SDs, at which outliers matter
_DOWNWEIGHTED = 0.1  # the outlier probability that a note calls noticeable
_WIDER = 1.25  # or the factor in its SD
_SD_ERROR = 0.1  # from sampling, beyond which the error model gets more draws
_FITS_APART = 0.5  # of the default's SDs, for the error model's two modes to be shown
_FEW_DF = 30  # below which the table shows them


@dataclass(frozen=True, eq=False, repr=False)
class DefaultPosterior(ComposedPosterior):
    """The result of ``robust_posterior()`` with no `against`; see `RobustPosterior`.

    Attributes
    ----------
    params : pandas.Series
        Least-squares estimates for the observations that are not outliers. They use the
        fit's weights and prior, and the further `weights` ``1 - prob_bad``.
    std_err, df : pandas.Series
        Each coefficient has a t distribution with this scale, which is its sandwich
        standard error, on these degrees of freedom.
    bse : pandas.Series
        The 95% interval's half-width over 1.96. That is the t's SD to within 2%, on 4
        degrees of freedom or more, and it stays finite on fewer.
    with_outliers : pandas.DataFrame
        The same estimates and intervals with no outlier downweighted.
    modelled : RobustPosterior
        The posterior of the error model that gave `prob_bad` and `diagnosis`. It is
        more precise if that model is right, and otherwise estimates something else.
        It is computed on first use, since it needs more draws.
    """

    std_err: pd.Series
    df: pd.Series
    _projection: Projection
    _modes_heading: ClassVar = "error model's mode"
    _two_fits: ClassVar = (
        "The model of the errors supports two different fits, and the outlier "
        "probabilities average over both."
    )

    @cached_property
    def modelled(self) -> ComposedPosterior:
        request = replace(self._request, needs_estimates=True)
        fitted = FittedModel.of(self._base, request, self._seed)
        if fitted.posterior.method == "sampled":
            fitted.posterior.warn_if_poor()
        return self._as_model(fitted)

    @cached_property
    def _model_difference(self) -> str:
        """Hausman's test needs no more precision than the first fit has."""
        return self._as_model(self._fitted)._difference

    def _as_model(self, fitted: FittedModel) -> ComposedPosterior:
        names = "_rows", "_seed", "_critic", "_mistyped"
        shared = {name: getattr(self, name) for name in names} | findings(fitted)
        model = ComposedPosterior.of(fitted.widened, **shared)
        vars(model)["_without_outliers"] = self._projection  # fills its cache
        return model

    @cached_property
    def with_outliers(self) -> pd.DataFrame:
        if self._mistyped:
            return _table_of(_project(self._fitted_without("outlier")))
        return self._with_doubtful_outliers

    @cached_property
    def _with_doubtful_outliers(self) -> pd.DataFrame:
        """The estimates with the outliers that may be valid, unlike mistyped rows."""
        every, structure = np.ones(self._base.nobs), self._projection.structure
        return _table_of(
            Projection.of(self._fitted.draws, self._request, every, structure)
        )

    def _conf_int(self, alpha: float) -> pd.DataFrame:
        """The 1 - `alpha` intervals of t on `df`, in columns 0 and 1."""
        return self._projection.conf_int(alpha)

    def _draw(self, size: int, rng: np.random.Generator) -> DrawnColumns:
        return self._projection.sample(size, rng)

    def _draw_all(self, size: int, rng: np.random.Generator) -> DrawnColumns:
        drawn = self._draw(size, rng)
        return *drawn, *model_parameters(self._fitted.draws, size, rng)[1]

    @cached_property
    def _draws(self) -> Draws:
        fitted, kept = self._fitted, self._posterior.weights
        base, request = self._base, self._request
        if self._projection.structure.has_first_lag and fitted.draws.model.correlation:
            # The lag's least-squares coefficient already carries the persistence.
            request = request.without("ar1").without("lags")
        is_coarse = fitted.imputation and fitted.imputation.ties.is_coarse
        if is_coarse or fitted.second_component.prob_mixture > LIKELY:
            # The model's errors are then not the recorded ones, so normal ones serve.
            request = request.without("outlier").without("variance")
            base = with_outliers_imputed(fitted, kept)
        if request is not self._request:
            fitted = FittedModel.of(base, request, self._seed)
        return centred_draws(self._projection, fitted, kept)

    @cached_property
    def _predictive_draws(self) -> Draws:
        return predictive_draws(self._projection, self._draws, self._posterior.weights)

    def _estimates_without(self, departure: str) -> tuple[pd.Series, pd.Series]:
        projection = _project(self._fitted_without(departure))
        return projection.estimates.params, projection.sd

    @staticmethod
    def _leaving_out(noun: str) -> str:
        """The intervals stay robust to a departure, whatever the error model is."""
        return f"Leaving {noun} out of the error model, with intervals still robust,"

    def _adjusted(self) -> Adjusted:
        if not self._model_difference:
            return super()._adjusted()
        # The model may have taken a departure of the mean for one of the errors.
        return adjust(
            self._base.regression, self._posterior.prob_bad, self._draws, True
        )

    @property
    def _subject(self) -> TestedPosterior:
        return replace(super()._subject, posterior=SandwichTests.of(self._projection))

    def _header(self, subject: TestedPosterior, *notes: str) -> Any:
        note = (
            "Each contrast has its own effective degrees of freedom; the header shows "
            "the upper limit."
        )
        return super()._header(subject, *notes, note)

    def _marginal_subject(self, regression: Regression) -> Subject:
        subject = super()._marginal_subject(regression)
        notes = (
            x for x in allowing.order_notes(self._projection) if x not in self._cautions
        )
        return subject._replace(about=subject.about.noting(*notes))

    @property
    def _has_serial_effects(self) -> bool:
        return self._projection.structure.series is not None

    @property
    def _is_latent(self) -> bool:
        return False

    @property
    def _column_allowances(self) -> Allowances:
        return super()._column_allowances._replace(spreads=HALF_WIDTHS)

    @property
    def _cov_type(self) -> CovType:
        return allowing.cov_type(self._projection, self._request)

    @property
    def _allowances(self) -> Allowances:
        allowances = super()._allowances
        is_weighed = self.diagnosis["prob"].notna()["outlier"]
        outliers = [departures.WORDS["outlier"].noun] if is_weighed else []
        allowed = dict.fromkeys([*allowances.allowed, *outliers])
        return allowances._replace(allowed=tuple(allowed), meanings=())

    @property
    def _main_notes(self) -> list[Note]:
        return [*super()._main_notes, *self._pattern_notes()]

    def _estimate_bodies(self) -> list[Body]:
        bodies = super()._estimate_bodies()
        shown = self._is_shown
        if self._has_few_df:
            cells = ["df", *(f"{x:.1f}" if x < np.inf else "" for x in self.df)]
            for row, cell in zip(bodies[0], cells, strict=True):
                row.insert(3, cell)
        if self._outliers_matter or self._mistyped:
            bodies.append(estimate_rows(self.with_outliers[shown]))
            bodies[0][0][0], bodies[1][0][0] = "without outliers", "with outliers"
        return bodies

    @property
    def _has_few_df(self) -> bool:
        return bool(self.df[self._is_shown].min() < _FEW_DF)

    @property
    def _column_key(self) -> str:
        if self._has_few_df:
            return (
                "df is the effective degrees of freedom of a coefficient's standard "
                "error (.std_err), and sd is its 95% half-width divided by 1.96."
            )
        return ""

    @cached_property
    def _outliers_matter(self) -> bool:
        has_some = self._posterior.prob_bad.sum() >= LIKELY / 10
        return bool(has_some and self._outliers_effects.max() > 1)

    @cached_property
    def _outliers_effects(self) -> pd.Series:
        return self._effects(self._with_doubtful_outliers)

    def _effects(self, other: pd.DataFrame) -> pd.Series:
        """How much another table changes each estimate or SD; over 1 matters."""
        moves = (other["coef"] - self.params).abs() / self.bse
        ratios = other["sd"] / self.bse
        return np.fmax(moves / _MATTERS, np.log(ratios) / np.log(_WIDER)).fillna(0)

    def _largest_change(self) -> str:
        """Word what the outliers change most; a slope, if any slope changes."""
        effects = self._outliers_effects.to_numpy()
        of_slopes = effects * (self._is_shown & self._base.regression.varies)
        j = int(np.argmax(of_slopes if of_slopes.max() > 1 else effects))
        without = self.params.iloc[j], self.bse.iloc[j]
        before, after = (
            f"{figure(coef, sd)} (sd {figure(sd, sd)})"
            for coef, sd in (without, self._with_doubtful_outliers.iloc[j, :2])
        )
        return f"the coefficient of {self.params.index[j]} from {before} to {after}"

    def _changed_conclusions(self, other: pd.DataFrame, sentence: str) -> str:
        """Name any slopes that another table moves much, and across significance."""
        before, after = (
            np.sign(x).sum(axis=1).to_numpy()
            for x in (self.conf_int(), other.iloc[:, 2:4])
        )
        is_changed = (before != after) & (self._effects(other) > 1)
        is_changed &= self._is_shown & self._base.regression.varies
        if not is_changed.any():
            return ""
        names = listing(self.params.index[is_changed])
        return f"{sentence} changes the conclusion at the 5% level for {names}. "

    @property
    def _mistyped_notes(self) -> list[Note]:
        if not self._mistyped:
            return []
        keeping = "Keeping these rows and any other outliers"
        effect = self._changed_conclusions(self.with_outliers, keeping)
        return mistyped_notes(self._mistyped, effect)

    def _estimand_notes(self) -> list[Note | str]:
        projection, request = self._projection, self._request
        has_outliers = self._outliers_matter or self.prob_bad.max() > _DOWNWEIGHTED
        notes: list[Note | str] = [
            Note(
                f"{allowing.estimand(projection, has_outliers)} "
                f"{allowing.intervals(projection, request)}",
                ".describe() gives a methods paragraph.",
            )
        ]
        if self._outliers_matter:
            outliers = "the other outliers" if self._mistyped else "the outliers"
            also = self._changed_conclusions(self._with_doubtful_outliers, "It also")
            notes.append(
                caution(
                    f"Including {outliers} changes {self._largest_change()}. "
                    f"{also}The data cannot show whether they are recording errors "
                    "or valid extreme values.",
                    'If they are valid, list them in trusted=, or give trusted="all".',
                )
            )
        screen = Screen(self._base.regression, self._rows.formula)
        for code in screen.possible_codes(request.trusted):
            notes += influence.on_possible_code(code, self._posterior.prob_bad < LIKELY)
        return [*notes, *self._influence_notes(), *allowing.order_notes(projection)]

    def _difference_notes(self) -> list[Note]:
        if not (difference := self._model_difference):
            return []
        finding = (
            "Modelling the errors in full gives a significantly different estimate: "
            f"{difference}."
        )
        if self._fitted.is_discrete:
            return [
                Note(
                    f"{finding} That model describes a latent response.",
                    "Its posterior is in .modelled.",
                )
            ]
        advice = (
            "That model's posterior is in .modelled; report it only if your formula "
            "for the mean is correct."
        )
        return [Note(finding, advice)]

    def _influence_notes(self) -> list[Note]:
        base, projection = self._base, self._projection
        is_slope = self._is_shown & base.regression.is_slope & ~base.redundant
        if base.prior.is_stated:  # under which neither note's figures would hold
            return influence.on_one_cluster(projection)
        if projection.structure.is_whitened:
            gls = self._with_doubtful_outliers  # as least squares has them too
            shifts = (gls["coef"] - base.mixture.mean) / gls["sd"]
            return influence.on_gls(shifts[is_slope], self._baseline)
        on_row = influence.on_one_row(projection, is_slope, self._posterior.prob_bad)
        return [*on_row, *influence.on_one_cluster(projection)]

    @property
    def _misfit(self) -> Note:
        """Clustered intervals remain valid if the errors wander."""
        misfit = super()._misfit
        is_covered = self._projection.structure.groupings
        return Note("") if is_covered and misfit == near_random_walk() else misfit

    def _model_notes(self) -> list[Note | str]:
        return [] if allowing.order_notes(self._projection) else self._serial_notes()

    def _describe(self, text: Paragraph) -> None:
        projection, regression = self._projection, self._base.regression
        estimand = "the least-squares regression"
        if projection.structure.is_whitened:
            estimand = f"the regression, with {projection.structure.process} errors,"
        text.add(
            f"The estimand is {estimand} of {regression.response_name} on the model's "
            "terms, among the observations that are not outliers. It was estimated by "
            f"{allowing.estimator(projection)}."
        )
        if self.n_bad:
            text.add(
                "Each observation was weighted by its posterior probability of not "
                "being an outlier, under a Bayesian model of the errors."
            )
        self._describe_model(text)
        text.add(
            describing.outliers(self.prob_bad, self._request),
            allowing.intervals(projection, self._request, text),
        )


def default_posterior(
    base: Conjugate, request: Request, seed: int, **fields: Any
) -> DefaultPosterior:
    """Find the outliers' probabilities, and refit with those as weights."""
    for needs_estimates in False, True:  # the second is slower, and seldom needed
        fitted = FittedModel.of(
            base, replace(request, needs_estimates=needs_estimates), seed
        )
        projection, second = _project(fitted), fitted.second_component
        posterior = projection.posterior(fitted.posterior, second)
        if posterior.error.of_sds < _SD_ERROR:
            break
    posterior.warn_if_poor()
    found = findings(fitted)
    if fits := found["fits"]:
        gaps = abs(fits[0].params - fits[1].params) / projection.sd
        found["fits"] = fits if gaps.max() > _FITS_APART else ()
    if second.probability > departures.LEAST_MIXTURE:
        found["diagnosis"] = departures.with_mixture(
            found["diagnosis"], second, posterior
        )
    return DefaultPosterior.of(
        posterior,
        **found,
        bse=projection.sd,
        std_err=projection.estimates.bse,
        df=projection.df,
        _projection=projection,
        _seed=seed,
        **fields,
    )


def _table_of(projection: Projection) -> pd.DataFrame:
    return estimates(projection.estimates.params, projection.sd, projection.conf_int())


def _project(fitted: FittedModel) -> Projection:
    return Projection.of(fitted.draws, fitted.request, fitted.second_component.weights)
