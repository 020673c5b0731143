"""Many independent Markov chains, and the record of a run of them."""

from dataclasses import dataclass

import numpy as np

from boxdiag.core.arrays import Array, with_progress
from boxdiag.estimation.engines.labels import gibbs
from boxdiag.estimation.engines.labels.jumps import Jumps, swap
from boxdiag.estimation.engines.labels.state import Conditional, Labels
from boxdiag.estimation.members import KEPT_NUMBERS
from boxdiag.estimation.monte_carlo import MonteCarloError
from boxdiag.estimation.rows.learnt import Model
from boxdiag.estimation.rows.points import Point, Stacked

# Of means and of SDs, which can hang on modes with a chance of 1 in 10,000.
_LIMITS = (0.05, 0.1)


@dataclass(frozen=True, eq=False)
class Record(Stacked):
    """What is kept of every sweep, beside its point.

    Attributes
    ----------
    shifts, means, variances
        The coefficients' mean given all else, in the basis and on the loadings, and
        their variances. These vary far less than draws do.
    log_ratios
        Of the posterior to the jumps' density: at the chain, and at its proposal.
    """

    shifts: Array
    means: Array
    variances: Array
    size_sd: Array
    log_ratios: Array


@dataclass(frozen=True, eq=False)
class Run:
    """The sweeps of all the chains, in turn, and averages over them.

    `thinned` has evenly spaced sweeps, with their whole conditional posteriors.
    """

    chains: int
    points: Point
    record: Record
    thinned: tuple[Point, Conditional]
    within: Array
    prob_bad: Array
    weights: Array

    def by_chain(self, values: Array) -> Array:
        return values.reshape(-1, self.chains, *values.shape[1:]).mean(axis=0)

    def error(self) -> MonteCarloError:
        apart = self.record.means - self.record.means.mean(axis=0)
        squares = self.by_chain(self.record.variances + apart**2)
        variance, root = squares.mean(axis=0), np.sqrt(self.chains - 1)
        of_means = self.by_chain(apart).std(axis=0) / root
        of_sds = (squares / variance).std(axis=0) / root / 2
        worst = float(np.max(of_means / np.sqrt(variance)))
        return MonteCarloError(of_means, worst, float(of_sds.max()), limits=_LIMITS)


class Chains:
    """Chains that start at these points and labels."""

    def __init__(
        self, model: Model, point: Point, labels: Labels, rng: np.random.Generator
    ) -> None:
        self.model, self.rng, self.count = model, rng, len(point.sign)
        self.point, self.labels = point, labels
        self._refit()

    def step(self) -> tuple[Array, Array]:
        """One Gibbs sweep. Return each row's mean chance of being bad, and weight."""
        model, point = self.model, self.point
        chances = model.chances(point)
        drawn = gibbs.draw_labels(chances, self.rng)
        allowed = model.allow(drawn.bad)
        self.labels = drawn.updated(~allowed, self.labels[~allowed])
        if not model.kappa:
            self.point = gibbs.draw_kappa(
                model, point, chances.z, self.labels.ordinary, self.rng
            )
        self._refit()
        # Chances vary less than labels, but need correcting where a draw was refused.
        refused = self.labels.bad[~allowed].sum(0) - drawn.bad[~allowed].sum(0)
        bad = (chances.bad.sum(axis=0) + refused) / self.count
        kept = point.kappa**-2.0 @ (chances.bad - chances.wild) / self.count
        if model.guards.groups:
            self._try(self.point, *swap(model, self.labels, self.rng))
        return bad, 1 - bad + kept

    def jump(self, jumps: Jumps) -> Array:
        """Try a jump from each chain, and return a `Record`'s `log_ratios`."""
        near, labels = jumps.draw(self.count, self.rng)
        back = jumps.log_density(self.point, self.labels)
        forth, own = jumps.log_density(near, labels), self.conditional.log_weight
        # A spread below 1 is outside the prior, and could not be fitted.
        log_ratio = np.where(near.spread >= 1, back - forth, -np.inf)
        return np.column_stack([own - back, self._try(near, labels, log_ratio) - forth])

    def _refit(self) -> None:
        point, self.conditional, is_within = gibbs.complete(
            self.model, self.point, self.labels, self.rng
        )
        self.point = point.updated(~is_within, self.point[~is_within])

    def _try(self, near: Point, labels: Labels, log_ratio: Array) -> Array:
        """A Metropolis-Hastings step. Return the proposals' log posterior."""
        log_weight = np.full(self.count, -np.inf)
        some = np.flatnonzero(log_ratio > -np.inf)
        some = some[self.model.allow(labels.bad[some])]
        point, conditional, is_within = gibbs.complete(
            self.model, near[some], labels[some], self.rng
        )
        log_weight[some[is_within]] = conditional.log_weight[is_within]
        log_ratio = log_ratio + log_weight - self.conditional.log_weight
        accept = log_ratio[some] + self.rng.exponential(size=len(some)) > 0
        self.point = self.point.updated(some[accept], point[accept])
        self.labels = self.labels.updated(some[accept], labels[some[accept]])
        self.conditional = self.conditional.updated(some[accept], conditional[accept])
        return log_weight

    def run(self, sweeps: int, jumps: Jumps) -> Run:
        """Step and jump so many times, and keep the record."""
        loadings, points, records, conditionals = self.model.base.loadings, [], [], []
        stride = 1 + sweeps * self.conditional.root.size // KEPT_NUMBERS
        within = np.zeros(self.conditional.root.shape[1:])
        rows = np.zeros((2, len(self.model.y)))
        for i in with_progress(range(sweeps), "Sampling"):
            rows += self.step()
            log_ratios, conditional = self.jump(jumps), self.conditional
            root = conditional.root * self.point.sigma[:, None, None]
            within += np.tensordot(root, root, ([0, 2], [0, 2])) / self.count
            spread = loadings @ root
            moments = (
                conditional.mean,
                conditional.mean @ loadings.T,
                np.vecdot(spread, spread),
            )
            points.append(self.point)
            records.append(Record(*moments, conditional.size_sd, log_ratios))
            if i % stride == 0:
                conditionals.append(conditional)
        thinned = Point.joined(points[::stride]), Conditional.joined(conditionals)
        prob_bad, weights = (rows / sweeps).clip(0, 1)
        every = Point.joined(points), Record.joined(records)
        return Run(self.count, *every, thinned, within / sweeps, prob_bad, weights)
