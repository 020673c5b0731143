"""Good's density estimate: likelihood, less a penalty on a rough square root."""

import numpy as np

from boxdiag.core.arrays import Array


def penalised_density(counts: Array, smoothing: float) -> Array:
    """Return the share in each of a histogram's equal cells.

    For g the root of the shares, this maximises the log likelihood less a multiple of
    the sum of g's squared second differences. `smoothing` sets that multiple, as the
    number of cells over which a count is spread.
    """
    shares, identity = counts / counts.sum(), np.eye(len(counts))
    bends = np.diff(identity, 2, axis=0) * smoothing**2
    # The identity stands for the constraint on g'g. Meeting that by scaling afterwards
    # only rescales the penalty, and leaves a concave problem for Newton's method.
    penalty, seen = bends.T @ bends + identity, counts > 0
    root = np.full(len(counts), len(counts) ** -0.5)
    for _ in range(100):
        pull = np.divide(shares, root, out=np.zeros_like(root), where=seen)
        curvature = np.divide(pull, root, out=np.zeros_like(root), where=seen)
        step = np.linalg.solve(penalty + np.diag(curvature), pull - penalty @ root)
        overshoot = -1.5 * np.min(step[seen] / root[seen])  # the root stays positive
        root += step / max(1, overshoot)
        if np.abs(step).max() < 1e-9:
            break
    return root**2 / (root @ root)
