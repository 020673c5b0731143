"""A Bayesian fit beside statsmodels' OLS fit, on 10 columns.

Run with: PYTHONPATH=tests python -m benchmarks.bayes_fit
"""

import timeit
import tracemalloc

import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from problems import random_prior, random_problem

import boxdiag as bd


def measure(n):
    y, X = random_problem(0, n, 10)
    data = pd.DataFrame(X).add_prefix("x").assign(y=y, const=1.0)
    formula = "y ~ 0 + const + " + " + ".join(f"x{j}" for j in range(1, 10))
    prior = random_prior(0, 10)[0]
    jobs = [
        lambda: bd.BayesLM(y, X, prior).fit().conf_int(),
        lambda: sm.OLS(y, X).fit().conf_int(),
        lambda: bd.bayes_lm(formula, data, prior).fit().conf_int(),
        lambda: smf.ols(formula, data).fit().conf_int(),
    ]
    ours, theirs, by_formula, smf_ols = (
        min(timeit.repeat(job, number=1, repeat=7)) for job in jobs
    )
    tracemalloc.start()
    jobs[0]()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {
        "arrays": ours / theirs,
        "formula": by_formula / smf_ols,
        "peak / design": peak / X.nbytes,
    }


if __name__ == "__main__":
    print("Time over that of statsmodels' OLS fit, and memory over the design's")
    print(pd.DataFrame({n: measure(n) for n in (10**4, 10**5, 10**6)}).T.round(2))
