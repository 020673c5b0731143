"""The search for a posterior's modes, which a chain could not cross between.

It is that of Rousseeuw and Van Driessen's FAST-LTS. Each start fits a few random rows
exactly, and concentrates on the rows nearest that fit. It is then refined for the model
in hand, and the best distinct fits are kept.
"""

import numpy as np
from scipy import linalg, special

from boxdiag.core.arrays import TINY, Array, batches
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.linalg.grams import Grams
from boxdiag.core.validation import Refusal
from boxdiag.estimation.model.contaminated import Contamination
from boxdiag.estimation.model.exact_fit import exact_plane
from boxdiag.estimation.model.outlier_prior import LARGEST, Model
from boxdiag.wording import Note

CUT = 3  # a row further out than so many sigmas starts as bad
_SEED = 0  # the search's own, so that whether data are refused cannot depend on rng
# So many rows show where the modes are: in all, and for each coefficient.
_LTS_ROWS, _BOX_ROWS = (600, 20), (1500, 5)
_WORK, _STARTS = 2e7, (20, 400)  # the starts' cost in all, and the range of their count
# No more are made than would all miss the good rows so rarely, if so many are good.
_MISSED, _GOOD_SHARE, _ENOUGH_STARTS = 1e-3, 0.6, 60
_PIVOT_SPREAD = 8  # of the rows' random log scales; so wide that leverage hardly counts
_UNEVEN = 8  # a power of uniform weights, so that one row leads each level
_RIDGE = 1e-12  # leaves as it is any direction that the rows miss
_LEAST_SIGMA = 1e-13  # rounding error, for rows that fit exactly
# Steps of concentration: for all starts, and for the best. With many coefficients, it
# can take dozens to close in on a plane.
_FIRST_STEPS, _MOST_STEPS, _FINALISTS = 4, 50, 4
_REJECTION_STEPS, _HUBER_STEPS, _EM_STEPS = 4, 30, 10
_SIGMA_PER_MEDIAN = 1.5  # for normal errors' absolute values
_FAR_MISFIT = 3  # about where a far row's own density takes over from the normal
_LEAST_APART = 2  # posterior SDs, between distinct fits
_MINORITY_FITS, _MINORITY_ODDS = 2, 0.5  # sought at these odds that a row is bad
# Two lines are sought in at most so many residuals, within so many sigmas. They start
# at a mixture of unit variance, and count if they end so many of their SDs apart.
_LINE_ROWS, _LINE_CUT, _LINE_STEPS = 2000, 5, 40
_LINE_MEAN, _LINE_SD, _LINES_APART = 0.8, 0.6, 2.5


def best_fits(model: Model, most: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The coefficients and sigma of the best robust fits, and last of least squares.

    They are in `model.unit`. Unless kappa is fixed, data that lie mostly on one exact
    plane are refused.
    """
    base = model.base
    betas, sigmas = _trimmed_fits(model, max(most, _FINALISTS))
    if not model.kappa:
        if base.prior.is_conjugate:
            plane = exact_plane(model, betas[:_FINALISTS])
        else:
            plane = plane_in(base)
        if plane:
            raise Refusal(plane)
    fits = list(zip(betas, sigmas, strict=True))
    if model.kappa:
        fits[1:1] = _minority_fits(model, model.kappa, rng)
    if model.can_shift:
        fits[1:1] = _two_lines(model, *fits[0])
    plain = model.y @ base.basis, min(base.error_sd / model.unit, LARGEST)
    beta, sigma = zip(*fits[:most], plain, strict=True)
    return np.array(beta), np.array(sigma)


def best_fit_among(model: Model, rows: Array) -> tuple[Array, Array]:
    """The same for the best robust fit to the rows that are marked."""
    return _trimmed_fits(model, 1, rows)


def plane_in(base: Conjugate) -> Note | None:
    """The reason why `best_fits` would refuse these data, if it would."""
    if not base.prior.is_conjugate:  # it then has no pull on rows that fit exactly
        base = Conjugate.of(base.regression, base.prior.on_sigma_alone())
    model = Model(base, None)
    return exact_plane(model, _trimmed_fits(model, _FINALISTS)[0])


def box_modes(
    model: Contamination, starts: int, most: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The shifts and sigmas of the highest modes of Box's model, refined by EM."""
    fit, sigma = model.base, model.base.sigma
    n = min(fit.nobs, max(_BOX_ROWS[0], _BOX_ROWS[1] * fit.rank))
    chosen = rng.choice(fit.nobs, n, replace=False)
    rows = _Subsample(fit, chosen, fit.resid, fit.prior_resid)

    # With few rows to spare, a mode may have barely more good rows than coefficients.
    half = max(n // 2, rows.flat)
    most_good = max(half, (n + min(fit.rank, n - 1)) // 2)
    good = rng.integers(half, most_good + 1, (starts, 1))
    # With a large kappa, a tight minority of the rows can be the good ones.
    good[::3] = rng.integers(rows.flat, half + 1, good[::3].shape)
    shifts = rows.elemental(np.minimum(fit.rank, good), rng)
    shifts = rows.concentrate(shifts, _FIRST_STEPS, good)

    least = fit.ssr / model.kappa**2  # that S_W can be
    resid = rows.residuals(shifts)
    variance = np.maximum(_ranked(resid**2, good)[:, 0], sigma.estimate(least))
    for _ in range(_EM_STEPS):
        weights = 1 - model.q * special.expit(model.log_odds_given(resid, variance))
        resid = rows.residuals(shifts := rows.refit(shifts, weights))
        ssr = np.vecdot(weights, resid**2) / rows.share + fit.prior_ssr(shifts)
        variance = sigma.estimate(ssr := np.maximum(ssr, least))

    # With sigma summed out of the rows' squares, so that its prior counts.
    height = model.log_likelihood(resid, variance) / rows.share + sigma.log_kernel(ssr)
    height += (ssr - fit.prior_ssr(shifts)) / (2 * variance)
    return rows.distinct(shifts, np.sqrt(variance), -height, most)


def _trimmed_fits(
    model: Model, most: int, among: Array | bool = True
) -> tuple[Array, Array]:
    """Least trimmed squares, refined by rejecting far rows; the best first."""
    fit, rng = model.base, np.random.default_rng(_SEED)
    # Weighting by leverage keeps some rows of every factor level.
    chances = _LTS_ROWS[0] / fit.nobs + _LTS_ROWS[1] * fit.leverage
    chosen = np.flatnonzero(among & (rng.random(fit.nobs) < chances))
    rows = _Subsample(fit, chosen, model.y, np.zeros(len(fit.prior_basis)))
    n, rank = rows.x.shape
    half = (n + rows.flat + 1) // 2

    def median(beta: Array) -> Array:
        return _ranked(np.abs(rows.residuals(beta)), half) + _LEAST_SIGMA

    if rows.factor:  # no exact fit would be clean
        beta = rows.refit(
            np.zeros((_STARTS[0], rank)), rng.random((_STARTS[0], n)) ** _UNEVEN
        )
    else:
        beta = rows.elemental(np.full((_start_count(n, rank), 1), rank), rng)
    beta = rows.concentrate(beta, _FIRST_STEPS, half)
    best = beta[np.argsort(median(beta)[:, 0])[:_FINALISTS]]
    plain = rows.refit(np.zeros((1, rank)), np.ones((1, n)))
    # With many factor levels no exact fit is clean, but Huber's is.
    huber = (rows.y @ rows.x)[None]
    for _ in range(_HUBER_STEPS):
        ratios = np.abs(rows.residuals(huber)) / median(huber)
        huber = rows.refit(huber, 1 / np.maximum(ratios, 1))
    finalists = rows.concentrate(np.vstack([best, plain, huber]), _MOST_STEPS, half)
    beta = np.vstack([beta, huber, finalists])

    distance = np.abs(rows.residuals(beta))
    sigma = _SIGMA_PER_MEDIAN * median(beta)[:, 0]
    for _ in range(_REJECTION_STEPS):
        near = distance <= CUT * sigma[:, None]
        distance = np.abs(rows.residuals(beta := rows.refit(beta, near)))
        df = np.maximum(near.sum(axis=1) - rows.flat, 1)
        sigma = np.sqrt(np.vecdot(near * distance, distance) / df) + _LEAST_SIGMA

    # As if far rows had a density of their own, which falls with their distance.
    z = distance / sigma[:, None]
    misfit = np.minimum(z**2 / 2, _FAR_MISFIT + np.log1p(z)).sum(axis=1)
    misfit += n * np.log(sigma) + np.vecdot(beta @ rows.prior, beta) / sigma**2 / 2
    return rows.distinct(beta, sigma, misfit, most)


def _minority_fits(
    model: Model, kappa: float, rng: np.random.Generator
) -> list[tuple[Array, float]]:
    """Box's model lets most rows be bad, which no fit to a majority would show."""
    base, scale = model.base, model.base.radius / model.unit
    box = Contamination(base, _MINORITY_ODDS / kappa, kappa)
    count = _start_count(base.nobs, base.rank)
    shifts, sigmas = box_modes(box, count, _MINORITY_FITS, rng)
    betas = model.y @ base.basis + scale * shifts
    return list(zip(betas, scale * sigmas, strict=True))


def _two_lines(model: Model, beta: Array, sigma: float) -> list[tuple[Array, float]]:
    """If the residuals are a mixture of two normals, the fit through the larger."""
    z = np.sort(model.residuals(beta) / sigma)[:: 1 + len(model.y) // _LINE_ROWS]
    z = z[np.abs(z) < _LINE_CUT]
    means, shares, sd = _LINE_MEAN * np.array([[-1], [1]]), np.ones((2, 1)), _LINE_SD
    for _ in range(_LINE_STEPS):  # EM, with floors so that neither line collapses
        weights = special.softmax(np.log(shares) - ((z - means) / sd) ** 2 / 2, axis=0)
        shares = weights.sum(axis=1, keepdims=True) + 1e-9
        means = weights @ z[:, None] / shares
        sd = np.sqrt(np.sum(weights * (z - means) ** 2) / shares.sum()) + 1e-3
    if np.ptp(means) <= _LINES_APART * sd:
        return []
    level = model.base.basis.sum(axis=0) * sigma  # moves every fit by one sigma
    return [(beta + means[shares.argmax()] * level, sd * sigma)]


def fit_cost(rows: int, rank: int) -> int:
    """The time that one weighted fit takes, in multiplications."""
    return rows * (rank**2 + 100)


def _start_count(rows: int, rank: int) -> int:
    enough = max(-np.log(_MISSED) / max(_GOOD_SHARE**rank, TINY), _ENOUGH_STARTS)
    return int(np.clip(min(_WORK / fit_cost(rows, rank), enough), *_STARTS))


def _ranked(values: Array, rank: Array | int) -> Array:
    """The value in each row with `rank` below it, or else the largest; as a column."""
    rank = np.minimum(rank, values.shape[1] - 1)
    if not rank.ndim:
        return np.partition(values, rank)[:, [rank]]
    return np.take_along_axis(np.sort(values), rank, axis=1)


class _Subsample:
    """Some rows, with their share of the prior's. Methods take many fits, one a row."""

    def __init__(self, fit: Conjugate, rows: Array, y: Array, prior_y: Array) -> None:
        self.x, self.y, self.share = fit.basis[rows], y[rows], len(rows) / fit.nobs
        self.flat = fit.nobs - fit.data_df  # coefficients with no prior
        self.prior = self.share * fit.prior_basis.T @ fit.prior_basis
        self._grams, factor = Grams(self.x), fit.regression.factor
        self.factor = factor.take(rows) if factor and not len(fit.prior_basis) else None
        self._prior_pull = self.share * prior_y @ fit.prior_basis

    def residuals(self, beta: Array) -> Array:
        return self.y - beta @ self.x.T

    def refit(self, beta: Array, weights: Array) -> Array:
        """Step to the weighted least-squares fits."""
        x, beta = self.x, beta.copy()
        pull = (weights * self.residuals(beta)) @ x - beta @ self.prior
        pull += self._prior_pull
        if self.factor:
            return beta + self.factor.solve(weights, pull, _RIDGE)
        fixed = self.prior + _RIDGE * np.eye(x.shape[1])
        for batch in batches(len(beta), len(x) + fixed.size):
            gram = self._grams(weights[batch]) + fixed
            beta[batch] += np.linalg.solve(gram, pull[batch, :, None])[..., 0]
        return beta

    def elemental(self, sizes: Array, rng: np.random.Generator) -> Array:
        """Fits to so many random rows each. Pivoting makes them cover every level."""
        picked = np.empty((len(sizes), len(self.y)), dtype=bool)
        for batch in batches(len(sizes), self.x.size):
            scaled = self.x * rng.lognormal(0, _PIVOT_SPREAD, (*picked[batch].shape, 1))
            picked[batch] = linalg.lu(scaled, p_indices=True)[0] < sizes[batch]
        return self.refit(np.zeros((len(sizes), self.x.shape[1])), picked)

    def concentrate(self, beta: Array, steps: int, kept: Array | int) -> Array:
        """Refit to the nearest rows, up to rank `kept`, until those stay the same."""
        beta, before = beta.copy(), np.zeros((len(beta), len(self.y)), dtype=bool)
        for _ in range(steps):
            distance = np.abs(self.residuals(beta))
            near = distance <= _ranked(distance, kept)
            if not (moving := np.any(near != before, axis=1)).any():
                break
            beta[moving], before = self.refit(beta[moving], near[moving]), near
        return beta

    def distinct(
        self, beta: Array, sigma: Array, misfit: Array, most: int
    ) -> tuple[Array, Array]:
        """The best fits that these rows can tell from every better one."""
        kept, left = list[int](), np.argsort(misfit)
        while len(left) and len(kept) < most:
            kept.append(best := left[0])
            apart = np.sum((beta[left] - beta[best]) ** 2, axis=1) / sigma[left] ** 2
            of_sigma = 2 * len(self.y) * np.log(sigma[best] / sigma[left]) ** 2
            left = left[self.share * apart + of_sigma > _LEAST_APART**2]
        return beta[kept], sigma[kept]
