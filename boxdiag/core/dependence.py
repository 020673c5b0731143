"""The dependence between rows that a fit's robust standard errors allow for."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array


class Dependence(NamedTuple):
    """A statsmodels ``cov_type``.

    Attributes
    ----------
    kind : str
    covariance : callable or None
        Takes the design's basis and the rows' influences to the covariance of their
        sum. None if the rows are independent, as for HC0 to HC3.
    df : float
        Of that covariance.
    groups : (n,) array or None
        Of clustered errors; the first, if there are two sets.
    blocks : tuple of (n,) arrays
        Ways to group the rows, so that the dependence lies within groups.
    """

    kind: str
    covariance: Callable[[Array, Array], Array] | None
    df: float = math.inf
    groups: Array | None = None
    blocks: tuple[Array, ...] = ()

    @property
    def clusters(self) -> tuple[Array, ...]:
        """The codes of each set of clusters."""
        return () if self.groups is None else self.blocks


def t_ratio(df: Array | float) -> Array:
    """On an SD, so that a normal 95% interval is as wide as that of t."""
    return special.stdtrit(np.maximum(df, 1), 0.975) / special.ndtri(0.975)
