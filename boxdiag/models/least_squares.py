"""statsmodels' OLS and WLS, with our solver and our four methods."""

from typing import Any

import numpy as np
from scipy import linalg
from statsmodels.regression import linear_model

from boxdiag.core.arrays import Array
from boxdiag.core.solve import Solution
from boxdiag.core.validation import one_of
from boxdiag.models import adapter
from boxdiag.models.columns import with_numpy_types
from boxdiag.models.methods import BoxMethods


class _Results(BoxMethods):
    """Keeps the solved regression with a statsmodels result for as long as its data."""

    _data_attr: list[str]

    def _attach(self, source: adapter.Source | None) -> None:
        self._source = source
        self._data_attr = [*self._data_attr, "_source"]  # for remove_data() to clear

    def get_robustcov_results(self, *args: Any, **kwargs: Any) -> Any:
        """Return the same fit with a robust covariance, as in statsmodels."""
        results = linear_model.RegressionResults.get_robustcov_results(
            self, *args, **kwargs
        )
        if results is not self:
            results._attach(self._source)
        return results


class OLSResults(_Results, linear_model.OLSResults):
    """statsmodels' OLS results, with boxdiag's four methods."""


class WLSResults(_Results, linear_model.RegressionResults):
    """statsmodels' WLS results, with boxdiag's four methods."""


class _Model:
    """Replaces the solver, which in statsmodels can lose a badly scaled column."""

    _results_class: type

    @classmethod
    def from_formula(cls, formula: str, data: Any, *args: Any, **kwargs: Any) -> Any:
        """Make a model from a formula and a frame, as in statsmodels.

        ``boxdiag.ols`` and ``boxdiag.wls`` are this method.

        Parameters
        ----------
        formula : str
            It may call the caller's own functions.
        data : pandas.DataFrame
            Rows with a missing value are left out.
        *args, **kwargs
            As in statsmodels: ``subset``, ``weights`` for WLS, and so on.

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.ols("calls ~ year", bd.datasets.load("phones")).fit()
        >>> print(round(res.params["year"], 3))
        5.041
        """
        # statsmodels counts frames to find the caller's names, and we are one more.
        depth = kwargs.pop("eval_env", None)
        if depth is None:
            depth = 1
        if isinstance(depth, int) and depth >= 0:
            depth += 1
        return super().from_formula(  # type: ignore[misc]
            formula, with_numpy_types(data), *args, eval_env=depth, **kwargs
        )

    def fit(
        self: Any,
        method: str = "pinv",
        cov_type: str = "nonrobust",
        cov_kwds: dict[str, Any] | None = None,
        use_t: bool | None = None,
    ) -> linear_model.RegressionResultsWrapper:
        """Fit by least squares.

        Parameters
        ----------
        method : {"pinv", "qr"}
            Either gives the same scaled QR. If columns are redundant, the solution
            is the shortest one, as in statsmodels.
        cov_type, cov_kwds, use_t
            As in statsmodels.

        Returns
        -------
        RegressionResultsWrapper
            A statsmodels result that also has `predictive_check`, `score_test`,
            `ridge_compatibility` and `robust_posterior`.
        """
        one_of("method", method, ("pinv", "qr"))
        source = adapter.read(self)
        regression = source.regression
        params, to_params = _shortest(regression)
        # What statsmodels' own fit leaves on the model for its results to read.
        self.pinv_wexog = to_params @ regression.basis.T
        self.normalized_cov_params = to_params @ to_params.T
        singular = linalg.svdvals(regression.coordinates)
        self.wexog_singular_values = np.pad(singular, (0, len(params) - len(singular)))
        self.rank = regression.rank
        results = self._results_class(
            self,
            params,
            normalized_cov_params=self.normalized_cov_params,
            cov_type=cov_type,
            cov_kwds=cov_kwds,
            use_t=use_t,
        )
        results._attach(source)
        return linear_model.RegressionResultsWrapper(results)


def _shortest(solution: Solution) -> tuple[Array, Array]:
    """The minimum-norm coefficients, and the map to them from the basis."""
    identity = np.eye(len(solution.params))
    unidentified = (identity - solution.to_params @ solution.coordinates)[
        :, solution.redundant
    ]
    null = linalg.qr(unidentified, mode="economic")[0]
    project = identity - null @ null.T
    return project @ solution.params, project @ solution.to_params


class OLS(_Model, linear_model.OLS):
    """Ordinary least squares on arrays, with boxdiag's four methods on its fit.

    Parameters
    ----------
    endog : array_like
        The response.
    exog : array_like
        The design. No intercept is added.
    **kwargs
        ``missing`` and ``hasconst``, as in statsmodels.

    Notes
    -----
    The fit minimises ``sum((y - X b)**2)`` by a centred and scaled QR.

    Examples
    --------
    >>> import boxdiag as bd
    >>> data = bd.datasets.load("phones").assign(const=1)
    >>> res = bd.OLS(data["calls"], data[["const", "year"]]).fit()
    >>> print(round(res.score_test("ar1").durbin_watson, 3))
    0.589
    """

    _results_class = OLSResults

    def __init__(self, endog: Any, exog: Any = None, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("weights") is not None:
            raise ValueError("OLS takes no weights. Use boxdiag.wls or boxdiag.WLS.")
        self._check_kwargs(kwargs)  # statsmodels skips this for a subclass
        endog, exog = with_numpy_types(endog), with_numpy_types(exog)
        super().__init__(endog, exog, *args, **kwargs)


class WLS(_Model, linear_model.WLS):
    """Weighted least squares on arrays, with boxdiag's four methods on its fit.

    Parameters
    ----------
    endog : array_like
        The response.
    exog : array_like
        The design. No intercept is added.
    weights : array_like
        Proportional to 1 / variance. A row with no weight is dropped, as if its
        response were missing.
    missing, hasconst
        As in statsmodels.

    Notes
    -----
    The fit minimises ``sum(weights * (y - X b)**2)`` by a centred and scaled QR.

    Examples
    --------
    >>> import boxdiag as bd
    >>> data = bd.datasets.load("phones").assign(const=1)
    >>> res = bd.WLS(data["calls"], data[["const", "year"]], 1 / data["year"]).fit()
    >>> res.score_test("ar1").n_pairs
    23
    """

    _results_class = WLSResults

    def __init__(
        self,
        endog: Any,
        exog: Any,
        weights: Any = 1.0,
        missing: str = "none",
        hasconst: bool | None = None,
        **kwargs: Any,
    ) -> None:
        self._check_kwargs(kwargs)
        endog, exog = with_numpy_types(endog), with_numpy_types(exog)
        weights = np.asarray(with_numpy_types(weights), dtype=float)
        if (weights < 0).any() or not weights.any():
            raise ValueError(adapter.BAD_WEIGHTS)
        if not weights.all():
            # statsmodels would count these rows in the degrees of freedom.
            weights, missing = np.where(weights == 0, np.nan, weights), "drop"
        super().__init__(endog, exog, weights, missing, hasconst, **kwargs)


ols = OLS.from_formula
wls = WLS.from_formula


def diagnose(fit: Any) -> linear_model.RegressionResultsWrapper:
    """Add boxdiag's four methods to a least-squares fit from statsmodels.

    Parameters
    ----------
    fit : RegressionResults
        A fit of ``OLS`` or ``WLS``, with any covariance type. It is left as it was.

    Returns
    -------
    RegressionResultsWrapper
        The same fit, which also has `predictive_check`, `score_test`,
        `ridge_compatibility` and `robust_posterior`.

    Raises
    ------
    TypeError
        For any other kind of fit.

    Warns
    -----
    BoxdiagWarning
        If the fit's coefficients are not the least-squares solution.

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> import boxdiag as bd
    >>> fit = smf.ols("diff ~ 1", bd.datasets.load("darwin")).fit()
    >>> print(round(bd.diagnose(fit).score_test("outlier").D, 2))
    59.05
    """
    original = adapter.least_squares_results(fit)
    source = getattr(original, "_source", None) or adapter.read(original.model)
    adapter.warn_unless_solved(original, source.regression)
    kind = OLSResults if isinstance(original.model, linear_model.OLS) else WLSResults
    results = kind.__new__(kind)
    vars(results).update(vars(original), _cache=dict(original._cache))
    results._attach(source)
    return linear_model.RegressionResultsWrapper(results)
