"""Rival explanations of non-normal residuals: outliers, tail weight and skewness."""

from functools import cached_property, partial

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.reference.distribution_fits import BinnedSample
from boxdiag.core.structure.leverage_points import find_leverage_points
from boxdiag.core.structure.ties import Ties, find_ties, rounding_variance
from boxdiag.core.validation import NotApplicable
from boxdiag.criticism import bayes_factor, effects
from boxdiag.criticism.advice import MIN_ROBUST_DF, can_fit_robust
from boxdiag.criticism.bayes_factor import Explanation
from boxdiag.criticism.deletion import OutlierSet, delete_rows, likeliest_outliers
from boxdiag.criticism.families.curvature import CurvatureFamily
from boxdiag.criticism.layout import Layout
from boxdiag.wording import Note, joined, listing, percent, rough

_MAX_DELETED = 25  # rows; a normal mixture models more
_MAX_IF_TIED = 2  # outliers in a discrete response, unless far off its scale
_ROUNDING = 1e-6, 0.1  # limits on the rounding variance, over the residual variance
_SUBSAMPLE = 10_000  # responses from which the rounding is inferred
_ROWS_NAMED = 5
_MANY_OUTLIERS = 0.2  # of the rows, which are seldom all mistakes
_MIN_ASYMMETRY = 0.01  # a gap between the shares of rows beyond their two 95% limits
_CURVE_EVIDENCE = 3.0  # a log Bayes factor


class NonNormality:
    """Error distributions, fitted to the studentised residuals as if independent."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._fit = layout, layout.regression

    def explain(self) -> list[Explanation]:
        deleted, ties = self._outliers(), self._ties
        others = [self._heavy_tails(), self._light_tails(), self._skew()]
        if not ties:
            return [self._explain_outliers(deleted), *others]
        others = [x._replace(describe=self._describe_ties) for x in others]
        rows = deleted.rows
        is_few = len(rows) <= _MAX_IF_TIED or ties.is_off_scale[rows].all()
        return [self._explain_outliers(deleted), *others] if is_few else others

    @cached_property
    def _ties(self) -> Ties | None:
        ties = find_ties(self._fit.response)
        return ties if ties and ties.is_discrete else None

    @cached_property
    def _far(self) -> Array:
        return find_leverage_points(self._fit)

    @cached_property
    def _z(self) -> Array:
        """The standardised studentised residuals, of the rows with leverage below 1."""
        z = self._fit.studentised / np.sqrt(self._fit.df_resid)
        return (z - z.mean()) / z.std() if np.ptp(z) > _ROUNDING[0] else z

    @cached_property
    def _sample(self) -> BinnedSample:
        fit = self._fit
        unit = fit.radius / fit.df_resid**0.5 / np.median(fit.root_weights)
        variance = rounding_variance(fit.response[:_SUBSAMPLE], unit)
        return BinnedSample.of(self._z, float(np.clip(variance, *_ROUNDING)))

    def _evidence(self, gain: float, count: int = 1) -> float:
        return bayes_factor.from_gain(gain * self._fit.df_resid, count)

    def _heavy_tails(self) -> Explanation:
        gain, df, ratio = self._sample.student()
        finding = f"heavy-tailed errors, like a t distribution on {rough(df)} df."
        effect = effects.Effect("", False).with_gain(1 - ratio**2)
        describe = partial(self._describe, finding, effect, "tails")
        return Explanation("tails", "", self._evidence(gain), describe)

    def _light_tails(self) -> Explanation:
        finding = Note(
            f"light-tailed errors (kurtosis {rough(np.mean((self._z**2) ** 2))}). "
            "The estimates and standard errors remain valid, but prediction intervals "
            "are too wide.",
            "Look for a missing factor, or for a limit on the response.",
        )
        log_bf = self._evidence(self._sample.light_tails())
        return Explanation("tails", "", log_bf, lambda: finding)

    def _skew(self) -> Explanation:
        z = self._z
        above, below = ((sign * z > 1.96).mean() for sign in (1, -1))
        finding = f"skewed errors (skewness {rough(np.mean(z**2 * z))})."
        effect = effects.Effect(
            f"OLS still estimates the mean, but {percent(above)} of the observations "
            f"lie above their 95% prediction limits and {percent(below)} below, where "
            "2.5% of each are expected.",
            abs(above - below) >= _MIN_ASYMMETRY,
        )
        log_bf = self._evidence(self._sample.lognormal())
        describe = partial(self._describe, finding, effect, "skew")
        return Explanation("skew", "", log_bf, describe)

    def _outliers(self) -> OutlierSet:
        """Return the likeliest outliers, by deletion or from a normal mixture."""
        sets = [likeliest_outliers(self._fit, _MAX_DELETED, self._far)]
        sample = self._sample
        testable = np.flatnonzero(self._fit.leverage < 1)
        for sign in (0, 1, -1):
            gain, probs = sample.mixture(sign)
            log_bf = self._evidence(gain, 2 + abs(sign))
            flagged = np.flatnonzero(np.interp(self._z, sample.values, probs) > 0.5)
            if len(flagged) and log_bf > sets[-1].evidence:
                rows = testable[flagged[np.argsort(-np.abs(self._z[flagged]))]]
                sets.append(delete_rows(self._fit, rows, log_bf))
        return sets[-1]

    def _explain_outliers(self, deleted: OutlierSet) -> Explanation:
        rows = self._fit.labels[deleted.rows]
        noun, them = ("rows", "them") if len(rows) > 1 else ("row", "it")
        where = f"{noun} {listing(rows, _ROWS_NAMED)}"
        leaving = f"leaving {them} out"
        effect = effects.remedy_effect(
            self._fit, deleted.share, deleted.shift, leaving, None, self._layout.focus
        )
        look = "Check how the data were recorded there."
        if len(rows) > max(_MANY_OUTLIERS * self._fit.nobs, _ROWS_NAMED):
            look = (
                "With this many, they may be a second population. If they are valid, "
                'keep them with trusted="all".'
            )
        finding = f"{'outliers' if len(rows) > 1 else 'an outlier'} in {where}."
        describe = partial(self._describe, finding, effect, "outlier", look)
        displaces = ("curvature",) if self._mimics_curvature(deleted.rows) else ()
        return Explanation("outlier", where, deleted.evidence, describe, displaces)

    def _mimics_curvature(self, rows: Array) -> bool:
        """Return whether these are leverage points without which the mean is linear.

        A cubic can bend to any one far cluster, so that is no evidence of nonlinearity.
        """
        if len(rows) < 2 or not self._far[rows].all():
            return False
        try:
            (curve,) = CurvatureFamily(Layout(self._fit.without(rows))).explain()
        except NotApplicable:
            return False
        return curve.evidence < _CURVE_EVIDENCE

    def _describe_ties(self) -> Note:
        finding = (
            "that many responses are tied, so the errors cannot be normal. OLS still "
            "estimates the mean."
        )
        advice = (
            f"Call {self._layout.call('robust_posterior')} for valid intervals, and "
            "its .predictive_check() to test only the model for the mean."
        )
        return Note(finding, advice if self._fit.df_resid >= MIN_ROBUST_DF else "")

    def _describe(
        self, finding: str, effect: effects.Effect, departure: str, first: str = ""
    ) -> Note:
        advice = ""
        if self._ties:
            advice = f"Estimate with {self._layout.call('robust_posterior')}."
        elif can_fit_robust(self._fit):
            advice = self._layout.remedy(departure)
        return effect.note(finding, joined(first, advice))
