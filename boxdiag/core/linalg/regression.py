"""The solved regression that every check and posterior starts from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from boxdiag.core.arrays import Array, batches, norms
from boxdiag.core.linalg.absorption import Absorption, weighted_fit
from boxdiag.core.linalg.dummies import find_large_factors, with_dummies_joined
from boxdiag.core.linalg.solve import Solution, solve, solve_within
from boxdiag.core.linalg.terms import Term
from boxdiag.core.settings import SETTINGS
from boxdiag.core.validation import NotApplicable, Refusal
from boxdiag.wording import About, Note, joined

_RCOND = 1e-13  # sets to zero any direction that a subset of rows does not identify
_ROUNDING, _ABSORBED_ROUNDING = 1e-13, 1e-10  # in a leverage of one
_TIED_DIGITS = 11  # of unit residuals, so that rounding error breaks no tie
_MOST_DUMMIES = 250  # of absorbed factors; the checks use none from a larger factor
_MOST_DENSE = 5 * 10**7  # numbers in the rows of the fixed effects' basis
_ROWS_A_LEVEL = 2
_MOST_COLUMNS = 2000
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
    absorbed : Absorption or None
        The fixed effects. The `basis` is then orthogonal to them, and `rank` leaves
        them out; the leverages and the degrees of freedom count them.
    effects : (levels, p + 1) array
        What they fit of each centred column and, last, of the centred response.
    stored_types : list
        Those of the columns and, last, of the response, which set their rounding error.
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
    absorbed: Absorption | None
    effects: Array
    stored_types: list[np.dtype]

    @property
    def nobs(self) -> int:
        return self.basis.shape[0]

    @property
    def absorbed_rank(self) -> int:
        return self.absorbed.rank if self.absorbed else 0

    @property
    def full_rank(self) -> int:
        """The number of coefficients, with any fixed effects."""
        return self.rank + self.absorbed_rank

    @property
    def df_resid(self) -> int:
        return self.nobs - self.full_rank

    @property
    def fits_constant(self) -> bool:
        """Whether the columns or the fixed effects span a constant."""
        return self.has_constant or bool(self.absorbed)

    @cached_property
    def leverage(self) -> Array:
        """The hat matrix's diagonal, set to exactly 1 where it is within rounding."""
        leverage = np.einsum("ij,ij->i", self.basis, self.basis)
        if not self.absorbed:
            return np.where(leverage > 1 - _ROUNDING, 1.0, leverage)
        leverage += self.absorbed.leverage
        return np.where(leverage > 1 - _ABSORBED_ROUNDING, 1.0, leverage)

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
    def residual_order(self) -> Array:
        """The rows, from the lowest residual to the highest."""
        return np.argsort(self.direction.round(_TIED_DIGITS), kind="stable")

    @cached_property
    def level(self) -> Array:
        """The centred fitted values on the raw scale, in units of `radius`."""
        return self.raw_values(self.raw[:, len(self.params)] / self.radius)

    @cached_property
    def absorbed_terms(self) -> list[Term]:
        """A term for each absorbed factor, as it would be in a formula."""
        terms, start = [], len(self.params) + 1
        for name, labels, codes in self.absorbed.factors[::-1] if self.absorbed else ():
            columns = start + np.arange(len(labels) - 1)
            levels = tuple(map(str, labels))
            variables = frozenset(name.split(":") if self.terms[0].variables else ())
            term = Term(
                f"C({name})", columns, True, levels, None, variables, codes=codes
            )
            terms.append(term)
            start += len(columns)
        return terms

    @cached_property
    def raw(self) -> Array:
        """The centred columns and response; and the smaller absorbed factors' dummies.

        Each has its coordinates in the basis, followed by any fixed effects.
        """
        if not (absorbed := self.absorbed):
            return self.centred
        levels = np.concatenate(
            [np.arange(x.start + 1, x.stop) for x in absorbed.places[::-1]]
        )
        levels, lengths = levels[:_MOST_DUMMIES], absorbed.lengths
        shares = (lengths[levels] / norms(self.root_weights)) ** 2
        dummies = np.outer(absorbed.constant, -shares)
        dummies[levels, np.arange(len(levels))] += lengths[levels]
        centred = np.pad(self.centred, ((0, 0), (0, len(levels))))
        return np.vstack([centred, np.hstack([self.effects, dummies])])

    @cached_property
    def raw_design(self) -> Array:
        """The columns before centring, laid out as in `raw`."""
        if not self.absorbed:
            return self.coordinates
        means = np.outer(self.absorbed.constant, self.means[:-1])
        return np.vstack([self.coordinates, self.effects[:, :-1] + means])

    @cached_property
    def joined_terms(self) -> tuple[Term, ...]:
        """The terms, with the loose dummies of a factor of many levels as one."""
        if self.rank < SETTINGS.absorbed_levels:
            return self.terms
        alone = {term.columns[0]: term for term in self.terms}
        terms: list[Term] = []
        for term in with_dummies_joined(self, self.terms, self.root_weights):
            is_small = len(term.columns) + 1 < SETTINGS.absorbed_levels
            is_split = is_small and term not in self.terms
            terms += [alone[j] for j in term.columns] if is_split else [term]
        return tuple(terms)

    @cached_property
    def large_factors(self) -> Absorption | None:
        """The factors of many levels whose dummies the design has, to be eliminated."""
        return self.absorbed or find_large_factors(
            self, self.joined_terms, self.root_weights
        )

    @cached_property
    def within_basis(self) -> Array:
        """An orthonormal basis of what the design adds to its `large_factors`."""
        if self.absorbed or not self.large_factors:
            return self.basis
        fitted = self.large_factors.coordinates_of(self.basis.T)
        return self.basis @ linalg.qr(fitted)[0][:, fitted.shape[1] :]

    def raw_values(self, coordinates: Array, rows: Array | slice = np.s_[:]) -> Array:
        """Return the unwhitened vector or columns, from coordinates as in `raw`."""
        values = coordinates[: self.rank].T @ self.basis[rows].T
        if self.absorbed:
            values += self.absorbed.expand(coordinates[self.rank :].T, rows)
        values /= self.root_weights[rows]
        return np.asarray(values.T)

    def coordinates_of(self, vectors: Array, rows: Array | slice = np.s_[:]) -> Array:
        """Multiply vectors by some rows of the basis, and of the fixed effects'."""
        found = vectors @ self.basis[rows]
        if not self.absorbed:
            return found
        return np.concatenate([found, self.absorbed.coordinates_of(vectors, rows)], -1)

    def as_raw(self, coordinates: Array) -> Array:
        """Take the results of `coordinates_of` to coordinates as in `raw`."""
        if not self.absorbed:
            return coordinates.T
        within, others = np.split(coordinates, [self.rank], axis=-1)
        return np.concatenate([within, self.absorbed.effects(others)], axis=-1).T

    def within_rows(self, design: Array, dummies: sparse.csc_array) -> Array:
        """Take the fixed effects' fit off weighted rows that have these dummies."""
        return design - dummies.T @ self.raw_design[self.rank :]

    def full_basis(self, rows: Array | slice = np.s_[:]) -> Array:
        """Return some rows of the basis, followed by those of the fixed effects'."""
        if not self.absorbed:
            return self.basis[rows]
        count = len(self.response[rows])
        if (
            count * min(self.absorbed.rank, count + self.absorbed.rest.shape[1])
            > _MOST_DENSE
        ):
            raise NotApplicable(
                "There are too many observations and fixed effects for this "
                "calculation."
            )
        return np.hstack([self.basis[rows], self.absorbed.dense(rows)])

    def row_batches(self, width: int) -> Iterator[slice]:
        """Split the rows, into batches that repay a pass over any fixed effects."""
        least = _ROWS_A_LEVEL * len(self.effects)
        return batches(self.nobs, min(width, SETTINGS.batch_numbers // max(least, 1)))

    def residuals_of(self, vectors: Array) -> Array:
        """Project whitened vectors, one per row, on the residual space."""
        fitted = vectors @ self.within_basis @ self.within_basis.T
        if factors := self.large_factors:
            fitted += factors.expand(factors.effects_of(vectors))
        return vectors - fitted

    def refit_residuals(self, values: Array, rows: Array, chosen: Array) -> Array:
        """Return the residuals in `rows`, from a fit to the `chosen` ones of those."""
        basis, values = self.within_basis[rows], values[rows]
        if not self.large_factors:
            fit = np.linalg.lstsq(basis[chosen], values[chosen], rcond=_RCOND)[0]
            return values - basis @ fit
        factors = self.large_factors.take(rows, self.root_weights[rows])
        weights = np.bincount(chosen, minlength=len(rows))
        return values - weighted_fit(factors, basis, values, weights)

    def fitted_at(self, params: pd.Series) -> Array:
        """Return the raw fitted values at other coefficients, taking NaN as zero."""
        if not self.absorbed:
            return self.raw_values(self.coordinates @ params.fillna(0).to_numpy())
        shift = self.coordinates @ (params.fillna(0).to_numpy() - self.params)
        return self.fitted + self.basis @ shift / self.root_weights

    def effects_at(self, params: Array) -> Array:
        """Return the absorbed dummies' coefficients that fit best beside these."""
        assert self.absorbed
        contrast = np.r_[-params, 1]
        return self.effects @ contrast + self.absorbed.constant * (
            self.means @ contrast
        )

    def to_input_rows(self, values: Array | pd.Index) -> pd.Series:
        """Expand values for the fitted rows to all input rows, with NaN between."""
        fitted_rows = pd.Series(values, np.flatnonzero(self.used))
        return fitted_rows.reindex(range(len(self.used)))

    def refit(
        self,
        rows: Array,
        response: Array,
        root_weights: Array,
        design: Array | None = None,
    ) -> "Regression":
        """Refit the design in the marked rows, with another response and weights.

        Give the `design` itself if the rows left out dwarf the rest of a column, which
        the basis then holds only roughly.
        """
        response, roots = response[rows], root_weights[rows]
        absorbed = self.absorbed and self.absorbed.take(rows, roots)
        effects, types = self.effects, self.stored_types
        if absorbed and design is None:
            recovered = self.raw_values(self.raw_design, rows)
            new, effects = solve_within(absorbed, recovered, response)
        elif design is None:
            new = self._in_old_basis(rows, response, roots)
        elif absorbed:
            new, effects = solve_within(absorbed, design[rows], response, types)
        else:
            new = solve(design[rows], response, roots**2, types)
        used, key = self.used.copy(), self.sort_key
        used[used] = rows
        df = len(roots) - new.rank - (absorbed.rank if absorbed else 0)
        size = {"No. Observations": len(roots), "Df Residuals": df}
        return replace(
            self,
            **vars(new),
            absorbed=absorbed,
            effects=effects,
            response=response,
            root_weights=roots,
            sort_key=key and replace(key, values=key.values[rows]),
            labels=self.labels[rows],
            used=used,
            about=replace(self.about, size={k: str(x) for k, x in size.items()}),
            defect=Note("The other observations fit exactly.")
            if new.is_exact
            else None,
        )

    def _in_old_basis(self, rows: Array, response: Array, roots: Array) -> Solution:
        """Solve with the basis in place of the design, and map the result back."""
        new = solve(
            self.basis[rows] / self.root_weights[rows, None], response, roots**2
        )
        return replace(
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

    def without(self, rows: Array) -> "Regression":
        """Refit without the rows at these positions."""
        others = ~np.isin(np.arange(self.nobs), rows)
        return self.refit(others, self.response, self.root_weights)

    def require_columns(self, purpose: str, most_dense: int = _MOST_COLUMNS) -> None:
        """Refuse a design so wide that the work, which is cubic, would take too long.

        The dummies of a large factor cost less, and do not count towards `most_dense`.
        """
        if self.rank > _MOST_COLUMNS:
            raise Refusal(
                f"{purpose} takes at most {_MOST_COLUMNS:,} coefficients, and this fit "
                f"has {self.rank:,}.",
                "Give any large factors as absorb=, or drop terms.",
            )
        if (
            self.rank > most_dense
            and (dense := self.within_basis.shape[1]) > most_dense
        ):
            raise Refusal(
                f"{purpose} takes at most {most_dense:,} coefficients, apart from the "
                f"levels of large factors, and this fit has {dense:,}.",
                "Drop terms, or give factors as absorb=.",
            )

    def require_df(self, needed: int, purpose: str, remedy: str = "") -> None:
        """Refuse a fit with fewer than `needed` residual degrees of freedom."""
        if self.defect:
            raise NotApplicable(self.defect, remedy)
        if self.df_resid < needed:
            raise NotApplicable(
                f"{purpose} needs at least {needed} residual degrees of freedom, and "
                f"this fit has {self.df_resid} ({self.nobs} observations, "
                f"{self.full_rank} coefficients).",
                joined("Add observations or drop terms.", remedy),
            )
