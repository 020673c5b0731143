"""The default posterior on samples from real populations, beside its peers.

Run with: PYTHONPATH=tests python -m benchmarks.real_samples [draws] [rows ...]

Each slope's RMSE is over that of OLS on the clean sample. The figures are means over
the slopes, and then over the populations; the worst population follows in brackets.
lmrob needs Rscript and the robustbase package, and is skipped without them.
"""

import sys
import warnings

import numpy as np
import pandas as pd
import populations
import statsmodels.api as sm
from benchmarks.robust_accuracy import lmrob
from statsmodels.robust.resistant_linear_model import RLMDetSMM

import boxdiag as bd

SEED = 1


def continuous(X):
    """The columns from which the MM-estimator can find its starts."""
    return np.flatnonzero(~np.isin(X, [0, 1]).all(axis=0))


FITS = {
    "OLS, HC3": lambda y, X: sm.OLS(y, X).fit(cov_type="HC3"),
    "RLM": lambda y, X: sm.RLM(y, X, sm.robust.norms.TukeyBiweight()).fit(),
    "MM": lambda y, X: RLMDetSMM(y, X, col_indices=continuous(X)).fit(),
    "boxdiag": lambda y, X: bd.OLS(y, X).fit().robust_posterior(),
}


def estimates(fit, y, X):
    """The coefficients, and their lower and upper limits; NaN if a peer fails."""
    try:
        with warnings.catch_warnings(action="ignore"):
            results = fit(y, X)
            return np.vstack([results.params, np.transpose(results.conf_int())])
    except (ValueError, ZeroDivisionError):
        if fit is FITS["boxdiag"]:
            raise
        return np.full((3, X.shape[1]), np.nan)


def measure(name, n, count):
    rng = np.random.default_rng([SEED, n, *name.encode()])
    clean, spoilt, designs = zip(
        *(populations.sample(name, n, rng) for _ in range(count)), strict=True
    )
    truth, rows = populations.population(name)[2][1:], {}
    for kind, responses in {"clean": clean, "gross errors": spoilt}.items():
        samples = [*zip(responses, designs, strict=True)]
        found = {k: [estimates(fit, *x) for x in samples] for k, fit in FITS.items()}
        for method, own in (found | {"lmrob": lmrob(samples)}).items():
            errors, lower, upper = np.moveaxis(np.array(own)[..., 1:] - truth, 1, 0)
            answered = ~np.isnan(errors[:, 0])
            if answered.any():
                rmse = np.sqrt(np.mean(errors[answered] ** 2, axis=0))
                covers = np.mean((lower < 0) & (upper > 0), where=answered[:, None])
                rows[kind, method] = rmse, covers
    plain = rows["clean", "OLS, HC3"][0]
    return pd.DataFrame(
        {key: [np.mean(rmse / plain), covers] for key, (rmse, covers) in rows.items()},
        ["rmse", "coverage"],
    ).T


def summarise(table):
    by_method = table.groupby(level=[1, 2], sort=False)
    means, most, least = by_method.mean(), by_method.max(), by_method.min()
    cells = {
        "populations": by_method.size(),
        "RMSE": map("{:.2f} ({:.2f})".format, means["rmse"], most["rmse"]),
        "coverage": map("{:.1%} ({:.0%})".format, means["coverage"], least["coverage"]),
    }
    return pd.DataFrame({name: [*x] for name, x in cells.items()}, means.index)


def main(count=50, *sizes):
    sets = {"tuned": populations.TUNED, "held out": populations.HELD_OUT}
    for n in map(int, sizes or (60, 200, 1000)):
        for heading, names in sets.items():
            table = pd.concat({name: measure(name, n, int(count)) for name in names})
            print(f"\n{n:,} rows, {heading}\n{summarise(table)}")
            print(table.xs("boxdiag", level=2).unstack().round(2), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
