"""Which rows of the error model's second component are outliers.

Outliers are few, or else far away. A large share of rows that lie together, at a
modest distance from the rest, is a second mode of valid errors. The two readings have
the same likelihood, so only their priors decide, by the share and the distance.
"""

from typing import NamedTuple, Self

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.estimation.joint import Joint
from boxdiag.estimation.rows.bad import BadRows

# The prior probability of a second mode rises from 0 to 1 over these shares of the
# rows, and falls back to 0 over these distances, in SDs.
_SHARES, _DISTANCES = (0.2, 0.3), (10, 15)
_STATES = 16


class SecondMode(NamedTuple):
    """The probability that there is one, and each row's of being an outlier."""

    probability: float
    prob_outlier: Array

    @classmethod
    def of(cls, joint: Joint, prob_bad: Array) -> Self:
        """From each row's probability of being in the second component."""
        model, states = joint.model, joint.states[:_STATES]
        of_share, bad = np.interp(prob_bad.mean(), _SHARES, [0, 1]), model.find(BadRows)
        if not (of_share and bad and bad.is_default):
            return cls(0.0, prob_bad)
        x, on = model.own(bad, states)
        states, on, x = (each[on.any(axis=1)] for each in (states, on, x))
        law, data = bad.law(x, on), model.data(states)
        is_near_shift = on @ [bool(kind.rival) for kind in bad.kinds]
        distances = np.abs(law.shift[:, 0])
        valid = of_share * is_near_shift * np.interp(distances, _DISTANCES, [1, 0])
        in_mode = 1 - law.prob_wild(data.resid * np.exp(-data.log_sd))
        kept = valid @ in_mode / len(valid)
        return cls(float(valid.mean()), prob_bad * (1 - kept).clip(0))
