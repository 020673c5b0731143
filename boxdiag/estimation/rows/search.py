"""Fits to a majority of the rows, from which chains can reach every mode."""

from dataclasses import replace

import numpy as np
from scipy import linalg, special

from boxdiag.core.arrays import Array, batches
from boxdiag.core.conjugate import Conjugate
from boxdiag.estimation.engines.labels.gibbs import draw_kappa
from boxdiag.estimation.engines.labels.state import Labels, Point
from boxdiag.estimation.engines.sets.modes import find_modes
from boxdiag.estimation.rows.contaminated import Contamination
from boxdiag.estimation.rows.learnt import LEAST_KAPPA, Model
from boxdiag.estimation.rows.plane import exact_plane

_SAMPLE = 600  # rows, and 20 more for each coefficient, show where the modes are
_CUT = 3  # a row further out than so many sigmas starts as bad
_FIRST_STEPS, _MOST_STEPS = 4, 50  # of concentration: for all starts, and for the best
_FINALISTS, _MINORITY_FITS = 4, 2
_SEARCH_SEED = 0  # its own, so that whether data are refused cannot depend on rng
_LARGE_ODDS = 0.5  # of a bad row, at which to look for modes where many rows are bad


def best_fits(model: Model, most: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The coefficients and sigma of the best robust fits, and last of least squares."""
    betas, sigmas = _Search(model).run()
    if not model.kappa:
        if model.base.prior.is_conjugate:
            plane = exact_plane(model, betas[:_FINALISTS])
        else:
            plane = plane_in(model.base)
        if plane:
            raise ValueError(plane)
    fits = list(zip(betas, sigmas, strict=True))
    if model.kappa:
        fits[1:1] = _minority_fits(model, model.kappa, rng)
    if model.can_shift:
        fits[1:1] = _two_lines(model, *fits[0])
    plain = model.y @ model.base.basis, min(model.base.error_sd / model.unit, 1e60)
    beta, sigma = zip(*fits[:most], plain, strict=True)
    return np.array(beta), np.array(sigma)


def plane_in(base: Conjugate) -> str:
    """The reason why `best_fits` would refuse these data; empty if it would not."""
    if not base.prior.is_conjugate:  # it then has no pull on rows that fit exactly
        base = Conjugate.of(base.regression, base.prior.on_sigma_alone())
    model = Model(base, None)
    return exact_plane(model, _Search(model).run()[0][:_FINALISTS])


def _minority_fits(
    model: Model, kappa: float, rng: np.random.Generator
) -> list[tuple[Array, float]]:
    """Box's model lets most rows be bad, which no fit to a majority would show."""
    base, scale = model.base, model.base.radius / model.unit
    box = Contamination(base, _LARGE_ODDS / kappa, kappa)
    count = _start_count(base.nobs, base.rank)
    shifts, variances = find_modes(box, count, _MINORITY_FITS, rng)
    betas = model.y @ base.basis + scale * shifts
    return list(zip(betas, scale * np.sqrt(variances), strict=True))


def _start_count(rows: int, rank: int) -> int:
    return int(np.clip(2e7 / (rows * (rank**2 + 100)), 20, 400))


def _two_lines(model: Model, beta: Array, sigma: float) -> list[tuple[Array, float]]:
    """If two close lines are passing for this one, a fit along the fuller of them."""
    z = np.sort(model.residuals(beta) / sigma)[:: 1 + len(model.y) // 2000]
    z = z[np.abs(z) < 5]
    means, shares, sd = np.array([[-0.8], [0.8]]), np.ones((2, 1)), 0.6
    for _ in range(40):  # EM
        weights = special.softmax(np.log(shares) - ((z - means) / sd) ** 2 / 2, axis=0)
        shares = weights.sum(axis=1, keepdims=True) + 1e-9
        means = weights @ z[:, None] / shares
        sd = np.sqrt(np.sum(weights * (z - means) ** 2) / shares.sum()) + 1e-3
    level = model.base.basis.sum(axis=0) * sigma  # moves every fit by one sigma
    is_apart = np.ptp(means) > 2.5 * sd
    return [(beta + means[shares.argmax()] * level, sd * sigma)] if is_apart else []


def start(model: Model, chains: int, rng: np.random.Generator) -> tuple[Point, Labels]:
    """Put six chains at each fit."""
    fit, (beta, sigma) = model.base, best_fits(model, chains // 6 - 1, rng)
    which, role = np.divmod(np.arange(chains), 6)
    beta, sigma = beta[which % len(beta)], sigma[which % len(beta)]
    z = model.residuals(beta) / sigma[:, None]
    bad, sign = np.abs(z) > _CUT, np.zeros(chains, dtype=int)
    cuts, kappa = np.full(chains, np.inf), np.full(chains, model.kappa or 5.0)

    if not model.kappa:
        # The six differ in which bad rows are wild: none, the far ones or the odd ones.
        typical = [
            np.median(a[b]) if b.any() else 0 for a, b in zip(abs(z), bad, strict=True)
        ]
        cuts = np.choose(role, [np.inf, np.inf, 30, 10 * np.array(typical), 30, 30])
        # And two count one side as shifted, since two close lines can pass for one.
        sign = np.choose(role, [0, 0, 0, 0, 1, -1]) * model.can_shift
        for i in np.flatnonzero(sign):
            along = sign[i] * z[i]
            bad[i] |= along > np.quantile(along, rng.uniform(0.55, 0.9))
        bad = model.guards.trim(bad, np.abs(z))
        bad[~model.allow(bad)] = False
    labels = Labels(bad, (bad & (np.abs(z) > cuts[:, None])) / (1 + z**2))
    alpha = ((bad.sum(axis=1) + 1) / (fit.nobs + 10)).clip(max=0.49)
    if model.alpha:
        alpha[:] = model.alpha
    point = Point(beta, sigma, alpha, kappa, sign)
    if model.kappa:
        return point, labels
    close = replace(point, sigma=sigma / 2, kappa=np.full(chains, LEAST_KAPPA + 0.2))
    drawn = draw_kappa(model, point, z, labels.tame, rng)
    return drawn.updated(sign != 0, close[sign != 0]), labels


class _Search:
    """Least trimmed squares from random exact fits, then rejection of far rows."""

    def __init__(self, model: Model) -> None:
        fit, rng = model.base, np.random.default_rng(_SEARCH_SEED)
        # Weighting by leverage keeps some rows of every factor level.
        rows = rng.random(fit.nobs) < _SAMPLE / fit.nobs + 20 * (1 - fit.room)
        self._model, self._rng = model, rng
        self._x, self._y = fit.basis[rows], model.y[rows]
        self._prior = rows.mean() * fit.prior_basis.T @ fit.prior_basis
        self._flat = fit.nobs - fit.data_df  # coefficients with no prior
        self._half = min((len(self._y) + self._flat + 1) // 2, len(self._y) - 1)

    def run(self) -> tuple[Array, Array]:
        """Return distinct fits and their sigmas, the best first."""
        n, rank = self._x.shape
        count = _start_count(n, rank)
        beta = self._refit(np.zeros((count, rank)), self._elemental(count))
        beta = self._concentrate(beta, _FIRST_STEPS)
        # With many coefficients, it can take dozens of steps to close in on a plane.
        order = np.argsort(self._median(self._distance(beta))[:, 0])
        plain = self._refit(np.zeros((1, rank)), np.ones((1, n)))
        absolute = self._least_absolute()
        finalists = np.vstack([beta[order[:_FINALISTS]], plain, absolute])
        beta = np.vstack([beta, absolute, self._concentrate(finalists, _MOST_STEPS)])

        distance = self._distance(beta)
        sigma = 1.5 * self._median(distance)[:, 0] + 1e-13
        for _ in range(4):
            near = distance <= _CUT * sigma[:, None]
            distance = self._distance(beta := self._refit(beta, near))
            df = np.maximum(near.sum(axis=1) - self._flat, 1)
            sigma = np.sqrt(np.vecdot(near * distance, distance) / df) + 1e-13

        # As if far rows had a density of their own, which falls with their distance.
        z = distance / sigma[:, None]
        misfit = np.minimum(z**2 / 2, 3 + np.log1p(z)).sum(axis=1) + n * np.log(sigma)
        misfit += np.vecdot(beta @ self._prior, beta) / sigma**2 / 2
        distinct: list[int] = []
        for i in np.argsort(misfit):
            apart = np.sum((beta[distinct] - beta[i]) ** 2, axis=1) / sigma[i] ** 2
            apart /= len(self._model.y)
            if np.all(apart + np.log(sigma[distinct] / sigma[i]) ** 2 > 2 / n):
                distinct.append(i)
        return beta[distinct], sigma[distinct]

    def _concentrate(self, beta: Array, steps: int) -> Array:
        """Refit to the nearer half of the rows, until that half stays the same."""
        beta, before = beta.copy(), np.zeros((len(beta), len(self._y)), dtype=bool)
        for _ in range(steps):
            distance = self._distance(beta)
            near = distance <= self._median(distance)
            if not (moving := np.any(near != before, axis=1)).any():
                break
            beta[moving], before = self._refit(beta[moving], near[moving]), near
        return beta

    def _elemental(self, count: int) -> Array:
        """Just enough random rows to fit. Pivoting makes them cover every level."""
        picked = np.empty((count, len(self._y)), dtype=bool)
        for batch in batches(count, self._x.size):
            scaled = self._x * self._rng.lognormal(0, 8, (*picked[batch].shape, 1))
            picked[batch] = linalg.lu(scaled, p_indices=True)[0] < self._x.shape[1]
        return picked

    def _least_absolute(self) -> Array:
        """With many factor levels no exact fit is clean, but this one is."""
        beta = (self._y @ self._x)[None]
        for _ in range(30):
            distance = self._distance(beta)
            scale = self._median(distance) + 1e-13
            beta = self._refit(beta, scale / np.maximum(distance, scale))
        return beta

    def _distance(self, beta: Array) -> Array:
        return np.abs(self._y - beta @ self._x.T)

    def _median(self, distance: Array) -> Array:
        return np.partition(distance, self._half)[:, [self._half]]

    def _refit(self, beta: Array, weights: Array) -> Array:
        """Step to the weighted fits; a direction that the rows miss stays as it is."""
        x, beta = self._x, beta.copy()
        pull = (weights * (self._y - beta @ x.T)) @ x - beta @ self._prior
        fixed = self._prior + 1e-12 * np.eye(x.shape[1])
        for batch in batches(len(beta), x.size + fixed.size):
            gram = (x.T * weights[batch, None]) @ x + fixed
            beta[batch] += np.linalg.solve(gram, pull[batch, :, None])[..., 0]
        return beta
