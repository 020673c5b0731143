"""What every engine returns."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array, matrix_power
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.quadrature import Parameter
from boxdiag.estimation.posterior.draws import Joint
from boxdiag.estimation.posterior.estimates import Estimates
from boxdiag.estimation.posterior.mixture import Members
from boxdiag.estimation.posterior.monte_carlo import MonteCarloError


@dataclass(frozen=True, eq=False)
class Posterior:
    """The posterior of a regression that allows for discrepancies.

    Attributes
    ----------
    estimates : Estimates
        The coefficients' mean, covariance and marginals, from all the engine's work.
    parameters : dict of Parameter
        Likewise the marginals of the discrepancies' parameters, with the keys of
        `members.values`. One that is held fixed may be absent.
    members : Members
        A few hundred draws of the joint posterior, for whatever else is asked of it.
    prob_bad, weights : (n,) arrays
        Each row's chance of being bad, and its expected weight.
    log_bayes_factor : float
        Against the model as fitted; NaN if a prior is improper or it was not found.
    error : MonteCarloError
    method : {"exact", "least squares", "quadrature", "large-sample", "sampled"}
    joint : Joint or None
        A composed model's own draws, which stand in for `parameters` and for the
        members' `values`.
    detail : str
        Of the method, such as the number of draws.
    """

    estimates: Estimates
    parameters: dict[str, Parameter]
    members: Members
    prob_bad: Array
    weights: Array
    log_bayes_factor: float
    error: MonteCarloError
    method: str
    joint: Joint | None = None
    detail: str = ""

    @property
    def label(self) -> str:
        """The method, for a table's header."""
        return f"{self.method}, {self.detail}" if self.detail else self.method

    @property
    def base(self) -> Conjugate:
        """The fit with no discrepancy."""
        return self.estimates.scale.fit

    @property
    def n_bad(self) -> float:
        """The expected number of bad rows."""
        return float(self.prob_bad.sum())

    @property
    def mcse(self) -> pd.Series:
        """The Monte Carlo error of each coefficient's mean."""
        return self.estimates.scale.widths(self.error.means)

    @property
    def sigma(self) -> float:
        """The estimate of a good row's SD, in the data's units."""
        precision = self.members.weights @ self.members.sigmas**-2.0
        return float(precision**-0.5 * self.estimates.scale.unit)

    def moved(self, mean: Array, cov: Array) -> Self:
        """With this mean and covariance, by a linear map of the coefficients."""
        own, members, loadings = self.estimates, self.members, self.base.loadings
        root, inverse = matrix_power(own.cov, 0.5), matrix_power(own.cov, -0.5)
        stretch = root @ matrix_power(inverse @ cov @ inverse, 0.5) @ inverse
        new, old = (np.vecdot(loadings @ x, loadings)[:, None] for x in (cov, own.cov))
        marginals = replace(
            own.marginals,
            means=own.marginals.means * np.sqrt(new / old),
            variances=own.marginals.variances * new / old,
        )
        return replace(
            self,
            estimates=replace(own, mean=mean, cov=cov, marginals=marginals),
            members=replace(
                members,
                shifts=members.shifts @ stretch.T,
                roots=stretch @ members.roots,
            ),
            joint=self.joint and self.joint.moved(mean, stretch),
        )

    def sample(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw the coefficients and sigma, in the data's units."""
        member, shifts = self.members.draw(size, rng)
        unit, mean = self.estimates.scale.unit, self.estimates.params.to_numpy()
        draws = mean + shifts @ (self.base.to_params * unit).T
        return draws, self.members.sigmas[member] * unit
