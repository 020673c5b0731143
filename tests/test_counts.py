"""The methods for counts, and Good's density estimate."""

import itertools
import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import boxdiag as bd
from boxdiag.core.density import penalised_density
from boxdiag.counts import binomial_check, good_turing, multinomial_test
from boxdiag.criticism.residuals import residual_shape


@given(st.integers(0, 30), st.floats(0.05, 0.95), st.sampled_from([0.5, 2, 40]))
def test_the_binomial_check_against_scipy(successes, mean, size):
    check = binomial_check(successes, 30, prior_mean=mean, prior_size=size)
    a, b = mean * size, (1 - mean) * size
    chances = stats.betabinom.pmf(range(31), 30, a, b)
    assert check.pvalue == pytest.approx(
        chances[chances <= chances[successes] * (1 + 1e-7)].sum()
    )
    after = stats.beta(a + successes, b + 30 - successes)
    expected = [after.mean(), after.std(), *after.interval(0.95)]
    assert_allclose(check.summary_frame().loc["posterior"], expected, atol=1e-12)


@pytest.mark.parametrize("size", [1e10, 1e300, np.inf])
@pytest.mark.parametrize(("successes", "mean"), [(3, 0.3), (14, 0.5), (20, 0.1)])
def test_a_sharp_prior_gives_the_exact_binomial_test(size, successes, mean):
    check = binomial_check(successes, 20, prior_mean=mean, prior_size=size)
    assert check.pvalue == pytest.approx(
        stats.binomtest(successes, 20, mean).pvalue, 1e-6, 0
    )
    assert "nan" not in check.as_text()


def test_the_binomial_checks_level_and_power():
    pvalues = [
        binomial_check(r, 200, prior_mean=0.3, prior_size=50).pvalue for r in range(201)
    ]
    alarms = np.array(pvalues) <= 0.05
    assert 0.04 <= alarms @ stats.betabinom.pmf(range(201), 200, 15, 35) <= 0.05
    assert alarms @ stats.binom.pmf(range(201), 200, 0.5) > 0.9


def goods_g(counts, q):
    """G and the likeliest weight, by SciPy's distributions."""

    def fall(log_weight):
        spread = stats.dirichlet_multinomial.logpmf(
            counts, np.exp(log_weight) * q, sum(counts)
        )
        return stats.multinomial.logpmf(counts, sum(counts), q) - spread

    top = optimize.minimize_scalar(fall, bounds=(-20, 12), options={"xatol": 1e-8})
    return math.sqrt(max(-2 * top.fun, 0)), math.exp(top.x)


@pytest.mark.parametrize(
    ("counts", "q"),
    [([9, 1, 0, 4, 2], [0.2] * 5), ([700, 2100, 7200], [0.1, 0.2, 0.7])],
)
def test_goods_g_against_scipy(counts, q):
    test, (g, weight) = (
        multinomial_test(counts, q, n_resamples=1),
        goods_g(counts, np.array(q)),
    )
    assert [test.statistic, test.weight] == pytest.approx([g, weight], 1e-4)
    expected = (counts + weight * np.array(q)) / (sum(counts) + weight)
    assert_allclose(test.probabilities, expected, 1e-4)


def test_the_multinomial_pvalue_against_every_table():
    q = np.array([0.2, 0.3, 0.5])
    tables = [t for t in itertools.product(range(7), repeat=3) if sum(t) == 6]
    g = np.array([goods_g(table, q)[0] for table in tables])
    exact = stats.multinomial.pmf(tables, 6, q) @ (g >= goods_g([4, 1, 1], q)[0] - 1e-6)
    by_name = {"a": 4, "b": 1, "c": 1}, {"c": 5, "a": 2, "b": 3}
    assert multinomial_test(*by_name, n_resamples=40_000).pvalue == pytest.approx(
        exact, abs=0.004
    )


def test_even_counts_give_no_evidence():
    test = multinomial_test([5, 5, 6, 5])
    assert (test.statistic, test.pvalue, test.weight) == (0, 1, np.inf)
    assert_allclose(test.probabilities, 0.25)


def sparse_alarms(count, weight):
    """With 80 items in 200 cells, so that two cells in three are empty."""
    rng = np.random.default_rng(0)
    tables = rng.multinomial(80, rng.dirichlet(np.full(200, weight / 200), count))
    return np.mean(
        [multinomial_test(t, n_resamples=199, rng=rng).pvalue <= 0.05 for t in tables]
    )


def test_the_multinomial_tests_level_and_power_with_empty_cells():
    assert 0.01 <= sparse_alarms(200, 1e12) <= 0.09
    assert sparse_alarms(20, 100) >= 0.75


@pytest.mark.study
def test_the_multinomial_tests_level_closely():
    rate = sparse_alarms(10_000, 1e12)
    print(f"\nmultinomial, two cells in three empty: {100 * rate:.2f}")
    assert 0.04 <= rate <= 0.056


def test_good_turing_against_plain_loops():
    counts = pd.Series(np.random.default_rng(0).zipf(1.4, 20_000)).value_counts()
    n = Counter(counts)
    times = sorted(n)
    ends = [0, *times, 2 * times[-1] - times[-2]]
    z = [2 * n[r] / (ends[i + 2] - ends[i]) for i, r in enumerate(times)]
    slope, adjusted, is_raw = stats.linregress(np.log(times), np.log(z)).slope, {}, True
    for r in times:
        smooth, raw = r * (1 + 1 / r) ** (slope + 1), (r + 1) * n[r + 1] / n[r]
        variance = (r + 1) ** 2 * n[r + 1] / n[r] ** 2 * (1 + n[r + 1] / n[r])
        is_raw = is_raw and raw and abs(raw - smooth) > 1.96 * variance**0.5
        adjusted[r] = raw if is_raw else smooth
    expected = counts.map(adjusted)
    result = good_turing(counts)
    assert result.prob_unseen == n[1] / 20_000
    assert_allclose(
        result.probabilities, expected / expected.sum() * (1 - n[1] / 20_000)
    )


def test_good_turing_estimates_the_true_unseen_share():
    rng, truth = np.random.default_rng(0), 1 / np.arange(1, 2001)
    truth /= truth.sum()
    errors = []
    for counts in rng.multinomial(1000, truth, 100):
        result = good_turing(counts)
        errors.append(
            (result.prob_unseen - truth[counts == 0].sum()) / result.prob_unseen_se
        )
    assert stats.kstest(errors, "norm").pvalue > 0.01


def test_good_turing_on_a_factor_with_common_and_unused_levels():
    column = pd.Series(pd.Categorical([*"a" * 50, *"b" * 30, *"c" * 20], [*"abcd"]))
    result = good_turing(column.value_counts())
    assert result.prob_unseen == 0
    assert result.probabilities.to_dict() == pytest.approx(
        {"a": 0.5, "b": 0.3, "c": 0.2}
    )
    assert good_turing([1, 1, 1]).prob_unseen == 1


@given(st.lists(st.integers(0, 9), min_size=2, max_size=9).filter(any))
def test_the_order_of_the_cells_changes_nothing(counts):
    ahead, back = (multinomial_test(c, n_resamples=99) for c in (counts, counts[::-1]))
    assert (ahead.statistic, ahead.pvalue) == pytest.approx(
        (back.statistic, back.pvalue)
    )
    ahead, back = good_turing(counts), good_turing(counts[::-1])
    assert_allclose(ahead.probabilities, back.probabilities[::-1])
    assert ahead.probabilities.sum() + ahead.prob_unseen == pytest.approx(1)


@pytest.mark.parametrize("method", [multinomial_test, good_turing])
@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([3, -1], "cannot hold -1"),
        ([3, 0.5], "fraction 0.5"),
        ([], "shape"),
        ([0, 0], "all zero"),
        ([1, np.nan], "cannot hold nan"),
        (list("ab"), "must hold numbers"),
    ],
)
def test_bad_counts(method, counts, message):
    with pytest.raises(ValueError, match=message):
        method(counts)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"successes": -1}, "successes cannot be -1"),
        ({"successes": 11}, "from 0 to 10"),
        ({"successes": 2.5}, "fraction"),
        ({"trials": 0}, "trials cannot be 0"),
        ({"prior_mean": 1}, "prior_mean cannot"),
        ({"prior_size": 0}, "prior_size cannot"),
    ],
)
def test_bad_binomial_input(change, message):
    given = {"successes": 3, "trials": 10, "prior_mean": 0.5, "prior_size": 2}
    with pytest.raises(ValueError, match=message):
        binomial_check(**given | change)


@pytest.mark.parametrize("probabilities", [[1, 0], [1, 2, 3], {"a": 1, "z": 1}])
def test_bad_probabilities(probabilities):
    with pytest.raises(ValueError, match="positive one for each"):
        multinomial_test({"a": 3, "b": 4}, probabilities)


def test_the_density_maximises_the_penalised_likelihood():
    counts = np.array([0, 1, 0, 3, 7, 2, 2, 5, 1, 0, 0, 1])
    found = penalised_density(counts, 1.2)

    def loss(root, multiple):
        root = root / np.linalg.norm(root)
        return multiple * np.sum(np.diff(root, 2) ** 2) - counts @ np.log(root**2)

    # The multiple for which a spread of 1.2 cells meets the constraint.
    multiple = counts.sum() / (1.2**-4 + np.sum(np.diff(found**0.5, 2) ** 2))
    best = optimize.minimize(loss, np.ones(12), (multiple,)).x
    assert_allclose(found, best**2 / (best @ best), atol=1e-5)


def test_the_density_recovers_two_humps():
    rng = np.random.default_rng(0)
    y = 0.6 * rng.standard_normal(20_000) + rng.choice([-0.8, 0.8], 20_000)
    regression = bd.OLS(y, np.ones(len(y))).fit()._conjugate().regression
    density = residual_shape(regression).density
    truth = stats.norm.pdf(density.index, [[-0.8], [0.8]], 0.6).mean(axis=0)
    assert integrate.trapezoid(density, density.index) == pytest.approx(1, 1e-3)
    assert_allclose(density, truth, atol=0.02)
