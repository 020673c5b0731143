"""Rival explanations of residuals that are not normal: bad rows, tails and skew."""

from functools import cached_property, partial

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array
from boxdiag.core.ties import find_ties
from boxdiag.criticism import effects, evidence
from boxdiag.criticism.advice import can_discount
from boxdiag.criticism.bad_rows import Deleted, likeliest_bad_rows
from boxdiag.criticism.evidence import Explanation
from boxdiag.criticism.layout import Layout
from boxdiag.wording import listing, percent, rough

_MOST_DELETED = 25  # rows; a mixture stands for more
_BINS = 1000  # of arcsinh(residual), in which many rows are pooled
_STEPS = 40  # of each EM algorithm
_DFS = np.geomspace(1.2, 150, 16)[:, None]  # of Student's t
_LIGHT = np.array([[2.3], [3], [5], [10]])  # powers in the log density of light tails
_EDGES = np.geomspace(0.05, 100, 16)[
    :, None
]  # a lognormal's, in SDs beyond the last row
_KAPPA, _SHIFT = 5, 4  # a bad row's least SD or shift, in good rows' SDs
_STARTS, _MOST_BAD = np.array([[0.01], [0.05], [0.2]]), 0.35  # shares of bad rows
_ROWS_NAMED = 5


class Shape:
    """Each law is fitted to the studentised residuals, as if they were the errors."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._fit = layout, layout.regression

    def explain(self) -> list[Explanation]:
        return self._explanations

    @cached_property
    def _explanations(self) -> list[Explanation]:
        return [self._bad_rows(), self._tails(), self._light_tails(), self._skew()]

    @cached_property
    def _z(self) -> Array:
        """In their SDs about their mean; zero for a row that decides its own fit."""
        fit, counted = self._fit, self._fit.leverage < 1
        z = np.zeros(fit.nobs)
        z[counted] = fit.direction[counted] / np.sqrt(1 - fit.leverage[counted])
        z[counted] -= z[counted].mean()
        return z / (z[counted].std() or 1)

    @cached_property
    def _pooled(self) -> tuple[Array, Array]:
        """Values of `_z`, and the share of the rows at each."""
        z = self._z[self._fit.leverage < 1]
        if len(z) <= _BINS:
            return z, np.full(len(z), 1 / len(z))
        bent = np.arcsinh(z / max(np.median(np.abs(z)), 1e-9))
        bins = ((bent - bent.min()) / np.ptp(bent) * _BINS).astype(int)
        counts = np.bincount(bins)
        return np.bincount(bins, z)[counts > 0] / counts[counts > 0], counts[
            counts > 0
        ] / len(z)

    @cached_property
    def _least_variance(self) -> float:
        """That of rounding, or else tied residuals could have none."""
        fit = self._fit
        step = np.diff(np.unique(fit.response[: 10 * _BINS])).min(initial=np.inf)
        step *= np.median(fit.root_weights) / fit.radius * fit.df_resid**0.5
        return float(np.clip(step**2 / 12, 1e-6, 0.1))

    def _evidence(self, logs: Array, count: int = 1) -> tuple[float, int]:
        """For the best of some rows of log densities, and which that is."""
        z, shares = self._pooled
        means = logs @ shares + (np.log(2 * np.pi * (z**2 @ shares)) + 1) / 2
        best = int(np.nan_to_num(means, nan=-np.inf).argmax())
        return evidence.of_gain(means[best] * self._fit.df_resid, count), best

    def _tails(self) -> Explanation:
        (z, shares), centre, variance = (
            self._pooled,
            np.zeros_like(_DFS),
            np.ones_like(_DFS),
        )
        for _ in range(_STEPS):
            weights = shares / (_DFS + (z - centre) ** 2 / variance)
            weights /= weights.sum(axis=1, keepdims=True)
            centre = (weights @ z)[:, None]
            variance = np.vecdot(weights, (z - centre) ** 2)[:, None].clip(
                self._least_variance
            )
        logs = -(_DFS + 1) / 2 * np.log1p((z - centre) ** 2 / variance / _DFS)
        logs -= special.betaln(0.5, _DFS / 2) + np.log(_DFS * variance) / 2
        weight, best = self._evidence(logs)
        df = _DFS[best, 0]
        ratio = min(np.sqrt(variance[best, 0] * (df + 3) / (df + 1)), 1)
        what = (
            f"heavy tails, like those of t on {rough(df)} df. A fit that "
            "allows for them "
            f"has about {rough(ratio)} times these standard errors."
        )
        return Explanation("tails", "", weight, partial(self._advise, what, "tails"))

    def _light_tails(self) -> Explanation:
        z, shares = self._pooled
        powers = np.abs(z) ** _LIGHT
        scales = _LIGHT * (powers @ shares)[:, None]
        logs = (
            -powers / scales
            - np.log(2 * scales ** (1 / _LIGHT))
            - special.gammaln(1 + 1 / _LIGHT)
        )
        what = (
            "tails that are lighter than normal (kurtosis "
            f"{rough(z**4 @ shares)}). The "
            "estimates and standard errors stand, but intervals for new rows are too "
            "wide. Look for a missing factor, or for a limit on the response"
        )
        return Explanation("tails", "", self._evidence(logs)[0], lambda: what)

    def _skew(self) -> Explanation:
        z, shares = self._pooled
        beyond = np.log(np.vstack([z - z.min() + _EDGES, z.max() - z + _EDGES]))
        centred = beyond - (beyond @ shares)[:, None]
        variances = (centred**2 @ shares)[:, None]
        logs = -beyond - (centred**2 / variances + np.log(2 * np.pi * variances)) / 2
        above, below = (percent((way * self._z > 1.96).mean()) for way in (1, -1))
        what = (
            f"skewed errors (skewness {rough(z**3 @ shares)}). The estimates are still "
            f"those of the mean, but {above} of the rows lie above their "
            "95% limits and "
            f"{below} below."
        )
        return Explanation(
            "skew", "", self._evidence(logs)[0], partial(self._advise, what, "skew")
        )

    def _bad_rows(self) -> Explanation:
        few, many = likeliest_bad_rows(self._fit, _MOST_DELETED), self._mixture()
        deleted = many if len(many.rows) and many.evidence > few.evidence else few
        rows = self._fit.labels[deleted.rows]
        where = f"{'rows' if len(rows) > 1 else 'row'} {listing(rows, _ROWS_NAMED)}"
        hold, them, were = (
            ("hold", "them", "they were")
            if len(rows) > 1
            else ("holds", "it", "it was")
        )
        what = (
            f"bad {where}, which {hold} {percent(deleted.share)} of the residual "
            f"variance. Leaving {them} out {effects.moves(self._fit, deleted.shift)}. "
            f"Look at how {were} recorded."
        )
        weight = max(few.evidence, many.evidence)
        return Explanation(
            "outlier", where, weight, partial(self._advise, what, "outlier")
        )

    def _mixture(self) -> Deleted:
        """Many bad rows, which scatter or share a shift, by the EM algorithm."""
        z, shares = self._pooled
        ways = np.repeat([0, 1, -1], len(_STARTS))[:, None]
        order = np.argsort(
            -np.where(ways, ways * z, np.abs(z - np.median(self._z))), axis=1
        )
        below = np.take_along_axis(
            np.cumsum(shares[order], axis=1), order.argsort(axis=1), 1
        )
        chances = 1.0 * (
            below
            <= np.maximum(np.tile(_STARTS, (3, 1)), below.min(axis=1, keepdims=True))
        )
        for _ in range(_STEPS):
            bad, good = chances * shares + 1e-300, (1 - chances) * shares
            share = bad.sum(axis=1, keepdims=True).clip(0.5 / len(self._z), _MOST_BAD)
            centre, variance = _moments(z, good)
            variance = variance.clip(self._least_variance)
            mean, wide = _moments(z, bad)
            mean = centre + ways * np.maximum(
                ways * (mean - centre), _SHIFT * variance**0.5
            )
            wide = np.maximum(
                _moments(z, bad, mean)[1], variance * np.where(ways, 1, _KAPPA**2)
            )
            if_bad = np.log(share) + _normal(z, mean, wide)
            logs = np.logaddexp(if_bad, np.log1p(-share) + _normal(z, centre, variance))
            chances = np.exp(if_bad - logs)
        weights = [
            self._evidence(row[None], 2 + abs(way))[0]
            for row, way in zip(logs, ways[:, 0], strict=True)
        ]
        best, order = int(np.argmax(weights)), np.argsort(z)
        is_bad = np.interp(self._z, z[order], chances[best, order]) > 0.5
        rows = np.flatnonzero(is_bad & (self._fit.leverage < 1))
        return self._deleting(rows[np.argsort(-np.abs(self._z[rows]))], weights[best])

    def _deleting(self, rows: Array, weight: float) -> Deleted:
        basis, resid = self._fit.basis[rows], self._fit.direction[rows]
        kept = np.eye(self._fit.rank) - basis.T @ basis
        shift = -np.linalg.lstsq(kept, resid @ basis, rcond=1e-9)[0]
        return Deleted(rows, weight, resid @ resid - shift @ (resid @ basis), shift)

    def _advise(self, what: str, fault: str) -> str:
        fit = self._fit
        if find_ties(fit.response):
            return (
                f"{what} But many responses tie, and robust_posterior() allows for that"
            )
        if not can_discount(fit):
            return what.removesuffix(".")
        return f"{what} Estimate with {self._layout.posterior(fault)}"


def _moments(
    z: Array, weights: Array, mean: Array | None = None
) -> tuple[Array, Array]:
    weights = weights / weights.sum(axis=1, keepdims=True)
    mean = (weights @ z)[:, None] if mean is None else mean
    return mean, np.vecdot(weights, (z - mean) ** 2)[:, None]


def _normal(z: Array, mean: Array, variance: Array) -> Array:
    return -((z - mean) ** 2 / variance + np.log(2 * np.pi * variance)) / 2
