"""From the arguments of ``robust_posterior`` to the model that they ask for."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.covariance.cov_types import Dependence
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.settings import SETTINGS
from boxdiag.core.structure.time_order import require_values
from boxdiag.core.structure.times import dates_in
from boxdiag.core.validation import (
    Seed,
    generator,
    number,
    one_of,
    several,
    valid_kappa,
    whole_number,
)
from boxdiag.estimation.model.contaminated import outlier_prob, stated_eps
from boxdiag.estimation.model.departures import (
    CORRELATIONS,
    DEFAULT,
    DEPARTURES,
    departures_taking,
)
from boxdiag.estimation.model.mistyped import Mistyped
from boxdiag.estimation.model.request import Request
from boxdiag.estimation.results.averaged import average
from boxdiag.estimation.results.composed import composed_posterior
from boxdiag.estimation.results.default import default_posterior
from boxdiag.estimation.results.outliers import outlier_posterior
from boxdiag.estimation.results.posterior import RobustPosterior
from boxdiag.models.reading.columns import Columns
from boxdiag.models.reading.covariance import classical
from boxdiag.models.reading.dependence import (
    read_coords,
    read_groupings,
    read_lags,
    read_limits,
    read_slopes,
    series_units,
)
from boxdiag.models.reading.new_rows import NewRows
from boxdiag.models.reading.trusted import trusted_rows

_SIZES = {"eps", "kappa", "contamination"}  # the options that state a departure's size
_MOST_NAMES = 100
_MODEL_FOR_CHECK = {
    "heteroscedasticity": "variance",
    "kurtosis": "tails",
    "nonadditivity": "curvature",
    "skewness": "skew",
}
_MOST_DENSE = 500  # coefficients, at which sampling takes a minute or two
_MOST_GRID_EFFECTS = 100  # absorbed ones, which the grid over phi makes dense
_KEEPS = "robust_posterior() with no arguments does allow for them."


def robust_posterior(
    fit: Conjugate,
    columns: Columns,
    rows: NewRows,
    against: Any,
    rng: Seed,
    dependence: Dependence | None,
    **options: Any,
) -> RobustPosterior:
    """Check the options, and hand them to the model that takes them."""
    given = {name: value for name, value in options.items() if value is not None}
    if "order_by" in given:
        given["order_by"] = columns.get("order_by", given["order_by"])
    fit.require_df(3, "The robust posterior's SD")
    fit.regression.require_columns("A robust posterior", _MOST_DENSE)
    clusters = {}
    if dependence and dependence.groups is not None:
        # statsmodels keeps only the labels, but new rows give their group by a name.
        name = columns.name_of(dependence.groups, fit.regression.used)
        labels = fit.regression.to_input_rows(dependence.groups).to_numpy()
        clusters["groups"] = labels if name is None else name
    if "max_bad" in given and fit.regression.absorbed:
        raise ValueError("max_bad needs the dummies. Put the factors in the formula.")
    probs = _prior_probs(against, fit, clusters | given)
    _check_options(given, probs, against, bool(clusters))
    seed = int(generator(rng).integers(2**63))
    is_box = list(probs) == ["outlier"] and "trusted" not in given
    has_grid = list(probs) == ["boxcox"] or (
        list(probs) == ["ar1"] and fit.regression.absorbed_rank <= _MOST_GRID_EFFECTS
    )
    if is_box or (SETTINGS.use_exact and has_grid):
        fit = classical(fit, dependence, _KEEPS)
        request = _request(fit, columns, probs, given)
        if not is_box:
            return average(fit, request, rows)
        return _screened(outlier_posterior, fit, request, rows, seed)

    if probs.keys() & departures_taking("groups"):
        given = clusters | given
    request = replace(_request(fit, columns, probs, given), dependence=dependence)
    if against is None and request.is_open:
        request = replace(request, is_default=True)
        return _screened(default_posterior, fit, request, rows, seed)
    return _screened(composed_posterior, fit, request, rows, seed)


def _screened(
    posterior: Callable[..., RobustPosterior],
    fit: Conjugate,
    request: Request,
    rows: NewRows,
    seed: int,
) -> RobustPosterior:
    """Find a posterior without the rows, if any, whose regressors are mistyped."""
    if mistyped := Mistyped.of(fit, request, rows.formula):
        rows, mistyped = rows.without(mistyped)
        fit, request = mistyped.left_out()
    return posterior(fit, request, seed, _rows=rows.for_fit(fit), _mistyped=mistyped)


def _prior_probs(
    against: Any, fit: Conjugate, given: dict[str, Any]
) -> dict[str, float]:
    """Give each departure its prior probability, which is 1 if it is named or sized."""
    is_sized = given.keys() & _SIZES
    if against is None and (is_sized or "max_bad" in given):
        return {"outlier": 1.0}
    with_slopes = {"cluster": 1.0, "slopes": 1.0}
    if against is None:
        return _default_priors(DEFAULT, fit, given) | (
            with_slopes if "slopes" in given else {}
        )
    is_one = isinstance(against, str)
    listed = [against] if is_one else several("against", against, _MOST_NAMES)
    for name in listed:
        if isinstance(name, str) and name in _MODEL_FOR_CHECK:
            raise ValueError(
                f"{name!r} is the name of a check. To allow for what it found, give "
                f'against="{_MODEL_FOR_CHECK[name]}".'
            )
    names = [one_of("departure", name, [*DEPARTURES, "all"]) for name in listed]
    if not names:
        raise ValueError('against is empty. Name a departure, or give "all".')
    probs = {}
    if "all" in names:
        probs = _default_priors(SETTINGS.weighed or DEPARTURES, fit, given)
        if is_sized and "sign" not in names:
            probs["outlier"] = 1.0
    probs |= {name: 1.0 for name in names if name != "all"}
    has_slopes = "slopes" in names or ("all" in names and "slopes" in given)
    return probs | with_slopes if has_slopes else probs


def _default_priors(
    departures: Iterable[str], fit: Conjugate, given: dict[str, Any]
) -> dict[str, float]:
    """Give the departures their priors, but for those that lack an order or groups."""
    is_timed = "order_by" in given or dates_in(fit.regression.labels) is not None
    is_possible = dict.fromkeys(CORRELATIONS, is_timed)
    is_possible["lags"] &= "groups" not in given or "lags" in given
    is_possible |= {"cluster": "groups" in given, "spatial": "coords" in given}
    priors = {
        name: DEPARTURES[name].prior
        for name in departures
        if is_possible.get(name, True)
    }
    return {name: prior for name, prior in priors.items() if prior}


def _check_options(
    given: dict[str, Any], probs: dict[str, float], against: Any, is_clustered: bool
) -> None:
    for option in given:
        if not probs.keys() & departures_taking(option):
            takers = " or ".join(map(repr, departures_taking(option)))
            if against is None:
                subject = "Box's model" if len(probs) == 1 else "the default"
                remedy = f"give against= a list that has {takers}"
            else:
                subject, remedy = f"against={against!r}", f"add {takers} to against"
            raise ValueError(
                f"{option} does not apply to {subject}. Leave it out, or {remedy}."
            )
    if "max_bad" in given and len(probs) > 1:
        raise ValueError(
            "max_bad applies only to a model of outliers alone. Leave it out."
        )
    if given.keys() >= {"max_bad", "trusted"}:
        raise ValueError("max_bad cannot be given with trusted. Leave one out.")
    if "max_bad" in given and not given.keys() & {"eps", "contamination"}:
        raise ValueError("max_bad needs eps or contamination. Give one, or omit it.")
    if "cluster" in probs and not ("groups" in given or is_clustered):
        raise ValueError(
            f"against={'slopes' if 'slopes' in probs else 'cluster'!r} needs groups=, "
            "to say which observations share a random effect."
        )
    if "spatial" in probs and "coords" not in given:
        raise ValueError(
            "against='spatial' needs coords=, the location of each observation."
        )
    if "contamination" in given and {"outlier", "sign"} <= probs.keys():
        raise ValueError(
            "contamination could be the proportion of outliers or of sign errors. Give "
            "eps for the outliers; the proportion of sign errors is then estimated."
        )


def _request(
    fit: Conjugate, columns: Columns, probs: dict[str, float], given: dict[str, Any]
) -> Request:
    share, kappa = None, given.get("kappa")
    if given.keys() & _SIZES and "outlier" in probs:
        kappa = valid_kappa(kappa)
        if given.keys() & {"eps", "contamination"}:
            eps = stated_eps(given.get("eps"), given.get("contamination"), kappa)
            share = outlier_prob(eps, kappa)
            if not share and (len(probs) > 1 or "trusted" in given):
                share = None
                probs = {name: x for name, x in probs.items() if name != "outlier"}
    elif "contamination" in given:
        remedy = "It is the probability of a sign error, so give one from 1e-9 to 0.5."
        share = number("contamination", given["contamination"], 1e-9, 0.5, remedy)

    used, order_by = fit.regression.used, given.get("order_by")
    variance = _variance(columns, given.get("variance"))
    groupings = read_groupings(columns, given.get("groups"), used, "group")
    for name, column in variance.items():
        require_values(f"variance={name!r}", column, used)
    for column in groupings.values():
        require_values("groups", column, used)
    if order_by is None and (probs.get("ar1", 1) < 1 or "lags" in probs):
        order_by = _shuffled_dates(fit.regression)
    timing = order_by, series_units(groupings, order_by, used)
    trusted = trusted_rows(given.get("trusted"), fit.regression, columns)
    shift = given.get("shift", 0.0)
    if (most := given.get("max_bad")) is not None:
        most = whole_number("max_bad", most, 0)
    return Request(
        probs,
        *timing,
        variance,
        shift,
        share,
        kappa,
        trusted,
        most,
        groupings=groupings,
        coords=read_coords(columns, given.get("coords"), used),
        slopes=read_slopes(fit.regression, given["slopes"])
        if "slopes" in given
        else [],
        lags=read_lags(given["lags"]) if "lags" in given else None,
        limits=read_limits(given["limits"]) if "limits" in given else None,
    )


def _shuffled_dates(regression: Regression) -> pd.Series | None:
    """The index's dates, if they give the rows another order than they have."""
    dates = dates_in(regression.labels)
    if dates is None or dates.hasnans or not dates.is_unique:
        return None
    return None if dates.is_monotonic_increasing else regression.to_input_rows(dates)


def _variance(columns: Columns, keys: Any) -> dict[Any, pd.Series]:
    """Read ``variance=``, which is a name, a list of names, or one column's values."""
    if keys is None:
        return {}
    named = columns.several("variance", keys, "the given values")
    for name, column in named.items():
        if column.dtype.kind in "mM":
            raise ValueError(
                f"variance={name!r} holds dates. Give numbers or a factor."
            )
        if column.dtype.kind == "f" and np.isinf(column.astype(float)).any():
            raise ValueError(f"variance={name!r} has values that are not finite.")
    return named
