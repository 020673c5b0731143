"""Large-sample references and posteriors, against simulation and sampling.

To see the rates in the long study: pytest -m study -s tests/test_large.py
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from problems import random_problem
from scipy import special, stats

import boxdiag as bd
from boxdiag.core import power
from boxdiag.core.sphere import Simulation, tail
from boxdiag.criticism import predictive, serial
from boxdiag.criticism.check import make
from boxdiag.estimation.large import posterior as large


def true_model(n, kind):
    """A design, the response's mean, and the weights."""
    rng = np.random.default_rng(n)
    X = np.column_stack([np.ones(n), rng.standard_normal((n, 4))])
    if "skewed" in kind:
        X[:, 1:] = np.exp(1.5 * X[:, 1:]) / 8
    if "groups" in kind:
        X = np.column_stack([X, np.eye(n // 25)[np.arange(n) % (n // 25), 1:]])
    weights = np.exp(np.tanh(X[:, 2])) if "weighted" in kind else np.ones(n)
    signal = (
        X[:, 1:] @ rng.uniform(0.5, 1, X.shape[1] - 1) * (0.02 if "weak" in kind else 2)
    )
    return X, 9 - signal.min() + signal, weights


def false_alarms(n, kind, count, draws):
    """The share of true models that alarm at 5% and at 1%, by each p-value."""
    X, mean, weights = true_model(n, kind)
    rng, pvalues = np.random.default_rng([n, *kind.encode()]), []
    for _ in range(count):
        res = bd.WLS(mean + rng.standard_normal(n) / weights**0.5, X, weights).fit()
        check = res.predictive_check(n_resamples=draws, rng=rng)
        rows, test = check.summary_frame(), res.score_test("ar1")
        others = test.durbin_watson_pvalue, check.pvalue, rows["pvalue_adjusted"].min()
        pvalues.append([*rows["pvalue"], *others])
    frame = pd.DataFrame(
        pvalues, columns=[*rows.index, "Durbin-Watson", "overall", "any adjusted"]
    )
    return pd.DataFrame({level: (frame <= level).mean() for level in (0.05, 0.01)})


KINDS = ["weak", "strong skewed", "weak skewed", "strong weighted", "strong groups"]


def conditional_alarms(n, kind, draws):
    """The same share among exact simulations of one fit, which is far cheaper."""
    X, mean, weights = true_model(n, kind)
    rng = np.random.default_rng(n)
    res = bd.WLS(mean + rng.standard_normal(n) / weights**0.5, X, weights).fit()
    regression = res._conjugate().regression
    checks = {
        k: f() for k, f in predictive._residual_checks(regression, None, None).items()
    }
    approximate, exact = (
        make(regression, list(checks.values()), Simulation(draws, rng, forced))[0]
        for forced in (False, True)
    )

    def pvalues(rows):
        for check, reference, row in zip(
            checks.values(), approximate, rows, strict=True
        ):
            below = (np.sort(reference.values).searchsorted(row.values) + 0.5) / (
                draws + 2
            )
            yield tail(below, 1 - below, check.alternative)

    null, real = (np.array([*pvalues(rows)]) for rows in (approximate, exact))
    frame = pd.DataFrame(real.T, columns=list(checks))
    for name, f in {"overall": stats.hmean, "any adjusted": np.min}.items():
        frame[name] = (
            np.sort(f(null, axis=0)).searchsorted(f(real, axis=0), "right") / draws
        )
    return pd.DataFrame({level: (frame <= level).mean() for level in (0.05, 0.01)})


def assert_holds(rates):
    assert rates[0.05].between(0.04, 0.06).all()
    assert rates[0.01].between(0.006, 0.014).all()


def test_the_reference_holds_just_past_the_switch():
    assert_holds(conditional_alarms(1001, "weak skewed", 15_000))


@pytest.mark.study
@pytest.mark.parametrize(
    ("n", "kind"),
    [
        *((1001, kind) for kind in KINDS),
        (3010, "strong skewed"),
        (5000, "weak groups"),
        *((20_000, kind) for kind in KINDS[:3]),
    ],
)
def test_the_reference_holds_closely(n, kind):
    rates = conditional_alarms(n, kind, 30_000)
    print(f"\n{n} {kind}:", (100 * rates.T).round(1).to_numpy().tolist())
    assert_holds(rates)


@pytest.mark.study
@pytest.mark.parametrize(("n", "draws"), [(1000, 999), (3010, None)])
def test_false_alarms_from_end_to_end(n, draws):
    rates = false_alarms(n, "weak skewed", 4000, draws)
    print(f"\n{n} weak skewed, refitted:", (100 * rates.T).round(1).to_numpy().tolist())
    # Among few draws the smallest p-values tie, which makes adjusting cautious.
    assert_holds(rates.drop("any adjusted") if draws else rates)


@pytest.mark.study
def test_the_exact_serial_pvalue_just_short_of_its_switch():
    X, mean, _ = true_model(3000, "strong skewed")
    basis, noise = (
        np.linalg.qr(X)[0],
        np.random.default_rng(0).standard_normal((30_000, 3000)),
    )
    noise -= noise @ basis @ basis.T
    order = np.argsort(np.vecdot(noise[:, 1:], noise[:, :-1]) / np.vecdot(noise, noise))
    for level in (0.05, 0.01):
        ends = noise[order[[int(15_000 * level), -int(15_000 * level)]]]
        tests = [bd.OLS(mean + e, X).fit().score_test("ar1") for e in ends]
        print(f"\nserial at {level}:", [round(test.pvalue, 4) for test in tests])
        assert tests[0].method == "exact"
        assert_allclose([test.pvalue for test in tests], level, 0.2)


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("boxcox", lambda x, e: (9 + x + e) ** 2),
        ("ar1", lambda x, e: 9 + x + e + np.roll(e, 1) / 8),
        ("outlier", lambda x, e: 9 + x + np.r_[6, e[1:]]),
        ("nonadditivity", lambda x, e: 9 + x + x**2 / 10 + e),
        ("heteroscedasticity", lambda x, e: 9 + x + e * np.exp(x / 10)),
        ("skewness", lambda x, e: 9 + x + e + e**2 / 15),
        ("kurtosis", lambda x, e: 9 + x + e + e**3 / 25),
    ],
)
def test_power(row, fault):
    x, e = np.random.default_rng(0).standard_normal((2, 2500))
    check = bd.OLS(fault(x, e), np.vander(x, 2)).fit().predictive_check(checks=row)
    assert check.method == "large-sample"
    assert check.pvalue < 0.01


def test_method_says_which_reference_was_used():
    res = bd.OLS(*random_problem(0, 3100)).fit()
    assert {res.score_test(k).method for k in ("boxcox", "ar1", "outlier")} == {
        "large-sample"
    }
    assert res.score_test("outlier", n_resamples=99).method == "simulated, 99 draws"
    with pytest.raises(ValueError, match="would take too long"):
        res.predictive_check(n_resamples=10**7)


def test_serial_pvalues_agree_with_the_exact_ones(monkeypatch):
    res, group = bd.OLS(*random_problem(1, 4800)).fit(), np.arange(4800) // 3
    tests = [res.score_test("ar1", groups=group)]
    monkeypatch.setattr(serial, "_MOST_PAIRS", 10**6)
    tests.append(res.score_test("ar1", groups=group))
    assert [test.method for test in tests] == ["large-sample", "exact"]
    assert_allclose(*(test.summary_frame() for test in tests), atol=0.003)


def test_a_sharp_posterior_of_lambda_against_a_grid():
    y, X = random_problem(2, power._MANY_ROWS + 10, 2)
    y = (y - 25) ** 2
    test = bd.OLS(y, X).fit().score_test("boxcox", n_resamples=1)
    grid = np.linspace(0.4, 0.6, 101)
    ssr = np.linalg.lstsq(X, special.boxcox(y[:, None] / stats.gmean(y), grid))[1]
    weights = special.softmax(-(len(y) - 2) / 2 * np.log(ssr))
    assert test.lmbda == pytest.approx(weights @ grid, abs=2e-4)
    assert test.lmbda_sd == pytest.approx(
        np.cov(grid, aweights=weights, ddof=0) ** 0.5, 1e-3
    )


def spoilt(kind, n=4000):
    rng = np.random.default_rng(1)
    X = np.column_stack([np.ones(n), rng.standard_normal((n, 3))])
    errors = rng.standard_t(3, n) if kind == "t3" else rng.standard_normal(n)
    if kind == "masked":
        X[:400, 1], errors[:400] = 4 + X[:400, 1] / 3, errors[:400] - 10
    if kind == "two lines":
        errors[:1200] += 4
    if kind == "wild":
        errors[0] = 1e9
    if kind == "skewed":
        X[:, 1] = np.exp(X[:, 1])
    return X.sum(axis=1) + errors, X


@pytest.mark.parametrize("arguments", [(), (0.01, 5)])
@pytest.mark.parametrize("sigma_df", [0, 50, np.inf])
def test_the_posterior_against_a_grid(arguments, sigma_df):
    y = stats.t.ppf((np.arange(4000) + 0.5) / 4000, 5) + 0.2 * (np.arange(4000) > 3000)
    prior = bd.Prior({"const": (0.3, 0.05)}, sigma=1.1, sigma_df=sigma_df)
    res = bd.BayesLM(y, np.ones(4000), prior).fit()
    post = res.robust_posterior(*arguments)
    alpha, kappa, mu = (
        post.contamination,
        post.kappa,
        np.linspace(-0.05, 0.2, 30)[:, None],
    )
    sigma = np.array([1.1]) if sigma_df == np.inf else np.geomspace(1.05, 1.35, 20)
    logs = stats.norm.logpdf(mu, 0.3, 0.05 * sigma / 1.1)
    if sigma_df == 50:
        logs += stats.chi2.logpdf(50 * 1.21 / sigma**2, 50) - 2 * np.log(sigma)
    # With so many rows, the rest of the doubt about alpha and kappa hardly matters.
    z = (y[:, None, None] - mu) / sigma
    mixed = (1 - alpha) * np.exp(-(z**2) / 2) + alpha / kappa * np.exp(
        -((z / kappa) ** 2) / 2
    )
    weights = special.softmax(logs + np.log(mixed / sigma).sum(axis=0)).sum(axis=1)
    sd = np.cov(mu[:, 0], aweights=weights, ddof=0) ** 0.5
    assert post.method == "large-sample"
    assert post.params.item() == pytest.approx(weights @ mu[:, 0], abs=0.03 * sd)
    assert post.bse.item() == pytest.approx(sd, 0.01)


@pytest.mark.parametrize("kind", ["masked", "two lines", "wild"])
def test_the_posterior_finds_the_bad_rows(kind):
    post = bd.OLS(*spoilt(kind)).fit().robust_posterior()
    assert post.method == "large-sample"
    assert_allclose((post.params - 1) / post.bse, 0, atol=3.5)
    assert post.n_bad == pytest.approx(
        {"masked": 400, "two lines": 1200}.get(kind, 1), 0.05, 3
    )


def test_the_sampler_finds_two_close_lines_too():
    post = bd.OLS(*spoilt("two lines", 3000)).fit().robust_posterior(rng=1)
    assert post.method.startswith("sampled")
    assert post.n_bad == pytest.approx(1200, 0.05)


@pytest.mark.study
@pytest.mark.parametrize("arguments", [(), (0.01, 5)])
@pytest.mark.parametrize(
    "kind", ["clean", "t3", "masked", "two lines", "wild", "skewed"]
)
def test_the_posterior_against_long_sampled_runs(kind, arguments, monkeypatch):
    res = bd.OLS(*spoilt(kind)).fit()
    post = res.robust_posterior(*arguments)
    monkeypatch.setattr(large, "_LEAST_ROWS", np.inf)
    runs = [res.robust_posterior(*arguments, rng=seed) for seed in range(16)]
    mean, sd = (
        np.mean([getattr(x, name) for x in runs], 0) for name in ("params", "bse")
    )
    errors = np.abs([(post.params - mean) / sd, post.bse / sd - 1]).max(axis=1)
    print(f"\n{kind} {arguments}: {post.method}, errors {errors.round(3)}")
    assert post.method == "large-sample"
    assert errors.max() < 0.03


def test_a_rare_level_is_sampled_or_else_refused(monkeypatch):
    y, X = random_problem(0, 4000, 2)
    res = bd.OLS(y, np.column_stack([X, np.arange(4000) < 2])).fit()
    assert res.robust_posterior(0.01).method.startswith("sampled")
    monkeypatch.setattr(large, "_MOST_SAMPLED", 3999)
    with pytest.raises(ValueError, match="rare factor level"):
        res.robust_posterior()
