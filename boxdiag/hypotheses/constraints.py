"""The parsing of linear constraints R b = q, in any form that statsmodels accepts."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from patsy import PatsyError
from patsy.constraint import linear_constraint

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.terms import Term
from boxdiag.wording import listing

_MAX_NAMES = 4  # in a label; a longer contrast goes by its position
_MAX_NUMBERS = 10**7  # pairs times coefficients


class Constraints(NamedTuple):
    """The constraints ``rows @ b = values``, with a label for each row."""

    rows: Array
    values: Array
    labels: list[str]


def read(r_matrix: Any, names: pd.Index) -> Constraints:
    """Read text, a mapping, an array or a pair (R, q)."""
    texts = [*map(str, names)]
    if _is_by_name(r_matrix):
        rows, values = _parse_text(r_matrix, texts)
    elif isinstance(r_matrix, tuple) and len(r_matrix) == 2 and np.ndim(r_matrix[0]):
        rows, values = _parse_arrays(r_matrix[0], r_matrix[1], names)
    else:
        rows, values = _parse_arrays(r_matrix, 0.0, names)
    if not (np.isfinite(rows).all() and np.isfinite(values).all()):
        raise ValueError("A constraint holds NaN or infinity. Give finite numbers.")
    if not rows.any(axis=1).all():
        raise ValueError("A constraint involves no coefficient. Leave it out.")
    labels = [_format_contrast(row, texts) or f"c{i}" for i, row in enumerate(rows)]
    return Constraints(rows, values, labels)


def pairs(term: Term, width: int, levels: Sequence[object] | None) -> Constraints:
    """Return the pairwise differences of a factor's levels, among `width` columns."""
    if term.coding is None:
        raise ValueError(
            f"{term.name!r} is not the main effect of a factor, so it has no levels to "
            "compare. Name a categorical term of a formula, or write the contrasts for "
            "t_test()."
        )
    count = len(term.levels)
    levels = term.levels if levels is None else list(levels)
    if len(levels) != count:
        raise ValueError(
            f"factor_labels has {len(levels)} names. Give one for each of the levels "
            f"{listing(term.levels)}."
        )
    if count * (count - 1) // 2 * width > _MAX_NUMBERS:
        raise ValueError(
            f"The {count:,} levels of {term.name!r} make too many pairs. Give t_test() "
            "those that matter."
        )
    earlier, later = np.triu_indices(count, 1)
    rows = np.zeros((len(later), width))
    rows[:, term.columns] = term.coding[later] - term.coding[earlier]
    labels = [f"{levels[j]}-{levels[i]}" for i, j in zip(earlier, later, strict=True)]
    return Constraints(rows, np.zeros(len(rows)), labels)


def _is_by_name(given: object) -> bool:
    if isinstance(given, list | tuple):
        return bool(given) and all(isinstance(item, str) for item in given)
    return isinstance(given, str | Mapping)


def _parse_text(given: Any, names: list[str]) -> tuple[Array, Array]:
    if len(set(names)) < len(names):
        raise ValueError("Two coefficients share a name. Give an array, not names.")
    aliases = [*names, *(f"`{name}`" for name in names)]  # the second is formulaic's
    given = list(given) if isinstance(given, tuple) else given
    try:
        parsed = linear_constraint(given, aliases)
    except (PatsyError, ValueError, IndexError) as error:  # the last for empty text
        raise ValueError(
            f"Cannot read the constraints: {error}\nWrite linear equations such as "
            f'"{names[-1]} = 0", with commas between them. The coefficients are '
            f"{listing(names)}."
        ) from None
    return np.add(*np.hsplit(parsed.coefs, 2)), parsed.constants[:, 0]


def _parse_arrays(rows: Any, values: Any, names: pd.Index) -> tuple[Array, Array]:
    rows = rows.to_frame().T if isinstance(rows, pd.Series) else rows
    if isinstance(rows, pd.DataFrame) and not rows.columns.equals(names):
        if not len(unknown := rows.columns[~rows.columns.isin(names)]):
            rows = rows.reindex(columns=names, fill_value=0)
        elif not rows.columns.equals(pd.RangeIndex(len(names))):
            raise ValueError(
                f"Unknown coefficient {listing(unknown)}. The coefficients are "
                f"{listing(names)}."
            )
    remedy = f"Give a row for each constraint, with {len(names)} numbers in it."
    try:
        rows, values = np.array(rows, float, ndmin=2), np.array(values, float).ravel()
    except (TypeError, ValueError):
        raise ValueError(f"r_matrix must hold text or numbers. {remedy}") from None
    if rows.shape[1:] != (len(names),) or not len(rows):
        raise ValueError(f"r_matrix cannot have the shape {rows.shape}. {remedy}")
    if len(values) not in (1, len(rows)):
        raise ValueError(
            f"q has {len(values)} values. Give one, or one for each of the "
            f"{len(rows)} rows of R."
        )
    return rows, np.resize(values, len(rows))


def _format_contrast(row: Array, names: list[str]) -> str:
    """Format a linear combination as a user would; return "" if it is too long."""
    if len(used := np.flatnonzero(row)) > _MAX_NAMES:
        return ""
    text = ""
    for j in used:
        factor = "" if abs(row[j]) == 1 else f"{abs(row[j]):.10g}*"
        text += f" {'-' if row[j] < 0 else '+'} {factor}{names[j]}"
    return ("-" if row[used[0]] < 0 else "") + text[3:]
