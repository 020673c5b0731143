"""MCMC by Metropolis-within-Gibbs, with parallel chains from every mode.

The target is `ErrorModel.log_posterior`. The error is measured between chains, so any
that are stuck apart show in it.
"""

from dataclasses import replace

import numpy as np

from boxdiag.core.arrays import Array, fixed_rng, with_progress
from boxdiag.core.settings import SETTINGS
from boxdiag.estimation.fit.modes.search import Mode
from boxdiag.estimation.fit.sampling import gibbs
from boxdiag.estimation.fit.sampling.effort import (
    FEW_ROWS,
    effort_for,
    has_long_tail,
    sweep_cost,
)
from boxdiag.estimation.fit.sampling.local_proposals import LocalProposals
from boxdiag.estimation.fit.sampling.mixture_proposal import MixtureProposal
from boxdiag.estimation.fit.sampling.small_groups import error_in_sds
from boxdiag.estimation.fit.sampling.trace import Trace
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.discrepancy import Data
from boxdiag.estimation.model.parameters import State
from boxdiag.estimation.posterior.draws import LIKELY
from boxdiag.estimation.posterior.posterior import Posterior

_WARM_UP, _WARM_RUN = 2, 6  # runs that are discarded, and the sweeps in each
_WARM_ROWS = 250  # or, in a small sample, this over its rows
_GROWTH = 0.8  # a run's sweeps, as a share of all so far
_MOST_COMPONENTS = 64  # of the mixture proposal, at the start
_OVERHEAD = 100  # rows' worth, for each chain
_SMALL_WORK = 4e7  # over the rows: small problems are the least normal, and get more
_SMALL_LIMIT = 1.5  # times that, which they may take to reach the limits
# In a few rows a rare state can set an SD, and a short run understates its own error.
_FEW_ROWS_SWEEPS = 70
# If so few rows are linked, rare states in which the errors have a large SD set that of
# the intercept. So the chains visit each state in proportion to this power of that SD.
_TILT = 1.0
_LONG_TAIL_RUN = 25  # sweeps in a warm-up run, if the model `has_long_tail`
_UNSETTLED = 1.7  # the error over its limit


def by_mcmc(
    model: ErrorModel, modes: list[Mode], rng: np.random.Generator
) -> Posterior:
    """Run the chains until the error is small, or the effort is spent."""
    if model.nobs <= FEW_ROWS and model.links_rows:
        model = replace(model, tilt=_TILT)
    cost = sweep_cost(model) + _OVERHEAD
    effort = effort_for(model)
    count = effort.chains.buys(cost)
    proposal = MixtureProposal.of(model, modes, _MOST_COMPONENTS)
    steps = LocalProposals(model, modes)
    chains = _with_outliers(model, proposal.start(count, rng))
    warm_run = max(_WARM_RUN, _WARM_ROWS // model.nobs)
    if model.has_outliers_alone:
        warm_run = _LONG_TAIL_RUN if has_long_tail(model) else _WARM_RUN
    for _ in with_progress(range(_WARM_UP), "Searching"):
        trace = Trace(model, count)
        for _ in range(warm_run):
            chains = _sweep(model, proposal, steps, *chains, trace, rng)
        proposal = proposal.adapted(trace.recent, may_split=False)
    trace, sweeps = Trace(model, count), 0
    small, sweep = _SMALL_WORK / model.nobs, cost * count
    for_targets, for_limits = effort.patience
    cheap = max(for_targets * SETTINGS.cheap_mcmc_work, small) / sweep
    most = max(for_limits * SETTINGS.most_mcmc_work, _SMALL_LIMIT * small) / sweep
    most = max(most, 2 * effort.run)
    is_tiny = model.nobs <= FEW_ROWS and not model.has_outliers_alone
    fewest = _FEW_ROWS_SWEEPS if is_tiny and model.needs_estimates else 0
    while True:
        length = max(effort.run, int(min(_GROWTH * sweeps, most - sweeps)))
        for _ in with_progress(range(length), "Sampling"):
            chains = _sweep(model, proposal, steps, *chains, trace, rng)
        sweeps, error = sweeps + length, trace.error(effort.limits)
        sought = effort.targets if sweeps < cheap else effort.limits
        errors = error.of_means, error.of_sds, error.of_probs
        if (sweeps >= fewest and np.all(errors <= sought)) or sweeps >= most:
            break
        proposal = proposal.adapted(trace.recent, may_split=True)
        if sweeps >= cheap and error.excess > _UNSETTLED:  # so the run was a warm-up
            trace = Trace(model, count)
    posterior = trace.posterior(error, rng)
    of_sds = max(error.of_sds, error_in_sds(posterior))
    return replace(posterior, error=replace(error, of_sds=of_sds), is_mcmc=True)


def _with_outliers(model: ErrorModel, state: State) -> tuple[State, Array]:
    """Mark the likely outliers at each start, as far as the constraints allow."""
    if not (constraints := model.constraints):
        return state, np.zeros((len(state), model.nobs), dtype=bool)

    def likely(data: Data) -> Array:
        return model.labels(state, data.errors, fixed_rng())[0] > LIKELY

    # The search ignores the constraints, so its mode may fit few rows of a small group.
    data = model.standardised(state)[0]
    steps = constraints.steps_to_medians(likely(data), data.resid)
    state.theta[:, : model.rank] += steps
    data = model.standardised(state)[0]
    return state, constraints.cut_down(likely(data), np.abs(data.errors))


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
