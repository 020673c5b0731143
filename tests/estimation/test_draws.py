"""The same call repeats, and different posteriors never share their noise."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from problems import line, line_with_prior, random_problem, trend
from scipy import integrate, signal, stats

import boxdiag as bd

POISONS = bd.datasets.load("poisons")
POSTERIORS = {
    "Bayesian": lambda res: res,
    "fixed": lambda res: res.robust_posterior(0.01),
    "learnt": lambda res: res.robust_posterior(against="outlier"),
}


def arm(treatment):
    return bd.bayes_lm("np.log(time) ~ 1", POISONS[POISONS["treat"] == treatment]).fit()


def assert_independent(a, b):
    correlations = stats.spearmanr(a, b).statistic[: a.shape[1], a.shape[1] :]
    assert np.abs(correlations).max() < 4 / np.sqrt(len(a))


def test_one_treatments_chance_of_beating_another():
    times = (np.log(POISONS["time"][POISONS["treat"] == name]) for name in "CD")
    c, d = (stats.t(len(y) - 1, y.mean(), y.sem()) for y in times)
    exact = integrate.quad(lambda x: c.pdf(x) * d.sf(x), -4, 3)[0]
    assert round(exact, 2) == 0.96
    wins = arm("D").sample(4000)["Intercept"] > arm("C").sample(4000)["Intercept"]
    assert wins.mean() == pytest.approx(exact, abs=0.012)


@pytest.mark.parametrize("rng", [None, 0])
@pytest.mark.parametrize("make", POSTERIORS.values(), ids=POSTERIORS)
def test_two_fits_are_independent_and_each_repeats(make, rng):
    c, d, again = (make(arm(name)).sample(4000, rng=rng) for name in "CDC")
    assert_independent(c, d)
    pd.testing.assert_frame_equal(c, again)


@pytest.mark.parametrize(
    "make",
    [
        lambda: bd.bayes_lm("y ~ t", trend().set_axis(range(12))).fit(),
        lambda: bd.bayes_lm("z ~ t", trend(z=trend()["y"])).fit(),
        line_with_prior,
        lambda: line().robust_posterior(0.01),
    ],
    ids=["other rows", "another response", "another prior", "another model"],
)
def test_equal_numbers_do_not_make_the_same_fit(make):
    own = bd.bayes_lm("y ~ t", trend()).fit()
    assert_independent(own.sample(4000), make().sample(4000))


@pytest.mark.parametrize("make", POSTERIORS.values(), ids=POSTERIORS)
def test_too_many_draws_are_refused(make):
    with pytest.raises(ValueError, match="size=50000000 or fewer"):
        make(arm("C")).sample(10**9)


def faulty():
    """Groups with levels of SD 2, in series with a correlation of 0.6."""
    rng = np.random.default_rng(0)
    x, e = rng.standard_normal((2, 20, 8))
    y = 30 + x + signal.lfilter([1], [1, -0.6], e) + 2 * rng.standard_normal((20, 1))
    data = pd.DataFrame({"x": x.ravel(), "y": y.ravel(), "g": np.arange(160) // 8})
    return data.assign(y=data["y"] + 25 * (data.index == 11))


BAD_ROWS = {"outlier_share", "kappa", "direction"}
# For each fault, the parameter that its row of the diagnosis describes.
SIZES = {
    "boxcox": "power",
    "ar1": "phi",
    "outlier": "outlier_share",
    "sign": "sign_share",
    "tails": "inverse_df",
    "skew": "skewness",
    "variance": "sd_ratio",
    "cluster": "group_share",
    "curvature": "curve_share",
}


@pytest.mark.parametrize("against", [*SIZES, ["boxcox", "outlier"]], ids=str)
def test_draws_have_the_error_model(against):
    options = {"groups": "g"} if against in ("cluster", "ar1") else {}
    post = bd.ols("y ~ x", faulty()).fit().robust_posterior(against=against, **options)
    draws, faults = post.draws(), post.diagnosis.index
    others = {"outlier": BAD_ROWS, "cluster": {"group_sd"}}
    names = {name for x in faults for name in (SIZES[x], *others.get(x, ()))}
    assert set(draws) == {"Intercept", "x", "sigma", *names}
    for fault, row in post.diagnosis.iterrows():
        median = np.median(draws[SIZES[fault]]) ** (-1 if fault == "tails" else 1)
        assert abs(median - row.estimate) < 0.1 * (row.upper - row.lower)
    assert abs(draws["x"].mean() - post.params["x"]) < 0.1 * post.bse["x"]
    assert draws["x"].std() == pytest.approx(post.bse["x"], rel=0.1)


@pytest.mark.parametrize("weight", [1, 100])
def test_the_groups_sd_is_that_of_a_mixed_model(weight):
    data = faulty().drop(11).assign(w=weight)
    res = bd.wls("y ~ x", data, weights="w").fit()
    draws = res.robust_posterior(against="cluster", groups="g").draws()
    mixed = smf.mixedlm("y ~ x", data, groups="g").fit()
    expected = np.sqrt([mixed.cov_re.iloc[0, 0], mixed.scale * weight])
    found = [np.median(draws[name]) for name in ("group_sd", "sigma")]
    assert found == pytest.approx(expected, rel=0.06)


@pytest.mark.parametrize("against", ["boxcox", ["boxcox", "variance"]], ids=str)
def test_a_parameter_is_drawn_jointly_with_the_coefficients(against):
    res = bd.ols("cycles ~ x1 + x2 + x3", bd.datasets.load("wool")).fit()
    draws = res.robust_posterior(against=against).draws()
    # With a higher power the response is more skewed, and so has a greater mean.
    assert stats.spearmanr(draws["power"].ravel(), draws["Intercept"].ravel())[0] > 0.5


def test_the_defaults_draws_have_normal_values_where_a_fault_is_absent():
    post = bd.ols("y ~ x", faulty()).fit().robust_posterior(groups="g")
    draws = post.draws()
    assert all(np.isfinite(x).all() for x in draws.values())
    for fault in "tails", "skew", "cluster":
        share = np.mean(draws[SIZES[fault]] != 0)
        assert share == pytest.approx(post.diagnosis["prob"][fault], abs=0.05)
    assert draws["x"].std() == pytest.approx(post.bse["x"], rel=0.1)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_keeps_every_name():
    arviz = pytest.importorskip("arviz")
    renamed = {
        "I(x / w)": "I(x _ w)",
        "a/b": "a_b_",
        "draw": "draw__",
        **{
            x: f"{x}_"
            for x in ["chain", "sample", "summary", "metric", "hdi", "ci_bound"]
        },
        **{x: x for x in ["a_b", "draw_", "sigma", "sigma_", "phi"]},
    }
    y, X = random_problem(0, 60, len(renamed))
    res = bd.OLS(y, pd.DataFrame(X, columns=[*renamed])).fit()
    post = res.robust_posterior(against="ar1")
    dataset = arviz.convert_to_dataset(post.draws())
    means = arviz.summary(dataset, round_to="none")["mean"]
    assert set(means.index) == {*renamed.values(), "sigma__", "phi_"}
    assert set(arviz.extract(dataset).data_vars) == set(means.index)
    gaps = (means[[*renamed.values()]].to_numpy() - post.params) / post.bse
    assert gaps.abs().max() < 0.1


def test_columns_that_share_a_name_keep_their_draws():
    y, X = random_problem(0)
    draws = bd.BayesLM(y, pd.DataFrame(X, columns=["a", 1, "1"])).fit().draws()
    assert list(draws) == ["a", "1", "1_", "sigma"]
