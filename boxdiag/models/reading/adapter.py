"""Validation of a statsmodels fit, and extraction of its data."""

import re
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
from boxdiag.core.linalg.solve import Coefficients, Solution, solve, solve_within
from boxdiag.core.validation import warn
from boxdiag.models.reading import formulas, frames, logarithm, misread, sort_key, terms
from boxdiag.models.reading.columns import Columns
from boxdiag.models.reading.covariance import known_sigma
from boxdiag.tables.result import Result
from boxdiag.wording import About, Note, listing

_MAX_EXACT_FLOAT32 = 2**24  # up to which single precision holds every whole number


@dataclass(frozen=True)
class FitData:
    """A snapshot of all that the public methods need from a fit."""

    regression: Regression
    columns: Columns
    prior: PriorRows | None = None

    @cached_property
    def posterior(self) -> Conjugate:
        return combine(self.regression, self.prior)


def fit_data(fit: object) -> FitData:
    """Read a least-squares or Bayesian fit, unless it has been read already."""
    return getattr(fit, "_source", None) or read(least_squares_results(fit).model)


def read_fit(fit: object) -> FitData:
    """Read a fit, with any fixed scale as its prior on sigma."""
    source = fit_data(fit)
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
            "boxdiag needs a least-squares fit, not "
            f"{type(fit if model is None else model).__name__}. Pass a fit of "
            "statsmodels' OLS or WLS, pyfixest's feols, or linearmodels' PanelOLS or "
            "AbsorbingLS."
        )
    if isinstance(results, Result):
        raise TypeError("A Bayesian fit has the four methods already. Call them on it.")
    if not isinstance(results, RegressionResults) or hasattr(results, "regularized"):
        raise TypeError(
            "A regularised fit is not least squares. Pass the result of .fit(), and "
            "use ridge_compatibility() to check a ridge penalty."
        )
    return results


def read(model: WLS, kind: str = "") -> FitData:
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

    has_weight, used = weights > 0, kept.copy()
    used[kept] = has_weight
    if not has_weight.all():
        design, response, weights = (x[has_weight] for x in (design, response, weights))
    types, absorb = _stored_types(model, frame), getattr(model, "_absorb", None)
    if absorbed := absorb and absorb.at(used, np.sqrt(weights)):
        solution, effects = solve_within(absorbed, design, response, types)
    else:
        solution, effects = solve(design, response, weights, types), np.empty((0, 0))
    names = pd.Index(model.exog_names, tupleize_cols=False)
    notes: list[Note | str] = []
    if n_dropped := np.count_nonzero(~used):
        notes.append(
            f"Observations dropped for a missing value or zero weight: {n_dropped:,}."
        )
    if solution.redundant.any():
        notes.append(redundancy(names, solution, bool(absorbed)))
    nobs, rank = solution.basis.shape
    if absorbed:
        rank += absorbed.rank
        sizes = [f"{x.name} ({x.size:,} levels)" for x in absorbed.factors]
        notes.append(f"Absorbed fixed effects: {', '.join(sizes)}.")
    factors = Note("") if frame is None else misread.as_factors(frame, names, nobs)
    if factors and nobs > rank:
        notes.append(factors)
    kind = kind or ("OLS" if isinstance(model, OLS) else "WLS")
    about = About(
        {"Dep. Variable": str(model.endog_names), "Model": kind},
        {"No. Observations": str(nobs), "Df Residuals": str(nobs - rank)},
        tuple(notes),
        {} if frame is None else dict(frame.attrs.get("variable_labels") or {}),
        tuple(factor.name for factor in absorbed.factors) if absorbed else (),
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
        labels=labels[has_weight],
        terms=terms.find(model, frame),
        used=used,
        about=about,
        defect=_defect(solution, rank, factors),
        misread=str(factors) if nobs == rank else "",
        absorbed=absorbed,
        effects=effects,
        stored_types=types,
    )
    return FitData(regression, columns)


def _defect(solution: Solution, rank: int, factors: Note) -> Note | None:
    """Say why there are no residuals to learn from, if there are none."""
    if len(solution.basis) == rank:
        return Note(
            f"The fit has no residual degrees of freedom: {rank} observations and "
            f"{len(solution.params) + rank - solution.rank} coefficients."
        ).then(factors or Note("", "Add observations or drop terms."))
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
                f"There are non-finite values in the {name} ({count} of them). Look "
                'for a log of zero or a division by zero; missing="drop" leaves out '
                "rows with NaN."
            )
    return model.exog, model.endog, valid_weights(weights)


def _stored_types(model: Any, frame: pd.DataFrame | None) -> list[Any]:
    """Return the stored types of the columns and, last, of the response."""
    types = [*[model.exog.dtype] * model.exog.shape[1], model.endog.dtype]
    if isinstance(model.data.orig_exog, pd.DataFrame):
        types[:-1] = model.data.orig_exog.dtypes
    if frame is not None and hasattr(model, "formula"):
        terms = [*model.exog_names, model.endog_names]
        for name, dtype in frame.dtypes.items():
            if _is_low_precision(dtype):
                used = re.compile(rf"(?<![\w.]){re.escape(str(name))}(?!\w)")
                for j, term in enumerate(terms):
                    types[j] = dtype if used.search(term) else types[j]
    # Whole numbers, such as years, are exact in single precision too.
    for j, column in enumerate([*model.exog.T, model.endog]):
        if _is_low_precision(types[j]) and _is_whole(column):
            types[j] = np.dtype(int)
    return types


def _is_low_precision(dtype: Any) -> bool:
    return dtype.kind == "f" and dtype.itemsize < np.dtype(float).itemsize


def _is_whole(column: Array) -> bool:
    is_small = np.abs(column).max() < _MAX_EXACT_FLOAT32
    return bool(is_small and np.all(column == column.round()))


def valid_weights(weights: Any) -> Array:
    """Return the weights as floats; NaN is a missing one."""
    weights = np.asarray(weights, dtype=float)
    if (weights < 0).any() or not (weights > 0).any():
        raise ValueError(
            "Weights cannot be negative, and some must be positive. Give each row "
            "1 / variance."
        )
    return weights


def redundancy(names: pd.Index, fit: Coefficients, has_effects: bool = False) -> str:
    """Name the redundant columns, and the coefficients that they confound."""
    others = "fixed effects and the other columns" if has_effects else "other columns"
    listed = listing(names[fit.redundant])
    text = (
        f"Redundant columns, which are linear combinations of the {others}: {listed}."
    )
    is_confounded = ~fit.is_estimable(np.eye(len(names))) & ~fit.redundant
    if is_confounded.any():
        text += (
            " These coefficients cannot be estimated separately from theirs: "
            f"{listing(names[is_confounded])}."
        )
    return text


def _columns(model: WLS, frame: pd.DataFrame | None, kept: Array) -> Columns:
    """Return the formula's data, or else the array form's regressors."""
    labels = model.data.row_labels
    if frame is None:
        return Columns(pd.DataFrame(), kept, labels, frames.WeakFrame())
    if original := getattr(model, "_original", None):  # our formulas copy at once
        return Columns(frame, kept, labels, original)
    fitted = frames.as_fitted(model, formulas.snapshot(frame), kept)
    return Columns(fitted, kept, labels, frames.WeakFrame(frame))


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
