"""Where formulas need help: pandas' newer column types, and pickling."""

from typing import Any

import numpy as np
import pandas as pd
import statsmodels.formula
from statsmodels.base.data import PandasData


def with_numpy_types(data: Any) -> Any:
    """Turn nullable and Arrow columns into NumPy's, with NaN for a missing value."""
    if isinstance(data, pd.Series):
        if getattr(data.dtype, "na_value", None) is not pd.NA:
            return data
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
    return _convert(data, str(formula) if is_patsy else "")


def _convert(data: Any, named_in: str | None) -> Any:
    if not isinstance(data, pd.DataFrame):
        return data
    data = data.copy(deep=False)
    for i, (name, dtype) in enumerate(data.dtypes.items()):
        is_wanted = named_in is None or str(name) in named_in
        if is_wanted and not isinstance(dtype, np.dtype):
            data.isetitem(i, with_numpy_types(data.iloc[:, i]))
    return data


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


def new_rows(model: Any, exog: Any, transform: bool) -> tuple[Any, bool]:
    """Return `exog` and `transform` as statsmodels' predictions need them."""
    if exog is None or not (transform and hasattr(model, "formula")):
        return with_numpy_types(exog), transform
    if hasattr(model.data, "design_info") or hasattr(model.data, "model_spec"):
        return for_formula(exog, model.formula), True
    if isinstance(exog, np.ndarray):
        return exog, False
    raise ValueError(
        "This fit was unpickled where its formula could not run, so it predicts from "
        "a design matrix only. Pass an array, or import or define the names that the "
        "formula uses before unpickling."
    )
