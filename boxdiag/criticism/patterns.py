"""What a posterior's outliers have in common: a level, a group, a season or a run.

Recording errors fall anywhere. If the outliers gather in one place, they may be part
of the process, and the model lacks a term.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.linalg.columns import raw_column, varying_terms
from boxdiag.core.linalg.factor import level_codes
from boxdiag.core.structure.dtypes import numpy_column
from boxdiag.core.structure.times import dates_in
from boxdiag.core.validation import NotApplicable
from boxdiag.criticism import bayes_factor
from boxdiag.criticism.bayes_factor import Explanation
from boxdiag.criticism.check import Check
from boxdiag.criticism.layout import Layout
from boxdiag.tables.paragraph import in_words
from boxdiag.tables.verdict import LEVEL
from boxdiag.wording import Note, joined, label

_PERIODS = 4, 7, 12, 24, 52  # of the seasons that are tried in rows with no dates
_SHOWN = 2  # patterns, and then splits between two arms
_LOPSIDED = 1.5  # the ratio of two arms' rates of outliers that is worth a mention
_FEWEST_SPLIT = 4  # outliers, for that
_DIGITS = 9  # of a recovered column, over its range


class Pattern(NamedTuple):
    """One place in which outliers may gather.

    Attributes
    ----------
    where : str
    words : str
        Says how many of the outliers are there.
    pvalue : float
        Of so many, allowing for all the places that were tried.
    is_lopsided : bool
        Whether it is one of two arms, and has far more than its share.
    """

    where: str
    words: str
    pvalue: float
    is_lopsided: bool = False


def find(layout: Layout, is_outlier: Array) -> list[Pattern]:
    """The most surprising place of each kind, in order, with Bonferroni's p-values."""
    found = [_level(*factor, is_outlier) for factor in _factors(layout)]
    with suppress(NotApplicable):
        found.append(_runs(layout, is_outlier))
    found.sort(key=lambda pattern: float(f"{pattern.pvalue:.3g}"))
    return [x._replace(pvalue=min(x.pvalue * len(found), 1)) for x in found]


def notes(layout: Layout, is_outlier: Array) -> list[Note]:
    """For a posterior's table. Uneven arms are mentioned even if chance could do it."""
    if is_outlier.sum() < 2:
        return []
    found, sentences = find(layout, is_outlier), []
    if gathered := _distinct([x for x in found if x.pvalue <= LEVEL]):
        sentences.append(
            f"The outliers are not scattered at random: {in_words(gathered)}. They may "
            "be part of the process, and not mistakes."
        )
    if split := _distinct([x for x in found if x.pvalue > LEVEL and x.is_lopsided]):
        sentences.append(f"Of the outliers, {in_words(split)}, which could be chance.")
    if len(values := np.unique(layout.regression.response[is_outlier])) == 1:
        sentences.append(f"Every outlier has the response {values[0]:g}.")
    return [Note(joined(*sentences), is_caution=bool(gathered))] if sentences else []


def check(layout: Layout, is_outlier: Array) -> Check:
    """A row for a posterior's check. Its p-value is a bound, and so errs high."""
    if not (found := find(layout, is_outlier)):
        raise NotApplicable("The rows have no factor, groups or order to look along.")
    first = found[0]
    what = Note(
        f"a pattern among the outliers: {first.words}.",
        "Add a term for it, or give those rows as trusted= if they are valid.",
    )
    evidence = bayes_factor.of_pvalue(first.pvalue)
    explanation = Explanation("outlier_pattern", first.where, evidence, lambda: what)

    def uniform(count: int, rng: np.random.Generator) -> Array:
        return -np.log10(rng.random(count))

    rng = np.random.default_rng(0)  # the rows' pattern is no function of the residuals
    return Check(
        lambda directions: uniform(len(directions), rng),
        lambda: [explanation],
        alternative="greater",
        apart=uniform,
        exact_pvalue=lambda: first.pvalue,
        exact_kind="Bonferroni",
        observed=-np.log10(max(first.pvalue, TINY)) + 0.0,
        where=first.where,
    )


def _distinct(found: list[Pattern]) -> list[str]:
    """Of two names for the same rows, such as a month and its number, the first."""
    words = {x.pvalue: x.words for x in reversed(found)}
    return [x.words for x in found if x.words in words.values()][:_SHOWN]


def _level(name: str, values: Array, is_outlier: Array) -> Pattern:
    """Fisher's exact test of each level against the rest."""
    codes, levels = pd.factorize(values, use_na_sentinel=False)
    n, total, sizes = len(codes), int(is_outlier.sum()), np.bincount(codes)
    counts = np.bincount(codes[is_outlier], minlength=len(sizes))
    some = np.flatnonzero(counts)
    pvalues = stats.hypergeom.sf(counts[some] - 1, n, sizes[some], total)
    best = some[pvalues.argmin()]
    count, size, level = counts[best], sizes[best], label(levels[best])
    words = (
        f"{_so_many(count, total)} have {name} = {level} ({size / n:.0%} of the rows)"
    )
    is_lopsided = count * (n - size) > _LOPSIDED * (total - count) * size
    is_lopsided &= len(levels) == 2 and total >= _FEWEST_SPLIT
    return Pattern(name, words, pvalues.min() * len(levels), bool(is_lopsided))


def _runs(layout: Layout, is_outlier: Array) -> Pattern:
    """Wald and Wolfowitz's exact test, of as few runs of outliers as there are."""
    neighbours, total = layout.neighbours, int(is_outlier.sum())
    earlier, later = neighbours.pairs
    joined = int(np.sum(is_outlier[earlier] & is_outlier[later]))
    n, runs = len(is_outlier), total - joined
    pvalue = stats.hypergeom.sf(joined - 1, n, total - 1, total)
    words = f"{joined:,} of the {total:,} follow another outlier"
    if runs == 1:
        rows = neighbours.order[is_outlier[neighbours.order]]
        first, last = map(label, layout.regression.labels[rows[[0, -1]]])
        words = f"all {total:,} lie in one run of rows, from {first} to {last}"
    return Pattern("a run of rows", words, float(pvalue))


def _factors(layout: Layout) -> Iterator[tuple[str, Array]]:
    """Each way to class the rows, with its name."""
    fit = layout.regression
    for term in varying_terms(fit):
        if term.levels:
            whole = next(x for x in fit.terms if x.name == term.name)
            codes = level_codes(fit, whole, fit.root_weights)
            yield term.name, np.array(term.levels, dtype=object)[codes]
        elif len(term.columns) == 1:
            column = raw_column(fit, term.columns[0])
            column = column.round(_DIGITS - int(np.log10(np.ptp(column)))) + 0.0
            if np.isin(column, [column.min(), column.max()]).all():
                yield term.name, pd.to_numeric(column, downcast="integer")
    for option in "groups", "clusters":
        if (groups := getattr(layout, option)) is not None:
            yield layout.names.get(option, option[:-1]), groups[fit.used].to_numpy()
    seen = {term.name for term in fit.terms if term.levels}
    for name, values in _seasons(layout):
        if name not in seen and 1 < len(pd.unique(values)) < len(values):
            seen.add(name)
            yield name, values


def _seasons(layout: Layout) -> Iterator[tuple[str, Array]]:
    """The parts of any dates; or else the places in cycles of the rows' order."""
    fit, columns = layout.regression, dict(layout.calendar)
    if layout.order_by is not None:
        columns[layout.names.get("order_by", "time")] = layout.order_by[fit.used]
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
    if not has_dates and (clock := layout.clock):
        for period in _PERIODS:
            yield f"place in a cycle of {period} steps", clock.steps % period + 1


def _so_many(count: int, total: int) -> str:
    return f"all {total:,}" if count == total else f"{count:,} of the {total:,}"
