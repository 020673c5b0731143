"""The same call repeats, and different posteriors never share their noise."""

import numpy as np
import pandas as pd
import pytest
from problems import line, line_with_prior, trend
from scipy import integrate, stats

import boxdiag as bd

POISONS = bd.datasets.load("poisons")
POSTERIORS = {
    "Bayesian": lambda res: res,
    "fixed": lambda res: res.robust_posterior(0.01),
    "learnt": lambda res: res.robust_posterior(against="outlier"),
}


def arm(treatment):
    return bd.bayes_lm("np.log(time) ~ 1", POISONS[POISONS["treat"] == treatment]).fit()


def assert_independent(a, b):
    correlations = stats.spearmanr(a, b).statistic[: a.shape[1], a.shape[1] :]
    assert np.abs(correlations).max() < 4 / np.sqrt(len(a))


def test_one_treatments_chance_of_beating_another():
    times = (np.log(POISONS["time"][POISONS["treat"] == name]) for name in "CD")
    c, d = (stats.t(len(y) - 1, y.mean(), y.sem()) for y in times)
    exact = integrate.quad(lambda x: c.pdf(x) * d.sf(x), -4, 3)[0]
    assert round(exact, 2) == 0.96
    wins = arm("D").sample(4000)["Intercept"] > arm("C").sample(4000)["Intercept"]
    assert wins.mean() == pytest.approx(exact, abs=0.012)


@pytest.mark.parametrize("rng", [None, 0])
@pytest.mark.parametrize("make", POSTERIORS.values(), ids=POSTERIORS)
def test_two_fits_are_independent_and_each_repeats(make, rng):
    c, d, again = (make(arm(name)).sample(4000, rng=rng) for name in "CDC")
    assert_independent(c, d)
    pd.testing.assert_frame_equal(c, again)


@pytest.mark.parametrize(
    "make",
    [
        lambda: bd.bayes_lm("y ~ t", trend().set_axis(range(12))).fit(),
        lambda: bd.bayes_lm("z ~ t", trend(z=trend()["y"])).fit(),
        line_with_prior,
        lambda: line().robust_posterior(0.01),
    ],
    ids=["other rows", "another response", "another prior", "another model"],
)
def test_equal_numbers_do_not_make_the_same_fit(make):
    own = bd.bayes_lm("y ~ t", trend()).fit()
    assert_independent(own.sample(4000), make().sample(4000))


@pytest.mark.parametrize("make", POSTERIORS.values(), ids=POSTERIORS)
def test_too_many_draws_are_refused(make):
    with pytest.raises(ValueError, match="size=50000000 or fewer"):
        make(arm("C")).sample(10**9)
