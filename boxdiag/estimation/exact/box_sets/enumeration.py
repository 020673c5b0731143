"""The exact sum over sets of bad rows (Box's 5.5)."""

import math

import numpy as np
from scipy import sparse, special

from boxdiag.estimation.exact.box_sets.mixture import Components, Mixture
from boxdiag.estimation.model.contaminated import Contamination, Sets
from boxdiag.estimation.posterior.posterior import Posterior

MAX_NUMBERS = 5 * 10**7  # sets times (coefficients + bad rows): under 2 GB in all
_QUICK_NUMBERS = 2 * 10**6  # the same, times the coefficients: well under a second


def is_quick(nobs: int, rank: int) -> bool:
    """Whether the sum over every set takes well under a second."""
    return _fits(nobs, rank, nobs, _QUICK_NUMBERS // rank)


def _fits(nobs: int, rank: int, max_bad: int, limit: int) -> bool:
    numbers = 0
    for size in range(max_bad + 1):
        numbers += math.comb(nobs, size) * (rank + size)
        if numbers > limit:
            return False
    return True


def exact_sum(model: Contamination, max_bad: int, seed: int) -> Posterior:
    """Weigh every set of at most `max_bad` rows."""
    n, rank = model.base.nobs, model.base.rank
    max_bad = min(max_bad, n)
    method = "exact", "" if max_bad == n else f"at most {max_bad} bad"
    if not model.eps:
        max_bad = 0
    if not _fits(n, rank, max_bad, MAX_NUMBERS):
        most = next(b for b in range(n) if not _fits(n, rank, b + 1, MAX_NUMBERS))
        raise ValueError(
            f"There are too many sets of up to {max_bad} bad rows among {n:,} to sum "
            f"over. Use max_bad={most}, or leave it out to sample from all sets."
        )
    components = Components.of(model, _subsets(n, max_bad))
    log_total = float(special.logsumexp(components.log_weight))
    weights = np.exp(components.log_weight - log_total)
    return Mixture(components, weights, log_total, *method).posterior(model, seed)


def _subsets(n: int, most: int) -> Sets:
    """All subsets of `range(n)` with at most `most` members, the smaller first."""
    members, last = np.empty((1, 0), dtype=np.int32), np.array([-1])
    by_size = [members]
    for _ in range(most):
        # Each set grows by each row after its last.
        children = n - 1 - last
        parent = np.repeat(np.arange(len(last)), children)
        last = n + np.arange(len(parent)) - np.cumsum(children)[parent]
        members = np.column_stack([members[parent], last.astype(np.int32)])
        by_size.append(members)
    sizes = np.repeat(np.arange(most + 1), [len(level) for level in by_size])
    indices = np.concatenate([level.ravel() for level in by_size])
    pointers = np.r_[0, np.cumsum(sizes)].astype(np.int32)
    entries = np.ones(len(indices), dtype=bool)
    return sparse.csr_array((entries, indices, pointers), shape=(len(sizes), n))
