"""What each of statsmodels' covariance types assumes about the errors."""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from boxdiag.core.arrays import Array

UNEQUAL, CLUSTERING, SERIAL = "unequal variances", "clustering", "serial correlation"


class CovType(NamedTuple):
    """The meaning of a ``cov_type``.

    Attributes
    ----------
    label : str
        What tables call it.
    allows : tuple of str
        The model violations that its standard errors allow for.
    rows : str
        How its sandwich pairs the rows; empty if it is no sandwich.
    is_jackknife : bool
        Whether it leaves out each cluster in turn.
    """

    label: str
    allows: tuple[str, ...] = ()
    rows: Literal["", "independent", "clusters", "series", "units", "periods"] = ""
    is_jackknife: bool = False

    @property
    def claims(self) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
        """Its label, the violations that it allows for, and those it may allow for."""
        return self.label, self.allows, (SERIAL,) if self.rows == "clusters" else ()

    @property
    def leverage_power(self) -> float:
        """The power of one minus the leverage, by which it divides each residual."""
        return {"HC2": 0.5, "HC3": 1.0}.get(self.label, 0.0)

    @property
    def is_panel(self) -> bool:
        """Whether its options, and not the rows' order, say which rows are related."""
        return self.rows in ("units", "periods")


CLASSICAL, FIXED_SCALE = CovType("classical"), CovType("fixed scale")
_CLUSTER = CovType("clustered", (UNEQUAL, CLUSTERING), "clusters")
_PANEL_HAC = CovType("panel HAC", (UNEQUAL, SERIAL), "units")
_DRISCOLL_KRAAY = CovType("Driscoll-Kraay", (UNEQUAL, CLUSTERING, SERIAL), "periods")
# By every spelling that statsmodels takes, in lower case.
COV_TYPES = {
    "nonrobust": CLASSICAL,
    "fixed scale": FIXED_SCALE,
    "fixed_scale": FIXED_SCALE,
    **{f"hc{i}": CovType(f"HC{i}", (UNEQUAL,), "independent") for i in range(4)},
    "cluster": _CLUSTER,
    "cluster-crv3": _CLUSTER._replace(label="clustered (CRV3)", is_jackknife=True),
    "cluster-jk": _CLUSTER._replace(label="cluster jackknife", is_jackknife=True),
    "hac": CovType("HAC", (UNEQUAL, SERIAL), "series"),
    "hac-panel": _PANEL_HAC,
    "nw-panel": _PANEL_HAC,
    "hac-groupsum": _DRISCOLL_KRAAY,
    "nw-groupsum": _DRISCOLL_KRAAY,
}


def cov_type_named(name: object) -> CovType:
    """Look up a ``cov_type``, and refuse one whose meaning is not known."""
    if str(name).lower() not in COV_TYPES:
        raise ValueError(
            f"boxdiag does not know what cov_type={name!r} assumes of the errors. Use "
            f"one of these: {', '.join(COV_TYPES)}."
        )
    return COV_TYPES[str(name).lower()]


class Dependence(NamedTuple):
    """A fit's robust standard errors.

    Attributes
    ----------
    kind : CovType
    covariance : callable or None
        Maps the design's basis and the rows' influences to the covariance of their
        sum. None if the rows are independent, as for HC0 to HC3.
    df : float
        The degrees of freedom of that covariance.
    groups : (n,) array or None
        The cluster labels; the first set, if there are two.
    blocks : tuple of (n,) arrays
        Ways to group the rows, so that the dependence lies within groups.
    panel : tuple of two pandas.Series, or empty
        A panel's times and units, if those are known, for each row that was given.
    """

    kind: CovType
    covariance: Callable[[Array, Array], Array] | None
    df: float = math.inf
    groups: Array | None = None
    blocks: tuple[Array, ...] = ()
    panel: tuple[pd.Series, ...] = ()

    @property
    def clusters(self) -> tuple[Array, ...]:
        """The codes of each set of clusters."""
        return () if self.groups is None else self.blocks

    @property
    def sandwich(self) -> CovType:
        """The sandwich that widens a posterior; HC3 stands for every HC type."""
        return self.kind if self.covariance else COV_TYPES["hc3"]

    def among(self, rows: Array) -> Self:
        """The same errors for the marked rows, as if the others had no influence."""
        return self._replace(
            covariance=self.covariance and partial(_padded, self.covariance, rows),
            groups=None if self.groups is None else self.groups[rows],
            blocks=tuple(pd.factorize(x[rows])[0] for x in self.blocks),
        )


def _padded(covariance: Callable[..., Array], rows: Array, *arrays: Array) -> Array:
    padded = np.zeros((len(arrays), len(rows), arrays[0].shape[1]))
    padded[:, rows] = arrays
    return covariance(*padded)


def t_ratio(df: Array | float) -> Array:
    """Return the ratio of the t and normal critical values for a 95% interval."""
    return special.stdtrit(np.maximum(df, 1), 0.975) / special.ndtri(0.975)
