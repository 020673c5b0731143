"""Every algorithm's draws stand for the posterior that it reports."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import random_problem
from scipy import special

import boxdiag as bd

OUTLIERS = {"outlier_share", "kappa", "direction"}
# The rows, the options, the method and the parameters.
ALGORITHMS = {
    "sum": (12, {"eps": 0.01}, "exact", OUTLIERS),
    "sets": (40, {"eps": 0.01}, "sampled", OUTLIERS),
    "importance": (40, {}, "sampled", OUTLIERS),
    "Laplace": (5000, {}, "large-sample", OUTLIERS),
    "serial": (15, {"against": "ar1"}, "quadrature", {"phi"}),
    "power": (15, {"against": "boxcox"}, "quadrature", {"power"}),
}


def problem(n):
    y, X = random_problem(0, n, 2)
    return y - y.min() + y.std(), X


@pytest.mark.parametrize("prior", [None, bd.Prior({"x1": (0, 0.5)})])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_draws_have_the_posteriors_moments(algorithm, prior):
    n, options, method, names = ALGORITHMS[algorithm]
    res = bd.BayesLM(*problem(n), prior).fit()
    post = res.robust_posterior(**{"against": "outlier"} | options)
    assert post.method.startswith(method)
    assert post.prob_bad.shape == post.weights.shape == (n,)

    sample = post.sample(100_000).iloc[:, :2]
    assert_allclose((sample.mean() - post.params) / post.bse, 0, atol=0.05)
    assert_allclose(sample["x1"].std(), post.bse["x1"], rtol=0.05)
    draws = post.draws()
    assert draws.keys() == {*post.params.index, "sigma", *names}
    assert_allclose(draws["x1"].std(), post.bse["x1"], rtol=0.07)
    for name in names & {"phi", "power"}:
        exact = post.discrepancy
        assert abs(draws[name].mean() - exact.mean) < 0.15 * exact.sd


def test_the_bayes_factor_for_serial_correlation_against_dense_matrices():
    y, X = problem(15)
    lags = np.abs(np.subtract.outer(range(15), range(15)))

    def log_likelihood(phi):
        root = np.linalg.cholesky(phi**lags)
        triangle = np.linalg.qr(np.linalg.solve(root, np.column_stack([X, y])), "r")
        logs = np.log(np.abs(np.diag(triangle)))
        return -np.log(np.diag(root)).sum() - logs[:-1].sum() - 13 * logs[-1]

    logs = [log_likelihood(phi) for phi in np.arange(-0.9995, 1, 0.001)]
    expected = special.logsumexp(logs) - np.log(len(logs)) - log_likelihood(0.0)
    # It is the prior's density at zero over the posterior's (Savage and Dickey).
    phi = bd.OLS(y, X).fit().robust_posterior(against="ar1").discrepancy
    assert np.log(0.5 / phi.density(0.0)) == pytest.approx(expected, abs=0.01)
