"""The choice of engine. Nothing else imports one."""

from boxdiag.core.conjugate import Conjugate
from boxdiag.core.validation import warn
from boxdiag.estimation.engines import laplace, signs
from boxdiag.estimation.engines.absorbed import Absorbed
from boxdiag.estimation.engines.bins.approximation import approximate
from boxdiag.estimation.engines.chains.sampler import sample as sample_chains
from boxdiag.estimation.engines.grid.averaging import (
    Family,
    integrate,
    log_bayes_factor,
)
from boxdiag.estimation.engines.grid.power import Transformation
from boxdiag.estimation.engines.grid.serial import Autoregression
from boxdiag.estimation.engines.labels.sampler import sample as sample_labels
from boxdiag.estimation.engines.least_squares import solve as least_squares
from boxdiag.estimation.engines.sets.enumeration import exact_sum, is_quick
from boxdiag.estimation.engines.sets.sampler import sample as sample_sets
from boxdiag.estimation.model import ErrorModel
from boxdiag.estimation.modes.search import find_modes
from boxdiag.estimation.posterior import Posterior
from boxdiag.estimation.rows.contaminated import Contamination
from boxdiag.estimation.rows.learnt import Model

__all__ = [
    "Autoregression",
    "Family",
    "Transformation",
    "composed",
    "find_posterior",
    "log_bayes_factor",
]

MOST_SAMPLED = 10**6  # rows, beyond which the chains' labels take too much memory
_MOST_COMPOSED = 10**5  # rows, beyond which a composed model's chains take minutes


def find_posterior(
    model: Contamination | Model | Family,
    seed: int = 0,
    max_bad: int | None = None,
) -> Posterior:
    """Use the first engine that suits: an exact one, the large-sample one, a sampler.

    `max_bad` asks for the sum over sets of so many bad rows, in Box's model.
    """
    if isinstance(model, Contamination):
        base = model.base
        if max_bad is not None or not model.eps or is_quick(base.nobs, base.rank):
            return exact_sum(model, base.nobs if max_bad is None else max_bad, seed)
        general = Model(base, model.kappa, model.alpha)
    elif isinstance(model, Model):
        general = model
    else:
        return integrate(model)
    if posterior := approximate(general, seed, general.base.nobs > MOST_SAMPLED):
        return posterior
    _require_samplable(general.base)
    if isinstance(model, Contamination):
        return sample_sets(model, seed)
    return sample_labels(model, seed)


def composed(model: ErrorModel, seed: int) -> Posterior:
    """The same choice, for a model with any number of discrepancies."""
    if not model.discrepancies:
        return least_squares(model)
    if posterior := signs.exact_sum(model):
        return posterior
    if absorbed := Absorbed.of(model):
        return absorbed.restored(composed(absorbed.small, seed))
    modes = find_modes(model)
    if laplace.applies(model):
        posterior = laplace.approximate(model, modes)
        if posterior.error.excess <= 1:
            return posterior
        if model.nobs > _MOST_COMPOSED:
            warn(
                f"The large-sample posterior has an error of about {posterior.error}. "
                "The usual cause is a rare factor level or a far-out regressor."
            )
            return posterior
    _require_samplable(model.pilot.base)
    return sample_chains(model, modes, seed)


def _require_samplable(fit: Conjugate) -> None:
    """Refuse to sample where `approximate` has given up and there are too many rows."""
    if fit.nobs > MOST_SAMPLED:
        raise ValueError(
            f"These {fit.nobs:,} rows would have to be sampled, which takes at most "
            f"{MOST_SAMPLED:,}. That happens with wrong signs, with under 100 rows for "
            "each coefficient, and if bad rows alone meet many tied responses. For the "
            "last, use robust_posterior()."
        )
