"""The false-alarm rate and power of every p-value but the families'.

To see the rates in the long study: pytest -m study -s
"""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from problems import SEVEN
from scipy import signal, stats
from studies import assert_rates, sized

import boxdiag as bd

# A two-sided simulated p-value can then be exactly 0.05, as it can with 9,999.
DRAWS = 199
COUNT = sized(10_000, 100)  # of data sets in a study, for a standard error of 0.0022


def true_model(n, kind):
    """A design, the response's mean, and the weights."""
    rng = np.random.default_rng(n)
    X = np.column_stack([np.ones(n), rng.uniform(-1, 1, (n, 2))])
    if kind == "high leverage":
        X[0, 1], X[1:3, 2] = np.sqrt(3 * n), np.sqrt(n) / 2
    weights = np.exp(2 * X[:, 2]) if kind == "weighted" else np.ones(n)
    trend = X[:, 1] + X[:, 2] / 2
    return X, 50 + (0.05 if kind == "weak" else 10) * trend, weights


def pvalues(res, rng, draws=DRAWS):
    times = np.arange(res.nobs)  # since a few small samples are sorted by chance
    check = res.predictive_check(
        checks=SEVEN, order_by=times, n_resamples=draws, rng=rng
    )
    rows = check.summary_frame()
    return rows["pvalue"].to_dict() | {
        "Durbin-Watson": res.score_test("ar1", order_by=times).durbin_watson_pvalue,
        "overall": check.pvalue,
        "any adjusted": rows["pvalue_adjusted"].min(),
    }


def false_alarms(n, kind, count, draws=DRAWS):
    X, mean, weights = true_model(n, kind)
    rng = np.random.default_rng([n, *kind.encode()])
    responses = (mean + rng.standard_normal(n) / weights**0.5 for _ in range(count))
    fits = (bd.WLS(y, X, weights).fit() for y in responses)
    return (pd.DataFrame([pvalues(res, rng, draws) for res in fits]) <= 0.05).mean()


def assert_between(rates, low, high):
    assert rates.max() <= high
    # Among few draws the smallest p-values tie, which makes adjusting cautious.
    assert rates.drop("any adjusted").min() >= low


def test_false_alarms():
    assert_between(false_alarms(15, "weak", 200), 0.01, 0.1)


@pytest.mark.study
@pytest.mark.parametrize(
    ("n", "kind"),
    [
        *product(sized([10, 30, 100, 1000], []), ["weak", "strong", "high leverage"]),
        (30, "weighted"),
    ],
)
def test_false_alarms_closely(n, kind):
    rates = false_alarms(n, kind, COUNT)
    print(f"\n{n} {kind}:", (100 * rates).round(2).to_dict())
    assert_rates(rates.drop("any adjusted"), 0.04, 0.06, COUNT)
    assert_rates(max(rates["any adjusted"], 0.05), 0.04, 0.06, COUNT)


@pytest.mark.study
def test_false_alarms_with_the_default_draws():
    rates = false_alarms(30, "weak", COUNT, draws=None)
    print("\n30 weak, default draws:", (100 * rates).round(2).to_dict())
    assert_rates(rates, 0.04, 0.06, COUNT)


FAULTS = {
    "boxcox": lambda x, e: np.exp(x + e / 3),
    "ar1": lambda x, e: x + signal.lfilter([1], [1, -0.6], e),
    "outlier": lambda x, e: x + e + 7 * (np.arange(len(e)) == 9),
    "nonadditivity": lambda x, e: 4 * x + 2.5 * x**2 + e,
    "heteroscedasticity": lambda x, e: 4 * x + e * np.exp(x),
    "skewness": lambda x, e: x + e**2,
    "kurtosis": lambda x, e: x + e**3,
}


@pytest.mark.study
@pytest.mark.parametrize("fault", FAULTS)
def test_power(fault):
    rng, x = np.random.default_rng(0), np.linspace(-1, 1, 60)
    responses = (FAULTS[fault](x, rng.standard_normal(60)) for _ in range(25))
    fits = (bd.OLS(y, np.vander(x, 2)).fit() for y in responses)
    power = (pd.DataFrame([pvalues(res, rng, 999) for res in fits]) <= 0.05).mean()
    rows = [fault, "overall", "any adjusted"] + ["Durbin-Watson"] * (fault == "ar1")
    assert power[rows].min() >= 0.75


def ridge_pvalues(true_gamma, gamma, count):
    """With slopes drawn from the prior that `true_gamma` stands for."""
    rng = np.random.default_rng(0)
    Z = stats.zscore(rng.standard_normal((12, 4)).cumsum(axis=1)) / np.sqrt(12)
    X = np.column_stack([np.ones(12), Z])
    means = rng.standard_normal((count, 4)) @ Z.T / np.sqrt(true_gamma)
    fits = (bd.OLS(y, X).fit() for y in means + rng.standard_normal(means.shape))
    return np.array(
        [res.ridge_compatibility(gamma, n_resamples=1).pvalue for res in fits]
    )


def test_ridge_pvalue_is_uniform_under_its_prior():
    assert stats.kstest(ridge_pvalues(0.05, 0.05, 200), "uniform").pvalue > 0.01


def test_ridge_power():
    assert np.mean(ridge_pvalues(0.002, 0.2, 50) <= 0.05) >= 0.75


@pytest.mark.study
def test_ridge_false_alarms_closely():
    rate = np.mean(ridge_pvalues(0.05, 0.05, COUNT) <= 0.05)
    print(f"\nridge: {100 * rate:.2f}")
    assert_rates(rate, 0.04, 0.06, COUNT)
