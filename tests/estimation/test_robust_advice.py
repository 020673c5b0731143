"""What a robust posterior's notes and errors advise, followed on the same data."""

import re

import numpy as np
import pandas as pd
import pytest
from problems import E, T, line, random_problem

import boxdiag as bd


def notes(result):
    return " ".join(result.summary().notes)


def refusal(call, *arguments, **options):
    with pytest.raises(ValueError, match=r"\.$") as caught:
        call(*arguments, **options)
    return str(caught.value)


def follow(advice, method, owner):
    """Make the call of this method that the advice spells out."""
    return eval("owner." + re.search(rf"{method}\(.*?\)", advice)[0], {"owner": owner})


def two_arms(control, treated):
    """Each arm has these counts of the responses 0, 1, 2 and so on."""
    y = [np.repeat(np.arange(len(x)), x) for x in (control, treated)]
    treat = np.repeat([0, 1], [sum(control), sum(treated)])
    return bd.ols("y ~ treat", pd.DataFrame({"y": np.concatenate(y), "treat": treat}))


@pytest.mark.parametrize("unit", [1, 1e-9, 1e12])
@pytest.mark.parametrize("weights", [1, T])
def test_the_refusal_gives_the_plane_and_the_rows_off_it(unit, weights):
    y = unit * (3 + 2 * T + 5 * (T == 4) - 1e6 * (T == 9))
    data = pd.DataFrame({"y": y, "x": T, "z": E}, index=list("abcdefghijkl"))
    message = refusal(
        bd.wls("y ~ x + z", data, weights=weights + 0 * T).fit().robust_posterior
    )
    assert "(10 of 12)" in message
    assert f"Intercept = {3 * unit:g} and x = {2 * unit:g}; the rest are 0." in message
    assert "Rows off it: d and i." in message


@pytest.mark.parametrize("n", [200, 50_000])
def test_a_plane_is_found_among_many_rows(n):
    X = random_problem(0, n, 4)[1]
    y = X @ [3, 2, -0.5, 7] + (np.arange(n) == 17)
    message = refusal(bd.OLS(y, X).fit().robust_posterior)
    assert "const = 3, x1 = 2, x2 = -0.5 and x3 = 7. Rows off it: 17." in message


@pytest.mark.parametrize(
    ("control", "treated"),
    [
        pytest.param([90, 10], [70, 30], id="0 or 1"),
        pytest.param([60, 40], [40, 60], id="0 or 1, about one half"),
        pytest.param([70, 20, 10], [60, 20, 20], id="mostly zeros"),
        pytest.param([5, 10, 25, 60], [5, 5, 15, 75], id="a rating"),
    ],
)
def test_a_discrete_response_is_sent_to_the_default(control, treated):
    res = two_arms(control, treated).fit()
    message = refusal(res.robust_posterior, against="outlier")
    assert "kappa" not in message
    post = follow(message, "robust_posterior", res)
    assert post.params["treat"] == pytest.approx(0.2, abs=0.005)


@pytest.mark.parametrize("options", [{"kappa": 5}, {"eps": 0.01}])
def test_a_fixed_kappa_does_not_recommend_a_call_that_is_refused(options):
    res = line(y=3 + 2 * T + 5 * (T == 4))
    advice = notes(res.robust_posterior(**options))
    assert "no arguments" not in advice
    assert refusal(res.robust_posterior) in advice
    res = two_arms([90, 10], [70, 30]).fit()
    post = follow(notes(res.robust_posterior(**options)), "robust_posterior", res)
    assert post.params["treat"] == pytest.approx(0.2, abs=0.005)


def test_a_row_beyond_kappa_is_discounted_with_no_arguments():
    res = line(y=np.where(T == 3, 9999, 10 + 2 * T + E))
    post = follow(notes(res.robust_posterior(0.01)), "robust_posterior", res)
    assert post.params["t"] == pytest.approx(2, abs=0.06)
    assert "kappa" not in notes(post)


def test_mostly_bad_rows_are_sent_to_the_mean():
    y = np.r_[np.zeros(19), 1 + np.random.default_rng(0).standard_normal(21)]
    res = bd.OLS(y, np.ones(40)).fit()
    advice = notes(res.robust_posterior(0.001, 100))
    assert "Most observations are treated as outliers" in advice
    post = follow(advice, "robust_posterior", res)
    assert post.params.item() == pytest.approx(y.mean(), abs=0.02)


@pytest.mark.study
def test_too_many_modes_are_sent_to_least_squares():
    y = np.random.default_rng(0).standard_normal((12, 6)) + 12 * (np.arange(6) < 3)
    y = np.r_[y, np.random.default_rng(1).standard_normal((8, 6))]
    model = bd.OLS(y.ravel(), np.repeat(np.eye(20), 6, axis=0))
    message = refusal(model.fit().robust_posterior, 0.01, 10)
    np.testing.assert_allclose(follow(message, "fit", model).params, y.mean(axis=1))


def test_too_large_a_max_bad():
    res = bd.OLS(*random_problem(0, 400)).fit()
    most = int(
        re.search(r"max_bad=(\d+)", refusal(res.robust_posterior, 0.01, max_bad=5))[1]
    )
    assert "Omit max_bad" in notes(res.robust_posterior(0.01, max_bad=most))
    assert "max_bad" not in notes(res.robust_posterior(0.01))


@pytest.mark.parametrize(("eps", "kappa"), [(0.1, 5), (0.5, 2), (0.3, 1.2)])
def test_an_eps_that_was_meant_as_a_share(eps, kappa):
    with pytest.warns(bd.BoxdiagWarning) as caught:
        line().robust_posterior(eps, kappa)
    share = float(re.search(r"contamination=(\S+) instead", str(caught[0].message))[1])
    assert line().robust_posterior(
        contamination=share, kappa=kappa
    ).contamination == pytest.approx(eps)


def test_an_eps_too_large_to_be_a_share_gives_no_warning():
    assert line().robust_posterior(0.6, 1.5).contamination == pytest.approx(9 / 19)


@pytest.mark.parametrize("kappa", [1.5, 6, 9.9])
def test_a_rising_likelihood_is_followed_to_its_end(kappa):
    y = np.r_[E[:4] / 10, 3, -4, 2, -5, 6, -2.5]
    post = (
        bd.OLS(y * np.r_[[1] * 9, 9], np.ones(10)).fit().robust_posterior(0.01, kappa)
    )
    first = post.sensitivity()
    second = follow(notes(first), "sensitivity", post)
    assert second.log_bayes_factor.max() > first.log_bayes_factor.max()
    assert "rising" not in notes(second)
    assert "rising" not in notes(post.sensitivity([0, 1 / kappa]))


def test_a_stated_prior_does_not_hide_the_plane():
    X, prior = np.vander(T, 2, True), bd.Prior({"x1": (1, 1)})
    res = bd.BayesLM(3 + 2 * T + 5 * (T == 4), X, prior).fit()
    assert "const = 3 and x1 = 2. Rows off it: 3." in refusal(res.robust_posterior)
    res = bd.BayesLM(1.0 * (T % 4 == 0), X, prior).fit()
    assert "every coefficient is 0" in refusal(res.robust_posterior, against="outlier")
