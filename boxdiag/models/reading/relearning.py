"""A formula's centres, scales and knots, learnt again without mistyped values.

``center(x)`` and a spline take these from every row. Merely leaving out a row that
holds 999999 would therefore give coefficients that refer to an absurd origin.
"""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
import patsy

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.terms import Term
from boxdiag.core.structure.remote_values import ROUNDING, remote_cells
from boxdiag.estimation.model.mistyped import Mistyped
from boxdiag.marginal.formula import Formula
from boxdiag.models.reading import formulas
from boxdiag.models.reading.design import evaluate, runner_of
from boxdiag.models.reading.foreign import ForeignFormula


def relearn(model: Any, formula: Formula, mistyped: Mistyped, kept: Array) -> Any:
    """Copy the model, with its terms as the other rows define them; None if the same.

    The `formula` is in those other rows. `kept` marks the model's own rows, among all
    that were given. A ValueError means that the terms cannot be computed again.
    """
    names, used, runner = [*model.exog_names], formula.regression.used, runner_of(model)
    variables = {*formula.given_columns(mistyped.terms)}
    # An interaction's other centre is learnt again too, so its own term must follow.
    terms = [
        term
        for term in formula.regression.terms
        if variables & {*formula.given_columns([term])}
    ]
    spoilt = [names[j] for term in mistyped.terms for j in term.columns]
    # Pyfixest drops any of a spline's columns that the codes made collinear.
    is_whole = {*formulas.with_columns(runner.spec, spoilt).column_names} <= {*names}
    for frame in _without_codes(formula, terms, mistyped) if terms and is_whole else ():
        with suppress(Exception):  # the user's functions may raise anything
            runner = _learnt_from(frame.dropna(), runner_of(model), spoilt)
            # These rows have every level, and anchors would enter any mean.
            anchors = None if runner.anchors is None else runner.anchors[:0]
            alone = runner._replace(anchors=anchors)
            values = evaluate(alone, names, terms, frame)[used[frame.index]]
            if np.isfinite(values).all():
                break
    else:
        raise ValueError("The formula cannot run without the mistyped values.")
    columns = np.concatenate([term.columns for term in terms])
    if np.allclose(values, formula.design[:, columns], ROUNDING, atol=0):
        return None
    model = _with_runner(model, runner)
    model.exog = model.exog.astype(float)
    model.exog[np.ix_(used[kept], columns)] = values
    return model


def _without_codes(
    formula: Formula, terms: list[Term], mistyped: Mistyped
) -> Iterator[pd.DataFrame]:
    """Yield the terms' variables with NaN for the codes, and then without their rows.

    The first suits lags, and arrays from outside the data. The second suits functions
    that take no NaN.
    """
    frame, used = formula.given_columns(terms), formula.regression.used
    frame = formulas.for_formula(frame, " ".join(frame.columns))
    is_code = remote_cells(frame)
    if any(term.is_lagged for term in terms):
        yield frame.mask(is_code)
        return
    is_left_out = mistyped.given.regression.used & ~used
    is_code.loc[is_left_out, is_code.columns.isin(mistyped.names)] = True
    is_code[used] = False
    yield frame.mask(is_code)
    yield frame[used | frame.mask(is_code).notna().all(axis=1)]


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
    learnt = fresh.get_model_matrix(frame.reset_index(drop=True), runner.context)
    state = learnt.model_spec.transform_state
    if (anchors := runner.anchors) is not None:  # whose codes a spline would refuse
        numbers = frame.select_dtypes("number").filter(anchors.columns)
        inside = anchors[numbers.columns].clip(numbers.min(), numbers.max(), axis=1)
        anchors = anchors.assign(**inside).astype(anchors.dtypes)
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
