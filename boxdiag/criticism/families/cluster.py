"""A level that the rows of each group share."""

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.added_variables import f_test
from boxdiag.core.linalg.group_test import Groups
from boxdiag.core.reference.bootstrap import Regrown
from boxdiag.core.structure.time_order import require_values
from boxdiag.core.validation import NotApplicable
from boxdiag.criticism import effects
from boxdiag.criticism.families.base import Family, Member
from boxdiag.criticism.layout import Layout
from boxdiag.plots.canvas import Canvas
from boxdiag.wording import Note, percent

_GROUPS_NAMED = 3


class Cluster(Family):
    """The F test for a dummy for each group."""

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
            raise NotApplicable(
                "It needs to know which rows share a level.", "Give groups=."
            )
        self._codes, self._labels = pd.factorize(values[fit.used])
        if len(self._labels) == 1:
            raise NotApplicable("There is only one group.")
        self._groups = groups = Groups.of(fit, self._codes)
        if not groups.df:
            raise NotApplicable("The model already has a level for each group.")
        if groups.df >= fit.df_resid:
            raise NotApplicable("A level for each group would fit every row exactly.")
        self.regrown_width, self.n_levels = 1, groups.df
        where = layout.names.get("groups", "the groups")
        share = float(groups.shares(fit.direction))
        if layout.is_uneven:
            share = min(share, groups.as_if_even(share, fit))
        self.members = [Member.of(where, "levels", share, groups.df, fit.df_resid)]

    @staticmethod
    def is_wanted(layout: Layout) -> bool:
        return layout.groups is not None or layout.clusters is not None

    def least_pvalues(self, directions: Array) -> Array:
        shares = self._groups.shares(directions)
        return f_test(shares, self._groups.df, self.regression.df_resid)[1]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return rng.random(count)

    def regrown_shares(self, series: Regrown) -> Array:
        groups = Groups.of(self.regression, self._codes, series.dynamics.fixed_basis)
        return groups.shares_beside(series.bases, series.directions)[None]

    def describe(self, i: int) -> Note:
        member, fit = self.members[i], self.regression
        between = max(member.statistic - 1, 0) * len(self._labels) / fit.nobs
        repair = f"Allow for it with {self.layout.posterior('cluster')}"
        if self.layout.groups is None:
            repair = (
                "The fit's clustered errors allow for that. To model it, give "
                f"groups= to {self.layout.posterior('cluster')}"
            )
        share = between / (1 + between)
        what = (
            f"clustering by {member.where}, whose own levels hold {percent(share)} of "
            "the variance."
        )
        effect = effects.clustered_errors(fit, self._codes).with_gain(share)
        return effect.note(what, f"{repair}.")

    def plot(self, i: int, canvas: Canvas) -> None:
        fit = self.regression
        z = self._groups.dummies @ fit.direction * fit.df_resid**0.5
        places = np.arange(1, len(z) + 1)
        canvas.band(places[[0, -1]], [-1.96] * 2, [1.96] * 2, "95% if they share none")
        canvas.points(places, z)
        most = np.argsort(-np.abs(z))[:_GROUPS_NAMED]
        canvas.name_points(places[most], z[most], self._labels[most])
        canvas.finish(
            "Has each group a level of its own?",
            f"{self.members[i].where}, in order of appearance",
            "mean residual, in its SDs",
        )
