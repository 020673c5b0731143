"""The regression at each Box-Cox power of the response."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from boxdiag.core.arrays import Array, norms
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.quadrature import Parameter
from boxdiag.core.validation import number
from boxdiag.estimation.exact.grid.conditional import NodePosterior
from boxdiag.estimation.model.transform import BoxCox
from boxdiag.estimation.posterior.estimates import Scale

_LARGEST_LENGTH = 1e90  # whose square can still be integrated over sigma
_ROUNDING = 1e-15  # of the fit, as a floor on the residuals
_MOST_RATIO = 1e7  # of a row that decides its own fit to the rest, lest it swamp them
_STEP = 0.1  # between nodes, in SDs


class Transformation:
    """The response is g + g ((y / g)^lambda - 1) / lambda, for its geometric mean g.

    That is y itself at lambda = 1, and has y's value and slope at g for every lambda.
    If the fit is of log y, it is log g + ((y / g)^lambda - 1) / lambda, which is log y
    at lambda = 0.
    """

    name: ClassVar = "lambda"

    def __init__(self, fit: Conjugate, transform: BoxCox) -> None:
        self._powers, self.variable = transform.powers, transform.standard
        self.null = transform.powers.null
        self.scale = Scale(fit, fit.origin, fit.radius)

    def valid(self, value: object) -> float:
        return number("lambda", value, -1e6, 1e6, "Give a power, such as 0 or 0.5.")

    def at(self, value: float) -> NodePosterior:
        fit, powers = self.scale.fit, self._powers
        alone = fit.one_minus_leverage == 0
        z = fit.from_origin(powers.centre) / fit.radius
        units = fit.regression.root_weights * (powers.slope / fit.radius)
        change = powers.at(value) * units
        most = _MOST_RATIO * np.abs(change[~alone]).max(initial=0)
        z += np.where(alone, change.clip(-most, most), change)
        if absorbed := fit.regression.absorbed:
            z = absorbed.residuals_of(z)
        shift = z @ fit.basis
        prior_resid = -fit.prior_basis @ shift
        resid = np.r_[z - fit.basis @ shift, prior_resid, _ROUNDING * shift]
        ssr = min(float(norms(resid)), _LARGEST_LENGTH) ** 2
        return NodePosterior.of(fit, 0.0, shift, np.eye(fit.rank), ssr, prior_resid)

    @cached_property
    def posterior(self) -> Parameter:
        return self._powers.posterior(lambda power: self.at(power).log_weight, _STEP)

    def lost(self) -> Array:
        return np.empty((len(self.scale.origin), 0))
