"""A repair that a note spells out runs on the user's frame, and does as it says."""

import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import boxdiag as bd

pytestmark = pytest.mark.usefixtures("engine")

N, BREAK, GAP = 120, 61, 30
T = np.arange(N)
E = np.random.default_rng(0).standard_normal(N)
MONTHS = pd.Series(pd.date_range("2000-01-01", periods=N, freq="MS"))
DAYS = pd.Series(pd.date_range("2021-03-01", periods=N))
# The break is at the second 01:00 of the night when the clocks go back.
HOURS = pd.Series(
    pd.date_range("2021-10-28 13:00", periods=N, freq="h", tz="Europe/London")
)
# Each with the steps in its cycle, or None if no formula is offered for one.
TIMES = {
    "datetimes": (MONTHS, 12),
    "date objects": (MONTHS.dt.date, 12),
    "date32": (MONTHS.dt.date.astype("date32[pyarrow]"), 12),
    "Arrow timestamps": (DAYS.astype("timestamp[ms][pyarrow]"), 7),
    "zoned days": (DAYS.dt.tz_localize("Europe/London"), 7),
    "zoned hours": (HOURS, None),
    "text with offsets": (HOURS.map(str), None),
    "text": (MONTHS.dt.strftime("%Y-%m"), 12),
    "Arrow text": (DAYS.astype(str).astype("large_string[pyarrow]"), 7),
    "numbers as text": (T.astype(str), 4),
    "categories": (MONTHS.astype("category"), 12),
    "quarters": (pd.period_range("2000Q1", periods=N, freq="Q-MAR"), 4),
    "weeks": (pd.period_range("2000", periods=N, freq="W"), None),
    "four weeks": (pd.date_range("2000", periods=N, freq="28D"), None),
    "durations": (pd.to_timedelta(T, "min"), None),
    "nullable": (pd.array(T, "Int16"), 4),
    "odd int8": (pd.array(2 * T - 119, "int8[pyarrow]"), 4),
    "middles of months": ((2000 + (T + 0.5) / 12).round(3), 12),
    "milliseconds": (1.7e9 + T / 1000, 4),
    "Decimals": ([Decimal(t) / 10 for t in range(N)], 4),
}


def repair(formula, data, **options):
    check = bd.ols(formula, data).fit().predictive_check(n_resamples=199, **options)
    found = re.search(r"Add (.*) to the formula", check.findings[1])
    return found and found[1]


def assert_adds(term, columns, data, formula="y ~ 1", ols=bd.ols):
    res = ols(f"{formula} + {term}", data).fit()
    design = np.column_stack([bd.ols(formula, data).exog, columns[data["y"].notna()]])
    assert_allclose(
        res.resid, bd.OLS(data["y"].dropna(), design).fit().resid, atol=1e-7
    )


def series(times, name, mean):
    """With a row that has neither a time nor a response."""
    return pd.DataFrame({name: times, "y": mean + E}).drop(GAP).reindex(T)


@pytest.mark.parametrize("name", ["t", "the time (#)"])
@pytest.mark.parametrize("kind", TIMES)
def test_a_break(kind, name):
    data = series(TIMES[kind][0], name, 9 * (T >= BREAK))
    term = repair("y ~ 1", data, order_by=name)
    for ols in bd.ols, smf.ols:
        assert_adds(term, T >= BREAK, data, ols=ols)


# To pandas a missing period is in quarter -1, of which patsy makes an empty level.
@pytest.mark.filterwarnings("ignore:Redundant.*quarter", "ignore:.*rank-deficient")
@pytest.mark.parametrize("name", ["t", "the time (#)"])
@pytest.mark.parametrize("kind", TIMES)
def test_a_season(kind, name):
    times, period = TIMES[kind]
    data = series(times, name, 9 * (T % (period or 12) == 1))
    term = repair("y ~ 1", data, order_by=name)
    if period:
        for ols in bd.ols, smf.ols:
            assert_adds(term, np.eye(period)[T % period, 1:], data, ols=ols)
    else:
        assert term is None


@pytest.mark.parametrize("dtype", ["int8", "UInt8", "int8[pyarrow]", "float32"])
@pytest.mark.parametrize("term", ["k", "Q('k')"])
def test_a_square(term, dtype):
    k = np.random.default_rng(0).permutation(N)
    data = pd.DataFrame({"k": k, "y": (k / 20 - 3) ** 2 + E}).astype({"k": dtype})
    assert_adds(repair(f"y ~ {term}", data), k**2, data, f"y ~ {term}")


def dotted(engine, name):
    """Formulaic takes such a name as a term by itself."""
    return name if engine == "formulaic" else f"Q('{name}')"


def test_a_square_and_a_break_in_a_dotted_name(engine):
    formula = f"y ~ {dotted(engine, 'time.step')}"
    for mean, added in [((T / 20 - 3) ** 2, T**2), (19 * (T >= BREAK), T >= BREAK)]:
        data = pd.DataFrame({"time.step": T, "y": mean + E})
        assert_adds(repair(formula, data), added, data, formula)


@pytest.mark.parametrize("name", ["a.y", "log.y", "stored"])
def test_a_power_of_a_dotted_name(engine, name):
    x = np.random.default_rng(0).permutation(N)
    y = np.exp(x / 30 + E / 9) if name == "a.y" else (2 + x / 9 + E / 9) ** 2
    data = pd.DataFrame({"x": x, name: y if name == "a.y" else np.log(y)})
    if name == "stored":
        data["y ($)"] = y
    res = bd.ols(f"{dotted(engine, name)} ~ x", data).fit()
    finding = res.predictive_check(checks="boxcox", n_resamples=199).findings[1]
    response = re.search("Refit with (.*) as the response", finding)[1]
    expected = np.log(y) if name == "a.y" else np.sqrt(y)
    assert_allclose(bd.ols(f"{response} ~ x", data).endog, expected)
