"""The state of many Markov chains, as arrays whose first axis runs over the chains."""

from dataclasses import dataclass

from boxdiag.core.arrays import Array
from boxdiag.estimation.rows.points import Stacked


@dataclass(frozen=True, eq=False)
class Labels(Stacked):
    """Which rows are bad; and the precision of each wild one, or else zero."""

    bad: Array
    wild: Array

    @property
    def ordinary(self) -> Array:
        """The bad rows that kappa describes."""
        return self.bad & (self.wild == 0)


@dataclass(frozen=True, eq=False)
class Conditional(Stacked):
    """The posterior given the labels, the sign and the size.

    Attributes
    ----------
    mean, root
        The coefficients' covariance is sigma^2 root root'.
    log_weight
        The log posterior of those three, with all else integrated out.
    size_sd
        About how far log size could move with the same labels.
    """

    mean: Array
    root: Array
    log_weight: Array
    size_sd: Array
