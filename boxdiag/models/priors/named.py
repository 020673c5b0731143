"""Priors that are stated by the names of columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from boxdiag.core.conjugate.prior import PriorRows
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.validation import LARGEST, SMALLEST, number
from boxdiag.wording import listing, nearest

_SUGGESTION_CUTOFF = 0.4  # the similarity at which a name is suggested


def named_rows(names: pd.Index, stated: PriorRows, regression: Regression) -> PriorRows:
    """Place a prior on the columns with these `names` in a regression."""
    columns, wanted = [*map(str, regression.names)], [*map(str, names)]
    for name in wanted:
        if name not in columns:
            raise ValueError(_unknown_name_message(name, columns, []))
        if columns.count(name) + wanted.count(name) > 2:
            raise ValueError(f"The name {name!r} is used twice. Rename one column.")
    positions = np.array([columns.index(name) for name in wanted], dtype=int)
    return stated.placed(positions, len(columns))


def independent_rows(normals: pd.DataFrame, regression: Regression) -> PriorRows:
    """Place independent (mean, SD) priors on columns, or on all of a term's."""
    columns, wanted = [*map(str, regression.names)], [*map(str, normals.index)]
    terms = {x.name.replace(" ", ""): x for x in regression.terms}
    names, rows = list[str](), list[int]()
    for i, name in enumerate(wanted):
        if name in columns:
            matched = [name]
        elif term := terms.get(name.replace(" ", "")):
            matched = [columns[j] for j in term.columns if columns[j] not in wanted]
        else:
            term_names = [x.name for x in terms.values()]
            raise ValueError(_unknown_name_message(name, columns, term_names))
        names, rows = names + matched, rows + [i] * len(matched)
    mean, sd = normals.to_numpy()[rows].T
    return named_rows(pd.Index(names), PriorRows(mean, np.diag(1 / sd), sd), regression)


def _unknown_name_message(name: str, columns: list[str], terms: list[str]) -> str:
    constants = [x for x in columns if x.casefold() in ("intercept", "const")]
    aliases = ["intercept", "const"] if constants else []
    guess = nearest(name, [*columns, *terms, *aliases], _SUGGESTION_CUTOFF)
    if guess in aliases:
        guess = constants[0]
    hint = f" Did you mean {guess!r}?" if guess else ""
    return (
        f"The prior names {name!r}, which is not a coefficient of this model.{hint} "
        f"The coefficients are: {listing(columns)}."
    )


def read_mean(name: object, value: object) -> float:
    """Read one prior mean."""
    remedy = "Give a finite number."
    return number(f"The mean of {name!r}", value, -LARGEST, LARGEST, remedy)


def read_normals(option: str, given: Any) -> pd.DataFrame:
    """Read a dict of (mean, SD), as a frame with those two columns."""
    is_mapping = isinstance(given, Mapping)
    if not is_mapping or any(np.shape(x) != (2,) for x in given.values()):
        raise ValueError(
            f'{option} must map names to (mean, SD) pairs, as in {{"x1": (2, 0.5)}}.'
        )
    remedy = (
        "An SD must be positive and finite. Use a very small one to hold a coefficient "
        "fixed, or leave the name out for a flat prior."
    )
    pairs = [
        (
            read_mean(name, mean),
            number(f"The SD of {name!r}", sd, SMALLEST, LARGEST, remedy),
        )
        for name, (mean, sd) in given.items()
    ]
    names = pd.Index(list(given), tupleize_cols=False)
    return pd.DataFrame(pairs, names, ["mean", "sd"], dtype=float)
