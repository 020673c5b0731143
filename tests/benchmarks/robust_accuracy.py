"""robust_posterior() beside OLS, statsmodels' RLM and R's lmrob, on the same draws.

Run with: PYTHONPATH=tests python -m benchmarks.robust_accuracy SET [draws] [pattern]

SET is "symmetric", "tuned" or "held_out"; the pattern picks cases by name. lmrob needs
Rscript and the robustbase package, and is skipped without them.
"""

import io
import re
import shutil
import subprocess
import sys
import warnings
from functools import partial

import numpy as np
import ordinary
import pandas as pd
import statsmodels.api as sm

SEED = 1
TRUTH = np.array([1.0, 2.0, -1.0])
ERRORS = ["clean", "scattered", "shifted", "leverage", "one wild", "t3", "t1.5"]
LMROB = """
suppressMessages(library(robustbase)); set.seed(1)
data <- read.csv(file("stdin"))
fit <- function(d) tryCatch({
    own <- lmrob(y ~ 0 + ., d[-(1:2)])
    c(coef(own), confint(own))
}, error = function(e) rep(NA, 3 * (ncol(d) - 3)))
write.csv(do.call(rbind, lapply(split(data, data$draw), fit)), row.names = FALSE)
"""


def symmetric(kind, n, rng):
    """Two normal regressors and unit errors, of which a tenth may be bad."""
    X = np.column_stack([np.ones(n), rng.standard_normal((n, 2))])
    errors = rng.standard_normal(n)
    if kind.startswith("t"):
        errors = rng.standard_t(float(kind[1:]), n)
    bad = slice(n // 10)
    if kind == "scattered":
        errors[bad] *= 10
    if kind == "shifted":
        errors[bad] += 6
    if kind == "leverage":
        X[bad, 1] = 4 + X[bad, 1] / 3
        errors[bad] -= 10
    if kind == "one wild":
        errors[0] += 2000
    return ordinary.Case(X @ TRUTH + errors, X, TRUTH)


SETS = {
    "symmetric": [(x, partial(symmetric, x), n) for n in (50, 500) for x in ERRORS],
    "tuned": [(make.__name__, make, n) for make, n in ordinary.TUNED],
    "held_out": [(make.__name__, make, n) for make, n in ordinary.HELD_OUT],
}


def lmrob(samples):
    """For each (y, X), the coefficients and their lower and upper limits, or NaN."""
    frames = [pd.DataFrame(X).add_prefix("x").assign(y=y) for y, X in samples]
    data = pd.concat(frames, keys=range(len(frames)), names=["draw", "row"]).to_csv()
    if not shutil.which("Rscript"):
        return np.full((len(samples), 3, samples[0][1].shape[1]), np.nan)
    command = ["Rscript", "-e", LMROB]
    run = subprocess.run(
        command, input=data, capture_output=True, text=True, check=True
    )
    return pd.read_csv(io.StringIO(run.stdout)).to_numpy().reshape(len(samples), 3, -1)


def covers(results, truth):
    """For each coefficient, the share of the 95% intervals that hold it."""
    lower, upper = np.array([result.conf_int() for result in results]).transpose(
        2, 0, 1
    )
    return np.mean((lower < truth) & (truth < upper), axis=0)


def measure(cases, judged):
    """The RMSEs and the coverages are over the `judged` coefficients."""
    truth, bisquare = cases[0].truth, sm.robust.norms.TukeyBiweight()
    ours = [case.posterior() for case in cases]
    with warnings.catch_warnings(action="ignore"):  # of a scale of zero
        plain = [sm.OLS(x.y, x.X).fit(**x.errors or {"cov_type": "HC3"}) for x in cases]
        estimates = {
            "OLS": [fit.params for fit in plain],
            "RLM": [sm.RLM(x.y, x.X, bisquare).fit().params for x in cases],
            "lmrob": lmrob([(x.y, x.X) for x in cases])[:, 0],
            "boxdiag": [post.params for post in ours],
            "modelled": [post.modelled.params for post in ours],
        }
    errors = {k: pd.DataFrame(np.atleast_2d(x - truth)) for k, x in estimates.items()}
    rmse = pd.Series(
        {k: (x**2).mean()[judged].mean() ** 0.5 for k, x in errors.items()}
    )
    coverage = covers(ours, truth)
    return [
        *(f"{x:#.3g}" for x in rmse),
        f"{rmse['boxdiag'] / rmse['lmrob']:.2f}",
        f"{covers(plain, truth)[judged].mean():.1%}",
        f"{coverage[judged].mean():.1%}",
        f"{coverage[0]:.1%}",
        f"{covers([post.modelled for post in ours], truth)[judged].mean():.1%}",
    ]


def main(group, count=200, pattern=""):
    print(
        "| case | n | OLS | RLM | lmrob | default | modelled | default over lmrob "
        "| OLS covers | default covers | its intercept | modelled covers |"
    )
    for i, (name, make, n) in enumerate(SETS[group]):
        if re.search(pattern, f"{name} {n}"):
            rng = np.random.default_rng([SEED, i])
            cases = [make(n, rng) for _ in range(int(count))]
            row = measure(cases, [0, 1, 2] if group == "symmetric" else [1])
            print("|", " | ".join([name, f"{n:,}", *row]), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
