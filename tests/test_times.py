"""Steps shorter than a day are elapsed time, and longer ones follow the calendar."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import boxdiag as bd

N, AHEAD = 60, 8
E = np.random.default_rng(0).standard_normal(N + AHEAD)
Y = signal.lfilter([1], [1, -0.9], E)
# Each with a local time shortly before a change of the clocks.
CHANGES = {
    "spring": pd.Timestamp("2021-03-28 00:00", tz="Europe/London"),
    "autumn": pd.Timestamp("2021-10-31 00:30", tz="Europe/London"),
    "by half an hour": pd.Timestamp("2021-10-03 01:00", tz="Australia/Lord_Howe"),
}
STORED = {
    "zoned": lambda times: times,
    "Arrow": lambda times: times.convert_dtypes(dtype_backend="pyarrow"),
    "text": lambda times: times.map(pd.Timestamp.isoformat),
    "offsets": lambda times: times.map(str).map(pd.Timestamp),
}


def instants(change, step, before):
    start = change - before * pd.Timedelta(step)
    return pd.Series(pd.date_range(start, periods=N + AHEAD, freq=step))


def posterior(times, is_index=False):
    data = pd.DataFrame({"y": Y, "t": times})[:N]
    res = bd.ols("y ~ 1", data.set_index("t") if is_index else data).fit()
    return res.robust_posterior(against="ar1", order_by=None if is_index else "t")


@pytest.fixture(scope="module")
def expected():
    return posterior(np.arange(N + AHEAD)).predict({"t": np.arange(N, N + AHEAD)})


@pytest.mark.parametrize("store", STORED.values(), ids=STORED)
@pytest.mark.parametrize("step", ["20min", "1h"])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_forecast_across_a_change_of_clocks(change, step, store, expected):
    times = store(instants(change, step, N - 1))
    assert_allclose(posterior(times).predict(pd.DataFrame({"t": times[N:]})), expected)


def test_new_times_in_an_index_another_zone_or_none(expected):
    times = instants(CHANGES["spring"], "1h", N - 1)
    new, post = times[N:], posterior(times)
    for other in new.dt.tz_convert("Asia/Tokyo"), new.dt.tz_localize(None):
        assert_allclose(post.predict(other.to_frame("t")), expected)
    rows = pd.DataFrame({"x": 0}, pd.Index(new))
    assert_allclose(posterior(times, is_index=True).predict(rows), expected)


@pytest.mark.parametrize("step", ["D", "B", "W", "MS"])
def test_longer_steps_follow_the_calendar(step, expected):
    end = pd.date_range(end="2021-03-26", periods=N, freq=step, tz="Europe/London")
    times = pd.Series(pd.date_range(end[0], periods=N + AHEAD, freq=step))
    assert_allclose(posterior(times).predict(times[N:].to_frame("t")), expected)


@pytest.mark.parametrize(
    ("new", "words"),
    [(CHANGES["autumn"], "have a zone"), (7, "Give the same kind")],
)
def test_new_times_of_another_kind_are_refused(new, words):
    post = posterior(pd.date_range("2021-01-01", periods=N + AHEAD))
    with pytest.raises(ValueError, match=words):
        post.predict(pd.DataFrame({"t": [new]}))


@pytest.mark.parametrize("store", STORED.values(), ids=STORED)
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_pairs_seasons_and_breaks_are_as_in_utc(change, store):
    def numbers(times):
        data = pd.DataFrame({"y": Y, "t": times}).drop([9, 40])[::-1]
        res = bd.ols("y ~ 1", data).fit()
        kinds = "ar1", "lags", "break"
        tests = [res.score_test(x, order_by="t").summary_frame() for x in kinds]
        return np.concatenate([x.select_dtypes("number") for x in tests], axis=None)

    times = instants(change, "1h", N // 2)
    assert_allclose(numbers(store(times)), numbers(times.dt.tz_convert("UTC")))
