"""Formula support for polars, pandas' newer types, new rows, and pickling."""

import re
from collections.abc import Callable
from contextlib import suppress
from keyword import iskeyword
from typing import Any

import numpy as np
import pandas as pd
import patsy
import statsmodels.formula
from statsmodels.base.data import PandasData
from statsmodels.base.model import Results

from boxdiag.core.structure.dtypes import holds_decimals, numpy_column, sorted_levels
from boxdiag.wording import quoted


def from_polars(data: Any) -> Any:
    """Turn a polars frame or Series into pandas', without importing polars."""
    if not hasattr(type(data), "to_pandas"):
        return data
    data = data.to_pandas()
    if isinstance(data, pd.DataFrame):
        for name, column in data.select_dtypes("category").items():
            data[name] = sorted_levels(column)
    return data


def from_columns(data: Any) -> Any:
    """Turn a dict of equally long columns into a frame, unless their labels differ."""
    if not isinstance(data, dict):
        return data
    labels = [x.index for x in data.values() if isinstance(x, pd.Series)]
    is_aligned = all(x.equals(labels[0]) for x in labels)
    if is_aligned and all(
        isinstance(x, list | np.ndarray | pd.Series) for x in data.values()
    ):
        with suppress(ValueError):  # a formula can also use a matrix, or any length
            if [len(shape) for shape in {*map(np.shape, data.values())}] == [1]:
                return pd.DataFrame(data)
    return data


def snapshot(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a copy that no later edit can reach."""
    return frame.copy(deep=pd.__version__.startswith("2."))  # later ones copy on write


def with_numpy_types(data: Any) -> Any:
    """Turn the values of a frame, a Series or an array into NumPy's types."""
    data = from_polars(data)
    if isinstance(data, pd.Series):
        return numpy_column(data)
    if isinstance(data, pd.DataFrame):
        return _convert(data, data.columns, numpy_column)
    values = np.asarray(data)
    if values.dtype == object and holds_decimals(flat := pd.Series(values.ravel())):
        return numpy_column(flat).to_numpy().reshape(values.shape)
    return data


def for_formula(data: Any, formula: object, fitted: Any = None) -> Any:
    """Convert the columns that the formula names, so that both engines read them alike.

    New rows stay as they are in any column that was `fitted` without conversion.
    """
    data, formula = from_polars(data), str(formula)
    if not isinstance(data, pd.DataFrame | dict):
        return data
    names = [
        name
        for name in data
        if all(word in formula for word in re.findall(r"\w+", str(name)))
        and not (isinstance(fitted, pd.DataFrame) and _is_raw(fitted.get(name)))
    ]
    if isinstance(data, dict):
        return data | {name: with_numpy_types(data[name]) for name in names}
    return _convert(data, names, _formula_column)


def _is_raw(column: Any) -> bool:
    """Return whether conversion would change its values, as it does Decimals."""
    if not isinstance(column, pd.Series) or column.dtype.kind in "biuf":
        return False
    return isinstance(column.dtype, pd.ArrowDtype) or holds_decimals(column)


def _formula_column(column: pd.Series) -> pd.Series:
    # Patsy reads booleans as a factor, and formulaic as a number.
    booleans = pd.CategoricalDtype([False, True]) if _is_patsy() else "boolean"
    column = numpy_column(column, booleans)
    # The square of a small integer overflows, and its logarithm has three digits.
    is_small = column.dtype in ("int8", "int16", "int32", "uint8", "uint16", "uint32")
    return column.astype(np.int64) if is_small else column


def _convert(
    data: pd.DataFrame, names: Any, convert: Callable[[pd.Series], pd.Series]
) -> pd.DataFrame:
    data = data.copy(deep=False)
    for i in np.flatnonzero(data.columns.isin(names) & (data.dtypes != np.float64)):
        if (converted := convert(column := data.iloc[:, i])) is not column:
            data.isetitem(i, converted)
    return data


def spelt(name: object) -> str:
    """Return a column's name as it must be written within a call in a formula."""
    text = str(name)
    if text.isidentifier() and not iskeyword(text):
        return text
    # Formulaic has Q too, but cannot call a method of its result.
    return f"Q({quoted(text)})" if _is_patsy() else f"`{text}`"


def _is_patsy() -> bool:
    options = getattr(statsmodels.formula, "options", None)
    return options is None or options.formula_engine == "patsy"


def one_frame_deeper(eval_env: Any) -> Any:
    """Add our stack frame to those that statsmodels skips to find the caller."""
    depth = 1 if eval_env is None else eval_env
    return depth + 1 if isinstance(depth, int) and depth >= 0 else depth


class _PortableData(PandasData):
    """A formula fit's data, which unpickle even where the formula cannot run."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        try:
            super().__setstate__(state)  # runs the formula, with the caller's names
            _drop_absorbed_intercept(self)
        except Exception:  # the user's functions may raise anything
            self.__dict__.update(state)


def make_portable(model: Any) -> None:
    """Let a model that is ours to change be unpickled anywhere."""
    if hasattr(model, "formula") and isinstance(model.data, PandasData):
        model.data.__class__ = _PortableData
        _drop_absorbed_intercept(model.data)


def _drop_absorbed_intercept(data: Any) -> None:
    """Keep the formula's terms in step with the design, as statsmodels assumes."""
    spec = getattr(data, name := spec_attribute(data), None)
    if spec is not None and len(spec.column_names) > len(data.xnames):
        setattr(data, name, with_columns(spec, data.xnames))


def with_columns(spec: Any, names: list[str]) -> Any:
    """Keep the terms that have any of these columns, coded as they are."""
    terms = (
        spec.term_slices if isinstance(spec, patsy.DesignInfo) else spec.term_indices
    )
    is_wanted = pd.Index(spec.column_names).isin(names)
    return spec.subset([term for term, at in terms.items() if is_wanted[at].any()])


def spec_attribute(data: Any) -> str:
    """Name the attribute that describes the design, which statsmodels 0.15 renamed."""
    return "model_spec" if hasattr(data, "model_spec") else "design_info"


def spec_of(model: Any) -> Any:
    """Return patsy's or formulaic's description of the design, if it can still run."""
    data = getattr(model, "data", None)
    return getattr(data, spec_attribute(data), None)


def design_rows(model: Any, exog: Any, transform: bool = True) -> pd.DataFrame:
    """Return the design at new rows, with their labels."""
    exog, transform = new_rows(model, exog, transform)
    names = pd.Index(model.exog_names, tupleize_cols=False)
    if transform and spec_of(model) and not isinstance(exog, np.ndarray):
        exog = _as_frame(exog)
        labels = exog.index if isinstance(exog, pd.DataFrame) else None
        if labels is not None:  # statsmodels trips on repeated ones
            exog = exog.reset_index(drop=True)
        # With the identity for coefficients, the predictions are the rows themselves.
        rows = Results(model, np.eye(len(names))).predict(exog)
        return pd.DataFrame(np.asarray(rows), labels, names)
    return matrix_rows(names, exog, needs_names=False)


def _as_frame(exog: Any) -> Any:
    if not isinstance(exog, dict):
        return exog
    return pd.DataFrame({name: np.atleast_1d(x) for name, x in exog.items()})


def matrix_rows(names: pd.Index, exog: Any, needs_names: bool) -> pd.DataFrame:
    """Read rows that are already the design's, by name if they have its names."""
    exog = with_numpy_types(exog)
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
    foreign, exog = getattr(model, "_foreign", None), from_polars(exog)
    if foreign and transform and isinstance(exog, pd.DataFrame | dict):
        return foreign.rows(_as_frame(exog), model.exog_names), False
    if exog is None or not (transform and hasattr(model, "formula")):
        return with_numpy_types(exog), transform
    if spec_of(model):
        return for_formula(exog, model.formula, model.data.frame), True
    if isinstance(exog, np.ndarray):
        return exog, False
    raise ValueError(
        "This fit was unpickled where its formula could not run, so it predicts from "
        "a design matrix only. Pass an array, or import or define the names that the "
        "formula uses before unpickling."
    )
