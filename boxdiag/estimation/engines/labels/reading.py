"""The chains' draws, read as a posterior."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

from boxdiag.core.arrays import Array, batches
from boxdiag.estimation.engines.labels.chains import Run
from boxdiag.estimation.engines.labels.sampler import sample
from boxdiag.estimation.engines.labels.state import Point
from boxdiag.estimation.estimates import Estimates, Scale
from boxdiag.estimation.members import Ensemble, ensemble_size, resample
from boxdiag.estimation.posterior import Findings
from boxdiag.estimation.rows.learnt import GOOD_COUNT, WILD_RATE, WILD_SHAPE, Model

KINDS = {"scattered": 0, "shifted up": 1, "shifted down": -1}


class Shape(NamedTuple):
    """What the data say of the bad rows."""

    quantiles: pd.DataFrame
    kinds: pd.Series


def posterior(model: Model, seed: int) -> tuple[Findings, Shape]:
    """Sample the posterior."""
    rng = np.random.default_rng(seed)
    run = sample(model, rng)
    record, (points, given) = run.record, run.thinned
    every, some = (np.full(len(x.sign), 1 / len(x.sign)) for x in (run.points, points))
    scale = Scale(model.base, model.base.origin, model.unit)
    estimates = Estimates.of(
        scale, every, record.shifts, record.variances, run.within, np.inf
    )
    log_factor, log_error = _log_bayes_factor(model, run, rng)
    error = replace(run.error(), log_total=log_error)
    error.warn_if_poor()
    roots = given.root * points.sigma[:, None, None]
    findings = Findings(
        ensemble=ensemble_of(model, estimates, some, points, given.mean, roots, rng),
        prob_bad=run.prob_bad,
        weights=run.weights,
        log_bayes_factor=log_factor,
        error=error,
        method=f"sampled, {len(every):,} draws",
    )
    return findings, shape_of(run.points, every)


def shape_of(points: Point, weights: Array) -> Shape:
    """Quantiles of the share and the size, and each kind's chance."""
    values, chances = [points.alpha, points.kappa], [0.5, 0.025, 0.975]
    quantiles = np.quantile(values, chances, 1, weights=weights, method="inverted_cdf")
    names = ["contamination", "kappa"], ["median", "lower", "upper"]
    kinds = {k: np.average(points.sign == x, weights=weights) for k, x in KINDS.items()}
    return Shape(pd.DataFrame(quantiles.T, *names), pd.Series(kinds))


def ensemble_of(
    model: Model,
    estimates: Estimates,
    weights: Array,
    points: Point,
    means: Array,
    roots: Array,
    rng: np.random.Generator,
) -> Ensemble:
    """Resample these weighted normal posteriors."""
    loadings, size = model.base.loadings, ensemble_size(model.base)
    variances = np.sum((loadings @ roots) ** 2, axis=2)
    chosen, weights = resample(weights, means @ loadings.T, variances, size, rng)
    point, means, zero = points[chosen], means[chosen], np.zeros(len(chosen))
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
    logs = run.record.log_ratios
    middle = np.median(logs[:, 0])
    sides = run.by_chain(special.expit((logs - middle) * [-1, 1]))
    back, forth = means = sides.mean(axis=0)
    allowed = _allowed_sets(model, rng)
    if not (forth > 0.01 * back and allowed.any()):  # the two hardly overlap
        return np.nan, np.nan
    log_factor = middle + np.log(forth / back / allowed.mean()) - model.log_null
    errors = stats.sem(sides / means @ [-1, 1]), stats.sem(allowed) / allowed.mean()
    return float(log_factor), float(np.hypot(*errors))


def _allowed_sets(model: Model, rng: np.random.Generator) -> Array:
    """Whether the guards allow each of some sets drawn from the unguarded prior."""
    n = len(model.y)
    count = int(np.clip(2e7 / n / (10 + model.base.rank**2), 20, 4000))
    below_half = rng.uniform(0.5**GOOD_COUNT, 1, (count, 1))
    alpha, allowed = 1 - below_half ** (1 / GOOD_COUNT), np.empty(count)
    if model.alpha:
        alpha[:] = model.alpha
    for batch in batches(count, n):
        bad = rng.random((len(alpha[batch]), n)) < alpha[batch]
        bad[:, model.alone] = False
        allowed[batch] = model.allow(bad)
    return allowed
