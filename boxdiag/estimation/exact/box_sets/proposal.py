"""The importance sampler's proposal distribution on sets of outliers."""

import numpy as np
from scipy import sparse, special

from boxdiag.core.arrays import Array, batches, log_sum_exp
from boxdiag.estimation.model.contaminated import Contamination, SetFits, Sets

_BLOCK = 4  # rows at most
_STATES = 2**_BLOCK  # bit k of a block's state says whether its kth row is an outlier
_TILTED = 0.3  # the share of draws in which one block is tilted
_INFLUENTIAL, _LONE = 0.2, 0.5  # the leverage to join a block, and to be one alone
_CLOSE = 0.3  # correlation of residuals, above which two rows are joined
_MOST_LOG_ODDS = 25  # so that every row can be drawn as valid
_HUGE = 1e9  # in place of infinity, where differences are taken


class SetProposal:
    """A mixture with one component for each of some sets, its centres.

    In a component the rows are independent, each with its probability of being an
    outlier given the rest of that centre. Rows that determine a coefficient together,
    such as replicates, are drawn as a block, since any of them could be the outlier.

    A rare state of a block can still dominate an SD, as when all its rows are outliers.
    So in some draws, one block's states are tilted by the error that they leave in its
    fit.
    """

    def __init__(self, model: Contamination, centres: Array) -> None:
        n, blocks = model.base.nobs, _blocks(model)
        sizes = np.array([len(block) for block in blocks], dtype=int)
        log_odds = np.empty(centres.shape)
        logs = np.full((len(centres), len(blocks), _STATES), -_HUGE)
        tilt = np.zeros_like(logs)
        by_size = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
        block_rows = [np.array([blocks[i] for i in some]) for some in by_size]
        for batch, _, fits in model.in_batches(sparse.csr_array(centres), n):
            log_odds[batch] = model.log_odds(centres[batch], fits)
            for some, rows in zip(by_size, block_rows, strict=True):
                place = batch, some, slice(2 ** rows.shape[1])
                logs[place], tilt[place] = _states(model, centres[batch], fits, rows)

        log_odds.clip(max=_MOST_LOG_ODDS, out=log_odds)
        self._rows = np.array([row for block in blocks for row in block], dtype=int)
        self._block = np.repeat(np.arange(len(blocks)), sizes)
        self._bit = np.array([1 << k for size in sizes for k in range(size)], dtype=int)
        self._tilted = _TILTED if blocks else 0.0
        self._cdfs = np.cumsum([np.exp(logs), np.exp(logs) * tilt], axis=-1)
        self._cdfs /= self._cdfs[..., -1:]

        # All is measured from the empty set, so that a set costs only its outliers.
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

        Their number is Poisson, so that the sets are included independently.
        """
        n, n_centres = self._log_odds.shape
        blocks, drawn = np.arange(self._cdfs.shape[2]), []
        for centre, count in enumerate(rng.poisson(mean_count / n_centres, n_centres)):
            probs = special.expit(self._log_odds[:, centre])
            for batch in batches(count, n + len(blocks) * _STATES):
                size = batch.stop - batch.start
                is_outlier = rng.random((size, n)) < probs
                if len(blocks):
                    chosen = rng.random((size, 1)) * len(blocks) // self._tilted
                    cdfs = self._cdfs[(chosen == blocks).astype(int), centre, blocks]
                    states = np.argmax(rng.random((*cdfs.shape[:2], 1)) < cdfs, axis=2)
                    is_outlier[:, self._rows] = states[:, self._block] & self._bit
                drawn.append(np.packbits(is_outlier, axis=1))
        return np.concatenate(drawn)

    def log_prob(self, sets: Sets) -> Array:
        """The log probability of each set in one draw."""
        (n, n_centres), blocks = self._log_odds.shape, self._cdfs.shape[2]
        code = sparse.csr_array((self._bit, (self._rows, self._block)), (n, blocks))
        coded = sets @ code
        states = sparse.csr_array(
            (np.ones(coded.nnz), coded.indices * _STATES + coded.data, coded.indptr),
            (sets.shape[0], blocks * _STATES),
        )
        logs = np.empty(sets.shape[0])
        for batch in batches(len(logs), n_centres + sets.nnz // len(logs)):
            by_centre = sets[batch] @ self._log_odds + self._log_empty
            if blocks:
                log_state, tilt = (states[batch] @ table for table in self._by_state)
                by_centre += log_state + np.log(tilt + self._tilt_empty)
            logs[batch] = log_sum_exp(by_centre)
        return logs - np.log(n_centres)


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
        joined = block_of[i] + block_of[j]
        if block_of[i] is not block_of[j] and len(joined) <= _BLOCK:
            block_of |= dict.fromkeys(joined, joined)
    return [
        block
        for row, block in block_of.items()
        if row == block[0] and (len(block) > 1 or leverage[row] > _LONE)
    ]


def _states(
    model: Contamination, is_outlier: Array, fits: SetFits, blocks: Array
) -> tuple[Array, Array]:
    """Each state's log conditional probability, and its tilt, whose mean is 1.

    `blocks` has one block a row. The results are by centre, block and state.
    """
    fit, size, floor = model.base, blocks.shape[1], model.kappa**-2
    states = np.arange(2**size)[:, None] >> np.arange(size) & 1
    shape = (len(is_outlier), len(blocks), 1, size)
    x = fit.basis[blocks.ravel()]
    hat = (x @ fits.inverse).reshape(*shape, -1) @ fit.basis[blocks][:, None].mT
    resid = model.residuals(fits.shift, blocks.ravel()).reshape(shape)

    # Woodbury's identity, for the weight that each row loses in each state.
    lost = model.q * (states - is_outlier[:, blocks].reshape(shape))
    matrix = np.eye(size) - hat * lost[..., None, :]
    inverse = np.linalg.inv(matrix)
    new_resid = np.vecdot(inverse, resid[..., None, :])
    before = fits.ssr[:, None, None]
    ssr = np.maximum(before - np.vecdot(lost * resid, new_resid), floor * before)
    logs = fit.sigma.log_kernel(ssr) - np.linalg.slogdet(matrix)[1] / 2
    others = is_outlier.sum(axis=1, keepdims=True) - is_outlier[:, blocks].sum(axis=2)
    logs += model.log_prior[others[..., None] + states.sum(axis=1)]
    logs = special.log_softmax(logs, axis=-1)

    probs = np.exp(logs)
    deviations = new_resid - probs[..., None, :] @ new_resid
    error = np.abs(np.vecdot(inverse, hat).sum(axis=-1)) * fit.sigma.estimate(ssr)
    error += np.vecdot(deviations, deviations)
    tilt = np.minimum(error / np.vecdot(probs, error)[..., None], _HUGE)
    return logs, tilt / np.vecdot(probs, tilt)[..., None]
