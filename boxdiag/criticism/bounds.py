"""A floor, a ceiling or a proportion: limits on the response that pass for curves."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import special, stats

from boxdiag.core.arrays import TINY, Array, norms
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.ties import find_piles
from boxdiag.criticism.bayes_factor import Explanation, of_gain
from boxdiag.tables.paragraph import in_words
from boxdiag.wording import Note, percent

BENDS = {
    "boxcox",
    "curvature",
    "interaction",
}  # the faults of the mean that a limit mimics
# A proportion must reach this high, or its logit is only a logarithm; and a percentage,
# since much else lies between 0 and 100. For that reason it starts with lower log odds.
_HIGH, _PERCENTAGE_ODDS = {1: 0.5, 100: 90}, -3.0
_NOUNS = {1: "proportion", 100: "percentage"}
_EM_STEPS, _EM_TOLERANCE = 100, 1e-3  # the second in SDs of a row's error


@dataclass(frozen=True, eq=False)
class Bounds:
    """What limits a regression's response, if anything does."""

    regression: Regression

    @cached_property
    def sides(self) -> Array:
        """-1 for each row in a pile at a floor, 1 at a ceiling, and otherwise 0."""
        y = self.regression.response
        return 0 * y if self._is_binary else find_piles(y)

    @property
    def note(self) -> Note:
        """To go before any advice on a power or a curve; empty if there is no limit."""
        if self.sides.any():
            finding = f"The response has {self._piles()}, which can pass for a curve."
            return Note(finding)
        if self._is_binary:
            finding = "The response takes only two values. Like any proportion"
        elif top := self._top:
            finding = f"The response lies between 0 and {top}. If it is a {_NOUNS[top]}"
        else:
            return Note("")
        return Note(
            f"{finding}, its mean must bend as it nears its limits.",
            "For a proportion, try a logit model (a binomial GLM) first.",
        )

    def censoring(self, call: str) -> Note:
        """The piles as a cause of alarm. `call` spells the default posterior."""
        return Note(
            f"that many responses tie at {self._piles()}. Least squares still "
            "estimates the effects on the recorded mean. If those rows stand for "
            "values beyond the limit, it understates the effects on the uncensored "
            "response, and no power or curve would repair that.",
            f"Call {call} for intervals that hold on the recorded scale; its .modelled "
            "has the effects on a latent, uncensored response.",
        )

    def uncensored(self) -> Regression:
        """With each piled row drawn from beyond its limit, under a Tobit model."""
        fit, piled = self.regression, np.flatnonzero(self.sides)
        sides, df = self.sides[piled], fit.df_resid
        # These are whitened, measured from least squares, and in its SDs.
        y, fitted, sigma = fit.resid_in_sds, np.zeros(fit.nobs), 1.0
        limits = y[piled]
        for _ in range(_EM_STEPS):
            z = sides * (limits - fitted[piled]) / sigma
            hazard = np.sqrt(2 / np.pi) / special.erfcx(z / np.sqrt(2))
            y[piled] = fitted[piled] + sides * sigma * hazard
            before, fitted = fitted, y - fit.residuals_of(y)
            unseen = sigma**2 * np.sum(1 + hazard * (z - hazard))
            sigma = np.sqrt((np.sum((y - fitted) ** 2) + unseen) / df)
            if np.abs(fitted - before).max() < _EM_TOLERANCE:
                break
        # The draws go by the rows' ranks, so that their order changes nothing.
        z = sides * (limits - fitted[piled]) / sigma
        shares = np.random.default_rng(0).random(len(z))[z.argsort().argsort()]
        y[piled] = fitted[piled] + sides * sigma * stats.truncnorm.isf(
            shares, z, np.inf
        )
        response = fit.fitted + y * fit.radius / np.sqrt(df) / fit.root_weights
        return fit.refit(np.ones(fit.nobs, dtype=bool), response, fit.root_weights)

    def logit(self) -> list[Explanation]:
        """For a proportion or a percentage that is never at its limits."""
        fit, y = self.regression, self.regression.response
        top = self._top
        is_inside = y.min() > 0 and y.max() < top
        if not (is_inside and fit.has_constant) or self._is_binary:
            return []
        slopes = top / (y * (top - y))
        z = special.logit(y / top) / stats.gmean(slopes)  # which leaves no Jacobian
        ratio = float(norms(fit.residuals_of(z * fit.root_weights)) / fit.radius + TINY)
        # It pays as a power does, since the range alone does not show a proportion.
        evidence = of_gain(-fit.df_resid * np.log(ratio)) + _PERCENTAGE_ODDS * (top > 1)
        describe = partial(self._describe_logit, top, 1 - ratio)
        return [Explanation("proportion", fit.response_name, evidence, describe)]

    def _describe_logit(self, top: int, reduction: float) -> Note:
        name = self.regression.response_name
        y = name if name.isidentifier() else f"({name})"
        return Note(
            f"the scale of the response, which lies between 0 and {top}, as a "
            f"{_NOUNS[top]} does. Its logit reduces the "
            f"residual SD by {percent(reduction)}.",
            f"If it is one, refit with np.log({y} / ({top} - {y})) as the response; "
            'if not, see score_test("boxcox").',
        )

    @cached_property
    def _top(self) -> int:
        """1 or 100, if the response may be a proportion or a percentage; else 0."""
        y = self.regression.response
        if y.min() < 0 or self.regression.logarithm:
            return 0
        return next((top for top, high in _HIGH.items() if high < y.max() <= top), 0)

    @cached_property
    def _is_binary(self) -> bool:
        y = self.regression.response
        return bool(np.all((y == y.min()) | (y == y.max())))

    def _piles(self) -> str:
        y, names = self.regression.response, {-1: "floor", 1: "ceiling"}
        return in_words(
            f"a {name} of {y[rows][0]:.6g} ({percent(rows.mean())} of the rows)"
            for side, name in names.items()
            if (rows := self.sides == side).any()
        )
