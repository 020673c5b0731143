"""Which rows of the error model's second component are outliers.

Outliers stand apart from the other rows, and are few or else far away. So the component
is a second kind of valid error if it is large and not very remote, or if it is shifted
so little as to be a shoulder. The two readings have the same likelihood, and only their
priors decide, by the component's share of the rows and its distance.

Beside skew, a shifted component is also valid if many valid errors lie beyond it. It
then only corrects the shape of the long tail, as it will in any large enough sample.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from boxdiag.core.arrays import TINY, Array, fixed_rng
from boxdiag.core.structure.ties import find_codes
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.parameters import State
from boxdiag.estimation.posterior.draws import Draws
from boxdiag.estimation.posterior.monte_carlo import systematic

# The prior probability of valid errors rises from 0 to 1 over the first pair, of shares
# of the rows. It falls back to 0 over the second, of distances in SDs.
_MODE, _SHOULDER = ((0.2, 0.3), (10, 15)), ((0.03, 0.05), (4, 4.5))
_WIDE = (0.2, 0.3), (6, 9)  # if it is scattered, so that its distance is its SD
# Over these shares, scattered rows cease to be outliers however far out they are. It is
# then the other rows that are special, as when they obey an accounting identity.
_HALF = 0.4, 0.45
# Smaller shares suffice if the other rows are not normal, with these probabilities.
_THIRD, _SURE = (0.32, 0.35), (0.9, 0.99)
# The probability that it is part of the tail rises over these numbers of its rows, and
# over these ratios of the valid errors beyond its centre to its own rows.
_TAIL_ROWS, _TAIL_RATIOS = (3, 6), (0.12, 0.25)
_REMOTE_CODE = 100  # median absolute deviations, beyond which a code is never valid
_FADED = 0.05, 0.1  # probabilities of being valid, over which a weight rises from zero
_STATES = 8  # from which to see which rows are gross errors
_TAIL_STATES = 40  # from which to measure the tail


class SecondComponent(NamedTuple):
    """How the component is read.

    Attributes
    ----------
    probability : float
        That it is valid.
    prob_mixture : float
        That it is valid, and more than a part of the tail.
    prob_outlier : (n,) array
    is_population : bool
        Whether it may be so large that its rows are valid however far out they are.
    """

    probability: float
    prob_mixture: float
    prob_outlier: Array
    is_population: bool = False

    @property
    def weights(self) -> Array:
        """Each row's probability of being valid, faded out where that is very small.

        Such a probability comes from a few draws of some quite different fit. It should
        not widen a 95% interval, but it would, as it multiplies a gross residual.
        """
        return _faded(1 - self.prob_outlier)

    def relative_errors(self, error: float) -> Array:
        """The relative error in each weight, from this error in the probabilities."""
        valid = 1 - self.prob_outlier
        step = np.minimum(error, np.minimum(valid, 1 - valid) / 2)
        change = _faded(valid + step) - _faded(valid - step)
        return change / 2 / self.weights.clip(TINY)

    @classmethod
    def of(cls, draws: Draws, prob_bad: Array) -> Self:
        """Split each row's probability of being in the second component."""
        model, states = draws.model, draws.states
        outliers = model.outliers
        is_sizeable = prob_bad.sum() > min(_SHOULDER[0][0] * model.nobs, _TAIL_ROWS[0])
        if not (outliers and outliers.is_default and is_sizeable):
            return cls(0.0, 0.0, prob_bad)
        x, on = model.variables(outliers, states)
        some = np.flatnonzero(on.any(axis=1))
        states, on, x = states[some], on[some], x[some]
        component = outliers.given(x, on)
        direction, is_far = outliers.kind_of(on)
        # Neither codes, nor leverage points with a share of their own, make it valid.
        is_code = find_codes(model.pilot.base.regression.response, _REMOTE_CODE)
        near, either = prob_bad[~outliers.far & ~is_code], prob_bad[~is_code]
        count = np.where(is_far, near.sum(), either.sum())
        share = np.where(is_far, near.mean(), either.mean())
        distance = component.kappa[:, 0]
        mode, shoulder, wide = (
            np.interp(share, shares, [0, 1]) * np.interp(distance, distances, [1, 0])
            for shares, distances in (_MODE, _SHOULDER, _WIDE)
        )
        valid = np.where(direction, np.maximum(mode, shoulder), wide)
        non_normal = np.mean(states.on @ np.isin(model.departures, ["skew", "tails"]))
        population = np.maximum(
            np.interp(share, _HALF, [0, 1]),
            np.interp(share, _THIRD, [0, 1]) * np.interp(non_normal, _SURE, [0, 1]),
        )
        population *= direction == 0
        prob_mixture = float(np.maximum(valid, population).mean())
        is_skewed = states.on @ (model.departures == "skew")
        if (may_be_tail := is_skewed & (direction != 0)).any():
            in_tail = np.interp(count, _TAIL_ROWS, [0, 1])
            in_tail *= _prob_in_tail(model, states[may_be_tail])
            valid = np.maximum(valid, may_be_tail * in_tail)
        counted = np.maximum(valid, population)
        if not (probability := float(counted.mean())):
            return cls(0.0, 0.0, prob_bad)
        # A row may be a gross error in just those states where the component is valid.
        few = systematic(counted, _STATES, fixed_rng())
        errors = model.standardised(states[few])[0].errors
        is_ordinary = 1 - outliers.given(x[few], on[few]).prob_gross(errors)
        # Gross errors and leverage points stay outliers, except in a population.
        is_ordinary *= 1 - np.outer(is_far[few], outliers.far)
        shares = np.maximum(valid[few, None] * is_ordinary, population[few, None])
        kept = probability * np.mean(shares / counted[few, None], axis=0)
        prob_outlier = prob_bad * (1 - kept * ~is_code).clip(0)
        return cls(probability, prob_mixture, prob_outlier, bool(population.any()))


def _prob_in_tail(model: ErrorModel, states: State) -> float:
    """The probability that a shifted component lies within the valid errors' tail."""
    assert model.outliers
    states = states[:: 1 + len(states) // _TAIL_STATES]
    component = model.outliers.given(*model.variables(model.outliers, states))
    scores = model.valid_errors(states).normal_scores(component.shift)
    ratios = special.ndtr(-np.abs(scores)) / component.share
    return float(np.interp(ratios, _TAIL_RATIOS, [0, 1]).mean())


def _faded(valid: Array) -> Array:
    return valid * np.interp(valid, _FADED, [0, 1]) ** 2
