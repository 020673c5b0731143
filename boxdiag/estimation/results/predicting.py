"""Prediction from a robust posterior, in the response's own units."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.validation import LARGEST, numbers, one_of
from boxdiag.estimation.model.mistyped import Mistyped
from boxdiag.estimation.model.request import Request
from boxdiag.estimation.posterior.draws import Draws
from boxdiag.estimation.posterior.posterior import Posterior
from boxdiag.estimation.predict.new_data import NewData, fitted_data, new_data
from boxdiag.estimation.predict.predictive import Predictive
from boxdiag.estimation.results.prediction import (
    Prediction,
    RowReader,
    box_prediction,
    drawn_prediction,
)
from boxdiag.marginal.methods import read_scale
from boxdiag.tables.result import Result


@dataclass(frozen=True, eq=False, repr=False)
class Predicts(Result):
    """The methods that predict from a posterior's draws."""

    _posterior: Posterior
    _request: Request
    _rows: RowReader
    _mistyped: Mistyped | None = field(default=None, kw_only=True)

    def predict(
        self,
        exog: Any = None,
        transform: bool = True,
        weights: Any = None,
        *,
        which: str = "mean",
        steps: Any = None,
    ) -> pd.Series:
        """The posterior mean of the response's mean, or of its median.

        Parameters
        ----------
        exog, transform, weights, steps : optional
            As in `get_prediction`.
        which : {"mean", "median"}
            They differ after a transformation, or if the errors are skewed.

        Returns
        -------
        pandas.Series

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.ols("cycles ~ x1 + x2 + x3", bd.datasets.load("wool")).fit()
        >>> post = res.robust_posterior(against="boxcox")
        >>> new = {"x1": 0, "x2": 0, "x3": 0}
        >>> [round(post.predict(new, which=x).item(), -1) for x in ("mean", "median")]
        [560.0, 550.0]
        """
        is_median = one_of("which", which, ("mean", "median")) == "median"
        new, labels = self._new_data(exog, transform, weights, steps)
        if self._has_outliers_alone:  # which leaves the mean linear in beta
            params = self._posterior.estimates.params.fillna(0).to_numpy()
            coefficients = self._posterior.base.coordinates @ params
            return pd.Series(
                new.rows.basis @ coefficients / new.rows.root_weights, labels
            )
        centres = Predictive(self._predictive_draws, new).centres()
        return pd.Series(centres[int(is_median)], labels)

    def get_prediction(
        self,
        exog: Any = None,
        transform: bool = True,
        weights: Any = None,
        *,
        row: str = "good",
        steps: Any = None,
        scale: str = "fitted",
    ) -> Prediction:
        """Predict the response, with intervals for its mean and for a new value.

        Each row has its own error variance. If `exog` has the columns of ``groups``
        or ``coords``, a row gets the effects of its fitted groups or of its place. A
        row that is later than its series' last, by the ``order_by`` column or else by
        its label, is a forecast. After censoring, the response is the latent one.

        Parameters
        ----------
        exog : pandas.DataFrame or array_like, optional
            New rows; by default those fitted. A row with a missing value gives NaN.
        transform : bool
            Whether to pass them through the formula, if there is one.
        weights : array_like, optional
            Of the new rows. By default they are read from the column that the fit
            named as its weights, and are 1 where that is absent, missing or zero.
        row : {"good", "any"}
            Geisser's two cases: whether the new value is known to be valid, or may be
            an outlier as the fitted ones may. The mean is that of a valid row in both.
        steps : array_like, optional
            How far each row lies beyond its series' last, in place of its time. Zero
            means that it is no forecast.
        scale : {"fitted", "response"}
            "response" undoes a logarithm, a logit or a power in the formula. A mean is
            then taken over the model's errors.

        Returns
        -------
        Prediction
            With `predicted_mean`, `predicted_median`, `conf_int()` and
            `summary_frame()`.

        Notes
        -----
        With e the last valid row's error over its own SD, and s the new row's SD, an
        AR(1) forecast k steps after that row has this mean and variance, before any
        power is undone::

            x'beta + phi^k s e,    s^2 (1 - phi^(2 k))

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.ols("calls ~ year", bd.datasets.load("phones")).fit()
        >>> new = res.robust_posterior().get_prediction({"year": [74]})
        >>> new.predicted_mean.round().tolist()
        [29.0]
        """
        is_any = one_of("row", row, ("good", "any")) == "any"
        kappa, inverse = self._request.kappa, read_scale(scale, self._rows.formula)
        if kappa and self._has_outliers_alone and steps is None and not inverse:
            share = self._draws.sizes().get("outlier", np.zeros(1)).mean() * is_any
            rows = self._rows.weighted(exog, transform, weights)
            return box_prediction(self._posterior, *rows, share, kappa)
        new, labels = self._new_data(exog, transform, weights, steps)
        predictive = Predictive(self._predictive_draws, new, is_any, inverse)
        return drawn_prediction(predictive, labels)

    @property
    def _given(self) -> Conjugate:
        """The user's own fit, with any rows that have mistyped regressors."""
        return self._mistyped.given if self._mistyped else self._posterior.base

    @property
    def _has_outliers_alone(self) -> bool:
        return self._request.is_only("outlier") and not self._draws.model.terms

    @property
    def _draws(self) -> Draws:
        return self._posterior.draws

    @property
    def _predictive_draws(self) -> Draws:
        return self._draws

    def _new_data(
        self, exog: Any, transform: bool, weights: Any, steps: Any
    ) -> tuple[NewData, pd.Index]:
        if steps is not None and (exog is None or not self._request.is_serial):
            raise ValueError(
                "steps applies only to new rows, and only if the posterior allows for "
                "serial correlation. Leave it out."
            )
        if exog is None:
            if weights is not None:
                given = self._rows.for_fit(self._given)
                weights = given.weighted(exog, transform, weights)[1]
            is_missing = self._mistyped.rows if self._mistyped else None
            new = fitted_data(self._draws.model, weights, is_missing)
            return new, self._given.regression.labels.copy()
        rows, weights = self._rows.weighted(exog, transform, weights)
        lookup = partial(self._rows.column, exog)
        dummies = self._rows.dummies(exog, np.sqrt(weights))
        arguments = (
            rows.to_numpy(),
            weights,
            dummies,
            lookup,
            _valid_steps(steps, len(rows)),
        )
        new = new_data(self._draws.model, self._request, *arguments)
        if self._mistyped and steps is not None:
            new = new._replace(lags=new.lags + self._mistyped.steps_after(new.last))
        return new, rows.index


def _valid_steps(steps: Any, count: int) -> Array | None:
    if steps is None:
        return None
    remedy = f"Give one number of zero or more, or one for each of the {count} rows."
    if len(steps := numbers("steps", steps, 0, LARGEST, remedy)) not in (1, count):
        raise ValueError(f"There are {len(steps)} steps. {remedy}")
    return np.broadcast_to(steps, count)
