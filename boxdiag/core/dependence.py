"""The dependence between rows that a fit's robust standard errors allow for."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from statsmodels.regression.linear_model import OLS, RegressionResults

from boxdiag.core.arrays import Array

_LEVEL = 0.975  # of the limit that a normal interval is to share with a t


@dataclass(frozen=True, eq=False)
class Dependence:
    """A statsmodels ``cov_type``, and its keywords for the rows that count."""

    kind: str
    options: dict[str, Any]

    @property
    def is_by_row(self) -> bool:
        """Whether the rows are independent, as for HC0 to HC3."""
        return self.kind.upper().startswith("HC")

    def covariance(self, influence: Array) -> Array:
        """That of the sum of the rows' influences, with statsmodels' corrections.

        Between G clusters it is widened to give the intervals of t on G - 1 df.
        """
        n, rank = influence.shape
        # In this stand-in for a fit, each row's score is its influence.
        model = OLS(np.ones(n), influence, hasconst=False)
        model.df_model, model.df_resid = rank, n - rank
        # The jackknifed kinds would refit the stand-in.
        kind = "cluster" if self.kind.startswith("cluster") else self.kind
        own = RegressionResults(model, np.zeros(rank), np.eye(rank))
        own = own.get_robustcov_results(kind, **self.options)
        df = getattr(own, "df_resid_inference", np.inf)
        factor = special.stdtrit(max(df, 1), _LEVEL) / special.ndtri(_LEVEL)
        return own.cov_params() * factor**2
