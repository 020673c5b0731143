"""Laplace's approximation in the coefficients, at each mode and kind of bad row."""

from typing import NamedTuple

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array
from boxdiag.estimation.engines.bins.binning import Bins, Laplace
from boxdiag.estimation.engines.bins.importance import Draws, Proposal
from boxdiag.estimation.estimates import Estimates
from boxdiag.estimation.members import summed_covariance
from boxdiag.estimation.monte_carlo import MonteCarloError
from boxdiag.estimation.posterior import Posterior
from boxdiag.estimation.rows.learnt import Model
from boxdiag.estimation.rows.points import Point
from boxdiag.estimation.rows.search import best_fits

_LEAST_ROWS, _ROWS_A_COEFFICIENT = 4000, 100  # for the coefficients to be normal
# One row's error is about its leverage^1.5 SDs, if it is neither plainly good nor bad.
_SAFE_LEVERAGE, _MOST_LEVERAGE = 0.05, 0.3
_PLAINLY_GOOD, _PLAINLY_BAD = 2.2, 7  # residuals, in sigmas
_STARTS, _BOX_STARTS = 3, 5  # Box's model has modes that fit a minority too
_WIDEST_START = 10  # sigma, over the best mode's, beyond which a start cannot matter
_PASSES, _TOLERANCE = 10, 0.02  # of Newton's method; the second in posterior SDs
_SAME_LOG_SIGMA = 0.3  # within which two climbs may be of one mode
_MINOR, _NEGLIGIBLE = 3, 15  # falls in the log likelihood: few draws, and none
_PAIR_NUMBERS, _FEW_PAIRS, _MOST_PAIRS = 2e5, 100, 1000  # of antithetic draws
_LEAST_WEIGHT = 1e-12  # of a draw that is kept
_FEWEST_EFFECTIVE, _MOST_ERROR = 20, 0.05  # draws, and SDs; or else decline


class _Mode(NamedTuple):
    """Where a climb ended, with a proposal and its last draws for each kind of row."""

    bins: Bins
    sigma: float
    kinds: list[tuple[Proposal, Draws]]
    has_converged: bool

    def is_near(self, beta: Array, sigma: float) -> bool:
        apart = np.abs(self.bins.model.base.basis @ (beta - self.bins.beta)).max()
        return apart < self.sigma and abs(np.log(sigma / self.sigma)) < _SAME_LOG_SIGMA

    @property
    def is_normal(self) -> bool:
        """Whether it is a peak at which no doubtful row has much leverage."""
        model, leverage = self.bins.model, self.bins.model.base.leverage
        rows = leverage > _SAFE_LEVERAGE
        z = np.abs(model.y[rows] - model.base.basis[rows] @ self.bins.beta) / self.sigma
        rest = 1 - leverage[rows]
        is_plain = (z < _PLAINLY_GOOD * rest) | (z * rest > _PLAINLY_BAD)
        return self.has_converged and bool(is_plain.all())


def approximate(model: Model, seed: int) -> Posterior | None:
    """The posterior; None where this would not be right."""
    fit = model.base
    if (
        fit.nobs < max(_LEAST_ROWS, _ROWS_A_COEFFICIENT * fit.rank)
        or fit.leverage.max() > _MOST_LEVERAGE
        or model.is_tied
    ):
        return None
    rng = np.random.default_rng(seed)
    modes: list[_Mode] = []
    starts = best_fits(model, _BOX_STARTS if model.kappa else _STARTS, rng)
    for beta, sigma in zip(*starts, strict=True):
        if modes and not model.kappa and sigma >= _WIDEST_START * modes[0].sigma:
            continue
        if mode := _climb(model, beta, sigma, modes, rng):
            modes.append(mode)

    best = max(pilot.log_total for mode in modes for _, pilot in mode.kinds)
    parts = []
    for mode in modes:
        for proposal, pilot in mode.kinds:
            if (fall := best - pilot.log_total) < _NEGLIGIBLE:
                if not mode.is_normal:
                    return None
                most = _MOST_PAIRS if fall < _MINOR else _FEW_PAIRS
                pairs = int(np.clip(_PAIR_NUMBERS / fit.rank**2, _FEW_PAIRS, most))
                parts.append(proposal.draw(mode.bins, 2 * pairs, rng))
    return _read(model, parts, rng)


def _climb(
    model: Model,
    beta: Array,
    sigma: float,
    found: list[_Mode],
    rng: np.random.Generator,
) -> _Mode | None:
    """Newton's method from a start. Return its mode, unless that was found before."""
    signs = [0, 1, -1] if model.can_shift and not len(model.codes) else [0]
    proposals: list[Proposal] = []
    for _ in range(_PASSES):
        if any(mode.is_near(beta, sigma) for mode in found):
            return None
        bins = Bins.of(model, beta, sigma)
        proposals = proposals or [Proposal(bins, sigma, sign) for sign in signs]
        kinds = [(proposal, proposal.settle(bins, rng)) for proposal in proposals]
        best = max((pilot for _, pilot in kinds), key=lambda pilot: pilot.log_total)
        weights, means = best.weights, best.fits.mean
        beta, sigma = weights @ means, float(weights @ best.points.sigma)
        # What the next step would add is of the order of this one squared, over root n.
        noise = np.sum(weights @ (means - beta) ** 2) / 10
        step = np.sum((beta - bins.beta) ** 2) - noise
        has_converged = bool(step < _TOLERANCE * sigma**2 * np.sqrt(len(model.y)))
        if has_converged:
            break
    if any(mode.is_near(beta, sigma) for mode in found):
        return None
    return _Mode(bins, sigma, kinds, has_converged)


def _read(
    model: Model, parts: list[Draws], rng: np.random.Generator
) -> Posterior | None:
    logs = np.concatenate([part.log_weights for part in parts])
    weights, log_total = special.softmax(logs), special.logsumexp(logs)
    some = weights > _LEAST_WEIGHT
    weights, loadings = weights[some], model.base.loadings
    points = Point.joined([part.points for part in parts])[some]
    fits = Laplace.joined([part.fits for part in parts])[some]
    values, vectors = np.linalg.eigh(fits.precision)
    roots = vectors * (points.sigma[:, None] / np.sqrt(np.abs(values)))[:, None]
    variances = np.sum((loadings @ roots) ** 2, axis=2)
    within = summed_covariance(roots, weights)
    estimates = Estimates.of(model.scale, weights, fits.mean, variances, within, np.inf)
    shifts = fits.mean - estimates.mean
    apart = shifts @ loadings.T
    error = MonteCarloError.of(weights**2, weights, apart, variances + apart**2)
    is_uneven = weights @ weights > 1 / _FEWEST_EFFECTIVE
    if is_uneven or error.largest > _MOST_ERROR or values.min() < 0:
        return None

    bad, kept = np.zeros((2, len(model.y)))
    for part in parts:
        own = np.exp(part.log_weights - log_total)
        _, ordinary, wild = part.bins.chances(part.points)[0]
        resid, centres = model.residuals(part.bins.beta), part.bins.centres
        bad += np.interp(resid, centres, own @ (ordinary + wild))
        kept += np.interp(resid, centres, own * part.points.kappa**-2.0 @ ordinary)
    return Posterior(
        estimates=estimates,
        parameters=points.parameters(weights),
        members=model.members(weights, points, shifts, roots, rng),
        prob_bad=bad.clip(0, 1),
        weights=(1 - bad + kept).clip(0, 1),
        log_bayes_factor=float(log_total - model.log_null),
        error=error,
        method="large-sample",
    )
