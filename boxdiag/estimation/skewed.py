"""What a skewed law of the errors cannot be trusted with."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from boxdiag.core.arrays import Array, norms
from boxdiag.estimation.joint import LIKELY
from boxdiag.estimation.posterior import Posterior
from boxdiag.estimation.rows.gross import end_of_tail
from boxdiag.estimation.rows.search import CUT

_SURE = 0.8  # the chance of skew, below which its rivals keep the posterior wide
_UNEQUAL = 0.3  # the chance of unequal variances, above which the errors may stretch
_CLEAR = 2.25  # a term's F in least squares, above which it plainly moves the edge
_WHOLE = 0.99  # of the constant's length, that the design must hold
_LONG = 1.0  # the skewness beyond which a real tail may outrun the law's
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


def with_few_bad_rows(posterior: Posterior) -> Posterior:
    """Count as good the rows that only this law, and not the data, sets apart.

    A lognormal's tail outruns the law's, and its last rows hold much of the mean. And a
    row just beyond the law's sharp edge is no trouble to least squares.
    """
    joint, chances = posterior.joint, posterior.prob_bad
    assert joint
    model = joint.model
    if abs(skewness := np.median(joint.sizes()["skew"])) > _LONG:
        errors = model.standardised(joint.states[:_STATES])[1].mean(axis=0)
        along = np.sign(skewness) * errors
        end = end_of_tail(along, along[chances <= LIKELY].max(initial=1))
        chances = np.where((along > 0) & (along <= end), 0, chances)
    good = chances <= LIKELY
    shift = np.linalg.lstsq(model.basis[good], model.resid[good])[0]
    resid = model.resid - model.basis @ shift
    is_near = np.abs(resid) <= CUT * resid[good].std()
    return replace(posterior, prob_bad=np.where(is_near, 0, chances))


def _constant(posterior: Posterior) -> Array:
    """In the basis; of unit length, if the design has a constant."""
    root_weights = posterior.base.regression.root_weights
    return posterior.base.basis.T @ root_weights / norms(root_weights)
