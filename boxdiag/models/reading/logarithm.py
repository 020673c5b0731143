"""Detection of a response that is already a logarithm, and of its argument."""

import ast
import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import LARGEST_LOG, Logarithm
from boxdiag.models.reading.formulas import spelt
from boxdiag.models.reading.frames import as_floats, names_in, numeric_columns

# Each function's natural logarithm of its base, and what it adds to its argument.
_FUNCTIONS = {
    "log": (1.0, 0),
    "ln": (1.0, 0),
    "log1p": (1.0, 1),
    "log2": (math.log(2), 0),
    "log10": (math.log(10), 0),
}
_LOGGED = "wage|wg|earn|income|salary|price|cost|rent|sales|gdp|pop|hours|hr"
# As log_wage, logWage, lnwage, wage_log10 and lwage are; but not logins or length.
_NAME = re.compile(
    r"(?i:log|ln)(10|2|1p)?[_. ].+|([Ll]og|[Ll]n)(10|2)?[A-Z].*"
    r"|.+[_. ](?i:log|ln)(10|2|1p)?"
    rf"|(?i:(l|ln|log)({_LOGGED}))s?\d*"
)
# A stored logarithm may have been rounded by this many of its SDs, and must be this
# many times nearer to a column's logarithm than to a straight line in the column.
_ROUNDING, _NEARER = 1e-3, 10
_TRIAL_ROWS = 64  # enough to rule out nearly every other column


def find(
    name: str, response: Array, frame: pd.DataFrame | None, terms: pd.Index
) -> Logarithm | None:
    """Recognise a logarithm by the formula, the frame's columns, or its name."""
    column = re.sub(r"^Q\(.(.*).\)$", r"\1", name)
    found = _from_code(column)
    if not found and frame is not None:
        found = _from_columns(column, response, frame, terms)
    return found or _from_name(column, response)


def _from_name(name: str, response: Array) -> Logarithm | None:
    """Recognise a logarithm by its name, taking the base as e if none is given."""
    is_count = np.array_equal(response, response.round())  # as of logs of timber
    if is_count or np.abs(response).max() > LARGEST_LOG:
        return None
    if not (_NAME.fullmatch(name) and re.fullmatch(r"[\w. ]+", name)):
        return None
    if base := re.search(r"(?i:log)(10|2)", name):
        return Logarithm(f"{base[1]} ** {spelt(name)}", math.log(int(base[1])))
    return Logarithm(f"np.exp({spelt(name)})", 1.0)


def _from_code(code: str) -> Logarithm | None:
    try:
        return _from_expression(ast.parse(code, mode="eval").body)
    except SyntaxError:  # a Series may have any name
        return None


def _from_expression(node: ast.expr) -> Logarithm | None:
    """Recognise a call of a logarithm, a multiple of one, or a difference of two."""
    match node:
        case ast.Call(ast.Name("I"), [inside]):
            return _from_expression(inside)
        case ast.Call(ast.Name(f) | ast.Attribute(_, f), [inside]) if f in _FUNCTIONS:
            unit, added = _FUNCTIONS[f]
            return Logarithm(ast.unparse(inside) + (" + 1" if added else ""), unit)
        case ast.BinOp(ast.Constant(int(k) | float(k)), ast.Mult(), inside):
            found = _from_expression(inside)
            return replace(found, unit=found.unit / k) if found and k else None
        case ast.BinOp(inside, ast.Mult(), ast.Constant(int() | float()) as number):
            return _from_expression(ast.BinOp(number, ast.Mult(), inside))
        case ast.BinOp(inside, ast.Div(), ast.Constant(int(k) | float(k))):
            found = _from_expression(inside)
            return found and replace(found, unit=found.unit * k)
        case ast.BinOp(left, ast.Sub(), right):
            top, bottom = _from_expression(left), _from_expression(right)
            if top and bottom and top.unit == bottom.unit:
                return Logarithm(f"{top.factor} / {bottom.factor}", top.unit)
    return None


def _from_columns(
    name: str, response: Array, frame: pd.DataFrame, terms: pd.Index
) -> Logarithm | None:
    """Look for a column, not a regressor, of which the response is the logarithm."""
    numeric = numeric_columns(frame)
    if name not in numeric:
        return None
    stored = as_floats(numeric[name])
    rows = np.flatnonzero(np.isfinite(stored))
    regressors = names_in(terms)
    others = np.array([other != name and other not in regressors for other in numeric])
    if not (others.any() and len(rows)):
        return None
    trial = rows[:: max(len(rows) // _TRIAL_ROWS, 1)]
    block = as_floats(numeric.iloc[trial])
    for unit, added in dict.fromkeys(_FUNCTIONS.values()):
        likely = others & _is_logarithm(stored[trial] * unit, block + added)
        for other in numeric.columns[likely]:
            values = as_floats(numeric[[other]])[rows] + added
            is_logged = _is_logarithm(stored[rows] * unit, values)
            # The column may have been overwritten since the fit.
            if is_logged and np.isin(response, stored).all():
                return Logarithm(spelt(other) + " + 1" * added, unit)
    return None


def _is_logarithm(logs: Array, columns: Array) -> Array:
    """Mark the columns that have these natural logarithms, in some unit."""
    with np.errstate(all="ignore"):  # NaN marks nothing
        error = np.std(np.log(columns) - logs[:, None], axis=0)
        x, y = columns - columns.mean(axis=0), logs - logs.mean()
        off_line = np.std(y[:, None] - x * (y @ x / np.sum(x**2, axis=0)), axis=0)
        return (error < _ROUNDING * y.std()) & (_NEARER * error < off_line)
