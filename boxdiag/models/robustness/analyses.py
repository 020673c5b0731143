"""The analyses in a table of robustness, from the fit to its deletions."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from boxdiag.core.arrays import norms
from boxdiag.core.conjugate.box_cox import BoxCoxFamily
from boxdiag.core.linalg.absorption import Factor
from boxdiag.core.validation import NotApplicable, Seed
from boxdiag.criticism import transformation
from boxdiag.criticism.bayes_factor import Explanation
from boxdiag.criticism.families.curvature import CurvatureFamily
from boxdiag.criticism.families.interaction import InteractionFamily
from boxdiag.criticism.layout import Layout
from boxdiag.estimation.model.departures import DEPARTURES
from boxdiag.estimation.posterior.draws import LIKELY
from boxdiag.estimation.projection.hausman import standardised_gap
from boxdiag.estimation.results.posterior import RobustPosterior
from boxdiag.models.reading.covariance import cov_type_of
from boxdiag.models.robustness.focus import Estimate, Focus
from boxdiag.models.robustness.omitted import robustness_value, strongest_covariate
from boxdiag.models.robustness.overturn import Deletions, typical_count
from boxdiag.models.robustness.result import Analysis, Overturning, Robustness
from boxdiag.wording import Note, caution, label

MIN_LOG_BAYES_FACTOR = 1.0  # above which a change to the mean is worth fitting
_CRITICAL_Z = 1.96  # of Hausman's test for the one focus
_NARROWER = 1.25  # the default's SD over the fit's, at which dependence matters
_LATENT = "describes a latent response"
_REWEIGHTED = (
    "weights the observations differently, and its estimate differs significantly "
    "from those of the first two rows"
)
_CONDITIONAL = (
    "changes the values of the other variables at which this coefficient applies"
)


def robustness(
    focus: Focus,
    layout: Layout,
    options: dict[str, Any],
    rng: Seed,
    default: RobustPosterior | None = None,
) -> Robustness:
    """Run every analysis. `options` are ``order_by``, ``groups`` and ``coords``."""
    fit, notes = focus.regression, list[Note]()
    rows = [Analysis("original fit", focus.estimate)]
    try:
        default = default or focus.refit.fit.robust_posterior(**options, rng=rng)
    except NotApplicable as reason:
        notes.append(reason.note.after("There is no robust posterior."))
    else:
        assert default
        rows += _posteriors(focus, default, options, rng)
        notes += (x.on("robust posterior") for x in default._cautions)
    rows += _remedies(focus, layout)
    if not fit.labels.is_unique:
        finding = (
            "The index has duplicate labels, so the observations named here are "
            "ambiguous."
        )
        notes.append(Note(finding, "Fit again after reset_index()."))

    overturnings = []
    for kind, units in _units(focus, layout):
        deletions = Deletions.of(focus, units.codes)
        unit = deletions.most_influential()
        found = focus.without(deletions.rows_of([unit]))
        if found.sd > 0:
            rows.append(
                Analysis(f"without {units.name} {label(units.labels[unit])}", found)
            )
        order, found = deletions.fewest() or (np.zeros(0, int), focus.estimate)
        typical = typical_count(_by_unit(focus, layout, kind), units.size)
        overturnings.append(
            Overturning(kind, units.labels[order], units.size, found, typical)
        )

    half_width = (focus.estimate.upper - focus.estimate.lower) / 2
    return Robustness(
        _about=fit.about.noting(*notes),
        method="refitting",
        focus=focus.name,
        robustness_value=robustness_value(focus),
        robustness_value_alpha=robustness_value(focus, half_width),
        _analyses=rows,
        _overturnings=overturnings,
        _benchmark=strongest_covariate(focus),
        _errors=cov_type_of(focus.refit.fit).label,
        _is_effect=bool(focus.variable),
        _is_conditional=focus.is_conditional,
        _too_narrow=_too_narrow(rows, layout, options),
    )


def _too_narrow(rows: list[Analysis], layout: Layout, options: dict[str, Any]) -> Note:
    """Caution that the fit's standard error ignores dependence that was declared."""
    sds = {row.name: row.estimate.sd for row in rows}
    ratio = sds.get("robust posterior", 0) / rows[0].estimate.sd
    is_allowed_for = layout.dependence and layout.dependence.covariance
    if is_allowed_for or ratio < _NARROWER or all(x is None for x in options.values()):
        return Note("")
    cov_type = "HAC" if options["groups"] is None else "cluster"
    return caution(
        "The original fit and its refits treat the observations as independent, so "
        "their intervals are too narrow: the robust posterior's is "
        f"{ratio:.1f} times as wide.",
        f'Fit again with cov_type="{cov_type}" before you rely on this table.',
    )


def _posteriors(
    focus: Focus, default: RobustPosterior, options: dict[str, Any], rng: Seed
) -> Iterator[Analysis]:
    """The default posterior, and the model of each departure that it finds likely."""
    plain, probs = focus.estimate_under(default), default.diagnosis["prob"]
    yield Analysis("robust posterior", plain)
    for name in (x for x in probs.index[probs > LIKELY] if x in DEPARTURES):
        departure, against = DEPARTURES[name], [name]
        if probs.get("cluster", 0) > LIKELY:  # or its interval would be too narrow
            against.append("cluster")
        taken = {x for each in against for x in DEPARTURES[each].options}
        given = {option: x for option, x in options.items() if option in taken}
        with suppress(NotApplicable):
            post = focus.refit.fit.robust_posterior(
                against=[*dict.fromkeys(against)], **given, rng=rng
            )
            found = focus.estimate_under(post)
            differs = _LATENT if post._is_latent else ""
            gap = min(
                standardised_gap(found.coef - x.coef, found.sd, x.sd)
                for x in (focus.estimate, plain)
            )
            if name != "outlier" and gap > _CRITICAL_Z:
                differs = differs or _REWEIGHTED
            yield Analysis(f"allowing for {departure.noun}", found, differs)


def _remedies(focus: Focus, layout: Layout) -> Iterator[Analysis]:
    """The curve, the interaction and the power that the check would suggest."""
    for explain in _curve, _interaction, _power:
        with suppress(NotApplicable):
            for found in explain(layout):
                if found.evidence > MIN_LOG_BAYES_FACTOR and (remedy := found.remedy):
                    estimate = focus.after(remedy)
                    is_moved = focus.is_conditional and (
                        remedy.powers or focus.reinterpretation(remedy.parents)
                    )
                    if estimate.sd > 0:
                        yield Analysis(
                            remedy.name, estimate, _CONDITIONAL * bool(is_moved)
                        )


def _curve(layout: Layout) -> list[Explanation]:
    return CurvatureFamily(layout).explain()


def _interaction(layout: Layout) -> list[Explanation]:
    return InteractionFamily(layout).explain()


def _power(layout: Layout) -> list[Explanation]:
    found = transformation.explain(
        layout, powers := BoxCoxFamily(layout.regression, 0.0)
    )
    return [x for x in found if x.remedy and x.remedy.power != powers.null]


def _by_unit(focus: Focus, layout: Layout, kind: str) -> Estimate:
    """The estimate, with the SD that says how far one row or group can move it."""
    fit, dependence = focus.regression, layout.dependence
    if kind == "groups" or not (dependence and dependence.blocks):
        return focus.estimate
    classical = fit.radius * norms(focus.direction) / np.sqrt(fit.df_resid)
    return focus.estimate._replace(sd=float(classical))


def _units(focus: Focus, layout: Layout) -> Iterator[tuple[str, Factor]]:
    """The rows; and the first of the groups, or else the fit's clusters."""
    fit = focus.regression
    yield "rows", Factor("row", fit.labels, np.arange(fit.nobs))
    groupings: dict[str, pd.Series | None] = layout.groupings | {
        "cluster": layout.clusters
    }
    name, column = next(iter(groupings.items()))
    if (
        column is not None
        and 2 < (groups := Factor.of(name, column[fit.used])).size < fit.nobs
    ):
        yield "groups", groups
