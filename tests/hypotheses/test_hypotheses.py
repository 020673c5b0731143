"""Contrasts and tests of terms, on Bayesian and ridge results."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import boxdiag as bd


def sample(seed=0, n=24, effect=1.0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["y", "x", "z"])
    data["g"], data["w"] = np.resize(list("abcd"), n), rng.uniform(0.5, 2, n)
    return data.assign(y=data.y + 8 + data.x + effect * (data.g == "b"))


DATA, FORMULA = sample(), "y ~ g + x + z"
FLAT, OLS = bd.bayes_lm(FORMULA, DATA).fit(), smf.ols(FORMULA, DATA).fit()
ROWS = np.array([[0, 1, -1, 0, 0, 0], [0, 0, 0.5, 0, 2, -1], [1, 0, 0, 1, 0, 0]])
STATED = bd.Prior({"x": (0, 0.2), "g[T.b]": (0, 0.3)})
POSTERIORS = {
    "flat": lambda: FLAT,
    "stated": lambda: bd.bayes_lm(FORMULA, DATA, STATED).fit(),
    "ridge": lambda: bd.diagnose(OLS).ridge_compatibility(0.3),
    "averaged": lambda: bd.diagnose(OLS).ridge_compatibility(),
}


@pytest.fixture(params=POSTERIORS, scope="module")
def post(request):
    return POSTERIORS[request.param]()


def four_tests(res, factor="g"):
    return [
        res.t_test(np.eye(len(res.params))[1:3]),
        res.f_test(np.eye(len(res.params))[1:3]),
        res.wald_test_terms(),
        res.t_test_pairwise(factor),
    ]


def assert_same_f(ours, theirs):
    for name in ("fvalue", "statistic", "pvalue", "df_num", "df_denom"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-7)


@pytest.mark.parametrize(
    "r_matrix",
    [
        "x = 2 * z + 1",
        "g[T.b] = g[T.c] = 0.5, x",
        ["x = z", "Intercept = 40"],
        {"x": 1, "z": 0},
        ROWS,
        ROWS[0],
        (ROWS, [1, 2, 8]),
    ],
)
def test_a_flat_prior_gives_statsmodels_tests(r_matrix):
    ours, theirs = FLAT.t_test(r_matrix), OLS.t_test(r_matrix)
    for name in ("effect", "tvalue", "statistic", "pvalue"):
        assert_allclose(getattr(ours, name), np.ravel(getattr(theirs, name)), 1e-9)
    assert ours.pvalue.shape == theirs.pvalue.shape
    assert_allclose(ours.sd, theirs.sd.ravel() * stats.t.std(OLS.df_resid))
    assert_allclose(ours.conf_int(0.2), theirs.conf_int(0.2))
    assert list(ours.summary_frame()) == list(theirs.summary_frame())
    assert_same_f(FLAT.f_test(r_matrix), OLS.f_test(r_matrix))


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("factor", ["g", "0 + g", "C(g, Sum)", "C(g, Helmert)"])
def test_terms_and_pairs_are_statsmodels(factor):
    formula, name = f"y ~ {factor} + x + z:g", factor.removeprefix("0 + ")
    formula = formula.replace("z:g", f"z:{name}")
    ours = bd.bayes_lm(formula, DATA, weights=DATA.w).fit()
    theirs = smf.wls(formula, DATA, weights=DATA.w).fit()
    own = ("own", np.ones((1, len(ours.params))))
    more = {"extra_constraints": [own], "combine_terms": ["g"]}
    for options in ({"skip_single": True}, more):
        expected = theirs.wald_test_terms(scalar=True, **options).table
        expected = expected.rename({"1": "Intercept"})
        assert_frame_equal(ours.wald_test_terms(**options).table, expected)
    options = {"method": ["hs", "fdr_bh"], "alpha": 0.3, "factor_labels": list("wxyz")}
    pairs = ours.t_test_pairwise(name, **options)
    expected = theirs.t_test_pairwise(name, **options).result_frame
    expected["std err"] *= stats.t.std(theirs.df_resid)
    assert_frame_equal(pairs.result_frame, expected)
    assert f"also in an interaction: {name}." in pairs.summary().extra_txt


def test_a_single_coefficient_is_the_results_own(post):
    test = post.t_test(np.eye(6))
    assert_allclose(test.effect, post.params)
    assert_allclose(test.sd, post.bse)
    assert_allclose(test.conf_int(0.1), post.conf_int(0.1))
    cov = ROWS @ post.cov_params().to_numpy() @ ROWS.T
    assert_allclose(post.t_test(ROWS).sd ** 2, np.diag(cov))


def test_the_pvalue_at_an_intervals_end_is_its_alpha(post):
    for end in post.t_test(ROWS).conf_int(0.02).T:
        assert_allclose(post.t_test((ROWS, end)).pvalue, 0.02, rtol=1e-4)
        assert_allclose(post.f_test((ROWS[0], end[0])).pvalue, 0.02, rtol=1e-4)


def ridge_draws(size, rng):
    """Gamma from a fine grid, then sigma, then the slopes, by the normal equations."""
    x, y = OLS.model.exog[:, 1:] - OLS.model.exog[:, 1:].mean(0), DATA.y - DATA.y.mean()
    (n, k), shares = x.shape, (np.arange(20_000) + 0.5) / 20_000
    gammas = shares / (1 - shares) / n
    covs = np.linalg.inv(x.T @ x + gammas[:, None, None] * np.diag(np.sum(x**2, 0)))
    means = covs @ (y @ x)
    ssr = y @ y - means @ (y @ x)
    weights = np.sqrt(gammas**k * np.linalg.det(covs)) * ssr ** ((1 - n) / 2)
    i = rng.choice(len(gammas), size, p=weights / weights.sum())
    noise = np.vecdot(np.linalg.cholesky(covs)[i], rng.normal(size=(size, 1, k)))
    slopes = means[i] + noise * np.sqrt(ssr[i] / rng.chisquare(n - 1, size))[:, None]
    return np.column_stack([np.zeros(size), slopes])


@pytest.mark.parametrize("kind", ["stated", "averaged"])
def test_a_mixtures_pvalues_are_the_shares_of_its_draws(kind):
    post, size = POSTERIORS[kind](), 200_000
    if kind == "stated":
        draws = post.sample(size).to_numpy()[:, :-1]
    else:
        draws = ridge_draws(size, np.random.default_rng(0))
    rows = np.vstack([ROWS[:2], np.eye(6)[4]])
    draws = draws @ rows.T
    mean, precision = draws.mean(0), np.linalg.inv(np.cov(draws.T))
    distances = np.vecdot((draws - mean) @ precision, draws - mean)
    for share in (0.5, 0.05, 0.01):
        values = draws[np.argsort(-distances)[int(share * size)]]
        assert_allclose(post.f_test((rows, values)).pvalue, share, rtol=0.06)
        values = np.quantile(draws, share / 2, axis=0)
        assert_allclose(post.t_test((rows, values)).pvalue, share, rtol=0.08)


def test_implied_constraints_are_not_counted(post):
    ours = post.f_test("x = 1, z = 0.1, x - 3 * z = 0.7, 2 * x = 2")
    assert_same_f(ours, post.f_test("x = 1, z = 0.1"))
    assert "are not counted: 2" in ours.summary().extra_txt


def test_two_degrees_of_freedom_give_tests_but_no_sd():
    ours = bd.bayes_lm("y ~ x + z", DATA[:5]).fit()
    theirs = smf.ols("y ~ x + z", DATA[:5]).fit()
    assert np.isinf(ours.t_test("x = z").sd)
    assert_allclose(ours.t_test(np.eye(3)).tvalue, theirs.tvalues)
    assert_same_f(ours.f_test("x, z"), theirs.f_test("x, z"))


def test_a_timestamp_costs_no_digits():
    data = DATA.assign(t=np.arange(24.0), stamp=1.7e9 + np.arange(24.0))
    ours, theirs = bd.bayes_lm("y ~ stamp", data).fit(), smf.ols("y ~ t", data).fit()
    ends = [[1, 1.7e9], [1, 1.7e9 + 23]], [8, 8]
    plain = [[1, 0], [1, 23]], [8, 8]
    assert_allclose(ours.t_test(ends).pvalue, theirs.t_test(plain).pvalue, 1e-5)
    for same in (ends, "Intercept = 8, stamp = 0"):
        assert_allclose(ours.f_test(same).pvalue, theirs.f_test(plain).pvalue, 1e-5)


@given(
    powers=st.tuples(st.integers(-80, 80), st.integers(-60, 60)),
    coding=st.sampled_from(["Sum", "Poly", "Diff", "Treatment('c')"]),
)
def test_units_and_coding_change_nothing(powers, coding):
    y, x = 10.0 ** np.array(powers)
    data, factor = DATA.assign(y=DATA.y * y, x=DATA.x * x), f"C(g, {coding})"
    prior = bd.Prior({"x": (0, 0.2 * y / x)})
    changed = bd.bayes_lm(f"y ~ {factor} + x + z", data, prior).fit()
    plain = bd.bayes_lm(FORMULA, DATA, bd.Prior({"x": (0, 0.2)})).fit()
    tables = (res.wald_test_terms().table[1:] for res in (changed, plain))
    assert_allclose(*tables, rtol=1e-5)
    pairs = changed.t_test_pairwise(factor), plain.t_test_pairwise("g")
    assert_allclose(pairs[0].conf_int() / y, pairs[1].conf_int(), rtol=1e-5)
    joint = changed.f_test((np.eye(6)[4:], [y / x, 0])), plain.f_test("x = 1, z = 0")
    assert_allclose(joint[0].pvalue, joint[1].pvalue, rtol=1e-5)


@pytest.mark.parametrize("levels", ["abcde", "eabcd"])
@pytest.mark.parametrize("ridge", [False, True])
@pytest.mark.filterwarnings("ignore:Redundant columns")
def test_a_level_that_was_never_observed_is_left_out(levels, ridge):
    data = DATA.assign(g=pd.Categorical(DATA.g, list(levels)))
    res = bd.bayes_lm(FORMULA, data).fit()
    res = res.ridge_compatibility(0) if ridge else res
    terms = res.wald_test_terms()
    assert_frame_equal(terms.table[1:], OLS.wald_test_terms(scalar=True).table[1:])
    assert "only the estimable part" in terms.summary().extra_txt
    assert_allclose(
        res.t_test_pairwise("g").pvalue, OLS.t_test_pairwise("g").result_frame["P>|t|"]
    )
    with pytest.raises(ValueError, match=r"identify g\[T\.[de]\], since"):
        res.t_test(np.eye(7)[[4, 5]])


def test_a_ridge_penalty_determines_collinear_columns():
    data = DATA.assign(z=2 * DATA.x, none=0.0)
    with pytest.warns(bd.BoxdiagWarning):
        ridge = bd.ols("y ~ x + z + none", data).fit().ridge_compatibility(0.1)
    assert_allclose(ridge.t_test("x - 2 * z").effect, 0, atol=1e-12)
    assert list(ridge.wald_test_terms().df_constraints) == [1, 1, 1, 0]


def test_an_infinite_penalty_leaves_nothing_to_test():
    ridge = bd.diagnose(OLS).ridge_compatibility(np.inf)
    assert list(ridge.t_test("x = 0, z = 1").pvalue) == [1, 0]
    assert np.isnan(ridge.f_test("x, z").pvalue)
    for test in four_tests(ridge):
        assert test.as_text()
        assert test.plot()


def test_frames_go_by_name():
    given = pd.DataFrame({"z": [-1], "x": [1]})
    for r_matrix in (given, given.iloc[0]):
        assert_allclose(FLAT.t_test(r_matrix).pvalue, OLS.t_test("x = z").pvalue)


@pytest.mark.parametrize(
    ("method", "args", "message"),
    [
        ("t_test", ["q = 0"], "The coefficients are Intercept, g"),
        ("t_test", ["x * z = 0"], "Write linear equations"),
        ("t_test", [""], "Cannot read"),
        ("t_test", [{"q": 0}], "Cannot read"),
        ("t_test", [pd.Series({"q": 1})], "Unknown coefficient q"),
        ("t_test", [[1, 2]], r"shape \(1, 2\).* 6 numbers"),
        ("t_test", [[]], "shape"),
        ("t_test", [None], "shape"),
        ("t_test", [[[1, 2], [3]]], "text or numbers"),
        ("t_test", [(ROWS, [1, 2])], "q has 2 values"),
        ("t_test", [(ROWS, np.nan)], "NaN"),
        ("t_test", [np.zeros(6)], "no coefficient"),
        ("f_test", ["x = 0, z = 0, x + z = 1e-20"], "contradict"),
        ("wald_test_terms", [False, None, ["q"]], "Unknown term 'q'"),
        ("t_test_pairwise", ["C(g)"], "The terms are 'Intercept', 'g'"),
        ("t_test_pairwise", ["x"], "not the main effect of a factor"),
        ("t_test_pairwise", ["g", "tukey"], "Unknown method"),
        ("t_test_pairwise", ["g", "hs", 5], "alpha cannot be 5"),
        ("t_test_pairwise", ["g", "hs", 0.1, ["one"]], "levels a, b, c and d"),
    ],
)
def test_refusals(method, args, message):
    with pytest.raises(ValueError, match=message):
        getattr(FLAT, method)(*args)


def test_results_and_their_tests_pickle(post):
    copies = four_tests(pickle.loads(pickle.dumps(post)))
    for test, copy in zip(four_tests(post), copies, strict=True):
        assert str(test) == str(copy) == str(pickle.loads(pickle.dumps(test)))
        with pytest.raises(AttributeError):
            test.df_denom = 1


def test_names_stay_text():
    data = DATA.assign(g=DATA.g.replace({"b": "<b>$\\q$"}))
    res = bd.bayes_lm("y ~ C(g, Treatment('a'))", data).fit()
    for test in four_tests(res, "C(g,Treatment('a'))"):
        assert "<b>$" not in test.as_html()
        assert "$\\q" not in test.as_latex()
        test.plot().canvas.draw()
