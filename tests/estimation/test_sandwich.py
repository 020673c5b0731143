"""Intervals for a fit with HC, clustered or HAC errors, against statsmodels' own."""

import numpy as np
import ordinary
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from problems import real
from scenarios import series
from scipy import stats

import boxdiag as bd

N = 600
UNITS, TIMES = np.divmod(np.arange(N), 15)
KINDS = {
    "cluster": ("cluster", {"groups": UNITS}, "clustered", 39),
    "two-way": ("cluster", {"groups": np.c_[UNITS, TIMES]}, "clustered", 14),
    "HAC": ("HAC", {"maxlags": 8}, "HAC", np.inf),
    "panel": ("hac-panel", {"groups": UNITS, "maxlags": 4}, "panel HAC", 39),
    "groupsum": ("hac-groupsum", {"time": TIMES, "maxlags": 2}, "Driscoll-Kraay", 14),
}


def dependent():
    """The errors and the regressor go together within units, times and stretches."""
    rng = np.random.default_rng(0)
    x, e = (series(N, 0.8, rng) + rng.standard_normal(15)[TIMES] / 2 for _ in "xe")
    return x + e, sm.add_constant(x)


def t_ratio(df):
    return stats.t.ppf(0.975, df) / stats.norm.ppf(0.975)


@pytest.mark.parametrize(("kind", "options", "name", "df"), KINDS.values(), ids=KINDS)
def test_the_default_is_at_least_as_wide_as_the_fits_own_sandwich(
    kind, options, name, df
):
    y, X = dependent()
    fit = sm.OLS(1.0 * (y > 0), X).fit(cov_type=kind, cov_kwds=options)
    post = bd.diagnose(fit).robust_posterior()
    least = fit.bse * t_ratio(df)
    assert np.all(
        (0.995 * least < post.bse) & (post.bse < 2 * np.fmax(least, fit.HC3_se))
    )
    assert f" {name}\n" in post.as_text()
    assert "classical model" not in post.as_text()


def test_sampled_influences_give_the_same_sandwich_and_every_summary_shares_it():
    """With normal errors, the posterior mean is nearly least squares."""
    y, X = dependent()
    fit = sm.OLS(y, X).fit(cov_type="cluster", cov_kwds={"groups": UNITS})
    post = bd.diagnose(fit).robust_posterior(against="curvature")
    assert post.bse.to_numpy() == pytest.approx(fit.bse * t_ratio(39), rel=0.05)
    assert "widened to match the clustered sandwich" in " ".join(post.summary().notes)
    sds = post.bse.to_numpy()
    assert np.ptp(post.conf_int().to_numpy(), axis=1) / 3.92 == pytest.approx(
        sds, rel=0.03
    )
    assert post.sample(4000).std()[:2].to_numpy() == pytest.approx(sds, rel=0.06)
    sum_sd = np.sqrt(post.cov_params().to_numpy().sum())
    assert np.ravel(post.t_test([1, 1]).sd) == pytest.approx(sum_sd, rel=0.01)
    new = post.get_prediction([[1, 1]]).summary_frame()
    assert new["mean_se"].item() == pytest.approx(sum_sd, rel=0.1)


def test_influences_under_heavy_tails_are_those_of_the_jackknife():
    """Leaving out each cluster in turn, from the t's maximum likelihood."""
    y, X = dependent()
    y = y + 3 * np.random.default_rng(1).standard_t(2, N) * (TIMES % 4 == 0)
    res = bd.OLS(y, X).fit(cov_type="cluster", cov_kwds={"groups": UNITS})
    post = res.robust_posterior(against="tails")
    df = post.diagnosis.loc["tails", "estimate"]

    def estimate(kept):
        weights = np.ones(kept.sum())
        for _ in range(40):
            root = np.sqrt(weights)
            beta = np.linalg.lstsq(X[kept] * root[:, None], y[kept] * root)[0]
            squares = (y - X @ beta)[kept] ** 2
            weights = (df + 1) / (df + squares / np.mean(weights * squares))
        return beta

    sds = np.sqrt(39) * np.std([estimate(unit != UNITS) for unit in range(40)], axis=0)
    assert post.bse.to_numpy() == pytest.approx(sds * t_ratio(39), rel=0.15)


def test_rows_with_no_weight_leave_the_clusters_too():
    y, X = dependent()
    y, kept = 1.0 * (y > 0), np.arange(N) % 7 > 0
    whole = sm.WLS(y, X, 1.0 * kept).fit(cov_type="cluster", cov_kwds={"groups": UNITS})
    part = sm.OLS(y[kept], X[kept]).fit(
        cov_type="cluster", cov_kwds={"groups": UNITS[kept]}
    )
    first, second = (bd.diagnose(x).robust_posterior().bse for x in (whole, part))
    assert first.to_numpy() == pytest.approx(second.to_numpy(), rel=1e-4)


def test_a_prior_keeps_its_share_of_the_sandwich():
    y, X = ordinary.binary(200, np.random.default_rng(0))[:2]
    res = bd.BayesLM(y, X, bd.Prior({"x1": (0.2, 0.01)})).fit()
    assert res.robust_posterior().bse["x1"] == pytest.approx(0.01, rel=0.03)


def test_a_variance_of_the_wrong_form_widens_the_model():
    """The variance follows a product of regressors, which no column of ours does."""
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 5000))
    X = np.c_[np.ones(5000), a + b, a - b]
    fit = sm.OLS(rng.standard_normal(5000) * np.exp(0.4 * np.abs(a)), X).fit()
    post = bd.diagnose(fit).robust_posterior(variance=np.arange(5000)).modelled
    narrow = bd.diagnose(fit).robust_posterior(against="tails")
    contrast = [0, 1, 1]
    assert post.t_test(contrast).sd > 1.1 * narrow.t_test(contrast).sd
    assert "vary more than this model predicts" in " ".join(post.summary().notes)


def test_clean_data_are_not_widened():
    case = ordinary.normal(5000, np.random.default_rng(0))
    classical = sm.OLS(case.y, case.X).fit().bse
    assert case.posterior().modelled.bse.to_numpy() == pytest.approx(
        classical, rel=0.01
    )


def test_a_long_skewed_series_keeps_the_sandwich_of_its_mean():
    y, X = ordinary.zeros(5000, np.random.default_rng(0))[:2]
    post = bd.OLS(y, X).fit().robust_posterior(order_by=np.arange(5000))
    assert post.method == "large-sample"
    fit = sm.OLS(y, X).fit()
    assert post.bse.to_numpy() == pytest.approx(
        np.maximum(fit.HC3_se, fit.bse), rel=0.15
    )


def test_a_lagged_response_does_not_pass_its_persistence_to_the_errors():
    data = real("ggplot2", "economics").assign(lag=lambda x: x["unemploy"].shift())
    model = bd.ols("unemploy ~ lag + psavert", data)
    hac = model.fit(cov_type="HAC", cov_kwds={"maxlags": 36})
    ratios = model.fit().robust_posterior().std_err / hac.bse
    assert np.all((ratios > 0.8) & (ratios < 3))  # HAC is too narrow near a unit root


@pytest.mark.parametrize("name", ["sunspot.year", "LakeHuron", "Nile"])
def test_an_autoregression_keeps_its_least_squares_estimates_and_forecasts(name):
    data = real("datasets", name).assign(lag=lambda x: x["value"].shift())
    past, new = data[:-1], data[-1:]
    plain = smf.ols("value ~ lag", past).fit(cov_type="HC3")
    post = bd.ols("value ~ lag", past).fit().robust_posterior(order_by="time", rng=0)
    assert np.max(np.abs(post.params - plain.params) / plain.bse) < 0.3
    assert 0.95 < post.bse["lag"] / plain.bse["lag"] < 2
    gap = post.predict(new).item() - plain.predict(new).item()
    assert abs(gap) < 0.1 * plain.resid.std()


@pytest.mark.parametrize(
    ("package", "name", "formula", "key"),
    [
        ("MASS", "GAGurine", "GAG ~ Age", "Age"),
        ("ISLR", "Auto", "mpg ~ horsepower", "-horsepower"),
        ("AER", "CPS1988", "np.log(wage) ~ experience + education", "experience"),
    ],
)
def test_sorting_by_a_regressor_does_not_make_a_series(package, name, formula, key):
    data = real(package, name).sample(frac=1, random_state=0)
    data = data.iloc[np.argsort(data.eval(key), kind="stable")]
    post = bd.ols(formula, data).fit().robust_posterior(rng=0)
    assert_allclose(post.bse, smf.ols(formula, data).fit().HC3_se, rtol=0.1)


def test_a_short_series_at_uneven_times_is_still_a_series():
    def covers(rng):
        X = sm.add_constant(rng.exponential(size=40).cumsum())
        fit = bd.OLS(series(40, 0.8, rng), X).fit()
        return fit.robust_posterior(trusted="all", rng=0).t_test([0, 1]).pvalue > 0.05

    assert np.mean([*map(covers, np.random.default_rng(0).spawn(40))]) > 0.8


def test_a_seasonal_lag_leaves_the_forecasts_their_autoregression():
    data = real("datasets", "AirPassengers").assign(y=lambda x: np.log(x["value"]))
    data = data.assign(lag=data["y"].shift(12), t=range(144))
    post = bd.ols("y ~ lag", data[:-1]).fit().robust_posterior(order_by="t", rng=0)
    plain = smf.ols("y ~ lag", data[:-1]).fit()
    assert post.get_prediction(data[-1:]).se_obs.item() < 0.8 * np.sqrt(plain.scale)


@pytest.mark.parametrize("coded", [[], [10, 20, 30]])
def test_a_note_says_if_the_outliers_change_a_conclusion(coded):
    data = real("Ecdat", "MedExp").copy()
    data.loc[coded, "age"] = 999999
    fit = bd.ols("med ~ lc + age + sex + ndisease", data).fit()
    assert fit.get_robustcov_results("HC3").pvalues[1] > 0.5
    post = fit.robust_posterior(rng=0)
    assert post.conf_int().loc["sex[T.male]", 1] < 0
    assert "conclusion at the 5% level for sex[T.male]" in " ".join(str(post).split())


def test_joint_tests_are_chi_square_if_the_scale_is_known():
    rng = np.random.default_rng(0)
    X = sm.add_constant(rng.standard_normal((30, 2)))
    fit = bd.WLS(rng.standard_normal(30) + X[:, 1] / 2, X).fit(cov_type="fixed scale")
    found = fit.robust_posterior(trusted="all").f_test(np.eye(3)[1:])
    expected = fit.wald_test(np.eye(3)[1:], use_f=False, scalar=True)
    assert found.pvalue == pytest.approx(expected.pvalue, rel=1e-5)
