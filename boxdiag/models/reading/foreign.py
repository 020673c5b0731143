"""Reading of pyfixest's and linearmodels' fixed-effects fits.

Neither package is a dependency, and much of what we need is private to them. So the
caller refits what is read here, and checks that against the fit's own results.
"""

from copy import deepcopy
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.absorption import combined
from boxdiag.models.reading.terms import names_in_code
from boxdiag.wording import listing

_FIXEST_TYPES = {
    "iid": "nonrobust",
    "hetero": "HC1",
    "NW": "hac-panel",
    "DK": "hac-groupsum",
}
_MOST_LEVELS = 2000  # of a variable that may be a factor
_INSTRUMENTS = (
    "boxdiag checks least squares, and cannot take a fit with instrumental variables."
)


class ForeignFormula(NamedTuple):
    """Any formulaic ``ModelSpec`` of the design, with the functions that it calls.

    pyfixest's ``i()`` cannot reuse its coding. So it is coded afresh, and the `anchors`
    go along with any new rows. They are fitted rows that have every level.
    """

    spec: Any = None
    context: dict[str, Any] | None = None
    anchors: pd.DataFrame | None = None

    def matrix(self, spec: Any, frame: pd.DataFrame) -> pd.DataFrame:
        """Evaluate all or part of the formula, with NaN where a value is missing."""
        both = frame.reset_index(drop=True)
        if self.anchors is not None:
            anchors = self.anchors.filter(frame.columns)
            both = pd.concat([both[anchors.columns], anchors], ignore_index=True)
            # Gaps turn integers into floats, whose levels i() would name differently.
            types = anchors.select_dtypes("integer").dtypes
            both = both.astype(types[both[types.index].mod(1).eq(0).all()].to_dict())
            states = spec.encoder_state.items()
            spec = spec.update(encoder_state={k: x for k, x in states if k[:2] != "i("})
        found = spec.get_model_matrix(both, context=self.context)
        return pd.DataFrame(found).reindex(range(len(frame)))

    def rows(self, exog: pd.DataFrame, names: list[str]) -> pd.DataFrame:
        """Return the design at new rows. With no formula, they need its columns."""
        design = self.matrix(self.spec, exog) if self.spec else exog
        if absent := [name for name in names if name not in design]:
            raise ValueError(
                f"The new rows need a column for each coefficient, and lack "
                f"{listing(absent)}."
            )
        return design[names].set_axis(exog.index)


class ForeignFit(NamedTuple):
    """Another package's fit, in the rows that it kept.

    Attributes
    ----------
    frame : pandas.DataFrame
        The user's columns, for options that name them.
    kept : boolean array
        One entry for each row that the user gave.
    has_labels : bool
        Whether the index is still the user's, and not only the rows' positions.
    options : dict
        The ``cov_type`` and ``cov_kwds`` that mean the same in statsmodels.
    df : float
        Of its t statistics; infinite if they are taken as normal.
    formula : ForeignFormula
    """

    response: pd.Series
    design: pd.DataFrame
    absorb: list[pd.Series]
    weights: Array | None
    frame: pd.DataFrame
    kept: Array
    has_labels: bool
    params: pd.Series
    cov: Array
    resid: Array
    options: dict[str, Any]
    df: float
    formula: ForeignFormula = ForeignFormula()


def package_of(fit: object) -> str:
    """Name the package that made a result."""
    return type(fit).__module__.partition(".")[0]


def read_foreign(fit: Any) -> ForeignFit | None:
    """Read a fit of either package, or return None for anything else."""
    if package_of(fit) == "pyfixest":
        return _feols(fit)
    if package_of(fit) != "linearmodels":
        return None
    kind = type(getattr(fit, "model", fit)).__name__
    if kind.startswith("IV"):
        raise TypeError(_INSTRUMENTS)
    if kind not in _READERS or not hasattr(fit, "params"):
        raise TypeError(
            f"Of linearmodels' results, boxdiag takes those of PanelOLS(...).fit() and "
            f"AbsorbingLS(...).fit(), and not {kind}."
        )
    return _READERS[kind](fit)


def require_one_model(fit: Any) -> None:
    """Refuse pyfixest's result for several formulas."""
    if hasattr(fit, "all_fitted_models"):
        raise TypeError(
            "This holds several of pyfixest's fits. Pass one fetch_model(i)."
        )


def _feols(fit: Any) -> ForeignFit:
    require_one_model(fit)
    if fit._is_iv:
        raise TypeError(_INSTRUMENTS)
    if fit._method != "feols":
        raise TypeError(f"boxdiag takes pyfixest's feols, and not {fit._method}.")
    if not hasattr(fit, "_data"):
        raise ValueError(
            "The fit has dropped its data. Refit it with lean=False and "
            "store_data=True."
        )
    if fit._has_weights and fit._weights_type != "aweights":
        raise ValueError(
            "The fit has frequency weights, and boxdiag's are 1 / variance. Repeat "
            "each row as often as its weight says, and refit."
        )
    # Its own copy of the design has been demeaned, which would hide nonlinearity.
    data, spec = fit._data, fit._model_spec.second_stage.rhs
    functions = import_module("pyfixest.estimation.formula.model_matrix")
    context = {"log": functions.log, "i": functions.factor_interaction, **fit._context}
    fresh = spec.update(
        structure=None, encoder_state={}, transform_state=deepcopy(spec.transform_state)
    )
    # Its i() would misalign center(x) if the index had gaps.
    design = fresh.get_model_matrix(data.reset_index(drop=True), context=context)
    params = fit.coef().rename(str)
    absorb = (
        [_fixest_factor(data, x) for x in fit._fixef.split("+")]
        if fit._has_fixef
        else []
    )
    columns = pd.DataFrame(design).reindex(range(len(data)), columns=params.index)
    kept = np.isin(np.arange(len(data) + len(fit._na_index)), data.index)
    return ForeignFit(
        response=fit._Y_untransformed.iloc[:, 0],
        design=columns.set_axis(data.index),
        absorb=absorb,
        weights=fit._weights.ravel() if fit._has_weights else None,
        frame=data,
        kept=kept,
        has_labels=False,
        params=params,
        cov=fit._vcov,
        resid=fit.resid(),
        options=_fixest_covariance(fit),
        df=fit._df_t,
        formula=ForeignFormula(design.model_spec, context, _anchors(data, spec)),
    )


def _anchors(data: pd.DataFrame, spec: Any) -> pd.DataFrame:
    """Return the formula's variables, in a row of each level of any that has few."""
    data = data[sorted(names_in_code(" ".join(map(str, spec.formula)), data))]
    firsts = (~column.duplicated() for _, column in data.items())
    few = [x for x in firsts if x.sum() <= _MOST_LEVELS]
    return data[np.any(few, axis=0)] if few else data[:1]


def _fixest_factor(data: pd.DataFrame, term: str) -> pd.Series:
    first, *others = (data[name.strip()] for name in term.split("^"))
    return combined([first, *others]) if others else first


def fixest_cov_type(fit: Any) -> str:
    """Return statsmodels' name for the covariance of one of pyfixest's fits."""
    kind = fit._vcov_type_detail
    if kind == "NW" and not fit._panel_id:
        return "HAC"
    return "cluster" if fit._is_clustered else _FIXEST_TYPES.get(kind, kind)


def _fixest_covariance(fit: Any) -> dict[str, Any]:
    name, data = fixest_cov_type(fit), fit._data
    if fit._is_clustered:
        return _options(
            name, groups=fit._cluster_df.to_numpy()[:, : len(fit._clustervar)]
        )
    if not name.lower().startswith("hac"):
        return _options(name)
    times = data[fit._time_id].to_numpy()
    lags = _lags(fit._lag, times)
    if name == "HAC" and np.all(times[1:] > times[:-1]):
        return _options(name, maxlags=lags)
    units = data[fit._panel_id].to_numpy() if fit._panel_id else np.zeros(len(data))
    name = "hac-panel" if name == "HAC" else name
    return _options(name, time=times, groups=units, maxlags=lags)


def absorbed_columns(model: Any) -> list[pd.Series]:
    """Return the factors that one of linearmodels' models absorbs."""
    if hasattr(model, "_absorb_inter"):
        return [column for _, column in model._absorb_inter.cat.items()]
    if not hasattr(model, "entity_effects"):
        return []
    units, times = (x for _, x in model.dependent.index.to_frame().items())
    columns = [units] * model.entity_effects + [times] * model.time_effects
    if model.other_effects:
        columns += [x for _, x in model._other_effect_cats.dataframe.items()]
    return columns


def _panel_ols(fit: Any) -> ForeignFit:
    model, cov = fit.model, fit._deferred_cov.__self__
    response, design = model.dependent.dataframe.iloc[:, 0], model.exog.dataframe
    units, times = (x for _, x in response.index.to_frame().items())
    kind = fit._cov_type
    if kind == "Clustered":
        options = _options("cluster", groups=cov._clusters)
    elif kind in ("Unadjusted", "Robust"):
        options = _options("HC1" if kind == "Robust" else "nonrobust")
    else:
        name = "hac-groupsum" if kind == "Driscoll-Kraay" else "hac-panel"
        timing = {"time": times.to_numpy(), "groups": units.to_numpy()}
        options = _options(name, **timing, maxlags=_lags(cov._bandwidth, times))
    weights = model.weights.values2d.ravel() if model._is_weighted else None
    resid = fit.idiosyncratic.reindex(response.index)
    return _linearmodels(fit, response, design, weights, resid, options)


def _absorbing_ls(fit: Any) -> ForeignFit:
    model, config = fit.model, fit.cov_config
    if model._absorb_inter.cont.shape[1] or model._interaction_list:
        raise TypeError(
            "boxdiag absorbs factors, and this fit also absorbs slopes. Make those "
            "regressors, and refit."
        )
    response, design = model.dependent.pandas.iloc[:, 0], model.exog.pandas
    options = _options("HC1" if fit.cov_type == "robust" else "nonrobust")
    if fit.cov_type == "clustered":
        options = _options("cluster", groups=config["clusters"])
    elif fit.cov_type == "kernel":
        options = _options("HAC", maxlags=int(config["bandwidth"]))
    weights = model.weights.ndarray.ravel() if model._is_weighted else None
    return _linearmodels(fit, response, design, weights, fit.resids, options)


def _linearmodels(
    fit: Any,
    response: pd.Series,
    design: pd.DataFrame,
    weights: Array | None,
    resid: Any,
    options: dict[str, Any],
) -> ForeignFit:
    design, given = design[fit.params.index], fit.model._original_index
    absorb = absorbed_columns(fit.model)
    known = [*absorb, *(x for _, x in design.items())]
    frame = pd.DataFrame({x.name: x.to_numpy() for x in known}, response.index)
    kept = given.isin(response.index)
    if kept.sum() != len(response) or not given[kept].equals(response.index):
        kept = np.ones(len(response), dtype=bool)
    data = response, design, absorb, weights, frame, kept, True
    df = fit.df_resid if fit._debiased else np.inf
    results = fit.params, fit.cov.to_numpy(), np.ravel(resid)
    return ForeignFit(*data, *results, options, df)


def _options(cov_type: str, **keywords: Any) -> dict[str, Any]:
    return {"cov_type": cov_type, "cov_kwds": keywords}


def _lags(given: float | None, times: Any) -> int:
    """The stated bandwidth, or else Newey and West's rule of thumb."""
    return int(4 * (len(set(times)) / 100) ** (2 / 9) if given is None else given)


_READERS = {"PanelOLS": _panel_ols, "AbsorbingLS": _absorbing_ls}
