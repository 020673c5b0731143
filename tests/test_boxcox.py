import numpy as np
import pytest
import statsmodels.api as sm
from problems import E, T, bundled, line, random_problem, trend
from scipy import stats

import boxdiag as bd


@pytest.mark.parametrize(
    ("name", "score", "t", "lmbda", "sd", "power"),
    [
        ("poisons", -22.7777, -13.5355, -0.750, 0.2151, -1),
        ("wool", -34.1978, -18.5608, -0.059, 0.0703, 0),
    ],
)
def test_box_and_cox_examples(name, score, t, lmbda, sd, power):
    test = bundled(name).score_test("boxcox")
    assert (test.score, test.statistic) == pytest.approx((score, t), abs=5e-5)
    assert test.lmbda == pytest.approx(lmbda, abs=5e-4)
    assert test.lmbda_sd == pytest.approx(sd, abs=5e-5)
    assert test.convenient_power == power
    assert test.pvalue == 2 / 10_000
    assert "p < 0.0002" in " ".join(test.summary().notes)


def test_atkinsons_score_for_box_behnken():
    test = bundled("box_behnken").score_test("boxcox")
    assert test.statistic == pytest.approx(-0.359751, abs=5e-7)
    assert test.pvalue > 0.5


def test_statistic_is_the_t_of_the_constructed_variable():
    y, X = random_problem(0)
    weights = np.linspace(1, 4, len(y))
    z = y * (1 - np.log(y / stats.gmean(y)))
    t = sm.WLS(y, np.column_stack([X, z]), weights).fit().tvalues[-1]
    assert bd.WLS(y, X, weights).fit().score_test("boxcox").statistic == (
        pytest.approx(t)
    )


def test_pvalue_agrees_with_refitting_simulated_responses():
    y, X = random_problem(1, n=12, p=2)
    fit, rng = sm.OLS(y, X).fit(), np.random.default_rng(0)

    def t(y):
        z = y * (1 - np.log(y / stats.gmean(y)))
        return sm.OLS(y, np.column_stack([X, z])).fit().tvalues[-1]

    noise = [sm.OLS(rng.standard_normal(12), X).fit().resid for _ in range(2000)]
    drawn = [t(fit.fittedvalues + e * np.sqrt(fit.ssr / (e @ e))) for e in noise]
    less, greater = (
        bd.diagnose(fit).score_test("boxcox", alternative=side).pvalue
        for side in ("less", "greater")
    )
    assert less == pytest.approx(np.mean(np.array(drawn) <= t(y)), abs=0.035)
    assert less + greater == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("alpha", [0.5, 0.05, 0.001])
def test_interval_agrees_with_a_fine_grid(alpha):
    res = bundled("poisons")
    y, X = res.model.endog / stats.gmean(res.model.endog), res.model.exog
    grid = np.linspace(-2.5, 1, 35_000)
    ssr = np.linalg.lstsq(X, (y[:, None] ** grid - 1) / grid)[1]
    cdf = np.cumsum(ssr ** (-res.df_resid / 2))
    expected = np.interp([alpha / 2, 1 - alpha / 2], cdf / cdf[-1], grid)
    assert res.score_test("boxcox").conf_int(alpha) == pytest.approx(expected, abs=5e-4)


def test_a_square_root():
    test = line(y=(2 + T + 0.2 * E) ** 2).score_test("boxcox")
    assert (test.lmbda, test.statistic) == pytest.approx((0.470572, -14.96458), 2e-6)
    assert test.convenient_power == 0.5


def test_weights_apply_after_the_power():
    data = trend(y=(2 + T + 0.2 * E) ** 2)
    test = bd.wls("y ~ t", data, weights=np.where(T <= 6, 4, 1)).fit()
    test = test.score_test("boxcox")
    assert (test.lmbda, test.statistic) == pytest.approx((0.45595, -17.42474), 2e-5)


@pytest.mark.parametrize("unit", [1, 1e7, 1e150])
def test_a_large_response_with_a_narrow_range(unit):
    y = 3e8 + 1e7 * np.array([1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 11, 17])
    test = line(y=y * unit).score_test("boxcox")
    assert (test.lmbda, test.statistic) == pytest.approx((-7.0931, -12.49337), 1e-5)


def test_a_response_that_is_not_positive_needs_a_shift():
    y = (2 + T + 0.2 * E) ** 2
    res = line(y=y - 20)
    with pytest.raises(ValueError, match=r"2 of 12 .* shift="):
        res.score_test("boxcox")
    assert res.score_test("boxcox", shift=20).lmbda == pytest.approx(0.470572, 2e-6)
    check = res.predictive_check()
    assert list(check.not_applicable) == ["boxcox"]
    assert check.summary_frame().drop("boxcox").notna().all(axis=None)


def test_too_few_draws_give_no_all_clear():
    test = bundled("poisons").score_test("boxcox", n_resamples=19)
    assert "too few draws" in test.summary().notes[0]


def test_a_wild_row_with_its_own_dummy_does_not_set_the_power():
    data = trend(y=(100 + 2 * T + E) * np.where(T == 6, 100, 1))
    test = bd.ols("y ~ t + I(t == 6)", data).fit().score_test("boxcox")
    without = bd.ols("y ~ t", data.drop(6)).fit().score_test("boxcox")
    assert test.conf_int() == pytest.approx(without.conf_int())
