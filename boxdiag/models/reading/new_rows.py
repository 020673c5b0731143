"""The user's new data as rows of a design, for a posterior to predict from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.validation import LARGEST, SMALLEST, numbers
from boxdiag.estimation.model.mistyped import Mistyped
from boxdiag.marginal.formula import Formula
from boxdiag.models.reading import formulas
from boxdiag.models.reading.absorb import new_dummies
from boxdiag.models.reading.columns import Columns, new_column
from boxdiag.models.reading.design import formula_of
from boxdiag.models.reading.relearning import relearn
from boxdiag.wording import listing


@dataclass(frozen=True, eq=False)
class NewRows:
    """A reader of new data for a fit of this model.

    If it `is_relearnt`, the model is a copy whose terms differ from the user's.
    """

    model: Any
    fit: Conjugate
    columns: Columns | None
    weights_name: str | None
    is_relearnt: bool = False

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        # A formula does not pickle.
        return NewRows, (None, self.fit, None, self.weights_name, self.is_relearnt)

    def for_fit(self, fit: Conjugate) -> "NewRows":
        """Return the reader for a fit of the same model to other rows."""
        return replace(self, fit=fit)

    def without(self, mistyped: Mistyped) -> tuple["NewRows", Mistyped]:
        """Learn any centres, scales and knots again, and fit the other rows to them."""
        assert self.columns
        try:
            formula = formula_of(self.model, mistyped.rest, self.columns)
            model = relearn(self.model, formula, mistyped, self.columns.kept)
        except ValueError:
            calls = (term.name for term in mistyped.terms if "(" in term.code)
            return self, replace(mistyped, stale_term=next(calls, ""))
        if not model:
            return self, mistyped
        design = formula_of(model, mistyped.rest, self.columns).design
        reader = replace(self, model=model, is_relearnt=True)
        return reader, mistyped.with_design(design)

    def formula(self) -> Formula:
        """Return the formula with its data, or say why there is none."""
        return formula_of(self.model, self.fit.regression, self.columns)

    def design(self, exog: Any, transform: bool) -> pd.DataFrame:
        """Return the design at the new rows; with no `exog`, at the fitted rows."""
        regression = self.fit.regression
        if exog is None:
            rows = regression.raw_values(regression.raw_design)
            return pd.DataFrame(rows, regression.labels.copy())
        is_design = self.model is None or isinstance(exog, np.ndarray) or not transform
        if self.is_relearnt and is_design:
            raise ValueError(
                "Mistyped values set the centres, scales or knots of the original "
                "fit, so this posterior cannot predict from a design matrix, nor "
                "after unpickling. Correct those values and fit again."
            )
        if self.model is None:
            rows = formulas.matrix_rows(regression.names, exog, needs_names=transform)
        else:
            rows = formulas.design_rows(self.model, exog, transform)
        within = rows.to_numpy()
        if (dummies := self.dummies(exog, np.ones(len(rows)))) is not None:
            within = regression.within_rows(within, dummies)
        if len(unknown := rows.index[~self.fit.is_estimable(within)]):
            raise ValueError(
                f"Neither the data nor a prior determine the mean at row "
                f"{listing(unknown)}, as at a factor level that was never observed. "
                "Leave such rows out, or give the redundant columns a prior."
            )
        return rows

    def weighted(
        self, exog: Any, transform: bool, weights: Any
    ) -> tuple[pd.DataFrame, Array]:
        """Return the design, and a weight for each of its rows."""
        rows = self.design(exog, transform)
        if weights is None:
            weights = self._own_weights(exog)
        is_labelled = isinstance(weights, pd.Series) and weights.index.is_unique
        if (
            is_labelled
            and isinstance(exog, pd.DataFrame | None)
            and rows.index.isin(weights.index).all()
        ):
            weights = weights.reindex(rows.index)
        remedy = f"Give one positive weight, or one for each of the {len(rows)} rows."
        weights = numbers("weights", weights, SMALLEST, LARGEST, remedy)
        if len(weights) not in (1, len(rows)):
            raise ValueError(f"There are {len(weights)} weights. {remedy}")
        return rows, np.broadcast_to(weights, len(rows))

    def _own_weights(self, exog: Any) -> Array:
        """The fit's weights; or for new rows, those in the column that it named."""
        if exog is None:
            return self.fit.regression.root_weights**2
        name = self.weights_name
        if name is None or (column := new_column(exog, name)) is None:
            return np.ones(1)
        # A row that was left out of the fit by its weight can still be predicted.
        return np.where(column > 0, column, 1.0)

    def column(self, exog: Any, name: object) -> pd.Series | None:
        """Return the new data's column or index level, if any; for None, the index."""
        return new_column(exog, name)

    def dummies(self, exog: Any, root_weights: Array) -> sparse.csc_array | None:
        """Return the dummies of any absorbed factors."""
        regression = self.fit.regression
        return regression.absorbed and new_dummies(regression, exog, root_weights)
