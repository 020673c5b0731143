"""trusted=, what the outliers share, and the methods paragraph."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from problems import bundled
from scipy import stats
from studies import sized

import boxdiag as bd


def trial(rows=(3, 40), n=80, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.standard_normal(n), "arm": np.arange(n) % 2})
    data["y"] = data["x"] + rng.standard_normal(n) + 15 * data.index.isin(rows)
    return data.assign(site=np.arange(n) % 8)


def fit(data):
    return bd.ols("y ~ x + arm", data).fit()


LABELLED = trial().set_axis([f"p{i}" for i in range(80)])
LABELLED.loc["p0", "x"] = np.nan
MASK = LABELLED.index == "p40"


@pytest.mark.parametrize(
    "trusted",
    [
        "p40",
        ["p40"],
        {"p40", "p0"},
        pd.Index(["p40"]),
        MASK,
        list(MASK[1:]),
        pd.Series(MASK, LABELLED.index)[::-1],
    ],
    ids=lambda x: type(x).__name__,
)
def test_a_trusted_row_counts_in_full(trusted):
    post = fit(LABELLED).robust_posterior(trusted=trusted)
    assert (post.prob_bad["p40"], post.weights["p40"]) == pytest.approx(
        (0, 1), abs=1e-9
    )
    assert "1 had been specified as valid" in post.describe()


@pytest.mark.parametrize(
    "options", [{"against": "outlier"}, {"eps": 0.01}, {"against": "all"}]
)
def test_other_posteriors_take_trusted_rows(options):
    res = fit(trial())
    assert res.robust_posterior(**options).prob_bad[40] > 0.5
    assert res.robust_posterior(**options, trusted=[40]).prob_bad[40] < 1e-9


def test_labels_of_several_levels_of_dates_and_of_arrays():
    data, dates = trial(), pd.date_range("2020", periods=80)
    fits = {
        (0, 40): fit(data.set_index(["site", data.index])),
        "2020-02-10": fit(data.set_axis(dates)),
        40: bd.OLS(data["y"].to_numpy(), sm.add_constant(data["x"].to_numpy())).fit(),
    }
    for label, res in fits.items():
        assert res.robust_posterior(trusted=label).prob_bad.iloc[40] < 1e-9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trusted": ["p40", "p400"]}, "match no row: 'p400'"),
        ({"trusted": [40]}, "match no row: 40"),
        ({"trusted": "All"}, "match no row: 'All'"),
        ({"trusted": True}, "must be row labels"),
        ({"trusted": MASK[:10]}, "has 10 values"),
        ({"trusted": "all", "against": "tails"}, "does not apply"),
        ({"trusted": "all", "eps": 0.01, "max_bad": 2}, "cannot be given with"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit(LABELLED).robust_posterior(**options)


def test_with_every_row_trusted_the_estimates_are_the_fits():
    data = trial()
    priors = (bd.Prior({"x": (0, 0.2)}, conjugate=x) for x in (False, True))
    fits = [bd.bayes_lm("y ~ x + arm", data, prior).fit() for prior in priors]
    for res in *fits, bd.wls("y ~ x + arm", data, weights=1 + data["site"]).fit():
        post = res.robust_posterior(trusted="all")
        pd.testing.assert_series_equal(post.params, res.params, atol=1e-6)
        assert post.n_bad == 0
        both = res.robust_posterior().with_outliers
        assert both["coef"].to_numpy() == pytest.approx(res.params, abs=1e-6)


def test_estimates_with_the_outliers_are_shown_only_if_they_matter():
    assert "with outliers" in fit(trial()).robust_posterior().as_latex()
    assert "with outliers" not in fit(trial(())).robust_posterior().as_latex()


def pattern(post, **options):
    check = post.predictive_check(checks="outlier_pattern", **options)
    return check.summary_frame().iloc[0]


def test_outliers_in_one_group_have_fishers_pvalue():
    post = fit(trial([2, 18, 34, 50, 66])).robust_posterior(groups="site")
    assert "all 5 have site = 2 (as do 12% of all observations)" in " ".join(post.notes)
    exact = stats.fisher_exact([[5, 5], [0, 70]], alternative="greater").pvalue
    # Eight sites; and three ways to look, by arm, by site and for runs.
    assert pattern(post)["pvalue"] == pytest.approx(exact * 8 * 3)
    assert pickle.loads(pickle.dumps(post)).as_text() == post.as_text()


def test_a_run_has_the_share_of_all_sets_that_are_as_joined():
    y = np.random.default_rng(0).standard_normal(30) + 30 * np.isin(
        range(30), [9, 10, 11]
    )
    post = bd.OLS(y, np.ones(30)).fit().robust_posterior()
    exact = np.mean([c - a == 2 for a, _, c in combinations(range(30), 3)])
    assert pattern(post)["pvalue"] == pytest.approx(exact)
    assert "all 3 are consecutive, from row 9 to row 11" in " ".join(post.notes)


@pytest.mark.study
def test_scattered_outliers_seldom_alarm_and_those_of_one_arm_do():
    count, found = sized(300, 15), []
    for seed in range(count):
        rng = np.random.default_rng([seed, 1])
        rows = (
            rng.choice(200, 10, replace=False),
            2 * rng.choice(100, 10, replace=False),
        )
        posts = (fit(trial(x, 200, seed)).robust_posterior() for x in rows)
        found.append([pattern(post, groups="site")["pvalue"] <= 0.05 for post in posts])
    size, power = np.mean(found, axis=0)
    print(f"\nfalse alarms {size:.1%}, power {power:.0%}")
    assert size < 0.05 + 2 * np.sqrt(0.05 / count)
    assert power > 0.9


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        (
            {},
            [
                "least-squares regression of y",
                "HC3 covariance (MacKinnon",
                "2 had an outlier",
            ],
        ),
        ({"groups": "site"}, ["CR2", "site (8 clusters)", "Survey Methodology"]),
        ({"order_by": np.arange(80)}, ["generalised least squares for AR(1)"]),
        ({"trusted": "all"}, ["No observation was allowed to be an outlier"]),
        ({"eps": 0.01}, ["5 times that of the other", "0.0476", "credible intervals"]),
        (
            {"against": "ar1"},
            ["AR(1) serial correlation", "numerical integration"],
        ),
        ({"against": ["tails", "variance"]}, ["heavy tails and heteroscedasticity"]),
    ],
)
def test_the_methods_paragraph_says_what_was_done(options, phrases):
    text = fit(trial()).robust_posterior(**options).describe()
    for phrase in *phrases, "The estimand is", f"boxdiag {bd.__version__}", "383-430":
        assert phrase in text
    assert "\n" not in text


def test_every_other_posterior_has_a_paragraph_too():
    res, prior = bundled("wool"), bd.Prior({"x": (1, 0.5)}, sigma=2, sigma_df=4)
    assert "geometric mean" in res.robust_posterior(against="boxcox").describe()
    assert "The penalty, 0.1," in res.ridge_compatibility(0.1).describe()
    assert "normal prior on x," in bd.bayes_lm("y ~ x", trial(), prior).fit().describe()


@pytest.mark.study
def test_a_mask_of_zeros_and_ones_is_not_read_as_labels():
    res = bd.ols("calls ~ year", bd.datasets.load("phones")).fit()
    mask = np.arange(24) >= 14
    assert res.robust_posterior(trusted=1 * mask).prob_bad[mask].max() < 1e-9
    with pytest.raises(ValueError, match="row labels, a mask"):
        res.robust_posterior(trusted=slice(0, 5))
