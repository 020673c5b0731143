"""Simulated regressions whose faults are known.

The priors were chosen on `TUNED`, at other seeds. `HELD_OUT` played no part in that.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import signal

import boxdiag as bd


class Scenario(NamedTuple):
    """`slopes` are the true ones, on the scale on which a posterior reports them."""

    data: pd.DataFrame
    faults: set[str]
    slopes: np.ndarray

    def fit(self):
        return bd.ols("y ~ " + " + ".join(self.regressors), self.data).fit()

    @property
    def regressors(self):
        return [name for name in self.data if name.startswith("x")]

    def posterior(self, against="all", **options):
        return self.fit().robust_posterior(
            against=against, order_by="t", groups="g", **options
        )


def series(n, phi, rng, shocks=None):
    shocks = rng.standard_normal(n) if shocks is None else shocks
    shocks = np.r_[shocks[0], shocks[1:] * np.sqrt(1 - phi**2)]
    return signal.lfilter([1], [1, -phi], shocks)


def _scenario(x, groups, y, faults, slopes):
    columns = {f"x{j}": column for j, column in enumerate(x.T, 1)}
    data = pd.DataFrame(columns | {"y": y, "g": groups, "t": np.arange(len(y))})
    return Scenario(data, faults, slopes)


def _straight(x, mean):
    """The slopes of the straight fit to a mean."""
    return np.linalg.lstsq(np.column_stack([x, np.ones(len(x))]), mean)[0][:-1]


def _geometric_mean(y):
    return np.exp(np.log(y).mean())


# A word after a colon picks a variant of the fault.
TUNED = [
    "none",
    "boxcox",
    "ar1",
    "variance",
    "variance:absolute",
    "outlier",
    "curvature",
    "cluster",
    "boxcox outlier",
    "cluster variance curvature",
    "ar1 variance outlier",
]


def tuned(name, n, seed):
    """x1 is a series, and two thirds of x2's variance lies between groups of eight."""
    rng = np.random.default_rng([seed, n])
    groups = np.arange(n) // 8
    parts = name.split()
    x2 = (np.sqrt(2) * rng.standard_normal(n)[groups] + rng.standard_normal(n)) / 3**0.5
    x = np.column_stack([x1 := series(n, 0.7, rng), x2])
    e = series(n, 0.6 * ("ar1" in parts), rng)
    if "outlier" in parts:
        bad = rng.choice(n, round(0.06 * n), replace=False)
        e[bad] = 8 * rng.standard_normal(len(bad))
    if "variance" in parts:
        e *= np.exp(x1 / 2)
    if "variance:absolute" in parts:
        e *= 0.3 + np.abs(x1)
    if "cluster" in parts:
        e += np.sqrt(0.45 / 0.55) * rng.standard_normal(n)[groups]
    mean = x1 + x2 + x1**2 / 2 * ("curvature" in parts)
    y, slopes = 20 + mean + e, _straight(x, mean)
    if "boxcox" in parts:
        y = np.exp(1 + mean / 2 + e / 4)
        slopes *= _geometric_mean(y) / 2
    return _scenario(x, groups, y, {x.split(":")[0] for x in parts} - {"none"}, slopes)


HELD_OUT = [
    "none",
    "boxcox:root",
    "ar1:negative",
    "variance:group",
    "outlier:shifted",
    "skew",
    "curvature:wave",
    "cluster",
    "cluster outlier:shifted",
    "ar1:negative curvature:wave",
    "boxcox:root variance:group",
]


def held_out(name, n, seed):
    """A uniform, a skewed and a 0/1 regressor, in groups of about six."""
    rng, parts = np.random.default_rng([seed, n, 1]), name.split()
    groups = np.sort(rng.integers(n // 6, size=n))
    x1 = rng.uniform(-2, 2, n)
    x2 = rng.gamma(3, 0.6, n)
    x3 = 1.0 * (rng.random(n) < 0.4)
    x = np.column_stack([x1, x2, x3])
    shocks = rng.exponential(size=n) - 1 if "skew" in parts else None
    e = series(n, -0.5 * ("ar1:negative" in parts), rng, shocks)
    if "variance:group" in parts:
        e *= np.where(x3, 1.7, 0.6)
    if "outlier:shifted" in parts:
        e[rng.choice(n, n // 10, replace=False)] += 7
    if "cluster" in parts:
        e += 1.2 * rng.standard_normal(n)[groups]
    mean = x @ [1.5, -1, 2] + np.sin(2 * x1) * 1.2 * ("curvature:wave" in parts)
    y, slopes = mean + e, _straight(x, mean)
    if "boxcox:root" in parts:
        y = (7 + 0.7 * mean + 0.35 * e).clip(0.1) ** 2
        slopes *= 1.4 * np.sqrt(_geometric_mean(y))
    return _scenario(x, groups, y, {x.split(":")[0] for x in parts} - {"none"}, slopes)
