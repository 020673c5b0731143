"""robust_posterior() beside OLS, statsmodels' RLM and R's lmrob, on the same draws.

Run with: PYTHONPATH=tests python -m benchmarks.robust_accuracy [draws]
lmrob needs Rscript and the robustbase package, and is skipped without them.
"""

import io
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import statsmodels.api as sm

import boxdiag as bd

TRUTH = np.array([1.0, 2.0, -1.0])
ERRORS = ["clean", "scattered", "shifted", "leverage", "one wild", "t3"]
LMROB = """
suppressMessages(library(robustbase)); set.seed(1)
data <- read.csv(file("stdin"))
fits <- lapply(split(data, data$draw), function(d) coef(lmrob(y ~ x1 + x2, d)))
write.csv(do.call(rbind, fits), row.names = FALSE)
"""


def draw(kind, n, rng):
    """Two normal regressors and unit errors, of which a tenth may be bad."""
    X = np.column_stack([np.ones(n), rng.standard_normal((n, 2))])
    errors = rng.standard_t(3, n) if kind == "t3" else rng.standard_normal(n)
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
    return X @ TRUTH + errors, X


def lmrob(problems):
    frames = [pd.DataFrame({"y": y, "x1": X[:, 1], "x2": X[:, 2]}) for y, X in problems]
    data = pd.concat(frames, keys=range(len(frames)), names=["draw", "row"]).to_csv()
    if not shutil.which("Rscript"):
        return np.nan
    command = ["Rscript", "-e", LMROB]
    run = subprocess.run(command, input=data, capture_output=True, text=True)
    return np.nan if run.returncode else pd.read_csv(io.StringIO(run.stdout)).to_numpy()


def measure(kind, n, count):
    rng = np.random.default_rng([n, ERRORS.index(kind)])
    problems = [draw(kind, n, rng) for _ in range(count)]
    ours, covers = [], []
    for y, X in problems:
        post = bd.OLS(y, X).fit().robust_posterior(rng=rng)
        lower, upper = post.conf_int().to_numpy().T
        ours.append(post.params)
        covers.append((lower < TRUTH) & (upper > TRUTH))
    bisquare = sm.robust.norms.TukeyBiweight()
    estimates = {
        "OLS": [sm.OLS(y, X).fit().params for y, X in problems],
        "RLM": [sm.RLM(y, X, bisquare).fit().params for y, X in problems],
        "lmrob": lmrob(problems),
        "boxdiag": ours,
    }
    rmse = pd.Series(
        {k: np.sqrt(np.mean((np.array(x) - TRUTH) ** 2)) for k, x in estimates.items()}
    )
    ratio = rmse["boxdiag"] / rmse.drop("boxdiag").min()
    return rmse.to_dict() | {"over the best": ratio, "coverage": np.mean(covers)}


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 400
    print("RMSE over the three coefficients, and the coverage of our 95% intervals")
    for n in (50, 500):
        for kind in ERRORS:
            row = measure(kind, n, count)
            print(
                n,
                kind,
                *(f"{k} {x:.4f}" for k, x in row.items()),
                sep=" | ",
                flush=True,
            )
