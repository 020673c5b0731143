"""robust_posterior() with no arguments, on the kinds of data that analysts have."""

import pickle

import numpy as np
import ordinary
import pandas as pd
import pytest
import statsmodels.api as sm
from benchmarks.composed import WAGES
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import bundled, real
from scipy import signal
from studies import sized

import boxdiag as bd


def draw(make, n, seed=0):
    return make(n, np.random.default_rng(seed))


def likely(post):
    return set(post.diagnosis.query("prob > 0.5").index)


def suspects(post):
    return list(post.prob_bad.index[post.prob_bad > 0.5])


def first_note(post):
    return post.summary().notes[0]


def assert_is(post, fit, tolerance=1e-3):
    assert np.max(np.abs(post.params.to_numpy() - fit.params) / fit.bse) < tolerance
    assert post.bse.to_numpy() == pytest.approx(fit.bse, rel=10 * tolerance)


@pytest.mark.parametrize(
    "make", [ordinary.ratings, ordinary.counts, ordinary.binary, ordinary.zeros]
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_tied_responses_get_the_mean_with_hc3(make, is_weighted):
    y, X = draw(make, 200)[:2]
    weights = 1 + is_weighted * (np.arange(200) % 3)
    post = bd.WLS(y, X, weights).fit().robust_posterior()
    assert_is(post, fit := sm.WLS(y, X, weights).fit(cov_type="HC3"))
    assert post.conf_int().to_numpy() == pytest.approx(fit.conf_int(), abs=0.01)
    assert post.n_bad == post.diagnosis.loc["outlier", "prob"] == 0
    assert "those of the mean, with HC3 intervals" in first_note(post)


@pytest.mark.parametrize("make", [ordinary.ratings, ordinary.binary, ordinary.zeros])
@pytest.mark.parametrize("codes", [[999], [999] * 9, [-999, -999, 999], [1e12]])
def test_codes_far_off_the_scale_are_as_if_left_out(make, codes):
    (y, X), k = draw(make, 200)[:2], len(codes)
    post = bd.OLS(np.r_[codes, y[k:]], X).fit().robust_posterior()
    assert_is(post, sm.OLS(y[k:], X[k:]).fit(cov_type="HC3"), 0.01)
    assert suspects(post) == list(range(k))
    assert likely(post) == {"outlier"}


def repeated(values, counts):
    return np.repeat(np.array(values, dtype=float), counts)


NORMAL = np.random.default_rng(0).normal(70, 10, 200)


@pytest.mark.parametrize(
    ("response", "codes"),
    [
        (repeated([0, 1], [195, 5]), []),
        (repeated([0, 1, 2], [10, 180, 10]), []),
        (repeated([0, 1, 2, 3, 7], [50, 50, 40, 40, 20]), []),
        (repeated([0, 1, 2, 50, 300], [96, 1, 1, 1, 1]), []),
        (repeated([0, 1, 9], [100, 90, 10]), [9]),
        (
            repeated([-9, 1, 2, 3, 4, 5, 98, 99], [3, 20, 20, 20, 20, 20, 2, 4]),
            [-9, 98, 99],
        ),
        (repeated([0, 0.18, 1], [500, 110, 97]), []),
        (repeated([0, 10, 20, 100], [200, 40, 40, 12]), []),
        (repeated([1, 3, 5, 7, 9], [20] * 5), []),
        (repeated([-2, -1, 0, 1, 2], [5, 10, 30, 30, 25]), []),
        (
            repeated([120, 180, 240, 348, 360, 480, 1e6], [9, 99, 9, 5, 900, 9, 1]),
            [1e6],
        ),
        (
            repeated([-1, 1, 2, 3, 4, 5, 8, 9], [3, 20, 20, 20, 20, 20, 2, 4]),
            [-1, 8, 9],
        ),
        (repeated([1, 2, 3, 4, 5, 99], [15, 15, 15, 15, 15, 25]), [99]),
        (repeated([9, 12, 13, 14, 15], [30, 90, 30, 30, 30]), []),
        (NORMAL.clip(max=80), []),
        (NORMAL, None),
        (NORMAL.round(), None),
        (np.r_[NORMAL, [0] * 20], None),
        (np.r_[NORMAL, [999] * 20], None),
    ],
)
def test_what_counts_as_tied_and_as_off_the_scale(response, codes):
    ties = find_ties(response)
    assert (ties and list(np.unique(response[ties.codes]))) == codes


def test_gross_errors_under_a_ceiling_are_still_discounted():
    x, e = np.random.default_rng(0).standard_normal((2, 200))
    y, X, bad = (
        np.minimum(50 + 10 * x + 3 * e, 66),
        sm.add_constant(x),
        np.argsort(-x)[20:30],
    )
    y[bad] -= 60
    post, good = bd.OLS(y, X).fit().robust_posterior(), np.delete(np.arange(200), bad)
    assert suspects(post) == sorted(bad)
    assert_is(post, sm.OLS(y[good], X[good]).fit(cov_type="HC3"), 0.01)


def test_rows_near_a_skewed_laws_edge_are_not_discounted():
    """The largest firm's salary is ordinary, and dropping it would change the story."""
    res = bd.ols("salary ~ roe + sales", real("wooldridge", "ceosal1")).fit()
    post = res.robust_posterior()
    assert post.prob_bad[122] < 0.5


def test_a_slope_for_each_level():
    res = bd.ols("mpg ~ wt * C(cyl)", real("datasets", "mtcars")).fit()
    post = res.robust_posterior()
    assert np.max(np.abs(post.params - res.params) / res.bse) < 0.5


def test_an_arm_with_no_events_still_has_an_interval():
    """Its upper limit is of the order of the rule of three's."""
    y, arm = repeated([0, 1, 0], [50, 20, 30]), np.arange(100) >= 50
    post = bd.OLS(y, sm.add_constant(1.0 * arm)).fit().robust_posterior()
    assert 0.1 * 3 / 50 < post.conf_int().iloc[0, 1] < 3 / 50


@pytest.mark.parametrize("n", [200, 5000])
def test_skewed_costs_get_the_mean_and_keep_their_tail(n):
    case = draw(ordinary.costs, n, 1)
    post, fit = case.posterior(), sm.OLS(case.y, case.X).fit(cov_type="HC3")
    assert_is(post, fit)
    assert "skew" in likely(post) - {"outlier"}
    assert not suspects(post)
    new = post.get_prediction(case.X[:2])
    assert new.predicted_mean == pytest.approx(fit.fittedvalues[:2], rel=1e-3)
    assert np.all(new.predicted_median < 0.8 * new.predicted_mean)


def test_a_slip_among_skewed_costs_is_still_discounted():
    y, X = draw(ordinary.costs, 200, 1)[:2]
    post = bd.OLS(np.r_[1e4, y[1:]], X).fit().robust_posterior()
    assert suspects(post) == [0]
    assert_is(post, sm.OLS(y[1:], X[1:]).fit(cov_type="HC3"), 0.01)


def test_skewed_errors_that_only_shift_give_a_sharper_slope_about_the_same_level():
    case = draw(ordinary.lognormal, 100)
    post, fit = case.posterior(), sm.OLS(case.y, case.X).fit()
    assert abs(post.params["x1"] - 1) < 2.5 * post.bse["x1"] < 1.25 * fit.bse[1]
    assert post.fittedvalues.mean() == pytest.approx(case.y.mean(), abs=1e-3)


def test_a_noisy_group_has_its_own_variance_and_no_bad_rows():
    case = draw(ordinary.noisy_group, 100)
    post = case.posterior()
    assert (likely(post), suspects(post)) == ({"variance"}, [])
    assert_is(post, sm.OLS(case.y, case.X).fit(cov_type="HC3"), 0.02)


@pytest.mark.parametrize("n", [30, 5000])
def test_short_tails_are_neither_bad_rows_nor_two_fits(n):
    post = draw(ordinary.uniform, n).posterior()
    assert not post.fits
    assert post.n_bad < 0.02 * n


def test_order_and_groups_bring_their_faults_in():
    case = draw(ordinary.trend, 100)
    post = case.posterior(groups=np.arange(100) // 25)
    weighed = ["outlier", "tails", "skew", "variance", "ar1", "cluster"]
    assert list(post.diagnosis.index) == weighed
    assert likely(post) == {"outlier", "ar1"}
    assert pickle.loads(pickle.dumps(post)).as_text() == post.as_text()


@settings(max_examples=6)
@given(
    st.sampled_from([ordinary.zeros, ordinary.coded_ratings, ordinary.fan_with_slips]),
    st.integers(0, 1000),
    st.floats(-6, 6),
)
def test_units_and_row_order_change_nothing(make, seed, power):
    (y, X), order = (
        draw(make, 100, seed)[:2],
        np.random.default_rng(seed).permutation(100),
    )
    unit = 10**power
    own = bd.OLS(y, X).fit().robust_posterior()
    other = bd.OLS(unit * y[order], X[order] * [1, -unit]).fit().robust_posterior()
    assert abs(own.params["x1"] + other.params["x1"]) < 0.15 * own.bse["x1"]
    assert other.bse["x1"] == pytest.approx(own.bse["x1"], rel=0.1)


def test_soup():
    post = bd.ols("SURENESS ~ PROD", real("ordinal", "soup")).fit().robust_posterior()
    assert post.params.iloc[1] == pytest.approx(1.13, abs=0.005)
    assert post.bse.iloc[1] == pytest.approx(0.089, abs=0.001)


def test_raw_poisons():
    post = bundled("poisons").robust_posterior()
    assert (likely(post), suspects(post)) == ({"variance"}, [])
    assert "The scale may be wrong" in first_note(post)
    assert 'robust_posterior(against="all")' in first_note(post)


def test_stars_prefer_the_main_sequence():
    post = bundled("stars_cyg").robust_posterior()
    assert suspects(post) == [11, 20, 30, 34]
    assert post.params["log_te"] == pytest.approx(2, abs=0.25)


def test_wood_shows_its_four_rows():
    wood = real("robustbase", "wood").set_axis(range(1, 21))
    post = bd.ols("y ~ x1 + x2 + x3 + x4 + x5", wood).fit().robust_posterior()
    assert suspects(post) == [4, 6, 8, 19]
    assert not post.fits or list(post.fits[0].far_rows) == [4, 6, 8, 19]


@pytest.mark.study
def test_grunfelds_firms_differ_in_their_variances():
    res = bd.ols("inv ~ value + capital + C(firm)", real("plm", "Grunfeld")).fit()
    post = res.robust_posterior()
    assert "C(firm)" in post.diagnosis.loc["variance", "where"]
    assert post.diagnosis.loc["variance", "prob"] > 0.99
    assert post.n_bad < 3


@pytest.mark.study
def test_part_time_wages_are_no_surer_than_hc3_allows():
    post = bd.ols(WAGES, real("AER", "CPS1988")).fit().robust_posterior()
    assert 0.014 < post.bse["parttime[T.yes]"] < 0.018
    assert post.n_bad < 0.01 * len(post.prob_bad)


@pytest.mark.study
def test_a_beer_tax_is_as_doubtful_as_in_the_clustered_fit():
    data = real("AER", "Fatalities").eval("rate = 1e4 * fatal / pop")
    errors = {
        "cov_type": "cluster",
        "cov_kwds": {"groups": pd.factorize(data.state)[0]},
    }
    res = bd.ols("rate ~ beertax + state + C(year)", data).fit(**errors)
    lower, upper = res.robust_posterior().conf_int().loc["beertax"]
    assert lower < -0.64 < 0 < upper


@pytest.mark.study
def test_raw_diamond_prices_are_sent_to_another_scale():
    diamonds = real("ggplot2", "diamonds")
    post = (
        bd.ols("price ~ carat + cut + color + clarity", diamonds)
        .fit()
        .robust_posterior()
    )
    assert post.n_bad < 0.01 * len(diamonds)
    assert "The scale may be wrong" in first_note(post)


def _misfit(kind):
    rng = np.random.default_rng(0)
    x, e = rng.uniform(0, 1, 300), rng.standard_normal(300)
    y = {
        "a second kind of row": x + e + 20 * (np.arange(300) % 3 == 0),
        "two halves": x + e + 20 * (np.arange(300) % 2),
        "phi is on its limit": x + signal.lfilter([1], [1, -1], e),
        "as heavy as it allows": x + rng.standard_t(0.9, 300),
        "the wrong form": 8 * x**2 - 9 + e * np.exp(3 * x - 2),
    }[kind]
    return y, sm.add_constant(x)


@pytest.mark.parametrize(
    ("sign", "options", "call"),
    [
        ("a second kind of row", {}, 'robust_posterior(against="all")'),
        ("a second kind of row", {"against": "all"}, ".sensitivity()"),
        pytest.param("two halves", {}, 'against="all"', marks=pytest.mark.study),
        ("phi is on its limit", {"order_by": np.arange(300)}, "predictive_check()"),
        ("as heavy as it allows", {"against": "tails"}, 'against="all"'),
        ("the wrong form", {}, 'robust_posterior(against="all")'),
    ],
)
def test_the_first_note_says_when_the_model_does_not_fit(sign, options, call):
    y, X = _misfit(sign)
    post = bd.OLS(y, X).fit().robust_posterior(**options)
    assert sign in first_note(post)
    assert call in first_note(post)
    if sign == "the wrong form":
        assert_is(post, sm.OLS(y, X).fit(cov_type="HC3"))


def test_a_shoulder_of_the_errors_is_not_passed_off_as_bad_rows():
    res = bd.ols("Volume ~ Lag2", real("ISLR", "Smarket")).fit()
    assert likely(res.robust_posterior()) == {"skew"}
    post = res.robust_posterior(against=["outlier", "tails"])
    assert "as near the rest as it allows" in first_note(post)


def test_a_model_that_fits_has_no_such_note():
    post = draw(ordinary.normal, 60).posterior()
    assert first_note(post) == "[1] No fault is more likely present than absent."


@pytest.mark.study
@pytest.mark.parametrize(
    ("make", "n"),
    sized(ordinary.TUNED, [(ordinary.binary, 200), (ordinary.zeros, 200)]),
)
def test_the_slopes_interval_covers(make, n):
    """benchmarks/robust_accuracy.py sets the same cases beside other programs."""
    rng, count = np.random.default_rng(2), 100
    cases = [make(n, rng) for _ in range(count)]
    lower, upper = np.array([case.posterior().conf_int().iloc[1] for case in cases]).T
    truth, target = cases[0].truth[1], 0.9 if n < 1000 else 0.92
    error = np.sqrt(target * (1 - target) / count)
    assert np.mean((lower < truth) & (truth < upper)) >= target - 2 * error
