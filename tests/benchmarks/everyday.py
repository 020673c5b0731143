"""Speed at everyday sizes, and on the designs that are apt to be slow.

Run with: PYTHONPATH=tests python -m benchmarks.everyday [a Python that has 4ae038c]

That release and R's robustbase are skipped if they are absent.
"""

import inspect
import os
import subprocess
import sys
import tempfile
import timeit

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from benchmarks.peers import in_r, seconds, show
from problems import real

import boxdiag as bd

DEFAULT, FIXED = "robust_posterior()", "robust_posterior(0.01, 5)"
CHECK = "predictive_check()"
DIAMONDS = "price ~ depth + y + cut + carat + z + x + table + color"
# R's clock counts milliseconds, so a quick fit is repeated.
LMROB = """
fit <- function() robustbase::lmrob(y ~ 0 + X)
count <- ceiling(0.5 / (0.005 + system.time(fit())[["elapsed"]]))
cat(min(replicate(2, system.time(for (i in 1:count) fit())[["elapsed"]])) / count)
"""


def problem(n, columns=5, seed=0):
    """A twentieth of the rows have five times the SD."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), rng.standard_normal((n, columns - 1))])
    sds = np.where(rng.permutation(n) < n / 20, 5, 1)
    return 30 + X.sum(axis=1) + sds * rng.standard_normal(n), X


def on_fit(call, fit, repeat=3):
    """The least time of a call on a fresh `diagnose`."""
    scope, code = {"bd": bd, "fit": fit}, f"bd.diagnose(fit).{call}"
    if call == "get_prediction(new)":
        scope = {"post": bd.diagnose(fit).robust_posterior(), "new": problem(2000)[1]}
        code = f"post.{call}.summary_frame()"
    elif call == "report()":
        code += "._repr_html_()"
    return min(timeit.repeat(code, number=1, repeat=repeat, globals=scope))


def timed(call, y, X, repeat=3):
    return on_fit(call, sm.OLS(y, X).fit(), repeat)


def released(python, call, n, seeds):
    script = "import timeit, numpy as np, statsmodels.api as sm, boxdiag as bd\n"
    script += "".join(map(inspect.getsource, [problem, on_fit, timed]))
    script += f"print(*[timed({call!r}, *problem({n}, 5, s), 2) for s in {seeds}])"
    own = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    times = subprocess.check_output(
        [python, "-c", script], cwd=tempfile.gettempdir(), env=own, text=True
    )
    return np.array(times.split(), dtype=float)


def beside_the_release(python):
    for call, sizes, most in [
        (CHECK, [200, 1000], 0.5),
        (FIXED, [200, 1000, 3000], 0.5),
        ("get_prediction(new)", [200], 0.1),
        ("report()", [50, 1000], 0.5),
    ]:
        for n in sizes:
            ours = [timed(call, *problem(n, 5, seed), 2) for seed in range(3)]
            ratio = np.median(ours / released(python, call, n, range(3)))
            show(call, f"{n:,}", "time over the release's", ratio, f"at most {most}")


def beside_lmrob():
    targets = {50: 20, 200: 20, 1000: 4, 3000: 2, 10**4: 1.5, 10**5: 1}
    for n, most in targets.items():
        data = [problem(n, 5, seed) for seed in range(5 if n < 10**4 else 1)]
        ratios = [timed(DEFAULT, *x, 2) / in_r(LMROB, *x)[0] for x in data]
        measure = "time over lmrob's"
        show(DEFAULT, f"{n:,}", measure, np.median(ratios), f"at most {most}")
    fit = smf.ols(DIAMONDS, real("ggplot2", "diamonds")).fit()
    unit = in_r(LMROB, fit.model.endog, fit.model.exog)[0]
    for call in DEFAULT, FIXED:
        ours = on_fit(call, fit, 1)
        show(call, "diamonds", "time over lmrob's", ours / unit, "at most 3")


def at_a_million():
    y, X = problem(10**6, 10)
    unit = seconds(sm.RLM(y, X, sm.robust.norms.TukeyBiweight()).fit, 1)
    ratio = timed(DEFAULT, y, X, 2) / unit
    show(DEFAULT, "10⁶ by 10", "time over RLM's", ratio, "at most 0.4")
    call, unit = 'score_test("boxcox")', seconds(lambda: sm.OLS(y, X).fit())
    show(call, "10⁶ by 10", "time over OLS's", timed(call, y, X) / unit, "at most 2")


def awkward(y, X):
    far = X.copy()
    far[0, 1] = 1000
    return {
        "a one-row level": (y, np.c_[X, np.arange(len(y)) == 0]),
        "a three-row level": (y, np.c_[X, np.arange(len(y)) < 3]),
        "a far-out regressor": (y + far[:, 1] - X[:, 1], far),
        "rounding to 1": (y.round(), X),
        "rounding to 5": (5 * (y / 5).round(), X),
    }


def cliffs():
    y, X = problem(50_000)
    for call in DEFAULT, FIXED:
        unit = timed(call, y, X)
        for name, data in awkward(y, X).items():
            ratio, rows = timed(call, *data, 2) / unit, f"50,000, with {name}"
            show(call, rows, "time over that without", ratio, "at most 2")


def panel(levels):
    y, X = problem(5 * levels)
    data = pd.DataFrame(X[:, 1:], columns=[*"abcd"]).assign(g=np.arange(len(y)) // 5)
    data["y"] = y + np.random.default_rng(1).standard_normal(levels)[data["g"]]
    return "y ~ a + b + c + d + C(g)", data


def fixed_effects():
    times = {}
    for levels in 50, 500:
        unit = seconds(lambda levels=levels: smf.ols(*panel(levels)).fit())
        fit = smf.ols(*panel(levels)).fit()
        times[levels] = [on_fit(call, fit, 1) for call in (CHECK, DEFAULT)]
    for call, few, many, most in zip(
        (CHECK, DEFAULT), *times.values(), (5, 20), strict=True
    ):
        rows = "500 levels of 5"
        show(call, rows, "time over OLS's", many / unit, f"at most {most}")
        show(call, rows, "time over that for 50 levels", many / few, "at most 15")


if __name__ == "__main__":
    print("| call | rows | measure | figure | target |")
    print("| --- | --- | --- | --: | --- |")
    if sys.argv[1:]:
        beside_the_release(sys.argv[1])
    beside_lmrob()
    at_a_million()
    cliffs()
    fixed_effects()
