"""Predictions for new rows, with statsmodels' names."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from boxdiag.core.arrays import Array, batches, norms
from boxdiag.core.conjugate import t_mixture
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.scale_mixture import Marginals
from boxdiag.core.structure.retransformation import Inverse
from boxdiag.core.validation import interval_tails
from boxdiag.estimation.posterior.mixture import GaussianMixture
from boxdiag.estimation.posterior.posterior import Posterior
from boxdiag.estimation.predict.predictive import Predictive
from boxdiag.marginal.formula import Formula
from boxdiag.marginal.linear_mean import LinearMean
from boxdiag.marginal.prediction import smeared_prediction
from boxdiag.tables.cells import INFINITE


class RowReader(Protocol):
    """Turns the user's new data into rows of the design, each with a weight."""

    def weighted(
        self, exog: Any, transform: bool, weights: Any
    ) -> tuple[pd.DataFrame, Array]: ...

    def for_fit(self, fit: Conjugate) -> "RowReader":
        """The reader for a fit of the same model to other rows."""

    def formula(self) -> Formula:
        """The fit's formula, with its data."""

    def dummies(self, exog: Any, root_weights: Array) -> sparse.csc_array | None:
        """Those of any absorbed factors."""

    def column(self, exog: Any, name: object) -> pd.Series | None:
        """The new data's column or index level, if any; for None, their index."""


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """The result of ``get_prediction()``. It prints as its `summary_frame`.

    Attributes
    ----------
    predicted_mean, predicted_median : arrays
        The posterior means of each row's mean and median, which differ only after a
        transformation or with skewed errors.
    se_mean, se_obs : arrays
        The posterior SDs of each row's mean, and of a new response there.
    row_labels : pandas.Index
    """

    predicted_mean: Array
    predicted_median: Array
    se_mean: Array
    se_obs: Array
    row_labels: pd.Index
    # From some probabilities and `obs`, to a row of quantiles for each.
    _quantiles: Callable[[Array, bool], Array]

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Array:
        """Equal-tailed 1 - `alpha` intervals of the means, or of new responses."""
        return self._quantiles(np.array(interval_tails(alpha)), obs).T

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


def normal_means(
    fit: Conjugate, rows: Array, dummies: sparse.csc_array | None
) -> Array:
    """The posterior means at these rows of the design, with any fixed effects."""
    params = fit.mixture.mean
    if dummies is None:
        return rows @ params
    return rows @ params + fit.regression.effects_at(params) @ dummies


def normal_prediction(
    fit: Conjugate, rows: pd.DataFrame, weights: Array, dummies: sparse.csc_array | None
) -> Prediction:
    """Predict at these rows of the design, exactly, for normal errors."""
    x, regression, of_effects = rows.to_numpy(), fit.regression, np.zeros(len(rows))
    centres = normal_means(fit, x, dummies)
    if dummies is not None and regression.absorbed:
        x = regression.within_rows(x, dummies)
        of_effects = regression.absorbed.leverage_at(dummies)
    mean, response = (
        replace(fit.mixture.at(x, variances), mean=centres)
        for variances in (of_effects, of_effects + 1 / weights)
    )
    quantiles = partial(_exact_quantiles, (mean, response))
    return Prediction(mean.mean, mean.mean, mean.sd, response.sd, rows.index, quantiles)


def response_prediction(
    model: LinearMean, inverse: Inverse, reader: RowReader, exog: Any, transform: bool
) -> Prediction:
    """Predict the variable that the formula transforms, by smearing."""
    rows = reader.weighted(exog, transform, None)[0]
    dummies = reader.dummies(exog, np.ones(len(rows)))
    moments, quantiles = smeared_prediction(model, inverse, rows.to_numpy(), dummies)
    mean, median, se_mean, se_obs = moments
    return Prediction(mean, median, se_mean, se_obs, rows.index, quantiles)


def box_prediction(
    posterior: Posterior, rows: pd.DataFrame, weights: Array, share: float, kappa: float
) -> Prediction:
    """Predict from Box's model, in which this share of the new rows are outliers."""
    estimates, mixture = posterior.estimates, posterior.mixture
    mean = rows.to_numpy() @ estimates.params.fillna(0).to_numpy()
    x, unit = rows.to_numpy() @ posterior.base.to_params, estimates.scale.unit
    of_mean = np.vecdot(x @ estimates.cov, x)
    of_error = mixture.weights @ mixture.sigmas**2 * (1 + share * (kappa**2 - 1))
    se_mean, se_obs = unit * np.sqrt([of_mean, of_mean + of_error / weights])
    errors = np.array([1 - share, share]), np.outer(weights**-0.5, [1, kappa])
    quantiles = partial(_mixture_quantiles, mixture, x, mean, unit, errors)
    return Prediction(mean, mean, se_mean, se_obs, rows.index, quantiles)


def drawn_prediction(predictive: Predictive, labels: pd.Index) -> Prediction:
    """Predict from the draws of a robust posterior."""
    (mean, median), (se_mean, se_obs) = predictive.centres(), predictive.sds()
    return Prediction(mean, median, se_mean, se_obs, labels, predictive.quantiles)


def _mixture_quantiles(
    mixture: GaussianMixture,
    x: Array,
    mean: Array,
    unit: float,
    errors: tuple[Array, Array],
    probs: Array,
    obs: bool,
) -> Array:
    """`errors` has the shares of two kinds of error, and each row's SDs over sigma."""
    ends = np.empty((len(probs), len(x)))
    weights = np.outer(mixture.weights, errors[0]).ravel() if obs else mixture.weights
    for batch in batches(len(x), mixture.shifts.size, progress="Predicting"):
        means, sds = x[batch] @ mixture.shifts.T, norms(x[batch] @ mixture.roots).T
        if obs:
            of_errors = mixture.sigmas[:, None] * errors[1][batch, None]
            sds = np.hypot(sds[..., None], of_errors).reshape(len(means), -1)
            means = means.repeat(2, axis=1)
        ends[:, batch] = [
            t_mixture.quantiles(weights, means, sds, np.inf, p) for p in probs
        ]
    return mean + unit * ends


def _exact_quantiles(
    marginals: tuple[Marginals, ...], probs: Array, obs: bool
) -> Array:
    return np.array([marginals[obs].quantile(prob) for prob in probs])
