"""Evidence across scales and among models; term priors; the prior predictive."""

from functools import cache

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import boxdiag as bd

WOOL, TERMS = bd.datasets.load("wool"), " ~ x1 + x2 + x3"
# Each response, and its slope on cycles.
SCALES = {
    "cycles": lambda y: 1 + 0 * y,
    "np.log(cycles)": lambda y: 1 / y,
    "np.log10(cycles)": lambda y: 1 / y / np.log(10),
    "np.sqrt(cycles)": lambda y: y**-0.5 / 2,
    "I(1000 / cycles)": lambda y: 1000 / y**2,
    "I(cycles / 60)": lambda y: 1 / 60 + 0 * y,
}


@cache
def by_refitting(response):
    """Each row's log density as a number of cycles, given the other rows."""
    logs, values = [], smf.ols(response + TERMS, WOOL).endog
    for i in WOOL.index:
        fit = smf.ols(response + TERMS, WOOL.drop(i)).fit()
        new = fit.get_prediction(WOOL.loc[[i]])
        logs.append(
            stats.t.logpdf(values[i], fit.df_resid, new.predicted_mean, new.se_obs)
        )
    return np.ravel(logs) + np.log(SCALES[response](WOOL["cycles"]))


@pytest.mark.parametrize("first", ["cycles", "np.log(cycles)", "np.sqrt(cycles)"])
def test_leave_one_out_ratios_have_the_jacobian(first):
    logs = {x: by_refitting(x) for x in SCALES}
    fits = {x: bd.ols(x + TERMS, WOOL).fit() for x in [first, *SCALES]}
    for name, fit in fits.items():
        weight = bd.weight_of_evidence(fits[first], fit)
        assert weight.log_loo_ratio == pytest.approx(
            sum(logs[first] - logs[name]), abs=1e-6
        )
    ranks = bd.weight_of_evidence(fits)
    gaps = logs["cycles"] - logs["np.log(cycles)"]
    assert ranks.best.startswith("np.log")
    assert ranks.log_loo_ratio["cycles"] == pytest.approx(gaps.sum())
    assert ranks.loo_se["cycles"] == pytest.approx(
        10 / np.log(10) * gaps.std() * 27**0.5
    )
    assert ranks.decibans.isna().all()


def test_other_responses_are_refused():
    with pytest.raises(ValueError, match="different responses"):
        bd.weight_of_evidence(
            *(bd.ols(x + TERMS, WOOL).fit() for x in ("cycles", "I(cycles + 99 * x1)"))
        )


def test_proper_priors_give_a_bayes_factor_across_scales():
    def fit(response, mean, sigma):
        prior = bd.Prior({"Intercept": (mean, sigma)}, sigma=sigma, sigma_df=np.inf)
        return bd.bayes_lm(f"{response} ~ 1", WOOL, prior).fit()

    y, cov = WOOL["cycles"], np.eye(27) + 1
    raw = stats.multivariate_normal.logpdf(y, np.full(27, 800), 900**2 * cov)
    logged = (
        stats.multivariate_normal.logpdf(np.log(y), np.full(27, 6), cov)
        - np.log(y).sum()
    )
    weight = bd.weight_of_evidence(fit("cycles", 800, 900), fit("np.log(cycles)", 6, 1))
    assert weight.log_bayes_factor == pytest.approx(raw - logged)


def test_several_models_under_zellners_prior():
    cement = bd.datasets.load("hald_cement")
    formulas = ["y ~ x4", "y ~ x1 + x2", "y ~ x1 + x2 + x4"]
    fits = [bd.bayes_lm(x, cement, bd.Prior.g(13)).fit() for x in formulas]
    plain = [smf.ols(x, cement).fit() for x in formulas]
    # Liang and others (2008), equation 5.
    odds = np.array(
        [14 ** ((12 - x.df_model) / 2) * (14 - 13 * x.rsquared) ** -6 for x in plain]
    )
    ranks = bd.weight_of_evidence(*fits)
    assert ranks.best == "model 2"
    assert_allclose(ranks.prob, odds / odds.sum())
    assert_allclose(ranks.decibans, 10 * np.log10(odds / odds.max()), atol=1e-9)


def test_a_term_gives_its_prior_to_each_column_that_has_none():
    poisons, formula = bd.datasets.load("poisons"), "time ~ C(poison) + treat"
    each = {f"treat[T.{x}]": (0, 0.1) for x in "BD"} | {"treat[T.C]": (1, 2)}
    priors = bd.Prior(each), bd.Prior({"treat": (0, 0.1), "treat[T.C]": (1, 2)})
    by_column, by_term = (bd.bayes_lm(formula, poisons, x).fit() for x in priors)
    assert_allclose(by_term.summary_frame(), by_column.summary_frame())
    with pytest.raises(ValueError, match=r"Did you mean 'C\(poison\)'"):
        bd.bayes_lm(formula, poisons, bd.Prior({"poison": (0, 1)})).fit()


@pytest.mark.parametrize("conjugate", [False, True])
def test_the_prior_predictive_has_the_priors_moments(conjugate):
    data = WOOL[::4].assign(w=lambda x: 1 + x["obs"] % 3)
    prior = bd.Prior(
        {"Intercept": (5, 2), "x1": (1, 3)}, sigma=2, sigma_df=12, conjugate=conjugate
    )
    res = bd.bayes_lm("np.log(cycles) ~ x1", data, prior, weights="w").fit()
    draws, X = res.prior_predictive(100_000).draws, res.model.exog
    cov = X * [4, 9] @ X.T * (1.2 if conjugate else 1) + np.diag(4 * 1.2 / data["w"])
    assert draws.columns.equals(data.index)
    assert_allclose(draws.mean(), X @ [5, 1], atol=0.05)
    assert_allclose(draws.cov(), cov, atol=0.3)


def test_what_is_flat_is_held_and_a_conflict_shows():
    res = bd.ols("np.log(cycles)" + TERMS, WOOL).fit()
    table = res.prior_predictive(
        prior=bd.Prior(dict.fromkeys(("x1", "x2", "x3"), (0, 0.01)))
    )
    assert_allclose(table.draws.mean(axis=1), res.model.endog.mean())
    assert table.notes == [
        "These statistics of the response lie outside their 95% prior predictive "
        "intervals: SD, minimum and maximum.",
        "These have a flat prior, and so are held at their estimates: "
        "Intercept and sigma.",
    ]
    with pytest.raises(ValueError, match="flat prior has no predictive"):
        res.prior_predictive()
    with pytest.raises(ValueError, match="too much memory"):
        res.prior_predictive(10**7, prior=bd.Prior.g(1))


def test_a_stored_logarithm_is_the_same_scale():
    data, prior = WOOL.assign(stored=np.log(WOOL["cycles"]).round(6)), bd.Prior.g(27)
    fits = (
        bd.bayes_lm(x + TERMS, data, prior).fit() for x in ("np.log(cycles)", "stored")
    )
    assert bd.weight_of_evidence(*fits).log_bayes_factor == pytest.approx(0, abs=1e-3)
