import itertools

import numpy as np
import pytest
from problems import bundled, line, outside, random_problem, real, trend
from scipy import special, stats
from studies import sized

import boxdiag as bd


def test_hald():
    ridge = bundled("hald_cement").ridge_compatibility(0.05)
    assert (ridge.df_num, ridge.df_denom) == (4, 8)
    assert [ridge.statistic, ridge.pvalue, ridge.gamma_ml, ridge.gamma_max] == (
        pytest.approx([2.832745, 0.098105, 0.011940, 0.069155], abs=5e-7)
    )
    # MASS 7.3.58.2: coef(lm.ridge(y ~ x1 + x2 + x3 + x4, lambda = 0.65))
    mass = [85.830619944, 1.191722979, 0.288503990, -0.217960081, -0.354232804]
    assert ridge.params.tolist() == pytest.approx(mass)
    assert ridge.mass_lambda == ridge.sklearn_alpha == pytest.approx(0.65)


def test_hald_with_no_constant():
    res = bd.ols("y ~ 0 + x1 + x2 + x3 + x4", bd.datasets.load("hald_cement")).fit()
    # MASS 7.3.58.2: coef(lm.ridge(y ~ 0 + x1 + x2 + x3 + x4, lambda = 0.65))
    mass = [2.857991497, 0.906073270, 1.385429847, 0.415609496]
    assert res.ridge_compatibility(0.05).params.tolist() == pytest.approx(mass)


def test_gorman_and_toman():
    formula = "log10_y ~ " + " + ".join(f"x{i}" for i in range(1, 11))
    ridge = bd.ols(formula, outside("gorman_toman")).fit().ridge_compatibility(0.25)
    assert (ridge.df_num, ridge.df_denom) == (10, 25)
    assert [ridge.statistic, ridge.pvalue, ridge.gamma_ml, ridge.gamma_max] == (
        pytest.approx([3.509515, 0.005235, 0.052551, 0.126479], abs=5e-7)
    )


@pytest.mark.parametrize("offset", [0, 1000])
def test_the_constant_is_free(offset):
    ridge = line(y=trend()["y"] + offset).ridge_compatibility(13 / 143)
    assert ridge.params["t"] == pytest.approx(1.776923, abs=5e-7)
    assert (ridge.statistic, ridge.pvalue) == pytest.approx((134.9374, 3.963e-7), 2e-4)


def test_weighted_posterior_agrees_with_the_normal_equations():
    y, X = random_problem(0, p=4)
    w, gamma, df = np.linspace(1, 5, 20), 0.3, 19
    spread = w @ (X - np.average(X, 0, w)) ** 2
    precision = X.T * w @ X + gamma * np.diag(spread)
    mean = np.linalg.solve(precision, X.T * w @ y)
    ssr = w @ (y - X @ mean) ** 2 + gamma * spread @ mean**2
    posterior = stats.t(df, mean, np.sqrt(np.diag(np.linalg.inv(precision)) * ssr / df))

    res = bd.WLS(y, X, w).fit()
    ridge = res.ridge_compatibility(gamma)
    np.testing.assert_allclose(ridge.params, mean)
    np.testing.assert_allclose(ridge.bse, posterior.std())
    np.testing.assert_allclose(ridge.conf_int(0.1).T, posterior.interval(0.9))
    assert ridge.statistic == pytest.approx((ssr - res.ssr) / 3 / res.scale)
    assert ridge.sklearn_alpha == pytest.approx(gamma * w.sum())


def test_the_two_ends_of_the_path():
    res = bundled("stackloss")
    none, full = res.ridge_compatibility(0), res.ridge_compatibility(np.inf)
    assert (none.statistic, none.pvalue) == (0, 1)
    np.testing.assert_allclose(none.conf_int(), res.conf_int())
    assert (full.statistic, full.pvalue) == pytest.approx((res.fvalue, res.f_pvalue))
    np.testing.assert_allclose(full.params, [res.model.endog.mean(), 0, 0, 0])


def test_with_no_gamma_there_is_no_verdict():
    res = bundled("hald_cement")
    ridge = res.ridge_compatibility()
    assert ridge.gamma_ml == pytest.approx(0.011940, abs=5e-7)
    assert "question" not in ridge.as_text()
    assert res.ridge_compatibility(ridge.gamma_max).pvalue == pytest.approx(0.05)


def averaged_by_normal_equations(y, X, w):
    """The means, SDs, cdf and median gamma, with n gamma / (1 + n gamma) uniform."""
    n, spread = len(y), w @ (X - np.average(X, 0, w)) ** 2
    logits, fits = np.linspace(-18, 18, 721), []
    for gamma in np.exp(logits) / n:
        precision = X.T * w @ X + gamma * np.diag(spread)
        mean = np.linalg.solve(precision, X.T * w @ y)
        ssr = w @ (y - X @ mean) ** 2 + gamma * spread @ mean**2
        log = (X.shape[1] - 1) * np.log(gamma) - np.linalg.slogdet(precision)[1]
        scale = np.sqrt(np.diag(np.linalg.inv(precision)) * ssr / (n - 1))
        fits.append(((log - (n - 1) * np.log(ssr)) / 2, mean, scale))
    logs, means, scales = map(np.array, zip(*fits, strict=True))
    weights = special.softmax(logs + stats.logistic.logpdf(logits))
    mean = weights @ means
    variance = weights @ (scales**2 * (n - 1) / (n - 3) + (means - mean) ** 2)
    median = np.exp(np.interp(0.5, np.cumsum(weights) - weights / 2, logits)) / n
    return (
        mean,
        variance**0.5,
        lambda x: weights @ stats.t.cdf(x, n - 1, means, scales),
        median,
    )


@pytest.mark.filterwarnings("ignore:Redundant")
@pytest.mark.parametrize(("n", "p"), [(20, 4), (12, 2), (9, 8), (8, 8), (8, 20)])
def test_the_average_over_gamma_against_the_normal_equations(n, p):
    (y, X), w = random_problem(1, n, p), np.linspace(1, 3, n)
    mean, sd, cdf, median = averaged_by_normal_equations(y, X, w)
    ridge = bd.WLS(y, X, w).fit().ridge_compatibility()
    np.testing.assert_allclose((ridge.params - mean) / sd, 0, atol=1e-5)
    np.testing.assert_allclose(ridge.bse, sd, 1e-5)
    np.testing.assert_allclose(cdf(ridge.conf_int(0.1)[0].to_numpy()), 0.05, 1e-4)
    np.testing.assert_allclose(cdf(ridge.conf_int(0.1)[1].to_numpy()), 0.95, 1e-4)
    assert ridge.gamma == pytest.approx(median, 1e-3)
    assert ridge.sklearn_alpha == pytest.approx(median * w.sum(), 1e-3)


def test_intervals_have_width_where_the_likeliest_gamma_is_infinite():
    data = real("Stat2Data", "FunnelDrop")
    res = bd.ols("Funnel ~ Tube + Time", data).fit()
    ridge, ones = res.ridge_compatibility(), np.ones(len(data))
    sd = averaged_by_normal_equations(res.model.endog, res.model.exog, ones)[1]
    assert ridge.gamma_ml == ridge.gamma_max == np.inf
    np.testing.assert_allclose(ridge.bse, sd, 1e-4)
    assert (ridge.bse / res.bse).between(0.7, 1.05).all()


def coverage(n, k, correlation, sd, count):
    """Of slopes that are drawn from a normal with this SD."""
    rng, hits = np.random.default_rng([n, k]), []
    for _ in range(count):
        shared, own = np.split(rng.standard_normal((n, k + 1)), [1], 1)
        Z = correlation**0.5 * shared + (1 - correlation) ** 0.5 * own
        slopes = sd * rng.standard_normal(k)
        model = bd.OLS(Z @ slopes + rng.standard_normal(n), np.c_[np.ones(n), Z])
        ends = model.fit().ridge_compatibility(n_resamples=1).conf_int()[1:]
        hits.append((ends[0] < slopes) & (slopes < ends[1]))
    return np.mean(hits)


@pytest.mark.parametrize("sd", [0.15, 1])
def test_intervals_cover(sd):
    assert coverage(30, 8, 0, sd, 40) >= 0.9


@pytest.mark.study
@pytest.mark.filterwarnings("ignore:Redundant")
@pytest.mark.parametrize(
    "design",
    sized(
        [(15, 1, 0), (25, 3, 0.5), (40, 10, 0.8), (200, 6, 0), (15, 60, 0.3)],
        [(15, 60, 0.3)],
    ),
)
def test_intervals_cover_closely(design):
    count = sized(200 + 800 // design[1], 20)
    rates = np.array([coverage(*design, sd, count) for sd in (0.15, 0.25, 0.5, 1)])
    print(f"\nrows, slopes, correlation {design}: covered {rates.round(3)}")
    assert rates.min() >= 0.9


@pytest.mark.filterwarnings("ignore:Redundant")
def test_with_more_columns_than_rows_there_are_estimates_but_no_check():
    y, X = random_problem(0, 8, 20)
    res, bayes = bd.OLS(y, X).fit(), bd.BayesLM(y, X, bd.Prior.ridge(0.3)).fit()
    ridge = res.ridge_compatibility(0.3)
    np.testing.assert_allclose(ridge.conf_int(), bayes.conf_int())
    assert np.isnan([ridge.statistic, ridge.pvalue, ridge.gamma_max]).all()
    for result in (ridge, res.ridge_compatibility()):
        assert "no gamma can be checked" in " ".join(result.summary().notes)
        assert "nan" not in result.as_text()
        assert result.plot().axes
    np.testing.assert_allclose(X @ ridge.trace().iloc[0, :-2], y)
    with pytest.raises(ValueError, match="no residual degrees"):
        res.ridge_compatibility(0)


@pytest.mark.filterwarnings("ignore:Redundant")
def test_a_repeated_row_in_wide_data_counts_as_a_weight_of_two():
    y, X = random_problem(0, 8, 20)
    twice = bd.OLS(np.r_[y, y[0]], np.vstack([X, X[0]])).fit()
    weighted = bd.WLS(y, X, 1 + np.eye(8)[0]).fit()
    np.testing.assert_allclose(
        *(x.ridge_compatibility(0.2).conf_int() for x in (twice, weighted))
    )
    assert twice.ridge_compatibility().bse.min() > 0


def test_mass_is_claimed_only_where_it_has_the_same_penalty():
    data = trend(g=[*"ab"] * 6)
    ridge = bd.ols("y ~ 0 + g + t", data).fit().ridge_compatibility(0.3)
    assert np.isnan(ridge.mass_lambda)
    assert "MASS" not in ridge.as_text()
    # What is claimed: ridge with an intercept, on all the columns standardised.
    Z = stats.zscore(np.c_[data["g"] == "a", data["g"] == "b", data["t"]].astype(float))
    slopes = np.linalg.solve(Z.T @ Z + ridge.sklearn_alpha * np.eye(3), Z.T @ data["y"])
    assert ridge.params["t"] == pytest.approx(slopes[2] / data["t"].std(ddof=0))


def test_a_long_trace_is_answered_and_an_endless_one_refused():
    ridge = bundled("hald_cement").ridge_compatibility()
    trace = ridge.trace(np.linspace(0, 0.1, 100_001))
    assert trace["x1"].iloc[50_000] == pytest.approx(1.191723, abs=5e-7)
    with pytest.raises(ValueError, match="1,428,571 or fewer"):
        ridge.trace(itertools.count())


def test_trace():
    res = bundled("hald_cement")
    trace = res.ridge_compatibility().trace([0, 0.05, np.inf])
    np.testing.assert_allclose(trace["statistic"], [0, 2.832745, res.fvalue], 1e-6)
    np.testing.assert_allclose(trace["x1"], [res.params["x1"], 1.191723, 0], 1e-6)
    assert res.ridge_compatibility().trace()["pvalue"].is_monotonic_decreasing
