"""Adoption of a fit from statsmodels, pyfixest or linearmodels."""

from dataclasses import replace
from typing import Any

import numpy as np
from statsmodels.regression import linear_model

from boxdiag.models.fits.least_squares import OLS, WLS
from boxdiag.models.fits.results import adopt
from boxdiag.models.reading import adapter, terms
from boxdiag.models.reading.columns import Columns
from boxdiag.models.reading.foreign import ForeignFit, package_of, read_foreign
from boxdiag.models.reading.frames import WeakFrame

# In residual SDs, between a refit and the fit, whose demeaning may be iterative.
_TOLERANCE = 0.01


def diagnose(fit: Any) -> linear_model.RegressionResultsWrapper:
    """Add boxdiag's four methods to a least-squares fit from another package.

    Parameters
    ----------
    fit : result
        Of statsmodels' ``OLS`` or ``WLS``, pyfixest's ``feols``, or linearmodels'
        ``PanelOLS`` or ``AbsorbingLS``, with any covariance type. It is left as it was.

    Returns
    -------
    RegressionResultsWrapper
        The same fit, which also has `predictive_check`, `score_test`,
        `ridge_compatibility` and `robust_posterior`.

    Raises
    ------
    TypeError
        For any other kind of fit, such as one with instruments.

    Warns
    -----
    BoxdiagWarning
        If the fit's coefficients are not the least-squares solution.

    Notes
    -----
    A fit of pyfixest or linearmodels is made again, with its fixed effects absorbed,
    and must give the same coefficients and residuals. It keeps its own standard errors.
    pyfixest forgets the data's index, so its rows are labelled by their positions.

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> import boxdiag as bd
    >>> fit = smf.ols("diff ~ 1", bd.datasets.load("darwin")).fit()
    >>> print(round(bd.diagnose(fit).score_test("outlier").D, 2))
    59.05
    """
    if foreign := read_foreign(fit):
        return _refitted(foreign, package_of(fit))
    original = adapter.least_squares_results(fit)
    source = adapter.fit_data(original)
    adapter.warn_unless_solved(original, source.regression)
    return linear_model.RegressionResultsWrapper(adopt(original, source))


def _refitted(fit: ForeignFit, package: str) -> linear_model.RegressionResultsWrapper:
    """Fit the same data, verify that, and give it the other package's covariance."""
    mismatch = ValueError(
        f"What boxdiag read from this {package} fit does not reproduce its "
        "coefficients and residuals. If its data were edited afterwards, refit it. "
        "Otherwise fit the model with boxdiag.ols(formula, data, absorb=...)."
    )
    if fit.design.isna().any(axis=None):
        raise mismatch
    arrays, absorb = (fit.response, fit.design), fit.absorb or None
    if fit.weights is None:
        model: OLS | WLS = OLS(*arrays, absorb=absorb)
    else:
        model = WLS(*arrays, fit.weights, absorb=absorb)
    model._foreign = fit.formula
    wrapper = model.fit(**fit.options, use_t=fit.df < np.inf)
    results = wrapper._results
    regression = results._source.regression
    places = fit.params.index.get_indexer(regression.names)
    shift = regression.coordinates @ (fit.params.to_numpy()[places] - results.params)
    gaps = (fit.resid - results.resid) * regression.root_weights
    if not np.abs(np.r_[shift, gaps]).max() <= _TOLERANCE * np.sqrt(results.scale):
        raise mismatch

    results.cov_params_default = cov = fit.cov[np.ix_(places, places)]
    results._robust_cov = regression.coordinates @ cov @ regression.coordinates.T
    results.df_resid_inference = min(fit.df, results.df_resid)
    used = fit.kept.copy()
    used[fit.kept] = regression.used
    found = terms.of_spec(fit.formula.spec, model, fit.frame)
    regression = replace(regression, used=used, terms=found)
    # A dropped row is blank, and takes the label of the one before.
    frame = fit.frame.set_axis(np.flatnonzero(fit.kept)).reindex(range(len(used)))
    frame.index = fit.frame.index[(np.cumsum(fit.kept) - 1).clip(0)]
    labels = fit.frame.index if fit.has_labels else None
    columns = Columns(frame, fit.kept, labels, WeakFrame())
    results._source = adapter.FitData(regression, columns)
    return wrapper
