"""Bad rows alone, with their size and kind learnt, or with kappa stated."""

import itertools

import grid_oracle
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import E, T, bundled, line, random_problem, real
from scipy import special, stats
from studies import sized

import boxdiag as bd


def sizes(count, shifts=True):
    """Each sign and kappa of a grid, with its prior chance."""
    kinds = [(0, 6 / 8), (1, 1 / 8), (-1, 1 / 8)] if shifts else [(0, 1)]
    for sign, chance in kinds:
        # 3.5 / kappa is uniform; its cube root spreads the nodes over large kappas.
        nodes, masses = special.roots_sh_legendre(count * (3 if sign else 1))
        for node, mass in zip(nodes, masses, strict=True):
            yield sign, 3.5 / node**3, chance * mass * 3 * node**2


def by_sets(y, X, is_allowed, grid):
    """Every allowed set, with sigma on a grid. The rare wild rows are left out."""
    n, p = X.shape
    bad = np.array(
        [b for b in itertools.product([0, 1], repeat=n) if is_allowed(np.array(b))]
    )
    b = bad.sum(axis=1)
    prior = special.beta(1 + b, 9 + n - b) * special.betainc(1 + b, 9 + n - b, 0.5)
    sigma = np.geomspace(0.03, 100, 70)[:, None, None]
    sums = dict.fromkeys(["total", "mean", "square", "prob_bad", "up"], 0)
    for sign, kappa, chance in grid:
        w = np.where(bad & (sign == 0), kappa**-2.0, 1)
        inverse = np.linalg.inv(X.T * w[:, None] @ X)
        z = y - sigma * sign * kappa * bad
        mean = np.vecdot(inverse, ((w * z) @ X)[..., None, :])
        ssr = np.vecdot(w, (z - mean @ X.T) ** 2)
        volume = np.sqrt(np.linalg.det(inverse) * w.prod(axis=1))
        like = volume * np.exp(-ssr / 2 / sigma[..., 0] ** 2) * sigma[..., 0] ** (p - n)
        weight = like * chance * prior / prior.sum()
        square = mean**2 + sigma**2 * np.einsum("sjj->sj", inverse)
        sums["total"] += weight.sum()
        sums["mean"] += np.tensordot(weight, mean)
        sums["square"] += np.tensordot(weight, square)
        sums["prob_bad"] += weight.sum(axis=0) @ bad
        sums["up"] += weight.sum() * (sign == 1)
    exact = {name: value / sums["total"] for name, value in sums.items()}
    exact["sd"] = np.sqrt(exact["square"] - exact["mean"] ** 2)
    return exact | {"log_bayes_factor": np.log(sums["total"] / like[:, 0].sum())}


def assert_close(post, exact):
    assert np.all(abs(post.params - exact["mean"]) < 4 * post.mcse + 0.01 * exact["sd"])
    assert_allclose(post.bse, exact["sd"], 0.07)
    assert_allclose(post.prob_bad, exact["prob_bad"], atol=0.03)
    assert post.log_bayes_factor == pytest.approx(exact["log_bayes_factor"], abs=0.08)


def test_against_every_set():
    y, X = (E + 4 * (T > 8))[:10], np.vander(T[:10], 2) * 1.0
    exact = by_sets(y, X, lambda bad: bad.sum() <= 4, sizes(20))
    post = bd.OLS(y, X).fit().robust_posterior(against="outlier")
    assert_close(post, exact)
    assert post.prob_kind["shifted up"] == pytest.approx(exact["up"], abs=0.03)


def test_small_groups_against_every_set():
    group = np.array([0, 1, 1, 2, 2, 2, 3, 3, 3, 3, 3, 3])
    y, X = E + 7 * np.isin(T, [2, 4]), np.eye(4)[group]

    def is_allowed(bad):
        return bad.sum() <= 4 and np.all(bad @ X <= X.sum(axis=0) // 2)

    # The row that is alone in its group says nothing of the others.
    exact = by_sets(
        y[1:], X[1:, 1:], lambda b: is_allowed(np.r_[0, b]), sizes(40, False)
    )
    post = bd.OLS(y, X).fit().robust_posterior(against="outlier")
    assert post.prob_bad[0] == 0
    assert_allclose(post.prob_bad[1:], exact["prob_bad"], atol=0.03)
    assert_allclose(post.params[1:], exact["mean"], atol=0.06 * exact["sd"].max())
    assert_allclose(post.bse[1:], exact["sd"], 0.07)
    assert [round(fit.chance, 1) for fit in post.fits] == [0.5, 0.5]


@pytest.mark.study
def test_many_pairs_against_quadrature():
    y = np.random.default_rng(0).standard_normal((25, 2))
    y[:8, 0] += 12
    sigma = np.geomspace(0.3, 2, 30)[:, None, None, None]
    share = ((np.arange(20) + 0.5) / 40)[:, None, None]
    kappa, gaps = 3.5 / (np.arange(100)[:, None] + 0.5) * 100, y[:, 0] - y[:, 1]
    neither = (1 - share) ** 2 * stats.norm.pdf(gaps, 0, sigma * 2**0.5)
    one = 2 * share * (1 - share) * stats.norm.pdf(gaps, 0, sigma * np.hypot(1, kappa))
    weights = np.prod(neither + one, axis=-1) * (1 - share[..., 0]) ** 8
    expected = np.average(np.sum(one / (neither + one), axis=-1), weights=weights)
    res = bd.OLS(y.ravel(), np.eye(25).repeat(2, axis=0)).fit()
    assert res.robust_posterior(against="outlier").n_bad == pytest.approx(
        expected, abs=0.3
    )


@pytest.mark.study
@pytest.mark.parametrize("n", [100, 5000])
def test_sigma_does_not_collapse_on_a_tied_minority(n):
    y, X = random_problem(0, n, 2)
    y[: n * 45 // 100] = np.median(y)
    res = bd.OLS(y, X).fit()
    post = res.robust_posterior(against="outlier")
    assert post.n_bad < n / 2
    assert np.all(post.bse > res.bse / 5)


def test_with_kappa_alone_only_the_share_is_learnt():
    y, X = (E + 4 * (T == 3))[:10], np.vander(T[:10], 2) * 1.0
    post = bd.OLS(y, X).fit().robust_posterior(kappa=7)
    assert_close(post, by_sets(y, X, lambda bad: True, [(0, 7, 1)]))
    assert (post.kappa, post.prob_kind["scattered"]) == (7, 1)


@pytest.mark.parametrize("sigma_df", [None, 10, np.inf])
def test_a_wild_row_beside_others_against_a_grid(sigma_df):
    y = stats.norm.ppf((np.arange(30) + 0.5) / 30)
    y[:4] = -300, 5, 6, 7
    mu = np.linspace(-1, 2, 40)[:, None, None]
    sigma = np.geomspace(0.4, 2.5, 25)[:, None]
    sigma = np.ones((1, 1)) if sigma_df == np.inf else sigma
    prior, density = None, 1 / sigma[:, 0] ** 30
    if sigma_df:
        prior = bd.Prior(
            {"const": (1, 0.3)}, sigma=1, sigma_df=sigma_df, conjugate=True
        )
        density = density * stats.norm.pdf(mu, 1, 0.3 * sigma)[..., 0]
    if sigma_df == 10:
        density *= stats.chi2.pdf(10 / sigma[:, 0] ** 2, 10) / sigma[:, 0] ** 2
    z, weights, shares = (y - mu) / sigma, 0, np.linspace(0.0125, 0.4875, 20)
    good = np.exp(-(z**2) / 2)
    wild = stats.t.pdf(z, 0.1, 0, 5 / 0.1**0.5) * 2.5066 / 2999
    for sign, kappa, chance in sizes(25):
        spread = 1 if sign else kappa
        bad = np.exp(-(((z - sign * kappa) / spread) ** 2) / 2) / spread
        like = [np.prod((1 - a) * good + a * bad + wild, -1) for a in shares]
        weights += (
            chance
            * np.array(like).T
            * (1 - shares) ** 8
            * np.broadcast_to(density, (40, len(sigma))).T[..., None]
        )
    mean = np.average(mu.ravel(), weights=weights.sum(axis=(0, 2)))
    variance = np.average((mu.ravel() - mean) ** 2, weights=weights.sum(axis=(0, 2)))
    median = np.interp(
        0.5, np.cumsum(weights.sum(axis=(0, 1))) / weights.sum(), shares + 0.0125
    )

    post = bd.BayesLM(y, np.ones(30), prior).fit().robust_posterior(against="outlier")
    assert post.params.item() == pytest.approx(mean, abs=0.04 * variance**0.5)
    assert post.bse.item() == pytest.approx(variance**0.5, 0.03)
    assert post.contamination == pytest.approx(median, 0.05)


def test_hbk():
    post = bundled("hbk").robust_posterior(against="outlier")
    assert list(post.prob_bad.index[post.prob_bad > 0.5]) == [*range(1, 11)]
    without = sm.OLS.from_formula(
        "y ~ x1 + x2 + x3", bd.datasets.load("hbk")[10:]
    ).fit()
    assert_allclose((post.params - without.params) / without.bse, 0, atol=0.2)


@pytest.mark.parametrize("name", ["stars_cyg", "hbk", "phones"])
def test_outliers_alone_are_the_defaults_outliers(name):
    res = bundled(name)
    alone, default = res.robust_posterior(against="outlier"), res.robust_posterior()
    assert (alone.prob_bad > 0.9).equals(default.prob_bad > 0.9)
    assert_allclose((alone.params - default.params) / default.bse, 0, atol=0.5)


@pytest.mark.study
def test_the_sensitivity_of_the_stars_is_about_the_posterior_in_hand():
    post = bundled("stars_cyg").robust_posterior(against="outlier")
    slopes = post.sensitivity().params.loc["log_te"]
    assert_allclose(
        slopes.iloc[1:], post.params["log_te"], atol=0.5 * post.bse["log_te"]
    )


def test_a_sensitivity_to_given_eps_is_of_boxs_model_and_says_so():
    table = bundled("darwin").robust_posterior(against="outlier").sensitivity([0, 0.01])
    assert table.params.loc["Intercept", 0.01] == pytest.approx(24.66735)
    assert any("uses Box's model" in note for note in table.summary().notes)


@pytest.mark.parametrize(
    ("n", "good"), [(100, 30), (1000, 300), (3900, 600), (4000, 1200)]
)
def test_with_kappa_alone_a_tight_minority_can_be_the_good_rows(n, good):
    scores = [stats.norm.ppf((np.arange(k) + 0.5) / k) for k in (good, n - good)]
    y, reach = np.r_[scores[0] / 1000, 1 + scores[1]], 9 / n**0.5
    exact = grid_oracle.posterior(
        y,
        np.ones((n, 1)),
        betas=[(-reach / 500, reach / 500, 21)],
        sigma=(0.0013 / (1 + reach), 0.0013 * (1 + reach), 21),
        share=(0.5 - 15 / n, 0.5, 12),
        kappa=1000,
    )
    assert exact["log_bayes_factor"] > 50  # so least squares, off this grid, is nothing
    post = bd.OLS(y, np.ones(n)).fit().robust_posterior(kappa=1000)
    assert_allclose(post.params, exact["mean"], atol=0.05 * exact["sd"].item())
    assert_allclose(post.bse, exact["sd"], 0.03)
    assert post.log_bayes_factor == pytest.approx(exact["log_bayes_factor"], abs=0.2)
    assert exact["share_cdf"](post.contamination) == pytest.approx(0.5, abs=0.15)


def test_phones():
    post = bundled("phones").robust_posterior(against="outlier")
    assert post.prob_bad.loc[15:21].min() > 0.9
    assert post.params["year"] == pytest.approx(1.1, abs=0.03)
    assert not post.fits
    good, either = (
        post.get_prediction({"year": [74]}, row=row) for row in ("good", "any")
    )
    assert np.ptp(either.conf_int(obs=True)) > 20 * np.ptp(good.conf_int(obs=True))
    assert np.isinf(either.se_obs).all()


def stars_by_quadrature():
    """The slope's mean, SD and chance above 1, with the labels summed out."""
    data, slopes = bd.datasets.load("stars_cyg"), np.linspace(-1.9, 4.7, 34)
    x, y = data["log_te"].to_numpy() - 4.4, data["log_light"].to_numpy()
    sigma = np.geomspace(0.2, 0.9, 13)[:, None, None, None]
    z = (y - np.linspace(4.6, 5.4, 19)[:, None, None] - slopes[:, None] * x) / sigma
    good, weights = np.exp(-(z**2) / 2) / sigma, 0
    is_far, nodes = x < -0.3, (np.arange(12) + 0.5) / 12  # the giants, and two more
    for sign, kappa, chance in sizes(8):
        spread = 1 if sign else kappa
        bad = np.exp(-(((z - sign * kappa) / spread) ** 2) / 2) / spread / sigma

        def like(shares, rows, bad=bad):
            return np.array(
                [
                    np.prod((1 - a) * good[..., rows] + a * bad[..., rows], -1)
                    for a in shares
                ]
            )

        shares = nodes**2 / 2
        near = like(shares, ~is_far) * (nodes * (1 - shares) ** 8)[:, None, None, None]
        own = like(np.sin(np.pi / 2 * nodes) ** 2, is_far).mean(axis=0)
        evenly = (1 / 3) / (
            1 / 8 if sign else 6 / 8
        )  # if far rows have their own share
        weights += chance * np.sum(
            near * (like(shares, is_far) + evenly * own), (0, 1, 2)
        )
    mean = np.average(slopes, weights=weights)
    sd = np.sqrt(np.average((slopes - mean) ** 2, weights=weights))
    return mean, sd, np.average(slopes > 1, weights=weights)


@pytest.mark.study
@pytest.mark.parametrize(
    "seeds", [10, pytest.param(sized(100, 12), marks=pytest.mark.study)]
)
def test_seeds_agree_with_quadrature_on_the_stars(seeds):
    res, (mean, sd, above) = bundled("stars_cyg"), stars_by_quadrature()
    posts = [res.robust_posterior(against="outlier", rng=seed) for seed in range(seeds)]
    errors = np.array([(p.params["log_te"] - mean) / p.mcse["log_te"] for p in posts])
    ratio = np.mean(errors**2) ** 0.5
    print(f"\nstars: {mean:.3f} (SD {sd:.3f}); real over stated error {ratio:.2f}")
    # The chains are slow to reach a long tail, which leaves a bias of 0.015 SD.
    assert_allclose([p.params["log_te"] for p in posts], mean, atol=0.06 * sd)
    assert 0.4 < ratio < 2.2
    assert_allclose([p.bse["log_te"] for p in posts], sd, 0.04)
    assert np.mean(posts[0].sample(9999)["log_te"] > 1) == pytest.approx(
        above, abs=0.04
    )


def test_the_three_row_cluster_is_found():
    post = line(y=10 + 2 * T + E + 8 * (T > 9)).robust_posterior(against="outlier")
    assert post.prob_bad[[10, 11, 12]].min() > 0.8
    assert post.params["t"] == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("values", [[3000], [999999999], [-1e300], [999999999] * 5])
def test_wild_values_are_as_if_left_out(values):
    (y, X), k = random_problem(2, 60), len(values)
    y[:k] = values
    post = bd.OLS(y, X).fit().robust_posterior(against="outlier")
    without = sm.OLS(y[k:], X[k:]).fit()
    assert_allclose((post.params - without.params) / without.bse, 0, atol=0.15)
    assert_allclose(post.bse, without.bse, 0.07)
    assert post.weights[:k].max() < 1e-3


@pytest.mark.parametrize("is_code", [False, True])
def test_many_rows_hundreds_of_sigmas_away(is_code):
    y, X = random_problem(4, 100, 2)
    y[:25] = 333 if is_code else y[:25] + 333
    post = bd.OLS(y, X).fit().robust_posterior(against="outlier")
    without = sm.OLS(y[25:], X[25:]).fit()
    assert_allclose(
        (post.params - without.params) / without.bse, 0, atol=0.3 if is_code else 1
    )
    assert_allclose(post.bse, without.bse, 0.2)


def test_two_fits_keep_their_own_places():
    group = np.repeat([0, 1, 2], [10, 10, 2])
    y = np.r_[E[:10], E[2:], 3, 1e9]
    post = bd.OLS(y, np.eye(3)[group]).fit().robust_posterior(against="outlier")
    assert_allclose(sorted(fit.params.iloc[2] for fit in post.fits), [3, 1e9], 0, 0.05)


def test_designed_levels_are_not_taken_for_rounding():
    y = np.repeat([0.0, 10, 20], 4)
    X = np.column_stack([np.ones(12), y + E / 10])
    post = bd.OLS(y, X).fit().robust_posterior(against="outlier")
    assert_allclose(post.bse, sm.OLS(y, X).fit().bse, 0.2)


def test_timestamps_spoil_no_prediction():
    stamped = line(t=T + 1.7e9, y=1.7e9 + T + E / 100).robust_posterior(
        against="outlier"
    )
    expected = line(y=T + E / 100).get_prediction().se_mean * (10 / 8) ** 0.5
    assert_allclose(stamped.get_prediction().se_mean, expected, 0.08)


def test_a_row_that_cannot_be_judged_is_named():
    post = line(t=1.0 * (T == 5)).robust_posterior(against="outlier")
    assert "as an outlier. This applies to row 5." in " ".join(post.summary().notes)


def test_a_wild_value_does_not_hide_the_other_bad_rows():
    data = bd.datasets.load("phones")
    data.loc[3, "calls"] = 999999999
    post = bd.ols("calls ~ year", data).fit().robust_posterior(against="outlier")
    assert post.params["year"] == pytest.approx(1.1, abs=0.03)


@pytest.mark.parametrize(
    "n", [1000, pytest.param(sized(100_000, 10_000), marks=pytest.mark.study)]
)
def test_clean_data_lose_no_precision(n):
    y, X = random_problem(3, n)
    ratios = (
        bd.OLS(y, X).fit().robust_posterior(against="outlier").bse
        / sm.OLS(y, X).fit().bse
    )
    print(f"\nclean, n = {n}: SDs over least squares' {ratios.round(3).tolist()}")
    assert_allclose(ratios, 1, 0.05)


@pytest.mark.parametrize(("n", "p"), [(40, 1), (100, 3), (5000, 8)])
def test_a_response_that_is_mostly_zeros_is_refused(n, p):
    y, X = random_problem(0, n, p)
    y[: n * 7 // 10] = 0
    with pytest.raises(ValueError, match="lie exactly on one plane"):
        bd.OLS(y, X).fit().robust_posterior(against="outlier")


@pytest.mark.filterwarnings("ignore:Redundant columns")
@pytest.mark.parametrize("seed", range(4))
def test_a_plane_among_many_factor_levels_is_refused_whatever_the_seed_or_order(seed):
    formula = (
        "no_cylinders ~ division + car_truck + drive_desc + hwy_mpg + no_gears"
        " + mfr_code + comb_mpg + guzzler"
    )
    data = real("openintro", "epa2012").sample(frac=1, random_state=seed)
    with pytest.raises(ValueError, match="lie exactly on one plane"):
        bd.ols(formula, data).fit().robust_posterior(against="outlier", rng=seed)


def test_sigma_stays_above_the_rounding_error():
    y = np.repeat([2.0, 3, 4], [26, 49, 25])
    post = bd.OLS(y, np.ones(100)).fit().robust_posterior(against="outlier")
    assert post.bse.item() > 12**-0.5 / 10


@pytest.mark.study
@pytest.mark.parametrize("name", ["box_behnken", "stackloss"])
def test_rounded_data_give_stable_answers(name):
    first, second = (
        bundled(name).robust_posterior(against="outlier", rng=seed) for seed in (1, 2)
    )
    assert_allclose((first.params - second.params) / first.bse, 0, atol=0.08)
    assert_allclose(first.bse, second.bse, 0.2)


@pytest.mark.study
def test_rare_levels_keep_finite_sds():
    y, X = random_problem(0, 40)
    data = pd.DataFrame({"y": y, "x": X[:, 1], "g": [*"abbccc", *"d" * 34]})
    expected = bd.ols("y ~ x + g", data.drop(5)).fit()
    data.loc[5, "y"] = 999999999
    post = bd.ols("y ~ x + g", data).fit().robust_posterior(against="outlier")
    assert_allclose(post.bse, expected.bse, 0.25)
    assert_allclose((post.params - expected.params) / post.bse, 0, atol=0.3)


def test_a_poor_answer_is_not_passed_off_as_good(tune):
    tune(error_tolerance=1e-9, most_mcmc_work=0)
    with pytest.warns(bd.BoxdiagWarning, match="Monte Carlo error"):
        post = line().robust_posterior(against="outlier")
    assert "too large for the results" in post.summary().notes[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_bad": 2}, "needs eps"),
        ({"against": "ar2"}, "Unknown departure"),
        ({"against": "ar1", "eps": 0.01}, "eps does not apply"),
        ({"order_by": "t"}, "order_by does not apply"),
    ],
)
def test_options_that_do_not_go_together(options, message):
    with pytest.raises(ValueError, match=message):
        line().robust_posterior(**{"against": "outlier"} | options)
