"""Units, row order and parametrisation change nothing that they should not."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import SEVEN, random_problem

import boxdiag as bd

seeds = st.integers(0, 10**6)
units = st.integers(-100, 100).map(lambda k: 3.0 * 10.0**k)
problems = st.builds(random_problem, seeds, st.integers(8, 12), st.integers(2, 4))


def unit_free(res, checks=None, **serial):
    """All that is said of the residuals."""
    outlier = res.score_test("outlier", n_resamples=99)
    post, ar1 = res.robust_posterior(0.01), res.score_test("ar1", **serial)
    check = res.predictive_check(checks=checks, n_resamples=99, **serial)
    return [
        *check.summary_frame().select_dtypes("number").to_numpy().ravel(),
        *np.sort(outlier.observations.drop(columns="log_cpo"), axis=0).ravel(),
        *np.sort(post.prob_bad),
        check.pvalue,
        ar1.durbin_watson_pvalue,
        post.log_bayes_factor,
        res.score_test("boxcox", n_resamples=1).lmbda_sd,
    ]


def estimates(res):
    results = res.ridge_compatibility(0.1, n_resamples=1), res.robust_posterior(0.01)
    return np.hstack([result.summary_frame().iloc[:, :4] for result in results])


def assert_same(a, b):
    np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-9)


@given(problems, units, units, units)
def test_units(problem, y_unit, x_unit, weight):
    y, X = problem
    x_units = np.r_[1, x_unit, np.ones(X.shape[1] - 2)]
    res, scaled = bd.OLS(y, X).fit(), bd.WLS(y * y_unit, X * x_units, weight).fit()
    assert_same(unit_free(scaled), unit_free(res))
    assert_same(estimates(scaled) / y_unit * x_units[:, None], estimates(res))
    gammas = (fit.ridge_compatibility() for fit in (scaled, res))
    assert_same(*([ridge.gamma_ml, ridge.gamma_max] for ridge in gammas))


@given(problems, seeds)
def test_row_order(problem, seed):
    y, X = problem
    order = np.random.default_rng(seed).permutation(len(y))
    res, shuffled = bd.OLS(y, X).fit(), bd.OLS(y[order], X[order]).fit()
    assert_same(
        unit_free(shuffled, order_by=order), unit_free(res, order_by=np.sort(order))
    )
    assert_same(estimates(shuffled), estimates(res))


@given(problems, seeds)
def test_reparametrisation(problem, seed):
    y, X = problem
    mix = np.random.default_rng(seed).standard_normal((X.shape[1],) * 2)
    res, mixed = bd.OLS(y, X).fit(), bd.OLS(y, X @ mix).fit()
    # The families look along the columns, so they change with those.
    assert_same(unit_free(mixed, SEVEN), unit_free(res, SEVEN))
    post, other = res.robust_posterior(0.01), mixed.robust_posterior(0.01)
    assert_same(mix @ other.params, post.params)
    assert_same(mix @ other.cov_params() @ mix.T, post.cov_params())


@given(problems, st.floats(-1e4, 1e4))
def test_adding_signal_only_moves_the_robust_means(problem, slope):
    y, X = problem
    post = bd.OLS(y, X).fit().robust_posterior(0.01)
    moved = bd.OLS(y + slope * X.sum(axis=1), X).fit().robust_posterior(0.01)
    assert_same(moved.conf_int() - slope, post.conf_int())
    assert_same(moved.prob_bad, post.prob_bad)


@given(problems, seeds)
def test_weights_are_a_whitening(problem, seed):
    y, X = problem
    root = np.random.default_rng(seed).lognormal(size=len(y))
    fits = bd.WLS(y, X, root**2).fit(), bd.OLS(y * root, X * root[:, None]).fit()
    for call in (
        lambda res: res.robust_posterior(0.01),
        lambda res: res.predictive_check(checks=["ar1", "outlier"], n_resamples=99),
    ):
        assert_same(
            *(call(res).summary_frame().select_dtypes("number") for res in fits)
        )


@given(problems)
def test_adjusting_never_makes_a_pvalue_smaller(problem):
    check = bd.OLS(*problem).fit().predictive_check(n_resamples=99)
    rows = check.summary_frame().dropna()
    assert rows["pvalue_adjusted"].between(rows["pvalue"], 1).all()
    assert rows["pvalue"].min() <= check.pvalue <= 1


def with_prior(y, X, y_unit=1, x_unit=1):
    coef = {"const": (30 * y_unit, y_unit), "x1": (y_unit / x_unit, y_unit / x_unit)}
    prior = bd.Prior(coef, sigma=2 * y_unit, sigma_df=3)
    x_units = np.r_[1, x_unit, np.ones(X.shape[1] - 2)]
    res = bd.BayesLM(y * y_unit, X * x_units, prior).fit()
    table = res.sensitivity([1, 2])
    check = res.predictive_check(checks="prior_coefficients", n_resamples=99)
    frames = [res.conf_int(), table.params, estimates(res)]
    return [
        *(np.hstack(frames) / y_unit * x_units[:, None]).ravel(),
        *check.coefficients["pvalue"],
        *table.log_bayes_factor,
        check.pvalue,
        table.scale_ml,
    ]


@given(problems, units, units, seeds)
def test_a_priors_units_and_row_order(problem, y_unit, x_unit, seed):
    y, X = problem
    order = np.random.default_rng(seed).permutation(len(y))
    assert_same(with_prior(y[order], X[order], y_unit, x_unit), with_prior(y, X))


@given(problems, seeds)
def test_reparametrising_a_g_prior_gives_no_evidence(problem, seed):
    y, X = problem
    mix = np.random.default_rng(seed).standard_normal((X.shape[1],) * 2)
    fits = (bd.BayesLM(y, x, bd.Prior.g(7)).fit() for x in (X, X @ mix))
    assert_same(bd.weight_of_evidence(*fits).summary_frame(), np.zeros((2, 2)))


@settings(max_examples=5)
@given(problems, units, units, seeds)
def test_averaging_over_a_discrepancy(problem, y_unit, x_unit, seed):
    y, X = problem
    order = np.random.default_rng(seed).permutation(len(y))
    res, other = bd.OLS(y, X).fit(), bd.OLS(y[order] * y_unit, X[order] * x_unit).fit()
    for against, options in {"ar1": {"order_by": order}, "boxcox": {}}.items():
        own = res.robust_posterior(against=against)
        moved = other.robust_posterior(against=against, **options)
        ends = moved.conf_int().to_numpy() * (x_unit / y_unit)
        errors = (ends - own.conf_int()).div(res.bse, axis=0)
        np.testing.assert_allclose(errors, 0, atol=0.02)
        assert (
            abs(moved.discrepancy.mean - own.discrepancy.mean)
            < 1e-4 * own.discrepancy.sd
        )


@settings(max_examples=3)
@given(seeds, units)
def test_the_learnt_posterior_under_units_order_and_reparametrisation(seed, unit):
    y, X = random_problem(seed, 30)
    y[0] += 12
    rng = np.random.default_rng(seed)
    order, mix = rng.permutation(30), rng.standard_normal((3, 3))
    own = bd.OLS(y, X).fit().robust_posterior(against="outlier")
    other = (
        bd.OLS((y + 1e6)[order] * unit, X[order] @ mix)
        .fit()
        .robust_posterior(against="outlier")
    )
    errors = (mix @ other.params / unit - [1e6, 0, 0] - own.params) / own.bse
    np.testing.assert_allclose(errors, 0, atol=0.1)
    np.testing.assert_allclose(other.prob_bad, own.prob_bad[order], atol=0.05)
