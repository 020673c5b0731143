"""MCMC by Metropolis-within-Gibbs, with parallel chains from every mode.

The target is `ErrorModel.log_posterior`. The error is measured between chains, so any
that are stuck apart show in it. Effort depends on the problem's size and never on the
clock, so that a seed fixes the answer.
"""

from dataclasses import replace

import numpy as np

from boxdiag.core.arrays import Array, with_progress
from boxdiag.core.settings import SETTINGS
from boxdiag.estimation.fit.modes.search import Mode
from boxdiag.estimation.fit.sampling import gibbs, importance
from boxdiag.estimation.fit.sampling.local_proposals import LocalProposals
from boxdiag.estimation.fit.sampling.mixture_proposal import MixtureProposal
from boxdiag.estimation.fit.sampling.small_groups import error_in_sds
from boxdiag.estimation.fit.sampling.trace import Trace
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.parameters import State
from boxdiag.estimation.posterior.draws import LIKELY
from boxdiag.estimation.posterior.posterior import Posterior

_WARM_UP, _WARM_RUN = 2, 6  # runs that are discarded, and the sweeps in each
_WARM_ROWS = 250  # or, in a small sample, this over its rows
# Sweeps between looks at the error: at least so many, and this share of all so far.
_RUN, _GROWTH = 20, 0.8
_MOST_COMPONENTS = 64  # of the mixture proposal, at the start
_CHAINS = 12, 200  # the fewest and the most
# Work is counted in rows swept. So many columns double a row's cost, and a chain's
# overhead costs as much as so many rows.
_COSTLY_RANK, _OVERHEAD = 25, 100
_SWEEP_WORK = 1.6e4
_SMALL_WORK = 4e7  # over the rows: small problems are the least normal, and get more
# Errors in a mean, an SD and a probability: the targets while cheap, and the limits.
_TARGETS, _LIMITS = np.array([0.012, 0.014, 0.01]), np.array([0.05, 0.1, 0.05])
# For outliers alone, and where faults are weighed in more than so many rows, the
# targets are eased by a factor.
_FEW_ROWS, _EASING = 20, 2
# In so few rows a rare state can set an SD, and a short run understates its own error.
_FEW_ROWS_SWEEPS = 70
# If so few rows are linked, rare states in which the errors have a large SD set that of
# the intercept. So the chains visit each state in proportion to this power of that SD.
_TILT = 1.0
_LONG_TAIL_ROWS, _LONG_TAIL_RUN = 200, 25  # see `_has_long_tail`; and its warm-up
_UNSETTLED = 1.7  # the error over its limit


def by_importance(
    model: ErrorModel, modes: list[Mode], rng: np.random.Generator
) -> Posterior | None:
    """Run importance sampling to MCMC's targets; None if the weights are too uneven."""
    if not SETTINGS.use_importance_sampling or _has_long_tail(model):
        return None
    return importance.sample(model, modes, _targets(model), _LIMITS, rng)


def _has_long_tail(model: ErrorModel) -> bool:
    """Whether a few far rows could be valid after all, and then tilt the whole fit."""
    outliers = model.outliers
    is_far = outliers and outliers.far_fraction and model.nobs < _LONG_TAIL_ROWS
    return bool(is_far and model.has_outliers_alone)


def _targets(model: ErrorModel) -> Array:
    is_weighing = any(x.prob < 1 for x in model.discrepancies)
    is_eased = model.has_outliers_alone and not _has_long_tail(model)
    is_eased |= is_weighing and model.nobs > _FEW_ROWS
    return _TARGETS * (_EASING if is_eased else 1) / SETTINGS.mcmc_precision


def by_mcmc(
    model: ErrorModel, modes: list[Mode], rng: np.random.Generator
) -> Posterior:
    """Run the chains until the error is small, or the effort is spent."""
    if model.nobs <= _FEW_ROWS and model.links_rows:
        model = replace(model, tilt=_TILT)
    cost = model.work + model.nobs * (model.rank / _COSTLY_RANK) ** 2 + _OVERHEAD
    count = int(np.clip(_SWEEP_WORK / cost, *_CHAINS))
    proposal = MixtureProposal.of(model, modes, _MOST_COMPONENTS)
    steps = LocalProposals(model, modes)
    chains = _with_outliers(model, proposal.start(count, rng))
    is_tiny = model.nobs <= _FEW_ROWS and not model.has_outliers_alone
    warm_run = max(_WARM_RUN, _WARM_ROWS // model.nobs)
    if model.has_outliers_alone:
        warm_run = _LONG_TAIL_RUN if _has_long_tail(model) else _WARM_RUN
    for _ in with_progress(range(_WARM_UP), "Searching"):
        trace = Trace(model, count)
        for _ in range(warm_run):
            chains = _sweep(model, proposal, steps, *chains, trace, rng)
        proposal = proposal.adapted(trace.recent, may_split=False)
    trace, sweeps = Trace(model, count), 0
    cheap = max(SETTINGS.cheap_mcmc_work, _SMALL_WORK / model.nobs) / (cost * count)
    most = max(SETTINGS.most_mcmc_work / (cost * count), 2 * _RUN)
    fewest = _FEW_ROWS_SWEEPS if is_tiny else 0
    while True:
        length = max(_RUN, int(_GROWTH * sweeps))
        for _ in with_progress(range(length), "Sampling"):
            chains = _sweep(model, proposal, steps, *chains, trace, rng)
        sweeps, error = sweeps + length, trace.error(_LIMITS)
        sought = _targets(model) if sweeps < cheap else _LIMITS
        errors = error.of_means, error.of_sds, error.of_probs
        if (sweeps >= fewest and np.all(errors <= sought)) or sweeps >= most:
            break
        proposal = proposal.adapted(trace.recent, may_split=True)
        if sweeps >= cheap and error.excess > _UNSETTLED:  # so the run was a warm-up
            trace = Trace(model, count)
    posterior = trace.posterior(error, rng)
    of_sds = max(error.of_sds, error_in_sds(posterior))
    return replace(posterior, error=replace(error, of_sds=of_sds))


def _with_outliers(model: ErrorModel, state: State) -> tuple[State, Array]:
    """Mark the likely outliers at each start; none, if the constraints refuse them."""
    is_outlier = np.zeros((len(state), model.nobs), dtype=bool)
    if model.constraints:
        errors = model.standardised(state)[0].errors
        is_outlier = model.labels(state, errors, np.random.default_rng(0))[0] > LIKELY
        is_outlier[~model.constraints.allow(is_outlier)] = False
    return state, is_outlier


def _sweep(
    model: ErrorModel,
    proposal: MixtureProposal,
    steps: LocalProposals,
    state: State,
    is_outlier: Array,
    trace: Trace,
    rng: np.random.Generator,
) -> tuple[State, Array]:
    """Run a Gibbs sweep, which is recorded, and then Metropolis-Hastings steps.

    Those sum out the rows' labels and mixing variables, so that the error distribution
    can change in a single step. Any constraints are then applied to a new draw of the
    labels, and the steps are accepted or rejected together. A random order keeps that
    reversible.
    """
    before, (state, drawn) = state, gibbs.draw(model, state, rng, is_outlier)
    trace.add(before, state, drawn)
    start, log_posteriors = state, model.log_posterior(state)
    order = rng.choice([1, -1]) if model.constraints else 1
    local = [steps.walk, steps.indicator][::order]
    for propose in proposal.propose, *local, proposal.propose:
        new, log_ratio = propose(state, rng)
        tried = np.flatnonzero(log_ratio + model.log_prob(new.on) > -np.inf)
        proposed = model.log_posterior(new[tried])
        log_acceptance = proposed - log_posteriors[tried] + log_ratio[tried]
        is_accepted = log_acceptance > -rng.exponential(size=len(proposed))
        state = state.updated(tried[is_accepted], new[tried[is_accepted]])
        log_posteriors[tried[is_accepted]] = proposed[is_accepted]
    if not model.constraints:
        return state, drawn.is_outlier
    is_outlier = model.draw_outliers(state, rng)
    refused = ~model.constraints.allow(is_outlier)
    is_outlier[refused] = drawn.is_outlier[refused]
    return state.updated(refused, start[refused]), is_outlier
