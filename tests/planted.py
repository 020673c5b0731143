"""Regressions with faults of any size, for the predictive check.

The culprit's prior odds were chosen on `panel`, at other seeds. `survey` is held out.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import signal, stats

import boxdiag as bd

FAULTS = [
    *("outlier", "tails", "skew", "variance", "ar1", "cluster", "boxcox"),
    *("curvature", "interaction", "lags", "break", "intercept", "prior"),
]


class Planted(NamedTuple):
    """`terms` has what each fault of the mean adds to the formula."""

    data: pd.DataFrame
    formula: str
    options: dict
    terms: dict
    prior: bd.Prior | None = None

    def fit(self):
        return bd.ols(self.formula, self.data).fit()

    def check(self, **options):
        return self.fit().predictive_check(prior=self.prior, **self.options, **options)


def filtered(e, phi, lag):
    """Along the last axis, at a variance of one throughout."""
    e = np.concatenate([e[..., :lag], e[..., lag:] * np.sqrt(1 - phi**2)], axis=-1)
    return signal.lfilter([1], np.r_[1, np.zeros(lag - 1), -phi], e)


def panel(n, rng, **sizes):
    """Units of 20 steps, with a normal, a uniform and a 0/1 regressor."""
    size = dict.fromkeys(FAULTS, 0) | sizes
    x1, x2, x3 = rng.standard_normal(n), rng.uniform(-2, 2, n), rng.random(n) < 0.5
    g, t = np.divmod(np.arange(n), 20)
    e = (
        rng.standard_t(1 / size["tails"], n)
        if size["tails"]
        else rng.standard_normal(n)
    )
    if skew := size["skew"]:
        e = stats.pearson3.rvs(skew, size=n, random_state=rng)
    e = filtered(e.reshape(-1, 20), np.tanh(size["ar1"]), 1)
    e = filtered(e, np.tanh(size["lags"]), 4).ravel()
    e[rng.integers(n)] += 10 * size["outlier"]
    e = e * np.exp(size["variance"] * x2) + size["cluster"] * rng.standard_normal(n)[g]
    mean = x1 + x2 + x3 + size["curvature"] * x1**2 + size["interaction"] * x1 * x2
    y = mean + size["break"] * (t >= 8) + e
    y = np.exp(size["boxcox"] * y / 4) if size["boxcox"] else y + 20
    formula, prior = "y ~ x1 + x2 + x3", None
    if size["intercept"]:
        formula, y = "y ~ 0 + x1 + x2 + x3", y - 20 + size["intercept"]
    if size["prior"]:
        prior = bd.Prior({"x1": (1 + size["prior"], 0.1)})
    data = pd.DataFrame({"y": y, "x1": x1, "x2": x2, "x3": 1.0 * x3, "t": t, "g": g})
    terms = {"curvature": "I(x1 ** 2)", "interaction": "x1:x2", "break": "I(t >= 8)"}
    return Planted(data, formula, {"order_by": "t", "groups": "g"}, terms, prior)


def survey(n, rng, **sizes):
    """One run of rows, with a skewed regressor, a uniform one and a factor."""
    size = dict.fromkeys(FAULTS, 0) | sizes
    x1, x2, arm = rng.gamma(3, 0.6, n), rng.uniform(-2, 2, n), rng.integers(3, size=n)
    t, g = np.arange(n), rng.permutation(n) // 5
    e = rng.standard_normal(n)
    if spread := size["tails"]:
        e *= np.exp(spread * rng.standard_normal(n))
    if skew := size["skew"]:
        e = -np.expm1(skew * e / 2) / skew * 2
    e = filtered(e, -np.tanh(size["ar1"]), 1)
    e[rng.choice(n, 2, replace=False)] -= 10 * size["outlier"]
    e *= np.exp(size["variance"] * (arm == 1))
    e += size["cluster"] * rng.standard_normal(n)[g] + size["lags"] * 2 * (t % 7 == 5)
    mean = x1 - x2 + arm / 2 + size["curvature"] * np.sin(2 * x2)
    y = (
        mean
        + size["interaction"] * x1 * (arm == 2)
        + size["break"] * x2 * (t > 0.7 * n)
        + e
    )
    y = 1 / (1 + size["boxcox"] * (2 - y) / 20).clip(0.05) if size["boxcox"] else y + 30
    formula, prior = "y ~ x1 + x2 + C(arm)", None
    if size["intercept"]:
        formula, y = "y ~ 0 + x1 + x2", y - arm / 2 - 30 + size["intercept"]
    if size["prior"]:
        prior = bd.Prior({"x2": (size["prior"] - 1, 0.05), "x1": (1, 1)})
    data = pd.DataFrame({"y": y, "x1": x1, "x2": x2, "arm": arm, "t": t, "g": g})
    terms = {"curvature": "np.sin(2 * x2)", "interaction": "x1:C(arm)"}
    options = {"groups": "g"} if size["cluster"] else {"order_by": "t"}
    return Planted(data, formula, options, terms, prior)


def at_power(power, trial, count, start=0.5):
    """Yield `count` of ``trial(size)``'s results, at the size that it finds so often.

    A trial returns whether it found the fault, and its result. The size goes up after
    a miss and down after a find (Robbins and Monro), by steps that soon settle.
    """
    size = start
    for step in range(-60, count):
        is_found, result = trial(size)
        size *= np.exp((power - is_found) * max(6 / (step + 68), 0.05))
        if step >= 0:
            yield is_found, result
