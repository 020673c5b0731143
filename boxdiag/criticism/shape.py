"""Rival explanations of residuals that are not normal: bad rows, tails and skew."""

from functools import cached_property, partial

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.reference.distribution_fits import Sample
from boxdiag.core.structure.leverage_points import far_out
from boxdiag.core.structure.ties import Ties, find_ties, rounding_variance
from boxdiag.core.validation import NotApplicable
from boxdiag.criticism import bayes_factor, effects
from boxdiag.criticism.advice import FEWEST_ROBUST_DF, can_discount
from boxdiag.criticism.bad_rows import Deleted, deleting, likeliest_bad_rows
from boxdiag.criticism.bayes_factor import Explanation
from boxdiag.criticism.families.curvature import Curvature
from boxdiag.criticism.layout import Layout
from boxdiag.wording import Note, joined, listing, percent, rough

_MOST_DELETED = 25  # rows; a mixture stands for more
_MOST_AMONG_TIES = 2  # rows that can be bad, unless they are far off the scale
_ROUNDING = 1e-6, 0.1  # limits on the variance from that, over the residuals'
_SAMPLED = 10_000  # responses, from which to see how they were rounded
_ROWS_NAMED = 5
_LOPSIDED = 0.01  # a gap between the shares of rows beyond their two 95% limits
_SOME_CURVE = 3.0  # a log Bayes factor


class Shape:
    """Each law is fitted to the studentised residuals, as if they were the errors."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._fit = layout, layout.regression

    def explain(self) -> list[Explanation]:
        deleted, ties = self._bad_rows(), self._ties
        laws = [self._heavy_tails(), self._light_tails(), self._skew()]
        if not ties:
            return [self._blaming(deleted), *laws]
        laws = [x._replace(describe=self._of_ties) for x in laws]
        is_few = (
            len(deleted.rows) <= _MOST_AMONG_TIES
            or ties.is_off_scale[deleted.rows].all()
        )
        return [self._blaming(deleted), *laws] if is_few else laws

    @cached_property
    def _ties(self) -> Ties | None:
        ties = find_ties(self._fit.response)
        return ties if ties and ties.is_discrete else None

    @cached_property
    def _z(self) -> Array:
        """In their SDs about their mean, for the rows that do not decide their fit."""
        fit, counted = self._fit, self._fit.leverage < 1
        z = fit.direction[counted] / np.sqrt(1 - fit.leverage[counted])
        return (z - z.mean()) / z.std() if np.ptp(z) > _ROUNDING[0] else z

    @cached_property
    def _sample(self) -> Sample:
        fit = self._fit
        unit = fit.radius / fit.df_resid**0.5 / np.median(fit.root_weights)
        variance = rounding_variance(fit.response[:_SAMPLED], unit)
        return Sample.of(self._z, float(np.clip(variance, *_ROUNDING)))

    def _evidence(self, gain: float, count: int = 1) -> float:
        return bayes_factor.of_gain(gain * self._fit.df_resid, count)

    def _heavy_tails(self) -> Explanation:
        gain, df, ratio = self._sample.student()
        what = f"heavy tails, like those of t on {rough(df)} df."
        effect = effects.Effect("", False).with_gain(1 - ratio**2)
        describe = partial(self._advising, what, effect, "tails")
        return Explanation("tails", "", self._evidence(gain), describe)

    def _light_tails(self) -> Explanation:
        what = Note(
            f"light tails (kurtosis {rough(np.mean((self._z**2) ** 2))}). "
            "The estimates and standard errors stand, but intervals for new rows are "
            "too wide.",
            "Look for a missing factor, or for a limit on the response.",
        )
        weight = self._evidence(self._sample.light_tails())
        return Explanation("tails", "", weight, lambda: what)

    def _skew(self) -> Explanation:
        z = self._z
        above, below = ((way * z > 1.96).mean() for way in (1, -1))
        what = f"skewed errors (skewness {rough(np.mean(z**2 * z))})."
        effect = effects.Effect(
            f"The estimates are still those of the mean, but {percent(above)} of the "
            f"rows lie above their 95% limits, and {percent(below)} below.",
            abs(above - below) >= _LOPSIDED,
        )
        weight = self._evidence(self._sample.lognormal())
        return Explanation(
            "skew", "", weight, partial(self._advising, what, effect, "skew")
        )

    def _bad_rows(self) -> Deleted:
        """A few that are deleted, or many that make a mixture."""
        found, sample = [likeliest_bad_rows(self._fit, _MOST_DELETED)], self._sample
        counted = np.flatnonzero(self._fit.leverage < 1)
        for way in (0, 1, -1):
            gain, chances = sample.mixture(way)
            weight = self._evidence(gain, 2 + abs(way))
            bad = np.flatnonzero(np.interp(self._z, sample.values, chances) > 0.5)
            if len(bad) and weight > found[-1].evidence:
                rows = counted[bad[np.argsort(-np.abs(self._z[bad]))]]
                found.append(deleting(self._fit, rows, weight))
        return found[-1]

    def _blaming(self, deleted: Deleted) -> Explanation:
        rows = self._fit.labels[deleted.rows]
        noun, them = ("rows", "them") if len(rows) > 1 else ("row", "it")
        where = f"{noun} {listing(rows, _ROWS_NAMED)}"
        leaving = f"leaving {them} out"
        effect = effects.of_repair(self._fit, deleted.share, deleted.shift, leaving)
        look = "Look at how the data were recorded there."
        describe = partial(self._advising, f"bad {where}.", effect, "outlier", look)
        displaces = "curvature" if self._make_the_curve(deleted.rows) else ""
        return Explanation("outlier", where, deleted.evidence, describe, displaces)

    def _make_the_curve(self, rows: Array) -> bool:
        """Whether these rows lie far out, and the others show no curve.

        A cubic can bend to any one far cluster, so that is no evidence of a curve.
        """
        if len(rows) < 2 or not far_out(self._fit)[rows].all():
            return False
        try:
            (curve,) = Curvature(Layout(self._fit.without(rows))).explain()
        except NotApplicable:
            return False
        return curve.evidence < _SOME_CURVE

    def _of_ties(self) -> Note:
        what = (
            "that many responses tie, so that their errors cannot be normal. The "
            "estimates are still those of the mean."
        )
        advice = (
            f"Call {self._layout.call('robust_posterior')} for intervals that hold, "
            "and its .predictive_check() to ask only whether the mean is right."
        )
        return Note(what, advice if self._fit.df_resid >= FEWEST_ROBUST_DF else "")

    def _advising(
        self, what: str, effect: effects.Effect, fault: str, first: str = ""
    ) -> Note:
        if self._ties:
            then = f"Estimate with {self._layout.call('robust_posterior')}."
        else:
            then = f"Estimate with {self._layout.posterior(fault)}." * can_discount(
                self._fit
            )
        return effect.note(what, joined(first, then))
