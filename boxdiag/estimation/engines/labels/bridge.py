"""The Bayes factor for bad rows, by bridge sampling (Meng and Wong)."""

import numpy as np
from scipy import special, stats

from boxdiag.core.arrays import Array, batches
from boxdiag.estimation.engines.labels.chains import Run
from boxdiag.estimation.rows.learnt import Model


def log_bayes_factor(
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
    alpha, allowed = model.share.draw(count, rng)[:, None], np.empty(count)
    for batch in batches(count, n):
        bad = rng.random((len(alpha[batch]), n)) < alpha[batch]
        bad[:, model.alone] = False
        allowed[batch] = model.allow(bad)
    return allowed
