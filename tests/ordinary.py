"""Simulated regressions of the kinds that real data are, for the default posterior.

The target is the mean where no row is bad. The first slope is the one that is judged.
`TUNED` guided the method, at other seeds. `HELD_OUT` played no part in that.
"""

from typing import NamedTuple

import numpy as np
from scenarios import series

import boxdiag as bd


class Case(NamedTuple):
    """`unbiased` lists the peers that estimate the slope of the mean here."""

    y: np.ndarray
    X: np.ndarray
    truth: np.ndarray
    unbiased: tuple = ("OLS", "RLM", "lmrob")
    has_bad_rows: bool = False
    order_by: np.ndarray | None = None
    clusters: np.ndarray | None = None

    @property
    def errors(self):
        """The arguments of ``fit`` that an analyst would give."""
        if self.clusters is None:
            return {}
        return {"cov_type": "cluster", "cov_kwds": {"groups": self.clusters}}

    def posterior(self, **options):
        fit = bd.OLS(self.y, self.X).fit(**self.errors)
        return fit.robust_posterior(order_by=self.order_by, **options)


def _design(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns])


def _added(errors, *columns, **others):
    X = _design(*columns)
    truth = np.ones(X.shape[1])
    return Case(X @ truth + errors, X, truth, **others)


def _arms(y, arm, first, second):
    return Case(y, _design(arm), np.array([first, second - first]), ("OLS",))


def _halves(n):
    return np.arange(n) % 2


def costs(n, rng):
    arm, mean = _halves(n), np.exp(0.5)
    return _arms(rng.lognormal(size=n) * (1 + arm / 2), arm, mean, 1.5 * mean)


def noisy_group(n, rng):
    arm = np.arange(n) % 5 == 0
    return _added(rng.standard_normal(n) * np.where(arm, 4, 1), arm)


def noisy_few(n, rng):
    arm = np.arange(n) < 0.15 * n
    return _added(rng.standard_normal(n) * np.where(arm, 3, 1), arm)


def bow_tie(n, rng):
    x = rng.standard_normal(n)
    return _added(rng.standard_normal(n) * (0.2 + np.abs(x)), x)


def lognormal(n, rng):
    return _added(rng.lognormal(size=n) - np.exp(0.5), rng.standard_normal(n))


def exponential(n, rng):
    return _added(rng.exponential(size=n) - 1, rng.standard_normal(n))


def ratings(n, rng):
    arm, scale = _halves(n), np.arange(1, 6)
    chances = np.array([[0.05, 0.1, 0.15, 0.25, 0.45], [0.02, 0.04, 0.09, 0.2, 0.65]])
    return _arms(rng.multinomial(1, chances[arm]) @ scale, arm, *chances @ scale)


def counts(n, rng):
    return _arms(rng.poisson(1 + (arm := _halves(n))), arm, 1, 2)


def binary(n, rng):
    return _arms(rng.binomial(1, 0.2 + 0.2 * (arm := _halves(n))), arm, 0.2, 0.4)


def zeros(n, rng):
    case = costs(n, rng)
    return case._replace(y=case.y * (rng.random(n) < 0.4), truth=0.4 * case.truth)


def trend(n, rng):
    errors, t = series(n, 0.6, rng), np.arange(n)
    errors[rng.choice(n, n // 20, replace=False)] += 8 * rng.choice([-1, 1], n // 20)
    return _added(errors, t / n, has_bad_rows=True, order_by=t)


def masked(n, rng, p=5, offset=-10):
    x, errors = rng.standard_normal((p, n)), rng.standard_normal(n)
    x[0, : n // 5] = 5 + x[0, : n // 5] / 5
    errors[: n // 5] += offset
    return _added(errors, *x, unbiased=("lmrob",), has_bad_rows=True)


def masked_in_ten(n, rng):
    return masked(n, rng, p=10)


def masked_nearer(n, rng):
    return masked(n, rng, p=2, offset=-8)


def uniform(n, rng):
    return _added(rng.uniform(-2, 2, n), rng.standard_normal(n))


def clustered(n, rng):
    """Thirty clusters, each with a level and a slope of its own."""
    g = np.arange(n) % 30
    x = rng.standard_normal(30)[g] * 0.7 + rng.standard_normal(n) * 0.7
    level, slope = rng.standard_normal((2, 30))[:, g]
    return _added(0.6 * (level + slope * x) + rng.standard_normal(n), x, clusters=g)


TUNED = [
    (costs, 200),
    (costs, 5000),
    (noisy_group, 100),
    (noisy_few, 1000),
    (bow_tie, 100),
    (bow_tie, 5000),
    (lognormal, 100),
    (exponential, 100),
    (ratings, 200),
    (counts, 100),
    (binary, 200),
    (zeros, 200),
    (trend, 100),
    (masked, 100),
    (masked_in_ten, 100),
    (masked_nearer, 5000),
    (uniform, 30),
    (clustered, 300),
]


def normal(n, rng):
    return _added(rng.standard_normal(n), rng.uniform(-2, 2, n), rng.gamma(2, size=n))


def gamma_costs(n, rng):
    X, truth = _design(_halves(n), rng.uniform(0, 4, n)), np.array([2, 1, 1.5])
    return Case(X @ truth * rng.gamma(1.5, 1 / 1.5, n), X, truth, ("OLS",))


def visits(n, rng):
    """Overdispersed counts."""
    X, truth = _design(rng.uniform(0, 2, n)), np.array([3, 2])
    return Case(rng.negative_binomial(2, 2 / (2 + X @ truth)), X, truth, ("OLS",))


def coded_ratings(n, rng):
    arm = _halves(n)
    y = np.where(rng.random(n) < 0.04, 99, 1 + rng.binomial(6, 0.5 + 0.15 * arm))
    return _arms(y, arm, 4, 4.9)._replace(unbiased=("RLM", "lmrob"), has_bad_rows=True)


def laplace(n, rng):
    return _added(rng.laplace(size=n), *rng.standard_normal((3, n)))


def fan_with_slips(n, rng):
    """The SD rises along x, and one response in thirty has its decimal point moved."""
    x = rng.uniform(1, 5, n)
    case = _added(rng.standard_normal(n) * x / 3, x, has_bad_rows=True)
    y = case.y * np.where(rng.random(n) < 1 / 30, 10, 1)
    return case._replace(y=y, unbiased=("RLM", "lmrob"))


def oblique(n, rng):
    """A cluster that is far out in no single regressor."""
    x1, noise, errors = rng.standard_normal((3, n))
    x2, bad = 0.9 * x1 + 0.44 * noise, np.s_[: n // 7]
    x1[bad], x2[bad] = 1.5 + x1[bad] / 5, -1.5 + noise[bad] / 5
    errors[bad] += 9
    return _added(errors, x1, x2, unbiased=("lmrob",), has_bad_rows=True)


def panel(n, rng):
    """Forty units, in each of which the regressor and the errors wander."""
    g, (x, errors) = np.arange(n) // (n // 40), rng.standard_t(5, (2, 40, n // 40))
    return _added(errors.cumsum(axis=1).ravel(), x.cumsum(axis=1).ravel(), clusters=g)


HELD_OUT = [
    (normal, 60),
    (gamma_costs, 150),
    (visits, 150),
    (coded_ratings, 120),
    (laplace, 80),
    (fan_with_slips, 120),
    (oblique, 70),
    (panel, 240),
]
