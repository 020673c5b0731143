"""The public `Prior` class, and its conversion to rows of a regression."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from boxdiag.core.conjugate import prior as rows
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.prior import PriorRows
from boxdiag.core.conjugate.semiconjugate import SemiConjugate
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.validation import LARGEST, SMALLEST, boolean, number, valid_scale
from boxdiag.models.priors.named import (
    independent_rows,
    named_rows,
    read_mean,
    read_normals,
)
from boxdiag.models.reading import adapter
from boxdiag.models.reading.coding import Coding
from boxdiag.wording import listing

Normals = Mapping[Any, tuple[float, float]]

_KNOWN_SIGMA_DF = 1e9  # a sigma_df at which the two kinds of prior are one


@dataclass(frozen=True)
class _CoefficientPrior:
    """A prior on the coefficients, with the SDs of `make` times `scale`."""

    label: str
    make: Callable[[Regression], PriorRows]
    scale: float = 1.0
    in_data_units: bool = False  # or else in units of sigma
    is_conjugate: bool = True
    coding: Coding | None = None


def _named_prior(
    names: pd.Index, make: Callable[[Regression], PriorRows], conjugate: object
) -> _CoefficientPrior:
    conjugate = boolean("conjugate", conjugate)
    if not len(names):
        return _CoefficientPrior("flat", make)
    label = f"{'conjugate normal' if conjugate else 'normal'} on {listing(names)}"
    return _CoefficientPrior(label, make, in_data_units=True, is_conjugate=conjugate)


class Prior:
    """A normal prior for a linear model, in the data's units.

    Parameters
    ----------
    coef : dict, optional
        Maps a column's name, as ``params`` prints it, to (mean, SD). A term's name,
        such as ``"C(state)"``, gives that to each of its columns that is not named
        itself, independently. Columns that are left out get a flat prior. The intercept
        is the one printed, not a centred one.
    sigma : float, optional
        A guess at the errors' SD; in a weighted fit, that of a row with weight 1.
    sigma_df : float, optional
        How many observations that guess is worth: ``inf`` if sigma is known, and 0 if
        there is no prior information. Give it with `sigma`.
    conjugate : bool
        Whether the SDs are as stated only if the errors' SD is `sigma`, and grow with
        it otherwise, as in Box's (3.1). Without `sigma`, the data's estimate s stands
        in for it, which is approximate and gives Theil's mixed estimate.

    Notes
    -----
    With no `sigma`, the prior is flat in its logarithm. Otherwise::

        coefficient ~ N(mean, SD^2)
        coefficient ~ N(mean, (SD * true sigma / sigma)^2), if conjugate
        true sigma^2 ~ sigma_df * sigma^2 / chi-square(sigma_df)

    Examples
    --------
    >>> import boxdiag as bd
    >>> prior = bd.Prior({"air_flow": (0.5, 0.25)}, sigma=3, sigma_df=10)
    >>> prior
    <Prior: normal on air_flow; sigma 3 on 10 df>
    """

    def __init__(
        self,
        coef: Normals | None = None,
        *,
        sigma: float | None = None,
        sigma_df: float | None = None,
        conjugate: bool = False,
    ) -> None:
        if (sigma is None) != (sigma_df is None):
            raise ValueError(
                "Give sigma and sigma_df together. sigma_df is how many observations "
                "the guess is worth: inf if sigma is known, or 0 for no prior "
                "information."
            )
        self._sigma = self._sigma_df = None
        if sigma is not None:
            remedy = "It is the errors' SD, so give a positive number."
            self._sigma = number("sigma", sigma, SMALLEST, LARGEST, remedy)
            remedy = (
                "Give a number from 0, for no prior information, to inf, for a known "
                "sigma."
            )
            self._sigma_df = number("sigma_df", sigma_df, 0, math.inf, remedy)
        normals = read_normals("coef", {} if coef is None else coef)
        make = partial(independent_rows, normals)
        self._belief = _named_prior(normals.index, make, conjugate)

    @property
    def sigma(self) -> float | None:
        return self._sigma

    @property
    def sigma_df(self) -> float | None:
        return self._sigma_df

    @classmethod
    def from_cov(
        cls,
        mean: Any,
        cov: Any,
        *,
        sigma: float | None = None,
        sigma_df: float | None = None,
        conjugate: bool = False,
    ) -> "Prior":
        """Make a prior under which the coefficients are correlated.

        Parameters
        ----------
        mean : dict or pandas.Series
            Maps a column's name to its prior mean.
        cov : pandas.DataFrame or array_like
            Their covariance, in the data's units. A frame is matched by name, and an
            array is in the order of `mean`.
        sigma, sigma_df, conjugate : optional
            As in `Prior`.

        Examples
        --------
        >>> import boxdiag as bd
        >>> bd.Prior.from_cov({"a": 1, "b": -0.7}, [[0.02, -0.01], [-0.01, 0.02]])
        <Prior: normal on a and b; sigma unstated>
        """
        if not isinstance(mean, Mapping | pd.Series):
            raise ValueError(
                'mean needs the columns\' names, as in {"x1": 2, "x2": 0}.'
            )
        names = pd.Index(list(mean.keys()), tupleize_cols=False)
        if isinstance(cov, pd.DataFrame):
            if not set(names) == set(cov.index) == set(cov.columns):
                raise ValueError(
                    f"Label the rows and columns of cov with {listing(names)}, as in "
                    "mean. To go by position, pass an array."
                )
            cov = cov.loc[names, names]
        means = np.array([read_mean(name, value) for name, value in mean.items()])
        cov = np.array(cov, dtype=float, ndmin=2)
        if cov.shape != (len(names),) * 2 or not np.isfinite(cov).all():
            raise ValueError(
                f"cov must be a finite matrix with a row and a column for each of the "
                f"{len(names)} means. To make a column's prior flat, leave it out."
            )
        make = partial(named_rows, names, rows.correlated_rows(means, cov))
        belief = _named_prior(names, make, conjugate)
        return cls(sigma=sigma, sigma_df=sigma_df)._with(belief)

    @classmethod
    def ridge(
        cls, gamma: float, *, sigma: float | None = None, sigma_df: float | None = None
    ) -> "Prior":
        """Make the prior behind ridge regression, which leaves the constant flat.

        Parameters
        ----------
        gamma : float
            As in ``ridge_compatibility``. A slope is N(0, sigma^2 / gamma) when its
            column is centred and scaled to unit length.
        sigma, sigma_df : float, optional
            As in `Prior`. This prior is conjugate, and needs neither.

        Examples
        --------
        >>> import boxdiag as bd
        >>> bd.Prior.ridge(0.05)
        <Prior: ridge, gamma = 0.05; sigma unstated>
        """
        remedy = "Give a positive number such as 0.05. For no shrinkage, use no prior."
        gamma = number("gamma", gamma, 1e-200, 1e200, remedy)
        label = f"ridge, gamma = {gamma:.4g}"
        belief = _CoefficientPrior(label, rows.ridge_rows, gamma**-0.5)
        return cls(sigma=sigma, sigma_df=sigma_df)._with(belief)

    @classmethod
    def g(
        cls, g: float, *, sigma: float | None = None, sigma_df: float | None = None
    ) -> "Prior":
        """Make Zellner's g-prior, which leaves the constant flat.

        Parameters
        ----------
        g : float
            The slopes are N(0, g sigma^2 (Z'Z)^-1), for the centred regressors Z. With
            g equal to the number of rows, the prior is worth about one row.
        sigma, sigma_df : float, optional
            As in `Prior`. This prior is conjugate, and needs neither.

        Examples
        --------
        >>> import boxdiag as bd
        >>> bd.Prior.g(21)
        <Prior: Zellner's g-prior, g = 21; sigma unstated>
        """
        remedy = "Give a positive number, such as the number of rows."
        g = number("g", g, 1e-200, 1e200, remedy)
        belief = _CoefficientPrior(
            f"Zellner's g-prior, g = {g:.4g}", rows.g_rows, g**0.5
        )
        return cls(sigma=sigma, sigma_df=sigma_df)._with(belief)

    @classmethod
    def from_results(cls, fit: Any) -> "Prior":
        """Use an earlier fit's posterior as the prior for a new batch of data.

        The check then asks whether the new batch agrees with the old.

        Parameters
        ----------
        fit : results of OLS, WLS or bayes_lm
            Its response and columns must be in the new model, and mean the same there;
            to check that, the prior keeps a formula's variables. Other columns get a
            flat prior. Robust standard errors are not used.

        Notes
        -----
        From least squares, the coefficients are N(b, sigma^2 (X'X)^-1), and sigma is
        s on the residual degrees of freedom. The prior is always conjugate. So any SDs
        that were stated for the earlier fit hold at the two batches' pooled sigma.

        Examples
        --------
        >>> import boxdiag as bd
        >>> phones = bd.datasets.load("phones")
        >>> bd.Prior.from_results(bd.ols("calls ~ year", phones[:12]).fit())
        <Prior: an earlier fit of 12 observations; sigma 0.8061 on 10 df>
        """
        posterior = adapter.read_fit(fit).posterior
        if posterior.sigma.df:  # with none, the fit still informs the coefficients
            posterior.require_df(0, "A prior")
        df = posterior.error_df
        prior = cls(sigma=posterior.error_sd, sigma_df=df) if df else cls()
        label = f"an earlier fit of {posterior.nobs:,} observations"
        if isinstance(posterior, SemiConjugate):
            make = partial(_at_pooled_sigma, posterior)
        else:
            make = partial(named_rows, posterior.regression.names, posterior.as_prior())
        return prior._with(_CoefficientPrior(label, make, coding=Coding.of(fit.model)))

    @classmethod
    def from_imaginary(
        cls,
        estimate: Normals,
        belief: Normals,
        *,
        sigma: float | None = None,
        sigma_df: float | None = None,
        conjugate: bool = False,
    ) -> "Prior":
        """Good's device of imaginary results: Bayes' theorem, run backwards.

        Parameters
        ----------
        estimate : dict
            Maps a column's name to the (estimate, standard error) of an imagined study.
        belief : dict
            Maps the same names to the (mean, SD) that you would then believe.
        sigma, sigma_df, conjugate : optional
            As in `Prior`.

        Notes
        -----
        Precisions add, and so do means times precisions. So the prior has::

            1 / SD^2 = 1 / belief SD^2 - 1 / standard error^2

        Examples
        --------
        >>> import boxdiag as bd
        >>> prior = bd.Prior.from_imaginary({"year": (5, 1)}, {"year": (3.56, 0.8)})
        >>> res = bd.bayes_lm("calls ~ year", bd.datasets.load("phones"), prior).fit()
        >>> res.summary_frame().filter(like="prior").loc["year"].round(2).tolist()
        [1.0, 1.33]
        """
        imagined = read_normals("estimate", estimate)
        after = read_normals("belief", belief)
        if unpaired := set(imagined.index) ^ set(after.index):
            raise ValueError(
                f"Only one of estimate and belief names {listing([*unpaired])}. Give "
                "both for each coefficient."
            )
        coef = {}
        for name, value, error in imagined.itertuples():
            mean, sd = belief[name]
            if (mean, sd) == (value, error):  # taking it as it stands is a flat prior
                continue
            if sd >= error:
                raise ValueError(
                    f"The judgements of {name!r} are incoherent. A prior can only add "
                    f"to a study, so your SD afterwards ({sd:g}) must be less than its "
                    f"standard error ({error:g})."
                )
            share = 1 - (sd / error) ** 2  # of the belief's precision, due to the prior
            coef[name] = value + (mean - value) / share, sd / share**0.5
        return cls(coef, sigma=sigma, sigma_df=sigma_df, conjugate=conjugate)

    def scaled(self, scale: float) -> "Prior":
        """Return the same prior, with each coefficient's SD multiplied by `scale`.

        Examples
        --------
        >>> import boxdiag as bd
        >>> bd.Prior({"x": (0, 1)}).scaled(3)
        <Prior: normal on x, with SDs times 3; sigma unstated>
        """
        belief, scale = self._belief, valid_scale(scale)
        label = f"{belief.label}, with SDs times {scale:.4g}"
        return self._with(replace(belief, label=label, scale=belief.scale * scale))

    def __str__(self) -> str:
        sigma = "unstated" if self.sigma is None else f"{self.sigma:.4g}"
        if self.sigma_df is not None:
            is_known = math.isinf(self.sigma_df)
            sigma += ", known" if is_known else f" on {self.sigma_df:.7g} df"
        return f"{self._belief.label}; sigma {sigma}"

    def __repr__(self) -> str:
        return f"<Prior: {self}>"

    def _with(self, belief: _CoefficientPrior) -> "Prior":
        prior = copy.copy(self)
        prior._belief = belief
        return prior

    def _for(self, model: Any, regression: Regression) -> PriorRows:
        """Return the rows that this prior adds to a regression."""
        belief = self._belief
        if belief.coding:
            belief.coding.require_same(model)
        made = belief.make(regression).scaled(belief.scale)
        made = replace(made, sigma=self.sigma or 0.0, sigma_df=self.sigma_df or 0)
        if belief.make in (rows.ridge_rows, rows.g_rows):
            return replace(made, remake=partial(self._for, None))
        if not belief.in_data_units:
            return made
        if made.sigma and (belief.is_conjugate or made.sigma_df > _KNOWN_SIGMA_DF):
            return made.scaled(1 / made.sigma)
        unit = _pooled_sd(regression, made)
        if belief.is_conjugate:
            return replace(made.scaled(1 / unit), sigma=unit, is_approximate=True)
        return replace(made.scaled(1 / unit), matched_at=unit)


def _at_pooled_sigma(earlier: SemiConjugate, regression: Regression) -> PriorRows:
    """Return an earlier posterior as a prior that holds at the pooled sigma.

    A small first batch can misjudge sigma, and so would rescale a stated SD.
    """
    belief = PriorRows.flat(len(regression.names), earlier.error_sd, earlier.error_df)
    held = earlier.as_prior_at(_pooled_sd(regression, belief))
    return named_rows(earlier.regression.names, held, regression)


def _pooled_sd(regression: Regression, prior: PriorRows) -> float:
    """Estimate sigma without using the coefficients' prior."""
    if regression.defect and not prior.sigma_df:
        raise ValueError(
            "The data leave no residuals to estimate sigma from. Give the prior sigma, "
            "with either a sigma_df above 0 or conjugate=True."
        )
    return Conjugate.of(regression, prior.on_sigma_alone()).error_sd


def rows_for(
    prior: object, model: Any, regression: Regression, default: PriorRows | None = None
) -> PriorRows | None:
    """Convert the user's ``prior``, keeping a fixed scale from the `default` one."""
    if not (prior is None or isinstance(prior, Prior)):
        raise TypeError(
            f"prior cannot be a {type(prior).__name__}. Use boxdiag.Prior(...), or "
            "Prior.from_results(fit) for an earlier fit."
        )
    if prior and default and default.is_fixed_scale and not prior.sigma_df:
        prior = Prior(sigma=default.sigma, sigma_df=np.inf)._with(prior._belief)
    return None if prior is None else prior._for(model, regression)
