"""The reading of a formula's response, so that its transformation can be undone."""

import ast
import math
import re

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.structure.retransformation import Inverse, Step

_EXP = Step("exp")
_UNDOING = {
    "I": [],
    "log": [_EXP],
    "log1p": [_EXP, Step("add", -1)],
    "log2": [Step("multiply", math.log(2)), _EXP],
    "log10": [Step("multiply", math.log(10)), _EXP],
    "sqrt": [Step("power", 2)],
    "cbrt": [Step("cube")],
    "reciprocal": [Step("power", -1)],
    "exp": [Step("log")],
    "arcsinh": [Step("sinh")],
    "logit": [Step("expit")],
}
_TOLERANCE = 1e-4  # relative, which allows for single precision


def inverse_of(code: str, response: Array, frame: pd.DataFrame) -> Inverse:
    """Undo the logs, powers and arithmetic in `code`, which gave this `response`."""
    if code in frame:
        return Inverse(code)
    refusal = ValueError(
        f'scale="response" cannot undo {code}. It takes logarithms, logits and powers '
        "of a positive variable, with constants. Leave scale out."
    )
    try:
        node = ast.parse(re.sub("`(.*?)`", lambda x: f"Q({x[1]!r})", code), mode="eval")
    except SyntaxError:
        raise refusal from None
    steps, inner = list[Step](), node.body
    while layer := _outermost(inner):
        steps, inner = steps + layer[0], layer[1]
    match inner:
        case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
            pass
        case ast.Call():
            raise refusal
        case _:
            name = ast.unparse(inner)
    inverse = Inverse.of(name, steps, response)
    if name in frame:
        values = frame[name].to_numpy(float)
        if not np.allclose(
            inverse(response), values, _TOLERANCE, _TOLERANCE * values.std()
        ):
            raise refusal
    return inverse


def _outermost(node: ast.expr) -> tuple[list[Step], ast.expr] | None:
    """Return the steps that undo the last operation, and what it was applied to."""
    match node:
        case ast.Call(ast.Name("log") | ast.Attribute(_, "log"), [inside]) if odds := (
            _as_odds(inside)
        ):
            return [Step("expit"), Step("multiply", odds[0])], odds[1]
        case ast.Call(ast.Name(f) | ast.Attribute(_, f), [inside]) if f in _UNDOING:
            return _UNDOING[f], inside
        case ast.Call(ast.Name("power") | ast.Attribute(_, "power"), [base, power]):
            return _outermost(ast.BinOp(base, ast.Pow(), power))
        case ast.UnaryOp(ast.USub(), inside):
            return [Step("multiply", -1)], inside
        case ast.BinOp(left, op, right) if k := _constant(right):
            undoing = {
                ast.Add: Step("add", -k),
                ast.Sub: Step("add", k),
                ast.Mult: Step("multiply", 1 / k),
                ast.Div: Step("multiply", k),
                ast.Pow: Step("power", 1 / k),
            }
            return ([undoing[type(op)]], left) if type(op) in undoing else None
        case ast.BinOp(left, op, right) if k := _constant(left):
            if isinstance(op, ast.Add | ast.Mult):
                return _outermost(ast.BinOp(right, op, left))
            if isinstance(op, ast.Sub):
                return [Step("multiply", -1), Step("add", k)], right
            if isinstance(op, ast.Div):
                return [Step("multiply", 1 / k), Step("power", -1)], right
    return None


def _as_odds(node: ast.expr) -> tuple[float, ast.expr] | None:
    """Read ``y / (k - y)`` as k and y."""
    match node:
        case ast.BinOp(top, ast.Div(), ast.BinOp(whole, ast.Sub(), part)):
            if (k := _constant(whole)) and ast.dump(top) == ast.dump(part):
                return k, top
    return None


def _constant(node: ast.expr) -> float | None:
    match node:
        case ast.Constant(int(k) | float(k)):
            return k
        case ast.UnaryOp(ast.USub(), inside) if value := _constant(inside):
            return -value
        case ast.BinOp(left, ast.Div(), right):
            top, bottom = _constant(left), _constant(right)
            return top / bottom if top and bottom else None
    return None
