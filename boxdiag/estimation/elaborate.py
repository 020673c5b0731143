"""From a request to the posterior that answers it, with intervals that hold.

A law of the errors is trusted with the mean only where it can be. Otherwise normal
errors are a working model: the estimates are those of least squares, less the bad rows,
and their covariance is the sandwich.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate import Conjugate
from boxdiag.estimation import skewed
from boxdiag.estimation.compose import LAWS, Request, compose
from boxdiag.estimation.discrepancies.curvature import Curvature
from boxdiag.estimation.engines import choose
from boxdiag.estimation.joint import LIKELY
from boxdiag.estimation.model import ErrorModel
from boxdiag.estimation.posterior import Posterior
from boxdiag.estimation.rows.bad import BadRows
from boxdiag.estimation.rows.gross import end_of_tail
from boxdiag.estimation.rows.learnt import Model
from boxdiag.estimation.sandwich import Sandwich, wider
from boxdiag.estimation.two_fits import two_parts

MOST_BAD = 0.45  # of the rows, beyond which their share is on its limit
NO_MAJORITY = "About half the rows would count as bad, which leaves no clear majority."
_A_CURVE = (
    "Beside errors that wander, a variance function would stand in for a curve in the "
    "mean. The posterior's predictive_check() may find it."
)
_MOST_OFFSET = 2.0  # of the residuals' mean, in their SDs
_LEVEL = 0.002  # of the test that weights move no estimate by more than chance would
_LEAST_MARGIN = 1.1  # kappa over its floor
_LEAST_GAIN = 0.5  # in an estimate's variance from weights, that the test assumes


class Answer(NamedTuple):
    """A posterior, and how it was reached.

    Attributes
    ----------
    weighed : Posterior
        That of the model with every fault, from which the diagnosis comes.
    posterior : Posterior
        What the estimates come from.
    reasons : dict
        For each fault that was left out.
    working : str
        Why normal errors were a working model: "ties", "skew" or "weights"; or empty.
    """

    weighed: Posterior
    posterior: Posterior
    reasons: dict[str, str]
    working: str


def elaborate(base: Conjugate, request: Request, seed: int) -> Answer:
    """Weigh the faults, and then estimate."""
    model, reasons, is_tied = compose(base, request)
    if is_tied:
        weighed = choose.composed(model, seed)
        return Answer(weighed, _sandwiched(weighed, request, True), reasons, "ties")

    def is_skewed(posterior: Posterior) -> bool:
        return request.chances.get("skew", 1) < 1 and skewed.is_skewed(posterior)

    weighed = choose.composed(
        model, seed, will_do=lambda x: is_skewed(x) and not skewed.has_the_slopes(x)
    )
    if request.chances.get("outlier", 1) < 1 and weighed.n_bad > MOST_BAD * base.nobs:
        return _without("outlier", NO_MAJORITY, base, request, seed)
    if request.chances.get("variance", 1) < 1 and _passes_for_a_curve(weighed):
        return _without("variance", _A_CURVE, base, request, seed)
    if is_skewed(weighed):
        weighed = skewed.with_few_bad_rows(weighed)
        mean = _mean(weighed, request, seed)
        if not skewed.has_the_slopes(weighed):
            return Answer(weighed, _with_law_of(weighed, mean), reasons, "skew")
        own = skewed.with_level_of(mean, _sandwiched(weighed, request, False))
        return Answer(weighed, own, reasons, "")
    if request.is_open and _is_only_weighted(weighed):
        mean = _mean(weighed, request, seed)
        if _disagree(mean, weighed):
            if weighed.n_bad > 1 and is_kappa_on_its_floor(weighed):
                weighed = _with_gross_errors_only(weighed)
                mean = _mean(weighed, request, seed)
            return Answer(weighed, _with_law_of(weighed, mean), reasons, "weights")
    return Answer(weighed, _sandwiched(weighed, request, False), reasons, "")


def _without(
    fault: str, reason: str, base: Conjugate, request: Request, seed: int
) -> Answer:
    chances = {x: p for x, p in request.chances.items() if x != fault}
    answer = elaborate(base, replace(request, chances=chances), seed)
    return answer._replace(reasons=answer.reasons | {fault: reason})


def _passes_for_a_curve(posterior: Posterior) -> bool:
    """Errors that wander far from zero, times an SD that varies, can draw any mean."""
    joint = posterior.joint
    assert joint
    if min(joint.chance("variance"), joint.chance("ar1")) <= LIKELY:
        return False
    resid = joint.model.resid - joint.model.basis @ joint.mean
    resid = resid[posterior.prob_bad <= LIKELY]
    return bool(abs(resid.mean()) > _MOST_OFFSET * resid.std())


def is_kappa_on_its_floor(posterior: Posterior) -> bool:
    """Whether the bad rows are as near the rest as the model allows."""
    assert posterior.joint
    model, states = posterior.joint.model, posterior.joint.states
    bad = model.find(BadRows)
    if not bad or bad.kappa or bad.known is not None:
        return False
    x, on = model.own(bad, states)
    margins = bad.law(x, on).margin[on.any(axis=1)]
    return bool(np.quantile(margins, 0.9) < _LEAST_MARGIN)


def _with_gross_errors_only(posterior: Posterior) -> Posterior:
    """Under a wrong mean, rows that merely continue the tails are no mistakes."""
    assert posterior.joint
    joint, chances = posterior.joint, posterior.prob_bad
    sizes = np.abs(joint.model.standardised(joint.first(2).states)[1].mean(axis=0))
    end = end_of_tail(sizes, sizes[chances <= LIKELY].max(initial=1))
    return replace(posterior, prob_bad=np.where(sizes <= end, 0, chances))


def _is_only_weighted(posterior: Posterior) -> bool:
    """Whether only its variances part it from least squares on the good rows."""
    joint = posterior.joint
    assert joint
    if not {switch.fault for switch in joint.model.switches} <= {*LAWS, "variance"}:
        return False
    is_settled = not two_parts(posterior.members)
    return is_settled and joint.chance("tails") <= LIKELY < joint.chance("variance")


def _disagree(mean: Posterior, weighted: Posterior) -> bool:
    """Hausman's test: if the mean's form is right, weights only change the error."""
    plain, own = mean.estimates, weighted.estimates
    gain = np.maximum(1 - (own.bse / plain.bse) ** 2, _LEAST_GAIN)
    z = (own.params - plain.params) / plain.bse / np.sqrt(gain)
    return bool(z.abs().max() > -special.ndtri(_LEVEL / 2 / z.count()))


def _mean(posterior: Posterior, request: Request, seed: int) -> Posterior:
    """With normal errors of one variance as a working model, and bad rows settled."""
    assert posterior.joint
    model, is_bad = posterior.joint.model, posterior.prob_bad > LIKELY
    kept = [x for x in model.discrepancies if x.links_rows or isinstance(x, Curvature)]
    if is_bad.any():
        kept.append(BadRows.settled(Model(model.pilot.base, None), is_bad))
    return _sandwiched(
        choose.composed(ErrorModel.of(model.pilot, kept), seed), request, True
    )


def _sandwiched(posterior: Posterior, request: Request, is_working: bool) -> Posterior:
    """Widen the posterior to what the user asked for, and wherever it plainly fails."""
    assert posterior.joint
    model, asked = posterior.joint.model, request.dependence
    # Between two fits, the mean's influences say nothing about either.
    is_guarded = request.is_open and not two_parts(posterior.members)
    if not (asked or is_working or is_guarded):
        return posterior
    sandwich, ratio = Sandwich(posterior), np.eye(model.rank)
    groups = _groups(request, posterior.base)
    if is_working and model.is_least_squares:
        ratio = sandwich.of_least_squares()
    elif is_working:
        ratio = wider(ratio, sandwich.by_row())
    elif is_guarded:
        ratio = sandwich.beyond_chance(None)
    if groups is not None and is_working:
        ratio = wider(ratio, sandwich.by_group(groups))
    elif groups is not None and is_guarded:
        ratio = wider(ratio, sandwich.beyond_chance(groups))
    if asked:
        ratio = wider(ratio, sandwich.allowing_for(asked))
    return sandwich.applied(ratio)


def _groups(request: Request, base: Conjugate) -> Array | None:
    if request.groups is None:
        return None
    codes, labels = pd.factorize(request.groups[base.regression.used])
    return codes if len(labels) > 1 else None


def _with_law_of(weighed: Posterior, mean: Posterior) -> Posterior:
    """The mean's estimates, with the weighed model's errors, for predicting."""
    moved = weighed.moved(mean.estimates.mean, mean.estimates.cov)
    return replace(mean, prob_bad=weighed.prob_bad, joint=moved.joint)
