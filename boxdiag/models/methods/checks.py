"""The layout that a fit's or a posterior's predictive check reads."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.prior import PriorRows
from boxdiag.core.conjugate.semiconjugate import combine
from boxdiag.core.covariance.cov_types import Dependence
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.reference.sphere import Simulation
from boxdiag.core.structure.dtypes import numpy_column
from boxdiag.core.structure.row_order import is_nearly_sorted
from boxdiag.core.validation import NotApplicable, Seed
from boxdiag.criticism import patterns
from boxdiag.criticism.layout import NO_TIME, Layout
from boxdiag.criticism.predictive import predictive_check
from boxdiag.criticism.selection import Selection
from boxdiag.criticism.table import PredictiveCheck
from boxdiag.estimation.adjusted import Adjusted
from boxdiag.estimation.model.departures import DEPARTURES
from boxdiag.models.reading.columns import Columns
from boxdiag.models.reading.dependence import (
    read_coords,
    read_groupings,
    read_limits,
    series_units,
)
from boxdiag.models.reading.formulas import spelt
from boxdiag.models.reading.frames import WeakFrame
from boxdiag.wording import Note, and_list, quoted

# The rows of a predictive check that say nothing new, once each departure is fitted.
_REDUNDANT_CHECKS = {
    "outlier": ["outlier", "kurtosis"],
    "tails": ["outlier", "kurtosis"],
    "skew": ["skewness", "kurtosis", "boxcox"],
    "variance": ["heteroscedasticity", "variance", "nonadditivity"],
    "sign": ["outlier", "boxcox"],
}
_DISTRIBUTION_CHECKS = {row for rows in _REDUNDANT_CHECKS.values() for row in rows}
_REDUNDANT_CHECKS |= {
    "lags": ["ar1", "lags"],
    "slopes": ["cluster", "slopes"],
    "censored": ["boxcox"],
}
_DEPENDENCE_CHECKS = ["ar1", "lags", "cluster", "slopes", "spatial"]
_SEASONS = {"year", "season", "quarter", "month", "week", "weekday", "day", "hour"}


def layout_of(
    regression: Regression,
    columns: Columns,
    dependence: Dependence | None = None,
    **keys: Any,
) -> Layout:
    """Build a fit's layout. `keys` are ``order_by``, ``groups`` and ``coords``."""
    clusters = None
    if dependence and dependence.groups is not None:
        clusters = regression.to_input_rows(dependence.groups)
    calendar = _calendar(columns.frame, regression.used)
    layout = Layout(
        regression, dependence=dependence, clusters=clusters, calendar=calendar
    )
    return _with_options(layout, columns, keys)


def _calendar(frame: pd.DataFrame | None, used: Array) -> dict[str, pd.Series]:
    """Return the columns that hold dates, or are named as a part of one."""
    if frame is None or len(frame) != len(used):
        return {}
    return {
        str(name): frame.iloc[used, j]
        for j, (name, dtype) in enumerate(frame.dtypes.items())
        if dtype.kind == "M"
        or isinstance(dtype, pd.PeriodDtype)
        or str(name).casefold() in _SEASONS
    }


def _with_options(layout: Layout, columns: Columns, keys: dict[str, Any]) -> Layout:
    given = {option: key for option, key in keys.items() if key is not None}
    names = {k: x for k, x in (layout.names | given).items() if _is_named(x, columns)}
    names = {k: x if isinstance(x, str) else [*x] for k, x in names.items()}
    variable = str(names.get("order_by", ""))
    is_column = columns.frame is not None and variable in columns.frame
    variable = _as_numpy(variable, columns.frame) if is_column else ""
    has_formula = any(term.variables for term in layout.regression.terms)
    used = layout.regression.used
    order_by = columns.get("order_by", given.get("order_by"))
    order_by = layout.order_by if order_by is None else order_by
    groupings = (
        read_groupings(columns, given.get("groups"), used, "the groups")
        or layout.groupings
    )
    units = series_units(groupings, order_by, used)
    if units is None and order_by is not None and not order_by[used].is_unique:
        units = layout.clusters
    return replace(
        layout,
        order_by=order_by,
        groups=units,
        groupings=groupings,
        coords=read_coords(columns, given.get("coords"), used) or layout.coords,
        names=names,
        time_variable=variable if has_formula else "",
    )


def _is_named(key: Any, columns: Columns) -> bool:
    """Whether it is a name or a list of them, and not the values themselves."""
    is_list = isinstance(key, list | tuple) and len(key) < columns.kept.sum()
    return all(isinstance(name, str) for name in (key if is_list else [key]))


def _as_numpy(name: str, frame: pd.DataFrame) -> str:
    """Spell a column so that statsmodels' formulas can read it too."""
    plain = numpy_column(frame[name]).dtype
    is_read = plain in (frame[name].dtype, object) or plain == "str"
    return spelt(name) if is_read else f"{spelt(name)}.astype({quoted(str(plain))})"


def mean_only_advice(layout: Layout) -> str:
    """Return advice for a user whose robust errors already accept some departures."""
    call = layout.call("robust_posterior")
    return (
        "To accept what those standard errors allow for, and check only the model for "
        f"the mean, call {call} and then that posterior's .predictive_check()."
    )


@dataclass(frozen=True, eq=False)
class Critic:
    """A checker of a posterior's adjusted data, with that posterior's options.

    A fit with robust standard errors accepts any error distribution and variances, and
    the dependence that its covariance type allows for.
    """

    layout: Layout
    columns: Columns
    prior: PriorRows | None

    def __getstate__(self) -> dict[str, Any]:
        """Leave the user's frame out of a pickle."""
        columns = replace(self.columns, frame=pd.DataFrame(), original=WeakFrame())
        return vars(self) | {"columns": columns}

    def layout_after(self, adjusted: Adjusted, **keys: Any) -> tuple[Layout, list[str]]:
        """Return the adjusted data's layout, and the checks that are now redundant."""
        before = _with_options(self.layout, self.columns, keys)
        regression, departures, is_outlier, is_normal, is_default = adjusted
        is_mean_only = bool(before.dependence) or not is_normal
        blocks = before.dependence.blocks if before.dependence else ()
        skipped = [row for x in departures for row in _REDUNDANT_CHECKS.get(x, [x])]
        if is_mean_only:
            skipped += _DISTRIBUTION_CHECKS
        if blocks:
            skipped += _DEPENDENCE_CHECKS
        if regression.response.min() <= 0 and not regression.logarithm:
            skipped.append("boxcox")
        dropped = before.regression.nobs - regression.nobs
        notes = _notes(departures, dropped, is_mean_only, blocks)
        layout = replace(
            before,
            regression=replace(regression, about=regression.about.noting(*notes)),
            allowed=departures,
            is_adjusted=True,
            covered=self._covered(keys) if is_default else (),
            is_mean_only=is_mean_only,
            blocks=tuple(map(before.regression.to_input_rows, blocks)),
            no_order=_no_order_reason(before),
            outliers=(before, is_outlier) if is_outlier.sum() > 1 else None,
        )
        return layout, skipped

    def _covered(self, keys: dict[str, Any]) -> tuple[str, ...]:
        """Return the departures that the default posterior's intervals allow for.

        They know nothing of the groups or sites that are given only in `keys`.
        """
        covered = ["variance", "skew", "tails"]
        if self.layout.groupings and keys.get("groups") is None:
            covered += ["cluster", "slopes", "ar1", "lags"]
        if self.layout.coords and keys.get("coords") is None:
            covered.append("spatial")
        return tuple(covered)

    def outlier_patterns(self, is_outlier: Array) -> list[Note]:
        """Return notes on what these outliers have in common."""
        return patterns.notes(self.layout, is_outlier)

    def check(
        self,
        layout: Layout,
        skipped: list[str],
        checks: Selection,
        n_resamples: int | None,
        rng: Seed,
    ) -> PredictiveCheck:
        fit = combine(layout.regression, self.prior)
        simulation = Simulation.of(n_resamples, rng)
        return predictive_check(fit, checks, simulation, "tails", layout, skipped)


def settings(
    shift: float | None, variance: Any, slopes: Any, lags: Any, limits: Any
) -> dict[str, str]:
    """Spell these options, where they are numbers or names, for advice to repeat."""
    code = {"boxcox": f"shift={shift:.15g}"} if shift else {}
    for option, key in {"variance": variance, "slopes": slopes}.items():
        names = key if isinstance(key, list) else [key]
        if all(isinstance(name, str) for name in names):
            code[option] = f"{option}={quoted(key)}"
    if lags is not None:
        code["lags"] = f"lags={np.ravel(lags).tolist()}"
    if limits is not None:
        ends = (x if np.isfinite(x) else None for x in read_limits(limits))
        code["censored"] = f"limits={tuple(ends)}"
    return code


def _no_order_reason(layout: Layout) -> Note | None:
    """Say why the rows have no time order, if they have none.

    Only the unadjusted response can show that the rows were sorted by it.
    """
    try:
        layout.regression.require_df(2, "A check of the residuals")
        layout.neighbours.require_pairs()
    except NotApplicable as reason:
        return reason.note
    if is_nearly_sorted(layout.regression, layout.neighbours):
        return Note("The data are nearly sorted by the response.", NO_TIME.advice)
    return None


def _notes(
    departures: tuple[str, ...],
    dropped: int,
    is_mean_only: bool,
    blocks: tuple[Array, ...],
) -> list[str]:
    notes = []
    if departures:
        notes.append(
            "The data were first adjusted for "
            f"{and_list(DEPARTURES[x].noun for x in departures)}, so the "
            "corresponding checks are omitted. The p-values are approximate, because "
            "the adjustment was estimated from the same data."
        )
    if dropped:
        notes.append(
            "For this check, each observation was dropped at random, with its "
            f"probability of being an outlier; {dropped:,} in all."
        )
    if blocks:
        notes.append(
            "This check allows any error distribution, and any dependence within each "
            f"of {min(codes.max() for codes in blocks) + 1:,} clusters or time blocks. "
            "So only the model for the mean is checked. With few clusters or blocks, "
            "the power is low."
        )
    elif is_mean_only:
        notes.append(
            "This check allows any error distribution and unequal variances, so only "
            "the model for the mean and the independence of the errors are checked."
        )
    return notes or [
        "The posterior found no departure from the model likely, so the data were not "
        "adjusted."
    ]
