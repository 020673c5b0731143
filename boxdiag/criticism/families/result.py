"""A family by itself, as a score test."""

from dataclasses import dataclass
from functools import partial

import pandas as pd

from boxdiag.core.reference.sphere import Simulation
from boxdiag.criticism.bounds import BENDS, Bounds
from boxdiag.criticism.check import Row, ScoreTest
from boxdiag.criticism.families import bootstrap
from boxdiag.criticism.families.base import Family
from boxdiag.criticism.families.breaks import Break
from boxdiag.criticism.families.cluster import Cluster
from boxdiag.criticism.families.curvature import Curvature
from boxdiag.criticism.families.interaction import Interaction
from boxdiag.criticism.families.intercept import Intercept
from boxdiag.criticism.families.lags import Lags
from boxdiag.criticism.families.variance import Variance
from boxdiag.criticism.layout import Layout
from boxdiag.criticism.references import make_one
from boxdiag.plots.figure import Panel
from boxdiag.tables.cells import chance, figure
from boxdiag.tables.summary import Summary
from boxdiag.tables.verdict import LEVEL
from boxdiag.wording import Note

FAMILIES: dict[str, type[Family]] = {
    x.fault: x
    for x in (Curvature, Interaction, Variance, Lags, Break, Cluster, Intercept)
}
_PLACES_SHOWN, _PLACES_DRAWN = 12, 4


@dataclass(frozen=True, eq=False, repr=False)
class FamilyTest(ScoreTest):
    """The result of a ``score_test`` that looks in many places, such as "curvature".

    Attributes
    ----------
    statistic : float
        The leading member's F; for "lags", its correlation.
    pvalue : float
        The chance that any member has as small a p-value of its own.
    where : str
        The leading member's term, pair, lag or time.
    details : pandas.DataFrame
        For each place, from the least p-value on: the ``form`` that fits best there,
        and that member's own ``statistic``, ``df`` and ``pvalue``.
    """

    where: str
    details: pd.DataFrame
    _family: Family

    def summary_frame(self) -> pd.DataFrame:
        return self.details.copy()

    def summary(self) -> Summary:
        family = self._family
        headline = {
            "P-value": chance(self.pvalue, self._is_bound),
            "Score": figure(self.score),
            "No. Members": str(len(family.members)),
        }
        shown = self.details[:_PLACES_SHOWN]
        body = [["", "form", family.measure, "df", "own p-value"]] + [
            [where, form, figure(statistic), str(df), chance(pvalue)]
            for where, form, statistic, df, pvalue in shown.itertuples()
        ]
        first = self._verdict(family.assumption)
        then = Note(
            "", f"{family.layout.call('predictive_check')} looks in other directions."
        )
        if self.pvalue <= LEVEL:
            best = max(family.explain(), key=lambda x: x.evidence)
            then = (
                best.describe()
                .after("They point to")
                .then(Note("Other faults can look alike."))
            )
            if family.fault in BENDS:
                then = Bounds(family.regression).note.then(then)
        notes: list[Note | str] = [first.then(then), *family.notes]
        if len(family.members) > 1:
            rough = "" if family.is_exact else ", and is approximate"
            notes.append(
                "The p-value allows for trying every member. A member's own does "
                f"not{rough}."
            )
        if len(self.details) > _PLACES_SHOWN:
            notes.append(Note("", f".details has all {len(self.details)} places."))
        return self._summary(f"Score Test for {family.title}", headline, [body], notes)

    def _panels(self) -> dict[str, Panel]:
        family = self._family
        panels: dict[str, Panel] = {}
        for i in family.order[: 1 if isinstance(family, Lags) else None]:
            panels.setdefault(family.members[i].where, partial(family.plot, i))
        return panels

    def _shown(self) -> list[Panel]:
        return super()._shown()[: _PLACES_DRAWN if self._family.fault != "break" else 1]


def score_test(
    kind: str, layout: Layout, alternative: str, simulation: Simulation
) -> FamilyTest:
    """Test the model against the worst member of one family."""
    if alternative != "two-sided":
        raise ValueError(
            f"The {kind!r} test looks in every direction at once. Leave "
            "alternative out."
        )
    family, regression = FAMILIES[kind](layout), layout.regression
    check, lead = bootstrap.check(family, simulation), family.members[family.order[0]]
    if isinstance(check, Row):
        method, pvalue, is_bound = check.reference, check.pvalue, False
    elif check.exact_pvalue:
        method, pvalue, is_bound = "exact", lead.pvalue, False
    else:
        pvalue, is_bound, method = make_one(regression, check, simulation)
    return FamilyTest(
        _about=regression.about,
        method=method,
        score=(regression.df_resid * lead.share - lead.df) / 2,
        statistic=lead.statistic,
        pvalue=pvalue,
        alternative=alternative,
        _is_bound=is_bound,
        where=check.where,
        details=family.details,
        _family=family,
    )
