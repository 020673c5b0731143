"""The F test for group effects, or a random intercept."""

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.added_variables import f_test
from boxdiag.core.linalg.group_test import GroupTest
from boxdiag.core.reference.bootstrap import BootstrapSeries
from boxdiag.core.structure.time_order import require_values
from boxdiag.core.validation import NotApplicable
from boxdiag.criticism import effects
from boxdiag.criticism.families.base import CheckFamily, Member
from boxdiag.criticism.layout import Layout
from boxdiag.plots.canvas import Canvas
from boxdiag.wording import Note, percent


class ClusterFamily(CheckFamily):
    """A family of one test, which adds a dummy for each group."""

    fault = "cluster"
    title = "Clusters"
    assumption = "the independence of a group's rows"

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        fit, values = self.regression, layout.clusters
        if layout.groups is not None:
            require_values("groups", layout.groups, fit.used)
            values = layout.groups
        if values is None:
            reason = "It needs to know which rows share a level."
            raise NotApplicable(reason, "Give groups=.")
        self._codes, self._labels = pd.factorize(values[fit.used])
        if len(self._labels) == 1:
            raise NotApplicable("There is only one group.")
        self._groups = groups = GroupTest.of(fit, self._codes)
        if not groups.df:
            raise NotApplicable("The model already has a level for each group.")
        if groups.df >= fit.df_resid:
            raise NotApplicable("A level for each group would fit every row exactly.")
        self.bootstrap_width, self.n_levels = 1, groups.df
        where = layout.names.get("groups", "the groups")
        share = float(groups.shares(fit.direction))
        if layout.is_heteroscedastic:
            share = min(share, groups.robust_share(share, fit))
        self.members = [Member.of(where, "levels", share, groups.df, fit.df_resid)]

    @staticmethod
    def is_default(layout: Layout) -> bool:
        return layout.groups is not None or layout.clusters is not None

    def min_pvalues(self, directions: Array) -> Array:
        shares = self._groups.shares(directions)
        return f_test(shares, self._groups.df, self.regression.df_resid)[1]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return rng.random(count)

    def bootstrap_shares(self, series: BootstrapSeries) -> Array:
        groups = GroupTest.of(self.regression, self._codes, series.dynamics.fixed_basis)
        return groups.shares_given(series.bases, series.directions)[None]

    def describe(self, i: int) -> Note:
        member, fit = self.members[i], self.regression
        variance_ratio = max(member.statistic - 1, 0) * len(self._labels) / fit.nobs
        repair = f"Allow for it with {self.layout.posterior('cluster')}"
        if self.layout.groups is None:
            repair = (
                "The fit's clustered errors allow for that. To model it, give "
                f"groups= to {self.layout.posterior('cluster')}"
            )
        icc = variance_ratio / (1 + variance_ratio)
        finding = (
            f"clustering by {member.where}, whose own levels hold {percent(icc)} of "
            "the variance."
        )
        effect = effects.cluster_effect(fit, self._codes).with_gain(icc)
        return effect.note(finding, f"{repair}.")

    def plot(self, i: int, canvas: Canvas) -> None:
        fit = self.regression
        z = self._groups.dummies @ fit.direction * fit.df_resid**0.5
        positions = np.arange(1, len(z) + 1)
        ends = positions[[0, -1]]
        canvas.band(ends, [-1.96] * 2, [1.96] * 2, "95% if they share none")
        canvas.points(positions, z)
        canvas.name_largest(positions, z, self._labels, z)
        canvas.finish(
            "Has each group a level of its own?",
            f"{self.members[i].where}, in order of appearance",
            "mean residual, in its SDs",
        )
