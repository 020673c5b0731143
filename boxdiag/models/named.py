"""Priors that are stated by the names of columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
import pandas as pd

from boxdiag.core.prior import PriorRows
from boxdiag.core.regression import Regression
from boxdiag.core.validation import LARGEST, SMALLEST, number
from boxdiag.wording import listing


@dataclass(frozen=True, eq=False)
class Named:
    """Rows on named columns, to be found in a regression."""

    names: pd.Index
    stated: PriorRows

    def __call__(self, regression: Regression) -> PriorRows:
        columns, wanted = ([str(x) for x in a] for a in (regression.names, self.names))
        for name in wanted:
            if name not in columns:
                raise ValueError(_unknown(name, columns))
            if columns.count(name) + wanted.count(name) > 2:
                raise ValueError(f"The name {name!r} is used twice. Rename one column.")
        places = np.array([columns.index(name) for name in wanted], dtype=int)
        return self.stated.placed(places, len(columns))


def _unknown(name: str, columns: list[str]) -> str:
    folded = {column.casefold(): column for column in columns}
    if constant := folded.get("intercept", folded.get("const")):
        folded = dict.fromkeys(["intercept", "const"], constant) | folded
    nearest = get_close_matches(name.casefold(), folded, n=1, cutoff=0.4)
    hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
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
