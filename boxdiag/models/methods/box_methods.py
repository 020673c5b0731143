"""The four public methods, written once for every kind of fit."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from boxdiag.core.reference.sphere import ALTERNATIVES, Simulation
from boxdiag.core.validation import Seed, one_of
from boxdiag.criticism import boxcox, outlier, predictive, ridge, serial
from boxdiag.criticism.check import ScoreTest
from boxdiag.criticism.families import result as families
from boxdiag.criticism.selection import Selection
from boxdiag.criticism.table import PredictiveCheck
from boxdiag.estimation.results.posterior import RobustPosterior
from boxdiag.models.methods.checks import mean_only_advice, settings
from boxdiag.models.methods.posterior import robust_posterior
from boxdiag.models.priors.prior import Prior
from boxdiag.models.reading.covariance import dependence_of
from boxdiag.models.reports.methods import ReportMethods

_TIMING = ["order_by", "groups"]
# The options that each score test takes.
_TEST_OPTIONS = {
    "boxcox": ["shift"],
    "ar1": _TIMING,
    "outlier": ["kappa"],
    "curvature": _TIMING,
    "interaction": _TIMING,
    "variance": [],
    "lags": _TIMING,
    "break": _TIMING,
    "cluster": _TIMING,
    "slopes": _TIMING,
    "spatial": ["coords"],
    "intercept": [],
}


def _given_options(
    options: dict[str, Any], allowed: list[str], subject: str
) -> dict[str, Any]:
    """Return the options that the user gave, and refuse any that do not apply."""
    given = {name: value for name, value in options.items() if value is not None}
    if stray := [name for name in given if name not in allowed]:
        raise ValueError(
            f"{stray[0]} does not apply to {subject}, which takes "
            f"{' and '.join(allowed) or 'no options'}. Leave it out."
        )
    return given


class BoxMethods(ReportMethods):
    """Criticism and robust estimation, after Box (1980).

    References
    ----------
    Box, G. E. P. (1980). Sampling and Bayes' inference in scientific modelling and
    robustness. Journal of the Royal Statistical Society A, 143, 383-430.
    """

    def predictive_check(
        self,
        *,
        focus: Any = None,
        prior: Prior | None = None,
        checks: Selection = None,
        order_by: Any = None,
        groups: Any = None,
        coords: Any = None,
        ordering: str = "tails",
        n_resamples: int | None = None,
        rng: Seed = None,
    ) -> PredictiveCheck:
        """Ask whether the data call the model, or its prior, into question.

        Parameters
        ----------
        focus : str or array_like, optional
            The effect that you care about, as in `robustness`. Each departure from the
            model is then judged by how much it changes that effect, and a remedy is
            advised only for a quarter of a standard error or more. The p-values do not
            depend on it.
        prior : Prior, optional
            A prior to check too; by default that of a Bayesian fit.
        checks : str, dict or list of these, optional
            The checks to run. Names are "boxcox", "ar1", "outlier", "nonadditivity",
            "heteroscedasticity", "skewness" and "kurtosis"; the families "curvature",
            "interaction", "variance", "lags", "break", "cluster", "slopes", "spatial"
            and "intercept"; with a prior, "prior_overall", "prior_coefficients" and
            "prior_variance"; or "all", which is the default. A dict maps new names to
            your functions of the least-squares ``(resid, fitted)``, each returning one
            number, tested on both sides. In a weighted fit, ``resid`` is multiplied by
            the root of the weights.
        order_by, groups, coords : optional
            For the checks "ar1", "lags", "break", "cluster" and "spatial", as in
            `score_test`.
        ordering : {"tails", "density"}
            For the "prior_variance" check: twice the smaller tail, or Box's (2.12),
            the probability of a value with a lower density.
        n_resamples : int, optional
            The number of draws. By default 1,499, or 9,999 for a small p-value, from
            a large-sample null distribution if there are over 500 observations and 20
            per coefficient. Giving a number forces exact simulation.
        rng : int or numpy.random.Generator, optional
            By default the same call gives the same table.

        Returns
        -------
        PredictiveCheck
            With the overall `pvalue` and, if it rejects, the likeliest cause `culprit`.
            `summary_frame()` has each check's ``statistic``, ``pvalue``, family-wise
            ``pvalue_adjusted`` and ``where``. `details` has the families' members, and
            `coefficients` sets each prior against its estimate.

        Notes
        -----
        Under the model ``y* = fitted + sqrt(S) u`` is as likely as the data, for u
        uniform on the unit sphere of the residual space. All checks are made on the
        same draws of u. The overall p-value is the share of draws whose p-values
        have as small a harmonic mean as the data's; a check's adjusted p-value is
        the share with any p-value as small as that check's.

        Let d be k estimates less their prior means, with covariance
        ``sigma^2 (V + V0)``, and ``T = d'(V + V0)^-1 d``. The prior's checks are::

            overall       (T + S) / ((k + nu) sigma^2)   on F(k + nu, sigma_df)
            coefficients  T / (k pooled s^2)             on F(k, nu + sigma_df)
            variance      s^2 / sigma^2                  on F(nu, sigma_df)

        Unless the prior is conjugate, ``sigma^2 V0`` is fixed. The first two are
        then referred to weighted sums of chi-squares, averaged over sigma.

        Examples
        --------
        >>> import boxdiag as bd
        >>> poisons = bd.datasets.load("poisons")
        >>> res = bd.ols("time ~ C(poison) + C(treat)", poisons).fit()
        >>> check = res.predictive_check()
        >>> check.pvalue < 0.01, check.culprit
        (True, 'boxcox')
        >>> custom = {"largest": lambda resid, fitted: abs(resid).max()}
        >>> len(res.predictive_check(checks=["all", custom]).summary_frame())
        11
        """
        layout = self._layout(order_by, groups, coords, focus)
        fit = self._conjugate(prior, mean_only_advice(layout))
        simulation = Simulation.of(n_resamples, rng)
        return predictive.predictive_check(fit, checks, simulation, ordering, layout)

    def score_test(
        self,
        kind: str,
        *,
        alternative: str = "two-sided",
        shift: float | None = None,
        order_by: Any = None,
        groups: Any = None,
        coords: Any = None,
        kappa: float | None = None,
        n_resamples: int | None = None,
        rng: Seed = None,
    ) -> ScoreTest:
        """Check the model against one named departure.

        Parameters
        ----------
        kind : str
            "boxcox" for a Box-Cox transformation, "ar1" for serial correlation, or
            "outlier" for one outlier. Or a family of tests, adjusted for their number:
            "curvature", "interaction", "variance", "lags", "break", "cluster",
            "slopes", "spatial" or "intercept".
        alternative : {"two-sided", "less", "greater"}
            "less" means lambda below 1, or negative correlation. The outlier test
            always uses its upper tail, and a family looks in every direction.
        shift : float, optional
            For "boxcox": added to the response to make it positive; 0 by default.
        order_by : str or array_like, optional
            For "ar1", "lags" and "break": the time of each row, or the name of a column
            or index level that holds it. By default "ar1" takes row order, unless the
            rows are sorted by the response. The other two then need an index of dates,
            or a regressor that counts time. A dropped row breaks a pair, and so does a
            step longer than the commonest in whole numbers or periods. Dates and other
            numbers only set the order. "curvature", "interaction" and "cluster" use it
            to recognise a lagged response.
        groups : str, array_like or list of these, optional
            For all of those, the unit of a panel that each row belongs to. For
            "cluster", the groups that may have random intercepts or slopes; by default
            those of a fit with clustered errors. Several groupings may be nested or
            crossed, and "a:b" stands for the combinations of two columns. "slopes"
            tests the slopes alone, and is valid even if the intercepts vary.
        coords : two names or columns, optional
            For "spatial": planar coordinates, both in the same unit of length.
        kappa : float, optional
            For "outlier": an outlier's error SD relative to the others'; 5 by default.
        n_resamples : int, optional
            As in `predictive_check`. "ar1" needs none, except with a lagged response.
        rng : int or numpy.random.Generator, optional
            By default the same call gives the same table.

        Returns
        -------
        BoxCoxTest, SerialTest, OutlierTest or FamilyTest
            Each has `score`, `statistic` and `pvalue`.

        Notes
        -----
        With residuals e, their variance s^2 on nu degrees of freedom, r = e / s,
        leverages h and q = 1 - 1 / kappa^2, the scores are::

            boxcox    z'e / s^2,  z = y (1 - log(y / geometric mean))
            ar1       sum(r[i] r[i + 1])
            outlier   sum(D[i] / (kappa sqrt(1 - q h[i]))) - n,
                      D[i] = (1 - q r[i]^2 / (nu (1 - q h[i])))^(-nu / 2)
            a family  (nu R^2 - k) / 2,  if the k columns of its leading member take a
                      share R^2 of the sum of squares

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.ols("cycles ~ x1 + x2 + x3", bd.datasets.load("wool")).fit()
        >>> test = res.score_test("boxcox")
        >>> round(test.lmbda, 3), test.convenient_power
        (-0.059, 0.0)
        >>> res.score_test("interaction").where
        'x1:x2'
        """
        takes = _TEST_OPTIONS[one_of("test", kind, _TEST_OPTIONS)]
        one_of("alternative", alternative, ALTERNATIVES)
        every = {"shift": shift, "kappa": kappa, "order_by": order_by, "groups": groups}
        options = _given_options(
            every | {"coords": coords}, takes, f"the {kind!r} test"
        )
        fit, simulation = self._conjugate(), Simulation.of(n_resamples, rng)
        if kind == "boxcox":
            return boxcox.score_test(fit, alternative, simulation, **options)
        if kind == "outlier":
            return outlier.score_test(fit, alternative, simulation, **options)
        layout = replace(
            self._layout(order_by, groups, coords), regression=fit.regression
        )
        if kind == "ar1":
            return serial.score_test(layout, alternative, simulation)
        return families.score_test(kind, layout, alternative, simulation)

    def ridge_compatibility(
        self,
        gamma: float | None = None,
        *,
        n_resamples: int | None = None,
        rng: Seed = None,
    ) -> ridge.RidgeCompatibility:
        """Ask whether the data are compatible with a ridge penalty, and apply it.

        Parameters
        ----------
        gamma : float, optional
            Added to the diagonal of the regressors' correlation matrix; from 0 to
            infinity. By default the estimates are averaged over it, and the table gives
            no verdict.
        n_resamples : int, optional
            The number of draws for the likelihood-ratio test; 9,999 by default.
        rng : int or numpy.random.Generator, optional
            By default the same call gives the same table.

        Returns
        -------
        RidgeCompatibility
            With the F check, `params`, `bse`, `conf_int()`, `gamma_ml`, `gamma_max`,
            `trace()`, and the Type II likelihood-ratio test, `llr` and `llr_pvalue`.

        Notes
        -----
        With Z the regressors centred and scaled to unit length, k their rank and b
        their least-squares coefficients, this is referred to F(k, nu)::

            b' ((Z'Z)^-1 + I / gamma)^-1 b / (k s^2)

        The average is under a uniform prior on ``n gamma / (1 + n gamma)``. With more
        columns than rows there are estimates, but no check.

        On a Bayesian fit, the ridge prior takes the place of the coefficients' prior.
        The prior on sigma is kept, and pooled into s^2 and nu.

        Examples
        --------
        >>> import boxdiag as bd
        >>> cement = bd.datasets.load("hald_cement")
        >>> res = bd.ols("y ~ x1 + x2 + x3 + x4", cement).fit()
        >>> ridge = res.ridge_compatibility(0.05)
        >>> round(ridge.pvalue, 3), round(ridge.gamma_max, 3)
        (0.098, 0.069)
        """
        simulation = Simulation.of(n_resamples, rng)
        result = ridge.ridge_compatibility(self._conjugate(), gamma, simulation)
        return replace(result, _rows=self._new_rows())

    def robust_posterior(
        self,
        eps: float | None = None,
        kappa: float | None = None,
        *,
        contamination: float | None = None,
        max_bad: int | None = None,
        against: str | Iterable[str] | None = None,
        order_by: Any = None,
        groups: Any = None,
        slopes: Any = None,
        lags: Iterable[int] | None = None,
        coords: Any = None,
        limits: tuple[float | None, float | None] | None = None,
        variance: Any = None,
        shift: float | None = None,
        trusted: Any = None,
        rng: Seed = None,
    ) -> RobustPosterior:
        """Estimate the coefficients, allowing for what may be wrong with the model.

        With no `against`, it estimates what the fit estimates, among the observations
        that are not outliers. Unequal variances, skewness, heavy tails and clustering
        change only the intervals and the predictions. A single time series is fitted by
        generalised least squares, unless the previous response is a regressor or the
        fit has HAC errors. With `against`, it is the posterior of that model.

        Parameters
        ----------
        eps : float, optional
            Box's alpha / ((1 - alpha) kappa), where alpha is the probability that an
            observation is an outlier (Box's "bad value"). 0.01 with kappa = 5 means
            about one in twenty.
        kappa : float, optional
            An outlier's error SD relative to the others'. With `eps`, it is 5 by
            default. If it is given alone, the proportion of outliers is estimated.
        contamination : float, optional
            alpha itself, in place of `eps`; at most one half. For "sign", the
            probability that a response was recorded with the wrong sign.
        max_bad : int, optional
            With `eps`, sum exactly over sets of at most this many outliers, as Box
            did. By default all sets count: summed where that is quick, else sampled.
        against : str or list of str, optional
            What to allow for: "outlier", "tails", "skew", "variance", "ar1", "lags",
            "cluster", "spatial", "boxcox", "curvature", "slopes", "censored" or "sign".
            What is named is assumed present. With "all", each of the first ten may
            be absent, and the data decide. With `eps`, `kappa` or `contamination` it is
            "outlier".
        order_by : str or array_like, optional
            For "ar1" and "lags", as in `score_test`. The default and "all" need it, or
            an index of dates, to consider serial correlation.
        groups : str, array_like or list of these, optional
            The groups with random intercepts, for "cluster"; and a panel's units,
            for "ar1". By default the clusters of a fit with clustered errors. Whether
            several are nested or crossed is read from their values.
        slopes : str or list of str, optional
            For "slopes": up to four coefficients that vary over the first of `groups`,
            correlated with its intercept. By default, every numeric regressor's.
        lags : list of int, optional
            For "lags": those of the autoregression, such as [1, 2]. Each run of
            multiples is a factor, so [1, 12] is AR(1) times a seasonal AR(1). By
            default the order and the season are estimated.
        coords : two names or columns, optional
            For "spatial", as in `score_test`. The default's intervals allow for it.
        limits : (float or None, float or None), optional
            For "censored": the floor and the ceiling, at which a response stands for
            anything beyond. By default the least and the greatest value, if they tie.
        variance : str, list of str or array_like, optional
            The columns on which the variance depends. By default the data choose among
            the model's terms, the fitted values and the weights.
        shift : float, optional
            For "boxcox", as in `score_test`.
        trusted : labels, boolean mask or "all", optional
            The observations that cannot be outliers. With "all", the default's
            estimates are the fit's.
        rng : int or numpy.random.Generator, optional
            By default the same call gives the same table.

        Returns
        -------
        RobustPosterior
            With `params`, `bse`, `conf_int()`, `diagnosis`, `prob_bad`, `sample()`,
            `sensitivity()`, `get_prediction()` and the tests of contrasts and terms.
            `describe()` gives a methods paragraph. The default also has `modelled`,
            `with_outliers` and `df`.

        Notes
        -----
        The posterior is averaged over the departures (Box's 5.1). The priors on the
        coefficients and log sigma are flat, unless the fit is Bayesian and has
        others. With W the errors' precision under a departure, its likelihood is::

            |W|^(1/2) |X'WX|^(-1/2) S_W^(-nu / 2)

        The default takes from such a model only each row's probability p of being an
        outlier. With K = diag(1 - p), its estimate and minimum covariance are::

            b = (X'KX)^-1 X'Ky
            V = (X'KX)^-1 X' diag((1 - p) e^2 / (1 - h)^2) X (X'KX)^-1

        With groups, CR2 takes the place of that HC3 sandwich.

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.ols("calls ~ year", bd.datasets.load("phones")).fit()
        >>> post = res.robust_posterior()
        >>> print(round(post.params["year"], 1), (post.prob_bad > 0.9).sum())
        1.1 7
        >>> res = bd.ols("diff ~ 1", bd.datasets.load("darwin")).fit()
        >>> post = res.robust_posterior(eps=0.01, kappa=5)
        >>> print(post.params.round(2).item(), post.prob_bad.round(2).max())
        24.67 0.43
        >>> res = bd.ols("cycles ~ x1 + x2 + x3", bd.datasets.load("wool")).fit()
        >>> res.robust_posterior(against="all").diagnosis.query("prob > 0.5").index[0]
        'boxcox'
        """
        source = self._read()
        fit, dependence = source.posterior, dependence_of(self, source.regression)
        posterior = robust_posterior(
            fit,
            source.columns,
            self._new_rows(),
            against,
            rng,
            dependence,
            eps=eps,
            kappa=kappa,
            contamination=contamination,
            max_bad=max_bad,
            order_by=order_by,
            groups=groups,
            slopes=slopes,
            lags=lags,
            coords=coords,
            limits=limits,
            variance=variance,
            shift=shift,
            trusted=trusted,
        )
        code = settings(shift, variance, slopes, posterior._request.lags, limits)
        return replace(
            posterior, _critic=self._reporter(order_by, groups, coords, **code)
        )
