"""Builds the error model that a request asks for."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple, TypeVar

import numpy as np

from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.structure.assumed_order import correlated_row_order, panel_units
from boxdiag.core.structure.ties import find_ties
from boxdiag.core.validation import NotApplicable
from boxdiag.estimation.model.curves import Curves
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.distributions import NonNormal
from boxdiag.estimation.model.faults import CORRELATIONS, DISTRIBUTIONS, FAULTS
from boxdiag.estimation.model.imputation import Imputation
from boxdiag.estimation.model.outlier_prior import OutlierSettings
from boxdiag.estimation.model.outliers import Outliers
from boxdiag.estimation.model.pilot import Pilot
from boxdiag.estimation.model.random_intercept import RandomIntercept
from boxdiag.estimation.model.request import Request
from boxdiag.estimation.model.signs import WrongSigns
from boxdiag.estimation.model.transform import BoxCox
from boxdiag.estimation.model.variance import VarianceFunction
from boxdiag.wording import Note

# The correlation of neighbours at which a run of valid rows could pass for outliers.
# The default then weighs serial correlation along the rows, with no order given.
_HIGH_RHO = 0.5
_Built = TypeVar("_Built")


class Composed(NamedTuple):
    """A model, the reason for each fault left out, and any imputed response."""

    model: ErrorModel
    reasons: dict[str, Note]
    imputation: Imputation | None


def compose(base: Conjugate, request: Request, is_exact: bool = False) -> Composed:
    """Build the model. A fault that cannot apply is left out, or refused if named.

    An algorithm that `is_exact` needs no robust fit from which to start.
    """
    reasons, regression = _confounded(base, request), base.regression
    trusted = np.zeros(base.nobs, dtype=bool)
    if request.trusted is not None:
        trusted |= request.trusted
    if trusted.all() and "outlier" in request.probs:
        reasons["outlier"] = Note("Every row is trusted.")
    probs = {name: x for name, x in request.probs.items() if x and name not in reasons}
    has_outliers = "outlier" in request.probs  # so that a stated share is theirs
    is_robust = bool(probs.keys() & DISTRIBUTIONS) and not is_exact

    imputation, imputed_fit = None, base
    # Outliers alone are Box's model, which is of the response as it was recorded.
    is_imputed = is_robust and not request.is_only("outlier")
    if is_imputed and (ties := find_ties(regression.response)):
        imputation = Imputation.of(regression, ties)
        trusted |= imputation.is_expected
        response = imputation.response
        imputed_fit = replace(base, regression=replace(regression, response=response))
    share = request.share if has_outliers else None
    settings = OutlierSettings(imputed_fit, request.kappa, share)
    others = {
        name: x.to_numpy()[regression.used] for name, x in request.variance.items()
    }
    pilot = Pilot.of(imputed_fit, others, settings if is_robust else None)
    pilot = replace(pilot, base=base)

    units = request.groups
    if request.is_default and not request.is_serial:
        kept = 1.0 * pilot.trusts(pilot.resid)
        if correlated_row_order(regression, pilot.resid, kept, units, _HIGH_RHO):
            probs["ar1"] = FAULTS["ar1"].prior
            units = panel_units(regression) if units is None else units

    def build(name: str, make: Callable[..., _Built], *options: Any) -> _Built | None:
        try:
            return make(pilot, probs[name], *options) if name in probs else None
        except NotApplicable as reason:
            if probs[name] == 1:
                raise
            reasons[name] = reason.note
            return None

    structure = next((name for name in CORRELATIONS if name in probs), "ar1")
    model = ErrorModel(
        pilot=pilot,
        basis=base.basis,
        resid=pilot.resid,
        rounding=pilot.rounding,
        signs=build("sign", WrongSigns.of, None if has_outliers else request.share),
        transform=build("boxcox", BoxCox.of, request.shift),
        smooths=tuple(filter(None, [build("curvature", Curves.of)])),
        variance=build("variance", VarianceFunction.of, request.variance),
        grouped=build("cluster", RandomIntercept.of, request.groups),
        correlation=build(
            structure, CORRELATIONS[structure].of, request.order_by, units
        ),
        outliers=build("outlier", Outliers.of, settings, trusted, request.is_default),
        distribution=NonNormal.of(probs, request.is_default),
    )
    return Composed(model, reasons, imputation)


def _confounded(base: Conjugate, request: Request) -> dict[str, Note]:
    """Find the faults that are confounded with others, and give each reason."""
    probs, reasons = {name: x for name, x in request.probs.items() if x}, {}

    def exclude(weaker: str, stronger: str, reason: str) -> None:
        if {weaker, stronger} <= probs.keys():
            if probs[weaker] == probs[stronger] == 1:
                raise NotApplicable(reason, "Name only one of the two.")
            reasons[min(weaker, stronger, key=probs.__getitem__)] = Note(reason)

    exclude("boxcox", "sign", "A power needs a response that is surely positive.")
    for pair in combinations(CORRELATIONS, 2):
        exclude(*pair, "A model has one structure of serial correlation.")
    for name, kind in CORRELATIONS.items():
        if not kind.allows_outliers:
            exclude("outlier", name, f"{name!r} cannot be fitted beside outliers.")
    groups, used = request.groups, base.regression.used
    if groups is not None and groups[used].value_counts().max() == 2:
        reason = "In pairs, serial correlation cannot be told from a shared level."
        for name in CORRELATIONS:
            exclude(name, "cluster", reason)
    if probs.get("skew") == 1 and "tails" in probs:
        reasons["tails"] = Note("The skewed law has heavy tails of its own.")
    elif probs.get("tails") == 1 and "skew" in probs:
        reasons["skew"] = Note("Student's tails were named, and they are symmetric.")
    return reasons
