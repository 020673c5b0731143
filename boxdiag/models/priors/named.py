"""Priors that are stated by the names of columns."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from boxdiag.core.conjugate.prior import PriorRows
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.validation import LARGEST, SMALLEST, number
from boxdiag.wording import listing, nearest

_NEAR = 0.4  # the likeness of two names, for one to be suggested


@dataclass(frozen=True, eq=False)
class Named:
    """Rows on named columns, to be found in a regression."""

    names: pd.Index
    stated: PriorRows

    def __call__(self, regression: Regression) -> PriorRows:
        columns, wanted = ([str(x) for x in a] for a in (regression.names, self.names))
        for name in wanted:
            if name not in columns:
                raise ValueError(_unknown(name, columns, []))
            if columns.count(name) + wanted.count(name) > 2:
                raise ValueError(f"The name {name!r} is used twice. Rename one column.")
        places = np.array([columns.index(name) for name in wanted], dtype=int)
        return self.stated.placed(places, len(columns))


@dataclass(frozen=True, eq=False)
class Independent:
    """A (mean, SD) for each of some columns, or for every column of a term."""

    normals: pd.DataFrame

    def __call__(self, regression: Regression) -> PriorRows:
        columns, wanted = [*map(str, regression.names)], [*map(str, self.normals.index)]
        terms = {x.name.replace(" ", ""): x for x in regression.terms}
        names, rows = list[str](), list[int]()
        for i, name in enumerate(wanted):
            own = [name]
            if name not in columns:
                if not (term := terms.get(name.replace(" ", ""))):
                    raise ValueError(
                        _unknown(name, columns, [x.name for x in terms.values()])
                    )
                own = [columns[j] for j in term.columns if columns[j] not in wanted]
            names, rows = names + own, rows + [i] * len(own)
        mean, sd = self.normals.to_numpy()[rows].T
        return Named(pd.Index(names), PriorRows(mean, np.diag(1 / sd), sd))(regression)


def _unknown(name: str, columns: list[str], terms: list[str]) -> str:
    constants = [x for x in columns if x.casefold() in ("intercept", "const")]
    guess = nearest(
        name, [*columns, *terms, *["intercept", "const"] * bool(constants)], _NEAR
    )
    if guess in ("intercept", "const") and constants:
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


def read_normals(option: str, given: object) -> pd.DataFrame:
    """Read a dict of (mean, SD), as a frame with those two columns."""
    if not isinstance(given, Mapping) or any(
        np.shape(x) != (2,) for x in given.values()
    ):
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
