"""What a skewed law of the errors cannot be trusted with."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from boxdiag.core.arrays import Array, norms
from boxdiag.estimation.joint import LIKELY
from boxdiag.estimation.posterior import Posterior

_SURE = 0.8  # the chance of skew, below which its rivals keep the posterior wide
_UNEQUAL = 0.3  # the chance of unequal variances, above which the errors may stretch
_CLEAR = 2.25  # a term's F in least squares, above which it plainly moves the edge
_WHOLE = 0.99  # of the constant's length, that the design must hold
_LONG = 1.0  # the skewness beyond which a real tail may outrun the law's
_GAP = 2.5  # the ratio of an error to the next smaller, at which a tail ends
_STATES = 4  # over which the rows' errors are averaged


def is_skewed(posterior: Posterior) -> bool:
    """After a power, the coefficients are no longer those of the mean."""
    assert posterior.joint
    joint = posterior.joint
    return joint.chance("skew") > _SURE and joint.chance("boxcox") <= LIKELY


def has_the_slopes(posterior: Posterior) -> bool:
    """Whether those that the law reads from the errors' sharp edge are the mean's.

    They are if the whole law shifts, but not if it stretches, as costs do. So the
    variance must be equal, and the edge must move with every term.
    """
    assert posterior.joint
    joint, pilot, base = posterior.joint, posterior.joint.model.pilot, posterior.base
    constant = _constant(posterior)
    if joint.chance("variance") > _UNEQUAL or norms(constant) < _WHOLE:
        return False
    fit = (pilot.origin + pilot.unit * joint.mean) / posterior.sigma
    fit -= constant * (constant @ fit)
    varies = base.regression.varies
    terms = [x.columns for x in base.regression.terms if varies[x.columns].any()]
    axes = [linalg.orth(base.to_params[columns].T) for columns in terms]
    statistics = [np.mean((fit @ own) ** 2) for own in axes if own.size]
    return bool(min(statistics, default=0) > _CLEAR)


def with_level_of(mean: Posterior, posterior: Posterior) -> Posterior:
    """The law's slopes, about least squares' level, which its tail would miss."""
    constant, own, plain = _constant(posterior), posterior.estimates, mean.estimates
    level = np.outer(constant, constant)
    slopes = np.eye(len(level)) - level
    return posterior.moved(
        level @ plain.mean + slopes @ own.mean,
        level @ plain.cov @ level + slopes @ own.cov @ slopes,
    )


def with_its_tail(posterior: Posterior) -> Posterior:
    """Count a long tail's rows as good, as far out as they run without a gap.

    A lognormal's tail outruns the law's, and its last rows hold much of the mean.
    """
    joint = posterior.joint
    assert joint
    if abs(skewness := np.median(joint.sizes()["skew"])) < _LONG:
        return posterior
    errors = joint.model.standardised(joint.states[:_STATES])[1].mean(axis=0)
    along = np.sign(skewness) * errors
    last_good = along[posterior.prob_bad <= LIKELY].max(initial=1)
    tail = np.r_[last_good, np.sort(along[along > last_good]), np.inf]
    end = tail[np.argmax(tail[1:] > _GAP * tail[:-1])]
    is_in_tail = (along > 0) & (along <= end)
    return replace(posterior, prob_bad=np.where(is_in_tail, 0, posterior.prob_bad))


def _constant(posterior: Posterior) -> Array:
    """In the basis; of unit length, if the design has a constant."""
    root_weights = posterior.base.regression.root_weights
    return posterior.base.basis.T @ root_weights / norms(root_weights)
