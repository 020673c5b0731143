"""Tests of whether outliers concentrate in a factor level, group, season or run.

Recording errors fall anywhere. If the outliers gather in one place, they may be part
of the process, and the model lacks a term.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from boxdiag.core.arrays import TINY, Array, fixed_rng
from boxdiag.core.linalg.columns import raw_column, varying_terms
from boxdiag.core.linalg.dummies import level_codes
from boxdiag.core.structure.dtypes import numpy_column
from boxdiag.core.structure.times import SEASONS, dates_in
from boxdiag.core.validation import NotApplicable
from boxdiag.criticism import bayes_factor
from boxdiag.criticism.bayes_factor import Explanation
from boxdiag.criticism.check import BONFERRONI, Check
from boxdiag.criticism.layout import Layout
from boxdiag.tables.verdict import ALPHA
from boxdiag.wording import Note, and_list, joined, label

_SHOWN = 2  # the most patterns of each kind that a note mentions
# Two arms are unbalanced at this ratio of outlier rates, given this many outliers.
_MIN_RATE_RATIO, _MIN_OUTLIERS = 1.5, 4
_DIGITS = 9  # of a recovered column, over its range
_PURPOSE = (
    "This tests whether the outliers gather in one factor level, group, season or run "
    "of rows, which recording errors seldom do."
)


class Pattern(NamedTuple):
    """One factor level, group, season or run in which outliers may concentrate.

    Attributes
    ----------
    where : str
    text : str
        Says how many of the outliers are there.
    pvalue : float
        The p-value of that count, adjusted for multiple testing.
    is_unbalanced : bool
        Whether it is one of two arms, and has far more than its share.
    """

    where: str
    text: str
    pvalue: float
    is_unbalanced: bool = False


def find(layout: Layout, is_outlier: Array) -> list[Pattern]:
    """Return the most significant pattern of each kind, with Bonferroni p-values."""
    patterns = [_fisher_test(*factor, is_outlier) for factor in _factors(layout)]
    with suppress(NotApplicable):
        patterns.append(_runs_test(layout, is_outlier))
    patterns.sort(key=lambda pattern: float(f"{pattern.pvalue:.3g}"))
    return [x._replace(pvalue=min(x.pvalue * len(patterns), 1)) for x in patterns]


def notes(layout: Layout, is_outlier: Array) -> list[Note]:
    """Return notes for a posterior's table, on patterns and on unbalanced arms."""
    if is_outlier.sum() < 2:
        return []
    patterns, sentences = find(layout, is_outlier), []
    if significant := _distinct([x for x in patterns if x.pvalue <= ALPHA]):
        sentences.append(
            f"The outliers are not scattered at random: {and_list(significant)}. They "
            "may be a real feature of the data, and not recording errors."
        )
    unbalanced = [x for x in patterns if x.pvalue > ALPHA and x.is_unbalanced]
    if split := _distinct(unbalanced):
        sentences.append(
            f"The outliers are unevenly spread, though not significantly so: "
            f"{and_list(split)}."
        )
    if len(values := np.unique(layout.regression.response[is_outlier])) == 1:
        sentences.append(f"Every outlier has the response {values[0]:g}.")
    return [Note(joined(*sentences), is_caution=bool(significant))] if sentences else []


def check(layout: Layout, is_outlier: Array) -> Check:
    """Return the check of a posterior's outliers. Its p-value is conservative."""
    if not (patterns := find(layout, is_outlier)):
        raise NotApplicable(
            "The data have no factor, grouping or time order in which to look for a "
            "pattern among the outliers."
        )
    first = patterns[0]
    note = Note(
        f"a pattern among the outliers: {first.text}.",
        "Add a term for it or, if those observations are valid, give them as trusted=.",
    )
    evidence = bayes_factor.from_pvalue(first.pvalue)
    explanation = Explanation("outlier_pattern", first.where, evidence, lambda: note)

    def uniform(count: int, rng: np.random.Generator) -> Array:
        return -np.log10(rng.random(count))

    rng = fixed_rng()  # the rows' pattern is no function of the residuals
    return Check(
        lambda directions: uniform(len(directions), rng),
        lambda: [explanation],
        alternative="greater",
        draw_null=uniform,
        exact_pvalue=lambda: first.pvalue,
        exact_kind=BONFERRONI,
        observed=-np.log10(max(first.pvalue, TINY)) + 0.0,
        where=first.where,
        notes_if_significant=(_PURPOSE,),
    )


def _distinct(patterns: list[Pattern]) -> list[str]:
    """Drop patterns that repeat an earlier one, such as a month and its number."""
    text = {x.pvalue: x.text for x in reversed(patterns)}
    return [x.text for x in patterns if x.text in text.values()][:_SHOWN]


def _fisher_test(name: str, values: Array, is_outlier: Array) -> Pattern:
    """Apply Fisher's exact test to each level against the rest."""
    codes, levels = pd.factorize(values, use_na_sentinel=False)
    n, total, sizes = len(codes), int(is_outlier.sum()), np.bincount(codes)
    counts = np.bincount(codes[is_outlier], minlength=len(sizes))
    present = np.flatnonzero(counts)
    pvalues = stats.hypergeom.sf(counts[present] - 1, n, sizes[present], total)
    best = present[pvalues.argmin()]
    count, size, level = counts[best], sizes[best], label(levels[best])
    subject = f"all {total:,}" if count == total else f"{count:,} of the {total:,}"
    text = f"{subject} have {name} = {level} (as do {size / n:.0%} of all observations)"
    is_unbalanced = count * (n - size) > _MIN_RATE_RATIO * (total - count) * size
    is_unbalanced &= len(levels) == 2 and total >= _MIN_OUTLIERS
    return Pattern(name, text, pvalues.min() * len(levels), bool(is_unbalanced))


def _runs_test(layout: Layout, is_outlier: Array) -> Pattern:
    """Apply the exact Wald-Wolfowitz test for too few runs of outliers."""
    neighbours, total = layout.neighbours, int(is_outlier.sum())
    earlier, later = neighbours.pairs
    adjacent = int(np.sum(is_outlier[earlier] & is_outlier[later]))
    n, runs = len(is_outlier), total - adjacent
    pvalue = stats.hypergeom.sf(adjacent - 1, n, total - 1, total)
    text = f"{adjacent:,} of the {total:,} directly follow another outlier"
    if runs == 1:
        rows = neighbours.order[is_outlier[neighbours.order]]
        first, last = map(label, layout.regression.labels[rows[[0, -1]]])
        text = f"all {total:,} are consecutive, from row {first} to row {last}"
    return Pattern("consecutive rows", text, float(pvalue))


def _factors(layout: Layout) -> Iterator[tuple[str, Array]]:
    """Yield each way to classify the rows, with its name."""
    fit = layout.regression
    for term in varying_terms(fit):
        if term.levels:
            full_term = next((x for x in fit.terms if x.name == term.name), term)
            codes = level_codes(fit, full_term, fit.root_weights)
            yield term.name, np.array(term.levels, dtype=object)[codes]
        elif len(term.columns) == 1:
            column = raw_column(fit, term.columns[0])
            column = column.round(_DIGITS - int(np.log10(np.ptp(column)))) + 0.0
            if np.isin(column, [column.min(), column.max()]).all():
                yield term.name, pd.to_numeric(column, downcast="integer")
    clusters = {} if layout.clusters is None else {"cluster": layout.clusters}
    for name, groups in (layout.groupings | clusters).items():
        yield name, groups[fit.used].to_numpy()
    seen = {term.name for term in fit.terms if term.levels}
    for name, values in _seasons(layout):
        if name not in seen and 1 < len(pd.unique(values)) < len(values):
            seen.add(name)
            yield name, values


def _seasons(layout: Layout) -> Iterator[tuple[str, Array]]:
    """Yield the parts of any dates, or else the phases of the usual seasons."""
    fit, columns = layout.regression, dict(layout.calendar)
    if layout.order_by is not None:
        columns[layout.time_name] = layout.order_by[fit.used]
    if (dates := dates_in(fit.labels)) is not None:
        columns[str(dates.name or "time")] = pd.Series(dates)
    has_dates = False
    for name, column in columns.items():
        column = numpy_column(column)
        if isinstance(column.dtype, pd.PeriodDtype):
            column = column.dt.to_timestamp()
        yield name, column.to_numpy()
        if column.dtype.kind == "M":
            has_dates, parts = True, column.dt
            yield "month", parts.month_name().to_numpy()
            yield "weekday", parts.day_name().to_numpy()
            yield "hour", parts.hour.to_numpy()
            yield "year", parts.year.to_numpy()
    if not has_dates and (time_index := layout.time_index):
        for period in SEASONS:
            yield (
                f"position in a cycle of {period} steps",
                time_index.steps % period + 1,
            )
