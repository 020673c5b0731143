"""Predictions for new rows, with statsmodels' names."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.scale_mixture import Marginals, ScaleMixture
from boxdiag.core.validation import interval_tails
from boxdiag.estimation.posterior.mixture import Members
from boxdiag.estimation.posterior.posterior import Posterior
from boxdiag.estimation.predict.predictive import Predictive
from boxdiag.tables.cells import INFINITE


class RowReader(Protocol):
    """Turns the user's new data into rows of the design, each with a weight."""

    def weighted(
        self, exog: Any, transform: bool, weights: Any
    ) -> tuple[pd.DataFrame, Array]: ...

    def column(self, exog: Any, name: object) -> pd.Series | None:
        """The new data's column or index level, if any; for None, their index."""


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(ABC):
    """The result of ``get_prediction()``. It prints as its `summary_frame`.

    Attributes
    ----------
    predicted_mean, predicted_median : arrays
        The posterior means of each row's mean and median, which differ only after a
        power or with skewed errors.
    se_mean, se_obs : arrays
        The posterior SDs of each row's mean, and of a new response there.
    row_labels : pandas.Index
    """

    predicted_mean: Array
    se_mean: Array
    se_obs: Array
    row_labels: pd.Index

    @property
    def predicted_median(self) -> Array:
        return self.predicted_mean

    @abstractmethod
    def _quantiles(self, chance: float, obs: bool) -> Array: ...

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Array:
        """Equal-tailed 1 - `alpha` intervals of the means, or of new responses."""
        return np.column_stack([self._quantiles(q, obs) for q in interval_tails(alpha)])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The means, their SDs, both kinds of interval, and any medians that differ."""
        columns = {"mean": self.predicted_mean, "mean_se": self.se_mean}
        for kind in ("mean", "obs"):
            lower, upper = self.conf_int(kind == "obs", alpha).T
            columns |= {f"{kind}_ci_lower": lower, f"{kind}_ci_upper": upper}
        if not np.array_equal(
            self.predicted_median, self.predicted_mean, equal_nan=True
        ):
            columns["median"] = self.predicted_median
        return pd.DataFrame(columns, self.row_labels.copy())

    def __repr__(self) -> str:
        text = self.summary_frame().to_string(max_rows=20)
        return f"{text}\n\n{INFINITE}" if np.isinf(self.se_mean).any() else text


@dataclass(frozen=True, eq=False, repr=False)
class _NormalPrediction(Prediction):
    _marginals: tuple[Marginals, Marginals]  # of the mean, and of a response

    def _quantiles(self, chance: float, obs: bool) -> Array:
        return self._marginals[obs].quantile(chance)


def normal_prediction(
    mixture: ScaleMixture, rows: pd.DataFrame, weights: Array
) -> Prediction:
    """Predict at these rows of the design, for normal errors."""
    mean, response = mixture.at(rows.to_numpy()), mixture.at(rows.to_numpy(), weights)
    return _NormalPrediction(
        mean.mean, mean.sd, response.sd, rows.index, (mean, response)
    )


@dataclass(frozen=True, eq=False, repr=False)
class _MixturePrediction(Prediction):
    _members: Members
    _unit: float
    _x: Array
    _noise: Array  # each new row's SD, in sigmas
    _outliers: tuple[float, float]  # their share among the new rows, and kappa

    def _quantiles(self, chance: float, obs: bool) -> Array:
        noise = self._noise if obs else None
        ends = self._members.quantiles(self._x, chance, noise, *self._outliers)
        return self.predicted_mean + self._unit * ends


def mixture_prediction(
    posterior: Posterior, rows: pd.DataFrame, weights: Array, any_row: bool
) -> Prediction:
    """Predict from Box's model at these rows, for a good row or for any."""
    estimates, members, design = posterior.estimates, posterior.members, rows.to_numpy()
    share, kappa = members.values["share"][0] * any_row, members.values["kappa"][0]
    x, unit = design @ posterior.base.to_params, estimates.scale.unit
    se_mean = np.sqrt(np.vecdot(x @ estimates.cov, x))
    variance = members.weights @ members.sigmas**2 * (1 + share * (kappa**2 - 1))
    return _MixturePrediction(
        predicted_mean=design @ estimates.params.fillna(0).to_numpy(),
        se_mean=unit * se_mean,
        se_obs=unit * np.sqrt(se_mean**2 + variance / weights),
        row_labels=rows.index,
        _members=members,
        _unit=unit,
        _x=x,
        _noise=weights**-0.5,
        _outliers=(share, kappa),
    )


@dataclass(frozen=True, eq=False, repr=False)
class _DrawnPrediction(Prediction):
    _predictive: Predictive
    _median: Array

    @property
    def predicted_median(self) -> Array:
        return self._median

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Array:
        return self._quantiles(interval_tails(alpha), obs).T

    def _quantiles(self, chance: Any, obs: bool) -> Array:
        return self._predictive.summarise(partial(_quantiles_of, chance), obs)


def _quantiles_of(chances: Any, draws: Array) -> Array:
    """Of each column. Sorting is several times quicker than ``np.quantile``."""
    ordered, places = np.sort(draws.T).T, np.multiply(chances, len(draws) - 1)
    below = ordered[np.floor(places).astype(int)]
    above = ordered[np.ceil(places).astype(int)]
    return below + (places % 1)[..., None] * (above - below)


def drawn_prediction(predictive: Predictive, labels: pd.Index) -> Prediction:
    """Predict from a composed model's draws."""
    mean, median = predictive.centres()
    return _DrawnPrediction(mean, *predictive.sds(), labels, predictive, median)
