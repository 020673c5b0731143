"""The Bayes factor for bad rows, by bridge sampling (Meng and Wong)."""

import numpy as np
from scipy import special, stats

from boxdiag.core.arrays import Array, batches
from boxdiag.estimation.engines.labels.chains import Run
from boxdiag.estimation.rows.learnt import Model

_LEAST_OVERLAP = 0.01  # of the jumps with the posterior, for an estimate to be trusted
_WORK, _PRIOR_SETS = 2e7, (20, 4000)  # spent on the prior chance that the guards leave


def log_bayes_factor(
    model: Model, run: Run, rng: np.random.Generator
) -> tuple[float, float]:
    """Against no bad rows, by bridge sampling between the chains and their jumps.

    For r the target over the jumps' density, and any c, the target's integral is::

        c mean(r / (r + c), over the jumps) / mean(c / (r + c), over the chains)
    """
    logs = run.record.log_ratios
    middle = np.median(logs[:, 0])
    sides = run.by_chain(special.expit((logs - middle) * [-1, 1]))
    back, forth = means = sides.mean(axis=0)
    allowed = _allowed_sets(model, rng)
    if not (forth > _LEAST_OVERLAP * back and allowed.any()):
        return np.nan, np.nan
    log_factor = middle + np.log(forth / back / allowed.mean()) - model.log_null
    errors = stats.sem(sides / means @ [-1, 1]), stats.sem(allowed) / allowed.mean()
    return float(log_factor), float(np.hypot(*errors))


def _allowed_sets(model: Model, rng: np.random.Generator) -> Array:
    """Whether the guards allow each of some sets drawn from the unguarded prior."""
    n = len(model.y)
    count = int(np.clip(_WORK / n / (10 + model.base.rank**2), *_PRIOR_SETS))
    alpha, allowed = model.share.draw(count, rng)[:, None], np.empty(count)
    for batch in batches(count, n):
        bad = rng.random((len(alpha[batch]), n)) < alpha[batch]
        bad[:, model.alone] = False
        allowed[batch] = model.allow(bad)
    return allowed
