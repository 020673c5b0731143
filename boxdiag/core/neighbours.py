"""Which rows really are next to each other in time."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array


@dataclass(frozen=True, eq=False)
class Neighbours:
    """The rows in time order, and where that order is unbroken.

    Attributes
    ----------
    order : (n,) integer array
        Positions among the rows that count, by group and then by time.
    linked : (n - 1,) boolean array
        Whether each row in `order` and the next are neighbours.
    by_row_order : bool
        Whether time order was taken from the order of the rows.
    """

    order: Array
    linked: Array
    by_row_order: bool

    @property
    def pairs(self) -> tuple[Array, Array]:
        """The earlier and the later row of each pair."""
        return self.order[:-1][self.linked], self.order[1:][self.linked]

    def runs(self) -> list[Array]:
        """The unbroken runs: for each length, an array with one run a row."""
        starts = np.flatnonzero(np.r_[True, ~self.linked])
        lengths = np.diff(starts, append=len(self.order))
        return [
            self.order[starts[lengths == length, None] + np.arange(length)]
            for length in np.unique(lengths)
        ]


def find_neighbours(
    used: Array, order_by: pd.Series | None, groups: pd.Series | None
) -> Neighbours:
    """Pair the rows. The arguments cover dropped rows too, since those break pairs.

    A pair is also broken by a change of group and, when `order_by` holds whole
    numbers or periods, by a step longer than the commonest one.
    """
    for name, column in {"order_by": order_by, "groups": groups}.items():
        if column is not None and (missing := column.isna().to_numpy()[used].sum()):
            raise ValueError(
                f"{name} is missing for {missing} of the fitted rows. "
                "Fill it in, or drop those rows before fitting."
            )
    rows = np.arange(len(used))
    time = rows if order_by is None else pd.factorize(order_by, sort=True)[0]
    group = np.zeros_like(rows)
    if groups is not None:
        # In row order, a blank row falls inside the group above it.
        group = pd.factorize(groups.ffill() if order_by is None else groups)[0]

    rows = np.lexsort((~used, time, group))
    rows = rows[(time[rows] >= 0) & (group[rows] >= 0)]
    tied = np.r_[False, (np.diff(group[rows]) == 0) & (np.diff(time[rows]) == 0)]
    if ties := np.count_nonzero(tied & used[rows]):
        raise ValueError(
            f"order_by has {ties} ties within a group, so the order of those rows is "
            "unknown. For a panel, name the units with groups=."
        )
    rows = rows[~tied]

    linked = np.diff(group[rows]) == 0
    if order_by is not None and linked.any():
        linked &= _no_gap(order_by.iloc[rows], linked)
    linked &= used[rows[1:]]
    counted = used[rows]
    return Neighbours(
        order=(np.cumsum(used) - 1)[rows[counted]],
        linked=np.r_[linked, False][counted][:-1],
        by_row_order=order_by is None,
    )


def _no_gap(times: pd.Series, same_group: Array) -> Array:
    """Mark the steps that are no longer than the commonest, if steps can be counted."""
    times = times.infer_objects()
    if isinstance(times.dtype, pd.PeriodDtype):
        times = times.astype("int64")
    # One missing value turns a column of integers into floats.
    if not pd.api.types.is_any_real_numeric_dtype(times) or (times % 1).any():
        return same_group
    steps = np.diff(times.astype("int64"))
    values, counts = np.unique(steps[same_group], return_counts=True)
    return steps <= values[counts.argmax()]
