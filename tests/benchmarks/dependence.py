"""Accuracy and speed with related rows, beside R's mixed models and pyfixest.

Run with: PYTHONPATH=tests python -m benchmarks.dependence speed
      or: PYTHONPATH=tests python -m benchmarks.dependence accuracy [scenario ...]

R needs the lme4, mgcv, nlme and survival packages.
"""

import io
import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pyfixest
from benchmarks.peers import seconds
from dependent import COORDS, SCENARIOS
from problems import real

import boxdiag as bd

SAMPLES = 300  # which gives a coverage a standard error of 1.3 points
PEERS = {
    "nested": "lme4::lmer(y ~ x + (1 | school / room), d)",
    "crossed": "lme4::lmer(y ~ x + (1 | subject) + (1 | item), d)",
    "slopes": "lme4::lmer(y ~ x + (x | g), d)",
    "seasonal": """with(merge(data.frame(t = 0:143), d, all.x = TRUE), arima(
        y, c(1, 0, 0), list(order = c(1, 0, 0), period = 12),
        xreg = cbind(x = ifelse(is.na(x), 0, x)), method = "ML"))""",
    "second order": "nlme::gls(y ~ x, d, nlme::corARMA(form = ~t, p = 2))",
    "spatial": """nlme::gls(y ~ x, d,
        nlme::corExp(c(0.2, 0.4), ~ east + north, nugget = TRUE))""",
    "censored": """survival::survreg(survival::Surv(ifelse(y > 1.5, y, NA),
        ifelse(y < 4, y, NA), type = "interval2") ~ x, d, dist = "gaussian")""",
}
ESTIMATES = """for (d in split(d, d$sample)) try({
    fit <- %s
    coefs <- if (isS4(fit)) lme4::fixef(fit) else coef(fit)
    cat(coefs[["x"]], sqrt(vcov(fit)["x", "x"]), "\\n")
})"""


def in_r(code, data):
    """The numbers that R prints, with the data as d."""
    command = ["Rscript", "-e", f'd <- read.csv(file("stdin")); {code}']
    text = data.to_csv(index=False)
    done = subprocess.run(
        command, input=text, capture_output=True, text=True, check=True
    )
    return np.loadtxt(io.StringIO(done.stdout))


def accuracy(names):
    print("| data | outliers | coverage | R's | RMSE | R's |")
    for name in names or SCENARIOS:
        for has_outliers in False, True:
            scenario = SCENARIOS[name]
            samples = scenario.samples(SAMPLES, has_outliers)
            ours = [scenario.estimate(x, has_outliers) for x in samples]
            errors, lower, upper = np.transpose(ours) - 1
            stacked = pd.concat(x.assign(sample=i) for i, x in enumerate(samples))
            theirs, se = in_r(ESTIMATES % PEERS[name], stacked).T
            covered = np.mean(lower * upper < 0), np.mean(abs(theirs - 1) < 1.96 * se)
            rmse = (np.sqrt(np.mean(x**2)) for x in (errors, theirs - 1))
            cells = [*(f"{x:.1%}" for x in covered), *(f"{x:.3f}" for x in rmse)]
            print("|", " | ".join([name, str(has_outliers), *cells]), "|", flush=True)


def panel(n):
    """Five regressors, n / 100 firms and 50 years, and 5% of outliers."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.standard_normal((n, 5)), columns=[*"abcde"])
    firm, year = rng.integers(n // 100, size=n), rng.integers(50, size=n)
    levels = rng.standard_normal(n // 100)[firm] + rng.standard_normal(50)[year]
    errors = rng.standard_normal(n) * np.where(rng.random(n) < 0.05, 5, 1)
    return data.assign(firm=firm, year=year, y=data["a"] + levels + errors)


def absorbed(n):
    data, formula = panel(n), "y ~ a + b + c + d + e"

    def fit():
        model = bd.ols(formula, data, absorb=["firm", "year"])
        return model.fit(cov_type="cluster", cov_kwds={"groups": "firm"})

    vcov = {"CRV1": "firm"}
    theirs = seconds(lambda: pyfixest.feols(f"{formula} | firm + year", data, vcov))
    calls = {
        "fit": fit,
        "check": fit().predictive_check,
        "default posterior": fit().robust_posterior,
    }
    for name, call in calls.items():
        ratio = seconds(call, 1) / theirs
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1] / data.memory_usage().sum()
        tracemalloc.stop()
        print(
            f"| {n:,} rows, {name} | feols | {ratio:.1f} | {peak:.0f} times the data |"
        )


def beside_r(name, call, peer, data):
    loaded = f"invisible(loadNamespace('{peer.split('::')[0]}'))"
    theirs = in_r(f'{loaded}; cat(system.time({peer})[["elapsed"]])', data)
    print(f"| {name} | {peer} | {seconds(call) / theirs:.1f} |")


def speed():
    for n in 100_000, 1_000_000:
        absorbed(n)
    data = real("lme4", "InstEval")
    call = partial(
        bd.ols("y ~ service", data).fit().robust_posterior, groups=["s", "d"]
    )
    peer = "lme4::lmer(y ~ service + (1 | s) + (1 | d), d)"
    beside_r("InstEval", partial(call, against="cluster"), peer, data)
    beside_r("InstEval, default", call, peer, data)

    rng = np.random.default_rng(0)
    (east, north), (x, errors) = rng.random((2, 20_000)), rng.normal(size=(2, 20_000))
    y = x + np.sin(7 * east) * np.cos(5 * north) + errors
    data = pd.DataFrame({"east": east, "north": north, "x": x, "y": y})
    call = partial(bd.ols("y ~ x", data).fit().robust_posterior, **COORDS)
    peer = "mgcv::gam(y ~ x + s(east, north), data = d)"
    beside_r("20,000 sites", partial(call, against="spatial"), peer, data)
    beside_r("20,000 sites, default", call, peer, data)


if __name__ == "__main__":
    speed() if sys.argv[1] == "speed" else accuracy(sys.argv[2:])
