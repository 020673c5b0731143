"""Whether the data are compatible with a ridge prior (Box's 3.10)."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from boxdiag.core.conjugate import Conjugate
from boxdiag.core.ridge_path import RidgePath
from boxdiag.core.sphere import Simulation
from boxdiag.core.validation import interval_tails, number
from boxdiag.plots.canvas import QUIET, Canvas
from boxdiag.plots.figure import Panel
from boxdiag.tables.cells import chance, estimate_rows, estimates, figure, p_equals
from boxdiag.tables.result import Result
from boxdiag.tables.summary import Summary
from boxdiag.tables.verdict import LEVEL, verdict


@dataclass(frozen=True, eq=False, repr=False)
class RidgeCompatibility(Result):
    """The result of ``ridge_compatibility()``.

    Attributes
    ----------
    gamma : float
        What is added to the diagonal of the regressors' correlation matrix.
    statistic, df_num, df_denom, pvalue
        The F check of that gamma.
    params, bse : pandas.Series
        Posterior means and SDs, in the data's units.
    gamma_ml : float
        Good's Type II maximum likelihood estimate of gamma.
    gamma_max : float
        The largest gamma with a p-value of 0.05 or more; it may be infinite.
    llr, llr_pvalue : float
        Good's Type II likelihood-ratio test that every slope is zero: twice the log
        likelihood of `gamma_ml` against an infinite gamma, and its simulated p-value.
    sklearn_alpha, mass_lambda : float
        The same penalty for scikit-learn's ``Ridge`` on standardised columns and
        for ``lm.ridge`` in R's MASS: gamma times the number of rows. In a weighted
        fit it is gamma times the total weight, and MASS has no counterpart.
    """

    gamma: float
    statistic: float
    df_num: int
    df_denom: float
    pvalue: float
    params: pd.Series
    bse: pd.Series
    gamma_ml: float
    gamma_max: float
    llr: float
    llr_pvalue: float
    sklearn_alpha: float
    mass_lambda: float
    _is_estimated: bool
    _path: RidgePath
    _llr_note: str

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Equal-tailed 1 - `alpha` posterior intervals, in columns 0 and 1."""
        ends = (self._path.quantile(self.gamma, q) for q in interval_tails(alpha))
        return pd.DataFrame(
            {i: self.params + end * self.bse for i, end in enumerate(ends)}
        )

    def trace(self, gammas: Iterable[float] | None = None) -> pd.DataFrame:
        """The estimates and the check at each of several gammas.

        Parameters
        ----------
        gammas : iterable of float, optional
            By default zero, and 25 values from 0.0001 to 100.

        Returns
        -------
        pandas.DataFrame
            One row for each gamma: the coefficients, ``statistic`` and ``pvalue``.
        """
        if gammas is None:
            gammas = [0.0, *np.logspace(-4, 2, 25)]
        values = gammas if isinstance(gammas, Iterable) else [gammas]
        index = pd.Index([_valid_gamma(gamma) for gamma in values], name="gamma")
        path = self._path
        rows = [[*path.posterior(g)[0], *path.spectrum.check(g)] for g in index]
        return pd.DataFrame(rows, index, [*self.params.index, "statistic", "pvalue"])

    def summary_frame(self) -> pd.DataFrame:
        return estimates(self.params, self.bse, self.conf_int())

    def summary(self) -> Summary:
        largest = {"Largest compatible gamma": f"{self.gamma_max:.4g}"}
        likeliest = {"Most likely gamma": f"{self.gamma_ml:.4g}"}
        limit = (
            f"Any gamma up to {self.gamma_max:.4g} is compatible with the data at the "
            "5% level."
            if np.isfinite(self.gamma_max)
            else "Every gamma is compatible with the data at the 5% level, since they "
            "do not show that any slope differs from zero."
        )
        if self._is_estimated:
            headline = largest | likeliest
            finding = (
                f"{limit} The estimates use the most likely gamma. To check a value "
                "chosen beforehand, call ridge_compatibility(gamma)."
            )
        else:
            headline = {
                "Gamma": f"{self.gamma:.4g}",
                f"F({self.df_num}, {self.df_denom:.10g})": figure(self.statistic),
                "P-value": chance(self.pvalue),
            }
            headline |= largest | likeliest
            advice = (
                "This one shrinks too hard: ridge_compatibility() estimates gamma."
                if self.pvalue <= LEVEL
                else ".trace() shows how the estimates move with gamma."
            )
            subject = f"gamma = {self.gamma:.4g}"
            finding = f"{verdict(subject, self.pvalue)} {limit} {advice}"
        headline["Type II LR statistic"] = figure(self.llr)
        notes = [finding, self._llr_note, self._equivalents()]
        if self._path.spectrum.sigma.prior_df:
            notes.append("Of the fit's prior, only the part on sigma is kept.")
        body = estimate_rows(self.summary_frame())
        return self._summary("Ridge Compatibility", headline, [body], notes)

    def _panels(self) -> dict[str, Panel]:
        return {"trace": self._trace}

    def _trace(self, canvas: Canvas) -> None:
        marks = [x for x in (self.gamma, self.gamma_max) if 0 < x < np.inf]
        gammas = np.geomspace(min([0.01, *marks]) / 10, max([1, *marks]) * 10, 60)
        varies = self._path.spreads > 0
        trace = self.trace(gammas).to_numpy()[:, :-2] * self._path.spreads
        canvas.zero()
        canvas.curves(gammas, trace.T[varies], self.params.index[varies])
        if self.gamma_max < np.inf:
            canvas.shade(self.gamma_max, gammas[-1], "called into question")
        if 0 < self.gamma < np.inf:
            canvas.rule(self.gamma, f"gamma = {self.gamma:.3g}", QUIET)
        canvas.finish(
            "How much shrinkage do the data allow?",
            "gamma",
            "effect of one SD of the regressor",
            log_x=True,
        )

    def _equivalents(self) -> str:
        columns = (
            "standardised columns"
            if self._path.has_constant
            else "columns scaled to a mean square of 1, with no intercept"
        )
        mass = (
            ", with the weights used for the scaling too"
            if np.isnan(self.mass_lambda)
            else f", and lambda={self.mass_lambda:.6g} in MASS::lm.ridge"
        )
        return (
            f"The same penalty is alpha={self.sklearn_alpha:.6g} in scikit-learn's "
            f"Ridge on {columns}{mass}."
        )


def _valid_gamma(gamma: object) -> float:
    remedy = "A ridge penalty is zero or positive: give one such as 0.05."
    return number("gamma", gamma, 0, np.inf, remedy)


def ridge_compatibility(
    fit: Conjugate, gamma: float | None, simulation: Simulation
) -> RidgeCompatibility:
    """Check `gamma` and estimate with it; with None, use the most likely one."""
    stated = None if gamma is None else _valid_gamma(gamma)
    regression = fit.regression
    path = RidgePath(Conjugate.of(regression, fit.prior.on_sigma_alone()))
    spectrum = path.spectrum
    gamma_ml = spectrum.most_likely()
    gamma = gamma_ml if stated is None else stated
    statistic, pvalue = spectrum.check(gamma)
    params, bse = path.posterior(gamma)
    penalty = gamma * path.total_weight
    # The null lies on the boundary, so chi-square would not do.
    llr_pvalue, is_bound = spectrum.null_ratios(simulation).pvalue("greater")
    llr_note = (
        "The Type II likelihood ratio sets the most likely gamma against slopes of "
        f"zero: {p_equals(llr_pvalue, is_bound)} ({simulation.method})."
    )
    return RidgeCompatibility(
        _about=regression.about,
        method="exact",
        gamma=gamma,
        statistic=statistic,
        df_num=len(spectrum.effects),
        df_denom=spectrum.sigma.df,
        pvalue=pvalue,
        params=pd.Series(params, regression.names.copy()),
        bse=pd.Series(bse, regression.names.copy()),
        gamma_ml=gamma_ml,
        gamma_max=spectrum.largest_compatible(LEVEL),
        llr=2 * float(spectrum.log_ratio(max(gamma_ml, 1e-100))),
        llr_pvalue=llr_pvalue,
        sklearn_alpha=penalty,
        mass_lambda=penalty if np.all(regression.root_weights == 1) else np.nan,
        _is_estimated=stated is None,
        _path=path,
        _llr_note=llr_note,
    )
