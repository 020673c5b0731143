"""Forecasts of the last two years of real seasonal series, beside the airline SARIMA.

Run it with ``PYTHONPATH=tests python -m benchmarks.forecasts``.
"""

import warnings

import numpy as np
import pandas as pd
from problems import real
from statsmodels.tsa.statespace.sarimax import SARIMAX

import boxdiag as bd

SERIES = {
    "datasets": "AirPassengers JohnsonJohnson nottem UKDriverDeaths UKgas USAccDeaths",
    "forecast": "gas wineind woolyrnq",
    "fpp2": "a10 ausbeer auscafe austourists debitcards elecequip euretail h02 qcement",
    "AER": "DutchSales UKNonDurables",
}
NAMES = [(package, name) for package, x in SERIES.items() for name in x.split()]
FORMULAS = "y ~ t + C(season)", "y ~ t"


def split(package, name):
    """The logs of a series, before and in its last two years; and its period."""
    data = real(package, name)
    period, t = round(1 / data["time"].diff().median()), np.arange(len(data))
    data = pd.DataFrame({"y": np.log(data["value"]), "t": t, "season": t % period})
    return data[: -2 * period], data[-2 * period :], period


def scores(actual, mean, lower, upper):
    rmse = np.sqrt(np.mean((actual - np.asarray(mean)) ** 2))
    return rmse, np.mean((lower <= actual) & (actual <= upper))


def ours(package, name, formula, against):
    past, future, _ = split(package, name)
    post = bd.ols(formula, past).fit().robust_posterior(against=against, order_by="t")
    forecast = post.get_prediction(future)
    return scores(future["y"], forecast.predicted_mean, *forecast.conf_int(obs=True).T)


def airline(package, name):
    past, future, period = split(package, name)
    with warnings.catch_warnings(action="ignore"):
        model = SARIMAX(past["y"].to_numpy(), None, (0, 1, 1), (0, 1, 1, period))
        forecast = model.fit(disp=False).get_forecast(len(future))
    return scores(future["y"], forecast.predicted_mean, *forecast.conf_int().T)


def figures(names, formula, against):
    """The median ratio of our RMSE to the airline model's, and both coverages."""
    rmse, covered = np.transpose([ours(*x, formula, against) for x in names])
    theirs, also_covered = np.transpose([airline(*x) for x in names])
    return np.median(rmse / theirs), covered.mean(), also_covered.mean()


if __name__ == "__main__":
    print("| formula | against | RMSE over airline's | coverage | airline's |")
    for formula in FORMULAS:
        for against in "lags", None:
            ratio, covered, theirs = figures(NAMES, formula, against)
            print(
                f"| {formula} | {against} | {ratio:.2f} | {covered:.0%} | {theirs:.0%} "
                "|"
            )
