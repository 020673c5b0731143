"""Rounded, heaped, floored and coded responses."""

import numpy as np
import ordinary
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import real
from scipy import optimize, stats

import boxdiag as bd

KINDS = [ordinary.ratings, ordinary.counts, ordinary.binary, ordinary.zeros]


def assert_near(post, fit, sds=0.25):
    assert np.max(np.abs(post.params.to_numpy() - fit.params) / fit.bse) < sds
    assert post.bse.to_numpy() == pytest.approx(fit.bse, rel=0.1)


def outliers(post):
    return list(np.flatnonzero(post.prob_bad > 0.5))


@pytest.mark.parametrize("make", KINDS)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_tied_responses_get_their_mean(make, is_weighted):
    y, X = make(200, np.random.default_rng(1))[:2]
    weights = 1 + is_weighted * (np.arange(200) % 3)
    post = bd.WLS(y, X, weights).fit().robust_posterior()
    assert not outliers(post)
    assert_near(post, sm.WLS(y, X, weights).fit(cov_type="HC3"))


@pytest.mark.parametrize("make", [ordinary.ratings, ordinary.binary, ordinary.zeros])
@pytest.mark.parametrize("codes", [[999] * 9, [-999, -999, 999], [1e12]])
def test_codes_far_off_the_scale_are_as_if_left_out(make, codes):
    (y, X), k = make(200, np.random.default_rng(1))[:2], len(codes)
    post = bd.OLS(np.r_[codes, y[k:]], X).fit().robust_posterior()
    clean = sm.OLS(y[k:], X[k:]).fit(cov_type="HC3")
    assert outliers(post)[:k] == list(range(k))
    if make is ordinary.zeros:  # whose largest lognormal value may be doubted too
        assert np.max(np.abs(post.params - clean.params) / clean.bse) < 0.75
    else:
        assert len(outliers(post)) == k
        assert_near(post, clean)


def test_with_mostly_zeros_outliers_are_sought_among_the_rest():
    rng = np.random.default_rng(0)
    y, X = ordinary.costs(300, rng)[:2]
    y *= rng.random(300) < 0.1
    post = bd.OLS(np.r_[3000, y[1:]], X).fit().robust_posterior()
    # The largest valid cost is twice the next, and has even odds of being an outlier.
    assert np.flatnonzero(post.prob_bad > 0.75).tolist() == [0]
    clean = sm.OLS(y[1:], X[1:]).fit(cov_type="HC3")
    assert np.max(np.abs(post.params - clean.params) / clean.bse) < 0.75


def test_a_heap_makes_no_outliers_of_the_other_values():
    rng = np.random.default_rng(0)
    x, e = rng.standard_normal((2, 400))
    hours = np.where(rng.random(400) < 0.55, 40, np.round(38 + 3 * x + 13 * e))
    res = bd.OLS(hours, sm.add_constant(x)).fit(cov_type="HC3")
    assert_near(res.robust_posterior(), res)


def test_gross_errors_under_a_ceiling_are_still_discounted():
    x, e = np.random.default_rng(0).standard_normal((2, 200))
    y, X = np.minimum(50 + 10 * x + 3 * e, 66), sm.add_constant(x)
    y[bad := np.argsort(-x)[20:30]] -= 60
    post, good = bd.OLS(y, X).fit().robust_posterior(), np.delete(np.arange(200), bad)
    assert outliers(post) == sorted(bad)
    assert_near(post, sm.OLS(y[good], X[good]).fit(cov_type="HC3"), 0.05)


def test_an_arm_with_no_events_still_has_an_interval():
    """Its upper limit is of the order of the rule of three's."""
    y, arm = np.repeat([0.0, 1, 0], [50, 20, 30]), np.arange(100) >= 50
    post = bd.OLS(y, sm.add_constant(1.0 * arm)).fit().robust_posterior()
    assert 0.1 * 3 / 50 < post.conf_int().iloc[0, 1] < 3 / 50


@pytest.mark.parametrize(
    ("terms", "rate"),
    [
        ("exposed + x", "0.002 + 0.15 * exposed"),
        ("exposed * x", "0.6 * exposed"),
        ("I(x + 10 * exposed)", "0.002 + 0.15 * exposed"),
        ("x + I(x ** 2)", "1 / (1 + exp(7 - 2 * x))"),
        ("amount", "1 / (1 + exp(6 - 0.3 * amount))"),
    ],
)
def test_rare_events_at_high_leverage_are_not_outliers(terms, rate):
    rng, n = np.random.default_rng(0), 3000
    data = pd.DataFrame(
        {"x": rng.normal(size=n), "exposed": 1 * (rng.random(n) < 0.03)}
    )
    data["amount"] = rng.lognormal(size=n)
    data["y"] = 1 * (rng.random(n) < data.eval(rate))
    post = bd.ols(f"y ~ {terms}", data).fit().robust_posterior()
    expected = smf.ols(f"y ~ {terms}", data).fit()
    np.testing.assert_allclose(post.params, expected.params, atol=1e-4)


def test_a_cluster_of_mistyped_regressors_is_found_with_a_binary_response():
    women = real("AER", "SwissLabor").sample(frac=1, random_state=0)
    women["works"] = 1 * (women["participation"] == "yes")
    women.loc[women.index[:8], "income"] *= 3
    post = bd.ols("works ~ age + income", women).fit().robust_posterior()
    assert_near(post, smf.ols("works ~ age + income", women[8:]).fit(cov_type="HC3"))


@pytest.mark.parametrize("count", [3, 5])
def test_so_are_a_few_in_a_long_table_beside_a_valid_long_tail(count):
    loans = real("AER", "HMDA").sample(frac=1, random_state=0)
    loans["denied"] = 1 * (loans["deny"] == "yes")
    loans.loc[rows := loans.index[:count], "lvrat"] *= 10
    post = bd.ols("denied ~ pirat + lvrat", loans).fit().robust_posterior()
    clean = smf.ols("denied ~ pirat + lvrat", loans.drop(rows)).fit(cov_type="HC3")
    assert abs(post.params - clean.params)["lvrat"] < 0.5 * clean.bse["lvrat"]


def test_a_tied_response_that_is_exact_apart_from_a_code_is_refused():
    arm, x = np.arange(300) % 2, np.random.default_rng(0).standard_normal(300)
    fit = bd.OLS(np.r_[999, arm[1:]], sm.add_constant(np.c_[arm, x])).fit()
    with pytest.raises(ValueError, match=r"exactly on one plane.*Rows off it: 0\."):
        fit.robust_posterior()
    assert fit.robust_posterior(trusted="all").params.to_numpy() == pytest.approx(
        fit.params
    )


def interval_regression(lower, upper, X):
    """The normal model's maximum likelihood estimates and their standard errors."""

    def loss(theta):
        mean, sd = X @ theta[1:], np.exp(theta[0])
        cdf = stats.norm(mean, sd).cdf
        return -np.log(cdf(upper) - cdf(lower) + 1e-300).sum()

    best = optimize.minimize(loss, np.zeros(1 + X.shape[1]), method="BFGS").x
    cov = np.linalg.inv(sm.tools.numdiff.approx_hess(best, loss))
    return best[1:], np.sqrt(np.diag(cov))[1:]


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize("kind", ["floor", "rating"])
def test_the_model_is_near_the_interval_regressions_maximum(kind, seed):
    x, e = np.random.default_rng(seed).standard_normal((2, 600))
    X, exact = sm.add_constant(x), x + e
    y = exact.clip(0) if kind == "floor" else exact.round().clip(-2, 2)
    half = 1e-4 if kind == "floor" else 0.5
    lower = np.where(y == y.min(), -np.inf, y - half)
    upper = np.where((y == y.max()) & (kind == "rating"), np.inf, y + half)
    params, bse = interval_regression(lower, upper, X)
    post = bd.OLS(y, X).fit().robust_posterior()
    assert np.max(np.abs(post.modelled.params - params) / post.modelled.bse) < 1.5
    assert np.all((bse < post.modelled.bse) & (post.modelled.bse < 2 * bse))
    assert post.params["x1"] < params[1] - 2 * bse[1]
    assert "latent response" in post.modelled.as_markdown()


def test_the_defaults_predictions_are_of_the_recorded_response():
    x, e = np.random.default_rng(0).standard_normal((2, 600))
    y, X = (x + e).round().clip(-1, 1), sm.add_constant(x)
    post = bd.OLS(y, X).fit().robust_posterior()
    new = post.get_prediction()
    assert new.predicted_mean == pytest.approx(X @ post.params, abs=1e-6)
    assert np.median(new.se_obs) == pytest.approx(post.resid.std(), rel=0.1)


def test_a_binary_response_is_modelled_as_by_a_probit():
    x, e = np.random.default_rng(0).standard_normal((2, 800))
    y, X = 1.0 * (0.5 + 0.8 * x + e > 0), sm.add_constant(x)
    post, probit = bd.OLS(y, X).fit().robust_posterior(), sm.Probit(y, X).fit(disp=0)
    const, slope = post.modelled.params
    assert (const - 0.5) / slope == pytest.approx(np.divide(*probit.params), abs=0.15)
    assert post.diagnosis["prob"].max() < 0.5
    lower, upper = post.get_prediction().conf_int(obs=True).T
    assert np.mean((lower < y) & (y < upper)) > 0.93


@pytest.mark.study
@settings(max_examples=6)
@given(
    st.sampled_from([*KINDS, ordinary.coded_ratings]),
    st.integers(0, 1000),
    st.floats(-6, 6),
    st.integers(-1000, 1000),
)
def test_the_responses_origin_and_unit_change_no_rows_status(make, seed, power, origin):
    y, X = make(100, np.random.default_rng(seed))[:2]
    own, other = (
        bd.OLS(values, X).fit().robust_posterior().prob_bad.to_numpy()
        for values in (y, (y + origin) * 10**power)
    )
    assert other == pytest.approx(own, abs=0.06)
