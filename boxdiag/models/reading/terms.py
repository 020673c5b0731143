"""A model's terms, from patsy's or formulaic's description of its design."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import patsy

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.terms import Term
from boxdiag.models.reading.formulas import spec_of, spelt

_NAME = re.compile(r""""([^"]*)"|'([^']*)'|`([^`]*)`|(\w+)\b(?![.(])""")
_DOTTED = re.compile(r"\w+(?:\.\w+)+")  # formulaic takes such names as they are


def find(model: Any, frame: pd.DataFrame | None) -> tuple[Term, ...]:
    """Return the formula's terms in the design's order, or one for each column."""
    return of_spec(spec_of(model), model, frame)


def of_spec(spec: Any, model: Any, frame: pd.DataFrame | None) -> tuple[Term, ...]:
    """Return the terms that have columns in the design, which may lack an intercept."""
    names = pd.Index(model.exog_names, tupleize_cols=False)
    stated = pd.Index([] if spec is None else spec.column_names)
    if len(stated) == len(names):
        places = np.arange(len(names))
    elif names.is_unique and names.isin(stated).all():
        places = names.get_indexer(stated)
    else:
        return tuple(Term(str(name), np.array([j])) for j, name in enumerate(names))
    read = _from_patsy if isinstance(spec, patsy.DesignInfo) else _from_formulaic
    frame, terms = pd.DataFrame() if frame is None else frame, []
    for term in read(spec):
        columns = places[term.columns]
        if columns.min(initial=0) < 0:
            term, columns = replace(term, levels=(), coding=None), columns[columns >= 0]
        if len(columns):
            terms.append(
                _with_variables(replace(term, columns=columns), frame, model.exog)
            )
    return tuple(terms)


def _with_variables(term: Term, frame: pd.DataFrame, design: Array) -> Term:
    """Add the data columns that a term names; failing those, its factors."""
    # Formulaic takes a name such as Sepal.Length as a term, but not within a call.
    code = spelt(term.name) if term.name in frame else term.name
    names = names_in_code(term.name, frame)
    bits = [8 * x.itemsize for x in frame.dtypes[[*names]] if x.kind in "iu"]
    is_narrow = False
    if bits:
        largest = np.abs(design[:, term.columns[0]]).max()
        is_narrow = bool(largest >= 2 ** ((min(bits) - 1) / 3))
    variables = frozenset(names or term.name.split(":"))
    return replace(term, variables=variables, is_narrow=is_narrow, code=code)


def names_in_code(code: str, frame: pd.DataFrame) -> set[str]:
    """Return the frame's columns that a term or a factor names."""
    if code in frame:
        return {code}
    found = {"".join(match) for match in _NAME.findall(code)}
    return {*found, *code.split(":"), *_DOTTED.findall(code)} & {*frame.columns}


def _from_patsy(spec: patsy.DesignInfo) -> Iterator[Term]:
    for term, where in spec.term_slices.items():
        name, columns = term.name(), np.arange(where.start, where.stop)
        infos = [spec.factor_infos[factor] for factor in term.factors]
        is_factor = any(info.type == "categorical" for info in infos)
        if is_factor and len(infos) == 1 and len(columns):
            (coding,) = spec.term_codings[term][0].contrast_matrices.values()
            levels = tuple(map(str, infos[0].categories))
            yield Term(name, columns, True, levels, coding.matrix)
        else:
            yield Term(name, columns, is_factor)


def _from_formulaic(spec: Any) -> Iterator[Term]:
    for term, where in spec.term_indices.items():
        name = "Intercept" if str(term) == "1" else str(term)
        columns = np.array(where, dtype=int)
        states = [spec.factor_contrasts.get(factor) for factor in term.factors]
        is_factor = any(state is not None for state in states)
        if is_factor and len(states) == 1 and len(columns):
            levels = tuple(map(str, states[0].levels))
            coding = states[0].get_coding_matrix(len(columns) < len(levels))
            yield Term(name, columns, True, levels, np.asarray(coding, dtype=float))
        else:
            yield Term(name, columns, is_factor)
