"""Remake exact_posteriors.json, by summing over all 2^n sets of bad rows.

Run ``python tests/data/exact_posteriors.py``. It shares no code with boxdiag, and
takes a minute or two, nearly all for the 2^27 sets of the Box-Behnken design.

A bad row has a shift of its own, with variance (kappa^2 - 1) sigma^2. Allowing for one
more such shift is one step of Gaussian elimination. So the rows are decided in turn,
each doubling the sets, and a set shares all but its last step with its neighbours.
"""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import patsy

JSON = Path(__file__).with_suffix(".json")
DATASETS = Path(__file__).parents[2] / "boxdiag" / "datasets"
KAPPA = 5
BATCH_ROWS = 12  # the sets of so many rows stay in the processor's cache
CASES = {
    "box_behnken": (
        "y ~ (x1 + x2 + x3 + x4)**2 + I(x1**2) + I(x2**2) + I(x3**2) + I(x4**2)"
        " + C(block, Sum)",
        [0.001, 0.01, 0.02],
    ),
    "darwin": ("diff ~ 1", [0.01]),
    "stackloss": ("stack_loss ~ air_flow + water_temp + acid_conc", [0.01]),
    "phones": ("calls ~ year", [0.01]),
}


class Fits(NamedTuple):
    """One fit for each set, along the last axis.

    `table` has a line for each undecided row. Its columns hold I - H among those
    rows, then the row's residual, then its pull on each coefficient.
    """

    table: np.ndarray
    ssr: np.ndarray
    mean: np.ndarray
    variance: np.ndarray  # over sigma^2
    det: np.ndarray


def least_squares(y, X):
    pull = np.linalg.pinv(X)
    resid = y - X @ pull @ y
    table = np.column_stack([np.eye(len(y)) - X @ pull, resid, pull.T])
    parts = table, resid @ resid, pull @ y, np.sum(pull**2, axis=1), 1.0
    return Fits(*(np.asarray(part)[..., None] for part in parts))


def decide(fits, rows):
    """Let each of the next rows be good or bad. Bit k of a set's place is row k's."""
    for _ in range(rows):
        line, rest = fits.table[0], fits.table[1:, 1:]
        left = len(fits.table)
        pivot = line[0] + 1 / (KAPPA**2 - 1)
        resid, pull = line[left], line[left + 1 :]
        if_bad = Fits(
            rest - line[1:left, None] / pivot * line[1:],
            fits.ssr - resid**2 / pivot,
            fits.mean - pull * (resid / pivot),
            fits.variance + pull**2 / pivot,
            fits.det * pivot * (KAPPA**2 - 1),
        )
        pairs = zip(fits._replace(table=rest), if_bad, strict=True)
        fits = Fits(*(np.concatenate(pair, axis=-1) for pair in pairs))
    return fits


def members(rows):
    return (np.arange(2**rows)[:, None] >> np.arange(rows) & 1).astype(float)


def entries(name):
    """The posterior of one data set, at each of its values of eps."""
    formula, values = CASES[name]
    y, X = patsy.dmatrices(formula, pd.read_csv(DATASETS / f"{name}.csv"))
    (n, p), odds = X.shape, KAPPA * np.array(values)[:, None]
    start = least_squares(np.ravel(y), np.asarray(X))
    early, late = members(n - BATCH_ROWS), members(BATCH_ROWS)
    heads, late_odds = decide(start, n - BATCH_ROWS), odds ** late.sum(axis=1)

    total, first, second, bad = (np.zeros((len(odds), k)) for k in (1, p, p, n))
    for i, head in enumerate(early):
        fits = decide(Fits(*(part[..., [i]] for part in heads)), BATCH_ROWS)
        likelihood = (start.ssr / fits.ssr) ** ((n - p) / 2) / np.sqrt(fits.det)
        weights = odds ** head.sum() * late_odds * likelihood
        mass = weights.sum(axis=1, keepdims=True)
        total += mass
        first += weights @ fits.mean.T
        second += weights @ (fits.mean**2).T
        second += (weights * fits.ssr / (n - p - 2)) @ fits.variance.T
        bad += np.hstack([mass * head, weights @ late])

    mean = first / total
    sd = np.sqrt(second / total - mean**2)
    log_factor = np.log(total) - n * np.log1p(odds)
    return [
        {
            "data": name,
            "formula": formula,
            "eps": eps,
            "kappa": KAPPA,
            "names": X.design_info.column_names,
            "mean": mean[k].round(8).tolist(),
            "sd": sd[k].round(8).tolist(),
            "prob_bad": (bad[k] / total[k]).round(6).tolist(),
            "log_bayes_factor": round(log_factor[k].item(), 6),
        }
        for k, eps in enumerate(values)
    ]


if __name__ == "__main__":
    lines = [json.dumps(entry) for name in CASES for entry in entries(name)]
    JSON.write_text("[\n" + ",\n".join(lines) + "\n]\n")
