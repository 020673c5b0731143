"""Every engine's members stand for the posterior that it reports."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import random_problem
from scipy import special

import boxdiag as bd

BAD_ROWS = {"share", "kappa", "direction"}
# The rows, the options, the method and the parameters.
ENGINES = {
    "sum": (12, {"eps": 0.01}, "exact", BAD_ROWS),
    "sets": (40, {"eps": 0.01}, "sampled", BAD_ROWS),
    "importance": (40, {}, "sampled", set()),
    "Laplace": (5000, {}, "large-sample", set()),
    "serial": (15, {"against": "ar1"}, "quadrature", {"phi"}),
    "power": (15, {"against": "boxcox"}, "quadrature", {"lambda"}),
}


def problem(n):
    y, X = random_problem(0, n, 2)
    return y - y.min() + y.std(), X


@pytest.mark.parametrize("prior", [None, bd.Prior({"x1": (0, 0.5)})])
@pytest.mark.parametrize("engine", ENGINES)
def test_the_members_have_the_posteriors_moments(engine, prior):
    n, options, method, names = ENGINES[engine]
    result = (
        bd.BayesLM(*problem(n), prior)
        .fit()
        .robust_posterior(**{"against": "outlier"} | options)
    )
    posterior, members = result._posterior, result._posterior.members
    assert posterior.method.startswith(method)
    assert members.values.keys() == names
    assert posterior.prob_bad.shape == posterior.weights.shape == (n,)

    draws = posterior.sample(100_000, np.random.default_rng(0))[0]
    bse = posterior.estimates.bse.to_numpy()
    assert_allclose((draws.mean(axis=0) - result.params) / bse, 0, atol=0.05)
    assert_allclose(draws[:, 1].std(), bse[1], rtol=0.05)
    for name in names & {"phi", "lambda"}:
        own = posterior.parameters[name]
        assert abs(members.weights @ members.values[name] - own.mean) < 0.15 * own.sd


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
    result = bd.OLS(y, X).fit().robust_posterior(against="ar1")
    assert result._posterior.log_bayes_factor == pytest.approx(expected, abs=0.01)
