"""A fit's formula, run on changed data one term at a time."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import patsy

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.linalg.terms import Term
from boxdiag.marginal.formula import Formula
from boxdiag.models.reading import formulas
from boxdiag.models.reading.columns import Columns, new_column
from boxdiag.models.reading.foreign import ForeignFormula
from boxdiag.models.reading.response import inverse_of
from boxdiag.models.reading.terms import names_in_code


def fitted_design(model: Any) -> Array:
    """Return the design in the rows that have weight, which statsmodels' fits keep."""
    has_weight = np.broadcast_to(model.weights, len(model.exog)) > 0
    return model.exog if has_weight.all() else model.exog[has_weight]


def runner_of(model: Any) -> ForeignFormula:
    """Return the design's description, with whatever it needs to run."""
    own = ForeignFormula(formulas.spec_of(model), {})
    return getattr(model, "_foreign", None) or own


def formula_of(model: Any, regression: Regression, columns: Columns | None) -> Formula:
    """Read the formula and its variables, or say why there are none."""
    runner = runner_of(model)
    if (spec := runner.spec) is None or columns is None:
        raise ValueError(
            "This needs the fit's formula, to know which columns a variable enters. "
            "There is none after a fit from arrays, nor after unpickling a posterior. "
            "Fit with boxdiag.ols(formula, data), or give t_test() the contrast."
        )
    frame = _variables(model, regression, columns)
    factors = {x for code in _factor_codes(spec) for x in names_in_code(code, frame)}
    factors |= {x for term in regression.absorbed_terms for x in term.variables}
    response, is_used = str(model.endog_names), regression.used[columns.kept]
    return Formula(
        regression=regression,
        frame=frame,
        design=model.exog if is_used.all() else model.exog[is_used],
        factors=frozenset(factors),
        evaluate=partial(evaluate, runner, [*model.exog_names]),
        groupings=partial(columns.several, "by", noun="group"),
        inverse=partial(inverse_of, response, regression.response, frame),
    )


def _variables(model: Any, regression: Regression, columns: Columns) -> pd.DataFrame:
    """Return the columns that the formula and `absorb` name, in the fitted rows."""
    given = columns.require_frame("its variables")
    if len(given) != len(regression.used):
        raise ValueError("The fit's data must be a frame. Fit it again from one.")
    names = names_in_code(str(model.endog_names), given).union(
        *(term.variables for term in (*regression.terms, *regression.absorbed_terms))
    )
    frame = given.loc[:, given.columns.isin(names) & ~given.columns.duplicated()]
    frame = frame if regression.used.all() else frame[regression.used]
    frame = formulas.for_formula(frame, " ".join(names), given).reset_index(drop=True)
    for name, labels, codes in (
        regression.absorbed.factors if regression.absorbed else ()
    ):
        if new_column(frame, name) is None:
            frame[name] = pd.Categorical.from_codes(codes, labels)
    return frame


def _factor_codes(spec: Any) -> list[str]:
    """Return the code of each factor that the formula takes as categorical."""
    if isinstance(spec, patsy.DesignInfo):
        infos = spec.factor_infos.items()
        return [factor.name() for factor, x in infos if x.type == "categorical"]
    return [*map(str, spec.factor_contrasts)]


def evaluate(
    runner: ForeignFormula,
    names: list[str],
    terms: Sequence[Term],
    frame: pd.DataFrame,
) -> Array:
    """Return these terms' columns at some rows."""
    wanted = [names[j] for term in terms for j in term.columns]
    part = formulas.with_columns(runner.spec, wanted)
    if isinstance(part, patsy.DesignInfo):
        keep_all = patsy.NAAction(NA_types=[])
        (values,) = patsy.build_design_matrices([part], frame, keep_all)
    else:
        values = runner.matrix(part, frame)
    places = pd.Index(part.column_names).get_indexer(wanted)
    return np.asarray(values, dtype=float)[:, places]
