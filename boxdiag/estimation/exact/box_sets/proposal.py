"""A distribution on sets of bad rows that is near the posterior and easy to draw."""

import numpy as np
from scipy import sparse, special

from boxdiag.core.arrays import Array, batches, log_sum_exp
from boxdiag.estimation.model.contaminated import Contamination, SetFits, Sets

_BLOCK = 4  # rows at most
_STATES = 2**_BLOCK  # bit k of a block's state says whether its kth row is bad
_TILTED = 0.3  # the share of draws in which one block is tilted
_INFLUENTIAL, _LONE = 0.2, 0.5  # the leverage to join a block, and to be one alone
_CLOSE = 0.3  # correlation of residuals, above which two rows are joined
_MOST_LOG_ODDS = 25  # so that every row can be drawn as good
_HUGE = 1e9  # in place of infinity, where differences are taken


class Proposal:
    """A mixture with one part for each of some sets, its centres.

    In a part, rows are independent, each with its chance of being bad given the rest
    of that centre. Rows that decide a coefficient between them, such as replicates,
    are drawn together as a block, since any one of them could be the bad one.

    A rare state of a block can still set an SD, as when all of it is bad. So in some
    draws, one block's states are tilted by the error that they leave in its fit.
    """

    def __init__(self, model: Contamination, centres: Array) -> None:
        n, blocks = model.base.nobs, _blocks(model)
        sizes = np.array([len(block) for block in blocks], dtype=int)
        log_odds = np.empty(centres.shape)
        logs = np.full((len(centres), len(blocks), _STATES), -_HUGE)
        tilt = np.zeros_like(logs)
        alike = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
        members = [np.array([blocks[i] for i in some]) for some in alike]
        for batch, _, fits in model.in_batches(sparse.csr_array(centres), n):
            log_odds[batch] = model.log_odds(centres[batch], fits).clip(
                max=_MOST_LOG_ODDS
            )
            for some, rows in zip(alike, members, strict=True):
                place = batch, some, slice(2 ** rows.shape[1])
                logs[place], tilt[place] = _states(model, centres[batch], fits, rows)

        self._rows = np.array([row for block in blocks for row in block], dtype=int)
        self._block = np.repeat(np.arange(len(blocks)), sizes)
        self._bit = np.array([1 << k for size in sizes for k in range(size)], dtype=int)
        self._tilted = _TILTED if blocks else 0.0
        self._cdfs = np.cumsum([np.exp(logs), np.exp(logs) * tilt], axis=-1)
        self._cdfs /= self._cdfs[..., -1:]

        # All is measured from the empty set, so that a set costs only its bad rows.
        log_odds[:, self._rows] = -np.inf
        self._log_empty = np.array([-np.logaddexp(0, x).sum() for x in log_odds])
        self._log_empty += logs[..., 0].sum(axis=1)
        log_odds[:, self._rows] = 0
        self._log_odds: Array = log_odds.T.copy()
        tilt *= self._tilted / max(len(blocks), 1)
        self._tilt_empty = 1 - self._tilted + tilt[..., 0].sum(axis=1)
        self._by_state = [
            (x - x[..., :1]).reshape(len(centres), -1).T.copy() for x in (logs, tilt)
        ]

    def draw(self, mean_count: int, rng: np.random.Generator) -> Array:
        """Draw sets, packed eight rows to a byte.

        Their number is Poisson, which makes each set's being found independent.
        """
        n, parts = self._log_odds.shape
        blocks, drawn = np.arange(self._cdfs.shape[2]), []
        for part, count in enumerate(rng.poisson(mean_count / parts, parts)):
            chances = special.expit(self._log_odds[:, part])
            for batch in batches(count, n + len(blocks) * _STATES):
                bad = rng.random((batch.stop - batch.start, n)) < chances
                if len(blocks):
                    chosen = rng.random((len(bad), 1)) * len(blocks) // self._tilted
                    cdfs = self._cdfs[(chosen == blocks).astype(int), part, blocks]
                    states = np.argmax(rng.random((*cdfs.shape[:2], 1)) < cdfs, axis=2)
                    bad[:, self._rows] = states[:, self._block] & self._bit
                drawn.append(np.packbits(bad, axis=1))
        return np.concatenate(drawn)

    def log_chance(self, sets: Sets) -> Array:
        """The log chance of each set in one draw."""
        (n, parts), blocks = self._log_odds.shape, self._cdfs.shape[2]
        code = sparse.csr_array((self._bit, (self._rows, self._block)), (n, blocks))
        coded = sets @ code
        states = sparse.csr_array(
            (np.ones(coded.nnz), coded.indices * _STATES + coded.data, coded.indptr),
            (sets.shape[0], blocks * _STATES),
        )
        logs = np.empty(sets.shape[0])
        for batch in batches(len(logs), parts + sets.nnz // len(logs)):
            by_part = sets[batch] @ self._log_odds + self._log_empty
            if blocks:
                log_state, tilt = (states[batch] @ table for table in self._by_state)
                by_part += log_state + np.log(tilt + self._tilt_empty)
            logs[batch] = log_sum_exp(by_part)
        return logs - np.log(parts)


def _blocks(model: Contamination) -> list[list[int]]:
    """Join the influential rows, those with the most correlated residuals first."""
    leverage = model.base.leverage
    rows = np.flatnonzero(leverage > _INFLUENTIAL)
    resid_variance = np.maximum(1 - leverage[rows, None], 1 / _HUGE)
    scaled = model.base.basis[rows] / np.sqrt(resid_variance)
    correlation = np.triu(np.abs(scaled @ scaled.T), 1)
    close = np.argwhere(correlation > _CLOSE)
    block_of = {row: [row] for row in rows.tolist()}
    for i, j in rows[close[np.argsort(-correlation[*close.T], kind="stable")]]:
        if (
            block_of[i] is not block_of[j]
            and len(joined := block_of[i] + block_of[j]) <= _BLOCK
        ):
            block_of |= dict.fromkeys(joined, joined)
    return [
        block
        for row, block in block_of.items()
        if row == block[0] and (len(block) > 1 or leverage[row] > _LONE)
    ]


def _states(
    model: Contamination, bad: Array, fits: SetFits, blocks: Array
) -> tuple[Array, Array]:
    """Each state's log chance given the other rows, and its tilt, whose mean is 1.

    `blocks` has one block a row. The results are by centre, block and state.
    """
    fit, size, floor = model.base, blocks.shape[1], model.kappa**-2
    states = np.arange(2**size)[:, None] >> np.arange(size) & 1
    shape = (len(bad), len(blocks), 1, size)
    x = fit.basis[blocks.ravel()]
    hat = (x @ fits.inverse).reshape(*shape, -1) @ fit.basis[blocks][:, None].mT
    resid = model.residuals(fits.shift, blocks.ravel()).reshape(shape)

    # Woodbury's identity, for the weight that each row loses in each state.
    lost = model.q * (states - bad[:, blocks].reshape(shape))
    matrix = np.eye(size) - hat * lost[..., None, :]
    inverse = np.linalg.inv(matrix)
    new_resid = np.vecdot(inverse, resid[..., None, :])
    before = fits.ssr[:, None, None]
    ssr = np.maximum(before - np.vecdot(lost * resid, new_resid), floor * before)
    logs = fit.sigma.log_kernel(ssr) - np.linalg.slogdet(matrix)[1] / 2
    logs = special.log_softmax(logs + states.sum(axis=1) * np.log(model.eps), axis=-1)

    chances = np.exp(logs)
    apart = new_resid - chances[..., None, :] @ new_resid
    error = np.abs(np.vecdot(inverse, hat).sum(axis=-1)) * fit.sigma.estimate(ssr)
    error += np.vecdot(apart, apart)
    tilt = np.minimum(error / np.vecdot(chances, error)[..., None], _HUGE)
    return logs, tilt / np.vecdot(chances, tilt)[..., None]
