import numpy as np
import pytest
from problems import bundled, line, outside, random_problem, trend
from scipy import stats

import boxdiag as bd


def test_hald():
    ridge = bundled("hald_cement").ridge_compatibility(0.05)
    assert (ridge.df_num, ridge.df_denom) == (4, 8)
    assert [ridge.statistic, ridge.pvalue, ridge.gamma_ml, ridge.gamma_max] == (
        pytest.approx([2.832745, 0.098105, 0.011940, 0.069155], abs=5e-7)
    )
    # MASS 7.3.58.2: coef(lm.ridge(y ~ x1 + x2 + x3 + x4, lambda = 0.65))
    mass = [85.830619944, 1.191722979, 0.288503990, -0.217960081, -0.354232804]
    assert ridge.params.tolist() == pytest.approx(mass)
    assert ridge.mass_lambda == ridge.sklearn_alpha == pytest.approx(0.65)


def test_hald_with_no_constant():
    res = bd.ols("y ~ 0 + x1 + x2 + x3 + x4", bd.datasets.load("hald_cement")).fit()
    # MASS 7.3.58.2: coef(lm.ridge(y ~ 0 + x1 + x2 + x3 + x4, lambda = 0.65))
    mass = [2.857991497, 0.906073270, 1.385429847, 0.415609496]
    assert res.ridge_compatibility(0.05).params.tolist() == pytest.approx(mass)


def test_gorman_and_toman():
    formula = "log10_y ~ " + " + ".join(f"x{i}" for i in range(1, 11))
    ridge = bd.ols(formula, outside("gorman_toman")).fit().ridge_compatibility(0.25)
    assert (ridge.df_num, ridge.df_denom) == (10, 25)
    assert [ridge.statistic, ridge.pvalue, ridge.gamma_ml, ridge.gamma_max] == (
        pytest.approx([3.509515, 0.005235, 0.052551, 0.126479], abs=5e-7)
    )


@pytest.mark.parametrize("offset", [0, 1000])
def test_the_constant_is_free(offset):
    ridge = line(y=trend()["y"] + offset).ridge_compatibility(13 / 143)
    assert ridge.params["t"] == pytest.approx(1.776923, abs=5e-7)
    assert (ridge.statistic, ridge.pvalue) == pytest.approx((134.9374, 3.963e-7), 2e-4)


def test_weighted_posterior_agrees_with_the_normal_equations():
    y, X = random_problem(0, p=4)
    w, gamma, df = np.linspace(1, 5, 20), 0.3, 19
    spread = w @ (X - np.average(X, 0, w)) ** 2
    precision = X.T * w @ X + gamma * np.diag(spread)
    mean = np.linalg.solve(precision, X.T * w @ y)
    ssr = w @ (y - X @ mean) ** 2 + gamma * spread @ mean**2
    posterior = stats.t(df, mean, np.sqrt(np.diag(np.linalg.inv(precision)) * ssr / df))

    res = bd.WLS(y, X, w).fit()
    ridge = res.ridge_compatibility(gamma)
    np.testing.assert_allclose(ridge.params, mean)
    np.testing.assert_allclose(ridge.bse, posterior.std())
    np.testing.assert_allclose(ridge.conf_int(0.1).T, posterior.interval(0.9))
    assert ridge.statistic == pytest.approx((ssr - res.ssr) / 3 / res.scale)
    assert ridge.sklearn_alpha == pytest.approx(gamma * w.sum())


def test_the_two_ends_of_the_path():
    res = bundled("stackloss")
    none, full = res.ridge_compatibility(0), res.ridge_compatibility(np.inf)
    assert (none.statistic, none.pvalue) == (0, 1)
    np.testing.assert_allclose(none.conf_int(), res.conf_int())
    assert (full.statistic, full.pvalue) == pytest.approx((res.fvalue, res.f_pvalue))
    np.testing.assert_allclose(full.params, [res.model.endog.mean(), 0, 0, 0])


def test_an_estimated_gamma_gets_no_verdict():
    res = bundled("hald_cement")
    ridge = res.ridge_compatibility()
    assert ridge.gamma == ridge.gamma_ml
    assert "question" not in ridge.as_text()
    assert res.ridge_compatibility(ridge.gamma_max).pvalue == pytest.approx(0.05)


def test_with_no_signal_every_gamma_is_compatible():
    ridge = line(y=np.tile([1.0, 2, 3, 3, 2, 1], 2)).ridge_compatibility()
    assert ridge.gamma_ml == ridge.gamma_max == np.inf
    assert ridge.params.tolist() == pytest.approx([2, 0])


def test_trace():
    res = bundled("hald_cement")
    trace = res.ridge_compatibility().trace([0, 0.05, np.inf])
    np.testing.assert_allclose(trace["statistic"], [0, 2.832745, res.fvalue], 1e-6)
    np.testing.assert_allclose(trace["x1"], [res.params["x1"], 1.191723, 0], 1e-6)
    assert res.ridge_compatibility().trace()["pvalue"].is_monotonic_decreasing
