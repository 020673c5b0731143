"""Where formulas need help: polars, pandas' newer types, new rows, and pickling."""

from typing import Any

import numpy as np
import pandas as pd
import statsmodels.formula
from statsmodels.base.data import PandasData
from statsmodels.base.model import Results


def from_polars(data: Any) -> Any:
    """Turn a polars frame or Series into pandas', without importing polars."""
    if not hasattr(type(data), "to_pandas"):
        return data
    data = data.to_pandas()
    if isinstance(data, pd.DataFrame):
        # Unless they are an Enum's, categories come in the order that the rows have.
        for name, column in data.select_dtypes("category").items():
            data[name] = column if column.cat.ordered else column.astype(object)
    return data


def snapshot(frame: pd.DataFrame) -> pd.DataFrame:
    """A copy that no later edit can reach."""
    return frame.copy(deep=pd.__version__.startswith("2."))  # later ones copy on write


def with_numpy_types(data: Any) -> Any:
    """Turn nullable and Arrow columns into NumPy's, with NaN for a missing value."""
    data = from_polars(data)
    if isinstance(data, pd.Series):
        if getattr(data.dtype, "na_value", None) is not pd.NA:
            return data
        if data.dtype.kind == "f":  # keeping its precision
            return data.astype(data.dtype.numpy_dtype)
        plain = data.astype(object).where(data.notna(), np.nan).infer_objects()
        if data.dtype.kind == "b" and data.hasnans:
            # As objects, arithmetic on these would silently give a factor.
            return plain.astype(pd.CategoricalDtype([False, True]))
        return plain
    return _convert(data, None)


def for_formula(data: Any, formula: object) -> Any:
    """Convert the columns that the formula names, since patsy cannot read them."""
    options = getattr(statsmodels.formula, "options", None)
    is_patsy = options is None or options.formula_engine == "patsy"
    return _convert(from_polars(data), str(formula) if is_patsy else "")


def _convert(data: Any, named_in: str | None) -> Any:
    if not isinstance(data, pd.DataFrame):
        return data
    data = data.copy(deep=False)
    for i, (name, dtype) in enumerate(data.dtypes.items()):
        is_wanted = named_in is None or str(name) in named_in
        if is_wanted and not isinstance(dtype, np.dtype):
            data.isetitem(i, with_numpy_types(data.iloc[:, i]))
    return data


def one_frame_deeper(eval_env: Any) -> Any:
    """Statsmodels counts frames to find the caller's names, and we are one more."""
    depth = 1 if eval_env is None else eval_env
    return depth + 1 if isinstance(depth, int) and depth >= 0 else depth


class _PortableData(PandasData):
    """A formula fit's data, which unpickle even where the formula cannot run."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        try:
            super().__setstate__(state)  # runs the formula, with the caller's names
        except Exception:  # the user's own functions may raise anything
            self.__dict__.update(state)


def make_portable(model: Any) -> None:
    """Let a model that is ours to change be unpickled anywhere."""
    if hasattr(model, "formula") and isinstance(model.data, PandasData):
        model.data.__class__ = _PortableData


def can_transform(model: Any) -> bool:
    """Whether the model has a formula that can still be applied to new rows."""
    return hasattr(model.data, "design_info") or hasattr(model.data, "model_spec")


def design_rows(model: Any, exog: Any, transform: bool = True) -> pd.DataFrame:
    """Return the design at new rows, with their labels."""
    exog, transform = new_rows(model, exog, transform)
    names = pd.Index(model.exog_names, tupleize_cols=False)
    if transform and can_transform(model) and not isinstance(exog, np.ndarray):
        if isinstance(exog, dict):
            exog = pd.DataFrame({k: np.atleast_1d(v) for k, v in exog.items()})
        labels = exog.index if isinstance(exog, pd.DataFrame) else None
        if labels is not None:  # statsmodels trips on repeated ones
            exog = exog.reset_index(drop=True)
        # With the identity for coefficients, the predictions are the rows themselves.
        rows = Results(model, np.eye(len(names))).predict(exog)
        return pd.DataFrame(np.asarray(rows), labels, names)
    return matrix_rows(names, exog, needs_names=False)


def matrix_rows(names: pd.Index, exog: Any, needs_names: bool) -> pd.DataFrame:
    """Read rows that are already the design's, by name if they have its names."""
    exog = from_polars(exog)
    if isinstance(exog, pd.Series) and names.isin(exog.index).all():
        exog = exog.to_frame().T
    labels = exog.index if isinstance(exog, pd.DataFrame) else None
    if labels is not None and names.is_unique and names.isin(exog.columns).all():
        exog = exog[names]
    elif needs_names and isinstance(exog, pd.DataFrame | dict):
        raise ValueError(
            "This result was unpickled, so it has no formula and predicts from a "
            "design matrix only. Pass an array, or a frame with the names of params."
        )
    rows = np.array(exog, dtype=float, ndmin=2)
    rows = rows.T if len(names) == 1 and np.ndim(exog) == 1 else rows
    if rows.shape[1:] != (len(names),):
        raise ValueError(
            f"The new rows have {rows.shape[1]} columns, and the design has "
            f"{len(names)}. Include the constant, if the model has one."
        )
    return pd.DataFrame(rows, labels, names)


def new_rows(model: Any, exog: Any, transform: bool) -> tuple[Any, bool]:
    """Return `exog` and `transform` as statsmodels' predictions need them."""
    if exog is None or not (transform and hasattr(model, "formula")):
        return with_numpy_types(exog), transform
    if can_transform(model):
        return for_formula(exog, model.formula), True
    if isinstance(exog, np.ndarray):
        return exog, False
    raise ValueError(
        "This fit was unpickled where its formula could not run, so it predicts from "
        "a design matrix only. Pass an array, or import or define the names that the "
        "formula uses before unpickling."
    )
