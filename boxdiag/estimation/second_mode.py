"""Which rows of the error model's second component are outliers.

Outliers stand apart from the other rows, and are few or else far away. So a shifted
component is a second mode of valid errors if it is large and at a modest distance, or
if it is so near as to be a shoulder. The two readings have the same likelihood, and
only their priors decide, by the share and the distance.
"""

from typing import NamedTuple, Self

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.estimation.joint import Joint
from boxdiag.estimation.rows.bad import BadRows

# The prior probability of valid errors rises from 0 to 1 over the first pair, of shares
# of the rows. It falls back to 0 over the second, of distances in SDs.
_MODE, _SHOULDER = ((0.2, 0.3), (10, 15)), ((0.03, 0.05), (4, 4.5))
_STATES = 32  # of those that have the component


class SecondMode(NamedTuple):
    """The probability that there is one, and each row's of being an outlier."""

    probability: float
    prob_outlier: Array

    @classmethod
    def of(cls, joint: Joint, prob_bad: Array) -> Self:
        """From each row's probability of being in the second component."""
        model, states = joint.model, joint.states
        share, bad = prob_bad.mean(), model.find(BadRows)
        if not (bad and bad.is_default and share > _SHOULDER[0][0]):
            return cls(0.0, prob_bad)
        x, on = model.own(bad, states)
        some = np.flatnonzero(on.any(axis=1))[:_STATES]
        states, on, x = states[some], on[some], x[some]
        law, data = bad.law(x, on), model.data(states)
        is_near_shift = on @ [bool(kind.rival) for kind in bad.kinds]
        priors = [
            np.interp(share, shares, [0, 1])
            * np.interp(np.abs(law.shift[:, 0]), distances, [1, 0])
            for shares, distances in (_MODE, _SHOULDER)
        ]
        valid = is_near_shift * np.max(priors, axis=0)
        in_mode = 1 - law.prob_wild(data.resid * np.exp(-data.log_sd))
        kept = valid @ in_mode / len(valid)
        return cls(float(valid.mean()), prob_bad * (1 - kept).clip(0))
