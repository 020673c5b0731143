"""The design's terms and columns, recovered from its orthonormal basis."""

from dataclasses import replace

import numpy as np

from boxdiag.core.arrays import Array, norms
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.linalg.terms import Term

_DECIMALS = 11  # beyond which a recovered value is rounding error


def varying_terms(regression: Regression) -> list[Term]:
    """Return the terms in order, without their constant or redundant columns."""
    keep = regression.is_slope
    terms = (replace(x, columns=x.columns[keep[x.columns]]) for x in regression.terms)
    return [term for term in terms if len(term.columns)]


def term_strength(regression: Regression, term: Term) -> float:
    """Return the norm of a term's centred effect, over that of the residuals."""
    effect = regression.centred[:, term.columns] @ regression.params[term.columns]
    return float(f"{norms(effect) / regression.radius:.8g}")  # rounded, to tie


def standard_coordinates(regression: Regression, columns: Array | list[int]) -> Array:
    """Return the standardised columns' coordinates in the basis, one per row."""
    centred = regression.centred[:, columns].T
    lengths = np.where(regression.varies[columns], norms(centred), np.inf)
    return centred / lengths[:, None] * np.linalg.norm(regression.root_weights)


def values_at(regression: Regression, coordinates: Array, rows: Array | slice) -> Array:
    """Return the unweighted columns that have these coordinates, one per row."""
    values = coordinates @ regression.basis[rows].T
    values /= regression.root_weights[rows]
    return values


def raw_column(regression: Regression, j: int) -> Array:
    """Return column `j` of the design in its original units."""
    centred = values_at(regression, regression.centred[:, j], np.s_[:])
    return centred + regression.means[j]


def column_sizes(regression: Regression) -> Array:
    """Return each column's weighted root mean square, or 1 for a column of zeros."""
    sizes = norms(regression.coordinates.T) / np.linalg.norm(regression.root_weights)
    return np.where(sizes > 0, sizes, 1)


def design_at(
    regression: Regression, rows: Array, columns: Array | slice = np.s_[:]
) -> Array:
    """Return rows of the raw design over `column_sizes`, rounded to restore ties."""
    coordinates = (regression.coordinates / column_sizes(regression))[:, columns]
    return regression.raw_values(coordinates, rows).round(_DECIMALS)
