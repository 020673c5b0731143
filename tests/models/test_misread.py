"""Dates, and numbers stored as text, among a formula's regressors."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from problems import T, line, trend

import boxdiag as bd

DAYS = pd.date_range("2020-01-01", periods=12)
HOURS = pd.date_range("2020-03-28 20:00", periods=12, freq="h", tz="Europe/London")
TIMES = {
    "datetimes": DAYS,
    "hours": pd.date_range("2020-01-01", periods=12, freq="h"),
    "zoned": DAYS.tz_localize("UTC"),
    "objects": DAYS.date,
    "text": DAYS.strftime("%Y-%m-%d"),
    "slashes": DAYS.strftime("%m/%d/%Y"),
    "periods": pd.period_range("2020-01", periods=12, freq="M"),
    "Arrow dates": pd.array(DAYS.date, "date32[pyarrow]"),
    "zoned days": pd.date_range("2020-03-25", periods=12, tz="Europe/London"),
    "zoned hours": HOURS,
    "text with offsets": HOURS.map(str),
    "durations": DAYS - DAYS[0],
}


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("kind", TIMES)
@pytest.mark.parametrize(("name", "term"), [("day", "day"), ("a day", "Q('a day')")])
def test_a_time_is_named_and_the_advice_gives_the_trend(kind, name, term):
    data = trend(**{name: TIMES[kind]})
    with pytest.raises((ValueError, TypeError), match=f"column {name} holds") as error:
        bd.ols(f"y ~ {term}", data).fit().predictive_check()
    code = re.search(r"the number (.*)\.$", str(error.value))[1]
    data[name] = eval(code, {"pandas": pd, "data": data})
    res = bd.ols(f"y ~ {term}", data).fit()
    np.testing.assert_allclose(res.resid, line().resid, atol=1e-6)


@pytest.mark.parametrize("kind", TIMES)
def test_a_panel_keeps_its_time_effects(kind):
    data = trend(day=TIMES[kind][T % 4], k=T % 4)
    term = "day"
    if kind.startswith(("zoned", "periods", "durations")):
        term = "C(day.astype(str))"
        with pytest.raises(TypeError, match=re.escape(term)):
            bd.ols("y ~ day", data)
    res = bd.ols(f"y ~ {term}", data).fit()
    np.testing.assert_allclose(res.resid, smf.ols("y ~ C(k)", data).fit().resid)
    assert "holds" not in res.score_test("outlier").as_text()


@pytest.mark.usefixtures("engine")
def test_the_advice_for_periods_suits_an_odd_name_and_a_gap():
    data = trend(**{"a day": pd.Series(TIMES["periods"][T % 4], T).where(T != 5)})
    with pytest.raises(TypeError) as error:
        bd.ols("y ~ Q('a day')", data)
    factor, number = re.search(
        r"write (.*)\. For.*number (.*)\.", str(error.value)
    ).groups()
    assert len(bd.ols(f"y ~ {factor}", data.dropna()).fit().params) == 4
    found = eval(number, {"pandas": pd, "data": data})
    np.testing.assert_allclose(found - found.min(), np.where(T != 5, T % 4, np.nan))


def test_dates_that_seldom_repeat_get_a_note():
    res = bd.diagnose(smf.ols("y ~ day", trend(day=DAYS[np.minimum(T, 8)])).fit())
    assert "column day holds dates" in res.score_test("ar1").summary().notes[-1]
    assert not res._source.regression.misread


def test_a_wide_design_is_not_blamed_on_innocent_columns():
    wide = dict(
        zip("abcdefghijklm", np.random.default_rng(0).random((13, 12)), strict=True)
    )
    data = trend(day=DAYS, code=T.astype(str), batch=(T % 2).astype(str), **wide)

    def misread(term):
        with pytest.warns(bd.BoxdiagWarning, match="Redundant"):
            return (
                bd.ols(f"y ~ {' + '.join(wide)} + {term}", data)
                .fit()
                ._source.regression.misread
            )

    assert misread("batch") == misread("C(day)") == ""
    assert misread("code").endswith("to_numeric on code.")
