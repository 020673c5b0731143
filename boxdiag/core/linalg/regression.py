"""The solved regression that every check and posterior starts from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.factor import Factor
from boxdiag.core.linalg.solve import Solution, solve
from boxdiag.core.linalg.terms import Term
from boxdiag.core.validation import NotApplicable
from boxdiag.wording import About, Note, joined

_RCOND = 1e-13  # sets to zero any direction that a subset of rows does not identify
LARGEST_LOG = 45  # plausible for the logarithm of a measurement, even in base 2


@dataclass(frozen=True)
class Logarithm:
    """A record that the response, times `unit`, is the natural logarithm of `of`."""

    of: str
    unit: float

    @property
    def factor(self) -> str:
        """The argument `of`, in brackets if it is an expression."""
        return f"({self.of})" if " " in self.of else self.of


@dataclass(frozen=True, eq=False)
class SortKey:
    """A monotone column outside the model that correlates with the response."""

    name: str
    values: Array


@dataclass(frozen=True, eq=False)
class Regression(Solution):
    """A least-squares solution with its data and names, made once for a fit.

    Attributes
    ----------
    response, root_weights : (n,) arrays
        On the raw scale, for the rows in the fit.
    response_name : str
    logarithm : Logarithm or None
        What the response is the logarithm of, if it is known to be one.
    sort_key : SortKey or None
    names, labels : pandas.Index
        The user's names of the columns, and labels of the rows in the fit.
    terms : tuple of Term
        The formula's, with the intercept; without a formula, one for each column.
    used : boolean array
        One entry for each row that the user gave: False if it was dropped or has
        no weight.
    about : About
        The description of the fit in every table.
    defect : Note or None
        Why there are no residuals to learn from, if there are none.
    misread : str
        If no degrees of freedom are left, names the columns that probably took them
        by being read as factors, such as dates. Otherwise empty.
    """

    response: Array
    root_weights: Array
    response_name: str
    logarithm: Logarithm | None
    sort_key: SortKey | None
    names: pd.Index
    labels: pd.Index
    terms: tuple[Term, ...]
    used: Array
    about: About
    defect: Note | None
    misread: str

    @property
    def nobs(self) -> int:
        return self.basis.shape[0]

    @property
    def df_resid(self) -> int:
        return self.nobs - self.rank

    @cached_property
    def leverage(self) -> Array:
        """The hat matrix's diagonal, set to exactly 1 where it is within rounding."""
        leverage = np.einsum("ij,ij->i", self.basis, self.basis)
        return np.where(leverage > 1 - 1e-13, 1.0, leverage)

    @property
    def leverage_divisor(self) -> Array:
        """One minus the leverage, with infinity in place of zero."""
        return np.where(self.leverage < 1, 1 - self.leverage, np.inf)

    @property
    def studentised(self) -> Array:
        """The internally studentised residuals, of the rows with leverage below 1."""
        scales = np.sqrt(self.df_resid / self.leverage_divisor)
        return (self.direction * scales)[self.leverage < 1]

    @cached_property
    def fitted(self) -> Array:
        """The fitted values on the raw scale."""
        return self.response - self.radius * self.direction / self.root_weights

    @property
    def standardised_resid(self) -> Array:
        """The whitened residuals divided by the estimate of sigma."""
        return self.direction * self.df_resid**0.5

    @cached_property
    def level(self) -> Array:
        """The centred fitted values on the raw scale, in units of `radius`."""
        return self.raw_values(self.centred[:, -1] / self.radius)

    @cached_property
    def factor(self) -> Factor | None:
        return Factor.of(self, self.terms, self.root_weights)

    def raw_values(self, coordinates: Array, rows: Array | slice = np.s_[:]) -> Array:
        """Return the unwhitened vector or columns that have these coordinates."""
        return ((self.basis[rows] @ coordinates).T / self.root_weights[rows]).T

    def residuals_of(self, vectors: Array) -> Array:
        """Project whitened vectors, one per row, on the residual space."""
        if self.factor:
            return self.factor.residuals_of(vectors)
        return vectors - (vectors @ self.basis) @ self.basis.T

    def refitted(self, rows: Array, values: Array) -> Array:
        """Return the coordinates of the least-squares fit to `values` in `rows`."""
        if not self.factor:
            return np.linalg.lstsq(self.basis[rows], values[rows], rcond=_RCOND)[0]
        weights = np.zeros((1, self.nobs))
        weights[:, rows] = 1
        return self.factor.solve(weights, weights * values @ self.basis, _RCOND)[0]

    def fitted_at(self, params: pd.Series) -> Array:
        """Return the raw fitted values at other coefficients, taking NaN as zero."""
        return self.raw_values(self.coordinates @ params.fillna(0).to_numpy())

    def to_input_rows(self, values: Array | pd.Index) -> pd.Series:
        """Expand values for the fitted rows to all input rows, with NaN between."""
        fitted_rows = pd.Series(values, np.flatnonzero(self.used))
        return fitted_rows.reindex(range(len(self.used)))

    def refit(self, rows: Array, response: Array, root_weights: Array) -> "Regression":
        """Refit the design in the marked rows, with another response and weights."""
        design = self.basis[rows] / self.root_weights[rows, None]
        response, roots = response[rows], root_weights[rows]
        new = solve(design, response, roots**2)
        used, key = self.used.copy(), self.sort_key
        used[used] = rows
        size = {"No. Observations": len(roots), "Df Residuals": len(roots) - new.rank}
        # The old basis stood for the design, so map its coefficients back.
        solution = replace(
            new,
            params=self.to_params @ new.params,
            to_params=self.to_params @ new.to_params,
            coordinates=new.coordinates @ self.coordinates,
            redundant=self.redundant,
            noise=self.noise * (roots / self.root_weights[rows]).max(),
            means=np.r_[new.means[:-1] @ self.coordinates, new.means[-1]],
            centred=np.c_[new.centred[:, :-1] @ self.coordinates, new.centred[:, -1]],
            varies=self.varies,
        )
        return replace(
            self,
            **vars(solution),
            response=response,
            root_weights=roots,
            sort_key=key and replace(key, values=key.values[rows]),
            labels=self.labels[rows],
            used=used,
            about=replace(self.about, size={k: str(x) for k, x in size.items()}),
            defect=Note("The other rows fit exactly.") if new.is_exact else None,
        )

    def without(self, rows: Array) -> "Regression":
        """Refit without the rows at these positions."""
        others = ~np.isin(np.arange(self.nobs), rows)
        return self.refit(others, self.response, self.root_weights)

    def require_df(self, needed: int, purpose: str, remedy: str = "") -> None:
        """Refuse a fit with fewer than `needed` residual degrees of freedom."""
        if self.defect:
            raise NotApplicable(self.defect, remedy)
        if self.df_resid < needed:
            raise NotApplicable(
                f"{purpose} needs at least {needed} residual degrees of freedom, and "
                f"this fit has {self.df_resid} ({self.nobs} rows, {self.rank} "
                f"coefficients).",
                joined("Add rows or drop terms.", remedy),
            )
