"""Predictions with absorbed fixed effects, against the same factors as dummies."""

import numpy as np
import pandas as pd
import pytest
import scenarios
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from problems import real
from studies import sized

import boxdiag as bd


def fatalities():
    return real("AER", "Fatalities").eval("rate = 10000 * fatal / pop")


def wandering_panel(units, periods, phi, seed):
    rng = np.random.default_rng(seed)
    errors = np.hstack([scenarios.series(periods, phi, rng) for _ in range(units)])
    unit, t = np.divmod(np.arange(units * periods), periods)
    x = rng.standard_normal(len(t))
    y = x + 3 * rng.standard_normal(units)[unit] + errors
    return pd.DataFrame({"y": y, "x": x, "unit": unit, "t": t})


@pytest.mark.parametrize("factors", [["unit"], ["unit", "t"]])
def test_the_default_predicts_with_the_fixed_effects_of_its_own_regression(factors):
    data = wandering_panel(30, 8, 0.99, 0)
    data.loc[[5, 100], "y"] += 20
    fit = bd.ols("y ~ x", data, absorb=factors).fit()
    post = fit.robust_posterior(groups="unit", order_by="t")
    formula = "y ~ x + " + " + ".join(f"C({name})" for name in factors)
    dense = smf.wls(formula, data, weights=post.weights + 1e-12).fit()
    found = post.get_prediction(data)
    sigma = np.sqrt(dense.scale)
    assert np.abs(found.predicted_mean - dense.fittedvalues).max() < 0.01 * sigma
    assert np.abs(post.resid - dense.resid).max() < 0.01 * sigma
    ratios = found.se_mean / dense.get_prediction(data).se_mean
    # Each level has its own variance, and so few degrees of freedom.
    assert 1 < np.sqrt(np.mean(ratios**2)) < 1.2
    # The errors' stationary SD is about six times the residuals'.
    assert 1 < np.median(found.se_obs) / sigma < 1.4


@pytest.mark.parametrize("phi", [0.5, 0.98])
def test_forecasts_with_fixed_effects_cover(phi):
    data = wandering_panel(150, 11, phi, 1)
    old, new = data.query("t < 10"), data.query("t == 10")
    fit = bd.ols("y ~ x", old, absorb="unit").fit()
    found = fit.robust_posterior(groups="unit", order_by="t").get_prediction(new)
    lower, upper = found.conf_int(obs=True, alpha=0.1).T
    assert new["y"].between(lower, upper).mean() == pytest.approx(0.9, abs=0.07)
    innovation = np.sqrt(1 - phi**2)
    assert np.std(new["y"] - found.predicted_mean) < 1.2 * innovation


def test_random_effects_beside_fixed_ones_are_those_of_a_mixed_model():
    data = fatalities().query("year < 1984")
    fit = bd.ols("rate ~ beertax", data, absorb="year").fit()
    found = fit.robust_posterior(groups="state").get_prediction(data)
    mixed = smf.mixedlm("rate ~ beertax + C(year)", data, groups="state").fit()
    of_two_rows = np.sqrt(mixed.scale / 2)
    assert np.std(found.predicted_mean - mixed.fittedvalues) < 0.3 * of_two_rows
    assert found.se_mean.mean() == pytest.approx(of_two_rows, rel=0.25)


@pytest.mark.parametrize("periods", [3, 6])
def test_the_means_of_small_absorbed_levels_cover(periods):
    rng = np.random.default_rng(periods)
    unit = np.arange(2000).repeat(periods)
    x, errors = rng.standard_normal((2, len(unit)))
    mean = x + rng.standard_normal(2000)[unit]
    data = pd.DataFrame({"y": mean + errors, "x": x, "unit": unit})
    post = bd.ols("y ~ x", data, absorb="unit").fit().robust_posterior(rng=0)
    lower, upper = post.get_prediction(data[::periods]).conf_int().T
    is_covered = (lower < mean[::periods]) & (mean[::periods] < upper)
    assert is_covered.mean() == pytest.approx(0.95, abs=0.02)


def test_each_fixed_effect_is_as_uncertain_as_its_own_residuals_say():
    data = wandering_panel(6, 40, 0, 2)
    data["y"] += 4 * np.random.default_rng(0).standard_normal(240) * (data["unit"] < 3)
    post = bd.ols("y ~ x", data, absorb="unit").fit().robust_posterior()
    hc3 = smf.ols("y ~ x + C(unit)", data).fit(cov_type="HC3")
    ratios = post.get_prediction().se_mean / hc3.get_prediction().se_mean
    assert_allclose(pd.Series(ratios).groupby(data["unit"]).median(), 1, atol=0.2)


@pytest.mark.parametrize("weight", [1, 400])
def test_the_level_of_a_series_is_as_uncertain_as_with_an_intercept(weight):
    data = wandering_panel(1, 144, 0.8, 3).eval(f"month = t % 12\nw = {weight}")
    hac = {"cov_type": "HAC", "cov_kwds": {"maxlags": 12}}
    absorbed, dummies = (
        bd.wls(f"y ~ x{terms}", data, weights="w", **options)
        .fit(**hac)
        .robust_posterior(order_by="t")
        for terms, options in [("", {"absorb": "month"}), (" + C(month)", {})]
    )
    expected = dummies.get_prediction(data[:1]).se_mean.item()
    assert expected > 1.15 * data.eval("y - x").std() / np.sqrt(12)
    assert_allclose(absorbed.get_prediction(data[:1]).se_mean, expected, rtol=0.25)
    first, second = (
        x.marginal_means("x", at={"x": [0]}).summary_frame().iloc[0, 1]
        for x in (absorbed, dummies)
    )
    assert first == pytest.approx(second, rel=0.25)


@pytest.mark.parametrize("seed", range(2))
def test_a_mean_in_a_series_is_as_uncertain_with_absorbed_years_as_with_dummies(seed):
    data = wandering_panel(1, 144, 0.5, seed).eval("year = t // 12")
    absorbed, dummies = (
        bd.ols(f"y ~ x{terms}", data, **options)
        .fit(cov_type="HAC", cov_kwds={"maxlags": 12})
        .robust_posterior(order_by="t")
        .marginal_means("x", at={"x": [0]})
        .conf_int()
        .to_numpy()
        for terms, options in [("", {"absorb": "year"}), (" + C(year)", {})]
    )
    assert np.ptp(absorbed) == pytest.approx(np.ptp(dummies), rel=0.15)


@pytest.mark.filterwarnings("ignore:The sampler stopped")
@pytest.mark.parametrize("level", ["t // 4", "t % 110"])
def test_many_absorbed_levels_leave_a_mean_as_uncertain_as_dummies_do(level):
    data = wandering_panel(1, 440, 0.99, 0).eval(f"level = {level}")
    absorbed, dummies = (
        bd.ols(f"y ~ x{terms}", data, **options)
        .fit(cov_type="HAC", cov_kwds={"maxlags": 12})
        .robust_posterior(order_by="t", rng=0)
        .marginal_means("x", at={"x": [0]})
        .conf_int()
        .to_numpy()
        for terms, options in [("", {"absorb": "level"}), (" + C(level)", {})]
    )
    assert np.ptp(absorbed) == pytest.approx(np.ptp(dummies), rel=0.3)


@pytest.mark.parametrize("seed", range(4))
def test_a_slope_in_a_series_is_as_uncertain_with_absorbed_years_as_with_dummies(seed):
    data = wandering_panel(1, 144, 0.97, seed).eval("year = t // 12")
    x = scenarios.series(144, 0.9, np.random.default_rng([seed, 1]))
    data = data.assign(y=data["y"] - data["x"] + x, x=x)
    absorbed, dummies = (
        bd.ols(f"y ~ x{terms}", data, **options)
        .fit(cov_type="HAC", cov_kwds={"maxlags": 12})
        .robust_posterior(order_by="t")
        .conf_int()
        .loc["x"]
        for terms, options in [("", {"absorb": "year"}), (" + C(year)", {})]
    )
    assert 0.85 < np.ptp(absorbed) / np.ptp(dummies) < 1.25


@pytest.mark.parametrize("by", [None, "unit"])
def test_marginal_means_under_ar1_errors_are_those_of_the_dummies(by):
    data = wandering_panel(6, 60, 0.6, 4).eval("w = 1 + unit / 5")
    absorbed, dummies = (
        bd.wls(f"y ~ x{terms}", data, weights="w", **options)
        .fit()
        .robust_posterior(against="ar1", groups="unit", order_by="t")
        for terms, options in [("", {"absorb": "unit"}), (" + C(unit)", {})]
    )
    found, expected = (
        x.marginal_means("x", at={"x": [1]}, by=by).summary_frame()
        for x in (absorbed, dummies)
    )
    ends = ["[0.025", "0.975]"]  # since the SD is infinite, if phi may be 1
    widths = np.diff(expected[ends])
    assert np.all(abs(found[ends] - expected[ends]) < 0.05 * widths)
    slope = absorbed.marginal_effects("x").summary_frame()
    assert_allclose(slope["sd"], absorbed.bse["x"])


def test_absorbed_years_are_fitted_by_the_same_gls_as_dummies():
    data = real("datasets", "Seatbelts").assign(t=range(192)).eval("year = t // 12")
    data["w"] = np.random.default_rng(0).uniform(0.3, 3, 192)
    absorbed, dummies = (
        bd.wls(f"np.log(drivers) ~ PetrolPrice{terms}", data, weights="w", **options)
        .fit()
        .robust_posterior(order_by="t")
        for terms, options in [("", {"absorb": "year"}), (" + C(year)", {})]
    )
    found, expected = absorbed.get_prediction(data), dummies.get_prediction(data)
    gaps = (found.predicted_mean - expected.predicted_mean) / expected.se_mean
    assert np.abs(gaps).max() < 0.1
    # Only the dummies' covariance is widened to a sandwich's.
    assert pd.Series(found.se_mean / expected.se_mean).between(0.6, 1.1).all()


def test_absorbed_months_are_as_uncertain_as_seasonal_errors_make_them():
    rng, t = np.random.default_rng(5), np.arange(240)
    errors = np.column_stack([scenarios.series(20, 0.7, rng) for _ in range(12)])
    data = pd.DataFrame({"t": t, "month": t % 12, "x": rng.standard_normal(240)})
    data["y"] = data["x"] + errors.ravel()
    absorbed, dummies = (
        bd.ols(f"y ~ x{terms}", data, **options)
        .fit()
        .robust_posterior(order_by="t")
        .marginal_means("x", at={"x": [0]}, by="month")
        .summary_frame()["sd"]
        for terms, options in [("", {"absorb": "month"}), (" + C(month)", {})]
    )
    assert absorbed.min() > 1.5 * errors.std() / np.sqrt(20)
    assert_allclose(absorbed, dummies.median(), rtol=0.15)


def test_means_on_the_response_scale_are_centred_on_the_posteriors_effects():
    data = real("datasets", "Seatbelts").assign(t=range(192)).eval("year = t // 12")
    absorbed, dummies = (
        bd.ols(f"np.log(drivers) ~ PetrolPrice{terms}", data, **options)
        .fit()
        .robust_posterior(against="ar1", order_by="t")
        .marginal_means("year", at={"year": [0, 15]}, scale="response")
        .summary_frame()["coef"]
        for terms, options in [("", {"absorb": "year"}), (" + C(year)", {})]
    )
    assert_allclose(absorbed, dummies, rtol=0.05)


@pytest.mark.study
def test_a_prediction_with_absorbed_years_covers_in_a_persistent_series():
    count, covered = sized(100, 20), []
    for seed in range(count):
        data = wandering_panel(1, 144, 0.97, seed).eval("year = t // 12")
        errors = scenarios.series(144, 0.97, np.random.default_rng([seed, 1]))
        fit = bd.ols("y ~ x", data.assign(y=data["x"] + errors), absorb="year").fit(
            cov_type="HAC", cov_kwds={"maxlags": 12}
        )
        found = fit.robust_posterior(order_by="t").get_prediction(data[::12])
        covered.append(data["x"][::12].between(*found.conf_int().T).mean())
    assert np.mean(covered) > 0.95 - 2 * np.sqrt(0.95 * 0.05 / count)


def test_a_bayesian_fit_predicts_with_its_fixed_effects():
    data = fatalities().eval("w = pop / 1e6")
    new = data.iloc[[0, 25, 330]]
    fit = bd.bayes_lm("rate ~ beertax", data, weights="w", absorb="state").fit()
    dense = smf.wls("rate ~ beertax + state", data, weights=data["w"]).fit()
    found = fit.get_prediction(new)
    expected = dense.get_prediction(new, weights=new["w"])
    assert_allclose(fit.predict(new), expected.predicted_mean)
    for obs in False, True:
        assert_allclose(found.conf_int(obs), expected.conf_int(obs), rtol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"weights": "equal"}, {"at": {"state": ["nm"]}}, {"by": "state"}]
)
def test_marginal_means_after_a_power_have_the_fixed_effects(options):
    data = fatalities().eval("slump = unemp > 7")
    absorbed, dummies = (
        fit.robust_posterior(against="boxcox")
        .marginal_means("slump", **options)
        .summary_frame()
        for fit in (
            bd.ols("rate ~ beertax + slump", data, absorb="state").fit(),
            bd.ols("rate ~ beertax + slump + state", data).fit(),
        )
    )
    means, sds = dummies.iloc[:, 0], dummies.iloc[:, 1]
    assert np.all(np.abs(absorbed.iloc[:, 0] - means) < 0.25 * sds)
    assert_allclose(absorbed.iloc[:, 1], sds, rtol=0.2)
