"""Words for what the default estimates, and what its intervals allow for."""

import numpy as np

from boxdiag.core.covariance.cov_types import (
    COV_TYPES,
    FIXED_SCALE,
    SERIAL,
    UNEQUAL,
    CovType,
)
from boxdiag.estimation.model.departures import DEPARTURES
from boxdiag.estimation.model.request import Request
from boxdiag.estimation.projection.estimator import Projection
from boxdiag.tables.paragraph import Citation, Paragraph
from boxdiag.wording import Note, and_list

_MUCH_WIDER = 2  # times HC3's interval, at which an assumed order gets a caution
_SPATIAL = CovType("spatial", (UNEQUAL, DEPARTURES["spatial"].noun))
_SERIAL = CovType("long-run", (UNEQUAL, SERIAL), "series")


def estimator(projection: Projection) -> str:
    """Give the estimator its usual name."""
    fit, structure = projection.scale.fit, projection.structure
    name = (
        f"{'weighted' if np.ptp(structure.root_weights) else 'ordinary'} least squares"
    )
    if structure.is_whitened:
        name = f"generalised least squares for {projection.structure.process} errors"
    return f"{name} under the fit's prior" if fit.prior.is_stated else name


def estimand(projection: Projection, has_outliers: bool) -> str:
    """Say what the estimates are, for a table's note."""
    if not has_outliers:
        return (
            "No observation is likely to be an outlier, so the estimates are "
            f"essentially those of {estimator(projection)}."
        )
    return (
        f"The coefficients are estimated by {estimator(projection)}, with each "
        "observation weighted by its probability of not being an outlier. So they "
        "describe the population without its outliers."
    )


def cov_type(projection: Projection, request: Request) -> CovType:
    """What the header and `compare` say of the intervals."""
    structure, asked = projection.structure, request.dependence
    kinds = [COV_TYPES["cluster"]] if structure.groupings else []
    kinds += [asked.kind] if asked and asked.covariance else []
    kinds += [_SERIAL] if structure.series else []
    kinds += [_SPATIAL] if request.coords else []
    if not kinds:
        return FIXED_SCALE if projection.covariance.rows.is_known else COV_TYPES["hc3"]
    return kinds[0]._replace(allows=tuple(x for kind in kinds for x in kind.allows))


def intervals(
    projection: Projection, request: Request, text: Paragraph | None = None
) -> str:
    """A sentence on the standard errors; with citations, for a paragraph."""

    def cited(name: str, source: Citation) -> str:
        return f"{name} {text.cite(source)}" if text else name

    structure, asked = projection.structure, request.dependence
    if cov_type(projection, request) == FIXED_SCALE:
        return (
            "The intervals assume normal errors with a known SD of "
            f"{projection.scale.fit.prior.sigma:.6g}, before weighting."
        )
    if groupings := structure.groupings:
        units = (f"{name} ({x.max() + 1:,} clusters)" for name, x in groupings.items())
        kind = cited("CR2 with Satterthwaite degrees of freedom", Citation.CR2)
        kinds = [
            f"cluster-robust standard errors by {and_list(units)}, using {kind}",
            "a covariance pooled over clusters",
        ]
    else:
        name = "HC2" if structure.is_whitened else "HC3"
        kind = f"the heteroscedasticity-consistent {name} covariance"
        kinds = [cited(kind, Citation.HC3)]
        if structure.series:
            kinds.insert(0, "a long-run covariance for persistent errors")
    if len(structure.groupings) > 1:
        kinds.append("a multiway clustered covariance")
    if request.coords:
        kinds.append("a spatial covariance")
    if asked and asked.covariance:
        kinds.append(f"the fit's {asked.kind.label} covariance")
    first, *others = kinds
    widened = (
        f" If {' or '.join(others)} gives a wider interval, that one is used."
        if others
        else ""
    )
    if projection.covariance.has_omitted_trend:
        widened += " They also allow for bias from a trend that the formula omits."
    return f"The intervals are t intervals based on {first}.{widened}"


def order_notes(projection: Projection) -> list[Note]:
    """Say what was made of any correlation along rows that were given no times."""
    fit, series = projection.scale.fit, projection.structure.series
    if projection.structure.is_sorted:
        return [
            Note(
                "Adjacent rows have similar residuals, as is usual in a sorted table. "
                "The intervals treat the rows as independent.",
                "If the data are a time series or clusters, give order_by= or groups=.",
            )
        ]
    if not series or series.clock != "rows":
        return []
    is_slope = fit.regression.varies[~fit.redundant]
    loadings = fit.loadings[is_slope] if is_slope.any() else fit.loadings
    ratio = projection.covariance.widening(loadings).max()
    finding = (
        "Adjacent rows are serially correlated, so the intervals treat them as a time "
        "series."
    )
    if is_wide := bool(ratio > _MUCH_WIDER):
        finding += f" That makes an interval up to {ratio:,.0f} times as wide as HC3's."
    advice = (
        "If the rows are independent and merely sorted, shuffle them. If they are a "
        "series or clusters, give order_by= or groups=."
    )
    return [Note(finding, advice, is_caution=is_wide)]
