"""Gross errors in a regressor or the response, beside the same data without them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from problems import real

import boxdiag as bd

FORMULA = "y ~ experience + education"
ROWS = pd.Index(range(7, 600, 50))
pytestmark = pytest.mark.filterwarnings("ignore:The sampler stopped")


def workers():
    data = real("AER", "CPS1988").sample(600, random_state=0).reset_index(drop=True)
    return data.assign(
        y=np.log(data["wage"]),
        is_high=1.0 * (data["wage"] > 500),
        t=data.index,
        g=data.index % 20,
    ).astype({"experience": float})


def with_values(column, values, rows=ROWS):
    data = workers()
    data.loc[rows, column] = values
    return data


@pytest.mark.parametrize(
    ("rows", "values"),
    [
        (ROWS[:1], 999999),
        (ROWS, 9999),
        (ROWS, 1e9),
        (ROWS, [-9999, 999999] * 6),
        (ROWS, 1000 * np.arange(-1, 34, 3)),
    ],
)
def test_mistyped_regressors_do_not_flatten_the_slope(rows, values):
    clean = smf.ols(FORMULA, workers().drop(rows)).fit(cov_type="HC3")
    data = with_values("experience", values, rows)
    post = bd.ols(FORMULA, data).fit().robust_posterior(rng=0)
    assert post.prob_bad[rows].min() > 0.99
    assert np.max(np.abs(post.params - clean.params) / clean.bse) < 0.5
    assert_allclose(post.bse, clean.bse, rtol=0.1)


def test_the_table_still_shows_the_users_own_fit_and_rows():
    data = with_values("experience", 999999)
    plain = smf.ols(FORMULA, data).fit()
    post = bd.ols(FORMULA, data).fit().robust_posterior(rng=0)
    assert_allclose(post.summary_frame()["least_squares"], plain.params)
    assert_allclose(post.with_outliers["coef"], plain.params, rtol=1e-5)
    resid = (data["y"] - plain.model.exog @ post.params).mask(data.index.isin(ROWS))
    assert_allclose(post.resid, resid, atol=1e-3)
    assert post.diagnosis.loc["outlier", "prob"] == 1
    for x in post, post.modelled:
        assert abs(x.sensitivity().params.loc["experience", "no outlier"]) < 1e-5
    assert "experience is far beyond" in " ".join(str(post).split())


@pytest.mark.parametrize(
    ("options", "errors"),
    [
        ({"order_by": "t"}, {}),
        ({"order_by": "t"}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 6}}),
        ({}, {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(192) // 12}}),
    ],
)
def test_codes_may_fill_most_of_a_level(options, errors):
    months = real("datasets", "Seatbelts").assign(t=range(192))
    formula, is_code = "front ~ PetrolPrice + law", months["t"] >= 180
    weights = 1.0 - is_code
    clean = bd.wls(formula, months, weights=weights).fit(**errors)
    months["PetrolPrice"] = months["PetrolPrice"].mask(is_code, 99)
    post = bd.ols(formula, months).fit(**errors).robust_posterior(rng=0, **options)
    expected = clean.robust_posterior(rng=0, **options)
    assert np.max(np.abs(post.params - expected.params) / expected.bse) < 0.1
    assert_allclose(post.bse, expected.bse, rtol=0.1)
    assert np.isfinite(post.predictive_check(rng=0).pvalue)


@pytest.mark.parametrize(
    "prior", [bd.Prior({"education": (4, 0.3)}), bd.Prior.g(50), bd.Prior.ridge(0.1)]
)
def test_codes_do_not_change_the_strength_of_a_prior(prior):
    jobs = real("carData", "Prestige").copy()
    formula, rows = "prestige ~ education + women", jobs.index[[5, 40]]
    expected = bd.bayes_lm(formula, jobs.drop(rows), prior=prior).fit()
    jobs.loc[rows, "education"] = 9999
    post = bd.bayes_lm(formula, jobs, prior=prior).fit().robust_posterior(rng=0)
    assert np.max(np.abs(post.params - expected.params) / expected.bse) < 0.2


@pytest.mark.parametrize(
    ("package", "name", "formula"),
    [
        ("wooldridge", "rdtelec", "lrd ~ sales + salessq"),
        ("boot", "hirose", "volt ~ time"),
        ("boot", "hirose", "volt ~ time + I(time**2)"),
        ("openintro", "mariokart", "duration ~ I(1 / start_pr)"),
        ("ggplot2", "midwest", "percollege ~ popother"),
        ("MASS", "mammals", "np.log(brain) ~ np.log(body)"),
    ],
)
def test_a_regressors_long_tail_is_not_called_mistyped(package, name, formula):
    post = bd.ols(formula, real(package, name)).fit().robust_posterior(rng=0)
    assert "typing error" not in " ".join(str(post).split())


def test_a_level_that_is_all_codes_does_not_hide_those_elsewhere():
    data = with_values("experience", 999999)
    data.loc[data["g"] == 3, "experience"] = 999999
    post = bd.ols(FORMULA + " + C(g)", data).fit().robust_posterior(rng=0)
    assert post.prob_bad[ROWS].min() > 0.99


@pytest.mark.parametrize("response", ["price", "approve"])
def test_a_real_code_for_liquid_assets_is_found(response):
    loans = real("wooldridge", "loanapp").dropna(subset=[response, "liq"])
    post = bd.ols(f"{response} ~ liq", loans).fit().robust_posterior(rng=0)
    assert post.prob_bad[loans["liq"] == 1e6].min() > 0.99


def test_remote_regressors_that_the_response_follows_are_kept():
    data = with_values("experience", 5000 + ROWS)
    data["y"] += data["experience"]
    post = bd.ols(FORMULA, data).fit().robust_posterior(rng=0)
    assert post.prob_bad[ROWS].max() < 0.2


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("experience + I(experience == 999999)", {}),
        ("np.where(experience == 999999, 18, experience)", {}),
        ("experience", {"trusted": list(ROWS)}),
    ],
)
def test_codes_are_kept_if_they_are_recoded_or_trusted(terms, options):
    fit = bd.ols(f"y ~ education + {terms}", with_values("experience", 999999)).fit()
    assert fit.robust_posterior(rng=0, **options).prob_bad[ROWS].max() < 0.2


def test_the_highest_of_tenfold_doses_is_not_called_mistyped():
    dose = np.repeat(10.0 ** np.arange(5), 12)
    y = np.log(dose) + np.random.default_rng(0).standard_normal(60)
    for formula in "y ~ dose", "y ~ dose + I(dose**2)":
        post = bd.ols(formula, pd.DataFrame({"y": y, "dose": dose})).fit()
        assert "typing error" not in " ".join(str(post.robust_posterior(rng=0)).split())


@pytest.mark.parametrize(
    ("response", "column", "absorb", "options"),
    [
        ("y", "y", "g", {"order_by": "t"}),
        ("y", "y", "g", {}),
        ("is_high", "is_high", None, {"groups": "g"}),
        ("y", "experience", "g", {"order_by": "t"}),
        ("is_high", "experience", None, {}),
    ],
)
def test_codes_change_no_prediction_or_marginal_mean(response, column, absorb, options):
    def results(data):
        fit = bd.ols(f"{response} ~ experience + education", data, absorb=absorb).fit()
        post = fit.robust_posterior(rng=0, **options)
        means = post.marginal_means("education", at={"education": [12]})
        new = post.get_prediction(workers()[27:28])
        interval = new.conf_int(obs=True)[0]
        return means.summary_frame().iloc[0, 0], new.predicted_mean.item(), *interval

    expected = results(workers().drop(ROWS))
    assert_allclose(results(with_values(column, 999999)), expected, atol=0.15)


def test_a_third_of_the_responses_may_be_codes():
    data = real("wooldridge", "wage1").copy()
    is_code = data.index % 20 < 7
    clean = smf.ols("wage ~ educ + exper", data[~is_code]).fit(cov_type="HC3")
    data.loc[is_code, "wage"] = 999999
    post = bd.ols("wage ~ educ + exper", data).fit().robust_posterior(rng=0)
    assert np.max(np.abs(post.params - clean.params) / clean.bse) < 0.5
    assert "mixture" not in post.finding


def test_a_leverage_point_beside_an_accounting_identity():
    data = real("wooldridge", "sleep75").copy()
    clean = smf.ols("slpnaps ~ sleep + age", data.drop(7)).fit(cov_type="HC3")
    data.loc[7, "sleep"] *= 100
    post = bd.ols("slpnaps ~ sleep + age", data).fit().robust_posterior(rng=0)
    assert np.max(np.abs(post.params - clean.params) / clean.bse) < 0.5


def test_gross_errors_do_not_make_a_sorted_table_pass_for_a_series():
    cats = real("boot", "catsM").copy()  # which are sorted by their weight
    clean = smf.ols("Bwt ~ Hwt", cats.drop([30, 60])).fit(cov_type="HC3")
    cats.loc[[30, 60], "Bwt"] = 9999
    post = bd.ols("Bwt ~ Hwt", cats).fit().robust_posterior(rng=0)
    assert_allclose(post.bse, clean.bse, rtol=0.1)


def test_a_dummy_with_imputed_means_is_not_judged_with_another_columns_codes():
    data = real("wooldridge", "sleep75").copy()
    rows = data.index[::40]
    data.loc[rows, "worknrm"] = 1e7
    post = bd.ols("leis3 ~ construc + worknrm", data).fit().robust_posterior(rng=0)
    assert post.prob_bad[rows].min() > 0.99
    assert post.n_bad < len(rows) + 3


def test_the_proportion_of_outliers_counts_the_gross_errors():
    post = bd.ols(FORMULA, with_values("y", 1e9)).fit().robust_posterior(rng=0)
    share = post.diagnosis.loc["outlier", "estimate"]
    assert share == pytest.approx(len(ROWS) / 600, rel=0.4)


def test_steps_count_from_the_last_row_given_though_it_has_a_code():
    quarters = real("AER", "USMacroG").assign(t=range(204))
    past, new = quarters[:140].copy(), quarters[140:141]
    past.loc[136:, "tbill"] = 999999
    post = bd.ols("unemp ~ tbill", past).fit().robust_posterior(order_by="t", rng=0)
    by_steps = post.get_prediction(new[["tbill"]], steps=1)
    assert_allclose(
        by_steps.conf_int(obs=True), post.get_prediction(new).conf_int(obs=True)
    )


@pytest.mark.parametrize("against", ["all", "outlier", ["outlier", "variance"]])
def test_named_departures_with_outliers_screen_the_regressors_too(against):
    expected, found = (
        bd.ols(FORMULA, data).fit().robust_posterior(against=against, rng=0)
        for data in (workers().drop(ROWS), with_values("experience", 999999))
    )
    assert np.max(np.abs(found.params - expected.params) / expected.bse) < 0.2
    assert "typing error" in " ".join(str(found).split())


def test_one_code_may_stand_in_both_the_regressor_and_the_response():
    clean = smf.ols(FORMULA, workers().drop(ROWS)).fit(cov_type="HC3")
    data = with_values(["experience", "y"], 9999)
    post = bd.ols(FORMULA, data).fit().robust_posterior(rng=0)
    assert np.max(np.abs(post.params - clean.params) / clean.bse) < 0.5


@pytest.mark.parametrize("regressor", ["cigs", "smokes"])
def test_codes_are_found_in_a_regressor_that_is_mostly_zero(regressor):
    births = real("wooldridge", "bwght").eval("smokes = 1.0 * (cigs > 0)")
    formula, rows = f"bwght ~ {regressor} + faminc", births.index[::50]
    clean = smf.ols(formula, births.drop(rows)).fit(cov_type="HC3")
    births.loc[rows, regressor] = 9999
    post = bd.ols(formula, births).fit().robust_posterior(rng=0)
    assert np.max(np.abs(post.params - clean.params) / clean.bse) < 0.5


@pytest.mark.filterwarnings("ignore:Redundant columns")  # the quartic's, in OLS
@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize(
    "terms",
    [
        "I(experience / 1000)",
        "np.log(experience + 5)",
        "I(experience**2)",
        "I(1 / (experience + 5))",
        "experience:C(g % 2)",
        "experience + I(experience**2) + I(experience**3) + I(experience**4)",
    ],
)
def test_codes_are_found_in_a_transformed_regressor(terms, count):
    formula, rows = f"y ~ education + {terms}", ROWS[:count]
    clean = bd.ols(formula, workers().drop(rows)).fit().robust_posterior(rng=0)
    data = with_values("experience", 999999, rows)
    post = bd.ols(formula, data).fit().robust_posterior(rng=0)
    assert np.max(np.abs(post.params - clean.params) / clean.bse) < 0.1
    assert "experience is far beyond" in " ".join(str(post).split())


def test_one_variables_dummy_for_its_codes_does_not_hide_anothers_codes():
    data = with_values("experience", 999999)
    data.loc[ROWS + 1, "education"] = 9999
    fit = bd.ols(FORMULA + " + I(experience == 999999)", data).fit()
    prob_bad = fit.robust_posterior(rng=0).prob_bad
    assert prob_bad[ROWS + 1].min() > 0.99
    assert prob_bad[ROWS].max() < 0.2


def test_a_single_precision_sum_stays_redundant_beside_codes():
    data = with_values("experience", 999999).eval("a = education / 7")
    data = data.eval("b = g / 3").eval("total = a + b")
    data = data.astype(dict.fromkeys(["a", "b", "total"], "float32"))
    with pytest.warns(UserWarning, match="total"):
        fit = bd.ols("y ~ experience + a + b + total", data).fit()
    post = fit.robust_posterior(rng=0)
    assert post.prob_bad[ROWS].min() > 0.99
    assert np.isnan(post.params["total"])


@pytest.mark.parametrize(
    ("package", "name", "formula"),
    [
        ("modeldata", "ames", "Pool_Area ~ Gr_Liv_Area"),
        ("wooldridge", "crime1", "tottime ~ inc86"),
        ("AER", "DoctorVisits", "reduced ~ age + income"),
        ("wooldridge", "minwage", "gmwage ~ gcpi"),
    ],
)
def test_the_rare_values_beside_zeros_are_not_all_outliers(package, name, formula):
    data = real(package, name)
    plain = smf.ols(formula, data).fit(cov_type="HC3")
    post = bd.ols(formula, data).fit().robust_posterior(rng=0)
    assert post.n_bad < 0.1 * np.count_nonzero(plain.model.endog)
    assert np.max(np.abs(post.params - plain.params) / plain.bse) < 1


@pytest.mark.parametrize(
    ("codes", "formula"),
    [
        ({"educ": 999, "IQ": 999}, "lwage ~ educ + IQ"),
        ({"educ": 9999, "wage": 9999}, "wage ~ educ"),
        ({"educ": 9999, "IQ": 999}, "lwage ~ educ + IQ"),
    ],
)
def test_a_row_of_codes_is_not_a_very_large_unit(codes, formula):
    data, rows = real("wooldridge", "wage2").copy(), [5, 50, 120]
    clean = smf.ols(formula, data.drop(rows)).fit(cov_type="HC3")
    data.loc[rows, [*codes]] = [*codes.values()]
    post = bd.ols(formula, data).fit().robust_posterior(rng=0)
    assert np.max(np.abs(post.params - clean.params) / clean.bse) < 0.5


def test_a_nearer_code_does_not_hide_a_remote_one():
    data = real("wooldridge", "wage2").copy()
    data.loc[::21, "educ"], data.loc[1::21, "educ"] = 99, 999999
    post = bd.ols("lwage ~ educ", data).fit().robust_posterior(rng=0)
    clean = smf.ols("lwage ~ educ", data.query("educ < 99")).fit(cov_type="HC3")
    assert np.max(np.abs(post.params - clean.params) / clean.bse) < 0.5


@pytest.mark.parametrize(
    "formula",
    [
        "np.log(consumption).diff() ~ np.log(dpi).diff()",
        "np.log(consumption) ~ np.log(dpi) + np.log(dpi).shift()",
        "np.log(consumption) ~ np.log(dpi.shift(2))",
    ],
)
def test_a_code_spoils_the_rows_that_have_its_lag(formula):
    data = real("AER", "USMacroG").assign(t=range(204))
    expected, found = (
        bd.ols(formula, data.assign(dpi=data["dpi"].mask(data["t"] % 70 == 5, code)))
        .fit()
        .robust_posterior(order_by="t", rng=0)
        for code in (np.nan, 999999)
    )
    assert np.max(np.abs(found.params - expected.params) / expected.bse) < 0.1


@pytest.mark.filterwarnings("ignore:Redundant columns")  # the missing year's
@pytest.mark.parametrize(
    ("terms", "absorb"), [("", ["state", "year"]), (" + C(state) + C(year)", None)]
)
def test_a_whole_year_of_a_panel_may_be_codes(terms, absorb):
    data = real("Ecdat", "Cigarette")
    is_code, codes = data["year"] == 1990, (np.nan, 999999)
    expected, found = (
        bd.ols(f"np.log(packpc) ~ avgprs{terms}", x, absorb=absorb)
        .fit()
        .robust_posterior(groups="state", rng=0)
        for x in (data.assign(avgprs=data["avgprs"].mask(is_code, x)) for x in codes)
    )
    gap = (found.params - expected.params) / expected.bse
    assert abs(gap["avgprs"]) < 0.1
    means = (
        x.marginal_means("avgprs", at={"avgprs": [150]}) for x in (found, expected)
    )
    assert_allclose(*(x.conf_int() for x in means), atol=0.005)
    assert_allclose(found.predict(data[:5]), expected.predict(data[:5]), atol=0.005)
    with pytest.raises(ValueError, match="Leave such rows out"):
        found.predict(data[is_code])
    assert "1990 (as do" not in " ".join(str(found).split())


@pytest.mark.parametrize(
    ("step", "errors"), [(12, 999), (15, np.linspace(500, 1500, 93))]
)
def test_errors_may_be_many_of_the_values_beside_zeros(step, errors):
    data = real("wooldridge", "bwght").astype({"cigs": float})
    rows = data.index[::step]
    clean = smf.ols("cigs ~ faminc", data.drop(rows)).fit(cov_type="HC3")
    data.loc[rows, "cigs"] = errors
    post = bd.ols("cigs ~ faminc", data).fit().robust_posterior(rng=0)
    assert np.max(np.abs(post.params - clean.params) / clean.bse) < 0.5


@pytest.mark.parametrize(("terms", "absorb"), [(" + C(g % 4)", None), ("", "g")])
def test_a_level_may_have_a_range_of_its_own(terms, absorb):
    data = workers().eval("experience = experience + 2000 * (g % 4 == 0)")
    post = bd.ols(FORMULA + terms, data, absorb=absorb).fit().robust_posterior(rng=0)
    assert post.n_bad < 5


def assert_as_without(rows, formula, data):
    clean = smf.ols(formula, data.drop(rows)).fit(cov_type="HC3")
    post = bd.ols(formula, data).fit().robust_posterior(rng=0)
    assert post.prob_bad[rows].min() > 0.9
    assert np.max(np.abs(post.params - clean.params) / clean.bse) < 0.3


@pytest.mark.parametrize("row", [5, 105, 305])
def test_one_mistyped_response_does_not_pass_for_skew(row):
    wages = real("wooldridge", "wage1").copy()
    wages.loc[row, "wage"] = 200  # where the next is 25
    assert_as_without([row], "wage ~ educ + exper", wages)


@pytest.mark.parametrize("rows", [[50], [5, 50, 95, 140, 185]])
def test_a_code_may_be_only_a_few_ranges_out(rows):
    births = real("MASS", "birthwt").copy()
    births.loc[rows, "lwt"] = 999  # where the others are 80 to 250
    assert_as_without(rows, "bwt ~ lwt + smoke", births)


def test_an_isolated_outliers_proportion_has_an_interval():
    wages = real("AER", "CPS1985").copy()
    wages.loc[20, "wage"] = 250
    post = bd.ols("wage ~ education + experience", wages).fit().robust_posterior(rng=0)
    share = post.diagnosis.loc["outlier"]
    assert share["lower"] < 0.5 / len(wages)
    assert share["upper"] > 2 / len(wages)


def test_a_code_is_found_beyond_a_short_scale():
    people = real("AER", "NMES1988").copy()
    rows = people.index[:4000:100]
    people.loc[rows, "chronic"] = 99  # where the others are 0 to 8
    assert_as_without(rows, "visits ~ chronic + school", people)


@pytest.mark.parametrize("larger", [999, 9999])
def test_a_larger_code_does_not_hide_a_nearer_one(larger):
    houses = real("AER", "HousePrices").sample(frac=1, random_state=0)
    rows = [9, 20, 30, 40, 50, 99]
    houses.loc[rows, "bedrooms"] = [33] * 5 + [larger]
    assert_as_without(rows, "price ~ bedrooms + lotsize", houses)


def test_leaving_out_skew_does_not_bring_back_a_gross_error():
    people = real("carData", "SLID").dropna().sample(500, random_state=0)
    formula, row = "wages ~ education + age", people.index[7]
    clean = smf.ols(formula, people.drop(row)).fit()
    people.loc[row, "wages"] = 4000
    table = bd.ols(formula, people).fit().robust_posterior(rng=0).sensitivity()
    assert np.max(np.abs(table.params["no skew"] - clean.params) / clean.bse) < 1


@pytest.mark.parametrize("codes", [[], [0]])
def test_a_small_far_group_on_the_line_is_kept(codes):
    rng = np.random.default_rng(3)
    x = np.r_[rng.uniform(0, 12, 90).round(1), [60] * 8]
    data = pd.DataFrame({"x": x, "y": 0.02 * x + rng.standard_normal(len(x))})
    data.loc[codes, "x"] = 999999
    post = bd.ols("y ~ x", data).fit().robust_posterior(rng=0)
    clean = smf.ols("y ~ x", data.drop(codes)).fit()
    assert_allclose(post.params, clean.params, atol=0.002)


def test_real_codes_for_years_of_schooling_are_found():
    people = real("Ecdat", "PSID").query("earnings > 0").dropna(subset="educatn")
    formula, is_code = "np.log(earnings) ~ educatn + age", people["educatn"] > 17
    post = bd.ols(formula, people).fit().robust_posterior(rng=0)
    clean = smf.ols(formula, people[~is_code]).fit()
    assert post.prob_bad[is_code].min() > 0.99
    assert post.params["educatn"] == pytest.approx(clean.params["educatn"], rel=0.1)


@pytest.mark.parametrize(
    ("doses", "counts"),
    [
        ([0, 1, 10, 100, 1000], [20, 20, 20, 20, 5]),
        ([0, 1, 2, 5, 50], [20, 20, 20, 20, 5]),
        ([0, 1, 2, 3, 4, 6, 8, 12, 24, 168], [6] * 9 + [4]),
        ([0, 1, 2, 12], [60, 30, 9, 1]),
    ],
)
def test_a_small_group_at_the_highest_dose_is_not_called_mistyped(doses, counts):
    dose = np.repeat(doses, counts)
    noise = np.random.default_rng(0).standard_normal(len(dose))
    data = pd.DataFrame({"dose": dose, "y": 2 * np.minimum(dose, 1) + noise})
    post = bd.ols("y ~ dose", data.sample(frac=1, random_state=0)).fit()
    assert "typing error" not in " ".join(str(post.robust_posterior(rng=0)).split())


def houses_with_codes(code, share, name="bedrooms"):
    houses = real("AER", "HousePrices").sample(frac=1, random_state=0)
    houses["aircon"] = (houses["aircon"] == "yes").astype(int)
    rows = houses.sample(frac=share, random_state=1).index
    houses.loc[rows, name] = code
    return houses, rows


@pytest.mark.parametrize(("code", "share"), [(33, 0.11), (33, 0.24), (9999, 0.3)])
def test_a_code_may_fill_many_rows(code, share):
    houses, rows = houses_with_codes(code, share)
    assert_as_without(rows, "price ~ bedrooms + lotsize", houses)


def test_codes_in_several_variables_may_together_fill_most_rows():
    data = real("wooldridge", "wage2").sample(frac=1, random_state=0)
    rows = data.index[:600]
    for i, name in enumerate(["educ", "IQ", "exper"]):
        data.loc[rows[i::3], name] = 999999
    assert_as_without(rows, "lwage ~ educ + IQ + exper", data)


def test_a_note_names_a_code_that_is_kept_since_it_fills_most_rows():
    data = with_values("education", 99, range(400))
    said, fit = "is far from its other values", bd.ols(FORMULA, data).fit()
    assert f"education {said}" in " ".join(str(fit.robust_posterior()).split())
    with_dummy = bd.ols(FORMULA + " + I(education == 99)", data).fit()
    for post in fit.robust_posterior(trusted="all"), with_dummy.robust_posterior():
        assert said not in " ".join(str(post).split())


@pytest.mark.parametrize(
    ("terms", "share", "control", "width", "effect", "slope"),
    [
        ("dose", 0.33, 0, 10, 0.3, 0),
        ("dose", 0.33, 0, 10, 3.2, 0),
        ("dose", 0.33, 0, 2, 0.3, 0),
        ("dose", 0.33, 0, 10, 0.3, 0.1),
        ("dose", 0.33, 0, 10, 0, 0.1),
        ("dose", 0.4, 0, 2.5, 0.3, 0.1),
        ("dose", 0.33, 1, 10, 1, 0.1),
        ("C(arm) + dose", 0.33, 1, 10, 0, 0.1),
        ("C(arm) + dose", 0.08, 1, 10, 0, 0.1),
        ("C(arm) + dose", 0.08, 0, 2, 0, 0.5),
    ],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_a_control_arm_far_from_the_doses_is_kept(
    terms, share, control, width, effect, slope, seed
):
    rng = np.random.default_rng(seed)
    arm = np.where(rng.random(4000) < share, 0, rng.choice([1, 2], 4000))
    offsets = rng.uniform(-width, width, len(arm))
    y = (arm > 0) * (effect + slope * offsets) + rng.standard_normal(len(arm))
    dose = np.where(arm > 0, 100 + offsets, control)
    data = pd.DataFrame({"y": y, "arm": arm, "dose": dose})
    assert bd.ols(f"y ~ {terms}", data).fit().robust_posterior(rng=0).n_bad < 5


def test_a_small_control_arm_at_zero_is_not_called_mistyped():
    """The error model may still doubt it, as the doses' slope misses it by far."""
    rng = np.random.default_rng(0)
    dose = rng.permutation(np.r_[np.zeros(60), rng.uniform(90, 110, 240)])
    y = np.where(dose > 0, 0.1 * (dose - 100), 0) + rng.standard_normal(len(dose))
    post = bd.ols("y ~ dose", {"y": y, "dose": dose}).fit().robust_posterior()
    assert "typing error" not in " ".join(str(post).split())


def test_centring_a_regressor_does_not_turn_its_zeros_into_codes():
    batches = real("modeldata", "chem_proc_yield").rename(columns={"yield": "y"})
    slopes = [
        bd.ols("y ~ x", batches.assign(x=batches["man_proc_28"] - centre))
        .fit()
        .robust_posterior()
        .params["x"]
        for centre in (0, 6.6)
    ]
    expected = smf.ols("y ~ man_proc_28", batches).fit()
    assert np.abs(slopes - expected.params.iloc[1]).max() < 0.25 * expected.bse.iloc[1]


@pytest.mark.parametrize("early_mean", [-1, 0])
def test_an_early_wave_far_from_the_other_years_is_kept(early_mean):
    rng = np.random.default_rng(0)
    year = rng.permutation(np.repeat([1980, *range(2015, 2021)], [300] + [100] * 6))
    y = np.where(year > 2000, 0.3 * (year - 2017), early_mean)
    y += rng.standard_normal(len(year))
    fit = bd.ols("y ~ year", pd.DataFrame({"y": y, "year": year})).fit()
    assert fit.robust_posterior(rng=0).n_bad < 5


@pytest.mark.parametrize(
    ("name", "code", "share"),
    [("bathrooms", 999999, 0.23), ("aircon", 999999, 0.33)],
)
def test_a_vast_code_is_found_beside_few_other_values(name, code, share):
    houses, rows = houses_with_codes(code, share, name)
    assert_as_without(rows, f"price ~ {name} + lotsize", houses)


@pytest.mark.parametrize(
    ("name", "code", "share", "subject", "others"),
    [
        ("aircon", 9, 0.05, "aircon", "0 to 1"),
        ("aircon", 9, 0.3, "aircon", "0 to 1"),
        ("aircon", 99, 0.25, "aircon", "0 to 1"),
        ("aircon", 999, 0.6, "aircon", "0 to 1"),
        ("bedrooms", -9, 0.1, "bedrooms", "1 to 6"),
        ("bedrooms", 33, 0.45, "bedrooms", "1 to 6"),
        ("stories", -9, 0.45, "the response", "1 to 4"),
    ],
)
def test_a_note_names_a_code_that_could_be_a_level_of_the_study(
    name, code, share, subject, others
):
    houses, rows = houses_with_codes(code, share, name)
    post = bd.ols("stories ~ aircon + bedrooms", houses).fit().robust_posterior()
    assert (
        f"In {len(rows)} of the observations, {subject} is far from its other values "
        f"({code}, against {others})."
    ) in " ".join(str(post).split())


@pytest.mark.parametrize("share", [0.02, 0.05, 0.2, 0.3])
def test_a_code_in_a_weak_regressor_is_left_out_or_named(share):
    couples = real("AER", "Affairs").sample(frac=1, random_state=0)
    rows = couples.sample(frac=share, random_state=1).index
    couples.loc[rows, "religiousness"] = 99
    post = bd.ols("rating ~ age + religiousness", couples).fit().robust_posterior()
    is_named = "(99, against 1 to 5)" in " ".join(str(post).split())
    assert is_named != (post.prob_bad[rows].min() > 0.5)


@pytest.mark.parametrize("seed", range(4))
def test_a_note_names_remote_zeros_in_any_row_order(seed):
    people = real("wooldridge", "sleep75").sample(frac=1, random_state=seed)
    post = bd.ols("sleep ~ totwrk + educ + lothinc", people).fit().robust_posterior()
    assert "(0, against 6.908755 to 10.65728)" in " ".join(str(post).split())


def test_remote_rows_that_are_outliers_are_not_said_to_be_valid():
    maps = real("HistData", "OldMaps")
    post = bd.ols("long ~ lat", maps).fit().robust_posterior()
    assert post.prob_bad[maps["lat"] < 0].min() > 0.99
    assert "treated as valid" not in " ".join(str(post).split())


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_large_firms_are_not_taken_for_outliers(seed):
    """Their errors are merely larger, so the estimates are those of least squares."""
    firms, formula = real("AER", "Grunfeld"), "invest ~ value + capital"
    fit = bd.ols(formula, firms, absorb="firm").fit()
    post = fit.robust_posterior(groups="firm", order_by="year", rng=seed)
    expected = smf.ols(f"{formula} + firm", firms).fit().params[post.params.index]
    np.testing.assert_allclose(post.params, expected, rtol=0.01)


def test_the_last_visit_of_a_balanced_design_is_not_called_mistyped():
    day = np.tile([0, 1, 2, 3, 4, 5, 6, 90], 30)
    noise = np.random.default_rng(0).standard_normal(len(day))
    data = pd.DataFrame({"day": day, "y": np.where(day < 90, day / 2, 1) + noise})
    post = bd.ols("y ~ day", data.sample(frac=1, random_state=0)).fit()
    assert "typing error" not in " ".join(str(post.robust_posterior(rng=0)).split())


def test_a_note_says_when_mistyped_rows_change_a_conclusion():
    formula, countries = "gdpgrowth ~ gdp60 + invest", real("AER", "GrowthDJ")
    every, without_kuwait = (
        smf.ols(formula, x).fit(cov_type="HC3").pvalues["gdp60"]
        for x in (countries, countries.query("gdp60 < 70000"))
    )
    assert without_kuwait < 0.05 < every
    text = " ".join(str(bd.ols(formula, countries).fit().robust_posterior()).split())
    assert "changes the conclusion at the 5% level for gdp60 and invest." in text
