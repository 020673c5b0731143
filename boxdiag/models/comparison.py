"""Functions of more than one fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import WLS

from boxdiag.evidence.weight import WeightOfEvidence, weigh
from boxdiag.models.adapter import source_of
from boxdiag.tables.comparison import Comparison
from boxdiag.tables.result import Result
from boxdiag.wording import About


def weight_of_evidence(a: Any, b: Any) -> WeightOfEvidence:
    """Weigh the evidence for model `a` against model `b`.

    Parameters
    ----------
    a, b : results of bayes_lm, OLS or WLS
        Fits to the same responses in the same rows. Least squares has a flat prior.

    Returns
    -------
    WeightOfEvidence
        With `log_bayes_factor`, `decibans` and `log_loo_ratio`. The first two are NaN,
        and the table says why, unless each flat prior is on something that the two
        models share.

    Raises
    ------
    ValueError
        If the rows or the responses differ.

    Notes
    -----
    Good's weight of evidence, and Geisser and Eddy's leave-one-out ratio, are::

        log p(y | a) - log p(y | b)
        sum(log p(y[i] | other rows, a) - log p(y[i] | other rows, b))

    Examples
    --------
    >>> import boxdiag as bd
    >>> cement, prior = bd.datasets.load("hald_cement"), bd.Prior.g(13)
    >>> two = bd.bayes_lm("y ~ x1 + x2", cement, prior).fit()
    >>> four = bd.bayes_lm("y ~ x1 + x2 + x3 + x4", cement, prior).fit()
    >>> round(bd.weight_of_evidence(two, four).decibans, 1)
    10.5
    """
    return weigh(source_of(a).posterior, source_of(b).posterior)


def compare(fits: Mapping[str, Any]) -> Comparison:
    """Set the estimates of several fits side by side.

    Parameters
    ----------
    fits : dict
        Maps a heading to a fit from statsmodels or boxdiag, or to a result of
        ``ridge_compatibility`` or ``robust_posterior``. Rows are matched by name.

    Returns
    -------
    Comparison
        It prints, exports and plots like any other result.

    Examples
    --------
    >>> import boxdiag as bd
    >>> res = bd.ols("calls ~ year", bd.datasets.load("phones")).fit()
    >>> table = bd.compare({"OLS": res, "robust": res.robust_posterior()})
    >>> table.params.loc["year"].round(1).to_dict()
    {'OLS': 5.0, 'robust': 1.1}
    """
    if not (isinstance(fits, Mapping) and fits):
        raise ValueError('Give a dict of fits, such as {"OLS": res, "robust": post}.')
    read = (_read(*item) for item in fits.items())
    frames, responses, rows, notes = zip(*read, strict=True)
    params, bse = (
        pd.concat(
            [frame[i] for frame in frames], axis=1, keys=[*map(str, fits)], sort=False
        )
        for i in (0, 1)
    )
    # What the fits share goes in the header, and the rest under each column.
    described = {"Dep. Variable": responses, "No. Observations": rows}
    lines = {k: [*values] for k, values in described.items() if len(set(values)) > 1}
    shared = {k: values[0] for k, values in described.items() if k not in lines}
    about = About(shared, {}, sum(notes, ()))
    if lines:
        about = about.noting("The fits are to different data, so compare with care.")
    limits = [frame[[2, 3]] for frame in frames]
    return Comparison(about, "side by side", params, bse, limits, lines)


def _read(heading: str, fit: Any) -> tuple[pd.DataFrame, str, str, tuple[str, ...]]:
    """A fit's estimates, SDs and 95% limits; its response, its rows, and any notes."""
    if not all(hasattr(fit, name) for name in ("params", "bse", "conf_int")):
        raise TypeError(
            f"{heading!r} is a {type(fit).__name__}, and has no estimates to compare. "
            "Pass a fit, or a result of ridge_compatibility() or robust_posterior()."
        )
    names = (
        fit.params.index if isinstance(fit.params, pd.Series) else fit.model.exog_names
    )
    frame = pd.DataFrame(
        np.column_stack([fit.params, fit.bse, fit.conf_int()]), [*map(str, names)]
    )
    if not frame.index.is_unique:
        raise ValueError(f"{heading!r} has two columns of one name. Rename one.")
    if isinstance(fit, Result):
        about = fit._about
        return frame, about.subject["Dep. Variable"], about.size["No. Observations"], ()

    notes = []
    if (cov_type := getattr(fit, "cov_type", "nonrobust")) != "nonrobust":
        notes.append(f"{heading} has {cov_type} standard errors.")
    if isinstance(fit.model, WLS) and (fit.model.rank or 0) < len(frame):
        # Least squares splits an effect among redundant columns in an arbitrary way.
        frame[~source_of(fit).regression.determines(np.eye(len(frame)))] = np.nan
        notes.append(f"{heading} has n/a where redundant columns share an effect.")
    return frame, str(fit.model.endog_names), str(int(fit.nobs)), tuple(notes)
