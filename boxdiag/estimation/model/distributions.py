"""The law of a good row's new error: normal, Student's or skewed.

Each is normal given a mixing variable V, and then the coefficients are conjugate.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import special

from boxdiag.core.arrays import TINY, Array
from boxdiag.estimation.model.discrepancy import Discrepancy, Switch

LOG_ROOT_2PI = 0.5 * float(np.log(2 * np.pi))
# The log of df less its lower limit: its median, its SD, and a bend in its upper half
# without which slightly heavy tails would be less probable than a skew of zero.
_LOG_DF = 0.9, 0.7, 0.15
_LOG_STEEPNESS = 0.3, 1.2  # the mean and SD of the log of the skewed law's zeta
_LEAN = 1.2  # the SD of arcsinh(the SD that V adds to the mean, over the rest)
_MOST_LEAN = 10  # that ratio's smooth limit, which keeps the law from a sharp edge
_SOME_LEAN = 0.7  # at which the law is plainly skewed
LEAST_SYMMETRIC_ZETA = 3  # which limits its kurtosis to about 4
# The largest share of rows that are stretched; by how much; and the skewness at which
# half as many are.
_STRETCHED_SHARE, _STRETCH, _VERY_SKEWED = 0.04, 4, 3
# Student's least degrees of freedom. In the default a valid tail has a kurtosis, and
# anything heavier is made of outliers, since least squares could not bear it.
_LEAST_DF, DEFAULT_LEAST_DF = 1, 4
_FARTHEST = 8  # SDs of log zeta, beyond which the density loses its digits
GRID = np.linspace(-9, 9, 601)  # of arcsinh(error), where a law is tabulated
_LEAST_TAIL = 1e-14  # that the grid's sums can show


class Student(NamedTuple):
    """Student's t, for which 1 / V is gamma. Each field is a column of states."""

    df: Array

    @classmethod
    def of(cls, x: Array, least_df: float) -> "Student":
        median, sd, bend = _LOG_DF
        return cls(
            least_df + np.exp(median + sd * x + bend * x.clip(0, _FARTHEST) ** 2)
        )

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


class LongTailed(NamedTuple):
    """The skewed law, stretched in a small share of the rows if it is very skewed.

    A lognormal's tail outruns the law's own, and its last rows hold much of its mean.
    """

    law: Skewed
    share: Array

    @classmethod
    def of(cls, law: Skewed) -> "LongTailed":
        ratio = (law.size / _VERY_SKEWED) ** 4
        return cls(law, _STRETCHED_SHARE * ratio / (1 + ratio) + TINY)

    def log_density(self, z: Array) -> Array:
        return np.logaddexp(*self._parts(z))

    def given(self, z: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        usual, stretched = self._parts(z)
        scale = np.where(stretched - usual > rng.logistic(size=z.shape), _STRETCH, 1)
        mean, sd, weight = self.law.given(z / scale, rng)
        return mean * scale, sd * scale, weight / scale**2

    @property
    def size(self) -> Array:
        """The skewness."""
        second, third = (1 + self.share * (_STRETCH**k - 1) for k in (2, 3))
        return self.law.size * third / second**1.5

    def _parts(self, z: Array) -> tuple[Array, Array]:
        usual = self.law.log_density(z) + np.log1p(-self.share)
        return usual, self.law.log_density(z / _STRETCH) + np.log(self.share / _STRETCH)


Law = Student | Skewed | LongTailed
_WIDTHS = {"tails": 1, "skew": 2}  # the number of each law's variables


class Laws(NamedTuple):
    """The states whose errors are not normal, by their law."""

    parts: list[tuple[Array, Law]]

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


def probabilities_below(law: Law) -> Array:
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
    is_default : bool
        Whether these laws decide which rows the default's least squares keeps.
    """

    shares: dict[str, float]
    is_default: bool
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

    def _law(self, name: str, x: Array) -> Law:
        if name == "tails":
            return Student.of(
                x[:, :1], DEFAULT_LEAST_DF if self.is_default else _LEAST_DF
            )
        if not self.is_default:
            return Skewed.of(x[:, -_WIDTHS[name] :])
        # It may not stand in for symmetric tails that are too heavy for Student's t.
        return LongTailed.of(Skewed.of(x[:, -_WIDTHS[name] :], LEAST_SYMMETRIC_ZETA))
