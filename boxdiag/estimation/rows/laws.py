"""The law of a good row's new error: normal, Student's or skewed.

Each is normal given a mixing variable V, and then the coefficients are conjugate.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array
from boxdiag.estimation.discrepancies.base import Discrepancy, Switch

LOG_ROOT_2PI = 0.5 * float(np.log(2 * np.pi))
_LOG_DF = 1.0, 1.0  # the mean and SD of the log of df less its lower limit
_LOG_STEEPNESS = 0.3, 1.2  # the same for the skewed law's zeta
_LEAN = 1.2  # the SD of arcsinh(the SD that V adds to the mean, over the rest)
_MOST_LEAN = 10  # that ratio's smooth limit, which keeps the law from a sharp edge
_SOME_LEAN = 0.2  # at which the law is plainly skewed
_LEAST_SYMMETRIC_ZETA = 0.3  # which limits its kurtosis to about 8
_FARTHEST = 8  # SDs of log zeta, beyond which the density loses its digits
GRID = np.linspace(-9, 9, 601)  # of arcsinh(error), where a law is tabulated
_LEAST_TAIL = 1e-14  # that the grid's sums can show


class Student(NamedTuple):
    """Student's t, for which 1 / V is gamma. Each field is a column of states."""

    df: Array

    @classmethod
    def of(cls, x: Array, least_df: float) -> "Student":
        return cls(least_df + np.exp(_LOG_DF[0] + _LOG_DF[1] * x))

    def log_density(self, z: Array) -> Array:
        df = self.df
        constant = -special.betaln(0.5, df / 2) - np.log(df) / 2
        return constant - (df + 1) / 2 * np.log(1 + z * z / df)

    def given(self, z: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Draw V. Return each error's mean and SD then, and its relative weight."""
        precision = 2 * rng.standard_gamma((self.df + 1) / 2, z.shape)
        squares = self.df + z * z
        return np.zeros(z.shape), np.sqrt(squares / precision), self.df / squares

    @property
    def size(self) -> Array:
        return self.df


class Skewed(NamedTuple):
    """A generalised hyperbolic law of index zero, with mean 0 and variance 1.

    The error is ``scale * (w - lean * E[V])``, where ``w = lean V + sqrt(V) normal``
    and log V has a density in proportion to exp(-zeta cosh(log V)). With
    ``a^2 = zeta + lean^2`` and ``q^2 = zeta + w^2``, w has the density::

        exp(lean w - a q) / (2 K0(zeta) q)

    Its tails can be as heavy as a lognormal's, and V given w is inverse Gaussian.
    """

    zeta: Array
    lean: Array
    scale: Array
    mean: Array  # of V

    @classmethod
    def of(cls, x: Array, least_zeta: float = 0) -> "Skewed":
        """`least_zeta` limits the tails of a law that does not lean."""
        lean = _MOST_LEAN * np.tanh(np.sinh(_LEAN * x[:, 1:]) / _MOST_LEAN)
        zeta = np.exp(
            _LOG_STEEPNESS[0] + _LOG_STEEPNESS[1] * x[:, :1].clip(-_FARTHEST, _FARTHEST)
        )
        zeta += least_zeta * np.exp(-((lean / _SOME_LEAN) ** 2))
        mean = special.k1e(zeta) / special.k0e(zeta)
        variance = 1 + 2 * mean / zeta - mean**2
        lean *= np.sqrt(mean / variance)
        return cls(zeta, lean, (mean + lean**2 * variance) ** -0.5, mean)

    def log_density(self, z: Array) -> Array:
        w, a, q = self._parts(z)
        constant = self.zeta - np.log(2 * special.k0e(self.zeta) * self.scale)
        return constant + self.lean * w - a * q - np.log(q)

    def given(self, z: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        _, a, q = self._parts(z)
        v = q / a * rng.wald(1, a * q)
        weight = (a / q + q**-2) / (a / np.sqrt(self.zeta) + 1 / self.zeta)
        return self.scale * self.lean * (v - self.mean), self.scale * np.sqrt(v), weight

    @property
    def size(self) -> Array:
        """The skewness."""
        second = 1 + 2 * self.mean / self.zeta
        third = self.mean + 4 * second / self.zeta
        central = third - 3 * self.mean * second + 2 * self.mean**3
        moment = self.lean**3 * central + 3 * self.lean * (second - self.mean**2)
        return moment * self.scale**3

    def _parts(self, z: Array) -> tuple[Array, Array, Array]:
        w = z / self.scale + self.lean * self.mean
        return w, np.sqrt(self.zeta + self.lean**2), np.sqrt(self.zeta + w * w)


_WIDTHS = {"tails": 1, "skew": 2}  # the number of each law's variables


class Laws(NamedTuple):
    """The states whose errors are not normal, by their law."""

    parts: list[tuple[Array, Student | Skewed]]

    def log_density(self, z: Array) -> Array:
        if len(self.parts) == 1 and len(self.parts[0][0]) == len(z):
            return self.parts[0][1].log_density(z)
        logs = -0.5 * z * z - LOG_ROOT_2PI
        for states, law in self.parts:
            logs[states] = law.log_density(z[states])
        return logs

    def given(self, z: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        mean, sd, weight = np.zeros(z.shape), np.ones(z.shape), np.ones(z.shape)
        for states, law in self.parts:
            mean[states], sd[states], weight[states] = law.given(z[states], rng)
        return mean, sd, weight

    def quantiles(self, chances: Array) -> Array:
        """For a row of chances in each state, by summing its density."""
        quantiles = special.ndtri(chances)
        for states, law in self.parts:
            pairs = zip(chances[states], probabilities_below(law), strict=True)
            quantiles[states] = np.sinh([np.interp(*pair, GRID) for pair in pairs])
        return quantiles

    def normal_scores(self, z: Array) -> Array:
        """The standard normal values that have as much chance below them."""
        scores = z.copy()
        for states, law in self.parts:
            pairs = zip(np.arcsinh(z[states]), probabilities_below(law), strict=True)
            below = np.array([np.interp(x, GRID, own) for x, own in pairs])
            scores[states] = special.ndtri(below.clip(_LEAST_TAIL, 1 - _LEAST_TAIL))
        return scores


def probabilities_below(law: Student | Skewed) -> Array:
    """At each point of the grid, in each state."""
    logs = law.log_density(np.sinh(GRID)) + np.log(np.cosh(GRID))
    masses = special.softmax(logs, axis=1)
    return np.cumsum(masses, axis=1) - masses / 2


@dataclass(frozen=True, eq=False)
class Shape(Discrepancy):
    """Heavy tails or skew. They are rivals, since the skewed law has its own tails.

    Attributes
    ----------
    shares : dict
        Each law's part of `chance`, by its fault's name.
    least_df : float
        The lower limit on Student's degrees of freedom.
    """

    shares: dict[str, float]
    least_df: float
    is_nested: ClassVar = False

    @property
    def switches(self) -> list[Switch]:
        return [Switch(name, width=_WIDTHS[name]) for name in self.shares]

    def log_prior(self, on: Array) -> Array:
        return self._one_of(on, np.array([*self.shares.values()]))

    def laws(self, x: Array, on: Array) -> Laws:
        states = zip(self.shares, map(np.flatnonzero, on.T), strict=True)
        return Laws([(i, self._law(name, x[i])) for name, i in states if len(i)])

    def sizes(self, x: Array, on: Array, sigma: Array) -> dict[str, Array]:
        return {name: self._law(name, x).size[:, 0] for name in self.shares}

    def _law(self, name: str, x: Array) -> Student | Skewed:
        if name == "tails":
            return Student.of(x[:, :1], self.least_df)
        # Beside Student's t, it may not stand in for tails that are merely heavy.
        least_zeta = _LEAST_SYMMETRIC_ZETA * ("tails" in self.shares)
        return Skewed.of(x[:, -_WIDTHS[name] :], least_zeta)
