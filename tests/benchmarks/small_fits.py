"""Each call, with its table, on up to 100 rows, beside statsmodels' own.

Run with: PYTHONPATH=tests python -m benchmarks.small_fits
"""

import timeit
import tracemalloc

import numpy as np
import pandas as pd
import statsmodels.api as sm
from problems import bundled, random_problem

import boxdiag as bd

CALLS = {
    "predictive": lambda res: res.predictive_check(),
    "boxcox": lambda res: res.score_test("boxcox"),
    "ar1": lambda res: res.score_test("ar1"),
    "outlier": lambda res: res.score_test("outlier"),
    "ridge": lambda res: res.ridge_compatibility(),
    "robust": lambda res: res.robust_posterior(0.01, 5),
}


def problems():
    for name in ["hald_cement", "phones", "box_behnken", "poisons", "hbk"]:
        model = bundled(name).model
        yield name, model.endog + 2, model.exog  # hbk has negative values
    for p in (3, 10, 30, 50, 80):
        y, X = random_problem(0, 100, p)
        y[:5] += 10
        yield "5 bad", y, X
    y, X = random_problem(0, 100, 1)
    for size, bad in [(4, 5), (2, 0), (2, 2), (2, 8)]:
        X = np.repeat(np.eye(100 // size), size, axis=0)
        is_bad = np.isin(np.arange(100), size * np.arange(bad))
        yield f"groups of {size}, {bad} bad", y + 10 * is_bad, X


def measure(y, X):
    """Seconds, and peak megabytes, for statsmodels' fit and for each of our calls."""
    fit = sm.OLS(y, X).fit()
    jobs = {"OLS": lambda: str(sm.OLS(y, X).fit().summary())}
    for name, call in CALLS.items():
        jobs[name] = lambda call=call: str(call(bd.diagnose(fit)))
    seconds, peaks = {}, {}
    for name, job in jobs.items():
        seconds[name] = min(timeit.repeat(job, number=1, repeat=3))
        tracemalloc.start()
        job()
        peaks[name] = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    return pd.Series(seconds), pd.Series(peaks)


def main():
    rows = {}
    for name, y, X in problems():
        seconds, peaks = measure(y, X)
        ratios = seconds.drop("OLS") / seconds["OLS"]
        worst = {"slowest (s)": seconds.max(), "peak (MB)": peaks.max()}
        rows[name, "{} x {}".format(*X.shape)] = ratios.to_dict() | worst
    print("Time over that of statsmodels' OLS fit with its summary")
    print(pd.DataFrame(rows).T.to_string(float_format="{:.2f}".format))


if __name__ == "__main__":
    main()
