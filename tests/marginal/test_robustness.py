"""The table of robustness, and a focus in the check and the report."""

import pickle
import re
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from problems import real
from scipy import optimize, stats
from studies import sized

import boxdiag as bd

TRIAL = "V5_PD_avg ~ Group + BL_PD_avg + Clinic"


@cache
def trial():
    return real("medicaldata", "opt").rename(columns=lambda x: x.replace(".", "_"))


@cache
def cars():
    data = real("datasets", "mtcars").set_index("rownames")
    res = bd.ols("mpg ~ wt + hp + am", data).fit(cov_type="HC3")
    return data, res, res.robustness("wt", groups="carb")


def effect(formula, data, variable, **options):
    found = (
        bd.ols(formula, data).fit(cov_type="HC3").marginal_effects(variable, **options)
    )
    return [found.params.item(), found.bse.item()]


@pytest.mark.study
def test_classical_errors_beside_groups_get_a_caution():
    data = real("AER", "Guns")
    model = bd.ols("np.log(violent) ~ law", data, absorb=["state", "year"])
    clustered = model.fit(cov_type="cluster", cov_kwds={"groups": "state"})
    plain, robust = (
        x.robustness("law", groups="state").notes for x in (model.fit(), clustered)
    )
    assert "intervals are too narrow" in plain[1]
    assert not any("too narrow" in note for note in robust)


def test_each_repair_is_the_marginal_effect_of_a_refitted_formula():
    data, _, found = cars()
    frame = found.summary_frame()[["coef", "sd"]]
    expected = {
        "original fit": effect("mpg ~ wt + hp + am", data, "wt"),
        "with a polynomial in wt": effect(
            "mpg ~ wt + I(wt ** 2) + hp + am", data, "wt"
        ),
        "with wt:hp": effect("mpg ~ wt * hp + am", data, "wt"),
        "with a logarithm of the response": effect(
            "np.log(mpg) ~ wt + hp + am", data, "wt", scale="response"
        ),
    }
    assert_allclose(frame.loc[[*expected]], [*expected.values()], 1e-4)


@pytest.mark.filterwarnings("ignore:.*rank-deficient")
def test_the_most_influential_row_and_group_are_those_of_refits():
    data, res, found = cars()
    frame = found.summary_frame()
    for name, column in {"row": data.index.to_series(), "carb": data["carb"]}.items():
        slopes = {
            x: smf.ols(res.model.formula, data[column != x]).fit().params["wt"]
            for x in column.unique()
        }
        worst = max(slopes, key=lambda x: abs(slopes[x] - res.params["wt"]))
        assert frame.loc[f"without {name} {worst}", "coef"] == pytest.approx(
            slopes[worst]
        )


@pytest.mark.study
def test_a_coefficient_a_contrast_and_arrays_give_the_same_table():
    data, res, found = cars()
    arrays = bd.OLS(
        data["mpg"], pd.DataFrame(res.model.exog, data.index, res.params.index)
    )
    others = arrays.fit(cov_type="HC3").robustness("wt"), res.robustness([0, 1, 0, 0])
    for other in others:
        frame = other.summary_frame().filter(regex="^with|original", axis=0)
        assert len(frame) == 5
        assert_allclose(
            frame["coef"], found.summary_frame().loc[frame.index, "coef"], 1e-4
        )
        assert other.rows_to_overturn.equals(found.rows_to_overturn)


def is_clear(fit, name="x"):
    low, high = fit.conf_int().loc[name]
    return low * high > 0


def exhaustive(data, power, most):
    """The fewest rows by trying all sets, with classical errors or else HC3."""
    X, y = np.c_[data[["x", "z"]], np.ones(len(data))], data["y"].to_numpy()
    first = None
    for size in range(most + 1):
        kept = np.array([*combinations(range(len(y)), len(y) - size)])
        loadings = np.linalg.pinv(X[kept])
        coefs = np.vecdot(loadings, y[kept][:, None])
        resid, df = y[kept] - np.vecdot(X[kept], coefs[:, None]), len(y) - size - 3
        squares, critical = (
            np.sum(resid**2, axis=1, keepdims=True) / df,
            stats.t.ppf(0.975, df),
        )
        if power:
            squares, critical = (
                (resid / (1 - np.vecdot(X[kept], loadings.mT))) ** 2,
                stats.norm.ppf(0.975),
            )
        clear = coefs[:, 0] ** 2 > critical**2 * np.sum(
            loadings[:, 0] ** 2 * squares, axis=1
        )
        first = clear[0] if first is None else first
        if np.any(clear != first):
            return size
    return None


def match_rate(cov_type, count):
    rng, matches = np.random.default_rng(0), []
    while len(matches) < count:
        data = pd.DataFrame(rng.standard_t(5, (16, 3)), columns=[*"xzy"])
        data["y"] += rng.uniform(0, 1.5) * data["x"]
        if fewest := exhaustive(data, cov_type == "HC3", 5):
            res = bd.ols("y ~ x + z", data).fit(cov_type=cov_type)
            rows = res.robustness("x").rows_to_overturn
            again = smf.ols("y ~ x + z", data.drop(rows)).fit(cov_type=cov_type)
            assert not len(rows) or is_clear(again) != is_clear(res)
            matches.append(len(rows) == fewest)
    return np.mean(matches)


@pytest.mark.study
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
def test_the_fewest_rows_are_those_of_an_exhaustive_search(cov_type):
    rate = match_rate(cov_type, sized(200, 4))
    print(f"\n| {cov_type} | {rate:.1%} |")
    assert rate >= sized(0.9, 0.75)


@pytest.mark.parametrize("absorb", [None, ["state", "year"]])
@pytest.mark.study
def test_the_rows_and_groups_overturn_a_clustered_panel(absorb):
    data = (
        real("AER", "Guns")
        .query("year > 1989")
        .assign(y=lambda x: np.log(x["violent"]))
    )
    data = data.set_axis(data.index * 2).assign(x=lambda x: np.log(x["income"]))

    def fit(rows):
        model = bd.ols("y ~ x", rows, absorb=absorb)
        return model.fit(cov_type="cluster", cov_kwds={"groups": "state"}, use_t=True)

    found = (res := fit(data)).robustness("x")
    is_out = data["state"].isin(found.groups_to_overturn)
    for rest in data.drop(found.rows_to_overturn), data[~is_out]:
        assert is_clear(fit(rest)) != is_clear(res)
    assert is_clear(fit(data.drop(found.rows_to_overturn[:-1]))) == is_clear(res)


def test_well_behaved_data_need_about_the_typical_number():
    x, e = np.random.default_rng(0).standard_normal((2, 5000))
    found = (
        bd.ols("y ~ x", pd.DataFrame({"x": x, "y": 0.1 * x + e})).fit().robustness("x")
    )
    typical = int(re.search(r"about (\d+)", found.notes[1])[1])
    assert len(found.rows_to_overturn) == pytest.approx(typical, rel=0.15)


def confounded(data, share):
    """Add a variable that explains this share of what is left of wt and of mpg."""
    d = smf.ols("wt ~ hp + am", data).fit().resid
    e = smf.ols("mpg ~ wt + hp + am", data).fit().resid
    rest = smf.ols("qsec ~ mpg + wt + hp + am", data).fit().resid
    d, e, rest = (x / np.linalg.norm(x) for x in (d, e, rest))
    z = -(share**0.5) * d + (1 - share) ** 0.5 * (
        share**0.5 * e + (1 - share) ** 0.5 * rest
    )
    return smf.ols("mpg ~ wt + hp + am + z", data.assign(z=z)).fit()


def test_an_omitted_variable_of_that_strength_removes_the_effect():
    data = cars()[0]
    found = bd.ols("mpg ~ wt + hp + am", data).fit().robustness("wt")
    assert confounded(data, found.robustness_value).params["wt"] == pytest.approx(
        0, abs=1e-6
    )
    edge = optimize.brentq(
        lambda x: confounded(data, x).conf_int().loc["wt", 1], 0.01, 0.6
    )
    assert found.robustness_value_alpha == pytest.approx(edge, abs=0.003)


def test_the_benchmark_has_the_covariates_partial_r2():
    data = real("AER", "CPS1985")
    found = bd.ols("wage ~ gender + education", data).fit().robustness("gender")
    data = data.assign(male=1.0 * (data["gender"] == "male"))
    fits = (
        smf.ols(x, data).fit() for x in ("male ~ education", "wage ~ male + education")
    )
    shares = [1 / (1 + x.df_resid / x.tvalues["education"] ** 2) for x in fits]
    assert shares[0] < 1e-4
    assert (
        f"education, explains under 0.01% of the first and {shares[1]:.0%}"
        in found.notes[2]
    )


def test_the_trials_effect_is_steady_through_the_repairs():
    res = bd.ols(TRIAL, trial()).fit()
    found = res.robustness("Group")
    assert found.survives
    assert found.finding.startswith(
        "The average effect of Group (T - C) on V5_PD_avg is -0.385"
    )
    frame = found.summary_frame()
    assert not frame.loc["allowing for unequal variances", "same_estimand"]
    assert frame.loc[frame["same_estimand"], "moved"].abs().max() < 1
    formula, first = TRIAL, res.marginal_effects("Group")
    for term in "Group:Clinic", "Group:BL_PD_avg", "BL_PD_avg:Clinic":
        repaired = bd.ols(formula := f"{formula} + {term}", trial()).fit()
        assert (
            abs(repaired.marginal_effects("Group").params - first.params).item()
            < first.bse.item()
        )
    assert repaired.params["Group[T.T]"] > 0


def planted(seed=0, n=400):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.standard_normal((n, 3)), columns=[*"xze"]).assign(
        arm=np.arange(n) % 2
    )


def test_a_fault_that_leaves_the_focus_alone_ends_the_advice():
    data = (
        planted()
        .assign(z=lambda x: x["z"][::2].repeat(2).to_numpy())
        .eval("y = arm + z ** 2 + e")
    )
    res = bd.ols("y ~ arm + z", data.sample(frac=1, random_state=0)).fit()
    plain, focused = res.predictive_check(), res.predictive_check(focus="arm")
    assert (focused.culprit, focused.pvalue) == ("curvature", plain.pvalue)
    assert "does not matter for arm" in focused.findings[1]
    assert "needs no further change" in focused.findings[2]
    assert "Add" not in " ".join(focused.findings)


def test_a_repair_that_moves_the_focus_is_sized_and_explained():
    data = planted().eval("z = z + arm * (1 + z)").eval("y = arm + arm * z + e")
    res = bd.ols("y ~ arm + z", data).fit()
    after = bd.ols("y ~ arm * z", data).fit().marginal_effects("arm").params.item()
    size = abs(after - res.params["arm"]) / res.bse["arm"]
    text = res.predictive_check(focus="arm").findings[1]
    assert f"shifts the estimate of arm by {size:.2g} standard errors" in text
    assert 'no longer its average effect. Report marginal_effects("arm")' in text


def test_robust_errors_answer_a_variance_for_the_focus():
    model = bd.ols("y ~ x", planted().eval("y = x + e * x ** 2"))
    assert (
        "HC3"
        in model.fit().predictive_check(focus="x", checks=["variance"]).findings[1]
    )
    check = model.fit(cov_type="HC3").predictive_check(focus="x", checks=["variance"])
    assert "needs no further change" in check.findings[2]


def test_a_conclusion_that_rests_on_outliers_does_not_survive():
    data = planted(n=60).eval("y = e")
    data.loc[data["x"].nlargest(3).index, "y"] += 12
    found = bd.ols("y ~ x", data).fit().robustness("x")
    assert not found.survives
    assert "disagree are: robust posterior" in found.finding
    assert not found.summary_frame().loc["robust posterior", "agrees"]
    assert len(found.rows_to_overturn) <= 3


@pytest.mark.parametrize(
    ("focus", "message"),
    [
        ("Grop", "Did you mean 'Group'"),
        ("Clinic", 'comparisons are "Clinic: MN - KY"'),
        ("BL_PD_avg = 1", "no constant"),
    ],
)
def test_a_focus_is_one_known_effect(focus, message):
    with pytest.raises(ValueError, match=message):
        bd.ols(TRIAL, trial()).fit().robustness(focus)


@pytest.mark.study
def test_the_report_leads_with_the_focus_and_keeps_names_as_text():
    data = cars()[0].rename(columns={"wt": "<b>$w"})
    report = (
        bd.ols('mpg ~ Q("<b>$w") + hp', data)
        .fit()
        .report(focus="<b>$w", n_resamples=199)
    )
    page, found = report.as_html(), report.sections["Robustness of the conclusion"]
    first_screen = page[: page.index("<h2>")]
    assert "<b>$" not in page
    for text in "mpg ~ Q(", "The average effect of", "original fit", "<img":
        assert text in first_screen
    assert pickle.loads(pickle.dumps(found)).as_text() == found.as_text()


@pytest.mark.study
def test_a_reports_statements_and_panels_agree():
    res = bd.ols(
        "read ~ income + english + lunch",
        real("AER", "CASchools").sample(frac=1, random_state=0),
    ).fit()
    verdict = " ".join(res.report(n_resamples=499).verdict)
    assert verdict.count(" df") == 1
    title = res.plot_residuals(panel="normal").axes[0].get_title("left")
    assert "Yes" in title or res.predictive_check().culprit != "tails"


def test_any_pair_of_levels_is_a_focus():
    res = bd.ols("time ~ treat", bd.datasets.load("poisons")).fit()
    text = res.predictive_check(focus="treat: B - D", n_resamples=199).findings[1]
    assert "treat (B - D)" in text


@pytest.mark.study
@pytest.mark.filterwarnings("ignore::boxdiag.BoxdiagWarning")
def test_a_confounded_design_can_be_overturned():
    res = bd.ols("Q('yield') ~ C(block) + N * P * K", real("datasets", "npk")).fit()
    assert 0 < len(res.robustness("N").rows_to_overturn) <= 4


@pytest.mark.study
def test_a_model_of_another_estimand_counts_against_the_conclusion():
    model = bd.ols("violent ~ law + income", real("AER", "Guns").query("year % 5 == 0"))
    found = model.fit(cov_type="cluster", cov_kwds={"groups": "state"}).robustness(
        "law"
    )
    frame = found.summary_frame()
    assert not frame.loc["allowing for clustering", "agrees"]
    assert not found.survives
    assert "allowing for clustering" in found.finding
