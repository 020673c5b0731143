"""Frames that change after a model is made, and frames from polars."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from problems import four_tables

import boxdiag as bd

pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")

FORMULAS = {
    "np.log(y) ~ 1": "range",
    "y ~ C(g)": "constant",
    "np.log(y) ~ np.sqrt(x) + g": "repeated",
    "I(y - y.mean()) ~ center(x)": "shuffled",
    "halve(y / x) ~ 1": "range",
    "np.log(gappy) ~ g": "shuffled",
    "high ~ g + np.log(x)": "range",
}
INDEXES = {
    "range": np.arange(60),
    "shuffled": np.arange(60) * 7 % 60,
    "repeated": np.arange(60) // 30,
    "constant": np.zeros(60, int),
}


def halve(x):
    return x / 2


def walk(index="range"):
    """A random walk in t, with its rows in no order."""
    rng = np.random.default_rng(0)
    t = rng.permutation(60)
    y = np.exp(rng.standard_normal(60).cumsum() / 5)[t]
    columns = {
        "t": t,
        "y": y,
        "x": rng.uniform(1, 2, 60),
        "g": rng.choice([*"abc"], 60),
    }
    columns |= {
        "gappy": np.where(t % 20 == 7, np.nan, y),
        "high": 1.0 * (y > np.median(y)),
    }
    return pd.DataFrame(columns, INDEXES[index])


def lag_one(res, **timing):
    return res.score_test("ar1", **timing).statistic


@pytest.mark.parametrize(("formula", "index"), FORMULAS.items())
def test_a_frame_sorted_in_place(engine, formula, index):
    for by, renumber in [("t", True), ("t", False), (["high", "x"], True)]:
        data = walk(index)
        if formula.startswith("high"):  # so that the last sort leaves the response
            data = data.sort_values("high").set_axis(data.index)
        theirs, model = smf.ols(formula, data).fit(), bd.ols(formula, data)
        early, times = bd.diagnose(theirs), data["t"].copy()
        expected = pytest.approx(lag_one(early, order_by=times.to_numpy()))
        assert lag_one(early, order_by="t") == expected
        assert lag_one(early, order_by=times + 1) == expected

        data.sort_values(by, inplace=True, ignore_index=renumber)
        ours, late = model.fit(), bd.diagnose(theirs)
        for res in (ours, early):
            assert lag_one(res, order_by="t") == expected
            assert lag_one(res, order_by=times) == expected
        assert lag_one(late, order_by=times.to_numpy()) == expected
        for res, key in [(late, "t"), *((r, data["t"]) for r in (ours, early, late))]:
            if not renumber and data.index.is_unique:
                assert lag_one(res, order_by=key) == expected
            else:
                with pytest.raises(ValueError, match=r"sorted or edited|not match"):
                    lag_one(res, order_by=key)


def test_the_refusal_covers_groups_and_its_advice_works():
    data = walk()
    model = smf.ols("np.log(y) ~ 1", data)
    data.sort_values("t", inplace=True, ignore_index=True)
    with pytest.raises(ValueError, match=r"groups cannot .* Make the model again"):
        bd.diagnose(model.fit()).predictive_check(groups="g")
    again = bd.diagnose(smf.ols("np.log(y) ~ 1", data).fit())
    e = np.log(data["y"].to_numpy()) - np.log(data["y"]).mean()
    assert lag_one(again, order_by="t") == pytest.approx(e[1:] @ e[:-1] / (e @ e))


def test_an_array_fits_design_sorted_in_place():
    data = walk()
    design = sm.add_constant(data[["t"]])
    fit = sm.OLS(data["y"], design).fit()
    design.sort_values("t", inplace=True, ignore_index=True)
    with pytest.raises(ValueError, match="sorted or edited"):
        lag_one(bd.diagnose(fit), order_by="t")


@pytest.mark.parametrize(
    "formula",
    [
        "I(y + k) ~ I(x * k)",
        "outside ~ x",
        "y.diff() ~ x.shift()",
        "I(y + np.random.rand(60)) ~ np.random.rand(60)",
        "np.log(y - 0.5) ~ bs(x, 4)",
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_an_untouched_frame_is_never_refused(formula):
    data = walk("repeated")
    k, outside = 1, data["y"].to_numpy()
    fit = smf.wls(formula, data, weights=data["gappy"]).fit()
    k, outside = k + 1, outside * 2
    res = bd.diagnose(fit)
    expected = lag_one(res, order_by=data["t"].to_numpy())
    for key in ("t", data["t"], 100 - data["t"]):
        assert lag_one(res, order_by=key) == pytest.approx(expected)


def test_edits_that_move_no_row_are_not_refused():
    data = walk()
    fit = smf.ols("np.log(y) ~ x", data).fit()
    early = bd.diagnose(fit)
    expected = lag_one(early, order_by="t")
    data["x"] *= 100
    data["later"] = data["t"] + 5
    assert lag_one(bd.diagnose(fit), order_by="later") == expected
    data.loc[3, "y"] = np.nan
    assert lag_one(early, order_by=data["later"]) == expected
    assert (
        lag_one(pickle.loads(pickle.dumps(early)), order_by=data["later"]) == expected
    )


def polars_and_pandas():
    data = walk().drop(columns="high")
    data["day"] = pd.Timestamp("2020") + pd.to_timedelta(data["t"], "D")
    return pl.from_pandas(data).with_columns(pl.col("day").cast(pl.Date)), data


@pytest.mark.parametrize(
    "use",
    [
        lambda d: four_tables(
            bd.wls("gappy ~ t + g", d, weights="x").fit(), order_by="t"
        ),
        lambda d: lag_one(bd.ols("y ~ x", d).fit(), order_by="day", groups="g"),
        lambda d: lag_one(bd.ols("y ~ x", d).fit(), order_by=d["day"], groups=d["g"]),
        lambda d: bd.wls("y ~ t", d, subset=d["t"] > 9, weights=d["x"]).fit().bse,
        lambda d: bd.ols("y ~ x", d).fit("qr", "cluster", {"groups": d["g"]}).bse,
        lambda d: lag_one(bd.WLS(d["y"], d[["x", "t"]], d["x"]).fit(), order_by="t"),
        lambda d: bd.OLS(d["y"], d[["x", "t"]]).fit().predict(d[["x", "t"]].head(3)),
        lambda d: bd.ols("y ~ x + g", d).fit().get_prediction(d.head(3)).conf_int(),
        lambda d: (
            bd.ols("y ~ x + g", d)
            .fit()
            .robust_posterior(0.01)
            .get_prediction(d.head(3))
            .summary_frame()
        ),
        lambda d: (
            bd.bayes_lm("y ~ g", d, weights="x")
            .fit()
            .get_prediction(d.head(3), weights=d["x"].head(3))
            .summary_frame()
        ),
        lambda d: (
            bd.bayes_lm(
                "y ~ x + g",
                d.tail(30),
                bd.Prior.from_results(bd.ols("y ~ x + g", d.head(30)).fit()),
            )
            .fit()
            .params
        ),
    ],
)
def test_polars_is_as_pandas(use):
    np.testing.assert_allclose(*map(use, polars_and_pandas()))


def test_a_statsmodels_fit_on_polars():
    def numbers(data):
        fit = smf.ols("y ~ x", data).fit()
        later = bd.bayes_lm("y ~ x", data, bd.Prior.from_results(fit)).fit()
        res = bd.diagnose(fit)
        return np.r_[lag_one(res, order_by="t"), res.predict(data.head(3)), later.bse]

    np.testing.assert_allclose(*map(numbers, polars_and_pandas()))


def test_a_polars_series_has_no_labels_and_goes_by_position():
    data = walk("shuffled")
    res = bd.wls("y ~ t", data, weights=pl.Series(data["x"].to_numpy())).fit()
    expected = lag_one(bd.wls("y ~ t", data, weights="x").fit(), order_by="t")
    assert lag_one(res, order_by=pl.Series(data["t"].to_numpy())) == expected


@pytest.mark.parametrize("make", [bd.ols, bd.bayes_lm])
def test_a_polars_categorical_predicts_from_a_few_of_its_levels(make):
    data = pl.DataFrame({"y": [1.0, 2, 5, 7, 10, 14], "g": [*"ccaabb"]})
    data = data.cast({"g": pl.Categorical})
    np.testing.assert_allclose(make("y ~ g", data).fit().predict(data[-2:]), 12)


def test_diagnose_runs_nothing_that_could_change_the_users_state():
    data, rng, calls = walk(), np.random.default_rng(0), []

    def counted(x):
        calls.append(1)
        return x

    for formula in [
        "np.random.permutation(y) ~ x",
        "y ~ x + rng.normal(size=60)",
        "counted(y) ~ counted(x)",
    ]:
        fit = smf.ols(formula, data).fit()
        before = np.random.get_state(), rng.bit_generator.state, len(calls)  # noqa: NPY002
        assert bd.diagnose(fit).score_test("ar1", order_by="t").n_pairs == 59
        after = np.random.get_state(), rng.bit_generator.state, len(calls)  # noqa: NPY002
        np.testing.assert_equal(after, before)


def test_a_response_in_new_units_has_not_moved():
    data = walk()
    fit = smf.ols("np.log(y + 10) ~ x", data).fit()
    expected = lag_one(bd.diagnose(fit), order_by=data["t"].to_numpy())
    data["y"] *= 2
    assert lag_one(bd.diagnose(fit), order_by="t") == expected


def test_a_dict_of_series_is_read_as_a_frame():
    data = bd.datasets.load("ozone").dropna()
    frame, columns = (bd.ols("ozone ~ np.log(wind)", x) for x in (data, dict(data)))
    slope = frame.fit().params["np.log(wind)"] * np.mean(1 / data["wind"])
    assert columns.fit().marginal_effects("wind").params.iloc[0] == pytest.approx(slope)
