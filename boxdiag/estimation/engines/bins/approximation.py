"""Laplace's approximation in the coefficients, at each mode and kind of bad row."""

from typing import NamedTuple

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array
from boxdiag.core.validation import warn
from boxdiag.estimation.engines.bins.binning import Bins, Laplace
from boxdiag.estimation.engines.bins.importance import Draws, Proposal
from boxdiag.estimation.engines.bins.lone_rows import SAFE_LEVERAGE
from boxdiag.estimation.estimates import Estimates
from boxdiag.estimation.members import KEPT_NUMBERS, summed_covariance
from boxdiag.estimation.monte_carlo import GOOD_ERROR, MonteCarloError
from boxdiag.estimation.posterior import Posterior
from boxdiag.estimation.rows.learnt import Model
from boxdiag.estimation.rows.points import Point
from boxdiag.estimation.rows.search import best_fits

# For the coefficients to be normal: rows in all, if kappa is learnt and if it is fixed;
# and rows for each coefficient.
_LEAST_ROWS, _LEAST_BOX_ROWS, _ROWS_A_COEFFICIENT = 4000, 1000, 100
_MOST_LEVERAGE = 0.3  # of a row in a bin
_MOST_SUMMED = 0.04  # of the doubtful rows' errors, where a sampler is still quick
_PLAINLY_GOOD, _PLAINLY_BAD = 2.2, 7  # residuals, in sigmas
_STARTS, _BOX_STARTS = 3, 5  # Box's model has modes that fit a minority too
_WIDEST_START = 10  # sigma, over the best mode's, beyond which a start cannot matter
_PASSES, _TOLERANCE = 10, 0.02  # of Newton's method; the second in posterior SDs
_SAME_LOG_SIGMA = 0.3  # within which two climbs may be of one mode
_MINOR, _NEGLIGIBLE = 3, 15  # falls in the log likelihood: few draws, and none
_PAIR_NUMBERS, _FEW_PAIRS, _MOST_PAIRS = 2e5, 100, 1000  # of antithetic draws
_LONE_PAIRS, _SPARE = 6000, 1.3  # the most pairs; and a factor on those needed
_LEAST_WEIGHT = 1e-12  # of a draw that is kept
_FEWEST_EFFECTIVE, _MOST_ERROR = 20, 0.05  # draws, and SDs; or else decline


class _Mode(NamedTuple):
    """Where a climb ended, with a proposal and its last draws for each kind of row."""

    bins: Bins
    sigma: float
    kinds: list[tuple[Proposal, Draws]]
    has_converged: bool

    def is_near(self, beta: Array, sigma: float) -> bool:
        """The lone rows' labels are all drawn at any one mode."""
        moves = self.bins.model.base.basis @ (beta - self.bins.beta)
        apart = np.abs(np.delete(moves, self.bins.lone)).max()
        return apart < self.sigma and abs(np.log(sigma / self.sigma)) < _SAME_LOG_SIGMA

    @property
    def is_normal(self) -> bool:
        """Whether it is a peak at which no doubtful row has much leverage."""
        model = self.bins.model
        leverage = np.delete(model.base.leverage, self.bins.lone)
        z = (
            np.abs(np.delete(model.residuals(self.bins.beta), self.bins.lone))
            / self.sigma
        )
        rest = 1 - leverage
        is_doubtful = (z >= _PLAINLY_GOOD * rest) & (z * rest <= _PLAINLY_BAD)
        if len(model.y) < _LEAST_ROWS:
            # Where rows of high leverage are bad, the others' leverage grows.
            pilot = self.kinds[0][1]
            precision = np.tensordot(pilot.weights, pilot.fits.precision, 1)
            x = np.delete(model.base.basis, self.bins.lone, axis=0)[is_doubtful]
            own = np.abs(np.vecdot(x @ np.linalg.pinv(precision), x))
            if np.sum(own**1.5) > _MOST_SUMMED:
                return False
        is_safe = (
            np.all(leverage[is_doubtful] <= SAFE_LEVERAGE)
            and leverage.max() <= _MOST_LEVERAGE
        )
        return self.has_converged and bool(is_safe)


def approximate(model: Model, seed: int, must_answer: bool) -> Posterior | None:
    """The posterior; None where this would not be right, unless it `must_answer`."""
    fit, least = model.base, _LEAST_BOX_ROWS if model.kappa else _LEAST_ROWS
    if fit.nobs < max(least, _ROWS_A_COEFFICIENT * fit.rank) or model.is_tied:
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
    falls = [(x, own, best - pilot.log_total) for x in modes for own, pilot in x.kinds]
    falls = [each for each in falls if each[2] < _NEGLIGIBLE]
    is_sound = all(mode.is_normal for mode, *_ in falls)
    if not (is_sound or must_answer):
        return None
    pairs = int(np.clip(_PAIR_NUMBERS / fit.rank**2, _FEW_PAIRS, _MOST_PAIRS))
    while True:
        parts = [
            proposal.draw(x.bins, 2 * (pairs if fall < _MINOR else _FEW_PAIRS), rng)
            for x, proposal, fall in falls
        ]
        posterior, has_small_error = _read(model, parts, rng)
        # The lone rows' labels are what can need more draws.
        wanted = pairs * (posterior.error.largest / GOOD_ERROR) ** 2
        most = min(_LONE_PAIRS, KEPT_NUMBERS // fit.rank**2)
        if not (pairs < min(wanted, most) and len(modes[0].bins.lone)):
            break
        pairs = int(min(_SPARE * wanted, most))
    if is_sound and has_small_error:
        return posterior
    if not must_answer:
        return None
    warn(
        "The large-sample posterior may be wrong in a coefficient that a few rows "
        "decide, as for a rare factor level or a far-out regressor."
    )
    return posterior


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
) -> tuple[Posterior, bool]:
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
    is_poor = is_uneven or error.largest > _MOST_ERROR or values.min() < 0

    bad, kept = np.zeros((2, len(model.y)))
    for part in parts:
        own = np.exp(part.log_weights - log_total)
        _, ordinary, wild = part.bins.chances(part.points)[0]
        resid, centres = model.residuals(part.bins.beta), part.bins.centres
        chances = np.interp(resid, centres, own @ (ordinary + wild))
        left = np.interp(resid, centres, own * part.points.kappa**-2.0 @ ordinary)
        is_bad, lone = part.fits.lone_weights < 1, part.bins.lone
        chances[lone] = own @ is_bad
        left[lone] = own @ (is_bad * part.fits.lone_weights)
        bad, kept = bad + chances, kept + left
    posterior = Posterior(
        estimates=estimates,
        parameters=points.parameters(weights),
        members=model.members(weights, points, shifts, roots, rng),
        prob_bad=bad.clip(0, 1),
        weights=(1 - bad + kept).clip(0, 1),
        log_bayes_factor=float(log_total - model.log_null),
        error=error,
        method="large-sample",
    )
    return posterior, not is_poor
