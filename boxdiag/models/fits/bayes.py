"""The Bayesian linear model."""

from dataclasses import replace
from typing import Any

from boxdiag.models.fits.bayes_results import BayesResults
from boxdiag.models.fits.least_squares import WLS
from boxdiag.models.priors.prior import Prior, rows_for
from boxdiag.models.reading import adapter, formulas


class BayesLM(WLS):
    """A Bayesian linear model on arrays; `bayes_lm` is its formula form.

    Parameters
    ----------
    endog : array_like
        The response.
    exog : array_like
        The design. No intercept is added. The columns of a NumPy array are named
        ``const``, ``x1``, ``x2`` and so on, as in statsmodels.
    prior : Prior, optional
        By default flat on the coefficients and log sigma.
    weights : array_like, optional
        Proportional to 1 / variance. A row with no weight is dropped.
    **kwargs
        ``missing``, as in statsmodels.

    Notes
    -----
    Given sigma, let the prior have mean m and precision ``P / sigma^2``. The posterior
    is this, averaged over sigma: in closed form if P is free of sigma, as it is in a
    conjugate prior, and otherwise by quadrature::

        N((X'X + P)^-1 (X'y + P m), sigma^2 (X'X + P)^-1)

    Examples
    --------
    >>> import boxdiag as bd
    >>> prior = bd.Prior({"const": (70, 2**0.5)}, sigma=1, sigma_df=float("inf"))
    >>> res = bd.BayesLM([77, 74, 75, 78], [1, 1, 1, 1], prior).fit()
    >>> print(res.params.round(1).item(), res.predictive_check().pvalue < 0.001)
    75.3 True
    """

    def __init__(
        self,
        endog: Any,
        exog: Any,
        prior: Prior | None = None,
        weights: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(endog, exog, 1.0 if weights is None else weights, **kwargs)
        self.prior = prior

    @classmethod
    def from_formula(  # type: ignore[override]
        cls, formula: str, data: Any, prior: Prior | None = None, **kwargs: Any
    ) -> "BayesLM":
        """Make a Bayesian linear model from a formula and a frame.

        ``boxdiag.bayes_lm`` is this method.

        Parameters
        ----------
        formula : str
        data : pandas.DataFrame
            Rows with a missing value are left out.
        prior : Prior, optional
            By default flat, which gives the intervals of least squares.
        **kwargs
            ``weights``, an array or a column's name, and ``subset``, as in `wls`.

        Examples
        --------
        >>> import boxdiag as bd
        >>> prior = bd.Prior({"year": (1, 0.5)})
        >>> res = bd.bayes_lm("calls ~ year", bd.datasets.load("phones"), prior).fit()
        >>> print(round(res.params["year"], 3))
        1.287
        """
        kwargs["eval_env"] = formulas.one_frame_deeper(kwargs.get("eval_env"))
        return super().from_formula(formula, data, prior=prior, **kwargs)

    def fit(self) -> BayesResults:  # type: ignore[override]
        """Find the posterior."""
        source = adapter.read(self, "Bayesian")
        rows = rows_for(self.prior, self, source.regression)
        return BayesResults.of(self, replace(source, prior=rows), self.prior or Prior())

    def fit_regularized(self, *args: Any, **kwargs: Any) -> Any:
        """Not available, since it would ignore the prior."""
        raise TypeError(
            "Use .fit(). For a ridge penalty, pass prior=Prior.ridge(gamma)."
        )


bayes_lm = BayesLM.from_formula
