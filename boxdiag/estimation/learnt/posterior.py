"""The chains' draws, read as a posterior."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special, stats

from boxdiag.core.arrays import Array, batches
from boxdiag.estimation.ensemble import Ensemble, ensemble_size, resample
from boxdiag.estimation.estimates import Estimates, Scale
from boxdiag.estimation.findings import Findings
from boxdiag.estimation.learnt.chains import Run
from boxdiag.estimation.learnt.model import GOOD_COUNT, WILD_RATE, WILD_SHAPE, Model
from boxdiag.estimation.learnt.sampler import sample

KINDS = {"scattered": 0, "shifted up": 1, "shifted down": -1}


def posterior(model: Model, seed: int) -> tuple[Findings, pd.DataFrame, pd.Series]:
    """Return the findings, quantiles of the share and size, and each kind's chance."""
    rng = np.random.default_rng(seed)
    run = sample(model, rng)
    draws, size = run.points, len(run.points.sign)
    scale = Scale(model.base, model.base.origin, model.unit)
    weights = np.full(size, 1 / size)
    estimates = Estimates.of(
        scale, weights, run.record.shifts, run.record.variances, run.within, np.inf
    )
    log_factor, log_error = _log_bayes_factor(model, run, rng)
    error = replace(run.error(), log_total=log_error)
    error.warn_if_poor()
    findings = Findings(
        ensemble=_ensemble(model, run, estimates, rng),
        prob_bad=run.prob_bad,
        weights=run.weights,
        log_bayes_factor=log_factor,
        error=error,
        method=f"sampled, {size:,} draws",
    )
    shape = pd.DataFrame({"contamination": draws.alpha, "kappa": draws.kappa})
    quantiles = shape.quantile([0.5, 0.025, 0.975]).T
    kinds = {kind: np.mean(draws.sign == sign) for kind, sign in KINDS.items()}
    columns = ["median", "lower", "upper"]
    return findings, quantiles.set_axis(columns, axis=1), pd.Series(kinds)


def _ensemble(
    model: Model, run: Run, estimates: Estimates, rng: np.random.Generator
) -> Ensemble:
    (points, fits), loadings = run.thinned, model.base.loadings
    roots = fits.root * points.sigma[:, None, None]
    variances = np.sum((loadings @ roots) ** 2, axis=2)
    equal = np.full(len(roots), 1 / len(roots))
    chosen, weights = resample(
        equal, fits.mean @ loadings.T, variances, ensemble_size(model.base), rng
    )
    point, means, zero = points[chosen], fits.mean[chosen], np.zeros(len(chosen))
    wild = zero + model.wild_chance
    precision = (
        stats.gamma.ppf(np.cumsum(weights) - weights / 2, WILD_SHAPE) / WILD_RATE
    )
    errors = (
        np.column_stack([1 - point.alpha - wild, point.alpha, wild]),
        np.column_stack([zero, point.sign * point.kappa, zero]),
        np.column_stack([zero + 1, point.spread, precision**-0.5]),
    )
    shifts = means - estimates.mean
    return Ensemble(estimates, weights, point.sigma, shifts, roots[chosen], errors)


def _log_bayes_factor(
    model: Model, run: Run, rng: np.random.Generator
) -> tuple[float, float]:
    """Against no bad rows, by bridge sampling between the chains and their jumps."""
    logs, fit = run.record.log_ratios, model.base
    middle = np.median(logs[:, 0])
    sides = run.by_chain(special.expit((logs - middle) * [-1, 1]))
    back, forth = means = sides.mean(axis=0)
    allowed = _allowed_sets(model, rng)
    if not (forth > 0.01 * back and allowed.any()):  # the two hardly overlap
        return np.nan, np.nan
    null = fit.sigma.log_density(fit.ssr)
    null -= fit.sigma.data_df * np.log(fit.radius / model.unit)
    log_factor = middle + np.log(forth / back / allowed.mean()) - null
    errors = stats.sem(sides / means @ [-1, 1]), stats.sem(allowed) / allowed.mean()
    return float(log_factor), float(np.hypot(*errors))


def _allowed_sets(model: Model, rng: np.random.Generator) -> Array:
    """Whether the guards allow each of some sets drawn from the unguarded prior."""
    n = len(model.y)
    count = int(np.clip(2e7 / n / (10 + model.base.rank**2), 20, 4000))
    below_half = rng.uniform(0.5**GOOD_COUNT, 1, (count, 1))
    alpha, allowed = 1 - below_half ** (1 / GOOD_COUNT), np.empty(count)
    for batch in batches(count, n):
        bad = rng.random((len(alpha[batch]), n)) < alpha[batch]
        bad[:, model.alone] = False
        allowed[batch] = model.allow(bad)
    return allowed
