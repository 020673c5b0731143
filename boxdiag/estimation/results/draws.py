"""What every posterior's draws share: their noise, their limit and their names."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Hashable

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.regression import Regression
from boxdiag.core.validation import Seed, generator, whole_number
from boxdiag.estimation.joint import Joint
from boxdiag.estimation.posterior import Posterior
from boxdiag.estimation.rows.bad import BadRows

MAX_NUMBERS = 10**8  # draws times columns, which is 800 MB
# The dimensions that ArviZ makes, which would displace variables of the same names.
_RESERVED = ("chain", "draw", "sample", "summary", "metric", "hdi", "ci_bound")
# The parameters' names, by their faults' or by their keys in the members' `values`.
_NAMES = {
    "boxcox": "power",
    "lambda": "power",
    "ar1": "phi",
    "outlier": "outlier_share",
    "share": "outlier_share",
    "sign": "sign_share",
    "tails": "inverse_df",
    "skew": "skewness",
    "variance": "sd_ratio",
    "cluster": "group_share",
    "curvature": "curve_share",
}

# Takes a size and a generator to draws of the coefficients, of sigma, and perhaps of
# other parameters, each as a named Series.
Sampler = Callable[[int, np.random.Generator], tuple[Array, ...]]


class Sampled(ABC):
    """A posterior that can be drawn from."""

    @abstractmethod
    def sample(self, size: int = 1000, *, rng: Seed = None) -> pd.DataFrame: ...

    def _sample_all(self, size: int, rng: Seed) -> pd.DataFrame:
        return self.sample(size, rng=rng)

    def draws(
        self, size: int = 1000, *, chains: int = 4, rng: Seed = None
    ) -> dict[str, Array]:
        """Draws of the coefficients and of the error model, as ArviZ takes them.

        Parameters
        ----------
        size, chains : int
            The draws in each chain, and the chains. Their order is random, so
            ArviZ's checks of convergence say nothing; `mcse` has a sampler's error.
        rng : int or numpy.random.Generator, optional

        Returns
        -------
        dict
            Maps the name of each coefficient, of ``sigma`` and of each parameter of the
            error model, such as ``power`` or ``phi``, to a (chains, size) array.

        Notes
        -----
        A slash in a name becomes an underscore. A name that ArviZ reserves, such as
        ``draw``, gains one at the end; so does a parameter's that a coefficient has.

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.bayes_lm("calls ~ year", bd.datasets.load("phones")).fit()
        >>> res.draws()["year"].shape
        (4, 1000)
        """
        shape = whole_number("chains", chains, 1), whole_number("size", size, 1)
        frame = self._sample_all(shape[0] * shape[1], rng).dropna(axis=1)
        names = [*map(str, frame.columns)]
        found: dict[str, Array] = {}
        for name, (_, column) in zip(names, frame.items(), strict=True):
            if "/" in name or name in _RESERVED or name in found:
                name = _unused(name.replace("/", "_"), {*names, *_RESERVED, *found})
            found[name] = column.to_numpy().reshape(shape)
        return found


def with_parameters(
    posterior: Posterior, size: int, rng: np.random.Generator
) -> tuple[Array, ...]:
    """Draw the coefficients, sigma and the error model's parameters together."""
    if (joint := posterior.joint) and joint.model.switches:
        chosen, rank = _some_states(joint, size, rng), joint.model.rank
        theta, values = joint.states.theta, _parameters(joint)
        shifts = theta[chosen, :rank] - theta[:, :rank].mean(axis=0)
        sigmas = np.exp(theta[:, rank])
    else:
        chosen, shifts = posterior.members.draw(size, rng)
        sigmas, values = posterior.members.sigmas, posterior.members.values
    unit, mean = posterior.estimates.scale.unit, posterior.estimates.params.to_numpy()
    coefficients = mean + shifts @ (posterior.base.to_params * unit).T
    return coefficients, sigmas[chosen] * unit, *_named(values, chosen)


def beside_parameters(
    sampler: Sampler, joint: Joint, size: int, rng: np.random.Generator
) -> tuple[Array, ...]:
    """A sampler's draws, with independent ones of an error model's parameters."""
    drawn = sampler(size, rng)
    return *drawn, *_named(_parameters(joint), _some_states(joint, size, rng))


def _some_states(joint: Joint, size: int, rng: np.random.Generator) -> Array:
    """In random order, with as few repeats as can be."""
    count = len(joint.states)
    return rng.permutation(max(size, count))[:size] % count


def _parameters(joint: Joint) -> dict[str, Array]:
    """In each state. Where a fault is absent, they have the values of normal errors."""
    model, states = joint.model, joint.states
    found, faults = model.sizes(states), np.array([x.fault for x in model.switches])
    has = {fault: states.on[:, faults == fault].any(axis=1) for fault in found}
    if "tails" in found:  # since normal tails have infinite df
        found["tails"] = 1 / found["tails"]
    for fault in found.keys() & {"outlier", "tails", "skew"}:
        found[fault] = np.where(has[fault], found[fault], 0)
    if bad := model.find(BadRows):
        law = bad.law(*model.own(bad, states))
        kappa = np.maximum(np.abs(law.shift), law.spread)[:, 0]
        found["kappa"] = np.where(has["outlier"], kappa, 1)
        found["direction"] = np.sign(law.shift[:, 0])
    if (share := found.get("cluster")) is not None:
        sigma = np.exp(states.theta[:, model.rank]) * model.pilot.unit
        # The share is of a row with the typical weight.
        ratio = np.sqrt(share / (1 - share)) / model.pilot.root_weight
        found["group_sd"] = sigma * ratio
    return found


def _named(values: dict[str, Array], chosen: Array) -> list[pd.Series]:
    return [pd.Series(x[chosen], name=_NAMES.get(k, k)) for k, x in values.items()]


def _unused(name: str, taken: Container[Hashable]) -> str:
    while name in taken:
        name += "_"
    return name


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
    coefficients, sigmas, *others = sampler(size, np.random.default_rng(seed))
    coefficients[:, np.isnan(moments[: len(names)])] = np.nan  # redundant columns
    frame = pd.DataFrame(coefficients, columns=names.copy(), copy=False)
    for column in pd.Series(sigmas, name="sigma"), *map(pd.Series, others):
        frame[_unused(column.name, frame.columns)] = column
    return frame


def _fingerprint(regression: Regression, moments: Array) -> int:
    """Two posteriors that shared a seed would have perfectly correlated draws."""
    rows = pd.util.hash_pandas_object(pd.Series(regression.response, regression.labels))
    rounded = [f"{x:.7e}" for x in moments]  # the last digits can vary with the BLAS
    described = regression.about.subject, [*map(str, regression.names)], rounded
    digest = hashlib.sha256(rows.to_numpy().tobytes() + repr(described).encode())
    return int.from_bytes(digest.digest())
