"""Rows of high leverage in a large sample, beside the sampler of sets of bad rows."""

import numpy as np
import pytest
from problems import random_problem, real

import boxdiag as bd


def awkward(kind, n=1200):
    y, X = random_problem(0, n, 3)
    y[-n // 20 :] += 5 * np.random.default_rng(1).standard_normal(n // 20)
    if kind == "far out":
        params = np.linalg.lstsq(X, y)[0]
        X[0, 1] = 100
        y[0] = X[0] @ params + 10
        return y, X
    y[0] += 8
    return y, np.c_[X, np.arange(n) < kind]


@pytest.mark.study
@pytest.mark.parametrize("kind", [1, 2, 3, "far out"])
def test_boxs_model_agrees_with_the_sampler(tune, kind):
    res = bd.OLS(*awkward(kind)).fit()
    ours = res.robust_posterior(0.01, 5)
    tune(box_sets_rows=np.inf)
    theirs = res.robust_posterior(0.01, 5)
    assert ((ours.params - theirs.params) / theirs.bse).abs().max() < 0.05
    np.testing.assert_allclose(ours.bse, theirs.bse, rtol=0.05)
    np.testing.assert_allclose(ours.prob_bad, theirs.prob_bad, atol=0.03)
    assert ours.log_bayes_factor == pytest.approx(theirs.log_bayes_factor, abs=0.1)


def test_a_level_of_one_row_changes_nothing_else_if_kappa_is_learnt():
    y, X = awkward(1, 5000)
    ours = bd.OLS(y, X).fit().robust_posterior(against="outlier")
    rest = bd.OLS(y[1:], X[1:, :-1]).fit().robust_posterior(against="outlier")
    assert (ours.method, ours.prob_bad.iloc[0]) == ("large-sample", 0)
    np.testing.assert_allclose(
        ours.params[:-1], rest.params, atol=0.03 * rest.bse.min()
    )
    assert ours.log_bayes_factor == pytest.approx(rest.log_bayes_factor, abs=0.1)


def test_too_many_rows_to_sample_get_a_warning_and_no_refusal(tune):
    tune(most_mcmc_rows=4000)
    with pytest.warns(bd.BoxdiagWarning, match="depends on a few observations"):
        post = bd.OLS(*awkward(2, 5000)).fit().robust_posterior(against="outlier")
    assert post.method == "large-sample"


def test_many_doubtful_rows_of_some_leverage_are_sampled():
    res = bd.ols("ltotemp ~ totpart + age + mrate", real("wooldridge", "k401k")).fit()
    assert res.robust_posterior(0.01, 5).method.startswith("sampled")


def test_a_level_of_one_row_does_not_stop_a_series_from_printing():
    """Its HC3 variance is zero, so the note's comparison with HC3 needs a floor."""
    congresses = real("openintro", "house")
    formula = "np1 ~ p2 + vac + congress + seats"
    assert congresses["p2"].value_counts().min() == 1
    post = bd.ols(formula, congresses).fit().robust_posterior()
    assert "Adjacent rows are serially correlated" in " ".join(str(post).split())
