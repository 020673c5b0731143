"""A single series' absorbed effects, fitted by GLS as its dummies would be."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from boxdiag.core.arrays import Array, matrix_power
from boxdiag.estimation.exact.grid.conditional import NodePosterior
from boxdiag.estimation.posterior.monte_carlo import antithetic


class GLSEffects(NamedTuple):
    """Their normal distribution given the coefficients, in the effects' own basis.

    They are measured from the effects that least squares would fit.

    Attributes
    ----------
    fits : (effects, rank + 1) array
        What they fit of each column of the basis and, last, of the response.
    cov : (effects, effects) array
    """

    fits: Array
    cov: Array

    @classmethod
    def averaged(
        cls,
        conditionals: Iterable[tuple[Array, Array]],
        nodes: list[NodePosterior],
        weights: Array,
    ) -> Self:
        """Average over the autoregression, given each node's ``effects_at``."""
        fits, means, within = [], [], np.zeros(1)
        for (fit, root), node, weight in zip(conditionals, nodes, weights, strict=True):
            fits.append(fit)
            means.append(fit @ np.r_[-node.weights @ node.shifts, 1])
            within = within + weight * (node.weights @ node.sigmas**2) * root @ root.T
        gaps = means - weights @ means
        return cls(np.tensordot(weights, fits, 1), within + gaps.T * weights @ gaps)

    def draw(self, coefficients: Array, rng: np.random.Generator) -> Array:
        """Draw them for each row of coefficients, which come in antithetic pairs."""
        noise = antithetic(rng.standard_normal((len(coefficients) // 2, len(self.cov))))
        means = self.fits[:, -1] - coefficients @ self.fits[:, :-1].T
        return means + noise @ matrix_power(self.cov, 0.5)
