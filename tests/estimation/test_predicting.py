"""Predictions from robust posteriors, against formulas and against new data."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scenarios
import statsmodels.formula.api as smf
from problems import bundled, line, real
from scipy import stats

import boxdiag as bd


def covered(prediction, values):
    lower, upper = prediction.conf_int(obs=True, alpha=0.1).T
    return (lower < values) & (values < upper)


def test_forecasts_are_those_of_dense_matrices():
    """Kriging at each phi on a grid, with the coefficients and sigma integrated out."""
    data = scenarios.tuned("ar1", 44, 0).data.drop(index=[20, 21])
    old, new = data[:-4], data[-4:].iloc[[0, 1, 3]]
    x, ahead = (np.column_stack([np.ones(len(d)), d["x1"]]) for d in (old, new))
    y, df = old["y"].to_numpy(), len(old) - 2
    logs, means, scales = [], [], []
    for phi in np.linspace(-0.995, 0.995, 200):
        inverse = np.linalg.inv(
            phi ** np.abs(np.subtract.outer(*[old["t"].values] * 2))
        )
        cross = phi ** np.subtract.outer(new["t"].values, old["t"].values)
        cov = np.linalg.inv(x.T @ inverse @ x)
        resid = y - x @ (beta := cov @ x.T @ inverse @ y)
        ssr, rest = resid @ inverse @ resid, ahead - cross @ inverse @ x
        logs.append(
            np.linalg.slogdet(inverse)[1] + np.linalg.slogdet(cov)[1] - df * np.log(ssr)
        )
        means.append(ahead @ beta + cross @ inverse @ resid)
        spread = 1 - np.vecdot(cross @ inverse, cross) + np.vecdot(rest @ cov, rest)
        scales.append(np.sqrt(ssr / df * spread))
    weights = np.exp((np.array(logs) - max(logs)) / 2)
    weights /= weights.sum()

    post = bd.ols("y ~ x1", old).fit().robust_posterior(against="ar1", order_by="t")
    found = post.get_prediction(new)
    assert (
        np.abs(found.predicted_mean - weights @ means).max() < 0.02 * found.se_obs.min()
    )
    for end, chance in zip(found.conf_int(obs=True).T, (0.025, 0.975), strict=True):
        assert weights @ stats.t.cdf(end, df, means, scales) == pytest.approx(
            [chance] * 3, abs=0.005
        )
    by_steps = post.predict(new[["x1"]], steps=[1, 2, 4])
    assert by_steps.to_numpy() == pytest.approx(found.predicted_mean)
    assert post.predict(new[["x1"]]).to_numpy() == pytest.approx(ahead @ post.params)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(60),
        pd.period_range("2000Q1", periods=60, freq="Q"),
        pd.date_range("2000-01-01", periods=60, freq="MS", tz="UTC"),
    ],
    ids=["rows", "periods", "dates"],
)
@pytest.mark.parametrize("is_named", [False, True])
def test_time_is_read_from_a_column_or_from_the_labels(index, is_named):
    data = scenarios.tuned("ar1", 60, 0).data.set_axis(index).assign(when=index)
    res = bd.ols("y ~ x1 + x2", data[:55]).fit()
    post = res.robust_posterior(against="ar1", order_by="when" if is_named else None)
    new = data.iloc[[55, 57]]
    assert post.predict(new).to_numpy() == pytest.approx(
        post.predict(new, steps=[1, 3])
    )
    assert post.predict(data[:3]).to_numpy() == pytest.approx(post.fittedvalues[:3])


def test_a_panel_is_forecast_from_each_units_last_good_row():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"g": np.repeat(list("abcdefgh"), 41), "t": np.tile(np.arange(41), 8)}
    )
    data["y"] = errors = np.concatenate(
        [scenarios.series(41, 0.9, rng) for _ in range(8)]
    )
    data.loc[39, "y"] += 30
    data.loc[:38, "y"] = errors[:39] = errors[:39] + np.linspace(
        0, 2.5 - errors[38], 39
    )
    res = bd.ols("y ~ 1", data.query("t < 40")).fit()
    post = res.robust_posterior(against=["ar1", "outlier"], order_by="t", groups="g")
    phi, level = post.diagnosis.loc["ar1", "estimate"], post.params.item()
    expected = level + phi * (errors[39::41] - level)
    expected[0] = level + phi**2 * (errors[38] - level)
    assert post.predict(data.query("t == 40")).to_numpy() == pytest.approx(
        expected, abs=0.04
    )
    assert post.predict({"g": "new", "t": 40, "y": 0}).item() == pytest.approx(level)


def test_a_fitted_group_gets_its_own_level_as_in_a_mixed_model():
    data = real("nlme", "Orthodont")
    mixed = smf.mixedlm("distance ~ age + Sex", data, groups="Subject").fit()
    res = bd.ols("distance ~ age + Sex", data).fit()
    post = res.robust_posterior(against="cluster", groups="Subject")
    assert post.fittedvalues.to_numpy() == pytest.approx(mixed.fittedvalues, abs=0.1)
    new = pd.DataFrame({"age": 11, "Sex": "Male", "Subject": ["M01", "someone else"]})
    known, unknown = post.get_prediction(new).se_obs
    assert post.predict(new)[1] == pytest.approx(mixed.predict(new)[1], abs=0.01)
    assert unknown == pytest.approx(np.sqrt(3.267 + 2.050 + 3.78 / 16), rel=0.06)
    assert known == pytest.approx(np.sqrt(2.050 * (1 + 0.87 / 4)), rel=0.06)


def test_after_a_power_the_mean_and_the_median_are_in_the_responses_units():
    rng, x = np.random.default_rng(0), np.linspace(-1, 1, 3000)
    data = pd.DataFrame(
        {"x": x, "y": 1e3 * np.exp(2 * x + 0.6 * rng.standard_normal(3000))}
    )
    post = bd.ols("y ~ x", data).fit().robust_posterior(against="boxcox")
    new, median = {"x": [-0.5, 0.8]}, 1e3 * np.exp([-1, 1.6])
    frame = post.get_prediction(new).summary_frame()
    assert frame["median"].to_numpy() == pytest.approx(median, rel=0.04)
    assert (frame["mean"] / frame["median"]).to_numpy() == pytest.approx(
        np.exp(0.18), rel=0.02
    )
    assert frame["obs_ci_upper"].to_numpy() == pytest.approx(
        median * np.exp(1.176), rel=0.06
    )
    assert post.predict(new, which="median").to_numpy() == pytest.approx(
        frame["median"]
    )
    logged = bd.ols("np.log(y) ~ x", data).fit().robust_posterior(against="boxcox")
    assert logged.predict(new).to_numpy() == pytest.approx(np.log(median), abs=0.04)


def test_a_negative_power_still_gives_means_near_the_data():
    res = bundled("poisons")
    post = res.robust_posterior(against="boxcox")
    assert post.fittedvalues.mean() == pytest.approx(res.model.endog.mean(), rel=0.1)
    assert (post.fittedvalues / post.predict(which="median")).between(1, 1.25).all()


@pytest.mark.study
@pytest.mark.parametrize("name", ["variance curvature", "none"])
def test_intervals_cover_new_rows_wherever_they_lie(name):
    data = scenarios.tuned(name, 6000, 0).data
    if name == "none":  # but for skew
        data["y"] = data["x1"] + np.random.default_rng(0).lognormal(0, 0.7, 6000)
    old, new = data[data.index % 4 > 0], data[::4]
    res = bd.ols("y ~ " + " + ".join(data.filter(like="x")), old).fit()
    found = res.robust_posterior(against="all").get_prediction(new)
    thirds = pd.qcut(new["x1"], 3, labels=False)
    assert covered(found, new["y"]).groupby(thirds).mean().between(0.86, 0.94).all()
    assert np.mean(new["y"] < found.predicted_median) == pytest.approx(0.5, abs=0.04)
    assert np.mean(new["y"] - found.predicted_mean) == pytest.approx(0, abs=0.1)


def test_a_new_row_has_its_own_weight_and_variance_column():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"lab": ["a", "b"] * 300, "w": rng.uniform(1, 9, 600)})
    data["y"] = (
        rng.standard_normal(600) * np.where(data["lab"] == "a", 1, 5) / data["w"] ** 0.5
    )
    res = bd.wls("y ~ 1", data, weights="w").fit()
    post = res.robust_posterior(against="variance", variance="lab")
    new = pd.DataFrame({"lab": ["a", "b", "b"]})
    sds = post.get_prediction(new, weights=[1, 1, 4]).se_obs
    assert sds == pytest.approx([1, 5, 2.5], rel=0.1)
    with pytest.raises(ValueError, match="depends on 'lab', so the new rows need"):
        post.predict(pd.DataFrame({"w": [1]}))
    with pytest.raises(ValueError, match="level 'c' was not in the fitted data"):
        post.get_prediction(pd.DataFrame({"lab": ["c"]}))


@pytest.mark.study
def test_any_row_may_be_bad_and_a_row_with_a_gap_gives_nan():
    post = line().robust_posterior(
        contamination=0.2, kappa=10, against=["outlier", "variance"]
    )
    new = pd.DataFrame({"t": [6, np.nan]})
    good, either = (post.get_prediction(new, row=x) for x in ("good", "any"))
    assert either.se_obs[0] / good.se_obs[0] == pytest.approx(
        np.sqrt(20.8 / 1.1), rel=0.2
    )
    assert good.summary_frame().loc[1].isna().all()
    with pytest.raises(ValueError, match="steps applies only"):
        post.predict(new, steps=1)


def test_a_curve_beside_unequal_variances_is_as_sure_as_the_weighted_cubic():
    x = np.linspace(0, 1, 200)
    sd, noise = np.exp(4 * x - 4), np.random.default_rng(0).standard_normal(200)
    data = pd.DataFrame({"x": x, "y": x + 2 * x**2 + sd * noise})
    cubic = smf.wls("y ~ x + I(x**2) + I(x**3)", data, weights=sd**-2).fit()
    res, new = bd.ols("y ~ x", data).fit(), pd.DataFrame({"x": [0.1, 0.3, 0.5]})
    post = res.robust_posterior(against=["variance", "curvature"], variance="x")
    assert post.get_prediction(new).se_mean == pytest.approx(
        cubic.get_prediction(new).se_mean, rel=0.3
    )
    beyond = post.predict({"x": [1, 2, 11]})  # where only the straight fit goes on
    assert np.diff(beyond) == pytest.approx(
        post.params["x"] * np.array([1, 9]), rel=1e-4
    )


def test_a_far_forecast_has_the_series_skew_and_not_its_innovations():
    shocks = (np.random.default_rng(0).gamma(2, size=104_000) - 2) / np.sqrt(2)
    y = scenarios.series(len(shocks), 0.9, None, shocks)
    res = bd.ols("y ~ 1", pd.DataFrame({"y": y[:4000]})).fit()
    found = res.robust_posterior(against=["ar1", "skew"]).get_prediction(
        {"y": [0]}, steps=99
    )
    ends = found.conf_int(obs=True)[0] - found.predicted_mean
    assert ends == pytest.approx(np.quantile(y, [0.025, 0.975]), abs=0.2)


@pytest.mark.parametrize("as_text", [False, True])
def test_a_monday_is_one_step_after_a_friday_in_a_series_of_working_days(as_text):
    days = pd.bdate_range("2024-01-01", periods=42)
    data = scenarios.tuned("ar1", 42, 0).data.set_axis(
        days.astype(str) if as_text else days
    )
    post = bd.ols("y ~ x1", data[:40]).fit().robust_posterior(against="ar1")
    new = data[40 if as_text else 39 :]
    expected = post.predict(new, steps=[0, 1, 2][-len(new) :])
    assert post.predict(new).to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize("steps", [0.4, 1.5, 2.0])
def test_a_negative_phi_forecasts_from_the_last_row_at_any_lag(steps):
    """The sign of phi to a fractional power is that of the nearest whole power."""
    rng, y = np.random.default_rng(0), np.zeros(500)
    for t in range(1, 500):
        y[t] = -0.7 * y[t - 1] + rng.standard_normal()
    y[-2:] = 3, 3
    post = bd.OLS(y, np.ones(500)).fit().robust_posterior(against="ar1")
    new, mean = post.get_prediction([[1]], steps=steps), post.params.iloc[0]
    rho = abs(post.discrepancy.mean) ** steps * (-1) ** round(steps)
    assert new.predicted_mean == pytest.approx(mean + rho * (3 - mean), abs=0.03)
    assert new.se_obs == pytest.approx(y.std() * np.sqrt(1 - rho**2), rel=0.07)


def test_boxs_model_with_no_outliers_predicts_as_least_squares_at_any_number_of_rows():
    fit = smf.ols("dist ~ speed", real("datasets", "cars")).fit()
    new = pd.DataFrame({"speed": np.linspace(0, 30, 300)})
    ours = bd.diagnose(fit).robust_posterior(0).get_prediction(new)
    for obs in False, True:
        theirs = fit.get_prediction(new).conf_int(obs, 0.01)
        np.testing.assert_allclose(ours.conf_int(obs, 0.01), theirs, atol=0.05)


@pytest.mark.parametrize("seed", [0, 3])
def test_the_defaults_interval_for_a_mean_is_symmetric_and_as_wide_as_hc3s(seed):
    data = real("datasets", "swiss")
    formula = "Fertility ~ Agriculture + Education + Catholic"
    post = bd.ols(formula, data).fit().robust_posterior(rng=seed)
    hc3 = smf.ols(formula, data).fit(cov_type="HC3", use_t=True)
    limits = post.get_prediction().conf_int()
    np.testing.assert_allclose(limits.mean(axis=1), hc3.model.exog @ post.params)
    ratios = np.diff(limits) / np.diff(hc3.get_prediction().conf_int())
    assert np.all((ratios > 0.95) & (ratios < 1.3))


def test_new_rows_have_the_weights_of_the_column_that_the_fit_named():
    data = scenarios.tuned("ar1", 44, 0).data.assign(
        w=lambda x: 1000.0 * (1 + np.arange(len(x)) % 4)
    )
    post = bd.wls("y ~ x1", data, weights="w").fit().robust_posterior()
    new = data[:3].assign(w=[4000, 0, np.nan])
    given = post.get_prediction(new.drop(columns="w"), weights=[4000, 1, 1])
    np.testing.assert_allclose(post.get_prediction(new).se_obs, given.se_obs)
    assert given.se_obs[1] > 30 * given.se_obs[0]
    reversed_series = pd.Series([4000, 1, 1], new.index)[::-1]
    by_label = post.get_prediction(new, weights=reversed_series)
    np.testing.assert_allclose(by_label.se_obs, given.se_obs)
    unpickled = pickle.loads(pickle.dumps(post))
    found = unpickled.get_prediction(new.assign(Intercept=1.0))
    np.testing.assert_allclose(found.se_obs, given.se_obs)


@pytest.mark.parametrize("is_named", [True, False])
def test_new_rows_find_their_groups_among_the_fits_clusters(is_named):
    data = real("AER", "Fatalities").eval("rate = 10000 * fatal / pop")
    clusters = {"groups": "state" if is_named else data["state"]}
    fit = bd.ols("rate ~ beertax", data).fit(cov_type="cluster", cov_kwds=clusters)
    found = fit.robust_posterior().predict(data)
    mixed = smf.mixedlm("rate ~ beertax", data, groups="state").fit()
    assert np.std(found - mixed.fittedvalues) < 0.2 * np.std(fit.resid)


def test_a_level_that_a_random_walk_hides_does_not_widen_prediction_intervals():
    runs = real("datasets", "morley")
    post = bd.ols("Run ~ Speed + Expt", runs).fit().robust_posterior(rng=0)
    widths = np.diff(post.get_prediction(runs).conf_int(obs=True))
    assert widths.max() < 3 * np.ptp(runs["Run"])
