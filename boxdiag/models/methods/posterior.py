"""From the arguments of ``robust_posterior`` to the model that they ask for."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.covariance.cov_types import Dependence
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.time_order import require_values
from boxdiag.core.structure.times import dates_in
from boxdiag.core.validation import (
    Seed,
    generator,
    number,
    one_of,
    several,
    valid_kappa,
)
from boxdiag.estimation.model.compose import CHANCES, DEFAULT, FAULTS, Request
from boxdiag.estimation.model.contaminated import chance_bad, stated_eps
from boxdiag.estimation.results.averaged import average
from boxdiag.estimation.results.composed import composed_posterior
from boxdiag.estimation.results.default import default_posterior
from boxdiag.estimation.results.posterior import RobustPosterior
from boxdiag.estimation.results.prediction import RowReader
from boxdiag.estimation.results.robust import bad_rows_posterior
from boxdiag.models.reading.columns import Columns
from boxdiag.models.reading.covariance import classical
from boxdiag.models.reading.trusted import trusted_rows

# The faults to which each option applies.
_TAKEN_BY = {
    "eps": ["outlier"],
    "kappa": ["outlier"],
    "contamination": ["outlier", "sign"],
    "max_bad": ["outlier"],
    "trusted": ["outlier"],
    "order_by": ["ar1"],
    "groups": ["ar1", "cluster"],
    "variance": ["variance"],
    "shift": ["boxcox"],
}
_SIZES = {"eps", "kappa", "contamination"}  # the options that state a fault's size
_MOST_NAMES = 100
_KEEPS = "robust_posterior() with no arguments keeps such errors."


def robust_posterior(
    fit: Conjugate,
    columns: Columns,
    rows: RowReader,
    against: Any,
    rng: Seed,
    dependence: Dependence | None,
    **options: Any,
) -> RobustPosterior:
    """Check the options, and hand them to the model that takes them."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() & {"order_by", "groups"}:
        given[name] = columns.get(name, given[name])
    fit.require_df(3, "The robust posterior's SD")
    clusters = {}
    if dependence and dependence.groups is not None:
        clusters["groups"] = fit.regression.as_given(dependence.groups)
    chances = _chances(against, fit, clusters | given)
    _refuse_strays(given, chances, against, bool(clusters))
    seed = int(generator(rng).integers(2**63))
    if list(chances) == ["outlier"] and "trusted" not in given:
        return bad_rows_posterior(
            classical(fit, dependence, _KEEPS), rows, seed, **given
        )
    if list(chances) in (["ar1"], ["boxcox"]):
        request = _request(fit, columns, chances, given)
        return average(classical(fit, dependence, _KEEPS), request, rows)

    if chances.keys() & _TAKEN_BY["groups"]:
        given = clusters | given
    request = replace(_request(fit, columns, chances, given), dependence=dependence)
    if against is None and request.is_open:
        return default_posterior(fit, replace(request, is_default=True), rows, seed)
    return composed_posterior(fit, request, rows, seed)


def _chances(against: Any, fit: Conjugate, given: dict[str, Any]) -> dict[str, float]:
    """Each fault's prior chance. One that is named or has a stated size is there."""
    is_sized = given.keys() & _SIZES
    if against is None and (is_sized or "max_bad" in given):
        return {"outlier": 1.0}
    if against is None:
        return _weighed(DEFAULT, fit, given)
    listed = (
        [against]
        if isinstance(against, str)
        else several("against", against, _MOST_NAMES)
    )
    names = [one_of("discrepancy", name, [*FAULTS, "all"]) for name in listed]
    if not names:
        raise ValueError('against is empty. Name a discrepancy, or give "all".')
    chances = {}
    if "all" in names:
        chances = _weighed(CHANCES, fit, given)
        if is_sized and "sign" not in names:
            chances["outlier"] = 1.0
    return chances | {name: 1.0 for name in names if name != "all"}


def _weighed(
    faults: Iterable[str], fit: Conjugate, given: dict[str, Any]
) -> dict[str, float]:
    """Less those that need an order or groups, if there are none."""
    is_told = {
        "ar1": "order_by" in given or dates_in(fit.regression.labels) is not None,
        "cluster": "groups" in given,
    }
    return {fault: CHANCES[fault] for fault in faults if is_told.get(fault, True)}


def _refuse_strays(
    given: dict[str, Any], chances: dict[str, float], against: Any, is_clustered: bool
) -> None:
    for option in given:
        if not chances.keys() & _TAKEN_BY[option]:
            takers = " or ".join(map(repr, _TAKEN_BY[option]))
            if against is None:
                subject = "Box's model" if len(chances) == 1 else "the default"
                remedy = f"give against= a list that has {takers}"
            else:
                subject, remedy = f"against={against!r}", f"add {takers} to against"
            raise ValueError(
                f"{option} does not apply to {subject}. Leave it out, or {remedy}."
            )
    if "max_bad" in given and len(chances) > 1:
        raise ValueError("max_bad applies only to bad rows alone. Leave it out.")
    if given.keys() >= {"max_bad", "trusted"}:
        raise ValueError("max_bad cannot be given with trusted. Leave one out.")
    if "cluster" in chances and not ("groups" in given or is_clustered):
        raise ValueError(
            "against='cluster' needs groups=, to say which rows share a level."
        )
    if "contamination" in given and {"outlier", "sign"} <= chances.keys():
        raise ValueError(
            "contamination could be the share of bad rows or of wrong signs. Give eps "
            "for the first; the second is then learnt."
        )


def _request(
    fit: Conjugate, columns: Columns, chances: dict[str, float], given: dict[str, Any]
) -> Request:
    share, kappa = None, given.get("kappa")
    if given.keys() & _SIZES and "outlier" in chances:
        kappa = valid_kappa(kappa)
        if given.keys() & {"eps", "contamination"}:
            share = chance_bad(
                stated_eps(given.get("eps"), given.get("contamination"), kappa), kappa
            )
            if not share:
                share = None
                chances = {name: x for name, x in chances.items() if name != "outlier"}
    elif "contamination" in given:
        remedy = "It is the chance that a sign is wrong, so give one from 1e-9 to 0.5."
        share = number("contamination", given["contamination"], 1e-9, 0.5, remedy)

    variance = _variance(columns, given.get("variance"))
    needed = {f"variance={name!r}": column for name, column in variance.items()}
    for name, column in (needed | {"groups": given.get("groups")}).items():
        if column is not None:
            require_values(name, column, fit.regression.used)
    order_by = given.get("order_by")
    if order_by is None and chances.get("ar1", 1) < 1:
        order_by = _shuffled_dates(fit.regression)
    timing = order_by, given.get("groups")
    trusted = trusted_rows(given.get("trusted"), fit.regression, columns)
    shift = given.get("shift", 0.0)
    return Request(chances, *timing, variance, shift, share, kappa, trusted)


def _shuffled_dates(regression: Regression) -> pd.Series | None:
    """The index's dates, if they give the rows another order than they have."""
    dates = dates_in(regression.labels)
    if (
        dates is None
        or dates.is_monotonic_increasing
        or dates.hasnans
        or not dates.is_unique
    ):
        return None
    return regression.as_given(dates)


def _variance(columns: Columns, keys: Any) -> dict[Any, pd.Series]:
    """From a name, a list of names, or one column's values."""
    if keys is None:
        return {}
    is_names = isinstance(keys, list | tuple) and len(keys) < columns.kept.sum()
    found = [columns.get("variance", key) for key in (keys if is_names else [keys])]
    if not found:
        raise ValueError("variance is empty. Name a column, or leave it out.")
    named = {
        x.name if x.name is not None else "the given values": x
        for x in found
        if x is not None
    }
    for name, column in named.items():
        if column.dtype.kind in "mM":
            raise ValueError(
                f"variance={name!r} holds dates. Give numbers or a factor."
            )
        if column.dtype.kind == "f" and np.isinf(column.astype(float)).any():
            raise ValueError(f"variance={name!r} has values that are not finite.")
    return named
