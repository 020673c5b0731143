"""A column means the same however it is stored, and under either formula engine."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import boxdiag as bd

pytestmark = pytest.mark.usefixtures("engine")

N, GAP = 48, 5
ROWS = np.arange(N)
rng = np.random.default_rng(0)
DATA = pd.DataFrame({"y": 9 + rng.normal(size=N), "x": rng.normal(size=N)}).round(2)
NUMBERS = pd.Series(rng.integers(100, 900, N) / 100)
CODES = pd.Series([str(7 - i % 8) for i in ROWS])
HOURS = pd.Series(pd.date_range("2021-03-01", periods=N, freq="h")[::-1])
DAYS = pd.Series(pd.date_range("2021-03-01", periods=N)[::-1])


def gapped(values):
    return [None if i == GAP else x for i, x in enumerate(values)]


def arrow(values, kind=None):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(gapped(values), kind)))


DECIMALS = [Decimal(str(x)) for x in NUMBERS]
STORED_NUMBERS = {
    "Decimal": pd.Series(gapped(DECIMALS)),
    "Decimal and float": pd.Series(gapped([NUMBERS[0], *DECIMALS[1:]])),
    "decimal128": arrow(DECIMALS, pa.decimal128(6, 2)),
    "double": arrow(NUMBERS),
}
STORED_CODES = {
    "string": arrow(CODES, pa.string()),
    "large_string": arrow(CODES, pa.large_string()),
    "dictionary": arrow(CODES, pa.dictionary(pa.int8(), pa.string())),
    "dictionary of int": arrow(map(int, CODES), pa.dictionary(pa.int8(), pa.int64())),
}
STORED_TIMES = {
    "date32": (arrow(DAYS.dt.date, pa.date32()), DAYS),
    "date64": (arrow(DAYS.dt.date, pa.date64()), DAYS),
    "timestamp": (arrow(HOURS, pa.timestamp("s")), HOURS),
    "zoned": (arrow(HOURS, pa.timestamp("us", "UTC")), HOURS.dt.tz_localize("UTC")),
}


def each(cases):
    return pytest.mark.parametrize("stored", cases.values(), ids=cases)


def assert_same(use, stored, plain):
    frames = DATA.assign(v=stored), DATA.assign(v=plain.where(ROWS != GAP))
    before = frames[0].copy()
    assert_allclose(*map(use, frames), rtol=1e-7)
    pd.testing.assert_frame_equal(frames[0], before)


def fit_and_predict(formula):
    def use(data):
        res, post = bd.ols(formula, data).fit(), bd.bayes_lm(formula, data).fit()
        new = [data[:8], data[8:10]]  # with a gap, and with few levels
        predictions = [fit.predict(rows) for fit in (res, post) for rows in new]
        return np.concatenate([res.params, *predictions])

    return use


def weighted(data):
    return bd.wls("y ~ x", data, weights="v").fit().params


def in_arrays(data):
    design = data[["x", "v"]].assign(const=1.0)
    res = bd.OLS(data["y"], design, missing="drop").fit()
    other = bd.WLS(data["v"], data["x"], data["v"], missing="drop").fit()
    post = res.robust_posterior(0.01, max_bad=1)
    return np.r_[res.params, other.params, res.predict(design), post.predict(design)]


def as_option(option):
    def use(data):
        res = bd.ols("y ~ x", data.drop(GAP)).fit()
        test = res.score_test("ar1", **{option: "v"})
        return test.durbin_watson, test.n_pairs

    return use


@each(STORED_NUMBERS)
@pytest.mark.parametrize(
    "use",
    [fit_and_predict("y ~ v"), fit_and_predict("np.log(v) ~ x"), weighted, in_arrays],
    ids=["regressor", "response", "weights", "arrays"],
)
def test_numbers(stored, use):
    assert_same(use, stored, NUMBERS)


def test_whole_decimals_count_steps():
    steps = pd.Series(ROWS + 9 * (ROWS > 20))
    assert_same(
        as_option("order_by"), pd.Series([Decimal(x) for x in steps.tolist()]), steps
    )


def test_decimals_in_lists_arrays_dicts_and_polars():
    expected = smf.ols("y ~ v", DATA.assign(v=NUMBERS)).fit()
    res = bd.ols("y ~ v", pl.DataFrame({"y": DATA["y"], "v": DECIMALS})).fit()
    assert_allclose(res.params, expected.params)
    new = pl.DataFrame({"v": DECIMALS[:2]}), {"v": DECIMALS[:2]}
    for rows in new:
        assert_allclose(
            res.robust_posterior(0.01, max_bad=0).predict(rows), res.fittedvalues[:2]
        )
    design = np.array([[1, x] for x in DECIMALS])
    res = bd.OLS([Decimal(str(y)) for y in DATA["y"]], design).fit()
    assert_allclose(res.predict(design), expected.fittedvalues)


@each(STORED_CODES)
def test_codes_are_a_factor(stored):
    assert len(bd.ols("y ~ v", DATA.assign(v=stored)).fit().params) == 8
    assert_same(fit_and_predict("y ~ v + x"), stored, CODES)


@each(STORED_CODES)
def test_codes_as_groups(stored):
    def use(data):
        res = bd.ols("y ~ x", data.drop(GAP).assign(t=lambda d: d.index // 8)).fit()
        return res.score_test("ar1", order_by="t", groups="v").pvalue

    assert_same(use, stored, CODES)


def test_an_ordered_dictionary_keeps_its_order():
    kind = pa.dictionary(pa.int8(), pa.string(), ordered=True)
    stored = pd.Series(
        pa.array(pd.Categorical(CODES, CODES[:8], True), kind),
        dtype=pd.ArrowDtype(kind),
    )
    assert bd.ols("y ~ v", DATA.assign(v=stored)).fit().params.index[1] == "v[T.6]"


@pytest.mark.parametrize("dtype", ["boolean", "bool[pyarrow]"])
@pytest.mark.parametrize("fitted", [ROWS, ROWS[ROWS != GAP]], ids=["gap", "no gap"])
def test_booleans(dtype, fitted):
    plain = DATA.assign(v=ROWS % 3 == 0)
    data = DATA.assign(v=pd.array(gapped(plain["v"]), dtype))
    res = bd.ols("y ~ v * x", data.iloc[fitted]).fit()
    expected = smf.ols("y ~ v * x", plain.drop(GAP)).fit()
    pd.testing.assert_series_equal(res.params, expected.params)
    assert_allclose(res.predict(data), expected.predict(plain).where(ROWS != GAP))
    assert_allclose(res.predict(data[:3]), expected.fittedvalues[:3])
    res = bd.OLS(data["y"], data[["v"]], missing="drop").fit()
    assert_allclose(res.params, plain.drop(GAP).query("v")["y"].mean())


@each(STORED_TIMES)
def test_times(stored):
    assert_same(as_option("order_by"), *stored)
    assert_same(fit_and_predict("y ~ I(v.dt.day)"), *stored)


@each(STORED_TIMES)
@pytest.mark.parametrize("fit", [bd.ols, smf.ols])
@pytest.mark.parametrize("is_index", [False, True])
def test_outliers_share_a_time(stored, fit, is_index):
    def notes(times):
        data = DATA.assign(v=times, y=DATA["y"] + 30 * (ROWS % 12 == 0)).drop(GAP)
        res = fit("y ~ x", data.set_index("v") if is_index else data).fit()
        return bd.diagnose(res).robust_posterior(0.01, max_bad=4).notes

    assert notes(stored[0]) == notes(stored[1])


def test_small_integers_keep_their_digits():
    data = DATA.assign(v=(100 + ROWS).astype("uint8"))
    formula = "np.log(v) ~ I(v ** 2)"
    expected = smf.ols(formula, data.astype(float)).fit()
    assert_allclose(bd.ols(formula, data).fit().params, expected.params)


def notes_on(formula, data):
    return " ".join(bd.diagnose(smf.ols(formula, data).fit()).score_test("ar1").notes)


def test_a_statsmodels_fit_that_read_decimals_as_a_factor():
    data = DATA.assign(v=[Decimal(x) / 10 for x in CODES])
    assert "v holds Decimals, which statsmodels read as a" in notes_on("y ~ v", data)
    assert "Decimals" not in notes_on("y ~ C(v)", data)
    fit = smf.ols("y ~ C(v)", data).fit()
    assert_allclose(bd.diagnose(fit).predict(data), fit.fittedvalues)


@pytest.mark.parametrize("kind", ["string", "dictionary"])
def test_a_statsmodels_fit_that_read_text_as_a_slope(engine, kind):
    if engine == "patsy":
        pytest.skip("patsy refuses Arrow text")
    data = DATA.assign(v=STORED_CODES[kind]).drop(GAP)
    assert "which statsmodels read as one slope" in notes_on("y ~ x + v", data)
    assert "one slope" not in notes_on("y ~ x + C(v)", data)
