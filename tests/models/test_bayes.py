"""The conjugate posterior, and the four methods on it."""

import math
import pickle
from fractions import Fraction

import numpy as np
import oracles
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from problems import (
    FORMULAS,
    T,
    batch_mean,
    four_tables,
    line,
    line_with_prior,
    random_prior,
    random_problem,
    trend,
)
from scipy import stats

import boxdiag as bd

seeds = st.integers(0, 10**6)
sigma_dfs = st.sampled_from([0.5, 5, np.inf])


def test_section_2():
    res = batch_mean([77, 74, 75, 78], 2)
    assert res.params.item() == pytest.approx(75.3333, abs=5e-5)
    assert res.bse.item() ** 2 == pytest.approx(0.2222, abs=5e-5)


def test_geissers_fourth_value_given_the_rest():
    first = batch_mean([71, 68, 69], 1).get_prediction({"y": 76})
    assert (first.predicted_mean, first.se_obs**2) == pytest.approx((69.5, 1.25))
    rows = batch_mean([71, 68, 69, 76], 1).score_test("outlier").observations
    assert rows["log_cpo"][3] == pytest.approx(stats.norm.logpdf(76, 69.5, 1.25**0.5))


def test_the_line():
    res = line_with_prior()
    assert [*res.params, res.log_marginal_likelihood] == pytest.approx(
        [10.356109, 1.944073, -14.009080], abs=5e-7
    )


@given(seeds, st.integers(3, 25), st.integers(1, 9), sigma_dfs, st.booleans())
def test_against_dense_formulas(seed, n, p, sigma_df, collinear):
    y, X = random_problem(seed, n, p)
    if collinear and p > 2:
        X[:, 1] = X[:, 2] + 3
    weights = np.random.default_rng(seed).lognormal(size=n)
    prior, stated = random_prior(seed, p, sigma_df)
    exact = oracles.conjugate(y, X, *stated, weights)
    res, df = bd.BayesLM(y, X, prior, weights).fit(), n + sigma_df
    marginals = stats.t(df, exact["mean"], np.diag(exact["shape"]) ** 0.5)

    assert_allclose(res.params, exact["mean"])
    assert_allclose(res.cov_params(), exact["shape"] / (1 - 2 / df), atol=1e-10)
    assert_allclose(res.conf_int(0.2).T, marginals.interval(0.8))
    assert_allclose(res.log_marginal_likelihood, exact["log_evidence"])
    assert_allclose(res.sigma, exact["sigma"])
    assert_allclose(res.resid, y - X @ exact["mean"])
    assert_allclose(res.predict(), res.fittedvalues)
    overall = res.predictive_check(checks="prior_overall", n_resamples=1)
    assert_allclose(overall.summary_frame()["statistic"] * n, exact["g"])

    new = np.cos(np.arange(p))
    scale = np.sqrt(new @ exact["shape"] @ new + exact["sigma"] ** 2 / 4)
    limits = stats.t.interval(0.95, df, new @ exact["mean"], scale)
    assert_allclose(res.get_prediction([new], weights=4).conf_int(obs=True)[0], limits)


@pytest.mark.parametrize("weights", [1.0, np.linspace(1, 9, 21)])
def test_with_no_prior_intervals_are_those_of_least_squares(weights):
    data, formula = bd.datasets.load("stackloss"), FORMULAS["stackloss"]
    res = bd.bayes_lm(formula, data, weights=weights).fit()
    theirs = smf.wls(formula, data, weights=weights).fit()
    pd.testing.assert_frame_equal(res.conf_int(), theirs.conf_int())
    pd.testing.assert_series_equal(res.resid, theirs.resid)
    for new in (None, data[5:9] + 1):
        frames = (fit.get_prediction(new).summary_frame(0.1) for fit in (res, theirs))
        assert_allclose(*(frame.drop(columns="mean_se") for frame in frames))
    assert np.isnan(res.log_marginal_likelihood)


def test_with_no_prior_the_four_methods_are_those_of_least_squares():
    assert_allclose(
        four_tables(bd.bayes_lm("y ~ t", trend()).fit()), four_tables(line())
    )


def test_a_partial_prior_is_extra_rows():
    y, X = random_problem(0, p=4)
    prior = bd.Prior(
        {"x3": (1, 0.1), "x1": (-1, 0.5)}, sigma=2, sigma_df=0, conjugate=True
    )
    rows = np.eye(4)[[3, 1]] * [[20], [4]]
    theirs = sm.OLS(np.r_[y, 20, -4], np.vstack([X, rows])).fit()
    assert_allclose(bd.BayesLM(y, X, prior).fit().conf_int(), theirs.conf_int())


@pytest.mark.parametrize("offset", [0, 1_700_000_000])
@pytest.mark.parametrize("sds", [(1e-14, 1), (1e14, 1e-14), (1e14, 1e14), (1, 1e-9)])
def test_sharp_and_vague_priors_against_exact_fractions(sds, offset):
    data, means = trend(t=T + offset), (10 - 2 * offset, 2)
    coef = dict(zip(["Intercept", "t"], zip(means, sds, strict=True), strict=True))
    res = bd.bayes_lm("y ~ t", data, bd.Prior(coef, sigma=1, sigma_df=np.inf)).fit()

    X = np.array([[Fraction(1), Fraction(int(t))] for t in data["t"]])
    away = np.array([*map(Fraction, data["y"])]) - X @ means
    (a, b), (_, d) = X.T @ X + np.diag([1 / Fraction(sd) ** 2 for sd in sds])
    det = a * d - b * b
    cov = np.array([[d, -b], [-b, a]]) / det
    shift = cov @ X.T @ away
    log_det = math.log(det) + 2 * np.log(sds).sum()
    evidence = -(12 * np.log(2 * np.pi) + log_det + away @ (away - X @ shift)) / 2

    sd = np.diag(cov).astype(float) ** 0.5
    assert_allclose(res.bse, sd, 1e-6)
    assert np.all(
        abs(res.params - (means + shift)) <= 1e-4 * sd + 1e-15 * np.abs(means)
    )
    assert res.log_marginal_likelihood == pytest.approx(evidence, abs=1e-4)


@given(seeds, st.integers(1, 19), sigma_dfs)
def test_two_batches_are_as_one(seed, split, sigma_df):
    (y, X), (prior, stated) = random_problem(seed), random_prior(seed, 3, sigma_df)
    design = pd.DataFrame(X, columns=["const", "x1", "x2"])
    first = bd.BayesLM(y[:split], design[:split], prior).fit()
    second = bd.BayesLM(y[split:], design[split:], bd.Prior.from_results(first)).fit()
    exact = oracles.conjugate(y, X, *stated)
    assert_allclose(second.params, exact["mean"])
    assert_allclose(second.cov_params(), exact["shape"] / (1 - 2 / (20 + sigma_df)))
    total = first.log_marginal_likelihood + second.log_marginal_likelihood
    assert total == pytest.approx(exact["log_evidence"])


@pytest.mark.parametrize("split", [2, 3, 7])
@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_an_earlier_least_squares_fit_and_a_later_batch_are_as_one(split, offset):
    # The second level appears only in the later batch.
    data = trend(g=pd.Categorical(np.where(T > 9, "b", "a")))
    whole = smf.ols("y ~ t + g", data).fit()
    data["t"] += int(offset)
    with pytest.warns(bd.BoxdiagWarning, match="Redundant"):
        earlier = bd.ols("y ~ t + g", data[:split]).fit()
    res = bd.bayes_lm("y ~ t + g", data[split:], bd.Prior.from_results(earlier)).fit()
    assert_allclose(res.conf_int()[1:], whole.conf_int()[1:], 1e-5)


@pytest.mark.parametrize("sigma_df", [4, np.inf])
def test_draws_follow_the_posterior(sigma_df):
    (y, X), (prior, stated) = random_problem(1, 6), random_prior(1, 3, sigma_df)
    exact, df = oracles.conjugate(y, X, *stated), 6 + sigma_df
    res = bd.BayesLM(y, X, prior).fit()
    draws = res.sample(20_000)
    sigma, away = draws.pop("sigma"), draws - exact["mean"]
    contrast = np.array([1, -2, 1])
    t = away @ contrast / np.sqrt(contrast @ exact["shape"] @ contrast)
    assert stats.kstest(t, stats.t(df).cdf).pvalue > 0.01
    assert stats.kstest(t * exact["sigma"] / sigma, "norm").pvalue > 0.01
    assert res.sample(3).equals(res.sample(3))
    assert not res.sample(3).equals(res.sample(3, rng=1))


@pytest.mark.parametrize(("n", "p", "sigma_df"), [(8, 3, 3), (8, 2, np.inf), (6, 9, 3)])
def test_the_robust_posterior_keeps_the_prior(n, p, sigma_df):
    (y, X), (prior, stated) = random_problem(2, n, p), random_prior(2, p, sigma_df)
    y[0] += 9
    post = bd.BayesLM(y, X, prior).fit().robust_posterior(0.02, 4)
    exact = oracles.every_set_with_prior(y, X, 0.02, 4, *stated)
    assert_allclose(post.params, exact["mean"])
    assert_allclose(post.cov_params(), exact["cov"])
    assert_allclose(post.prob_bad, exact["prob_bad"])
    assert_allclose(post.log_bayes_factor, exact["log_bayes_factor"])
    assert_allclose(exact["cdf"](post.conf_int()[0].to_numpy()), 0.025, atol=1e-4)


@pytest.mark.parametrize("sigma_df", [3, np.inf])
def test_cpo_and_influence_use_the_prior(sigma_df):
    (y, X), (prior, stated) = random_problem(3, 9), random_prior(3, 3, sigma_df)
    y[0] += 3
    res = bd.BayesLM(y, X, prior).fit()
    rows = res.score_test("outlier", n_resamples=1).observations
    whole = oracles.conjugate(y, X, *stated)["log_evidence"]
    draws = res.sample(100_000).to_numpy()
    for i in (0, 5):
        rest = oracles.conjugate(np.delete(y, i), np.delete(X, i, 0), *stated)
        cpo = whole - rest["log_evidence"]
        loglike = stats.norm.logpdf(y[i], draws[:, :3] @ X[i], draws[:, 3])
        assert rows["log_cpo"][i] == pytest.approx(cpo)
        assert rows["kl_influence"][i] == pytest.approx(
            loglike.mean() - cpo, abs=4 * stats.sem(loglike)
        )
    plain = sm.OLS(y, X).fit().get_influence().resid_studentized_external
    assert_allclose(rows["student_resid"], plain)


@pytest.mark.parametrize(
    ("n", "p", "sigma_df"), [(20, 4, 6), (20, 4, np.inf), (6, 9, 5)]
)
def test_ridge_replaces_the_coefficients_prior_and_keeps_sigmas(n, p, sigma_df):
    y, X = random_problem(4, n, p)
    variances = np.r_[1e8, 1.3**2 / (0.2 * n * X[:, 1:].var(axis=0))]
    shape = oracles.conjugate(
        y, X, 30 * np.eye(p)[0], np.diag(variances), 1.3, sigma_df
    )
    ridge = (
        bd.BayesLM(y, X, random_prior(4, p, sigma_df)[0]).fit().ridge_compatibility(0.2)
    )
    assert_allclose(ridge.params, shape["mean"], 1e-5)

    nu = max(n - p, 0)
    ssr = np.sum((y - X @ np.linalg.lstsq(X, y)[0]) ** 2) / 1.3**2
    pooled = 1 if np.isinf(sigma_df) else (ssr + sigma_df) / (nu + sigma_df)
    assert (ridge.df_num, ridge.df_denom) == (n - 1 - nu, nu + sigma_df)
    f = (shape["g"] - ssr) / ridge.df_num / pooled
    assert ridge.statistic == pytest.approx(f, 1e-5)


def test_wide_data_are_fitted_and_each_missing_check_says_why():
    y, X = random_problem(0, 8, 30)
    res = bd.BayesLM(y, X, random_prior(0, 30)[0]).fit()
    check = res.predictive_check()
    assert list(check.summary_frame().dropna().index) == [
        "prior_overall",
        "prior_coefficients",
    ]
    assert "no residual degrees" in check.not_applicable["kurtosis"]
    assert "no residuals" in check.not_applicable["prior_variance"]
    with pytest.raises(ValueError, match="no residual degrees"):
        res.score_test("ar1")
    with pytest.raises(ValueError, match="Give the prior sigma"):
        bd.BayesLM(y, X, bd.Prior.ridge(1)).fit().predictive_check()
    with pytest.raises(ValueError, match=r"no residual degrees.*a prior on sigma"):
        bd.BayesLM(y, X).fit()


def test_data_that_equal_their_prior_mean():
    res = batch_mean([70, 70, 70, 70], 2)
    assert (res.params.item(), res.bse.item()) == pytest.approx((70, 4.5**-0.5))
    assert res.robust_posterior(0.01).params.item() == pytest.approx(70)
    assert "Revise sigma" in res.predictive_check().summary().notes[0]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_redundant_column_with_no_prior_is_left_out(dtype):
    y, X = random_problem(0, 2000, 4)
    sharp = {"sigma": 1, "sigma_df": 3}
    expected = bd.BayesLM(y, X, bd.Prior({"x3": (0, 0.01)}, **sharp)).fit()
    X = np.insert(X, 3, X[:, 1] + X[:, 2] / 3, axis=1).astype(dtype)
    with pytest.warns(bd.BoxdiagWarning, match="x3"):
        res = bd.BayesLM(y, X, bd.Prior({"x4": (0, 0.01)}, **sharp)).fit()
    assert_allclose(res.conf_int().drop("x3"), expected.conf_int(), 1e-5)
    assert_allclose(res.predict(X), expected.fittedvalues, 1e-5)
    assert res.summary_frame().loc["x3"].isna().all()
    with pytest.raises(ValueError, match="determine the mean"):
        res.predict([[1, 1, 1, 0, 0]])


def test_new_rows_keep_their_labels_and_their_gaps():
    def double(x):
        return 2 * x

    res = bd.bayes_lm("y ~ double(t)", trend()).fit()
    new = pd.DataFrame({"t": [0, None, 1]}, ["a", "b", "a"], dtype="Float64")
    frame, (intercept, slope) = res.get_prediction(new).summary_frame(), line().params
    assert list(frame.index) == ["a", "b", "a"]
    assert_allclose(frame["mean"], [intercept, np.nan, intercept + slope])


def test_results_pickle():
    res = line_with_prior()
    again = pickle.loads(pickle.dumps(res))
    assert again.as_text() == res.as_text()
    assert again.predictive_check().pvalue == res.predictive_check().pvalue
    assert again.predict(np.array([[1, 0]])).item() == res.params["Intercept"]
