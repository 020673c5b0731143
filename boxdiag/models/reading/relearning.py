"""A formula's centres, scales and knots, learnt again without mistyped values.

``center(x)`` and a spline take these from every row. Merely leaving out a row that
holds 999999 would therefore give coefficients that refer to an absurd origin.
"""

from copy import copy
from typing import Any

import numpy as np
import pandas as pd
import patsy

from boxdiag.core.arrays import Array
from boxdiag.core.structure.remote_values import ROUNDING, remote_cells
from boxdiag.estimation.model.mistyped import Mistyped
from boxdiag.marginal.formula import Formula
from boxdiag.models.reading import formulas
from boxdiag.models.reading.design import evaluate, runner_of
from boxdiag.models.reading.foreign import ForeignFormula


def relearn(model: Any, formula: Formula, mistyped: Mistyped, kept: Array) -> Any:
    """Copy the model, with its terms as the other rows define them; None if the same.

    The `formula` is in those other rows. `kept` marks the model's own rows, among all
    that were given.
    """
    names, used = [*model.exog_names], formula.regression.used
    spoilt = [term for term in mistyped.terms if term.coding is None]
    variables = {*formula.given_columns(spoilt)}
    # An interaction's other centre is learnt again too, so its own term must follow.
    terms = [
        term
        for term in formula.regression.terms
        if term.coding is None and variables & {*formula.given_columns([term])}
    ]
    if not terms:
        return None
    frame = formula.given_columns(terms)
    frame = formulas.for_formula(frame, " ".join(frame.columns))
    masked = frame.mask(remote_cells(frame))
    is_valid = masked.notna().all(axis=1) & ~mistyped.given.regression.used
    is_lagged = any(term.is_lagged for term in terms)  # so rows must keep their places
    valid = masked.dropna() if is_lagged else frame[used | is_valid]
    rows = masked if is_lagged else valid
    try:
        wanted = [names[j] for term in spoilt for j in term.columns]
        runner = _learnt_from(valid, runner_of(model), wanted)
        values = evaluate(runner, names, terms, rows)[used[rows.index]]
    except Exception:  # as when a term uses an array from outside the data
        return None
    columns = np.concatenate([term.columns for term in terms])
    is_same = np.allclose(values, formula.design[:, columns], ROUNDING, atol=0)
    if is_same or not np.isfinite(values).all():
        return None
    model = _with_runner(model, runner)
    model.exog = model.exog.astype(float)
    model.exog[np.ix_(used[kept], columns)] = values
    return model


def _learnt_from(
    frame: pd.DataFrame, runner: ForeignFormula, columns: list[str]
) -> ForeignFormula:
    """Learn the transforms in these columns afresh. Factors keep their levels."""
    spec, part = runner.spec, formulas.with_columns(runner.spec, columns)
    if isinstance(spec, patsy.DesignInfo):
        infos = {x: _memorised(info, frame) for x, info in part.factor_infos.items()}
        infos = spec.factor_infos | infos
        return runner._replace(
            spec=patsy.DesignInfo(spec.column_names, infos, spec.term_codings)
        )
    fresh = part.update(structure=None, encoder_state={}, transform_state={})
    state = fresh.get_model_matrix(frame, runner.context).model_spec.transform_state
    if (anchors := runner.anchors) is not None:  # whose codes a spline would refuse
        numbers = frame.select_dtypes("number").filter(anchors.columns)
        inside = anchors[numbers.columns].clip(numbers.min(), numbers.max(), axis=1)
        anchors = anchors.assign(**inside)
    spec = spec.update(transform_state=spec.transform_state | state)
    return runner._replace(spec=spec, anchors=anchors)


def _memorised(info: patsy.FactorInfo, frame: pd.DataFrame) -> patsy.FactorInfo:
    """Run patsy's passes over the data for one factor, if it is numeric."""
    if info.type == "categorical":
        return info
    factor, state = info.factor, dict[str, Any]()
    for i in range(factor.memorize_passes_needed(state, info.state["eval_env"])):
        factor.memorize_chunk(state, i, frame)
        factor.memorize_finish(state, i)
    return patsy.FactorInfo(factor, info.type, state, info.num_columns)


def _with_runner(model: Any, runner: ForeignFormula) -> Any:
    """Copy the model, so that the user's own keeps its formula."""
    model = copy(model)
    if getattr(model, "_foreign", None):
        model._foreign = runner
        return model
    # Python's own copy would run the formula again, as unpickling does.
    data, model.data = model.data, object.__new__(type(model.data))
    vars(model.data).update(vars(data) | {formulas.spec_attribute(data): runner.spec})
    return model
