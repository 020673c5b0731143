"""What a fit's covariance type says of its errors."""

from dataclasses import replace
from typing import Any

import numpy as np

from boxdiag.core.conjugate import Conjugate
from boxdiag.core.dependence import Dependence

_SETTINGS = ("maxlags", "weights_func", "use_correction")
_COLUMNS = ("groups", "time")


def dependence_of(results: Any, fit: Conjugate) -> Dependence | None:
    """None for classical standard errors."""
    if (kind := getattr(results, "cov_type", "nonrobust")) == "nonrobust":
        return None
    given = {name: x for name, x in results.cov_kwds.items() if x is not None}
    options = {name: given[name] for name in _SETTINGS if name in given}
    for name in given.keys() & _COLUMNS:
        column = np.asarray(given[name])
        # statsmodels' own fits keep the rows that have no weight.
        is_whole = len(column) == fit.nobs
        options[name] = column if is_whole else column[results.model.weights > 0]
    return Dependence(kind, options)


def classical(fit: Conjugate, dependence: Dependence | None) -> Conjugate:
    """The fit, with a note for the tables that take no account of robust errors."""
    if not dependence:
        return fit
    about = fit.regression.about.noting(
        f"The fit has {dependence.kind} standard errors, but this table concerns the "
        "classical model, with independent errors of equal variance."
    )
    return replace(fit, regression=replace(fit.regression, about=about))
