"""From a request to the posterior of its model, with sandwich-corrected intervals."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array, max_covariance
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.validation import NotApplicable
from boxdiag.estimation import choose
from boxdiag.estimation.jackknife import jackknife
from boxdiag.estimation.model.departures import DEPARTURES
from boxdiag.estimation.model.imputation import Imputation
from boxdiag.estimation.model.request import Request
from boxdiag.estimation.posterior.bimodality import split_modes
from boxdiag.estimation.posterior.draws import Draws
from boxdiag.estimation.posterior.posterior import Posterior
from boxdiag.estimation.projection.second_component import SecondComponent
from boxdiag.wording import Note

_FEWEST_DF = 10  # among the positive responses, from which to learn a power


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

    base: Conjugate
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
        if posterior.method == "sampled" and request.needs_estimates:
            posterior.warn_if_poor()
        if imputation:
            posterior = posterior.rescaled(imputation.variance_ratio(base.basis))
        return cls(base, request, seed, posterior, reasons, imputation, screened)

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
        second = SecondComponent.of(self.draws, self.posterior.prob_bad)
        response = self.base.regression.response
        if not (weight := second.prob_wrong_scale(self.draws, response)):
            return second
        try:
            powered = self._with_power(is_positive := response > 0)
        except NotApplicable:
            return second
        prob_bad = second.prob_outlier.copy()
        prob_bad[is_positive] = powered.posterior.prob_bad
        return second.after_power(prob_bad, weight * powered.draws.prob("boxcox"))

    def _with_power(self, is_positive: Array) -> Self:
        """Fit the positive responses, with a Box-Cox power for skew and tails."""
        # Skew on top of a power could absorb even responses that are ten times too big.
        probs = {"boxcox": DEPARTURES["boxcox"].prior, "skew": 0.0, "tails": 0.0}
        trusted = self.request.trusted
        request = replace(
            self.request,
            probs=self.request.probs | probs,
            trusted=None if trusted is None else trusted[is_positive],
            needs_estimates=False,
        )
        positive = self.base.regression.without(np.flatnonzero(~is_positive))
        positive.require_df(_FEWEST_DF, "A Box-Cox power")
        return self.of(Conjugate.of(positive), request, self.seed)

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
