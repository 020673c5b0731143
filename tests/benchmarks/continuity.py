"""How far the default's answers move under changes that should hardly matter.

Run with: PYTHONPATH=tests python -m benchmarks.continuity [count] [seed]

A move is the largest over the coefficients, in the default's SDs. After rounding or
deleting, it is what exceeds the move of least squares. The exceptions are listed.
"""

import re
import sys
import warnings

import numpy as np
import pandas as pd
from benchmarks.real_data import regressions

import boxdiag as bd

# On the move, and on the change in an interval's width.
LIMITS = dict.fromkeys(["seed", "arrays", "shuffled", "reference"], (0.15, 0.1))
LIMITS |= dict.fromkeys(["rounded", "row deleted"], (0.25, np.inf))


def changed_fits(formula, data, res, post):
    """Each with its options, and the matrix that takes its coefficients to `res`'s."""
    X, same = res.model.exog, np.eye(len(res.params))
    yield "seed", res, {"rng": 1}, same
    yield "arrays", bd.OLS(res.model.endog, X).fit(), {}, same
    if re.search(r"Covariance Type: +HC3", str(post)):  # so the rows are independent
        shuffled = data.sample(frac=1, random_state=0)
        yield "shuffled", bd.ols(formula, shuffled).fit(), {}, same
    if len(factors := data.select_dtypes(exclude="number").columns):
        levels = {x: sorted(data[x].unique(), reverse=True) for x in factors}
        other = data.assign(**{x: pd.Categorical(data[x], levels[x]) for x in factors})
        other = bd.ols(formula, other).fit()
        yield "reference", other, {}, np.linalg.lstsq(X, other.model.exog)[0].round(9)
    response, step = data.columns[0], np.sqrt(res.scale) / 4
    rounded = data.assign(**{response: (data[response] / step).round() * step})
    yield "rounded", bd.ols(formula, rounded).fit(), {}, same
    leverage = res.get_influence().hat_matrix_diag
    ordinary = data.index[(post.prob_bad < 0.1) & (leverage <= np.median(leverage))]
    row = np.random.default_rng(0).choice(ordinary)
    yield "row deleted", bd.ols(formula, data.drop(row)).fit(), {}, same


def measure(formula, data):
    res = bd.ols(formula, data).fit()
    post, found = res.robust_posterior(), {}
    if post.params.hasnans:
        return {}
    for change, other, options, mix in changed_fits(formula, data, res, post):
        test = other.robust_posterior(**options).t_test(mix)
        moves = np.abs(test.effect - post.params)
        moves -= np.abs(mix @ other.params - res.params)
        found[change] = np.max(moves / post.bse), np.max(np.abs(test.sd / post.bse - 1))
    return found


def main(count=100, seed=1):
    rows, names = {}, set()
    for name, formula, data, _ in regressions(2 * int(count), int(seed)):
        try:
            with warnings.catch_warnings(action="ignore"):
                found = measure(formula, data)
        except ValueError as reason:
            print(name, "is refused:", str(reason)[:60])
            continue
        rows |= {(change, name): [*x, len(data)] for change, x in found.items()}
        if len(names := names | {name} if found else names) == int(count):
            break
    table = pd.DataFrame(rows, ["move", "width", "rows"]).T
    for change, limits in LIMITS.items():
        own = table.loc[change].round(2)
        beyond = own[(own[["move", "width"]] > np.array(limits)).any(axis=1)]
        print(f"\n{change}: {len(beyond)} of {len(own)} are beyond the limits")
        print(beyond.to_string() if len(beyond) else "")


if __name__ == "__main__":
    main(*sys.argv[1:])
