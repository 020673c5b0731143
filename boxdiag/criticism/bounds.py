"""A floor, a ceiling or a proportion: limits on the response that pass for curves."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import special, stats

from boxdiag.core.arrays import TINY, Array, norms
from boxdiag.core.regression import Regression
from boxdiag.criticism.bayes_factor import Explanation
from boxdiag.tables.paragraph import in_words
from boxdiag.wording import Note, percent

BENDS = {
    "boxcox",
    "curvature",
    "interaction",
}  # the faults of the mean that a limit mimics
# Rows pile up at a limit if so many lie on it, this share of them, and so many times
# those at the next value. A large share needs no such contrast.
_FEWEST_ROWS, _LEAST_SHARE, _PILE_RATIO, _LARGE_SHARE = 4, 0.02, 2, 1 / 3
# A proportion must reach this high, or its logit is only a logarithm; and a percentage,
# since much else lies between 0 and 100. For that reason it starts with lower log odds.
_HIGH, _PERCENTAGE_ODDS = {1: 0.5, 100: 80}, -3.0
_EM_STEPS, _EM_TOLERANCE = 100, 1e-3  # the second in SDs of a row's error


@dataclass(frozen=True, eq=False)
class Bounds:
    """What limits a regression's response, if anything does."""

    regression: Regression

    @cached_property
    def sides(self) -> Array:
        """-1 for each row in a pile at a floor, 1 at a ceiling, and otherwise 0."""
        y = self.regression.response
        if self._is_binary:
            return np.zeros(len(y))
        return 1.0 * _pile(y) - _pile(-y)

    @property
    def note(self) -> Note:
        """To go before any advice on a power or a curve; empty if there is no limit."""
        if self.sides.any():
            finding = f"The response has {self._piles()}, which can pass for a curve."
            return Note(finding)
        y = self.regression.response
        if self._is_binary or 0 <= y.min() < y.max() <= 1:
            what = (
                "takes only two values" if self._is_binary else "lies between 0 and 1"
            )
            return Note(
                f"The response {what}, so its mean is like a proportion, and bends as "
                "it nears its limits.",
                "Consider a logit model, as in a binomial GLM.",
            )
        return Note("")

    def censoring(self, call: str) -> Note:
        """The piles as a cause of alarm. `call` spells the default posterior."""
        return Note(
            f"that many responses tie at {self._piles()}. Least squares still "
            "estimates the effects on the recorded mean. If those rows stand for "
            "values beyond the limit, it understates the effects on the uncensored "
            "response, and no power or curve would repair that.",
            f"Call {call} for intervals that hold on the recorded scale; its .modelled "
            "has the effects on the uncensored one, as a Tobit model would.",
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
        """For a proportion or a percentage; its evidence is the likelihood ratio."""
        fit, y = self.regression, self.regression.response
        top, log_odds = (1, 0.0) if y.max() < 1 else (100, _PERCENTAGE_ODDS)
        is_inside = y.min() > 0 and _HIGH[top] < y.max() < top
        if not (is_inside and fit.has_constant) or fit.logarithm or self._is_binary:
            return []
        slopes = top / (y * (top - y))
        z = special.logit(y / top) / stats.gmean(slopes)  # which leaves no Jacobian
        ratio = float(norms(fit.residuals_of(z * fit.root_weights)) / fit.radius + TINY)
        evidence = -fit.df_resid * np.log(ratio) + log_odds
        describe = partial(self._describe_logit, top, 1 - ratio)
        return [Explanation("proportion", fit.response_name, evidence, describe)]

    def _describe_logit(self, top: int, reduction: float) -> Note:
        name = self.regression.response_name
        y = name if name.isidentifier() else f"({name})"
        return Note(
            f"the scale of the response, which lies between 0 and {top}, as a "
            f"{'proportion' if top == 1 else 'percentage'} does. Its logit reduces the "
            f"residual SD by {percent(reduction)}.",
            f"Refit with np.log({y} / ({top} - {y})) as the response.",
        )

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


def _pile(y: Array) -> Array:
    """Mark the rows at the largest value, if they pile up there."""
    is_top = y == y.max()
    count, share = is_top.sum(), is_top.mean()
    if count < _FEWEST_ROWS or share < _LEAST_SHARE:
        return np.zeros(len(y), dtype=bool)
    next_count = np.sum(y == y[~is_top].max())
    return is_top & (count > _PILE_RATIO * next_count or share >= _LARGE_SHARE)
