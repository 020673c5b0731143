"""What a skewed law of the errors cannot be trusted with."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from boxdiag.core.arrays import norms
from boxdiag.estimation.joint import LIKELY
from boxdiag.estimation.posterior import Posterior

_UNEQUAL = 0.3  # the chance of unequal variances, above which the errors may stretch
_CLEAR = 2.25  # a term's F in least squares, above which it plainly moves the edge
_LONG = 1.0  # the skewness beyond which a real tail may outrun the law's
_GAP = 2.5  # the ratio of an error to the next smaller, at which a tail ends
_STATES = 4  # over which the rows' errors are averaged


def may_miss_the_mean(posterior: Posterior) -> bool:
    """A skewed law reads the slopes from the errors' sharp edge.

    Those are the mean's slopes if the whole law shifts, but not if it stretches, as
    costs do. So the variance must be equal, and the edge must move with every term.
    """
    assert posterior.joint
    joint, pilot, base = posterior.joint, posterior.joint.model.pilot, posterior.base
    if joint.chance("skew") <= LIKELY or joint.chance("boxcox") > LIKELY:
        return False
    if joint.chance("variance") > _UNEQUAL:
        return True
    constant = base.basis.T @ pilot.rows.root_weights / norms(pilot.rows.root_weights)
    fit = (pilot.origin + pilot.unit * joint.mean) / posterior.sigma
    fit -= constant * (constant @ fit)
    varies = base.regression.varies
    terms = [x.columns for x in base.regression.terms if varies[x.columns].any()]
    axes = [linalg.orth(base.to_params[columns].T) for columns in terms]
    statistics = [np.mean((fit @ own) ** 2) for own in axes if own.size]
    return bool(min(statistics, default=0) < _CLEAR)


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
