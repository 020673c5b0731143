"""The default's intervals, against dense algebra and on placebo treatments."""

import numpy as np
import pandas as pd
import placebos
import pytest
import statsmodels.api as sm
from problems import real
from scenarios import series
from scipy import linalg, signal, stats
from studies import sized

import boxdiag as bd


def half_widths(post):
    return np.ptp(post.conf_int().to_numpy(), axis=1) / 2


def cr2(y, X, codes):
    """Bell and McCaffrey's standard errors and df, from n by n matrices."""
    bread = np.linalg.inv(X.T @ X)
    rest, scores = np.eye(len(y)) - X @ bread @ X.T, []
    for rows in (codes == code for code in np.unique(codes)):
        values, axes = np.linalg.eigh(rest[np.ix_(rows, rows)])
        root = axes * np.where(values > 1e-9, values.clip(1e-9) ** -0.5, 0) @ axes.T
        scores.append(rest[:, rows] @ root @ X[rows] @ bread)
    scores = np.transpose(scores, (2, 0, 1))
    covs = scores @ scores.mT
    df = np.trace(covs, axis1=1, axis2=2) ** 2 / np.sum(covs**2, axis=(1, 2))
    return np.linalg.norm(scores @ y, axis=1), df


def test_a_beer_tax_has_clubsandwichs_interval():
    data = real("AER", "Fatalities").eval("rate = 1e4 * fatal / pop")
    res = bd.ols("rate ~ beertax + state + C(year)", data).fit()
    post = res.robust_posterior(groups="state", trusted="all")
    assert post.params["beertax"] == pytest.approx(-0.640, abs=5e-4)
    assert half_widths(post)[-1] == pytest.approx(
        0.375 * stats.t.ppf(0.975, 7.4), 0.005
    )


@pytest.mark.parametrize("seed", range(4))
def test_uneven_clusters_are_never_narrower_than_cr2(seed):
    rng = np.random.default_rng(seed)
    codes = rng.permutation(np.arange(8).repeat([3, 5, 5, 8, 10, 15, 24, 50]))
    x = rng.standard_normal(120) * np.where(codes == 7, 4, 1)
    X = np.c_[np.ones(120), x, codes < 2]
    y = rng.standard_normal(8)[codes] * (1 + x) + rng.standard_normal(120)
    post = bd.OLS(y, X).fit().robust_posterior(groups=codes, trusted="all")
    errors, df = cr2(y, X, codes)
    ratios = half_widths(post) / (errors * stats.t.ppf(0.975, df))
    assert ratios.min() == pytest.approx(1, abs=1e-4)
    assert np.all(post.std_err > errors * (1 - 1e-9))


def test_one_treated_cluster_gets_the_t_test_of_the_clusters_means():
    rng, codes = np.random.default_rng(0), np.arange(240) // 20
    y = rng.standard_normal(12)[codes] + rng.standard_normal(240)
    means = y.reshape(12, 20).mean(axis=1)
    expected = stats.ttest_ind(means[:1], means[1:])
    res = bd.OLS(y, sm.add_constant(1.0 * (codes == 0))).fit()
    post = res.robust_posterior(groups=codes, trusted="all")
    ends = expected.confidence_interval()
    assert half_widths(post)[1] == pytest.approx(np.ptp(ends) / 2, rel=0.06)


def test_a_fits_clusters_count_as_groups():
    rng, codes = np.random.default_rng(0), np.arange(240) // 20
    x, y = rng.standard_normal((2, 12))[:, codes] + rng.standard_normal((2, 240))
    model = bd.OLS(y, sm.add_constant(x))
    res = model.fit(cov_type="cluster", cov_kwds={"groups": codes})
    own, told = res.robust_posterior(), model.fit().robust_posterior(groups=codes)
    pd.testing.assert_series_equal(own.diagnosis["prob"], told.diagnosis["prob"])
    assert own.bse.to_numpy() == pytest.approx(told.bse.to_numpy(), rel=0.02)
    assert res.robust_posterior(against="cluster").diagnosis.loc["cluster", "prob"] == 1


def test_a_series_is_whitened_as_the_exact_posterior_is():
    rng = np.random.default_rng(0)
    x, e = series(150, 0.8, rng), series(150, 0.8, rng)
    X, t, kept = sm.add_constant(x), np.arange(150), np.arange(150) % 30 != 7
    exact = bd.OLS((x + e)[kept], X[kept]).fit()
    exact = exact.robust_posterior(against="ar1", order_by=t[kept])
    post = bd.OLS(x + e + 40 * ~kept, X).fit().robust_posterior(order_by=t)
    assert np.array_equal(post.prob_bad < 0.5, kept)
    assert np.max(np.abs(post.params - exact.params) / exact.bse) < 0.03
    assert 0.99 < post.bse["x1"] / exact.bse["x1"] < 1.2


def test_untold_neighbours_widen_the_intervals_and_move_no_estimate():
    rng = np.random.default_rng(0)
    x, e = series(1500, 0.7, rng), series(1500, 0.7, rng)
    X, order = sm.add_constant(x), rng.permutation(1500)
    res = bd.OLS(x + e, X).fit()
    post = res.robust_posterior(trusted="all")
    solver = np.linalg.pinv(X)
    exact = np.sqrt(
        np.diag(solver @ linalg.toeplitz(0.7 ** np.arange(1500)) @ solver.T)
    )
    assert post.params.to_numpy() == pytest.approx(res.params)
    assert post.std_err.to_numpy() == pytest.approx(exact, rel=0.15)
    for rows in order, np.argsort(x + e):
        own = bd.OLS((x + e)[rows], X[rows]).fit().robust_posterior(trusted="all")
        assert own.std_err.to_numpy() == pytest.approx(res.HC3_se, rel=1e-3)


def test_every_summary_has_the_same_degrees_of_freedom():
    rng, codes = np.random.default_rng(0), np.arange(120) // 20
    y = rng.standard_normal(6)[codes] + rng.standard_normal(120)
    X = np.c_[np.ones(120), codes % 2, rng.standard_normal(120)]
    post = bd.OLS(y, X).fit().robust_posterior(groups=codes)
    ends, test = post.conf_int().to_numpy(), post.t_test(np.eye(3))
    assert post.df.max() < 4.01
    assert "df" in post.as_text().split()
    assert test.conf_int() == pytest.approx(ends)
    assert test.sd == pytest.approx(post.bse.to_numpy())
    assert half_widths(post) == pytest.approx(1.96 * post.bse.to_numpy(), rel=1e-4)
    assert post.t_test((np.eye(3), ends[:, 0])).pvalue == pytest.approx([0.05] * 3)
    assert post.f_test([0, 1, 0]).pvalue == pytest.approx(test.pvalue[1])
    drawn = post.sample(40_000).iloc[:, :3].quantile([0.025, 0.975]).diff().iloc[1] / 2
    assert drawn.to_numpy() == pytest.approx(half_widths(post), rel=0.05)
    arm = np.ptp(post.t_test([1, 1, 0]).conf_int())
    predicted = np.ptp(post.get_prediction([[1, 1, 0]]).conf_int())
    assert predicted == pytest.approx(arm, rel=0.15)


@pytest.mark.study
@pytest.mark.parametrize("groups", [None, np.arange(120) // 10])
def test_joint_tests_hold_their_level_and_have_power(groups):
    rng, count, pvalues = np.random.default_rng(0), sized(400, 20), []
    for _ in range(count):
        X = sm.add_constant(rng.standard_normal((120, 3)))
        y = rng.standard_normal(120) * np.exp(X[:, 1] / 2)
        if groups is not None:
            y += rng.normal(0, 0.3, 12)[groups] * X[:, 2]
        post = bd.OLS(y, X).fit().robust_posterior(groups=groups)
        pvalues.append([post.f_test((np.eye(4)[1:], [q] * 3)).pvalue for q in (0, 0.4)])
    size, power = np.mean(np.less(pvalues, 0.05), axis=0)
    print(f"\nfalse alarms {size:.1%}, power {power:.0%}")
    assert size < 0.05 + 2 * np.sqrt(0.05 / count)
    assert power > 0.7


@pytest.mark.study
@pytest.mark.filterwarnings("default::boxdiag.BoxdiagWarning")
@pytest.mark.parametrize(
    ("make", "setting"), sized(placebos.DESIGNS, placebos.DESIGNS[:1])
)
def test_placebo_treatments_are_covered(make, setting):
    count = sized(30 if make is placebos.panel else 150, 20)
    found = placebos.measure(make, setting, count, 1)
    print(f"\n{make.__name__}, {setting}:", pd.Series(found).round(3).to_dict())
    assert found["coverage"] >= 0.92 - 2 * np.sqrt(0.92 * 0.08 / count)


@pytest.mark.parametrize(
    ("package", "name", "formula"),
    [
        ("AER", "CASchools", "read ~ income + english"),
        ("wooldridge", "mroz", "hours ~ educ + kidslt6 + age"),
    ],
)
def test_a_file_nearly_sorted_by_its_response_is_no_series(package, name, formula):
    res = bd.ols(formula, real(package, name)).fit()
    assert res.robust_posterior().bse.to_numpy() == pytest.approx(res.HC3_se, rel=0.05)


@pytest.mark.parametrize(
    ("package", "name", "formula"),
    [
        ("medicaldata", "strep_tb", "rad_num ~ arm"),
        ("medicaldata", "licorice_gargle", "pacu30min_throatPain ~ treat"),
        ("AER", "DoctorVisits", "visits ~ gender + age + illness + reduced"),
        ("openintro", "mlbbat10", "at_bat ~ hit"),
    ],
)
def test_trials_and_surveys_as_they_are_sorted_are_no_series(package, name, formula):
    res = bd.ols(formula, real(package, name)).fit()
    post = res.robust_posterior(trusted="all")
    assert post.std_err.to_numpy() == pytest.approx(res.HC3_se, rel=0.03)
    assert "treat the rows as independent" in " ".join(str(post).split())


@pytest.mark.parametrize(
    ("package", "name", "formula", "options"),
    [
        ("datasets", "Seatbelts", "front ~ law", {"maxlags": 6}),
        ("nlme", "MathAchieve", "MathAch ~ MEANSES", {"maxlags": 50}),
        ("AER", "USMacroG", "I(1.0 * (unemp > 6)) ~ tbill", {"maxlags": 12}),
        ("AER", "USMacroG", "I(1.0 * (unemp > 6)) ~ inflation", {"maxlags": 12}),
        ("wooldridge", "wagepan", "union ~ black", {"maxlags": 8}),
        ("wooldridge", "traffic2", "ltotacc ~ beltlaw", {"maxlags": 12}),
    ],
)
def test_real_series_and_clusters_need_no_order(package, name, formula, options):
    model = bd.ols(formula, real(package, name))
    hac, plain = model.fit(cov_type="HAC", cov_kwds=options), model.fit()
    assert hac.bse.iloc[1] > 1.3 * plain.HC3_se.iloc[1]
    assert plain.robust_posterior(trusted="all").bse.iloc[1] > 0.9 * hac.bse.iloc[1]


@pytest.mark.parametrize("phi", [0.9, 1])
def test_a_growing_series_is_not_explained_by_an_unrelated_one(phi):
    rng, gdp = np.random.default_rng(0), np.log(real("AER", "USMacroG")["gdp"])
    placebos = (signal.lfilter([1], [1, -phi], x) for x in rng.normal(size=(20, 204)))
    posts = (bd.OLS(gdp, sm.add_constant(x)).fit().robust_posterior() for x in placebos)
    assert sum(post.conf_int().iloc[1].prod() < 0 for post in posts) >= 17


@pytest.mark.parametrize("weights", ["one", "gdp"])
def test_a_trend_is_not_taken_as_omitted_because_of_gaps_or_weights(weights):
    data = real("AER", "USMacroG").assign(t=range(204), one=1)
    data["y"] = np.log(data["population"]).mask(data["t"].between(30, 89))
    for formula, is_omitted in ("y ~ t", False), ("y ~ unemp", True):
        post = bd.wls(formula, data, weights=weights).fit().robust_posterior(rng=0)
        assert ("the formula omits" in " ".join(str(post).split())) == is_omitted


def test_a_smooth_series_mean_has_an_interval_within_its_range():
    data = real("AER", "USMacroG")
    post = bd.ols("unemp ~ 1", data).fit().robust_posterior(rng=0)
    lower, upper = post.conf_int().iloc[0]
    assert data["unemp"].min() < lower < upper < data["unemp"].max()


def test_a_caution_says_how_much_an_assumed_order_widens_the_intervals():
    res = bd.ols("Days ~ Eth + Sex + Age", real("MASS", "quine")).fit()
    post = res.robust_posterior(trusted="all")
    ratio = (post.bse / res.HC3_se).iloc[1:].max()
    assert f"up to {ratio:.0f} times as wide" in " ".join(str(post).split())


def test_a_note_names_a_valid_row_that_decides_a_slope():
    data, formula = real("MASS", "birthwt").copy(), "bwt ~ lwt + smoke"
    assert "depends largely" not in str(bd.ols(formula, data).fit().robust_posterior())
    slope = bd.ols(formula, data.drop(50)).fit().params["lwt"]
    data.loc[50, "lwt"] = 700  # too near the others to be called mistyped
    text = " ".join(str(bd.ols(formula, data).fit().robust_posterior(rng=0)).split())
    assert "lwt depends largely on row 50" in text
    assert f"would be about {slope:.2f}" in text


def test_a_note_explains_a_slope_that_gls_reverses():
    names = {"def": "deficit", "inf": "inflation"}
    data = real("wooldridge", "intdef").rename(columns=names)
    fit = bd.ols("i3 ~ inflation + deficit", data).fit()
    post = fit.robust_posterior(order_by="year", rng=0)
    assert post.params["deficit"] < 0 < fit.params["deficit"]
    assert "GLS moves the coefficient of deficit" in " ".join(str(post).split())


@pytest.mark.parametrize("interface", ["formula", "absorb", "arrays"])
def test_a_stacked_panel_of_few_units_is_clustered_by_them(interface):
    data = real("plm", "Grunfeld")
    formula = "np.log(inv) ~ np.log(value) + np.log(capital)"
    model = bd.ols(f"{formula} + C(firm)", data)
    se, _ = cr2(model.endog, model.exog, data["firm"].to_numpy())
    if interface == "absorb":
        model = bd.ols(formula, data, absorb="firm")
    elif interface == "arrays":
        model = bd.OLS(model.endog, model.exog)
    post = model.fit().robust_posterior(trusted="all")
    assert "(10 clusters)" in " ".join(str(post).split())
    assert (post.std_err[-2:] / se[-2:]).between(0.99, 1.5).all()
    assert post.bse.max() < 1.5  # read as one series, a firm's effect has an SD of 4


def test_a_stacked_panel_needs_no_regressor_to_be_recognised():
    data = real("plm", "Produc")[: 12 * 17]
    fit = bd.ols("unemp ~ C(state) + C(year)", data).fit()
    found, expected = fit.robust_posterior(), fit.robust_posterior(groups="state")
    assert found.bse.to_numpy() == pytest.approx(expected.bse, rel=0.1)


@pytest.mark.parametrize("seasons", ["", " + C(month)", " + month"])
def test_the_years_of_one_series_are_no_panel(seasons):
    data = real("datasets", "AirPassengers")
    data = data.assign(year=data.index // 12, month=data.index % 12)
    post = bd.ols(f"np.log(value) ~ C(year){seasons}", data).fit().robust_posterior()
    assert "long-run covariance" in " ".join(str(post).split())


def test_a_few_outliers_do_not_make_a_long_table_a_random_walk():
    data = real("COUNT", "rwm5yr")
    model = bd.ols("docvis ~ age + female", data)
    by_person = model.fit(cov_type="cluster", cov_kwds={"groups": data["id"]})
    ratios = model.fit().robust_posterior().bse / by_person.bse
    assert ratios.between(0.7, 1.3).all()


def test_a_tight_prior_keeps_its_degrees_of_freedom_among_few_clusters():
    cars, prior = real("datasets", "mtcars"), bd.Prior({"wt": (-3, 0.1)})
    res = bd.bayes_lm("mpg ~ wt + hp", cars, prior=prior).fit()
    assert res.robust_posterior(groups="cyl").bse["wt"] == pytest.approx(0.1, rel=0.15)
