"""Detection of a data frame that was sorted in place after the fit.

statsmodels keeps the frame itself, so sorting it in place and renumbering it leaves
the fit's labels on other rows. Only the values can show that.
"""

import re
import weakref
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import patsy
from scipy import stats

from boxdiag.core.arrays import Array
from boxdiag.models.reading import formulas

# Of a column's changed values, the share that must turn up in other rows for the
# change to be a sort. It is under 1 since a mean's rounding depends on the order.
_MOVED_SHARE = 0.9
_TRIAL_ROWS = 1000  # if these give the fitted design, a sort is ruled out
# The only calls that are run again. Others may draw random numbers, or change things.
_NUMPY = ("log", "log1p", "log2", "log10", "exp", "sqrt", "abs", "square", "sin", "cos")
_PURE = {
    *_NUMPY,
    *("I", "Q", "C", "Treatment", "Sum", "center", "standardize", "scale", "bs", "cr"),
    *("shift", "diff", "mean", "std", "min", "max", "astype", "power", "where"),
}


class WeakFrame:
    """A weak reference to the user's frame, which is dropped on pickling."""

    def __init__(self, frame: object = None) -> None:
        self._frame = weakref.ref(frame) if isinstance(frame, pd.DataFrame) else None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return WeakFrame, ()

    def was_renumbered(self, before: pd.DataFrame) -> bool:
        """Return whether its labels are now on other rows than they were `before`."""
        now = self._frame() if self._frame else None
        if now is None:
            return False
        if not now.index.equals(before.index):
            if not now.index.is_unique:
                return False  # a Series from it cannot be matched by label anyway
            if not before.index.is_unique:
                return True
            now = now.reindex(before.index)
        now, before = numeric_columns(now), numeric_columns(before)
        return any(
            _is_shuffled(as_floats(now[name]), as_floats(before[name]))
            for name in before.columns.intersection(now.columns)
        )


def as_fitted(model: Any, frame: pd.DataFrame, kept: Array) -> pd.DataFrame | None:
    """Put the frame's rows in the fitted order; None if that is lost.

    `kept` marks the rows that statsmodels kept.
    """
    labels = model.data.row_labels
    if len(frame) != len(kept) or not frame.index[kept].equals(labels):
        if not frame.index.equals(labels):
            if not (frame.index.is_unique and labels.isin(frame.index).all()):
                return None
            frame = frame.loc[labels]
        kept = np.ones(len(labels), dtype=bool)
    with np.errstate(all="ignore"):  # the formula has given these warnings once
        if _response_has_moved(model, frame, kept):
            return None
        return None if _design_is_shuffled(model, frame, kept) else frame


def _response_has_moved(model: Any, frame: pd.DataFrame, kept: Array) -> bool:
    """Return whether the response's ranks have changed, ignoring its units."""
    if not hasattr(model, "formula"):
        return False
    code, fitted = model.endog_names, model.endog
    if (now := _evaluate(code, frame)) is not None:
        now = now[kept]
        return not (_agree(now, fitted).all() or _has_same_ranks(now, fitted))
    # A user's function is never rerun. With no regressor to go by, use its argument.
    call = re.fullmatch(r"\w+\((.*)\)", code)
    if not call or np.ptp(model.exog, axis=0).any():
        return False
    if (now := _evaluate(call[1], frame)) is None:
        return False
    return not any(_has_same_ranks(sign * now[kept], fitted) for sign in (1, -1))


def _has_same_ranks(now: Array, fitted: Array) -> bool:
    return np.array_equal(stats.rankdata(now), stats.rankdata(fitted))


def _is_pure(code: str) -> bool:
    return _PURE.issuperset(re.findall(r"(\w+)\s*\(", code))


def _evaluate(code: str, frame: pd.DataFrame) -> Array | None:
    with suppress(Exception):  # it may use the caller's names, or a column now gone
        if code in frame:
            return as_floats(frame[code])
        if _is_pure(code):
            names = {"np": np} | {name: getattr(np, name) for name in _NUMPY}
            data = formulas.for_formula(frame, code)
            scope = patsy.EvalEnvironment([names])
            keep_all = patsy.NAAction(NA_types=[])
            values = patsy.dmatrix(f"0 + I({code})", data, scope, keep_all)
            return np.asarray(values).reshape(len(frame))
    return None


def _design_is_shuffled(model: Any, frame: pd.DataFrame, kept: Array) -> bool:
    """Look for a sort among rows whose responses are tied."""
    if _is_pure(str(getattr(model, "formula", "")).rpartition("~")[2]):
        with suppress(Exception):  # a column may have gone since the fit
            step = max(len(model.exog) // _TRIAL_ROWS, 1)
            rows = np.flatnonzero(kept)[::step]
            trial = formulas.design_rows(model, frame.iloc[rows])
            if _agree(trial.to_numpy(), model.exog[::step]).all():
                return False
            frame = formulas.design_rows(model, frame)
    numeric = numeric_columns(frame)
    return any(
        _is_shuffled(as_floats(numeric[name]), _with_dropped(column, kept))
        for name, column in zip(model.exog_names, model.exog.T, strict=True)
        if name in numeric
    )


def _is_shuffled(now: Array, before: Array) -> bool:
    """Return whether some values have changed, and are now in other rows."""
    changed = ~_agree(now, before)
    old, new = (pd.Series(_rounded(x[changed])).value_counts() for x in (before, now))
    found = np.minimum(old, new.reindex(old.index, fill_value=0)).sum()
    return bool(found > _MOVED_SHARE * old.sum())


def _agree(now: Array, before: Array) -> Array:
    spread = np.fmax.reduce(before) - np.fmin.reduce(before)
    return np.abs(now - before) <= 1e-9 * spread + 1e-14 * np.abs(before)


def _rounded(values: Array) -> Array:
    fraction, exponent = np.frexp(values)
    return np.ldexp(fraction.round(12), exponent)


def _with_dropped(fitted: Array, kept: Array) -> Array:
    """Insert NaN for each row that was dropped."""
    values = np.full(len(kept), np.nan)
    values[kept] = fitted
    return values


def numeric_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the real-valued columns, keeping the first of any that share a name."""
    is_real = np.array([dtype.kind in "iuf" for dtype in frame.dtypes], dtype=bool)
    return frame.loc[:, is_real & ~frame.columns.duplicated()]


def names_in(terms: pd.Index) -> set[str]:
    """Return the identifiers in the terms, which include the columns they use."""
    return set(re.findall(r"\w+", " ".join(map(str, terms))))


def as_floats(data: pd.Series | pd.DataFrame) -> Array:
    """Convert numeric data to floats, with NaN for a missing value."""
    return data.to_numpy(float, na_value=np.nan)
