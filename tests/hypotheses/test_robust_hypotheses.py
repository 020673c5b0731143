"""Contrasts and tests of terms, on the robust posteriors."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import signal
from studies import assert_rates, sized

import boxdiag as bd

OPTIONS = {
    "learnt": {"against": "outlier"},
    "fixed": {"eps": 0.01},
    "ar1": {"against": "ar1", "order_by": "t"},
    "boxcox": {"against": "boxcox"},
}


def sample(rng, n=30, effect=0.0, fault=""):
    errors = rng.normal(size=n)
    if fault == "bad rows":
        errors *= np.where(rng.random(n) < 0.1, 8, 1)
    if fault == "serial":
        errors[0] /= np.sqrt(1 - 0.6**2)
        errors = signal.lfilter([1], [1, -0.6], errors)
    g = np.resize(np.repeat(list("abc"), 5), n)
    data = pd.DataFrame({"g": g, "x": rng.normal(size=n), "t": np.arange(n)})
    y = 30 + data.x + effect * (g == "b") + errors
    return data.assign(y=np.exp(y / 2) if fault == "scale" else y)


DATA = sample(np.random.default_rng(0))
DATA.loc[3, "y"] += 5


def posterior(kind, formula="y ~ g + x", data=DATA):
    return bd.ols(formula, data).fit().robust_posterior(**OPTIONS[kind])


@pytest.fixture(params=OPTIONS, scope="module")
def post(request):
    return pickle.loads(pickle.dumps(posterior(request.param)))


def test_a_single_coefficient_is_the_results_own(post):
    test = post.t_test(-2 * np.eye(4))
    assert_allclose(test.effect, -2 * post.params)
    assert_allclose(test.sd, 2 * post.bse)
    assert_allclose(test.conf_int(0.1)[:, ::-1], -2 * post.conf_int(0.1), rtol=1e-5)
    ends = np.eye(4), post.conf_int(0.1)[0]
    assert_allclose(post.t_test(ends).pvalue, 0.1, rtol=1e-4)


def test_a_contrast_has_the_exact_moments(post):
    rows = np.array([[1, -1, 0], [0, 0, 1], [1, 2, -3]])
    test = post.t_test(np.column_stack([np.zeros(3), rows]))
    assert_allclose(test.effect, rows @ post.params[1:])
    cov = rows @ post.cov_params().to_numpy()[1:, 1:] @ rows.T
    assert_allclose(test.sd**2, np.diag(cov))


@pytest.mark.parametrize("kind", ["fixed", "ar1", "boxcox"])
def test_a_contrast_is_a_coefficient_in_another_coding(kind):
    """The level of a series has no SD, and differences between its cells have."""
    cells, plain = posterior(kind, "y ~ 0 + g + x"), posterior(kind)
    pairs = cells.t_test_pairwise("g")
    assert_allclose(pairs.sd[:2], plain.bse[1:3], rtol=0.01)
    assert_allclose(pairs.conf_int()[:2], plain.conf_int()[1:3], atol=0.02)
    terms = plain.wald_test_terms().table.loc["g", ["statistic", "pvalue"]]
    joint = cells.f_test("g[a] = g[b] = g[c]")
    assert_allclose([joint.fvalue, joint.pvalue], terms, rtol=0.03)
    level = cells.t_test("g[a] + g[b] = 60")
    assert np.isinf(level.sd) == np.isnan(level.tvalue) == (kind == "ar1")
    assert 0.05 < level.pvalue < 1
    for test in (pairs, joint, level, cells.wald_test_terms()):
        assert "robust" in test.as_text()


def test_a_joint_pvalue_is_a_share_of_draws():
    post = posterior("learnt")
    draws = post.sample(100_000).to_numpy()[:, 1:4]
    apart = draws - draws.mean(0)
    distances = np.vecdot(apart @ np.linalg.inv(np.cov(draws.T)), apart)
    for share in (0.5, 0.02):
        values = draws[np.argsort(-distances)[int(share * len(draws))]]
        assert_allclose(post.f_test((np.eye(4)[1:], values)).pvalue, share, rtol=0.1)


def test_with_no_bad_rows_the_tests_are_those_of_least_squares():
    data = sample(np.random.default_rng(1), effect=1)
    ours = bd.ols("y ~ g + x", data).fit().robust_posterior(1e-9)
    theirs = smf.ols("y ~ g + x", data).fit()
    for method, given in ("t_test", "g[T.b] = g[T.c]"), ("f_test", "g[T.b], g[T.c]"):
        found, expected = (getattr(x, method)(given) for x in (ours, theirs))
        assert_allclose(np.ravel(found.statistic), np.ravel(expected.statistic), 1e-5)
        assert_allclose(found.pvalue, expected.pvalue, rtol=0.05)


@pytest.mark.parametrize("kind", ["ar1", "boxcox"])
def test_a_timestamp_costs_no_digits(kind):
    tests = []
    for start in (0, 1.7e9):
        post = posterior(kind, "y ~ stamp", DATA.assign(stamp=start + DATA.t))
        rows = [[1, start + 5], [1, start + 25]], 30
        each = post.t_test(rows)
        tests.append([*each.sd, *each.pvalue, post.f_test(rows).pvalue])
    assert_allclose(*tests, rtol=0.05)


def test_a_tiny_pvalue_prints_as_a_bound(post):
    for test in (post.t_test("x = 9"), post.f_test("x = 9, g[T.b] = 0")):
        assert 0 <= test.pvalue < 1e-6
        assert "(p < 0.0001)" in test.summary().extra_txt


def rejections(kind, fault, effect, count):
    """How often a contrast and a term are rejected, by us and by least squares."""
    rng, found = np.random.default_rng(1), []
    for _ in range(count):
        res = bd.ols("y ~ g + x", sample(rng, 45, effect, fault)).fit()
        post = res.robust_posterior(**OPTIONS[kind])
        for x in (post, res):
            found += (
                x.t_test("g[T.b] = g[T.c]").pvalue,
                x.f_test("g[T.b], g[T.c]").pvalue,
            )
    return np.mean(np.reshape(found, (count, 2, 2)) < 0.05, axis=0)


@pytest.mark.study
@pytest.mark.parametrize(
    ("kind", "fault"), [("ar1", "serial"), ("boxcox", "scale"), ("learnt", "bad rows")]
)
def test_false_alarms_and_power(kind, fault):
    count = sized(600, 9)
    null = rejections(kind, fault, 0, count)
    power = rejections(kind, fault, 1, count // 3)
    print(f"\n{kind}, {fault}: level {null.ravel()}, power {power.ravel()}")
    assert_rates(null[0], 0.02, 0.08, count)
    assert np.all(power[0] >= sized(0.3, 0))
