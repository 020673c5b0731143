"""statsmodels' least-squares results, with our four methods."""

import copy
from typing import Any

import numpy as np
from patsy import PatsyError
from patsy.constraint import linear_constraint
from scipy import linalg
from statsmodels.regression import linear_model

from boxdiag.core.arrays import Array, norms
from boxdiag.models import formulas
from boxdiag.models.adapter import Source
from boxdiag.models.influence import OLSInfluence
from boxdiag.models.methods import BoxMethods

_COVS = ("cov_p", "invcov")  # the options by which a caller gives their own
# Condition numbers of constraints: one that costs few digits, and one that shows that
# some of them repeat others.
_SAFE, _DEPENDENT = 1e4, 1e13


class _Results(BoxMethods, linear_model.RegressionResults):
    """Keeps the solved regression with a statsmodels result for as long as its data.

    statsmodels multiplies the design by the covariance, which leaves no digits if a
    column is a timestamp. For our own fits we redo that in an orthonormal basis.
    """

    _data_attr: list[str]
    _robust_cov: Array | None = None  # in that basis

    def __init__(self, *args: Any, to_params: Array | None = None, **kwargs: Any):
        self._to_params = to_params  # from that basis to the coefficients
        super().__init__(*args, **kwargs)

    def _attach(self, source: Source | None) -> None:
        self._source = source
        self._data_attr = [*self._data_attr, "_source"]  # for remove_data() to clear

    def _abat_diagonal(self, a: Array, b: Array) -> Array:
        # statsmodels' name for the leverages behind HC2 and HC3.
        if self._to_params is None:
            return super()._abat_diagonal(a, b)
        return np.sum((a @ self._to_params) ** 2, axis=1)

    def get_robustcov_results(
        self, cov_type: str = "HC1", use_t: bool | None = None, **kwargs: Any
    ) -> Any:
        """Return the same fit with a robust covariance, as in statsmodels."""
        for name in ("groups", "time"):
            if kwargs.get(name) is not None:
                kwargs[name] = _for_fitted_rows(kwargs[name], self.model)
        results = super().get_robustcov_results(cov_type, use_t, **kwargs)
        if results is not self:
            results._attach(self._source)
        if (to_params := self._to_params) is not None:
            rank = to_params.shape[1]
            twin = self._in_basis(to_params).get_robustcov_results(cov_type, **kwargs)
            cov = twin.cov_params()[:rank, :rank]
            results._to_params, results._robust_cov = to_params, cov
            results.cov_params_default = to_params @ cov @ to_params.T
        return results

    def _in_basis(self, to_params: Array) -> linear_model.RegressionResults:
        """The same fit on orthonormal columns, and one of zeros for each redundant one.

        statsmodels' small-sample factors count all the columns, and read `df_resid`.
        """
        size, rank = to_params.shape
        basis = np.pad(self.model.wexog @ to_params, ((0, 0), (0, size - rank)))
        model = linear_model.OLS(self.model.wendog, basis, hasconst=False)
        model.df_model, model.df_resid = self.df_model, self.df_resid
        model.pinv_wexog = np.linalg.pinv(basis)
        params = model.pinv_wexog @ model.wendog
        return linear_model.RegressionResults(model, params, np.eye(size))

    def cov_params(self, r_matrix: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Return the covariance of the coefficients or contrasts, as in statsmodels."""
        is_plain = all(x is None for x in (*args, *kwargs.values()))
        if self._to_params is None or np.ndim(r_matrix) == 0 or not is_plain:
            return super().cov_params(r_matrix, *args, **kwargs)
        rows = np.asarray(r_matrix) @ self._to_params
        return self._times_cov(rows) @ rows.T

    def wald_test(self, r_matrix: Any, *args: Any, **kwargs: Any) -> Any:
        """Test a joint linear hypothesis, as in statsmodels."""
        has_own_cov = any(x is not None for x in (*args[:2], *map(kwargs.get, _COVS)))
        if self._to_params is not None and not has_own_cov:
            names = [*map(str, self.model.exog_names)]
            r_matrix = _well_conditioned(r_matrix, names, self._to_params)
        return super().wald_test(r_matrix, *args, **kwargs)

    def _times_cov(self, rows: Array) -> Array:
        """Multiply rows in the basis by the coefficients' covariance there."""
        return (
            rows * self.scale if self._robust_cov is None else rows @ self._robust_cov
        )

    def predict(
        self, exog: Any = None, transform: bool = True, *args: Any, **kwargs: Any
    ) -> Any:
        """Return the predicted means, as in statsmodels."""
        rows = formulas.new_rows(self.model, exog, transform)
        return super().predict(*rows, *args, **kwargs)

    def get_prediction(
        self, exog: Any = None, transform: bool = True, *args: Any, **kwargs: Any
    ) -> Any:
        """Return predictions with their intervals, as in statsmodels."""
        args = (*formulas.new_rows(self.model, exog, transform), *args)
        prediction = super().get_prediction(*args, **kwargs)
        if self._to_params is not None:
            # With the map in place of the coefficients, the "means" are the new
            # rows in the basis, however the user gave them.
            mapping = copy.copy(self)
            mapping.params = self._to_params
            rows = super(_Results, mapping).get_prediction(*args, **kwargs).predicted
            prediction.var_pred = np.vecdot(self._times_cov(rows), rows)
        return prediction


class OLSResults(_Results, linear_model.OLSResults):
    """statsmodels' OLS results, with boxdiag's four methods."""

    def get_influence(self) -> Any:
        """Return the influence and outlier measures, as in statsmodels."""
        if self._source is None or self._to_params is None:
            return super().get_influence()
        return OLSInfluence(self, self._source.regression)


class WLSResults(_Results):
    """statsmodels' WLS results, with boxdiag's four methods."""


def _well_conditioned(hypothesis: Any, names: list[str], to_params: Array) -> Any:
    """The same constraints, made orthonormal if their covariance would lose digits."""
    try:
        constraint = linear_constraint(hypothesis, names)
    except (PatsyError, ValueError):  # statsmodels will read it, or say what is wrong
        return hypothesis
    rows = constraint.coefs @ to_params
    lengths = norms(rows)[:, None]
    if len(rows) > to_params.shape[1] or not lengths.all():
        return hypothesis
    root = np.transpose(np.linalg.qr((rows / lengths).T, "r"))
    condition = np.linalg.cond(root)
    if condition > _DEPENDENT or condition * lengths.max() < _SAFE * lengths.min():
        return hypothesis
    parts = constraint.coefs, constraint.constants
    return tuple(linalg.solve_triangular(root, x / lengths, lower=True) for x in parts)


def _for_fitted_rows(values: Any, model: Any) -> Array:
    """Take the rows of no weight out of a covariance's groups or times."""
    # Two sets of groups come as the columns of a table, or as the items of a list.
    values = np.asarray(values) if hasattr(values, "shape") else np.squeeze(values).T
    has_weight = getattr(model, "_has_weight", None)
    if has_weight is not None and len(values) == len(has_weight):
        return values[has_weight]
    return values


def adopt(original: linear_model.RegressionResults, source: Source) -> _Results:
    """Copy a fit as one of ours, so that even remove_data() leaves the original."""
    kind = OLSResults if isinstance(original.model, linear_model.OLS) else WLSResults
    results = _copy_as(kind, original)
    results.model = copy.copy(original.model)
    results.model.data = _copy_as(type(original.model.data), original.model.data)
    formulas.make_portable(results.model)
    results._to_params = getattr(original, "_to_params", None)
    results._attach(source)
    return results


def _copy_as(kind: type, original: Any) -> Any:
    duplicate: Any = object.__new__(kind)
    vars(duplicate).update(vars(original), _cache=dict(original._cache))
    return duplicate
