"""From a request to the posterior of its model, with sandwich-corrected intervals."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array, max_covariance
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.linalg.subsample import subsample
from boxdiag.core.validation import Refusal
from boxdiag.estimation import choose
from boxdiag.estimation.jackknife import jackknife
from boxdiag.estimation.model.constraints import indispensable_rows
from boxdiag.estimation.model.imputation import Imputation
from boxdiag.estimation.model.request import Request
from boxdiag.estimation.posterior.bimodality import split_modes
from boxdiag.estimation.posterior.draws import LIKELY, Draws
from boxdiag.estimation.posterior.posterior import Posterior
from boxdiag.estimation.projection.second_component import SecondComponent
from boxdiag.wording import Note

_FEWEST_DF = 10  # in a second component, for it to be searched for outliers
_SURE = 0.95  # an outlier probability, at which a row has no weight
_JOINED_ROWS = 5  # for each coefficient, that are fitted beside a second component


@dataclass(frozen=True, eq=False)
class FittedModel:
    """The posterior of the model that a request asks for.

    Attributes
    ----------
    reasons : dict
        For each departure that was left out.
    imputation : Imputation or None
        The imputed response, if some values are tied.
    screened : dict
        The probability of each departure that was too unlikely to be fitted.
    """

    request: Request
    seed: int
    posterior: Posterior
    reasons: dict[str, Note]
    imputation: Imputation | None
    screened: dict[str, float]

    @classmethod
    def of(cls, base: Conjugate, request: Request, seed: int) -> Self:
        (_, reasons, imputation, screened), posterior = choose.fit(base, request, seed)
        # The default does not report these estimates, and so warns of its own error.
        if posterior.method == "sampled" and not request.is_default:
            posterior.warn_if_poor()
        if imputation:
            posterior = posterior.rescaled(imputation.variance_ratio(base.basis))
        return cls(request, seed, posterior, reasons, imputation, screened)

    @property
    def draws(self) -> Draws:
        return self.posterior.draws

    @property
    def is_discrete(self) -> bool:
        """Whether the model is of a latent response, far from the recorded one."""
        return bool(self.imputation and self.imputation.ties.is_discrete)

    @cached_property
    def second_component(self) -> SecondComponent:
        """Which of the model's outliers the default leaves out."""
        # Only MCMC keeps to the constraint that a level needs some valid rows.
        base, prob_bad = self.posterior.base, self.posterior.prob_bad
        prob_bad = prob_bad * ~indispensable_rows(base, prob_bad > _SURE)
        second = SecondComponent.of(self.draws, prob_bad)
        rows = (prob_bad > LIKELY) & (second.prob_outlier < prob_bad)
        if not (second.is_population and rows.any()):
            return second
        # A population may have outliers of its own, if it has enough rows to show them.
        # A few other rows join it, or one that is alone in its level would fit exactly.
        regression, joined = base.regression, rows.copy()
        joined[subsample(regression, _JOINED_ROWS * regression.leverage)] = True
        own = np.zeros_like(second.prob_outlier)
        if not joined.all():
            with suppress(Refusal):
                own[joined] = self._among(joined).second_component.prob_outlier
        return second._replace(prob_outlier=np.maximum(second.prob_outlier, own * rows))

    def _among(self, rows: Array) -> Self:
        """Fit the same error model to the marked rows, with a flat prior."""
        regression = self.draws.model.pilot.base.regression
        regression = regression.without(np.flatnonzero(~rows))
        regression.require_df(_FEWEST_DF, "A search for outliers")
        request = replace(self.request, trusted=None, needs_estimates=False)
        return self.of(Conjugate.of(regression), request, self.seed)

    @cached_property
    def widened(self) -> Posterior:
        """The posterior, widened for robust errors and wherever the model fails."""
        posterior, request = self.posterior, self.request
        # Between two fits, the mean's influences say nothing about either.
        may_widen = request.is_open and not split_modes(posterior.mixture)
        if not (request.dependence or may_widen):
            return posterior
        sandwich, ratio = jackknife(posterior), np.eye(posterior.base.rank)
        if may_widen:
            ratio = sandwich.shrunk(None)
        for column in request.groupings.values() if may_widen else ():
            groups = pd.factorize(column[posterior.base.regression.used])[0]
            ratio = max_covariance(ratio, sandwich.shrunk(groups))
        if dependence := request.dependence:
            ratio = max_covariance(ratio, sandwich.with_t_intervals(dependence))
        return posterior.rescaled(ratio)
