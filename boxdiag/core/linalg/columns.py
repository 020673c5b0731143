"""The design's terms and centred columns, from which the checks build others."""

from dataclasses import replace

import numpy as np

from boxdiag.core.arrays import Array, norms
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.linalg.terms import Term


def varying_terms(regression: Regression) -> list[Term]:
    """In the design's order, and less the columns that are constant or redundant."""
    is_own = regression.varies & ~regression.redundant
    terms = [replace(x, columns=x.columns[is_own[x.columns]]) for x in regression.terms]
    return [term for term in terms if len(term.columns)]


def strength(regression: Regression, term: Term) -> float:
    """The spread of its part of the fit, of which the residuals are independent."""
    own = regression.centred[:, term.columns] @ regression.params[term.columns]
    return float(f"{norms(own) / regression.radius:.8g}")  # so that equals tie


def standard_coordinates(regression: Regression, columns: Array | list[int]) -> Array:
    """One row for each column, centred and with a root mean square of one."""
    centred = regression.centred[:, columns].T
    lengths = np.where(regression.varies[columns], norms(centred), np.inf)
    return centred / lengths[:, None] * np.linalg.norm(regression.root_weights)


def values_at(regression: Regression, coordinates: Array, rows: Array | slice) -> Array:
    """The columns that have these coordinates, unweighted and one a row."""
    values = coordinates @ regression.basis[rows].T
    values /= regression.root_weights[rows]
    return values


def raw_column(regression: Regression, j: int) -> Array:
    """In its own units."""
    own = values_at(regression, regression.centred[:, j], np.s_[:])
    return own + regression.means[j]
