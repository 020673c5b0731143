"""From a request to the posterior of its model, with intervals that hold."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from boxdiag.core.arrays import wider
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.estimation import choose
from boxdiag.estimation.jackknife import Sandwich, rescaled
from boxdiag.estimation.model.compose import Request, compose
from boxdiag.estimation.model.imputation import Latent
from boxdiag.estimation.posterior.bimodality import two_parts
from boxdiag.estimation.posterior.draws import Joint
from boxdiag.estimation.posterior.posterior import Posterior
from boxdiag.estimation.projection.second_component import SecondComponent
from boxdiag.wording import Note


@dataclass(frozen=True, eq=False)
class Elaborated:
    """The posterior of the model that a request asks for.

    Attributes
    ----------
    reasons : dict
        For each fault that was left out.
    latent : Latent or None
        The completed response, if some values are tied.
    """

    request: Request
    posterior: Posterior
    reasons: dict[str, Note]
    latent: Latent | None

    @classmethod
    def of(cls, base: Conjugate, request: Request, seed: int) -> Self:
        model, reasons, latent = compose(base, request)
        posterior = choose.composed(model, seed)
        # The default does not report these estimates, and so warns of its own error.
        if posterior.method == "sampled" and not request.is_default:
            posterior.error.warn_if_poor()
        if latent:
            posterior = rescaled(posterior, latent.variance_ratio(base.basis))
        return cls(request, posterior, reasons, latent)

    @property
    def joint(self) -> Joint:
        assert self.posterior.joint
        return self.posterior.joint

    @property
    def is_discrete(self) -> bool:
        """Whether the model is of a latent response, far from the recorded one."""
        return bool(self.latent and self.latent.ties.is_discrete)

    @cached_property
    def second_component(self) -> SecondComponent:
        return SecondComponent.of(self.joint, self.posterior.prob_bad)

    @cached_property
    def widened(self) -> Posterior:
        """To the fit's robust errors, and wherever the model plainly fails."""
        posterior, request = self.posterior, self.request
        # Between two fits, the mean's influences say nothing about either.
        is_guarded = request.is_open and not two_parts(posterior.members)
        if not (request.dependence or is_guarded):
            return posterior
        sandwich, ratio = Sandwich(posterior), np.eye(posterior.base.rank)
        if is_guarded:
            ratio = sandwich.beyond_chance(None)
        if is_guarded and request.groups is not None:
            groups = pd.factorize(request.groups[posterior.base.regression.used])[0]
            ratio = wider(ratio, sandwich.beyond_chance(groups))
        if request.dependence:
            ratio = wider(ratio, sandwich.allowing_for(request.dependence))
        return rescaled(posterior, ratio)
