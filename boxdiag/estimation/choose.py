"""The choice of engine. Nothing else imports one."""

from dataclasses import replace

import numpy as np

from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.settings import SETTINGS
from boxdiag.core.validation import warn
from boxdiag.estimation.exact import signs
from boxdiag.estimation.exact.box_sets.enumeration import exact_sum, is_quick
from boxdiag.estimation.exact.box_sets.sampler import sample as sample_sets
from boxdiag.estimation.exact.grid.averaging import (
    Family,
    integrate,
    log_bayes_factor,
)
from boxdiag.estimation.exact.grid.power import Transformation
from boxdiag.estimation.exact.grid.serial import Autoregression
from boxdiag.estimation.exact.normal import solve as least_squares
from boxdiag.estimation.fit import laplace
from boxdiag.estimation.fit.bridge import log_bayes_factor as of_outliers
from boxdiag.estimation.fit.fixed_effects import Absorbed
from boxdiag.estimation.fit.modes.search import Mode, find_modes
from boxdiag.estimation.fit.sampling.mcmc import by_chains, by_importance
from boxdiag.estimation.model.compose import Request, compose
from boxdiag.estimation.model.constraints import alone_rows
from boxdiag.estimation.model.contaminated import Contamination
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.outliers import BadRows
from boxdiag.estimation.posterior.posterior import Posterior

__all__ = [
    "Autoregression",
    "Family",
    "Transformation",
    "box_posterior",
    "composed",
    "integrate",
    "log_bayes_factor",
    "outliers_alone",
]

MOST_SAMPLED = 10**6  # rows, beyond which the chains' labels take too much memory
_DOUBTFUL = 2  # sigmas from the fit, beyond which a row of a small group may be bad


def box_posterior(
    model: Contamination, seed: int = 0, max_bad: int | None = None
) -> Posterior:
    """Of Box's model. `max_bad` asks for the sum over sets of so many outliers."""
    base = model.base
    if max_bad is not None or not model.eps or is_quick(base.nobs, base.rank):
        return exact_sum(model, base.nobs if max_bad is None else max_bad, seed)
    if base.nobs >= SETTINGS.box_sets_rows:
        general = _outlier_model(base, model.kappa, model.alpha)
        rng = np.random.default_rng(seed)
        if posterior := _without_chains(general, find_modes(general), rng):
            return _with_bayes_factor(posterior)
    _require_samplable(base)
    return sample_sets(model, seed)


def outliers_alone(
    base: Conjugate, kappa: float | None, share: float | None, seed: int
) -> Posterior:
    """With a Bayes factor. Whichever of `kappa` and `share` is None is learnt."""
    posterior = _general(_outlier_model(base, kappa, share), seed)
    if posterior.method == "sampled":
        posterior.error.warn_if_poor()
    return _with_bayes_factor(posterior)


def composed(model: ErrorModel, seed: int) -> Posterior:
    """Use the first engine that suits: an exact one, a large-sample one, a sampler."""
    if not model.discrepancies:
        return least_squares(model)
    if SETTINGS.use_exact and (posterior := signs.exact_sum(model)):
        return posterior
    if absorbed := Absorbed.of(model):
        return absorbed.restored(composed(absorbed.small, seed))
    return _general(model, seed)


def _general(model: ErrorModel, seed: int) -> Posterior:
    modes, rng = find_modes(model), np.random.default_rng(seed)
    if posterior := _without_chains(model, modes, rng):
        return posterior
    _require_samplable(model.pilot.base)
    return by_chains(model, modes, rng)


def _without_chains(
    model: ErrorModel, modes: list[Mode], rng: np.random.Generator
) -> Posterior | None:
    """By Laplace's approximation or importance sampling, if either will do."""
    is_in_doubt = _is_a_group_in_doubt(model, modes[0])
    if laplace.applies(model):
        posterior = laplace.approximate(model, modes)
        if posterior.error.excess <= 1 and not is_in_doubt:
            return posterior
        if model.nobs > SETTINGS.most_mcmc_rows:
            warn(
                "The large-sample posterior may be wrong for a coefficient that a few "
                "rows decide, as in a rare factor level or at a far-out regressor. Its "
                f"error elsewhere is about {posterior.error}."
            )
            return posterior
    return None if is_in_doubt else by_importance(model, modes, rng)


def _is_a_group_in_doubt(model: ErrorModel, mode: Mode) -> bool:
    """Whether about half of the rows that decide some coefficient may be outliers.

    That coefficient then has modes which only chains can find. The default needs none
    of them, since it keeps only the rows' probabilities.
    """
    bad = model.find(BadRows)
    if not bad or bad.is_default or not model.small_groups:
        return False
    if bad.kappa and len(alone_rows(model.pilot.base)):
        return True
    is_far = np.abs(model.standardised(mode.quadratic.centre)[1][0]) > _DOUBTFUL
    groups = model.small_groups.groups
    return any(is_far[rows].sum() >= max(len(rows) / 2 - 1, 1) for rows in groups)


def _outlier_model(
    base: Conjugate, kappa: float | None, share: float | None
) -> ErrorModel:
    return compose(base, Request({"outlier": 1.0}, share=share, kappa=kappa)).model


def _with_bayes_factor(posterior: Posterior) -> Posterior:
    assert posterior.joint
    log, error = of_outliers(posterior.joint, posterior.method == "sampled")
    return replace(
        posterior, log_bayes_factor=log, error=replace(posterior.error, log_total=error)
    )


def _require_samplable(fit: Conjugate) -> None:
    """Refuse to sample too many rows."""
    if fit.nobs > MOST_SAMPLED:
        raise ValueError(
            f"These {fit.nobs:,} rows would have to be sampled, which takes at most "
            f"{MOST_SAMPLED:,}. That happens with wrong signs, and with under 100 rows "
            "for each coefficient."
        )
