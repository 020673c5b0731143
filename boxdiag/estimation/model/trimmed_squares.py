"""Robust starting fits, by Rousseeuw and Van Driessen's FAST-LTS.

Each start fits a few random rows exactly, and takes concentration steps on the rows
nearest that fit. It is then refined for the model in hand, and the best distinct fits
are kept. They locate the modes that MCMC could not cross between.
"""

import numpy as np
from scipy import linalg, special

from boxdiag.core.arrays import TINY, Array, batches, fixed_rng
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.linalg.grams import Grams
from boxdiag.core.linalg.subsample import subsample
from boxdiag.core.validation import Refusal
from boxdiag.estimation.model.contaminated import Contamination
from boxdiag.estimation.model.exact_fit import exact_plane
from boxdiag.estimation.model.outlier_prior import LARGEST, OutlierSettings
from boxdiag.wording import Note

CUT = 3  # a row further out than so many sigmas starts as an outlier
# So many rows show where the modes are: in all, and for each coefficient.
_LTS_ROWS, _BOX_ROWS = (600, 20), (1500, 5)
_WORK, _STARTS = 2e7, (20, 400)  # the starts' cost in all, and the range of their count
# The probability that no start is clean, at this share of valid rows, sets their count.
_MISSED, _VALID_SHARE, _ENOUGH_STARTS = 1e-3, 0.6, 60
_WIDE, _WIDE_STARTS = 40, 3  # beyond so many coefficients, hardly any start is clean
_PIVOT_ROWS = 100, 15  # from which starts are picked: in all, and for each coefficient
_PIVOT_SPREAD = 8  # of the rows' random log scales; so wide that leverage hardly counts
_RIDGE = 1e-12  # leaves as it is any direction that the rows miss
_LEAST_SIGMA = 1e-13  # rounding error, for rows that fit exactly
# Below this, sigma has collapsed on a plane. It is reset if this share of rows is off.
_COLLAPSED, _OFF_PLANE = 100 * _LEAST_SIGMA, 1 / 3
# Steps of concentration: for all starts, and for the best. With many coefficients, it
# can take dozens to close in on a plane.
_FIRST_STEPS, _MOST_STEPS, _FINALISTS = 4, 50, 4
_REJECTION_STEPS, _HUBER_STEPS, _EM_STEPS = 4, 30, 10
_SETTLED = 0.01  # Huber's squared step in each coefficient, over its variance
_STALLED = 0.99  # a trimmed sum of squares over the last, at which concentration stops
_SIGMA_PER_MEDIAN = 1.5  # for normal errors' absolute values
_FAR_MISFIT = 3  # about where a far row's own density takes over from the normal
_LEAST_APART = 2  # posterior SDs, between distinct fits
_MINORITY_FITS, _MINORITY_SHARE = 2, 1 / 3  # sought at this share of outliers
# Two lines are sought in at most so many residuals, within so many sigmas. They start
# at a mixture of unit variance, and count if they end so many of their SDs apart.
_LINE_ROWS, _LINE_CUT, _LINE_STEPS = 2000, 5, 40
_LINE_MEAN, _LINE_SD, _LINES_APART = 0.8, 0.6, 2.5


def best_fits(
    settings: OutlierSettings, most: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The coefficients and sigma of the best robust fits, and last of least squares.

    They are in `model.unit`. Unless kappa is fixed, data that lie mostly on one exact
    plane are refused.
    """
    base = settings.base
    betas, sigmas = trimmed_fits(settings, max(most, _FINALISTS))
    if not settings.kappa:
        if base.prior.is_conjugate:
            plane = exact_plane(settings, betas[:_FINALISTS])
        else:
            plane = find_exact_fit(base)
        if plane:
            raise Refusal(plane)
    fits = list(zip(betas, sigmas, strict=True))
    if settings.kappa:
        fits[1:1] = _minority_fits(settings, settings.kappa, rng)
    if settings.can_shift:
        fits[1:1] = _two_lines(settings, *fits[0])
    least_squares = settings.y @ base.basis, min(base.error_sd / settings.unit, LARGEST)
    beta, sigma = zip(*fits[:most], least_squares, strict=True)
    return np.array(beta), np.array(sigma)


def _sigmas_off_plane(settings: OutlierSettings, betas: Array, sigmas: Array) -> Array:
    """Where half of a subsample lay on a plane, take sigma from the rows off it."""
    sigmas = sigmas.copy()
    for i in np.flatnonzero(sigmas < _COLLAPSED):
        sizes = np.abs(settings.residuals(betas[i]))
        if (is_off := sizes > _COLLAPSED).mean() > _OFF_PLANE:
            sigmas[i] = _SIGMA_PER_MEDIAN * np.median(sizes[is_off])
    return sigmas


def find_exact_fit(base: Conjugate) -> Note | None:
    """The reason why `best_fits` would refuse these data, if it would."""
    if not base.prior.is_conjugate:  # it then has no pull on rows that fit exactly
        base = Conjugate.of(base.regression, base.prior.on_sigma_alone())
    settings = OutlierSettings(base, None)
    return exact_plane(settings, trimmed_fits(settings, _FINALISTS)[0])


def box_modes(
    model: Contamination, starts: int, most: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """The highest modes of Box's model, by EM: shifts, sigmas and outlier counts."""
    fit, sigma = model.base, model.base.sigma
    n = min(fit.nobs, max(_BOX_ROWS[0], _BOX_ROWS[1] * fit.rank))
    chosen = fit.regression.residual_order[rng.choice(fit.nobs, n, replace=False)]
    rows = _Subsample(fit, fit.basis, chosen, fit.resid, fit.prior_resid)

    # With few rows to spare, a mode may have barely more valid rows than coefficients.
    half = max(n // 2, rows.flat)
    most_valid = max(half, (n + min(fit.rank, n - 1)) // 2)
    n_valid = rng.integers(half, most_valid + 1, (starts, 1))
    # With a large kappa, a tight minority of the rows can be the valid ones.
    n_valid[::3] = rng.integers(rows.flat, half + 1, n_valid[::3].shape)
    shifts = rows.elemental(np.minimum(fit.rank, n_valid), rng)
    shifts = rows.concentrate(shifts, _FIRST_STEPS, n_valid)

    least = fit.ssr / model.kappa**2  # that S_W can be
    resid = rows.residuals(shifts)
    variance = np.maximum(_ranked(resid**2, n_valid)[:, 0], sigma.estimate(least))
    sizes = ((n - n_valid[:, 0]) / rows.share).astype(int)
    for _ in range(_EM_STEPS):
        probs = special.expit(model.log_odds_given(resid, variance, sizes))
        weights = 1 - model.q * probs
        sizes = (probs.sum(axis=1) / rows.share).astype(int)
        resid = rows.residuals(shifts := rows.refit(shifts, weights))
        ssr = np.vecdot(weights, resid**2) / rows.share + fit.prior_ssr(shifts)
        variance = sigma.estimate(ssr := np.maximum(ssr, least))

    # With sigma summed out of the rows' squares, so that its prior counts.
    log_posterior = model.log_likelihood(resid, variance, sizes) / rows.share
    log_prior = model.log_prior[sizes] - sizes * model.log_eps(sizes)
    log_posterior += log_prior + sigma.log_kernel(ssr)
    log_posterior += (ssr - fit.prior_ssr(shifts)) / (2 * variance)
    best = rows.distinct(shifts, np.sqrt(variance), -log_posterior, most)
    return shifts[best], np.sqrt(variance[best]), sizes[best]


def trimmed_fits(
    settings: OutlierSettings, most: int, among: Array | bool = True
) -> tuple[Array, Array]:
    """Fit by least trimmed squares and reweighting, and list the best fits first."""
    fit, regression = settings.base, settings.base.regression
    if regression.absorbed or len(fit.prior_basis) or not regression.large_factors:
        betas, sigmas = _trimmed_fits(fit, fit.basis, settings.y, most, among)
    else:
        fitted = regression.large_factors.expand(settings.effects) / settings.unit
        within = regression.within_basis
        betas, sigmas = _trimmed_fits(fit, within, settings.y - fitted, most, among)
        betas = (betas @ within.T + fitted) @ fit.basis
    if not settings.kappa:
        sigmas = _sigmas_off_plane(settings, betas, sigmas)
    return betas, sigmas


def _trimmed_fits(
    fit: Conjugate, basis: Array, y: Array, most: int, among: Array | bool
) -> tuple[Array, Array]:
    """Fit these columns, which are the fit's own unless large factors are left out."""
    # Weighting by leverage keeps some rows of every factor level.
    probs = _LTS_ROWS[0] / fit.nobs + _LTS_ROWS[1] * np.vecdot(basis, basis)
    chosen, rng = subsample(fit.regression, among * probs), fixed_rng()
    rows = _Subsample(fit, basis, chosen, y, np.zeros(len(fit.prior_basis)))
    n, rank = rows.x.shape
    half = int(n + rows.flat + 1) // 2

    def median(beta: Array) -> Array:
        return _ranked(np.abs(rows.residuals(beta)), half) + _LEAST_SIGMA

    beta = rows.elemental(np.full((_start_count(n, rank), 1), rank), rng)
    beta = rows.concentrate(beta, _FIRST_STEPS, half)
    best = beta[np.argsort(median(beta)[:, 0])[:_FINALISTS]]
    least_squares = rows.refit(np.zeros((1, rank)), np.ones((1, n)))
    # With many factor levels no exact fit is clean, but Huber's is.
    huber = (rows.y @ rows.x)[None]
    for _ in range(_HUBER_STEPS):
        ratios = np.abs(rows.residuals(huber)) / (scale := median(huber))
        before, huber = huber, rows.refit(huber, 1 / np.maximum(ratios, 1))
        if np.sum(((huber - before) / scale) ** 2) < _SETTLED * rank:
            break
    candidates = np.vstack([best, least_squares, huber])
    finalists = rows.concentrate(candidates, _MOST_STEPS, half)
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
    best = rows.distinct(beta, sigma, misfit, most)
    return beta[best], sigma[best]


def _minority_fits(
    settings: OutlierSettings, kappa: float, rng: np.random.Generator
) -> list[tuple[Array, float]]:
    """Find the modes in which most rows are outliers, as Box's model allows."""
    base, scale = settings.base, settings.base.radius / settings.unit
    box = Contamination(base, _MINORITY_SHARE, kappa)
    count = _start_count(base.nobs, base.rank)
    shifts, sigmas, _ = box_modes(box, count, _MINORITY_FITS, rng)
    betas = settings.y @ base.basis + scale * shifts
    return list(zip(betas, scale * sigmas, strict=True))


def _two_lines(
    settings: OutlierSettings, beta: Array, sigma: float
) -> list[tuple[Array, float]]:
    """If the residuals are a mixture of two normals, fit the larger component."""
    z = np.sort(settings.residuals(beta) / sigma)[:: 1 + len(settings.y) // _LINE_ROWS]
    z = z[np.abs(z) < _LINE_CUT]
    means, shares, sd = _LINE_MEAN * np.array([[-1], [1]]), np.ones((2, 1)), _LINE_SD
    for _ in range(_LINE_STEPS):  # EM, with floors so that neither line collapses
        logs = np.log(shares) - ((z - means) / sd) ** 2 / 2
        weights = special.expit(logs - logs[::-1])
        shares = weights.sum(axis=1, keepdims=True) + 1e-9
        means = weights @ z[:, None] / shares
        sd = np.sqrt(np.sum(weights * (z - means) ** 2) / shares.sum()) + 1e-3
    if np.ptp(means) <= _LINES_APART * sd:
        return []
    unit_shift = settings.base.basis.sum(axis=0) * sigma  # moves every fit by one sigma
    return [(beta + means[shares.argmax()] * unit_shift, sd * sigma)]


def fit_cost(rows: int, rank: int) -> int:
    """The time that one weighted fit takes, in multiplications."""
    return rows * (rank**2 + 100)


def _start_count(rows: int, rank: int) -> int:
    if rank > _WIDE:
        return int(np.clip(_WORK / fit_cost(rows, rank), _WIDE_STARTS, _STARTS[1]))
    enough = max(-np.log(_MISSED) / max(_VALID_SHARE**rank, TINY), _ENOUGH_STARTS)
    return int(np.clip(min(_WORK / fit_cost(rows, rank), enough), *_STARTS))


def _ranked(values: Array, rank: Array | int) -> Array:
    """The value in each row with `rank` below it, or else the largest; as a column."""
    rank = np.minimum(rank, values.shape[1] - 1)
    if not rank.ndim:
        return np.partition(values, rank)[:, [rank]]
    return np.take_along_axis(np.sort(values), rank, axis=1)


class _Subsample:
    """A subsample of rows, with its share of the prior. Methods take one fit a row."""

    def __init__(
        self, fit: Conjugate, basis: Array, rows: Array, y: Array, prior_y: Array
    ) -> None:
        self.x, self.y, self.share = basis[rows], y[rows], len(rows) / fit.nobs
        # The coefficients with no prior, and these rows' share of any left out.
        left_out = fit.rank + fit.regression.absorbed_rank - basis.shape[1]
        self.flat = fit.nobs - fit.data_df - round(left_out * (1 - self.share))
        prior_basis = fit.prior_basis[:, : basis.shape[1]]
        self.prior = self.share * prior_basis.T @ prior_basis
        self._grams = Grams(self.x)
        self._prior_gradient = self.share * prior_y @ prior_basis

    def residuals(self, beta: Array) -> Array:
        return self.y - beta @ self.x.T

    def refit(self, beta: Array, weights: Array) -> Array:
        """Step to the weighted least-squares fits."""
        x, beta = self.x, beta.copy()
        gradient = (weights * self.residuals(beta)) @ x - beta @ self.prior
        gradient += self._prior_gradient
        fixed = self.prior + _RIDGE * np.eye(x.shape[1])
        for batch in batches(len(beta), len(x) + fixed.size):
            gram = self._grams(weights[batch]) + fixed
            beta[batch] += np.linalg.solve(gram, gradient[batch, :, None])[..., 0]
        return beta

    def elemental(self, sizes: Array, rng: np.random.Generator) -> Array:
        """Fit random elemental subsets. Pivoting makes them cover every level."""
        # Weighting by leverage keeps some rows of every factor level.
        leverage = np.vecdot(self.x, self.x) / self.share
        probs = _PIVOT_ROWS[0] / len(leverage) + _PIVOT_ROWS[1] * leverage
        (rows,) = np.nonzero(rng.random(len(probs)) < probs)
        picked = np.zeros((len(sizes), len(self.y)), dtype=bool)
        for batch in batches(len(sizes), self.x.size):
            scales = rng.lognormal(0, _PIVOT_SPREAD, (len(sizes[batch]), len(rows), 1))
            order = linalg.lu(self.x[rows] * scales, p_indices=True)[0]
            picked[batch, rows] = order < sizes[batch]
        return self.refit(np.zeros((len(sizes), self.x.shape[1])), picked)

    def concentrate(self, beta: Array, steps: int, kept: Array | int) -> Array:
        """Refit to the nearest rows, up to rank `kept`, until that stops helping."""
        beta, moving = beta.copy(), np.arange(len(beta))
        sums = np.full(len(beta), np.inf)
        for _ in range(steps):
            distance = np.abs(self.residuals(beta[moving]))
            ranks = kept if isinstance(kept, int) else kept[moving]
            near = distance <= _ranked(distance, ranks)
            before, sums = sums, np.vecdot(near * distance, distance)
            if not (is_falling := sums < _STALLED * before).any():
                break
            moving, sums = moving[is_falling], sums[is_falling]
            beta[moving] = self.refit(beta[moving], near[is_falling])
        return beta

    def distinct(self, beta: Array, sigma: Array, misfit: Array, most: int) -> Array:
        """Pick the best fits that these rows can tell from every better one."""
        kept, left = list[int](), np.argsort(misfit)
        while len(left) and len(kept) < most:
            kept.append(best := left[0])
            apart = np.sum((beta[left] - beta[best]) ** 2, axis=1) / sigma[left] ** 2
            of_sigma = 2 * len(self.y) * np.log(sigma[best] / sigma[left]) ** 2
            left = left[self.share * apart + of_sigma > _LEAST_APART**2]
        return np.array(kept)
