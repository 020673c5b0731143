"""A prior SD in the data's units is that SD, whatever sigma turns out to be."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from problems import T, random_prior, random_problem, real, trend
from scipy import integrate, optimize, special, stats

import boxdiag as bd
from boxdiag.core.reference.weighted_chi_square import weighted_chi2_sf

SIGMAS = np.geomspace(1e-3, 1e5, 1500)
ROWS = ["prior_overall", "prior_coefficients"]


class OnAGrid:
    """The posterior from the normal equations at each sigma; a prior may be flat."""

    def __init__(self, y, X, mean, precision, guess, df, w=None, sigmas=SIGMAS):
        w, v = np.ones(len(y)) if w is None else w, sigmas[:, None] ** 2
        self.covs = np.linalg.inv(X.T * w @ X / v[..., None] + precision)
        self.means = np.vecdot(self.covs, (X.T * w @ y / v + precision @ mean)[:, None])
        away, proper = self.means - mean, np.diag(precision) > 0
        logs = stats.norm.logpdf(y, self.means @ X.T, np.sqrt(v / w)).sum(axis=1)
        logs += (
            np.linalg.slogdet(self.covs)[1] - np.vecdot(away @ precision, away)
        ) / 2
        logs += np.linalg.slogdet(precision[proper][:, proper])[1] / 2
        if df:
            chi2 = df * guess**2 / sigmas**2
            logs += stats.chi2.logpdf(chi2, df) + np.log(2 * chi2)
        self.log_evidence = special.logsumexp(logs) + np.log(
            np.log(sigmas[1] / sigmas[0])
        )
        self.sigmas, self.weights = sigmas, special.softmax(logs)
        self.mean = self.weights @ self.means
        apart = self.means - self.mean
        self.cov = (
            np.tensordot(self.weights, self.covs, 1) + apart.T * self.weights @ apart
        )
        self.sd = np.sqrt(np.diag(self.cov))

    def cdf(self, row, x, noise=0):
        sds = np.sqrt(self.covs @ row @ row + noise * self.sigmas**2)
        return self.weights @ stats.norm.cdf(x, self.means @ row, sds)


def proper(seed, n, p, sigma_df, scale=1):
    """A fit whose sigma is far from the prior's guess, and its oracle's arguments."""
    (y, X), w = random_problem(seed, n, p), np.linspace(1, 3, n)
    y += 3 * np.cos(np.arange(n) ** 2)
    prior, (mean, cov, *sigma) = random_prior(seed, p, sigma_df, conjugate=False)
    res = bd.BayesLM(y, X, prior.scaled(scale), w).fit()
    return res, (y, X, mean, np.linalg.inv(cov * scale**2), *sigma, w)


def test_the_gender_gap():
    prior = bd.Prior({"female": (-0.3, 0.05)}, sigma=4, sigma_df=1)
    formula = "lwage ~ educ + exper + expersq + female"
    res = bd.bayes_lm(formula, real("wooldridge", "wage1"), prior).fit()
    found = res.summary_frame().loc["female", ["prior_sd", "coef", "sd"]]
    assert found.tolist() == pytest.approx([0.05, -0.32292, 0.03097], abs=5e-6)
    assert res.robust_posterior().bse["female"] == pytest.approx(0.031, 0.1)


@pytest.mark.parametrize(
    ("n", "p", "sigma_df"), [(20, 3, 5), (9, 4, 0), (5, 8, 3), (3, 1, 0.5), (300, 2, 1)]
)
def test_against_a_grid(n, p, sigma_df):
    res, arguments = proper(0, n, p, sigma_df)
    exact, (y, X, *_) = OnAGrid(*arguments), arguments
    assert_allclose(res.params, exact.mean, 1e-7)
    assert_allclose(res.cov_params(), exact.cov, 1e-6)
    assert_allclose(res.resid, y - X @ exact.mean, atol=1e-6)
    assert_allclose(res.predict(), X @ exact.mean)
    for row, ends in zip(np.eye(p), res.conf_int(0.1).to_numpy(), strict=True):
        assert_allclose([exact.cdf(row, x) for x in ends], [0.05, 0.95], 1e-5)
    if sigma_df:
        assert res.log_marginal_likelihood == pytest.approx(exact.log_evidence)
    else:
        assert np.isnan(res.log_marginal_likelihood)

    mean = exact.weights @ exact.sigmas**-2
    variance = exact.weights @ (exact.sigmas**-2 - mean) ** 2
    assert_allclose(
        [res.sigma, res.df_posterior], [mean**-0.5, 2 * mean**2 / variance], 1e-5
    )
    cdf = np.cumsum(exact.weights) - exact.weights / 2
    printed = res.summary().tables[0].cells[1][3].split(" to ")
    assert_allclose(
        [*map(float, printed)], np.interp([0.025, 0.975], cdf, SIGMAS), 2e-3
    )

    row = np.cos(np.arange(p))
    new = res.get_prediction([row], weights=4)
    noise = exact.weights @ exact.sigmas**2 / 4
    assert_allclose(new.se_mean**2, row @ exact.cov @ row, 1e-6)
    assert_allclose(new.se_obs**2, row @ exact.cov @ row + noise, 1e-3)
    for obs in (False, True):
        below = [exact.cdf(row, x, obs / 4) for x in new.conf_int(obs)[0]]
        assert_allclose(below, [0.025, 0.975], 1e-5)


def test_leaving_sigma_out_is_exact():
    y, X = random_problem(0)
    res = bd.BayesLM(y, X, bd.Prior({"x1": (0.5, 0.2)})).fit()
    exact = OnAGrid(y, X, np.array([0, 0.5, 0]), np.diag([0, 25.0, 0]), 0, 0)
    assert_allclose([res.params, res.bse], [exact.mean, exact.sd], 1e-6)
    assert "approximate" not in res.as_text() + res.predictive_check().as_text()


def test_a_conflict_that_gives_sigma_two_modes():
    y, X = stats.norm.ppf((np.arange(12) + 0.5) / 12), np.ones((12, 1))
    res = bd.BayesLM(y, X, bd.Prior({"const": (20, 2.5)})).fit()
    exact = OnAGrid(y, X, np.array([20.0]), np.array([[0.16]]), 0, 0)
    assert 0.2 < exact.weights @ (SIGMAS > 5) < 0.8
    assert_allclose([res.params, res.bse], [exact.mean, exact.sd], 1e-6)
    draws = res.sample(20_000)
    chances = [
        exact.cdf(np.ones(1), x) for x in draws["const"].quantile([0.1, 0.5, 0.9])
    ]
    assert_allclose(chances, [0.1, 0.5, 0.9], atol=0.012)
    below = np.interp(
        draws["sigma"], SIGMAS, np.cumsum(exact.weights) - exact.weights / 2
    )
    assert stats.kstest(below, "uniform").pvalue > 0.01
    precision = 12 / draws["sigma"] ** 2 + 0.16  # given sigma
    z = (draws["const"] - 20 * 0.16 / precision) * np.sqrt(precision)
    assert stats.kstest(z, "norm").pvalue > 0.01


@pytest.mark.parametrize("vague", [1e6, 1e20, 1e80])
def test_a_vague_prior_is_a_flat_one_and_a_sharp_one_holds_its_coefficient(vague):
    y, X = random_problem(0, 20, 4)
    coef = {"x1": (0.5, 1 / vague), "x2": (0, vague), "x3": (0, 0.3)}
    res = bd.BayesLM(y, X, bd.Prior(coef)).fit()
    rest = y - 0.5 * X[:, 1], X[:, [0, 2, 3]], np.zeros(3), np.diag([0, 0, 0.3**-2])
    exact = OnAGrid(*rest, 0, 0)
    assert_allclose(res.params, np.insert(exact.mean, 1, 0.5), 1e-6)
    assert_allclose(res.bse, np.insert(exact.sd, 1, 1 / vague), 1e-6)
    del coef["x2"]  # it adds nothing to the sum of squares, so that is three times F
    without = bd.BayesLM(y, X, bd.Prior(coef)).fit()
    f = [
        x.predictive_check().summary_frame()["statistic"][ROWS[1]]
        for x in (res, without)
    ]
    assert 3 * f[0] == pytest.approx(2 * f[1])


def test_only_a_flat_coefficient_can_have_an_infinite_sd():
    res = bd.bayes_lm("y ~ t", trend()[:3], bd.Prior({"t": (2, 0.5)})).fit()
    y, X = trend()["y"][:3].to_numpy(), np.vander(T[:3], 2, True)
    exact = OnAGrid(y, X, np.array([0, 2.0]), np.diag([0, 4.0]), 0, 0)
    assert res.bse.tolist() == pytest.approx([np.inf, exact.sd[1]])


def test_with_no_residuals_sigma_needs_a_prior():
    y, X = random_problem(0, 4, 4)
    with pytest.raises(ValueError, match="sigma_df above 0"):
        bd.BayesLM(y, X, bd.Prior({"x1": (0, 1)}, sigma=1, sigma_df=0)).fit()
    assert bd.BayesLM(y, X, bd.Prior({"x1": (0, 1)}, sigma=1, sigma_df=1)).fit().sigma


@pytest.mark.parametrize("wild", [0, 30, 1e7])
def test_each_row_given_the_others(wild):
    (y, X), w = random_problem(3, 10), np.linspace(1, 3, 10)
    y[2] += wild
    prior = bd.Prior({"x1": (0, 0.3), "x2": (1, 2)})
    rows = bd.BayesLM(y, X, prior, w).fit().score_test("outlier").observations
    stated = np.array([0, 0, 1.0]), np.diag([0, 0.3**-2, 0.25]), 0, 0
    sigmas = np.geomspace(1e-2, 1e11, 1500)
    whole = OnAGrid(y, X, *stated, w, sigmas)
    for i in (0, 2):
        others = (np.delete(x, i, 0) for x in (y, X))
        rest = OnAGrid(*others, *stated, np.delete(w, i), sigmas)
        cpo, v = whole.log_evidence - rest.log_evidence, sigmas**2 / w[i]
        squares = (y[i] - whole.means @ X[i]) ** 2 + whole.covs @ X[i] @ X[i]
        loglike = -whole.weights @ (np.log(2 * np.pi * v) + squares / v) / 2
        assert rows["log_cpo"][i] == pytest.approx(cpo, 1e-5)
        assert rows["kl_influence"][i] == pytest.approx(loglike - cpo, 1e-4)


def test_the_weight_of_evidence():
    (a, first), (b, second) = (proper(0, 15, 3, 4, scale) for scale in (1, 5))
    expected = OnAGrid(*first).log_evidence - OnAGrid(*second).log_evidence
    weight = bd.weight_of_evidence(a, b)
    assert weight.log_bayes_factor == pytest.approx(expected)


@pytest.mark.parametrize("sigma_df", [0, 4])
def test_a_range_of_scales(sigma_df):
    def exact(scale):
        return OnAGrid(*proper(6, 20, 3, sigma_df, scale)[1])

    table = proper(6, 20, 3, sigma_df)[0].sensitivity([0.2, 5])
    for scale in (0.2, 5):
        own, factor = exact(scale), exact(scale).log_evidence - exact(1e-6).log_evidence
        assert_allclose(
            [table.params[scale], table.bse[scale]], [own.mean, own.sd], 1e-6
        )
        assert table.log_bayes_factor[scale] == pytest.approx(factor, abs=1e-4)
        check = proper(6, 20, 3, sigma_df, scale)[0].predictive_check(checks=ROWS[1])
        assert table.pvalue[scale] == pytest.approx(
            check.summary_frame()["pvalue"].item()
        )
    best = optimize.minimize_scalar(
        lambda x: -exact(np.exp(x)).log_evidence, bounds=(-3, 3)
    )
    assert table.scale_ml == pytest.approx(np.exp(best.x), 1e-3)


@pytest.mark.parametrize("df", [0.01, 1, 7, 500, 1e7])
@pytest.mark.parametrize("k", [1, 6, 100_000])
def test_the_reference_is_f_or_chi_square_at_its_two_ends(k, df):
    for pvalue in (0.9, 0.05, 1e-12) if df >= 1 else (0.9,):
        f, chi2 = stats.f.isf(pvalue, k, df), stats.chi2.isf(pvalue, k)
        assert weighted_chi2_sf(k * f, np.ones(1), df, k) == pytest.approx(
            pvalue, 1e-3, 0
        )
        assert weighted_chi2_sf(chi2, np.zeros(1), df, k) == pytest.approx(
            pvalue, 1e-3, 0
        )


def test_the_reference_falls_steadily():
    observed = np.linspace(0.5, 0.6, 300)
    pvalues = weighted_chi2_sf(observed, np.full((300, 1), 0.5), 11)
    assert (np.diff(pvalues) < 0).all()


def test_one_coefficient_is_behrens_and_fishers_problem():
    y, X = random_problem(0, 8)
    ols, res = bd.OLS(y, X).fit(), bd.BayesLM(y, X, bd.Prior({"x1": (4, 0.5)})).fit()
    gap, se = abs(ols.params[1] - 4), ols.bse[1]
    tail = integrate.quad(
        lambda t: stats.t.pdf(t, 5) * stats.norm.sf(gap - se * t, 0, 0.5),
        -np.inf,
        np.inf,
    )
    check = res.predictive_check()
    assert check.summary_frame()["pvalue"][ROWS[1]] == pytest.approx(2 * tail[0], 1e-5)
    expected = [4, 0.5, ols.params[1], se, -gap / np.hypot(se, 0.5), 2 * tail[0]]
    assert_allclose(check.coefficients.loc["x1"], expected, 1e-5)


def test_the_priors_checks_against_simulation():
    res, (y, X, mean, precision, guess, df, w) = proper(1, 12, 4, 6, 0.4)
    y, X, cov = y * w**0.5, X * w[:, None] ** 0.5, np.linalg.inv(precision)
    rng, count, inverse = np.random.default_rng(0), 400_000, np.linalg.inv(X.T @ X)
    rows = res.predictive_check(checks=ROWS).summary_frame()

    def tail(observed, fixed, varying, variance, df):
        """Of the gap's squared length, with sigma drawn about this variance."""
        sigmas = np.sqrt(variance * df / rng.chisquare(df, (count, 1)))
        draws = rng.multivariate_normal(0 * observed, fixed, count)
        draws += sigmas * rng.multivariate_normal(0 * observed, varying, count)
        metric = np.linalg.inv(fixed + variance * varying)
        squares = observed @ metric @ observed
        return squares, np.mean(np.vecdot(draws @ metric, draws) > squares)

    estimate, ssr = np.linalg.lstsq(X, y)[:2]
    pooled = (ssr.item() + df * guess**2) / (8 + df)
    g, overall = tail(y - X @ mean, X @ cov @ X.T, np.eye(12), guess**2, df)
    t, coefficients = tail(estimate - mean, cov, inverse, pooled, 8 + df)
    assert_allclose(rows["statistic"], [g / 12, t / 4])
    assert_allclose(rows["pvalue"], [overall, coefficients], 0.05)


@pytest.mark.parametrize("split", [10, 100])
def test_a_later_batch_keeps_the_stated_sd(split):
    prior = bd.Prior({"female": (-0.3, 0.05)}, sigma=4, sigma_df=1)
    data = real("wooldridge", "wage1")
    formula = "lwage ~ educ + exper + expersq + female"
    first = bd.bayes_lm(formula, data[:split], prior).fit()
    second = bd.bayes_lm(formula, data[split:], bd.Prior.from_results(first)).fit()
    female = second.summary_frame().loc["female"]
    assert female["coef"] == pytest.approx(-0.32292, abs=0.002)  # from all rows at once
    assert female["sd"] == pytest.approx(0.03097, 0.02)
    assert 0.04 < female["prior_sd"] <= 0.05
    assert "F(5, " in second.predictive_check().as_text()


@pytest.mark.parametrize("options", [{}, {"kappa": 1e5}])
@pytest.mark.parametrize("sd", [0.1, 30])
def test_a_wild_row_does_not_change_what_the_sd_means(sd, options):
    y, X = random_problem(2, 60)
    centre = np.linalg.lstsq(X, y)[0][1] + sd
    exact = OnAGrid(y[1:], X[1:], np.full(3, centre), np.diag([0, sd**-2.0, 0]), 0, 0)
    y[0] = 1e5
    res = bd.BayesLM(y, X, bd.Prior({"x1": (centre, sd)})).fit()
    post = res.robust_posterior(**options)
    assert_allclose((post.params - exact.mean) / exact.sd, 0, atol=0.15)
    assert_allclose(getattr(post, "modelled", post).bse, exact.sd, 0.06)
    assert_allclose(post.summary_frame()["normal"], res.params)


@pytest.mark.parametrize(
    ("mean", "sd", "p"), [(0, 0.3, 2), (-20, 2, 2), (0, 1000, 15), (1, 0.4, 15)]
)
def test_with_no_bad_rows_the_match_is_close_even_in_a_conflict(mean, sd, p):
    X = random_problem(0, 30, p)[1]
    y = 2 * X[:, 1] + stats.norm.ppf((np.arange(30) * 7 % 30 + 0.5) / 30)
    prior = bd.Prior({f"x{j}": (mean, sd) for j in range(1, p)})
    exact = OnAGrid(y, X, np.full(p, mean), np.diag([0] + [sd**-2.0] * (p - 1)), 0, 0)
    post = bd.BayesLM(y, X, prior).fit().robust_posterior(eps=1e-9)
    assert_allclose((post.params - exact.mean) / exact.sd, 0, atol=0.12)
    assert_allclose(post.bse[1:], exact.sd[1:], 0.1)
    assert "approximate" in post.summary().notes[-1]


def test_vague_priors_leave_the_learnt_posterior_as_it_was():
    y, X = random_problem(0, 40, 8)
    y[0] += 8
    prior = bd.Prior({f"x{j}": (0, 1000) for j in range(1, 8)})
    flat, vague = (
        bd.BayesLM(y, X, x).fit().robust_posterior(against="outlier")
        for x in (None, prior)
    )
    assert_allclose((vague.params - flat.params) / flat.bse, 0, atol=0.08)
    assert_allclose(vague.bse, flat.bse, 0.05)


def test_boxs_model_against_every_set():
    y, X = random_problem(2, 9, 2)
    y[0] += 8
    centre = np.linalg.lstsq(X[1:], y[1:])[0][1] + 0.3
    stated = (np.full(2, centre), np.diag([0, 0.3**-2]), 1, 20)
    sigmas = SIGMAS[400:800:4]
    sets = np.array([*itertools.product([0, 1], repeat=9)])
    fits = [OnAGrid(y, X, *stated, np.where(b, 1 / 25, 1), sigmas) for b in sets]
    logs = [fit.log_evidence for fit in fits] + sets.sum(axis=1) * np.log(0.05)
    weights, means = special.softmax(logs), np.array([fit.mean for fit in fits])
    mean = weights @ means
    sd = np.sqrt(weights @ ([fit.sd**2 for fit in fits] + (means - mean) ** 2))
    prior = bd.Prior({"x1": (centre, 0.3)}, sigma=1, sigma_df=20)
    post = bd.BayesLM(y, X, prior).fit().robust_posterior(0.01, 5)
    assert_allclose((post.params - mean) / sd, 0, atol=0.04)
    assert_allclose(post.bse, sd, 0.04)
    assert_allclose(post.prob_bad, weights @ sets, atol=0.02)


def assert_averages(post, grid, fits, log_weights):
    weights, means = special.softmax(log_weights), np.array([fit.mean for fit in fits])
    mean = weights @ means
    sd = np.sqrt(weights @ ([fit.sd**2 for fit in fits] + (means - mean) ** 2))
    finite = np.isfinite(post.bse)
    assert post.discrepancy.mean == pytest.approx(weights @ grid, abs=1e-3)
    assert_allclose((post.params - mean) / sd, 0, atol=1e-3)
    assert_allclose(post.bse[finite], sd[finite], 2e-3)
    upper = post.conf_int().loc["x1", 1]
    below = weights @ [fit.cdf(np.array([0, 1.0]), upper) for fit in fits]
    assert below == pytest.approx(0.975, abs=3e-4)
    table = post.sensitivity(grid[[40]])
    assert_allclose(
        [table.params, table.bse], np.array([means[40], fits[40].sd])[..., None], 1e-5
    )


def test_serial_correlation_against_a_grid():
    y, X = random_problem(0, 30, 2)
    y += 2 * np.random.default_rng(1).standard_normal(30).cumsum()
    res = bd.BayesLM(y, X, bd.Prior({"x1": (0.3, 0.2)})).fit()
    post, steps = res.robust_posterior(against="ar1"), np.arange(30)
    angles = (np.arange(100) + 0.5) / 200 * np.pi
    grid, fits, logs = np.cos(angles)[::-1], [], np.log(np.sin(angles))[::-1]
    for i, phi in enumerate(grid):
        root = np.linalg.cholesky(phi ** abs(steps - steps[:, None]))
        data = np.linalg.solve(root, y), np.linalg.solve(root, X)
        prior = np.array([0, 0.3]), np.diag([0, 25.0]), 0, 0
        fits.append(OnAGrid(*data, *prior, sigmas=SIGMAS[::4]))
        logs[i] += fits[-1].log_evidence - np.log(np.diag(root)).sum()
    assert_averages(post, grid, fits, logs)
    assert list(np.isinf(post.bse)) == [True, False]


def test_a_power_against_a_grid():
    y, X = random_problem(1, 25, 2)
    y = np.exp((y - 30) / 2)
    res = bd.BayesLM(y, X, bd.Prior({"x1": (0.3, 0.2)}, sigma=5, sigma_df=1)).fit()
    grid, g = np.linspace(-8, 5, 100), stats.gmean(y)
    prior = np.array([0, 0.3]), np.diag([0, 25.0]), 5, 1
    responses = (g + g * special.boxcox(y / g, power) for power in grid)
    fits = [OnAGrid(z, X, *prior, sigmas=SIGMAS[::4]) for z in responses]
    post = res.robust_posterior(against="boxcox")
    assert_averages(post, grid, fits, [fit.log_evidence for fit in fits])
    assert post.plot().axes


@given(st.integers(0, 10**6), st.floats(0.01, 100))
def test_with_no_belief_about_sigma_its_guess_changes_nothing(seed, guess):
    y, X = random_problem(seed)
    priors = (
        bd.Prior({"x1": (0, 0.3)}),
        bd.Prior({"x1": (0, 0.3)}, sigma=guess, sigma_df=0),
    )
    assert_allclose(*(bd.BayesLM(y, X, x).fit().summary_frame() for x in priors))


def test_results_pickle_print_and_plot():
    res = proper(0, 12, 3, 4)[0]
    assert pickle.loads(pickle.dumps(res)).as_text() == res.as_text()
    posterior, _, prior = res.plot(panel="x1").axes[0].lines
    x, frame = prior.get_xdata(), res.summary_frame().loc["x1"]
    z = (x - frame["prior_mean"]) / frame["prior_sd"]
    assert_allclose(prior.get_ydata(), np.exp(-(z**2) / 2), 1e-6)
    height = posterior.get_ydata()
    centre = np.trapezoid(x * height, x) / np.trapezoid(height, x)
    assert centre == pytest.approx(frame["coef"], abs=0.01 * frame["sd"])
