"""statsmodels' OLS and WLS, with our solver and our four methods."""

import copy
import sys
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg
from statsmodels.regression import linear_model
from statsmodels.tools.sm_exceptions import ValueWarning

from boxdiag.core.arrays import Array
from boxdiag.core.validation import one_of, warn
from boxdiag.models.fits.absorbed import AbsorbedOLSResults, AbsorbedWLSResults
from boxdiag.models.fits.results import OLSResults, WLSResults
from boxdiag.models.reading import adapter, formulas, frames, misread
from boxdiag.models.reading.absorb import Absorb, without_constant
from boxdiag.models.reading.foreign import ForeignFormula

# Below this condition number, statsmodels' solver keeps ten digits.
_WELL_CONDITIONED = 1e6


class _Model:
    """A mixin that replaces statsmodels' solver, which can lose an unscaled column."""

    _results_classes: tuple[type, type]  # without fixed effects, and with them
    _absorb: Absorb | None = None
    _foreign: ForeignFormula | None = None  # if another package made the fit
    _original: frames.WeakFrame | None = None  # the user's frame, if it was copied
    _weights_name: str | None = None  # if the weights were given as a column's name
    _has_weight: Array | None = None  # if some rows were dropped for having none

    @classmethod
    def from_formula(
        cls, formula: str, data: Any, subset: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        """Make a model from a formula and a frame, as in statsmodels.

        ``boxdiag.ols`` and ``boxdiag.wls`` are this method.

        Parameters
        ----------
        formula : str
            It may call the caller's functions.
        data : pandas.DataFrame
            Rows with a missing value are left out.
        subset : array_like, optional
            The rows to use, as if the data were ``data.loc[subset]``.
        *args, **kwargs
            As in statsmodels. For WLS, ``weights`` may also be a column's name.
            ``absorb`` names one or more factors to fit as fixed effects, as in `OLS`;
            "a:b" stands for the combinations of two.

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.ols("calls ~ year", bd.datasets.load("phones")).fit()
        >>> print(round(res.params["year"], 3))
        5.041
        """
        depth = formulas.one_frame_deeper(kwargs.pop("eval_env", None))
        original, weights = frames.WeakFrame(data), kwargs.get("weights")
        data = formulas.for_formula(formulas.from_columns(data), formula)
        subset = formulas.from_polars(subset)
        if isinstance(data, pd.DataFrame):
            data = formulas.snapshot(data)
            if "weights" in kwargs:
                kwargs["weights"] = _weights(weights, data, subset)
        if kwargs.get("absorb") is not None:
            absorb = Absorb.of(kwargs["absorb"], pd.DataFrame(data))
            if subset is not None:
                rows = pd.Series(range(len(data)), data.index).loc[subset].to_numpy()
                absorb = Absorb(
                    [x._replace(codes=x.codes[rows]) for x in absorb.factors]
                )
            kwargs["absorb"] = absorb
        try:
            model = super().from_formula(  # type: ignore[misc]
                formula, data, subset, *args, eval_env=depth, **kwargs
            )
        except TypeError as error:
            frame = data if isinstance(data, pd.DataFrame) else pd.DataFrame()
            if reason := misread.unreadable(frame, str(formula)):
                raise TypeError(reason) from error
            raise
        formulas.make_portable(model)
        model._original = original
        model._weights_name = weights if isinstance(weights, str) else None
        return model

    def _inputs(
        self, endog: Any, exog: Any, absorb: Any, missing: str
    ) -> tuple[Any, Any, dict[str, Any]]:
        """Return the response, the design and further options for statsmodels."""
        if exog is None:
            raise ValueError(
                "There is no design matrix. To fit only a mean, pass a column of ones."
            )
        if not len(endog):
            raise ValueError(
                "No rows are left to fit. Look for a column that is all NaN, or for "
                "missing values inside a term such as bs(x) or center(x), which can "
                "make the whole term NaN. Drop those rows from the data first."
            )
        endog, exog = formulas.with_numpy_types(endog), formulas.with_numpy_types(exog)
        if absorb is None:
            return endog, exog, {}
        if not isinstance(absorb, Absorb):
            absorb = Absorb.of(
                absorb, endog if np.ndim(endog) == 1 else np.asarray(endog)
            )
        self._absorb = absorb
        return endog, without_constant(exog), absorb.as_arrays(missing)

    def fit(
        self: Any,
        method: str = "pinv",
        cov_type: str = "nonrobust",
        cov_kwds: dict[str, Any] | None = None,
        use_t: bool | None = None,
        **kwargs: Any,
    ) -> linear_model.RegressionResultsWrapper:
        """Fit by least squares.

        Parameters
        ----------
        method : {"pinv", "qr"}
            Either gives the same scaled QR. If columns are redundant, the solution
            has minimum norm, as in statsmodels.
        cov_type, cov_kwds, use_t, **kwargs
            As in statsmodels. In `cov_kwds`, ``groups`` and ``time`` may also name
            columns of a formula's data.

        Returns
        -------
        RegressionResultsWrapper
            A statsmodels result that also has `predictive_check`, `score_test`,
            `ridge_compatibility` and `robust_posterior`.
        """
        one_of("method", method, ("pinv", "qr"))
        # statsmodels' helpers refit through a model's class, on other columns.
        # Its diagnostics may do so for every row, and need none of our methods.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        is_diagnostic = caller.startswith("statsmodels.stats.")
        if (
            is_diagnostic
            and not self._absorb
            and np.linalg.cond(self.wexog) < _WELL_CONDITIONED
        ):
            return super().fit(method, cov_type, cov_kwds, use_t, **kwargs)  # type: ignore[misc]
        source = adapter.read(self)
        regression = source.regression
        if regression.redundant.any() and not caller.startswith("statsmodels."):
            finding = adapter.redundancy(
                regression.names, regression, bool(self._absorb)
            )
            warn(
                f"{finding} Many sets of coefficients fit equally well, and the one of "
                "minimum norm is reported."
            )
        params, to_params = regression.minimum_norm()
        # What statsmodels' fit leaves on the model for its results to read.
        self.pinv_wexog = to_params @ regression.basis.T
        self.normalized_cov_params = to_params @ to_params.T
        singular = linalg.svdvals(regression.coordinates)
        self.wexog_singular_values = np.pad(singular, (0, len(params) - len(singular)))
        if regression.absorbed:
            self.wexog = regression.basis @ regression.coordinates
            self.wendog = self.wexog @ params + regression.radius * regression.direction
            self.df_model = regression.full_rank - 1.0
            self.df_resid = float(regression.df_resid)
            self.k_constant, self.data.k_constant = 1, 0
        elif self.rank is not None:
            # These were counted from statsmodels' rank, and may hold a user's change.
            self.df_model = self.df_model + regression.rank - self.rank
            self.df_resid = self.df_resid - regression.rank + self.rank
        self.rank = regression.rank
        results = self._results_classes[bool(self._absorb)](
            self,
            params,
            normalized_cov_params=self.normalized_cov_params,
            cov_type=cov_type,
            cov_kwds=cov_kwds,
            use_t=use_t,
            to_params=to_params,
            source=source,
            **kwargs,
        )
        return linear_model.RegressionResultsWrapper(results)


def _weights(weights: Any, data: pd.DataFrame, subset: Any) -> Any:
    """Look up a column's name or a Series' labels, and follow a subset of rows."""
    if isinstance(weights, str):
        if weights not in data:
            raise ValueError(
                f"weights={weights!r} names no column. Check the spelling."
            )
        weights = data[weights]
    is_labelled = isinstance(weights, pd.Series) and weights.index.is_unique
    if is_labelled and data.index.isin(weights.index).all():
        weights = weights.reindex(data.index)  # statsmodels would go by position
    if subset is not None and np.shape(weights) == (len(data),):
        return pd.Series(formulas.from_polars(weights)).set_axis(data.index).loc[subset]
    return weights


class OLS(_Model, linear_model.OLS):
    """Ordinary least squares on arrays, with boxdiag's four methods on its fit.

    Parameters
    ----------
    endog : array_like
        The response.
    exog : array_like
        The design. No intercept is added.
    missing, hasconst
        As in statsmodels.
    absorb : array_like, DataFrame or list of array_like, optional
        Factors to fit as fixed effects, with no dummy columns. They take the place of
        any column of ones. Beside the largest, they may have 5,000 levels in all.

    Notes
    -----
    The fit minimises ``sum((y - X b)**2)`` by a centred and scaled QR. With `absorb`,
    y and X are first replaced by their residuals on the factors. The standard errors,
    leverages and degrees of freedom are those of the fit with dummies.

    Examples
    --------
    >>> import boxdiag as bd
    >>> data = bd.datasets.load("phones").assign(const=1)
    >>> res = bd.OLS(data["calls"], data[["const", "year"]]).fit()
    >>> print(round(res.score_test("ar1").durbin_watson, 3))
    0.589
    """

    _results_classes = OLSResults, AbsorbedOLSResults

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        missing: str = "none",
        hasconst: bool | None = None,
        *,
        absorb: Any = None,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("weights") is not None:
            raise ValueError("OLS takes no weights. Use boxdiag.wls or boxdiag.WLS.")
        self._check_kwargs(kwargs, ["offset"])  # statsmodels skips this for a subclass
        endog, exog, codes = self._inputs(endog, exog, absorb, missing)
        super().__init__(
            endog, exog, missing, False if codes else hasconst, **kwargs, **codes
        )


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
    missing, hasconst, absorb
        As in `OLS`.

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

    _results_classes = WLSResults, AbsorbedWLSResults

    def __init__(
        self,
        endog: Any,
        exog: Any,
        weights: Any = 1.0,
        missing: str = "none",
        hasconst: bool | None = None,
        *,
        absorb: Any = None,
        **kwargs: Any,
    ) -> None:
        self._check_kwargs(kwargs)
        endog, exog, codes = self._inputs(endog, exog, absorb, missing)
        if codes:
            kwargs, hasconst = kwargs | codes, False
        weights = adapter.valid_weights(formulas.with_numpy_types(weights))
        if not weights.all():
            # Dropping these rows must not hide a NaN in the user's data. The mask is
            # copied since statsmodels writes to it.
            options = kwargs | {"missing_idx": copy.copy(kwargs.get("missing_idx"))}
            policy = "drop" if missing == "drop" else "raise"
            with warnings.catch_warnings(action="ignore", category=ValueWarning):
                all_rows = linear_model.WLS(endog, exog, weights, policy, **options)
            self._has_weight = all_rows.weights > 0
            # statsmodels would count these rows in the degrees of freedom.
            weights, missing = np.where(weights == 0, np.nan, weights), "drop"
        super().__init__(endog, exog, weights, missing, hasconst, **kwargs)


ols = OLS.from_formula
wls = WLS.from_formula
