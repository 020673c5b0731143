"""What every posterior's ``sample`` shares: its noise, its limit and its frame."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.regression import Regression
from boxdiag.core.validation import Seed, generator, whole_number

MAX_NUMBERS = 10**8  # draws times columns, which is 800 MB

# Takes a size and a generator to draws of the coefficients and of sigma.
Sampler = Callable[[int, np.random.Generator], tuple[Array, Array]]


class Sampled(ABC):
    """A posterior that can be drawn from."""

    @abstractmethod
    def sample(self, size: int = 1000, *, rng: Seed = None) -> pd.DataFrame: ...

    def draws(
        self, size: int = 1000, *, chains: int = 4, rng: Seed = None
    ) -> dict[str, Array]:
        """The draws of `sample`, as ArviZ takes them.

        Parameters
        ----------
        size, chains : int
            The draws in each chain, and the chains. All the draws are independent, so
            ArviZ's checks of convergence say nothing; `mcse` has a sampler's error.
        rng : int or numpy.random.Generator, optional

        Returns
        -------
        dict
            Maps each coefficient's name, and ``sigma``, to a (chains, size) array.

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.bayes_lm("calls ~ year", bd.datasets.load("phones")).fit()
        >>> res.draws()["year"].shape
        (4, 1000)
        """
        shape = whole_number("chains", chains, 1), whole_number("size", size, 1)
        frame = self.sample(shape[0] * shape[1], rng=rng).dropna(axis=1)
        return {str(name): x.to_numpy().reshape(shape) for name, x in frame.items()}


def draws_frame(
    sampler: Sampler, regression: Regression, moments: Array, size: int, rng: Seed
) -> pd.DataFrame:
    """Draw from a posterior, whose `moments` are its means and then its SDs."""
    names, size = regression.names, whole_number("size", size, 1)
    if size > (most := MAX_NUMBERS // (len(names) + 1)):
        raise ValueError(
            f"{size:,} draws of {len(names) + 1:,} columns would take too much memory. "
            f"Ask for size={most} or fewer."
        )
    seed = [int(generator(rng).integers(2**63)), _fingerprint(regression, moments)]
    coefficients, sigmas = sampler(size, np.random.default_rng(seed))
    coefficients[:, np.isnan(moments[: len(names)])] = np.nan  # redundant columns
    frame = pd.DataFrame(coefficients, columns=names.copy(), copy=False)
    frame["sigma_" if "sigma" in names else "sigma"] = sigmas
    return frame


def _fingerprint(regression: Regression, moments: Array) -> int:
    """Two posteriors that shared a seed would have perfectly correlated draws."""
    rows = pd.util.hash_pandas_object(pd.Series(regression.response, regression.labels))
    rounded = [f"{x:.7e}" for x in moments]  # the last digits can vary with the BLAS
    described = regression.about.subject, [*map(str, regression.names)], rounded
    digest = hashlib.sha256(rows.to_numpy().tobytes() + repr(described).encode())
    return int.from_bytes(digest.digest())
