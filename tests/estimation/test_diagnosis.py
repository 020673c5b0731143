"""Whether ``against="all"`` names the faults that are there, and no others."""

import numpy as np
import pytest
import scenarios
from problems import bundled, real
from studies import sized

import boxdiag as bd


def named(posterior):
    return set(posterior.diagnosis.query("prob > 0.5").index)


@pytest.mark.parametrize(
    ("name", "places"),
    [
        ("none", {}),
        ("boxcox outlier", {"boxcox": "y"}),
        (
            "cluster variance curvature",
            {"cluster": "g", "variance": "x1", "curvature": "x1"},
        ),
        ("ar1 variance outlier", {"ar1": "t", "variance": "x1"}),
    ],
)
def test_faults_are_named_placed_and_measured(name, places):
    scenario = scenarios.tuned(name, 500, 1)
    post = scenario.posterior()
    assert named(post) == scenario.faults
    # The fitted values have x1 in them.
    where = post.diagnosis["where"].str.removesuffix(" and the fitted values")
    assert where[list(places)].to_dict() == places
    x1 = scenario.data["x1"]
    sizes = {
        "boxcox": 0,
        "outlier": 0.06,
        "ar1": 0.6,
        "cluster": 0.45,
        "variance": np.exp(np.ptp(x1.quantile([0.025, 0.975])) / 2),
        "curvature": np.var(x1**2 / 2) / (np.var(x1**2 / 2) + 1),
    }
    for fault, row in post.diagnosis.loc[list(scenario.faults)].iterrows():
        assert abs(row["estimate"] - sizes[fault]) < 0.75 * (
            row["upper"] - row["lower"]
        )
    assert np.all(np.abs(post.params[1:] - scenario.slopes) < 3 * post.bse[1:])


@pytest.mark.study
def test_heavy_tails_and_skew_are_told_from_bad_rows():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(1500), rng.standard_normal(1500)])
    laws = {"tails": rng.standard_t(3, 1500), "skew": rng.lognormal(0, 0.7, 1500)}
    skewness = (np.exp(0.49) + 2) * np.sqrt(np.expm1(0.49))
    for (fault, errors), size in zip(laws.items(), (3, skewness), strict=True):
        post = bd.OLS(x[:, 1] - 5 + errors, x).fit().robust_posterior(against="all")
        assert named(post) == {fault}
        assert post.diagnosis.loc[fault, "estimate"] == pytest.approx(size, rel=0.3)
    assert post.params["const"] == pytest.approx(
        np.exp(0.245) - 5, abs=0.08
    )  # the mean


@pytest.mark.parametrize(("name", "power"), [("poisons", -0.75), ("wool", -0.06)])
def test_box_and_coxs_data_are_put_down_to_the_scale(name, power):
    post = bundled(name).robust_posterior(against="all")
    assert named(post) == {"boxcox"}
    assert post.diagnosis.loc["boxcox", "estimate"] == pytest.approx(power, abs=0.15)
    assert post.prob_bad.max() < 0.1
    assert post.finding.startswith("There is evidence for a Box-Cox transformation")


@pytest.mark.study
def test_raw_diamond_prices_are_put_down_to_the_scale():
    stones = real("ggplot2", "diamonds")
    res = bd.ols("price ~ carat + cut + color + clarity", stones).fit()
    post = res.robust_posterior(against="all")
    row = post.diagnosis.loc["boxcox"]
    assert (post.method, row["prob"]) == ("large-sample", pytest.approx(1))
    assert abs(row["estimate"]) < 0.2
    assert post.finding.startswith("There is evidence for a Box-Cox transformation")
    # The file stops at $18,823, so its largest stones are too cheap for any curve.
    assert (post.prob_bad[stones.carat < 1.8] > 0.5).mean() < 0.01


@pytest.mark.study
@pytest.mark.parametrize(
    ("name", "rows"), [("hbk", range(1, 11)), ("phones", range(15, 21))]
)
def test_planted_and_misrecorded_rows_are_put_down_to_bad_rows(name, rows):
    post = bundled(name).robust_posterior(against="all")
    assert post.finding.startswith("There is evidence for outliers")
    assert list(post.prob_bad.index[post.prob_bad > 0.5]) == list(rows)
    assert "boxcox" not in named(post)


def test_the_default_gives_bad_rows_a_small_chance_on_clean_data():
    clean, dirty = (scenarios.tuned(x, 96, 0).fit() for x in ("none", "outlier"))
    assert clean.robust_posterior().diagnosis.loc["outlier", "prob"] < 0.2
    assert dirty.robust_posterior().diagnosis.loc["outlier", "prob"] > 0.99
    assert clean.robust_posterior(against="outlier").diagnosis["prob"].item() == 1


def test_sensitivity_shows_the_fault_that_matters():
    """Clusters leave the estimates where they are, but widen those between groups."""
    scenario = scenarios.tuned("cluster", 500, 1)
    res = scenario.fit()
    table = res.robust_posterior(
        against=["cluster", "curvature"], groups="g"
    ).sensitivity()
    assert list(table.params) == [
        "posterior",
        "no cluster",
        "no curvature",
        "least squares",
    ]
    alone = res.robust_posterior(against="cluster", groups="g")
    assert table.bse["no curvature"].to_numpy() == pytest.approx(alone.bse, rel=0.02)
    assert table.bse["no cluster"].to_numpy() == pytest.approx(res.bse, rel=0.02)
    assert table.params["least squares"].to_numpy() == pytest.approx(res.params)
    moved = (table.params["no cluster"] - table.params["posterior"]) / table.bse[
        "posterior"
    ]
    assert table.moves["no cluster"].to_numpy() == pytest.approx(moved)
    first, second = table.summary().notes[:2]
    ratio = res.bse["Intercept"] / alone.bse["Intercept"]
    assert f"multiplies the SD of Intercept by {ratio:.1f}" in first
    assert "nonlinearity hardly matters" in second


def _study(make, name, n, count):
    """The shares named exactly and covered, and the RMSE over least squares'."""
    exact, covered, errors = [], [], []
    for seed in range(count):
        scenario = make(name, n, seed)
        post, slopes = scenario.posterior(), scenario.slopes
        lower, upper = post.conf_int()[1:].to_numpy().T
        exact.append(named(post) == scenario.faults)
        covered.append((lower < slopes) & (slopes < upper))
        errors.append([post.params[1:] - slopes, scenario.fit().params[1:] - slopes])
    ours, theirs = np.sqrt(np.mean(np.square(errors), axis=(0, 2)))
    rates = (
        np.mean(exact),
        np.mean(covered),
        np.mean(covered, axis=0).min(),
        ours / theirs,
    )
    print(
        f"\n| {name} | {n} | {{:.0%}} | {{:.1%}} | {{:.0%}} | {{:.3g}} |".format(*rates)
    )
    return len(scenario.faults), rates


@pytest.mark.study
@pytest.mark.filterwarnings("default::boxdiag.BoxdiagWarning")
@pytest.mark.parametrize("n", sized([96, 500], [96]))
@pytest.mark.parametrize(
    ("make", "name"),
    sized(
        [(scenarios.tuned, name) for name in scenarios.TUNED]
        + [(scenarios.held_out, name) for name in scenarios.HELD_OUT],
        [(scenarios.tuned, "ar1 variance outlier")],
    ),
)
def test_the_true_faults_are_named_and_the_slopes_covered(make, name, n):
    counts = {96: 100, 500: 30} if make is scenarios.tuned else {96: 30, 500: 20}
    count = sized(counts[n], 6)
    n_faults, (exact, covered, _, ratio) = _study(make, name, n, count)
    target = 0.85 if n_faults < 2 else 0.8
    # The limits allow two standard errors.
    assert exact >= target - 2 * np.sqrt(target * (1 - target) / count)
    assert covered >= 0.92 - 2 * np.sqrt(0.08 * 0.92 / (2 * count))
    assert n_faults or ratio < 1.03 + 0.2 / np.sqrt(count)


@pytest.mark.study
def test_heavy_tails_do_not_stand_in_for_the_bad_row_that_is_left_out():
    """One of Davis's rows has its height and its weight swapped."""
    res = bd.ols("weight ~ height + sex", real("carData", "Davis")).fit()
    table = res.robust_posterior(against="all").sensitivity()
    assert abs(table.moves.loc["height", "no outlier"]) > 0.5
    assert "no tails" not in table.moves or table.moves["no tails"].equals(
        table.moves["no outlier"]
    )
    assert "of equal variance changes" in " ".join(table.summary().notes)
