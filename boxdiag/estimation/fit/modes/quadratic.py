"""The quadratic approximation at a mode, and each submodel's normal posterior.

A nested discrepancy is absent at one value of its variables. So one quadratic serves
every choice of those indicators: the variables that are off are held at that value.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from boxdiag.core.arrays import Array, covariance_root
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.parameters import State

_BEAM, _MOST_PASSES = 4, 30  # in the search for likely indicators


class Normal(NamedTuple):
    """Normal distributions of `theta`, one a row.

    Attributes
    ----------
    log_det : (k,) array
        Half the log determinant of the precision of all but the coefficients.
    increase : (k,) array
        The log posterior at the mean, less that at the quadratic's centre.
    """

    mean: Array
    log_det: Array
    increase: Array


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The log posterior's value, gradient and precision at one state.

    The last two count the prior of every variable, whether it is on or off. Unless it
    `is_exact`, the precision is only the scores' outer product.
    """

    model: ErrorModel
    centre: State
    log_posterior: float
    gradient: Array
    precision: Array
    is_exact: bool = False

    @cached_property
    def root(self) -> Array:
        """An upper triangular root of the coefficients' covariance, given all else."""
        rank = self.model.rank
        return covariance_root(self.precision[:rank, :rank])

    @cached_property
    def slopes(self) -> Array:
        """The regression of the coefficients on all other parameters."""
        rank = self.model.rank
        return -self.root @ (self.root.T @ self.precision[:rank, rank:])

    @cached_property
    def marginal_precision(self) -> Array:
        """The other parameters' precision, with the coefficients integrated out."""
        rank = self.model.rank
        return self.precision[rank:, rank:] + self.precision[rank:, :rank] @ self.slopes

    @property
    def log_volume(self) -> float:
        """Half the log determinant of the coefficients' conditional covariance."""
        return float(np.log(np.diag(self.root)).sum())

    @cached_property
    def log_mass(self) -> float:
        """The centre's `log_evidence`, without the predicted increase."""
        on = self.centre.on
        logs = self.log_posterior - self.normal(on).log_det + self.model.log_prob(on)
        return float(logs[0]) + self.log_volume

    @property
    def predicted_increase(self) -> float:
        """The increase from the centre to the maximum, with the same indicators."""
        return float(self.normal(self.centre.on).increase[0])

    def normal(self, on: Array) -> Normal:
        """The posterior under each row of indicators."""
        model, rank, precision = self.model, self.model.rank, self.marginal_precision
        centre, beta_gradient = self.centre.theta[0], self.gradient[:rank]
        gradient = self.gradient[rank:] + beta_gradient @ self.slopes
        free = model.free(on)[:, rank:]
        steps = ~free * (model.null - centre)[rank:]
        restricted = restrict(precision, free)
        pull = free * (gradient - steps @ precision)
        steps += np.linalg.solve(restricted, pull[..., None])[..., 0]
        increase = steps @ gradient - np.vecdot(steps @ precision, steps) / 2
        increase += np.sum((beta_gradient @ self.root) ** 2) / 2
        increase += self._log_null_prior(self.centre.on) - self._log_null_prior(on)
        shifts = self.root @ (beta_gradient @ self.root) + steps @ self.slopes.T
        mean = np.where(model.free(on), centre + np.hstack([shifts, steps]), model.null)
        return Normal(mean, np.linalg.slogdet(restricted)[1] / 2, increase)

    def spread(self, on: Array) -> Array:
        """An upper triangular root of `theta`'s covariance, for each row of indicators.

        It is the identity in the variables that are not free.
        """
        rank, size = self.model.rank, len(self.precision)
        free, spread = self.model.free(on)[:, rank:], np.zeros((len(on), size, size))
        others = covariance_root(restrict(self.marginal_precision, free))
        spread[:, :rank, :rank] = self.root
        spread[:, rank:, rank:] = others
        spread[:, :rank, rank:] = self.slopes @ others * free[:, None]
        return spread

    def log_evidence(self, on: Array) -> Array:
        """Laplace's approximation to each submodel's log posterior probability."""
        normal = self.normal(on)
        logs = self.log_posterior + normal.increase - normal.log_det + self.log_volume
        return logs + self.model.log_prob(on)

    def likely_models(self, most: int) -> Array:
        """List the likeliest submodels' indicators, in order, by a beam search."""
        flips = np.eye(len(self.model.indicators), dtype=bool)[self.model.is_nested]
        found, logs = self.centre.on, self.log_evidence(self.centre.on)
        seen, expanded = {found.tobytes()}, set[int]()
        for _ in range(_MOST_PASSES):
            best = np.argsort(-logs, kind="stable")[: min(most, _BEAM)]
            if not (parents := [i for i in best if i not in expanded]):
                break
            expanded.update(parents)
            near = [found[i] ^ flip for i in parents for flip in flips]
            new = {on.tobytes(): on for on in near if on.tobytes() not in seen}
            seen.update(new)
            if new:
                found = np.vstack([found, *new.values()])
                logs = np.r_[logs, self.log_evidence(found[len(logs) :])]
        best = np.argsort(-logs, kind="stable")[:most]
        return found[best[np.isfinite(logs[best])]]

    def _log_null_prior(self, on: Array) -> Array:
        """The log prior that the quadratic includes for the variables that are off."""
        off = (~self.model.free(on) * self.model.null)[:, self.model.rank + 1 :]
        return -np.vecdot(off, off) / 2


def restrict(precision: Array, free: Array) -> Array:
    """For each row of `free`, the precision with the identity in the other places."""
    both = free[:, :, None] & free[:, None, :]
    return np.where(both, precision, np.eye(free.shape[1]))
