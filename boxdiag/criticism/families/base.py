"""What a family is: members with p-values of their own, of which the least counts."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from boxdiag.core.arrays import TINY, Array, batches
from boxdiag.core.linalg.added_variables import Added, Products, f_test
from boxdiag.core.linalg.columns import values_at
from boxdiag.core.reference.bootstrap import Regrown
from boxdiag.core.reference.heteroscedastic import robust_shares
from boxdiag.core.validation import NotApplicable
from boxdiag.criticism import bayes_factor, effects
from boxdiag.criticism.bayes_factor import Explanation
from boxdiag.criticism.check import Check
from boxdiag.criticism.layout import Layout
from boxdiag.plots.canvas import Canvas
from boxdiag.wording import Note

ALL_TERMS = "all terms"
# Of a step or a parabola in time, beside a lagged response, which takes up much of it.
ABSORBED_WEIGHT = 6
_VERDICT_WEIGHT = 0.5  # so that many families cost the other rows little power
DETAILS = ["form", "statistic", "df", "pvalue"]


class Member(NamedTuple):
    """One test in a family. `share` is of the sum of squares that it explains."""

    where: str
    form: str
    statistic: float
    df: int
    pvalue: float
    share: float
    evidence: float

    @classmethod
    def of(
        cls, where: str, form: str, share: float, df: int, df_resid: int
    ) -> "Member":
        """By an F test."""
        f, pvalue = map(float, f_test(share, df, df_resid))
        weight = bayes_factor.of_share(share, df, df_resid)
        return cls(where, form, f, int(df), pvalue, min(share, 1), weight)


class Family(ABC):
    """Making one raises `NotApplicable` if the design leaves it no member.

    Attributes
    ----------
    fault, title, assumption : str
        Its row's name, its table's title, and what an alarm calls into question.
    measure : str
        What the members' statistic is.
    is_exact : bool
        Whether the members' own p-values are. The family's is exact either way.
    lagged_weight : float
        Its row's weight in the verdict, if it is judged by regrown series.
    regrown_width : int
        The numbers a row that `regrown_shares` works on; zero if it has none.
    n_levels : int
        The most levels that a member adds.
    inflation : dict
        By place and df, the likelihood ratio statistic's scale in regrown series, over
        that in a fixed design.
    """

    fault: ClassVar[str]
    title: ClassVar[str]
    assumption: ClassVar[str]
    measure: ClassVar[str] = "F"
    is_exact: ClassVar[bool] = True
    lagged_weight: ClassVar[float] = _VERDICT_WEIGHT
    members: list[Member]
    notes: tuple[str, ...] = ()
    regrown_width, n_levels = 0, 1

    def __init__(self, layout: Layout) -> None:
        self.layout, self.regression = layout, layout.regression
        self.inflation: dict[tuple[str, int], float] = {}
        self.regression.require_df(2, f"The {self.fault} check")

    @staticmethod
    def is_wanted(layout: Layout) -> bool:
        """Whether a predictive check has this row unasked."""
        return True

    @abstractmethod
    def least_pvalues(self, directions: Array) -> Array:
        """Over the members, for each direction of the residuals."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """The same under the model, at a cost that is free of n."""

    @abstractmethod
    def describe(self, i: int) -> Note:
        """The ith member's fault, with its size, its effect and its repair."""

    @abstractmethod
    def plot(self, i: int, canvas: Canvas) -> None:
        """What the ith member sees."""

    def regrown_shares(self, series: Regrown) -> Array:
        """Each member's share in these series, one a column."""
        raise NotImplementedError

    def deflated(self, member: Member) -> Member:
        """With its p-value and evidence corrected for any `inflation`."""
        where, form, _, df, pvalue, share, _ = member
        if (inflation := self.inflation.get((where, df), 1)) == 1:
            return member
        df_resid = self.regression.df_resid
        if pvalue > TINY:  # a robust test's is that of a smaller share
            share = special.betainccinv(df / 2, (df_resid - df) / 2, pvalue)
        new = Member.of(where, form, 1 - (1 - share) ** (1 / inflation), df, df_resid)
        return new._replace(statistic=member.statistic, share=member.share)

    def place(self, i: int) -> str:
        return self.members[i].where

    @cached_property
    def least(self) -> float:
        """The weighted p-value by which the family is judged."""
        return np.min([member.pvalue for member in self.members] / self.weights)

    @cached_property
    def weights(self) -> Array:
        """By which the members' p-values are divided, so that some count for more."""
        return np.ones(len(self.members))

    @cached_property
    def order(self) -> list[int]:
        """The members, from the least p-value on."""
        keys = [(float(f"{x.pvalue:.6g}"), -round(x.evidence, 6)) for x in self.members]
        return sorted(range(len(keys)), key=keys.__getitem__)

    @property
    def details(self) -> pd.DataFrame:
        """The leading member at each place."""
        frame = pd.DataFrame(self.members).iloc[self.order]
        return frame.drop_duplicates("where").set_index("where")[DETAILS]

    def check(self) -> Check:
        lead, count = self.members[self.order[0]], len(self.members)
        bonferroni = self.weights.sum() * self.least
        return Check(
            lambda directions: surprise(self.least_pvalues(directions)),
            alternative="greater",
            apart=lambda size, rng: surprise(self.draw(size, rng)),
            observed=float(surprise(self.least)),
            exact_pvalue=(lambda: lead.pvalue)
            if self.is_exact and count == 1
            else None,
            most_pvalue=bonferroni if self.is_exact else 1,
            shown=lead.statistic,
            where=self.place(self.order[0]),
            details=self.details,
            explain=self.explain,
            notes=self.notes,
            weight=_VERDICT_WEIGHT,
        )

    def explain(self) -> list[Explanation]:
        """The best member, with the members' mean Bayes factor."""
        logs = np.log(self.weights / self.weights.sum())
        logs += [member.evidence for member in self.members]
        best, mean = int(logs.round(6).argmax()), np.logaddexp.reduce(logs)
        return [
            Explanation(
                self.fault, self.place(best), mean, partial(self.describe, best)
            )
        ]


class Addition(NamedTuple):
    """Some of a family's new columns, and the design's own that they are made from."""

    where: str
    form: str
    columns: Array
    parents: Sequence[int] = ()
    weight: float = 1.0


class AddedFamily(Family):
    """Each member adds some columns to the mean, and has the F test for that."""

    nothing_to_add: ClassVar[str]
    additions: list[Addition]
    added: Added

    @abstractmethod
    def columns(self, rows: Array | slice) -> Array:
        """All the new columns, weighted, and one a row."""

    def test(self, additions: Sequence[Addition]) -> None:
        """Make members of those that add anything."""
        if not additions:
            raise NotApplicable(self.nothing_to_add)
        sets = [addition.columns for addition in additions]
        self.added = added = Added.of(self.products(), sets, self.df_resid)
        if not added.kept:
            raise NotApplicable(self.nothing_to_add)
        self.additions = [additions[i] for i in added.kept]
        self.weights = np.array([addition.weight for addition in self.additions])
        self.members = [
            Member.of(x.where, x.form, share, df, added.df_resid)
            for x, share, df in zip(
                self.additions, added.observed, added.df, strict=True
            )
        ]
        if self.layout.is_uneven and self.is_exact:
            self._allow_for_any_errors()

    def _allow_for_any_errors(self) -> None:
        """Take each member's robust test, where that is the more cautious."""
        fit, sets = self.regression, [addition.columns for addition in self.additions]
        blocks = self.layout.block_codes
        shares, count = robust_shares(fit, self.columns, self.added, sets, blocks)
        if count <= self.added.df.min():
            raise NotApplicable(f"The fit's {count} clusters are too few to test it.")
        for i, (old, share) in enumerate(zip(self.members, shares, strict=True)):
            new = Member.of(old.where, old.form, share, old.df, max(count, old.df + 1))
            if new.pvalue > old.pvalue:
                self.members[i] = new._replace(share=old.share)

    def products(self) -> Products:
        fit = self.regression
        return Products.of(self.columns, fit.basis, fit.direction)

    @property
    def df_resid(self) -> int:
        return self.regression.df_resid

    def along(self, directions: Array) -> Array:
        """Their products with the new columns, one direction a column."""
        return self.whole @ directions.T

    @cached_property
    def whole(self) -> Array:
        return self.columns(np.s_[:])

    def least_pvalues(self, directions: Array) -> Array:
        shares = self.added.shares(self.along(directions))
        return self.added.least_pvalues(shares, self.weights)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        drawn = self.drawn_shares(count, rng)
        return np.hstack([self.added.least_pvalues(x, self.weights) for x in drawn])

    def drawn_shares(self, count: int, rng: np.random.Generator) -> Iterator[Array]:
        return self.added.draw(count, rng)

    def fitted(self, i: int) -> Array:
        """What the ith member fits of the residuals, in their SDs."""
        fit, coefficients = self.regression, self.added.coefficients(i)
        parts = [
            coefficients @ self.columns(rows)
            for rows in batches(fit.nobs, len(coefficients))
        ]
        return fit.residuals_of(np.concatenate(parts)) * fit.df_resid**0.5

    def effect(self, i: int) -> effects.Effect:
        """Its share of the variance, and the largest move that fitting it makes."""
        shift = self.added.coefficients(i) @ self.added.products.fit
        share, parents = self.members[i].share, self.additions[i].parents
        return effects.of_repair(self.regression, share, shift, "fitting it", parents)


class ProductFamily(AddedFamily):
    """The new columns are products of the regressors, so a lagged response moves them.

    Attributes
    ----------
    coordinates : array
        Of those regressors, one a row.
    """

    coordinates: Array

    @abstractmethod
    def expand(self, x: Array, rows: Array | slice) -> Array:
        """From the regressors' values to the new columns, along the last two axes."""

    def columns(self, rows: Array | slice) -> Array:
        return self.expand(values_at(self.regression, self.coordinates, rows), rows)

    def test(self, additions: Sequence[Addition]) -> None:
        super().test(additions)
        any_row = np.zeros((len(self.coordinates), 1))
        self.regrown_width = len(self.expand(any_row, np.s_[:1]))

    def regrown_shares(self, series: Regrown) -> Array:
        products = self.regrown_products(series, np.arange(self.regression.nobs))
        return self.added.shares_in(Products(*(x[:, None] for x in products)))

    def regrown_products(self, series: Regrown, rows: Array) -> list[Array]:
        """As in `Products`, over these rows of each series."""
        sums = np.zeros(())
        for batch in batches(len(rows), len(series.errors) * self.regrown_width):
            part = rows[batch]
            z = self.expand(series.values_at(self.coordinates, part), part)
            others = [z, series.bases[..., part], series.directions[:, None, part]]
            fixed = np.tensordot(z, series.dynamics.fixed_basis[part], 1)
            own, lags, along = (z @ x.mT for x in others)
            sums = sums + np.concatenate([along, own, lags, fixed], axis=-1)
        along, own, fit = np.split(sums, [1, 1 + self.regrown_width], axis=-1)
        return [own, fit, along[..., 0]]


def surprise(pvalues: Array | float) -> Array:
    """A family's statistic, from its least p-value."""
    return -np.log10(np.maximum(pvalues, TINY))
