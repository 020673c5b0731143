import numpy as np
import pandas as pd
import pytest
from problems import SEVEN, bundled, line, random_problem
from scipy import stats

import boxdiag as bd


def test_statistics_agree_with_other_programs():
    res = bundled("stackloss")
    rows = res.predictive_check().summary_frame()
    assert list(rows.index) == [*SEVEN, "curvature", "interaction", "variance"]
    assert list(rows.columns) == ["statistic", "pvalue", "pvalue_adjusted", "where"]
    statistic = rows["statistic"]
    # lmtest 0.9.40: resettest(fit, power = 2, type = "fitted")
    assert statistic["nonadditivity"] == pytest.approx(2.25976247247)
    assert rows.loc["nonadditivity", "pvalue"] == pytest.approx(0.152255071969)
    # car 3.1.1: ncvTest(fit)
    assert statistic["heteroscedasticity"] == pytest.approx(np.sqrt(2.71112511987))
    assert statistic["skewness"] == pytest.approx(stats.skew(res.resid))
    assert statistic["kurtosis"] == pytest.approx(stats.kurtosis(res.resid) + 3)


@pytest.mark.parametrize("kind", ["boxcox", "ar1", "outlier", "curvature", "variance"])
def test_rows_are_the_score_tests(kind):
    res = bundled("stackloss")
    row = res.predictive_check(n_resamples=999).summary_frame().loc[kind]
    test = res.score_test(kind, **{"n_resamples": 999} if kind != "ar1" else {})
    assert row.tolist()[:2] == pytest.approx([test.statistic, test.pvalue])


def test_own_checks_have_exact_references():
    """Residuals along orthogonal directions, in a long series, are independent."""
    y, X = random_problem(0, n=400, p=1)
    waves = np.cos(np.outer([1, 2, 3], np.arange(400) + 0.5) * np.pi / 400)
    y += 0.05 * waves[0]
    own = {f"wave {i}": lambda e, _, w=w: e @ w for i, w in enumerate(waves)}
    check = bd.OLS(y, X).fit().predictive_check(checks=own, n_resamples=19_999)
    rows = check.summary_frame()

    exact = np.array([stats.pearsonr(y, wave).pvalue for wave in waves])
    np.testing.assert_allclose(rows["pvalue"], exact, atol=0.02)
    sidak = 1 - (1 - rows["pvalue"]) ** 3
    np.testing.assert_allclose(rows["pvalue_adjusted"], sidak, rtol=0.03)
    uniform = np.random.default_rng(0).random((3, 10**6))
    overall = np.mean(stats.hmean(uniform) <= stats.hmean(rows["pvalue"]))
    assert check.pvalue == pytest.approx(overall, 0.03)


def test_repeating_a_check_costs_nothing():
    def largest(resid, fitted):
        return resid.max()

    check = line().predictive_check(checks=dict.fromkeys("abc", largest))
    rows = check.summary_frame()
    np.testing.assert_allclose(rows[["pvalue", "pvalue_adjusted"]], check.pvalue, 1e-3)


def test_own_check_sees_the_residuals_and_fitted_values():
    res = line()

    def spoiler(resid, fitted):
        value = resid[0] * fitted[-1]
        resid[:] = fitted[:] = 0
        return value

    own = res.predictive_check(checks=[{"own": spoiler}, "skewness"]).summary_frame()
    expected = res.resid.iloc[0] * res.fittedvalues.iloc[-1]
    assert own["statistic"].tolist() == pytest.approx([expected, stats.skew(res.resid)])


def test_choosing_rows():
    def rows(checks):
        return list(line().predictive_check(checks=checks).summary_frame().index)

    assert rows("ar1") == ["ar1"]
    assert rows(("kurtosis", "boxcox")) == ["kurtosis", "boxcox"]
    assert rows(["all", {"first": lambda e, _: e[0]}]) == [*rows(None), "first"]
    assert rows([{"variance": lambda e, _: e[0]}, "all"]).count("variance") == 1


def test_an_exact_row_can_go_below_what_draws_can_show():
    t = np.arange(200)
    y = 50 + np.sin(t / 10) + 0.3 * np.random.default_rng(0).standard_normal(200)
    check = bd.OLS(y, np.vander(t, 2)).fit().predictive_check()
    ar1 = check.summary_frame().loc["ar1"]
    assert ar1["pvalue"] < 1e-20
    assert ar1["pvalue"] <= check.pvalue <= 11**2 * ar1["pvalue"]


@pytest.mark.parametrize(
    ("formula", "undefined"),
    [
        ("time ~ C(poison)", {"nonadditivity", "curvature"}),
        ("time ~ 1", {"nonadditivity", "heteroscedasticity", "curvature", "variance"}),
        ("time ~ 0 + poison", {"boxcox"}),
    ],
)
def test_an_undefined_check_is_left_out(formula, undefined):
    res = bd.ols(formula, bd.datasets.load("poisons")).fit()
    check = res.predictive_check()
    assert set(check.not_applicable) == undefined
    rest = res.predictive_check(
        checks=list(check.summary_frame().index.drop(undefined))
    )
    pd.testing.assert_frame_equal(check.summary_frame().dropna(), rest.summary_frame())
    assert check.pvalue == rest.pvalue


def test_no_finding_is_made_of_a_statistic_that_the_design_fixes():
    # Residuals in pairs are equal and opposite, so their skewness is zero.
    data = pd.DataFrame({"y": random_problem(0)[0], "pair": np.arange(20) // 2})
    check = bd.ols("y ~ C(pair)", data).fit().predictive_check()
    assert "skewness" in check.not_applicable


def test_randomness_is_repeatable_and_local():
    res, before = line(), np.random.get_state()  # noqa: NPY002
    assert res.predictive_check().as_text() == res.predictive_check().as_text()
    seeded = res.predictive_check(rng=1).pvalue
    assert seeded == res.predictive_check(rng=np.random.default_rng(1)).pvalue
    assert seeded != res.predictive_check(rng=2).pvalue
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


@pytest.mark.parametrize(
    ("y", "is_advised"),
    [([1, 4, 2, 5, 3, 7], True), ([0, 1, 1, 0, 1, 0], False), ([1, 4, 2, 5], False)],
)
def test_the_robust_posterior_is_advised_only_where_it_can_answer(y, is_advised):
    res = bd.OLS(np.array(y), np.vander(np.arange(len(y)), 2)).fit()
    check = res.predictive_check(checks="outlier")
    assert check.pvalue > 0.05
    assert ("robust_posterior()" in check.findings[0]) == is_advised
    if is_advised:
        assert np.isfinite(res.robust_posterior().bse).all()
