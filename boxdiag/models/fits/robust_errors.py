"""statsmodels' robust covariances for our fits, computed in an orthonormal basis."""

from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS, RegressionResults

from boxdiag.core.arrays import Array
from boxdiag.core.covariance.cov_types import CovType
from boxdiag.core.linalg.absorption import Absorption
from boxdiag.models.reading.adapter import FitData
from boxdiag.models.reading.covariance import COLUMNS, arrange

_ROUNDING, _ABSORBED_ROUNDING = 1e-13, 1e-10  # in a leverage of 1
_MAX_SETS = 2  # of clusters


class OrthonormalResults(RegressionResults):
    """The same fit on orthonormal columns, where no digits are lost.

    Attributes
    ----------
    full_leverage_rows : (k, rank) array
        The basis at the rows of leverage 1, if the covariance divides by 1 - leverage.
    """

    def __init__(
        self,
        fit: Any,
        to_params: Array,
        absorbed: Absorption | None,
        name: str,
        kind: CovType,
        **options: Any,
    ) -> None:
        order, arranged = arrange(kind, options)
        size, rank = to_params.shape
        # The small-sample factors count redundant columns; a jackknife cannot have any.
        size = rank if kind.is_jackknife else size
        basis = np.pad(fit.model.wexog[order] @ to_params, ((0, 0), (0, size - rank)))
        model = OLS(fit.model.wendog[order], basis, hasconst=False)
        model.df_model, model.df_resid = fit.df_model, fit.df_resid
        model.pinv_wexog = np.linalg.pinv(basis)
        super().__init__(model, model.pinv_wexog @ model.wendog, np.eye(size))
        self.full_leverage_rows, self._rank = np.empty((0, rank)), rank
        self._absorbed = absorbed

        self.get_robustcov_results(name, use_self=True, **arranged)
        if absorbed and kind.is_jackknife:
            _require_nested(absorbed, arranged["groups"], name)
        elif absorbed and self.cov_kwds.get("use_correction"):
            df = len(basis) - size
            self.cov_params_default *= df / max(df - absorbed.rank, 1)
        self.cov_kwds |= {x: options.get(x) for x in COLUMNS if x in self.cov_kwds}
        if kind.rows == "periods" and self.cov_kwds["adjust_df"]:
            # statsmodels counts the units by the falls in time, if they are stacked.
            self.n_groups = int(np.bincount(arranged["time"]).max())
            self.df_resid_inference = self.n_groups - 1 or fit.df_resid

    def _abat_diagonal(self, a: Array, b: Array) -> Array:
        """Return the leverages for HC2 and HC3, with zero in place of one."""
        leverage = np.vecdot(a, a)
        if self._absorbed:
            leverage += self._absorbed.leverage
        is_full = leverage > 1 - (_ABSORBED_ROUNDING if self._absorbed else _ROUNDING)
        self.full_leverage_rows = a[is_full, : self._rank]
        return np.where(is_full, 0, leverage)


def _require_nested(absorbed: Absorption, groups: Array, name: str) -> None:
    """Refuse a jackknife that would have to estimate the fixed effects again."""
    sets = groups.reshape(len(groups), -1).T
    for factor in absorbed.factors:
        if not all(map(factor.is_within, sets)):
            raise ValueError(
                f"cov_type={name!r} needs each absorbed level to lie in one cluster, "
                f"and those of {factor.name} do not. Put that factor in the formula."
            )


def for_fitted_rows(option: str, given: Any, source: FitData, model: Any) -> Array:
    """Return a covariance's groups or times, from one or two columns or names."""
    if isinstance(given, list | tuple) and len(given) <= _MAX_SETS:
        sets = [for_fitted_rows(option, x, source, model) for x in given]
        return pd.DataFrame(dict(enumerate(sets))).to_numpy().squeeze()
    labels = source.columns.labels
    is_labelled = isinstance(given, pd.Series) and given.index.is_unique
    if not (
        isinstance(given, str)
        or (is_labelled and labels is not None and labels.isin(given.index).all())
    ):
        given = np.squeeze(np.asarray(given))
        if given.ndim == 2 and given.shape[1] <= _MAX_SETS:
            return for_fitted_rows(option, [*given.T], source, model)
        has_weight = getattr(model, "_has_weight", None)
        if has_weight is not None and given.shape == has_weight.shape:
            return given[has_weight]
        if len(given) == len(model.endog):
            return given
    return np.asarray(source.columns.get(option, given))[source.columns.kept]
