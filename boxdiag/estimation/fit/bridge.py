"""The Bayes factor of outliers against normal errors, by bridge sampling.

A mixture of t distributions is fitted to the posterior's draws, with a component for
each kind of outlier and each far mode. For r the posterior's unnormalised density over
the mixture's, and any c, the marginal likelihood is (Meng and Wong, 1996)::

    c mean(r / (r + c), over the mixture) / mean(c / (r + c), over the posterior)
"""

from collections.abc import Iterator

import numpy as np
from scipy import special, stats

from boxdiag.core.arrays import Array, matrix_power
from boxdiag.core.conjugate.semiconjugate import SemiConjugate
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.distributions import LOG_ROOT_2PI
from boxdiag.estimation.model.outliers import BadRows
from boxdiag.estimation.model.parameters import State
from boxdiag.estimation.posterior.bimodality import widest_gap
from boxdiag.estimation.posterior.draws import Joint

_WORK, _DRAWS = 6e5, (8, 1500)  # draws times rows; and the fewest and the most draws
_LEAST_DF, _ROWS_A_DF = 5, 5  # of those t distributions
_DRAWS_A_VARIABLE = 6  # that a component needs
_FAR = 6  # SDs, at which two components hardly overlap
_LEAST_OVERLAP = 0.01  # of the mixture with the posterior, for an estimate to be given
_PRIOR_DRAWS, _SEED = 4000, 0


def log_bayes_factor(joint: Joint, is_sampled: bool) -> tuple[float, float]:
    """With its Monte Carlo error; both are NaN if the mixture fits too poorly.

    Unless the draws are the posterior's own, only the mixture's are used, as in
    importance sampling.
    """
    model, rng = joint.model, np.random.default_rng(_SEED)
    count = int(np.clip(_WORK / model.nobs, *_DRAWS))
    forth, back = [], []
    for states in _components(joint):
        share = len(states) / len(joint.states)
        size = max(round(count * share), 1)
        # The draws that it was fitted to would flatter it.
        fitted, others = states[: len(states) // 2], states[len(states) // 2 :]
        proposal = _Proposal(model, fitted)
        drawn = proposal.draw(size, rng)
        logs = proposal.log_ratios(drawn) - np.log(share)
        forth.append(np.where(model.allows(drawn, rng), logs, -np.inf))
        if is_sampled:
            back.append(proposal.log_ratios(others[:size]) - np.log(share))
    if not forth:
        return np.nan, np.nan
    middle = np.median(np.concatenate(back)) if back else np.concatenate(forth).max()
    over = np.concatenate(forth) - middle
    if back:
        sides = special.expit(over), special.expit(middle - np.concatenate(back))
    else:
        sides = np.exp(over), np.ones(2)
    ratio = sides[0].mean() / sides[1].mean()
    if not ratio > _LEAST_OVERLAP:
        return np.nan, np.nan
    log_evidence = middle + np.log(ratio) - _log_prior_mass(model, rng)
    error = np.hypot(*(stats.sem(x) / x.mean() for x in sides))
    return float(log_evidence - _log_evidence_of_normal(model)), float(error)


def _components(joint: Joint) -> Iterator[State]:
    """The draws of each kind of outlier, split where the coefficients leave a gap."""
    states, rank = joint.states, joint.model.rank
    pending = [
        states[(states.on == x).all(axis=1)] for x in np.unique(states.on, axis=0)
    ]
    while pending:
        own = pending.pop()
        if len(own) <= _DRAWS_A_VARIABLE * joint.model.free(own.on[:1]).sum():
            continue
        apart = own.theta[:, :rank] - own.theta[:, :rank].mean(axis=0)
        along = apart @ np.linalg.eigh(apart.T @ apart)[1][:, -1]
        gap, side = widest_gap(np.full(len(own), 1 / len(own)), along, 0 * along)
        if gap > _FAR:
            pending += own[side], own[~side]
        else:
            yield own


class _Proposal:
    """Linear in independent t variables, with the moments of these states of a kind."""

    def __init__(self, model: ErrorModel, states: State) -> None:
        self._model, self._first = model, states[:1]
        self._free = model.free(self._first.on)[0]
        theta = states.theta[:, self._free]
        self._mean, self._sd = theta.mean(axis=0), theta.std(axis=0)
        correlation = np.atleast_2d(np.corrcoef(theta.T))
        self._root = matrix_power(correlation, 0.5)
        # The outliers' share and size can be far from normal in any number of rows.
        is_normal = np.flatnonzero(self._free) <= model.rank
        self._t = stats.t(_LEAST_DF + is_normal * model.nobs / _ROWS_A_DF)

    def draw(self, size: int, rng: np.random.Generator) -> State:
        scores = self._t.rvs((size, len(self._root)), rng)
        theta = self._first.theta.repeat(size, axis=0)
        theta[:, self._free] = self._mean + self._sd * (scores @ self._root)
        return self._first.at(theta)

    def log_ratios(self, states: State) -> Array:
        """Of the posterior's density, with its priors' constants, over this one's."""
        apart = (states.theta[:, self._free] - self._mean) / self._sd
        logs = self._t.logpdf(np.linalg.solve(self._root, apart.T).T).sum(axis=1)
        logs -= np.log(self._sd).sum() + np.linalg.slogdet(self._root)[1]
        variables = self._free[self._model.rank + 1 :].sum()
        return self._model.log_posterior(states) - variables * LOG_ROOT_2PI - logs


def _log_prior_mass(model: ErrorModel, rng: np.random.Generator) -> float:
    """The prior probability of the sets of outliers that are allowed."""
    bad = model.find(BadRows)
    assert bad
    kinds = rng.choice(len(bad.kinds), _PRIOR_DRAWS, p=[x.chance for x in bad.kinds])
    on = np.eye(len(bad.kinds), dtype=bool)[kinds]
    free = model.free(on)[:, model.rank + 1 :]
    shares = bad.law(rng.standard_normal(free.shape) * free, on).mean_share[:, 0]
    chances = (1 - shares) ** bad.alone.sum()
    if model.guards:
        chances = chances * model.guards.prior_chance(shares)
    return float(np.log(chances.mean()))


def _log_evidence_of_normal(model: ErrorModel) -> float:
    """The integral of `ErrorModel.log_terms` with no outliers, in closed form."""
    base = model.pilot.base
    sigma, half = base.sigma, base.sigma.prior_df / 2
    log = sigma.log_density(base.ssr) + len(base.prior_basis) * LOG_ROOT_2PI
    log -= sigma.data_df * (np.log(base.radius) - np.log(model.pilot.unit))
    if not sigma.is_known:  # that density leaves out its prior on sigma's constant
        log -= np.log(2)
        log += half * (1 - np.log(half)) + special.gammaln(half) if half else 0
    if isinstance(base, SemiConjugate):
        log += base.over_sigma.log_ratio
    return float(log)
