"""In words: what the default estimates, and what its intervals allow for."""

import numpy as np

from boxdiag.estimation.compose import Request
from boxdiag.estimation.projection import Projection
from boxdiag.estimation.results.cautions import dependence_kind
from boxdiag.tables.paragraph import Paragraph, Source, in_words


def estimator(projection: Projection) -> str:
    """Its usual name."""
    fit, structure = projection.scale.fit, projection.structure
    name = (
        "weighted least squares" if np.ptp(structure.root_weights) else "least squares"
    )
    if structure.is_whitened:
        name = "generalised least squares for AR(1) errors"
    return name if fit.prior.is_flat else f"{name} under the fit's prior"


def estimand(projection: Projection) -> str:
    """For a table's note."""
    return (
        f"The estimates are those of {estimator(projection)}, over the rows that are "
        "not outliers."
    )


def interval_kind(projection: Projection, request: Request) -> str:
    """For the header."""
    if projection.structure.groupings:
        return "clustered"
    if (asked := request.dependence) and asked.covariance:
        return dependence_kind(asked)
    return "serial" if projection.structure.series else "HC3"


def covered(projection: Projection, request: Request) -> list[str]:
    """What the intervals allow for, as `compare` names it."""
    structure, asked = projection.structure, request.dependence
    is_serial = structure.series or (asked and asked.covariance and not asked.clusters)
    faults = {
        "unequal variances": True,
        "clustering": structure.groupings,
        "serial correlation": is_serial,
    }
    return [fault for fault, is_covered in faults.items() if is_covered]


def intervals(
    projection: Projection, request: Request, text: Paragraph | None = None
) -> str:
    """A sentence on the standard errors; with citations, for a paragraph."""

    def cited(name: str, source: Source) -> str:
        return f"{name} {text.cite(source)}" if text else name

    structure, asked = projection.structure, request.dependence
    if groupings := structure.groupings:
        units = (f"{name} ({x.max() + 1:,} clusters)" for name, x in groupings.items())
        kind = cited("CR2 with Satterthwaite degrees of freedom", Source.CR2)
        kinds = [
            f"cluster-robust {kind}, by {in_words(units)}",
            "those of one covariance shared by all clusters",
        ]
    else:
        name = "HC2" if structure.is_whitened else "HC3"
        kinds = [f"heteroscedasticity-consistent {cited(name, Source.HC3)}"]
        if structure.series:
            kinds.append("those of errors that are an AR(1) process plus white noise")
    if asked and asked.covariance:
        kinds.append(f"the fit's {asked.kind} errors")
    first, *others = kinds
    widened = f", widened where needed to {in_words(others)}" if others else ""
    return (
        f"The intervals are t intervals, and the standard errors are {first}{widened}."
    )


def order_notes(projection: Projection) -> list[str]:
    """On serial correlation along rows that were given no times."""
    series = projection.structure.series
    if not series or series.clock != "rows":
        return []
    return [
        "Neighbouring rows show serial correlation, for "
        "which the intervals allow. If the rows are one series, order_by= gives more "
        "precise estimates; if they are sorted by some unit, give groups=."
    ]
