"""The one effect that the analyst cares about, and its estimate in other models.

Every focus is a difference between two copies of the design. For a coefficient or a
contrast, they lie a small step to each side along it. So a model with more terms, or
with a power, has a marginal effect of the same meaning.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from boxdiag.core.arrays import Array, group_dummies, norms
from boxdiag.core.conjugate.box_cox import BoxCoxFamily
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.retransformation import Inverse, Step
from boxdiag.criticism.effects import Remedy
from boxdiag.estimation.results.posterior import RobustPosterior
from boxdiag.marginal.estimates import Linearised, widened
from boxdiag.marginal.formula import Formula
from boxdiag.marginal.linear_mean import LinearMean
from boxdiag.marginal.plan import Average
from boxdiag.marginal.population import Scenario
from boxdiag.models.reading.covariance import cov_type_of
from boxdiag.models.robustness.refit import Refitter
from boxdiag.tables.verdict import ALPHA
from boxdiag.wording import Note, quoted

_DIFFERENCE = np.array([[1.0, -1.0]])
_ROUNDING = 1e-9  # of a column's size, below which a focus does not involve it


class Estimate(NamedTuple):
    """The focus in one analysis, with its 95% limits."""

    coef: float
    sd: float
    lower: float
    upper: float

    @classmethod
    def of(cls, found: Any) -> Self:
        ends = (found.quantile(x) for x in (ALPHA / 2, 1 - ALPHA / 2))
        return cls(*(float(x[0]) for x in (found.mean, found.sd, *ends)))

    @property
    def sign(self) -> int:
        """The conclusion: 1 or -1 if the interval excludes zero, and otherwise 0."""
        return int(self.lower > 0) - int(self.upper < 0)


@dataclass(frozen=True, eq=False)
class Focus:
    """The rows' average of ``(m(above) - m(below)) / steps``, for a model's mean m.

    Attributes
    ----------
    variable : str
        Empty unless it is a variable's marginal effect.
    contrast : (p,) array or None
        None if it is one.
    reread : callable or None
        If it is one, gives the same effect in other rows of the formula.
    """

    name: str
    refit: Refitter
    above: Scenario
    below: Scenario
    steps: Array
    variable: str = ""
    contrast: Array | None = None
    reread: Callable[[Formula], "Focus"] | None = None

    @property
    def regression(self) -> Regression:
        return self.refit.regression

    def gradient(self, kept: Array | None = None) -> Array:
        """The contrast of the coefficients, if only the `kept` rows are averaged."""
        if self.contrast is not None:
            return self.contrast
        weights = self._weights(kept)
        return (self.above.sums(weights) - self.below.sums(weights))[0]

    @cached_property
    def row(self) -> Array:
        return self.gradient()

    @property
    def direction(self) -> Array:
        """The contrast in the fit's basis."""
        return self.row @ self.regression.to_params

    @cached_property
    def estimate(self) -> Estimate:
        return self.estimate_in(self.refit.fit._linear_mean())

    @property
    def sd(self) -> float:
        return self.estimate.sd

    @property
    def is_robust(self) -> bool:
        return bool(cov_type_of(self.refit.fit).rows)

    def estimate_in(self, model: LinearMean, row: Array | None = None) -> Estimate:
        """Estimate it, or another contrast, in a model that has the same columns."""
        rows = (self.row if row is None else row)[None]
        return Estimate.of(widened(model, rows @ model.params, rows, np.zeros(1)))

    def estimate_under(self, post: RobustPosterior) -> Estimate:
        """Estimate it in a posterior, over the rows whose regressors it trusts."""
        reread = self.reread if post._mistyped else None
        try:
            own = reread(post._formula()) if reread else self
        except ValueError:  # as when all of one level was mistyped
            return Estimate(*[np.nan] * 4)
        return self.estimate_in(post._linear_mean(self.regression), own.row)

    def without(self, rows: Array) -> Estimate:
        """Refit without the rows at these positions; NaN if the rest cannot say."""
        kept = np.ones(self.regression.nobs, dtype=bool)
        kept[rows] = False
        try:
            model = self.refit(kept)._linear_mean()
            found = self.estimate_in(model, self.gradient(kept))
            if np.isnan(found.coef):  # in a confounded design, only the full balance is
                found = self.estimate_in(model)
        except (ValueError, ZeroDivisionError):  # as with only one cluster left
            return Estimate(*[np.nan] * 4)
        return self._as_fitted(found)

    def after(self, remedy: Remedy) -> Estimate:
        """Refit with further terms, or with a power and then smear back."""
        if remedy.powers:
            response, inverse = _powered(remedy.powers, remedy.power)
            model = self.refit(response=response)._linear_mean()
            averages = [Average(x, self._weights()) for x in (self.above, self.below)]
            found = Linearised.of(model, averages, inverse).combine(_DIFFERENCE)
            return self._as_fitted(Estimate.of(found))
        added, above, below = (
            self._products(remedy.products, x) for x in (None, self.above, self.below)
        )
        row = np.r_[self.row, (self._weights() @ (above - below))[0]]
        model = self.refit(added=added)._linear_mean()
        return self._as_fitted(self.estimate_in(model, row))

    def shift(self, remedy: Remedy) -> float:
        """How far the remedy moves it, in its SDs."""
        return (self.after(remedy).coef - self.estimate.coef) / self.sd

    def straightened(self, remedy: Remedy) -> Regression:
        """The fit, with what the remedy's new terms explain taken off the response."""
        fit, added = self.regression, self._products(remedy.products, None)
        explained = added @ self.refit(added=added).params[len(fit.params) :]
        every = np.ones(fit.nobs, dtype=bool)
        return fit.refit(every, fit.response - explained, fit.root_weights)

    @cached_property
    def columns(self) -> Array:
        """The columns of the design that it involves."""
        sizes = np.abs(self.row) * norms(self.regression.to_params)
        return np.flatnonzero(
            (sizes > _ROUNDING * sizes.max())
            | (self.regression.redundant & (self.row != 0))
        )

    @cached_property
    def variables(self) -> set[str]:
        terms = (
            x for x in self.regression.terms if np.isin(x.columns, self.columns).any()
        )
        return {name for term in terms for name in term.variables}

    @cached_property
    def is_conditional(self) -> bool:
        """Whether it is a coefficient that holds only where other columns are zero."""
        if self.contrast is None:
            return False
        own = [
            x for x in self.regression.terms if np.isin(x.columns, self.columns).any()
        ]
        others = [x for x in self.regression.terms if x not in own]
        is_inner = any(
            x.variables and x.variables <= y.variables for x in own for y in others
        )
        return is_inner or not self.regression.varies[self.columns].all()

    def reinterpretation(self, parents: Sequence[int]) -> Note:
        """Say so, if a new term made from these columns changes what it means."""
        names = self.regression.names
        if not (shared := [j for j in parents if j in self.columns]):
            return Note("")
        term = next(x for x in self.regression.terms if shared[0] in x.columns)
        advice = "Centre those variables first, so that it remains an average effect."
        own = term.name if term.is_logarithm else min(term.variables, default="")
        if variable := self.variable or own:
            advice = (
                f"Report marginal_effects({quoted(variable)}), which keeps its meaning."
            )
        return Note(
            "",
            f"The coefficient of {names[shared[0]]} will then be its effect where the "
            "other variables in the new term are zero, and no longer its average "
            f"effect. {advice}",
        )

    def _weights(self, kept: Array | None = None) -> Any:
        kept = np.ones(len(self.steps)) if kept is None else kept
        return group_dummies(np.zeros(len(kept), int), kept / kept.sum() / self.steps)

    def _products(
        self, products: Sequence[Sequence[int]], at: Scenario | None
    ) -> Array:
        """Multiply standardised columns of `raw`, as fitted or in a scenario."""
        fit, design, found = self.regression, self.refit.design, {}
        for j in {j for product in products for j in product}:
            values = fit.raw_values(fit.raw[:, j])
            sd = values.std()
            if at and j <= len(fit.params):  # the last stands for the fitted values
                loadings = np.vstack([np.eye(len(fit.params)), fit.params])[j]
                values = values + (at.times(loadings) - design @ loadings)
            found[j] = values / sd
        return np.transpose([np.prod([found[j] for j in x], axis=0) for x in products])

    @cached_property
    def _correction(self) -> tuple[float, float]:
        """Another package's SD and interval over ours, since it counts its own df."""
        if getattr(self.refit.fit.model, "_foreign", None) is None:
            return 1.0, 1.0
        own, again = self.estimate, self.estimate_in(self.refit()._linear_mean())
        return own.sd / again.sd, (own.upper - own.lower) / (again.upper - again.lower)

    def _as_fitted(self, found: Estimate) -> Estimate:
        (coef, sd, lower, upper), (of_sd, of_width) = found, self._correction
        ends = (coef + of_width * (x - coef) for x in (lower, upper))
        return Estimate(coef, sd * of_sd, *ends)


def _powered(powers: BoxCoxFamily, power: float) -> tuple[Array, Inverse]:
    """Return that power of the response, and the way back to the fit's scale."""
    response = np.exp(power * powers.logs) if power else powers.logs
    steps = [Step("power", 1 / power) if power else Step("exp")]
    steps += [Step("add", -1) if powers.null else Step("log")]
    steps += [Step("multiply", powers.slope), Step("add", powers.centre)]
    return response, Inverse.of("", steps, response)
