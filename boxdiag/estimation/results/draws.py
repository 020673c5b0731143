"""What every posterior's draws share: their noise, their limit and their names."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Hashable
from typing import Any

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.validation import Seed, generator, whole_number
from boxdiag.estimation.model.outliers import BadRows
from boxdiag.estimation.posterior.draws import Joint
from boxdiag.estimation.posterior.posterior import Posterior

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

# Of the coefficients, of sigma, and of any other parameters, each as a named Series.
Draws = tuple[Array, ...]
Sampler = Callable[[int, np.random.Generator], Draws]


class Sampled(ABC):
    """A posterior that can be drawn from."""

    params: Any
    bse: Any

    @property
    @abstractmethod
    def _base(self) -> Conjugate: ...

    @abstractmethod
    def _draw(self, size: int, rng: np.random.Generator) -> Draws:
        """The coefficients and sigma."""

    def _draw_all(self, size: int, rng: np.random.Generator) -> Draws:
        """Those, and the error model's parameters."""
        return self._draw(size, rng)

    def sample(self, size: int = 1000, *, rng: Seed = None) -> pd.DataFrame:
        """Independent draws from the posterior.

        Parameters
        ----------
        size : int
        rng : int or numpy.random.Generator, optional
            The same call gives the same draws. Those of another posterior are
            independent of them, whatever the seeds.

        Returns
        -------
        pandas.DataFrame
            A row for each draw, with the coefficients and then ``sigma``.

        Notes
        -----
        The default robust posterior draws each coefficient from its t distribution.
        Other robust posteriors draw from a mixture of up to 1,000 normal distributions
        that stands in for them, and whose SDs are good to a few per cent.

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.ols("calls ~ year", bd.datasets.load("phones")).fit()
        >>> print((res.robust_posterior().sample(1000)["year"] > 0.5).mean() > 0.9)
        True
        """
        return self._frame(self._draw, size, rng)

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
        frame = self._frame(self._draw_all, shape[0] * shape[1], rng).dropna(axis=1)
        names = [*map(str, frame.columns)]
        found: dict[str, Array] = {}
        for name, (_, column) in zip(names, frame.items(), strict=True):
            if "/" in name or name in _RESERVED or name in found:
                name = _unused(name.replace("/", "_"), {*names, *_RESERVED, *found})
            found[name] = column.to_numpy().reshape(shape)
        return found

    def _frame(self, sampler: Sampler, size: int, rng: Seed) -> pd.DataFrame:
        regression, moments = self._base.regression, np.r_[self.params, self.bse]
        names, size = regression.names, whole_number("size", size, 1)
        if size > (most := MAX_NUMBERS // (len(names) + 1)):
            raise ValueError(
                f"{size:,} draws of {len(names) + 1:,} columns would take too much "
                f"memory. Ask for size={most} or fewer."
            )
        seed = [int(generator(rng).integers(2**63)), _fingerprint(regression, moments)]
        coefficients, sigmas, *others = sampler(size, np.random.default_rng(seed))
        coefficients[:, np.isnan(moments[: len(names)])] = np.nan  # redundant columns
        frame = pd.DataFrame(coefficients, columns=names.copy(), copy=False)
        for column in pd.Series(sigmas, name="sigma"), *map(pd.Series, others):
            frame[_unused(column.name, frame.columns)] = column
        return frame


def with_parameters(posterior: Posterior, size: int, rng: np.random.Generator) -> Draws:
    """Draw the coefficients, sigma and the error model's parameters together."""
    if (joint := posterior.joint) and joint.model.switches:
        chosen, others = model_parameters(joint, size, rng)
        theta, rank = joint.states.theta, joint.model.rank
        shifts = theta[chosen, :rank] - theta[:, :rank].mean(axis=0)
        sigmas = np.exp(theta[:, rank])
    else:
        members = posterior.members
        chosen, shifts = members.draw(size, rng)
        sigmas, others = members.sigmas, _named(members.values, chosen)
    unit, mean = posterior.estimates.scale.unit, posterior.estimates.params.to_numpy()
    coefficients = mean + shifts @ (posterior.base.to_params * unit).T
    return coefficients, sigmas[chosen] * unit, *others


def model_parameters(
    joint: Joint, size: int, rng: np.random.Generator
) -> tuple[Array, list[pd.Series]]:
    """Choose states, with as few repeats as can be, and give their parameters."""
    count = len(joint.states)
    chosen = rng.permutation(max(size, count))[:size] % count
    return chosen, _named(parameter_draws(joint), chosen)


def parameter_draws(joint: Joint) -> dict[str, Array]:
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


def _fingerprint(regression: Regression, moments: Array) -> int:
    """Two posteriors that shared a seed would have perfectly correlated draws."""
    rows = pd.util.hash_pandas_object(pd.Series(regression.response, regression.labels))
    rounded = [f"{x:.7e}" for x in moments]  # the last digits can vary with the BLAS
    described = regression.about.subject, [*map(str, regression.names)], rounded
    digest = hashlib.sha256(rows.to_numpy().tobytes() + repr(described).encode())
    return int.from_bytes(digest.digest())
