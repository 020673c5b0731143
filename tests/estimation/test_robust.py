"""The contaminated normal where the sum is exact."""

import pickle

import numpy as np
import oracles
import pandas as pd
import pytest
from box_1980 import EPS, TABLE_1
from problems import E, T, bundled, line, random_problem
from scipy import optimize

import boxdiag as bd


@pytest.fixture(scope="module")
def table_1():
    return bundled("box_behnken").robust_posterior(0.01, max_bad=2).sensitivity(eps=EPS)


@pytest.mark.parametrize("term", TABLE_1)
def test_table_1(table_1, term):
    means, sds = np.array(TABLE_1[term])
    if term == "I(x3 ** 2)":
        sds[1] = 0.365  # misprinted: by symmetry it is that of x2's square
    np.testing.assert_allclose(table_1.params.loc[term], means, atol=0.01)
    np.testing.assert_allclose(table_1.bse.loc[term], sds, atol=0.01)


def test_table_1_has_its_mode_near_one_in_a_hundred(table_1):
    assert table_1.eps_mode == pytest.approx(0.0107, abs=5e-5)
    assert table_1.likelihood.idxmax() == 0.01
    assert (table_1.mcse == 0).all(axis=None)


@pytest.mark.parametrize("max_bad", [None, 0, 1, 3, 99])
@pytest.mark.parametrize(("eps", "kappa"), [(0.01, 5), (0.1, 2), (1e-4, 1000)])
def test_sum_agrees_with_a_fit_for_each_set(eps, kappa, max_bad):
    y, X = random_problem(0, n=9)
    y[2] += 8
    root = np.linspace(1, 2, 9)
    expected = oracles.every_set(y * root, X * root[:, None], eps, kappa, max_bad)
    post = bd.WLS(y, X, root**2).fit().robust_posterior(eps, kappa, max_bad=max_bad)
    assert post.method.startswith("exact")
    assert not post.mcse.any()
    np.testing.assert_allclose(post.params, expected["mean"])
    np.testing.assert_allclose(post.bse, expected["sd"])
    np.testing.assert_allclose(post.cov_params(), expected["cov"], 1e-6)
    np.testing.assert_allclose(post.prob_bad, expected["prob_bad"])
    assert post.log_bayes_factor == pytest.approx(expected["log_bayes_factor"])
    for end, chance in zip(post.conf_int(0.1).T.values, [0.05, 0.95], strict=True):
        np.testing.assert_allclose(expected["cdf"](end), chance, atol=1e-4)


def test_two_bad_rows():
    post = line(y=10 + 2 * T + E + 8 * np.isin(T, [4, 9])).robust_posterior(0.01, 5)
    found = [*post.prob_bad[[4, 9]], post.params["t"], post.bse["t"]]
    assert found == pytest.approx([0.977118, 0.980625, 1.923395, 0.099724], abs=5e-7)
    assert [row[:2] for row in post.summary().tables[-1].cells[1:]] == [
        ["4", "0.977"],
        ["9", "0.981"],
    ]
    assert (post.n_bad, post.weights[4]) == pytest.approx(
        (post.prob_bad.sum(), 1 - 0.96 * 0.977118), 1e-5
    )
    frame = post.summary_frame()
    least_squares = np.polyfit(T, 10 + 2 * T + E + 8 * np.isin(T, [4, 9]), 1)[0]
    assert frame["least_squares"]["t"] == pytest.approx(least_squares)
    assert frame["moved"]["t"] == pytest.approx(
        (1.923395 - least_squares) / 0.099724, 1e-3
    )


@pytest.mark.parametrize("rows", [[3], [3, 8]])
def test_a_fixed_kappa_checks_itself(rows):
    post = line(y=np.where(np.isin(T, rows), 9999, 10 + 2 * T + E)).robust_posterior(
        0.01
    )
    note = next(note for note in post.summary().notes if "kappa = 5 allows" in note)
    assert f"row{'s' * (len(rows) > 1)} {' and '.join(map(str, rows))}. " in note
    assert "robust_posterior() with no arguments" in note
    assert "allows" not in bundled("darwin").robust_posterior(0.01).as_text()


def test_an_unpickled_posterior_predicts_from_a_matrix_only():
    post = line().robust_posterior(0.01)
    again = pickle.loads(pickle.dumps(post))
    pd.testing.assert_frame_equal(
        again.get_prediction(np.array([[1, 3]])).summary_frame(),
        post.get_prediction({"t": [3]}).summary_frame(),
    )
    with pytest.raises(ValueError, match="design matrix only"):
        again.get_prediction({"t": [3]})


def test_a_wild_value_keeps_its_digits_and_is_pointed_out():
    y, X = random_problem(1, n=9)
    y[3] = 1e9
    res = bd.OLS(y, X).fit()
    expected = oracles.every_set(y, X, 1e-7, 1e6)
    post = res.robust_posterior(1e-7, 1e6)
    np.testing.assert_allclose(
        post.params, expected["mean"], atol=1e-3 * post.bse.min()
    )
    np.testing.assert_allclose(post.bse, expected["sd"], 1e-3)
    y, X = random_problem(1, n=60)
    y[3] = 1e9
    notes = bd.OLS(y, X).fit().robust_posterior(0.01).summary().notes
    assert "than kappa = 5 allows: row 3." in notes[1]


def test_with_eps_zero_it_is_least_squares():
    res = bundled("hbk")
    post = res.robust_posterior(0)
    np.testing.assert_allclose(post.conf_int(), res.conf_int())
    np.testing.assert_allclose(post.cov_params(), res.cov_params() * 71 / 69)
    assert post.log_bayes_factor == post.prob_bad.sum() == 0


def test_contamination_is_alpha_and_eps_is_not():
    res = bundled("darwin")
    post = res.robust_posterior(contamination=1 / 21)
    assert (post.eps, post.kappa) == pytest.approx((0.01, 5))
    assert post.params.item() == pytest.approx(res.robust_posterior(0.01).params.item())
    with pytest.warns(bd.BoxdiagWarning, match="contamination=0.1") as caught:
        res.robust_posterior(0.1)
    assert caught[0].filename == __file__


def test_mode_of_eps_agrees_with_a_search():
    y, X = random_problem(2, n=9, p=2)
    y[0] += 9

    def fall(eps):
        return -oracles.every_set(y, X, eps, 10)["log_bayes_factor"]

    mode = optimize.minimize_scalar(fall, bounds=(0.001, 0.03), method="bounded").x
    post = bd.OLS(y, X).fit().robust_posterior(0.01, 10)
    table = post.sensitivity(eps=[0.03, 0, 0.002])
    assert 0.003 < mode < 0.029
    assert table.eps_mode == pytest.approx(mode, 0.01)
    np.testing.assert_allclose(table.log_bayes_factor, [0, -fall(0.002), -fall(0.03)])


def test_mode_of_eps_may_lie_below_the_least_that_was_asked_for():
    y = np.random.default_rng(0).standard_normal(300)
    y[0] = 7
    post = bd.OLS(y, np.ones(300)).fit().robust_posterior(0.001, max_bad=2)
    fine = post.sensitivity(np.linspace(0.0005, 0.002, 16))
    coarse = post.sensitivity([0, 0.02])
    assert coarse.eps_mode == pytest.approx(fine.likelihood.idxmax(), 0.1)
    assert "still rising" not in coarse.as_text()

    def fall(eps):
        return -oracles.every_set(y, np.ones((300, 1)), eps, 5, 1)["log_bayes_factor"]

    mode = optimize.minimize_scalar(fall, bounds=(1e-4, 0.02), method="bounded").x
    post = bd.OLS(y, np.ones(300)).fit().robust_posterior(0.001, max_bad=1)
    assert post.sensitivity([0, 0.02]).eps_mode == pytest.approx(mode, 0.02)
