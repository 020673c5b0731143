"""From the user's options to the layout that a fit's or a posterior's check reads."""

from dataclasses import dataclass, replace
from keyword import iskeyword
from typing import Any

import numpy as np
import pandas as pd

from boxdiag.core.conjugate import Conjugate
from boxdiag.core.dependence import Dependence
from boxdiag.core.regression import Regression
from boxdiag.core.sphere import Simulation
from boxdiag.core.validation import NotApplicable, Seed
from boxdiag.criticism.layout import Layout
from boxdiag.criticism.predictive import predictive_check
from boxdiag.criticism.selection import Selection
from boxdiag.criticism.table import PredictiveCheck
from boxdiag.estimation.adjusted import Adjusted
from boxdiag.models.columns import Columns
from boxdiag.models.frames import Watched
from boxdiag.wording import listing, quoted

# The rows of a predictive check that each fault's parameters were fitted to satisfy.
_FITTED = {
    "outlier": ["outlier", "kurtosis"],
    "tails": ["outlier", "kurtosis"],
    "skew": ["skewness", "kurtosis"],
    "variance": ["heteroscedasticity", "variance"],
    "sign": ["outlier"],
}
_OF_THE_LAW = [
    "boxcox",
    "outlier",
    "heteroscedasticity",
    "skewness",
    "kurtosis",
    "variance",
]


def layout_of(
    regression: Regression,
    columns: Columns,
    dependence: Dependence | None = None,
    **keys: Any,
) -> Layout:
    """`keys` are ``order_by`` and ``groups``, as the user gave them."""
    clusters = None
    if dependence and dependence.groups is not None:
        given = range(len(regression.used))
        clusters = pd.Series(
            dependence.groups, np.flatnonzero(regression.used)
        ).reindex(given)
    return _with(Layout(regression, clusters=clusters), columns, keys)


def _with(layout: Layout, columns: Columns, keys: dict[str, Any]) -> Layout:
    given = {option: key for option, key in keys.items() if key is not None}
    names = {k: x for k, x in (layout.names | given).items() if isinstance(x, str)}
    variable = names.get("order_by", "")
    if columns.frame is None or variable not in columns.frame:
        variable = ""
    elif not variable.isidentifier() or iskeyword(variable):
        variable = f"Q({quoted(variable)})"
    has_formula = any(term.variables for term in layout.regression.terms)
    found: dict[str, Any] = {
        option: columns.get(option, key) for option, key in given.items()
    }
    return replace(
        layout, **found, names=names, time_variable=variable if has_formula else ""
    )


def mean_only_advice(layout: Layout) -> str:
    """For someone whose robust errors show that they accept some faults."""
    call = layout.call("robust_posterior")
    if layout.clusters is not None and layout.groups is None:
        call += " with the fit's groups="
    return (
        f" To accept those faults, and ask only whether the mean is right, call {call} "
        "and then that posterior's .predictive_check()."
    )


@dataclass(frozen=True, eq=False)
class Critic:
    """Checks a posterior's adjusted data, with the options that the posterior had."""

    layout: Layout
    columns: Columns

    def __reduce__(self) -> tuple[type, tuple[Layout, Columns]]:
        """The user's frame stays behind."""
        columns = replace(self.columns, frame=pd.DataFrame(), original=Watched())
        return Critic, (self.layout, columns)

    def __call__(
        self,
        adjusted: Adjusted,
        checks: Selection,
        n_resamples: int | None,
        rng: Seed,
        **keys: Any,
    ) -> PredictiveCheck:
        before, (regression, faults, is_tied) = (
            _with(self.layout, self.columns, keys),
            adjusted,
        )
        skipped = [row for fault in faults for row in _FITTED.get(fault, [fault])]
        if is_tied:
            skipped += _OF_THE_LAW
        if regression.response.min() <= 0 < before.regression.response.min():
            skipped.append("boxcox")
        regression = replace(
            regression,
            about=regression.about.noting(*_notes(before.regression, adjusted)),
        )
        layout = replace(
            before, regression=regression, allowed=faults, no_order=_no_order(before)
        )
        simulation = Simulation.of(n_resamples, rng)
        return predictive_check(
            Conjugate.of(regression), checks, simulation, "tails", layout, skipped
        )


def _no_order(layout: Layout) -> str:
    """Only the response as it was can show that the rows were sorted by it."""
    try:
        layout.neighbours.require_pairs()
    except NotApplicable as reason:
        return str(reason)
    return ""


def _notes(original: Regression, adjusted: Adjusted) -> list[str]:
    notes = ["The posterior found no fault likely, so none is taken out."] * (
        not adjusted.is_tied
    )
    if adjusted.faults:
        notes = [
            "Taken out of the data first, and not checked again: "
            f"{listing(adjusted.faults)}. "
            "What is taken out was fitted to them, so the p-values are approximate."
        ]
    if dropped := original.nobs - adjusted.regression.nobs:
        notes.append(
            f"Rows left out as bad, each with its chance of being so: {dropped:,}."
        )
    if adjusted.is_tied:
        notes.append(
            "Many responses tie, so only the mean and independence are checked."
        )
    return notes
