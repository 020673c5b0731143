"""The one place that validates a statsmodels fit and reads its data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg
from statsmodels.regression.linear_model import OLS, WLS, RegressionResults

from boxdiag.core.arrays import Array, norms
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.prior import PriorRows
from boxdiag.core.conjugate.semiconjugate import combine
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.linalg.solve import Solution, solve
from boxdiag.core.validation import warn
from boxdiag.models.reading import formulas, frames, logarithm, misread, sort_key, terms
from boxdiag.models.reading.columns import Columns
from boxdiag.models.reading.covariance import known_sigma
from boxdiag.models.reading.precision import stored_types
from boxdiag.tables.result import Result
from boxdiag.wording import About, Note, listing


@dataclass(frozen=True)
class Source:
    """All that the four methods need from a fit, as it stood when it was read."""

    regression: Regression
    columns: Columns
    prior: PriorRows | None = None

    @cached_property
    def posterior(self) -> Conjugate:
        return combine(self.regression, self.prior)


def data_of(fit: object) -> Source:
    """Read a least-squares or Bayesian fit, unless it has been read already."""
    return getattr(fit, "_source", None) or read(least_squares_results(fit).model)


def source_of(fit: object) -> Source:
    """The same, with any fixed scale that the fit has."""
    source = data_of(fit)
    known = known_sigma(fit, source.regression)
    return replace(source, prior=known) if known else source


def least_squares_results(fit: object) -> RegressionResults:
    """Return the results inside `fit`, if it is an OLS or WLS fit."""
    results = getattr(fit, "_results", fit)
    model = getattr(results, "model", None)
    if isinstance(fit, WLS):
        raise TypeError("This is a model, not a fit. Call its .fit() first.")
    if not isinstance(model, WLS):  # OLS is a kind of WLS
        raise TypeError(
            "boxdiag checks least squares with independent errors, and cannot take "
            f"{type(fit if model is None else model).__name__}. Pass a fit of "
            "statsmodels' OLS or WLS."
        )
    if isinstance(results, Result):
        raise TypeError("A Bayesian fit has the four methods already. Call them on it.")
    if not isinstance(results, RegressionResults) or hasattr(results, "regularized"):
        raise TypeError(
            "A regularised fit is not least squares. Pass the result of .fit(), and "
            "use ridge_compatibility() to check a ridge penalty."
        )
    return results


def read(model: WLS, kind: str = "") -> Source:
    """Solve the model's regression afresh, from copies of its data."""
    design, response, weights = _arrays(model)
    dropped = np.asarray(getattr(model.data, "missing_row_idx", []), dtype=int)
    kept = np.ones(len(response) + len(dropped), dtype=bool)
    kept[dropped] = False
    given = formulas.from_polars(getattr(model.data, "frame", model.data.orig_exog))
    frame = given if isinstance(given, pd.DataFrame) else None
    columns = _columns(model, frame, kept)
    labels = model.data.row_labels
    labels = pd.Index(np.flatnonzero(kept)) if labels is None else labels

    weighty, used = weights > 0, kept.copy()
    used[kept] = weighty
    if not weighty.all():
        design, response, weights = design[weighty], response[weighty], weights[weighty]
    solution = solve(design, response, weights, stored_types(model, frame))
    names = pd.Index(model.exog_names, tupleize_cols=False)
    notes: list[Note | str] = []
    if left_out := np.count_nonzero(~used):
        notes.append(f"Rows left out for a missing value or no weight: {left_out:,}.")
    if solution.redundant.any():
        notes.append(redundancy(names, solution.redundant))
    nobs, rank = solution.basis.shape
    factors = Note("") if frame is None else misread.as_factors(frame, names, nobs)
    if factors and nobs > rank:
        notes.append(factors)
    kind = kind or ("OLS" if isinstance(model, OLS) else "WLS")
    about = About(
        {"Dep. Variable": str(model.endog_names), "Model": kind},
        {"No. Observations": str(nobs), "Df Residuals": str(nobs - rank)},
        tuple(notes),
        {} if frame is None else dict(frame.attrs.get("variable_labels") or {}),
    )
    response_name = str(model.endog_names)
    if hasattr(model, "formula") and frame is not None and response_name in frame:
        response_name = formulas.spelt(response_name)
    regression = Regression(
        **vars(solution),
        response=response.astype(float),
        root_weights=np.sqrt(weights),
        response_name=response_name,
        logarithm=logarithm.find(str(model.endog_names), response, frame, names),
        sort_key=sort_key.find(columns, used, response, names),
        names=names,
        labels=labels[weighty],
        terms=terms.find(model, frame),
        used=used,
        about=about,
        defect=_defect(solution, factors),
        misread=str(factors) if nobs == rank else "",
    )
    return Source(regression, columns)


def _defect(solution: Solution, factors: Note) -> Note | None:
    """Say why there are no residuals to learn from, if there are none."""
    if len(solution.basis) == solution.rank:
        return Note(
            f"The fit has no residual degrees of freedom: {solution.rank} rows and "
            f"{len(solution.params)} coefficients."
        ).then(factors or Note("", "Add rows or drop terms."))
    if solution.is_exact:
        return Note(
            "The fit is exact: its residuals are only rounding error, so there is "
            "nothing to check.",
            "See whether a regressor restates the response.",
        )
    return None


def _arrays(model: WLS) -> tuple[Array, Array, Array]:
    if model.exog is None:
        raise ValueError(
            "The fit has no data, as after remove_data(), or no regressors. Refit it."
        )
    if model.endog.ndim != 1:
        raise ValueError(
            f"The response has {model.endog.shape[1]} columns. Fit one at a time."
        )
    # OLS stores any weights that it was given, though it ignores them.
    weights = np.ones(len(model.endog)) if isinstance(model, OLS) else model.weights
    weights = np.array(weights, dtype=float)
    data = {"response": model.endog, "design": model.exog, "weights": weights}
    for name, values in data.items():
        if count := np.count_nonzero(~np.isfinite(values)):
            raise ValueError(
                f"Not finite in the {name}: {count} of the values. Look for a log of "
                'zero or a division by zero; missing="drop" leaves out rows with NaN.'
            )
    return model.exog, model.endog, valid_weights(weights)


def valid_weights(weights: Any) -> Array:
    """Return the weights as floats; NaN is a missing one."""
    weights = np.asarray(weights, dtype=float)
    if (weights < 0).any() or not (weights > 0).any():
        raise ValueError(
            "Weights cannot be negative, and some must be positive. Give each row "
            "1 / variance."
        )
    return weights


def redundancy(names: pd.Index, redundant: Array) -> str:
    """Name the redundant columns."""
    listed = listing(names[redundant])
    return f"Redundant in the data, as the other columns determine it: {listed}."


def _columns(model: WLS, frame: pd.DataFrame | None, kept: Array) -> Columns:
    """The formula's data, or else the array form's regressors."""
    labels = model.data.row_labels
    if frame is None:
        return Columns(pd.DataFrame(), kept, labels, frames.Watched())
    if original := getattr(model, "_original", None):  # our formulas copy at once
        return Columns(frame, kept, labels, original)
    fitted = frames.as_fitted(model, formulas.snapshot(frame), kept)
    return Columns(fitted, kept, labels, frames.Watched(frame))


def warn_unless_solved(results: RegressionResults, regression: Regression) -> None:
    """Warn if the fit's coefficients are not the least-squares ones."""
    if regression.is_exact:
        return
    coordinates = regression.coordinates
    distance = linalg.norm(coordinates @ (results.params - regression.params))
    rounding = 1e-14 * norms(coordinates.T) @ np.abs(regression.params)
    sigma = regression.radius / np.sqrt(regression.df_resid)
    if distance > 0.01 * sigma + rounding:
        warn(
            "This fit's coefficients are not the least-squares solution for its data. "
            "statsmodels' solver can lose a column with a large offset or scale, such "
            "as a timestamp. boxdiag's four methods use the right solution; refit "
            "with boxdiag.ols or boxdiag.wls to correct params and summary() too."
        )
