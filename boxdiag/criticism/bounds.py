"""Censored responses and proportions, whose bounds can mimic a nonlinear mean."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import special, stats

from boxdiag.core.arrays import TINY, Array, fixed_rng, norms
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.ties import find_censoring
from boxdiag.criticism.bayes_factor import Explanation, from_gain
from boxdiag.criticism.layout import Layout
from boxdiag.wording import Note, and_list, percent

# The violations of the mean model that a bounded response mimics.
MEAN_DEPARTURES = {"boxcox", "curvature", "interaction"}
# A proportion must reach this high, or its logit is only a logarithm. A percentage must
# reach higher, and has lower log prior odds, since much else lies between 0 and 100.
_MIN_MAXIMUM, _PERCENTAGE_ODDS = {1: 0.5, 100: 90}, -3.0
_NOUNS = {1: "proportion", 100: "percentage"}
_EM_STEPS, _EM_TOLERANCE = 100, 1e-3  # the second in SDs of a row's error


@dataclass(frozen=True, eq=False)
class ResponseBounds:
    """The floor, ceiling or range that bounds a regression's response, if any."""

    regression: Regression

    @cached_property
    def sides(self) -> Array:
        """For each row, -1 if it is censored at a floor, 1 at a ceiling, or else 0."""
        y = self.regression.response
        return 0 * y if self._is_binary else find_censoring(y)

    @property
    def note(self) -> Note:
        """A note to precede advice on the form of the mean; empty with no bound."""
        if self.sides.any():
            limits = self._describe_limits()
            return Note(f"The response has {limits}, which can look like nonlinearity.")
        if self._is_binary:
            finding = "The response takes only two values. As for any proportion"
        elif upper := self._upper:
            noun = _NOUNS[upper]
            finding = f"The response lies between 0 and {upper}. If it is a {noun}"
        else:
            return Note("")
        return Note(
            f"{finding}, its mean must be nonlinear near the limits.",
            "For a proportion, try a logit model (a binomial GLM) first.",
        )

    def censoring(self, layout: Layout) -> Note:
        """Describe censoring as the cause."""
        y = self.regression.response
        low, high = (
            float(y[self.sides == x][0]) if x in self.sides else None for x in (-1, 1)
        )
        censored = layout.posterior("censored", f"limits={low, high}")
        return Note(
            f"censoring: many responses are tied at {self._describe_limits()}. OLS "
            "still estimates the effects on the mean of the recorded values. But if "
            "the true values lie beyond the limit, it understates the effects on the "
            "uncensored response, and no transformation or nonlinear term would "
            "correct that.",
            f"Estimate the uncensored effects with {censored}. Or call "
            f"{layout.call('robust_posterior')} for valid intervals on the recorded "
            "scale.",
        )

    def uncensored(self) -> Regression:
        """Fit a Tobit model by EM, and refit with the censored responses imputed."""
        fit, censored = self.regression, np.flatnonzero(self.sides)
        sides, df = self.sides[censored], fit.df_resid
        # These are whitened, measured from least squares, and in its SDs.
        y, fitted, sigma = fit.standardised_resid, np.zeros(fit.nobs), 1.0
        limits = y[censored]
        for _ in range(_EM_STEPS):
            z = sides * (limits - fitted[censored]) / sigma
            hazard = np.sqrt(2 / np.pi) / special.erfcx(z / np.sqrt(2))
            y[censored] = fitted[censored] + sides * sigma * hazard
            previous, fitted = fitted, y - fit.residuals_of(y)
            latent_variance = sigma**2 * np.sum(1 + hazard * (z - hazard))
            sigma = np.sqrt((np.sum((y - fitted) ** 2) + latent_variance) / df)
            if np.abs(fitted - previous).max() < _EM_TOLERANCE:
                break
        # Draws are assigned by rank, so that the order of the rows does not matter.
        z = sides * (limits - fitted[censored]) / sigma
        uniforms = fixed_rng().random(len(z))[z.argsort().argsort()]
        draws = stats.truncnorm.isf(uniforms, z, np.inf)
        y[censored] = fitted[censored] + sides * sigma * draws
        response = fit.fitted + y * fit.radius / np.sqrt(df) / fit.root_weights
        return fit.refit(np.ones(fit.nobs, dtype=bool), response, fit.root_weights)

    def logit(self) -> list[Explanation]:
        """Propose the logit scale, for a proportion strictly inside its bounds."""
        fit, y = self.regression, self.regression.response
        upper = self._upper
        is_inside = y.min() > 0 and y.max() < upper
        if not (is_inside and fit.fits_constant) or self._is_binary:
            return []
        slopes = upper / (y * (upper - y))
        z = special.logit(y / upper) / stats.gmean(slopes)  # which leaves no Jacobian
        ratio = float(norms(fit.residuals_of(z * fit.root_weights)) / fit.radius + TINY)
        # Penalised like a Box-Cox power, since the range does not prove a proportion.
        evidence = from_gain(-fit.df_resid * np.log(ratio))
        evidence += _PERCENTAGE_ODDS * (upper > 1)
        describe = partial(self._describe_logit, upper, 1 - ratio)
        return [Explanation("proportion", fit.response_name, evidence, describe)]

    def _describe_logit(self, upper: int, reduction: float) -> Note:
        name = self.regression.response_name
        y = name if name.isidentifier() else f"({name})"
        return Note(
            f"the scale of the response, which lies between 0 and {upper} like a "
            f"{_NOUNS[upper]}. A logit transformation reduces the residual SD by "
            f"{percent(reduction)}.",
            f"If it is a {_NOUNS[upper]}, refit with np.log({y} / ({upper} - {y})) as "
            'the response; if not, see score_test("boxcox").',
        )

    @cached_property
    def _upper(self) -> int:
        """1 or 100, if the response may be a proportion or a percentage; else 0."""
        y = self.regression.response
        if y.min() < 0 or self.regression.logarithm:
            return 0
        return next(
            (upper for upper, high in _MIN_MAXIMUM.items() if high < y.max() <= upper),
            0,
        )

    @cached_property
    def _is_binary(self) -> bool:
        y = self.regression.response
        return bool(np.all((y == y.min()) | (y == y.max())))

    def _describe_limits(self) -> str:
        y, names = self.regression.response, {-1: "floor", 1: "ceiling"}
        return and_list(
            f"a {name} of {y[rows][0]:.6g} ({percent(rows.mean())} of the observations)"
            for side, name in names.items()
            if (rows := self.sides == side).any()
        )
