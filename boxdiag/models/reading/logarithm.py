"""Whether a fit's response is already a logarithm, and of what."""

import ast
import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import LARGEST_LOG, Logarithm
from boxdiag.models.reading.formulas import spelt
from boxdiag.models.reading.frames import names_in, numeric_columns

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
    """Go by the formula, or else by the frame's other columns, or else by the name."""
    column = re.sub(r"^Q\(.(.*).\)$", r"\1", name)
    found = _written(column)
    if not found and frame is not None:
        found = _stored(column, response, frame, terms)
    return found or _named(column, response)


def _named(name: str, response: Array) -> Logarithm | None:
    """If the name gives no base, the response is still the logarithm of its exp()."""
    is_count = np.array_equal(response, response.round())  # as of logs of timber
    if is_count or np.abs(response).max() > LARGEST_LOG:
        return None
    if not (_NAME.fullmatch(name) and re.fullmatch(r"[\w. ]+", name)):
        return None
    if base := re.search(r"(?i:log)(10|2)", name):
        return Logarithm(f"{base[1]} ** {spelt(name)}", math.log(int(base[1])))
    return Logarithm(f"np.exp({spelt(name)})", 1.0)


def _written(code: str) -> Logarithm | None:
    try:
        return _of_expression(ast.parse(code, mode="eval").body)
    except SyntaxError:  # a Series may have any name
        return None


def _of_expression(node: ast.expr) -> Logarithm | None:
    """A call of a logarithm, a multiple of one, or a difference of two."""
    match node:
        case ast.Call(ast.Name("I"), [inside]):
            return _of_expression(inside)
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), [inside]) if (
            name in _FUNCTIONS
        ):
            unit, added = _FUNCTIONS[name]
            return Logarithm(ast.unparse(inside) + (" + 1" if added else ""), unit)
        case ast.BinOp(ast.Constant(int(k) | float(k)), ast.Mult(), inside) | ast.BinOp(
            inside, ast.Mult(), ast.Constant(int(k) | float(k))
        ) if found := _of_expression(inside):
            return replace(found, unit=found.unit / k) if k else None
        case ast.BinOp(inside, ast.Div(), ast.Constant(int(k) | float(k))):
            found = _of_expression(inside)
            return found and replace(found, unit=found.unit * k)
        case ast.BinOp(left, ast.Sub(), right):
            top, bottom = _of_expression(left), _of_expression(right)
            if top and bottom and top.unit == bottom.unit:
                return Logarithm(f"{top.factor} / {bottom.factor}", top.unit)
    return None


def _stored(
    name: str, response: Array, frame: pd.DataFrame, terms: pd.Index
) -> Logarithm | None:
    """Look for a column, not a regressor, of which the response is the logarithm."""
    numeric = numeric_columns(frame)
    if name not in numeric:
        return None
    stored = numeric[name].to_numpy(float, na_value=np.nan)
    rows = np.flatnonzero(np.isfinite(stored))
    regressors = names_in(terms)
    others = np.array([other != name and other not in regressors for other in numeric])
    if not (others.any() and len(rows)):
        return None
    trial = rows[:: max(len(rows) // _TRIAL_ROWS, 1)]
    block = numeric.iloc[trial].to_numpy(float, na_value=np.nan)
    for unit, added in dict.fromkeys(_FUNCTIONS.values()):
        likely = others & _is_logarithm(stored[trial] * unit, block + added)
        for other in numeric.columns[likely]:
            values = numeric[[other]].to_numpy(float, na_value=np.nan)[rows] + added
            # The column may have been overwritten since the fit.
            if (
                _is_logarithm(stored[rows] * unit, values)
                and np.isin(response, stored).all()
            ):
                return Logarithm(spelt(other) + " + 1" * added, unit)
    return None


def _is_logarithm(logs: Array, columns: Array) -> Array:
    """Mark the columns that have these natural logarithms, in some unit."""
    with np.errstate(all="ignore"):  # NaN marks nothing
        error = np.std(np.log(columns) - logs[:, None], axis=0)
        x, y = columns - columns.mean(axis=0), logs - logs.mean()
        off_line = np.std(y[:, None] - x * (y @ x / np.sum(x**2, axis=0)), axis=0)
        return (error < _ROUNDING * y.std()) & (_NEARER * error < off_line)
