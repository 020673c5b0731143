"""Builds the error model that a request asks for."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.structure.assumed_order import correlated_row_order, panel_units
from boxdiag.core.structure.sites import Sites
from boxdiag.core.structure.ties import find_ties
from boxdiag.core.structure.times import dates_in
from boxdiag.core.validation import NotApplicable
from boxdiag.estimation.model.censoring import Censoring, as_ties, censoring_limits
from boxdiag.estimation.model.correlation import Correlation, Options, series_of
from boxdiag.estimation.model.correlations.lags import Lags
from boxdiag.estimation.model.curves import Curves
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.departures import CORRELATIONS, DEPARTURES, DISTRIBUTIONS
from boxdiag.estimation.model.distributions import NonNormal
from boxdiag.estimation.model.fixed_effects import FixedEffects, with_every_level
from boxdiag.estimation.model.imputation import Imputation
from boxdiag.estimation.model.outlier_prior import OutlierSettings
from boxdiag.estimation.model.outliers import Outliers
from boxdiag.estimation.model.pilot import Pilot
from boxdiag.estimation.model.random_effects import RandomEffects
from boxdiag.estimation.model.request import Request
from boxdiag.estimation.model.signs import WrongSigns
from boxdiag.estimation.model.spatial import SiteEffects, SpatialField
from boxdiag.estimation.model.terms import SparseTerm, arranged
from boxdiag.estimation.model.transform import BoxCox
from boxdiag.estimation.model.variance import VarianceFunction
from boxdiag.wording import Note

# The correlation of neighbours at which a run of valid rows could pass for outliers.
# The default then weighs serial correlation along the rows, with no order given.
_HIGH_RHO = 0.5
_ROWS_A_SITE = 1.5  # on average, from which a site has a level beside the field
_Built = TypeVar("_Built")


class Composed(NamedTuple):
    """A model, the reason for each departure left out, and any imputed response.

    `screened` has the probability of each departure that was too unlikely to be fitted.
    """

    model: ErrorModel
    reasons: dict[str, Note]
    imputation: Imputation | None
    screened: dict[str, float]


@dataclass(frozen=True, eq=False)
class _Builder:
    """Makes the discrepancies, and records why it leaves any out."""

    pilot: Pilot
    request: Request
    probs: dict[str, float]
    reasons: dict[str, Note]
    screened: dict[str, float] = field(default_factory=dict)

    def build(
        self, name: str, make: Callable[..., _Built], *options: Any
    ) -> _Built | None:
        try:
            return (
                make(self.pilot, self.probs[name], *options)
                if name in self.probs
                else None
            )
        except NotApplicable as reason:
            if self.probs[name] == 1:
                raise
            self.reasons[name] = reason.note
            return None

    def correlation(self) -> Correlation | None:
        """Build the structure. Lags that are unlikely give way to AR(1)."""
        request, probs, pilot = self.request, self.probs, self.pilot
        regression, units = pilot.base.regression, request.groups
        if request.is_default and not request.is_serial:
            resid, kept = pilot.resid, 1.0 * pilot.trusts(pilot.resid)
            order = correlated_row_order(regression, resid, kept, units, _HIGH_RHO)
            if order.neighbours:
                probs["ar1"] = DEPARTURES["ar1"].prior
                units = panel_units(regression) if units is None else units
        dates = dates_in(regression.labels)
        times = None if dates is None else pd.Series(dates)
        if request.order_by is not None:
            times = request.order_by[regression.used]
        options = Options(request.lags, probs.get("ar1", 0), "outlier" in probs, times)

        def make(pilot: Pilot, prob: float, kind: type[Correlation]) -> Correlation:
            order = series_of(regression, request.order_by, units)
            return kind.of(pilot, prob, order, options)

        for name, kind in reversed(CORRELATIONS.items()):
            structure = self.build(name, make, kind)
            if isinstance(structure, Lags) and structure.is_unlikely:
                self.screened[name] = structure.screened_prob
            elif structure:
                return structure
        return None

    def sparse_terms(self) -> list[SparseTerm]:
        pilot = self.pilot
        request = self.request
        regression = self.pilot.base.regression
        terms: list[SparseTerm | None] = []
        for i, name in enumerate(request.groupings):
            slopes = request.slopes if "slopes" in self.probs and not i else None
            terms.append(self.build("cluster", RandomEffects.of, name, slopes))
        if any(terms):
            self.reasons.pop("cluster", None)
        terms += self.build("spatial", _spatial_terms, request) or []
        if regression.absorbed:
            terms += FixedEffects.each_of(regression.absorbed, pilot.root_weight)
        return [term for term in terms if term]


def compose(base: Conjugate, request: Request, is_exact: bool = False) -> Composed:
    """Build the model. A departure that cannot apply is left out, or refused if named.

    An algorithm that `is_exact` needs no robust fit from which to start.
    """
    reasons, regression = _confounded(base, request), base.regression
    trusted = np.zeros(base.nobs, dtype=bool)
    if request.trusted is not None:
        trusted |= request.trusted
    if trusted.all() and "outlier" in request.probs:
        reasons["outlier"] = Note("Every observation is trusted.")
    probs = {name: x for name, x in request.probs.items() if x and name not in reasons}
    has_outliers = "outlier" in request.probs  # so that a stated share is theirs
    is_robust = bool(probs.keys() & DISTRIBUTIONS) and not is_exact

    # Outliers alone are Box's model, which is of the response as it was recorded.
    is_imputed = is_robust and not request.is_only("outlier")
    ties, limits = find_ties(regression.response) if is_imputed else None, None
    if "censored" in probs:
        limits = censoring_limits(regression, request.limits, not len(base.prior_basis))
        ties = as_ties(regression.response, limits, ties)
    imputation, imputed_fit = ties and Imputation.of(regression, ties), base
    if imputation:
        # Outliers of a learnt kind could share a shift, and so explain a whole pile.
        is_exempt = imputation.ties.is_censored & bool(limits and request.kappa)
        trusted |= imputation.is_expected & ~is_exempt
        response = imputation.response
        imputed_fit = replace(base, regression=replace(regression, response=response))
    share = request.share if has_outliers else None
    settings = OutlierSettings(imputed_fit, request.kappa, share)
    columns = request.variance | request.groupings | request.coords
    others = {name: x.to_numpy()[regression.used] for name, x in columns.items()}
    pilot = Pilot.of(imputed_fit, others, settings if is_robust else None)
    builder = _Builder(pilot := replace(pilot, base=base), request, probs, reasons)

    # Only a variance function could single out the tied rows.
    rounding = pilot.rounding if "variance" in probs else np.empty(0)
    resid, censoring = pilot.resid, None
    if limits and imputation:
        censoring = Censoring.of(pilot, limits, imputation.response)
        resid, rounding = resid - censoring.beyond, np.empty(0)
        missing = imputation.missing * (censoring.sides == 0)
        imputation = imputation._replace(missing=missing) if missing.any() else None
    build = builder.build
    correlation = builder.correlation()
    terms = builder.sparse_terms()
    grouped, crossed = arranged(terms, correlation.previous if correlation else None)
    model = ErrorModel(
        pilot=pilot,
        basis=base.basis,
        resid=resid,
        root_weights=regression.root_weights,
        is_bulk=_bulk(pilot, terms),
        rounding=rounding,
        signs=build("sign", WrongSigns.of, None if has_outliers else request.share),
        transform=build("boxcox", BoxCox.of, request.shift),
        smooths=tuple(filter(None, [build("curvature", Curves.of)])),
        variance=build("variance", VarianceFunction.of, request.variance),
        grouped=grouped,
        crossed=crossed,
        correlation=correlation,
        outliers=build("outlier", Outliers.of, settings, trusted, request.is_default),
        distribution=NonNormal.of(probs, request.is_default),
        censoring=censoring,
        needs_estimates=request.needs_estimates,
    )
    return Composed(model, reasons, imputation, builder.screened)


def _spatial_terms(pilot: Pilot, prob: float, request: Request) -> list[SparseTerm]:
    """The field, and a level for each site that has several rows and no grouping."""
    regression = pilot.base.regression
    sites = Sites.of(request.coords, regression.used)
    terms: list[SparseTerm] = [SpatialField.of(pilot, prob, [*request.coords], sites)]
    if regression.nobs >= _ROWS_A_SITE * len(sites.points) and not request.groupings:
        with suppress(NotApplicable):
            terms.append(SiteEffects.at_sites(pilot, prob, [*request.coords]))
    return terms


def _bulk(pilot: Pilot, terms: list[SparseTerm]) -> Array:
    """Mark the rows that are not far out, once a median polish has fitted the terms."""
    raw = pd.Series(pilot.resid / pilot.rows.root_weights)
    for term in terms:
        if pilot.learnt and not isinstance(term, FixedEffects):
            raw -= raw.groupby(term.codes[0]).transform("median")
    is_bulk = (
        pilot.trusts(raw.to_numpy() * pilot.rows.root_weights)
        if terms
        else raw.notna().to_numpy()
    )
    return with_every_level(is_bulk, terms)


def _confounded(base: Conjugate, request: Request) -> dict[str, Note]:
    """Find the departures that are confounded with others, and give each reason."""
    probs, reasons = {name: x for name, x in request.probs.items() if x}, {}

    def exclude(weaker: str, stronger: str, reason: str) -> None:
        if {weaker, stronger} <= probs.keys():
            if probs[weaker] == probs[stronger] == 1:
                raise NotApplicable(reason, "Name only one of the two.")
            reasons[min(weaker, stronger, key=probs.__getitem__)] = Note(reason)

    exclude(
        "boxcox",
        "sign",
        "A Box-Cox transformation needs a positive response, so it cannot be combined "
        "with sign errors.",
    )
    exclude("sign", "lags", "Sign errors cannot be combined with 'lags'.")
    for name in "boxcox", "sign", *CORRELATIONS:
        exclude(name, "censored", f"{name!r} cannot be combined with censoring.")
    if probs.get("lags") == 1 and "ar1" in probs:
        reasons["ar1"] = Note("The autoregression in 'lags' already includes AR(1).")
    elif probs.get("ar1") == 1 and "lags" in probs:
        reasons["lags"] = Note("AR(1) errors were requested instead.")
    for pair in combinations(CORRELATIONS, 2):
        if pair != ("ar1", "lags"):
            exclude(*pair, "A model can have only one kind of serial correlation.")
    for name, kind in CORRELATIONS.items():
        if not kind.allows_outliers:
            exclude("outlier", name, f"{name!r} cannot be combined with outliers.")
    groups, used = request.groups, base.regression.used
    if groups is not None and groups[used].value_counts().max() == 2:
        reason = (
            "In groups of two, serial correlation cannot be distinguished from a "
            "random intercept."
        )
        for name in CORRELATIONS:
            exclude(name, "cluster", reason)
    if probs.get("skew") == 1 and "tails" in probs:
        reasons["tails"] = Note(
            "The skewed distribution already allows for heavy tails."
        )
    elif probs.get("tails") == 1 and "skew" in probs:
        reasons["skew"] = Note(
            "Student's t errors were requested, and they are symmetric."
        )
    return reasons
