"""Marginal effects and means, against emmeans and against dense computations."""

import json
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from data.emmeans import ANSWERS, CASES, SLOPES
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from problems import real
from scipy import stats
from studies import assert_rates, sized

import boxdiag as bd

WAGES = "np.log(wage) ~ gender * education + bs(experience, df=4) + occupation"


@cache
def wages():
    return real("AER", "CPS1985")


def both(result):
    return np.array([result.params, result.bse])


@pytest.mark.parametrize("name", CASES)
def test_equal_weights_are_emmeans(name):
    case = CASES[name]
    res = case.fit()
    method = res.marginal_effects if name in SLOPES else res.marginal_means
    found = method(case.variable, by=case.by, weights="equal")
    assert_allclose(both(found), json.loads(ANSWERS.read_text())[name], 1e-5)


@pytest.mark.parametrize("name", CASES)
def test_observed_weights_average_statsmodels_rows(name):
    case = CASES[name]
    res, x = case.fit(), case.variable
    data = case.data().loc[res.resid.index]

    def design(values):
        return sm_design(res, data.assign(**{x: values}))

    if name in SLOPES:
        rows = [(design(data[x] + 1e-4) - design(data[x] - 1e-4)) / 2e-4]
    else:
        first, *others = map(design, sorted(data[x].unique()))
        rows = [other - first for other in others]
    groups = data[case.by] if case.by else 0 * data.index
    test = res.t_test(np.vstack([x.groupby(groups).mean() for x in rows]))
    found = res.marginal_effects(x, by=case.by)
    assert_allclose(both(found), [test.effect, test.sd.ravel()], 1e-5)
    assert_allclose(found.conf_int(), test.conf_int(), 1e-4)
    assert_allclose(found.pvalues, test.pvalue.ravel(), 1e-2, 1e-12)


def sm_design(res, data):
    """The design, as statsmodels' predictions with each coefficient alone."""
    plain = smf.ols(res.model.formula, res.model.data.frame).fit()
    plain._results.params = np.eye(len(plain.params))
    return pd.DataFrame(np.asarray(plain.predict(data)), data.index)


def test_pairs_are_those_of_emmeans():
    means = CASES["warpbreaks"].fit().marginal_means("tension", weights="equal")
    assert means.params.round(1).to_dict() == {"H": 21.7, "L": 38.6, "M": 26.4}
    pairs = means.pairwise("bonferroni").summary_frame().loc["L - H"]
    assert (pairs["coef"], pairs["sd"]) == pytest.approx((16.94, 3.68), abs=0.005)
    assert pairs["pvalue-bonferroni"] == pytest.approx(
        6 * stats.t.sf(16.944 / 3.679, 43), 1e-2
    )


def test_a_splines_slope_and_the_reference_level(engine):
    data = wages().assign(
        gender=lambda x: pd.Categorical(x["gender"], ["male", "female"])
    )
    res = bd.ols(WAGES, data).fit()
    x = data["experience"]
    high, low = (x + 1e-5).clip(upper=x.max()), (x - 1e-5).clip(x.min())
    rises = res.predict(data.assign(experience=high)) - res.predict(
        data.assign(experience=low)
    )
    assert_allclose(
        res.marginal_effects("experience").params, np.mean(rises / (high - low)), 1e-5
    )
    assert res.marginal_effects("gender").params.index == ["gender: female - male"]
    at = res.marginal_effects("education", at={"gender": ["male", "female"]})
    assert at.params["education", "male"] == pytest.approx(res.params["education"])


TRANSFORMS = {
    "np.log(wage)": np.exp,
    "np.log10(wage + 1)": lambda z: 10**z - 1,
    "np.sqrt(wage)": lambda z: z.clip(0) ** 2,
    "I(100 * wage ** -0.25)": lambda z: (z / 100) ** -4,
    "np.log(wage / (50 - wage))": lambda z: 50 / (1 + np.exp(-z)),
}


@pytest.mark.parametrize("response", TRANSFORMS)
def test_the_response_scale_is_duans_smearing(response):
    res = bd.ols(f"{response} ~ gender * education", data := wages()).fit()

    def smeared(rows):
        return TRANSFORMS[response](
            np.add.outer([*res.predict(rows)], [*res.resid])
        ).mean(axis=1)

    expected = [smeared(data.assign(gender=x)).mean() for x in ("female", "male")]
    assert_allclose(
        res.marginal_means("gender", scale="response").params, expected, 1e-5
    )
    above, below = (
        smeared(data.assign(education=data["education"] + h)) for h in (1e-3, -1e-3)
    )
    slope = res.marginal_effects("education", scale="response")
    assert_allclose(slope.params, np.mean(above - below) / 2e-3, 1e-4)
    found = res.get_prediction(data[:3], scale="response")
    assert_allclose(found.predicted_mean, smeared(data[:3]), 1e-5)


def test_its_standard_errors_are_the_bootstraps():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.standard_normal(300)})
    data["y"] = np.exp(data["x"] / 2 + rng.gamma(4, 0.2, 300))
    res = bd.ols("np.log(y) ~ x", data).fit()
    logs = res.fittedvalues.to_numpy() + rng.choice(res.resid, (4000, 300))
    coefs = np.polyfit(data["x"], logs.T, 1)
    smearing = np.exp(logs - np.outer(coefs[0], data["x"])).mean(axis=1)
    means = np.exp(np.outer(coefs[0], [0, 2])) * smearing[:, None]
    found = res.marginal_means("x", at={"x": [0, 2]}, scale="response")
    assert_allclose(found.bse, means.std(axis=0), 0.04)
    assert_allclose(
        res.get_prediction({"x": [0, 2]}, scale="response").se_mean, found.bse, 0.01
    )


@pytest.mark.parametrize("scale", ["fitted", "response"])
@pytest.mark.parametrize("weights", ["observed", "equal"])
def test_absorbed_effects_are_as_dummies(scale, weights):
    formula, options = (
        "np.sqrt(wage) ~ gender * education",
        {"scale": scale, "weights": weights},
    )
    ours = bd.wls(
        formula, wages(), weights="age", absorb=["occupation", "region"]
    ).fit()
    theirs = bd.wls(f"{formula} + occupation + region", wages(), weights="age").fit()
    for method, name in (
        ("means", "gender"),
        ("effects", "education"),
        ("means", "region"),
    ):
        found = (
            getattr(x, f"marginal_{method}")(name, **options) for x in (ours, theirs)
        )
        assert_allclose(*map(both, found), 1e-6)


def test_other_packages_fits():
    pf, formula = pytest.importorskip("pyfixest"), "wage ~ gender * np.log(age)"
    expected = both(
        bd.ols(f"{formula} + sector", wages()).fit().marginal_effects("age")
    )
    fits = (
        smf.ols(f"{formula} + sector", wages()).fit(),
        pf.feols(f"{formula} | sector", wages(), "iid"),
    )
    for fit in fits:
        assert_allclose(both(bd.diagnose(fit).marginal_effects("age")), expected, 1e-5)


def test_a_linear_posterior_gives_its_own_contrast():
    res = bd.ols("wage ~ gender * center(education)", wages()).fit()
    bayes = bd.bayes_lm(res.model.formula, wages()).fit()
    for post in (
        res.robust_posterior(),
        res.robust_posterior(0.01, 5),
        res.ridge_compatibility(),
        bayes,
    ):
        found = post.marginal_effects("gender")
        assert_allclose(
            both(found).ravel(), [post.params.iloc[1], post.bse.iloc[1]], 0.01
        )
        assert_allclose(found.conf_int().iloc[0], post.conf_int().iloc[1], 0.02)


def test_a_power_is_averaged_over_as_by_slow_simulation():
    data, rng = bd.datasets.load("wool"), np.random.default_rng(0)
    res, y = bd.ols("cycles ~ x1 + x2 + x3", data).fit(), data["cycles"].to_numpy()
    X, powers = res.model.exog, np.linspace(-0.301, 0.2, 200)
    z = stats.boxcox(y / stats.gmean(y), powers[:, None])
    coefs, squares = np.linalg.lstsq(X, z.T)[:2]
    chosen = rng.choice(200, 4000, p=squares**-11.5 / np.sum(squares**-11.5))
    sigma = np.sqrt(squares[chosen] / rng.chisquare(23, 4000))
    noise = rng.multivariate_normal(np.zeros(4), np.linalg.inv(X.T @ X), 4000)
    coefs = coefs.T[chosen] + sigma[:, None] * noise
    rows = X[data["x1"] == 1]
    errors = sigma[:, None, None] * stats.norm.ppf(np.arange(0.5, 200) / 200)
    power = powers[chosen, None, None]
    values = (1 + power * ((coefs @ rows.T)[..., None] + errors)) ** (1 / power)
    means = stats.gmean(y) * values.mean(axis=(1, 2))
    found = (
        res.robust_posterior(against="boxcox")
        .marginal_means("x1")
        .summary_frame()
        .loc[1]
    )
    expected = [means.mean(), means.std(), *np.quantile(means, [0.025, 0.975])]
    assert_allclose(found, expected, atol=0.2 * means.std())


def test_a_posteriors_curve_shows_in_its_effects():
    x, e = np.random.default_rng(0).uniform(-2, 2, (2, 600))
    res = bd.ols("y ~ x", pd.DataFrame({"x": x, "y": x**2 + e})).fit()
    found = res.robust_posterior(against="curvature").marginal_effects(
        "x", at={"x": [-1, 1]}
    )
    exact = bd.ols("y ~ x + I(x**2) + I(x**3)", res.model.data.frame).fit()
    expected = exact.marginal_effects("x", at={"x": [-1, 1]})
    assert_allclose(both(found), both(expected), atol=0.15 * expected.bse.min())


def test_a_robust_mean_leaves_out_a_gross_error():
    data = wages()[:150].assign(typo=lambda x: x["wage"].mask(x.index == 3, 1e9))
    clean = bd.ols("np.log(wage) ~ gender", data.drop(3)).fit()
    post = bd.ols("np.log(typo) ~ gender", data).fit().robust_posterior()
    found, expected = (
        x.marginal_means("gender", scale="response") for x in (post, clean)
    )
    assert_allclose(found.params, expected.params, 0.03)
    new = post.get_prediction({"gender": ["female", "male"]}, scale="response")
    assert_allclose(new.predicted_mean, expected.params, 0.05)
    logs = post.get_prediction({"gender": ["female", "male"]}).conf_int(obs=True)
    assert_allclose(new.conf_int(obs=True), np.exp(logs), 0.01)


@given(st.integers(-8, 8), st.floats(-1e3, 1e3), st.integers(0, 99))
def test_units_coding_and_row_order_change_nothing(exponent, origin, seed):
    data, unit = wages()[:150], 10.0**exponent
    before = bd.ols("np.log(wage) ~ gender * age + I(age ** 2)", data).fit()
    data = data.assign(age=unit * (data["age"] + origin)).sample(
        frac=1, random_state=seed
    )
    after = bd.ols(
        "np.log(wage) ~ 0 + C(gender, Sum) / center(age) + I(center(age) ** 2)", data
    ).fit()
    for name, factor in ("age", unit), ("gender", 1):
        found = (x.marginal_effects(name, scale="response") for x in (before, after))
        assert_allclose(both(next(found)), factor * both(next(found)), 1e-4)


def test_an_empty_cell_is_not_estimated():
    data = real("datasets", "warpbreaks").query("wool == 'B' or tension != 'H'")
    with pytest.warns(bd.BoxdiagWarning):
        res = bd.ols("breaks ~ wool * tension", data).fit()
    means = res.marginal_means("tension")
    assert means.params.isna().to_dict() == {"H": True, "L": False, "M": False}
    assert "cannot estimate these: tension = H" in means.notes[0]
    with pytest.raises(ValueError, match="cannot estimate this for wool"):
        res.marginal_effects("wool")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("wage ~ educ", {"variable": "Edu"}, "Did you mean 'educ'"),
        ("wage ~ educ", {"at": {"educ": "a"}}, "must hold numbers"),
        ("wage ~ educ + gender", {"at": {"gender": "x"}}, "female and male"),
        ("wage ~ educ", {"by": "wage", "at": {"educ": range(9)}}, "limit is 1,000"),
        ("wage ~ educ", {"weights": "cells"}, "'observed'"),
        ("wage ~ np.log(educ)", {"at": {"educ": -1}}, "no finite"),
        ("wage ~ I(educ - educ.mean())", {}, "depends on the other rows"),
        ("wage ~ I(1.0 * (educ > 12))", {}, "jumps"),
        ("wage ~ np.sqrt(educ - 2)", {}, "no finite slope"),
        ("np.sin(wage) ~ educ", {"scale": "response"}, "cannot undo"),
        ("I((wage - 9) ** 2) ~ educ", {"scale": "response"}, "cannot undo"),
    ],
)
def test_bad_requests_are_refused(formula, options, message):
    res = bd.ols(formula, wages().rename(columns={"education": "educ"})).fit()
    with pytest.raises(ValueError, match=message):
        res.marginal_effects(**{"variable": "educ"} | options)


def test_arrays_have_no_variables():
    res = bd.OLS(wages()["wage"], wages()[["age"]]).fit()
    with pytest.raises(ValueError, match="needs the fit's formula"):
        res.marginal_effects("age")


def test_results_compare_plot_pickle_and_keep_names_as_text():
    name, data = "<b>$x_", wages().rename(columns={"gender": "<b>$x_"})
    before = data.copy()
    fits = {
        x: bd.ols(f'{x} ~ Q("{name}") * age', data).fit()
        for x in ("wage", "np.log(wage)")
    }
    effects = {k: x.marginal_effects(name, scale="response") for k, x in fits.items()}
    table = bd.compare(effects)
    assert table.params.shape == (1, 2)
    assert "compare them with care" not in table.as_text()
    means = pickle.loads(pickle.dumps(fits["wage"].marginal_means(name)))
    assert_allclose(means.pairwise().params, effects["wage"].params)
    curves = fits["wage"].marginal_means("age", by=name)
    for result in table, means, curves, *effects.values():
        assert "<b>$" not in result.as_html()
        result.plot().canvas.draw()
    pd.testing.assert_frame_equal(data, before)


def trial(rng, errors, n=150):
    """Log costs are linear. Also return the average effect on the costs themselves."""
    data = pd.DataFrame({"treat": np.arange(n) % 2, "x": rng.standard_normal(n)})
    e, mean = errors(rng, n)
    data["y"] = np.exp(1 + 0.3 * data["treat"] + 0.4 * data["x"] + e)
    return data, np.expm1(0.3) * mean * np.exp(1 + 0.4 * data["x"]).mean()


def normal(rng, n):
    return rng.normal(0, 0.5, n), np.exp(0.125)


def skewed(rng, n):
    return 0.3 * rng.exponential(size=n), 1 / 0.7


def with_outliers(rng, n):
    e, mean = normal(rng, n)
    return e + 5 * (rng.random(n) < 0.03), mean


LOGS, RAW = "np.log(y) ~ treat * x", "y ~ treat + x"
COVERED = {
    "a fit of the logs, with skewed errors": (skewed, LOGS, None),
    "the default, with outliers": (with_outliers, LOGS, {}),
    "a learnt power": (normal, RAW, {"against": "boxcox"}),
    "a power and outliers": (with_outliers, RAW, {"against": ["boxcox", "outlier"]}),
}


@pytest.mark.study
@pytest.mark.parametrize("name", COVERED)
def test_intervals_cover(name):
    (errors, formula, options), count = COVERED[name], sized(400, 8)
    rng, covered = np.random.default_rng(1), []
    for _ in range(count):
        data, truth = trial(rng, errors)
        res = bd.ols(formula, data).fit()
        res = res if options is None else res.robust_posterior(**options)
        low, high = res.marginal_effects("treat", scale="response").conf_int().iloc[0]
        covered.append(low < truth < high)
    print(f"\n| {name} | {np.mean(covered):.1%} |")
    assert_rates(np.mean(covered), 0.92, 0.97, count)


@pytest.mark.study
def test_predictions_cover_with_skewed_errors():
    count, rng, covered = sized(1000, 50), np.random.default_rng(2), []
    for _ in range(count):
        data = trial(rng, skewed, 101)[0]
        new = data.iloc[-1]
        found = (
            bd.ols(LOGS, data[:-1]).fit().get_prediction(data[-1:], scale="response")
        )
        (low, high), (least, most) = found.conf_int()[0], found.conf_int(obs=True)[0]
        mean = np.exp(1 + 0.3 * new["treat"] + 0.4 * new["x"]) / 0.7
        covered.append([low < mean < high, least < new["y"] < most])
    print(f"\n| predictions: means, new rows | {np.mean(covered, axis=0)} |")
    assert_rates(np.mean(covered, axis=0), 0.92, 0.97, count)


@pytest.mark.parametrize(
    "options",
    [
        {"cov_type": "cluster", "cov_kwds": {"groups": "state"}},
        {
            "cov_type": "hac-panel",
            "cov_kwds": {"groups": "state", "time": "year", "maxlags": 3},
        },
        {"cov_type": "HC3"},
    ],
)
def test_absorbed_means_have_the_fits_own_covariance(options):
    data, formula = real("AER", "Guns")[:460], "np.log(violent) ~ law + np.log(income)"
    ours = bd.ols(formula, data, absorb="year").fit(**options)
    theirs = bd.ols(f"{formula} + C(year)", data).fit(**options)
    for scale in "fitted", "response":
        found = (x.marginal_means("law", scale=scale) for x in (ours, theirs))
        assert_allclose(*map(both, found), 1e-6)


def test_a_posteriors_absorbed_means_allow_for_its_groups():
    data, formula = real("AER", "Guns").query("year > 1994"), "np.log(violent) ~ law"
    theirs = bd.ols(f"{formula} + C(year)", data).fit(
        cov_type="cluster", cov_kwds={"groups": "state"}
    )
    post = (
        bd.ols(formula, data, absorb="year")
        .fit()
        .robust_posterior(against="cluster", groups="state")
    )
    level = theirs.marginal_means("year").bse.mean()
    assert_allclose(post.marginal_means("year").bse, level, 0.2)


def test_a_slope_at_many_zeros_and_large_units():
    data = real("wooldridge", "jtrain2").eval("cents = 1e5 * re75")
    res = bd.ols("re78 ~ np.log1p(cents)", data).fit()
    expected = res.params.iloc[1] * np.mean(1 / (1 + data["cents"]))
    assert_allclose(res.marginal_effects("cents").params, expected, 1e-3)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [("i(gender, age)", "gender:age"), ("age + i(gender, ref='male')", "age + gender")],
)
def test_pyfixests_interactions(theirs, ours):
    pf = pytest.importorskip("pyfixest")
    res = bd.diagnose(pf.feols(f"wage ~ {theirs} | sector", wages(), "iid"))
    expected = bd.ols(f"wage ~ {ours} + sector", wages()).fit()
    for name in "age", "gender":
        assert_allclose(
            both(res.marginal_means(name)), both(expected.marginal_means(name)), 1e-5
        )
    assert_allclose(res.predict(wages()[:1]), expected.predict(wages()[:1]), 1e-5)


def test_the_slope_of_a_logarithm_is_the_average_elasticity():
    data = real("plm", "Produc")
    res = bd.ols("np.log(gsp) ~ np.log(pcap) * unemp", data).fit()
    for at, unemp in ({}, data["unemp"].mean()), ({"unemp": 5, "pcap": 9000}, 5):
        ours = res.marginal_effects("np.log(pcap)", at=at)
        contrast = res.t_test([0, 1, 0, unemp])
        assert ours.params.item() == pytest.approx(contrast.effect.item())
        assert ours.bse.item() == pytest.approx(contrast.sd.item())
    check = (
        bd.ols("np.log(gsp) ~ np.log(pcap) + unemp", data)
        .fit()
        .predictive_check(checks="interaction", focus="np.log(pcap)")
    )
    assert 'marginal_effects("np.log(pcap)")' in check.as_text()
