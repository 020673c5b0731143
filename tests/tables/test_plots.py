"""Plots, comparisons and reports."""

import io
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from problems import NAMES, E, T, bundled, line, line_with_prior, random_problem, trend
from scipy import integrate, stats

import boxdiag as bd


def only(result, panel):
    (ax,) = result.plot(panel=panel).axes
    return ax


def points(ax):
    return next(c for c in ax.collections if len(c.get_offsets()) > 1).get_offsets().T


def test_the_constructed_variable_plot_has_the_added_variables_t():
    x, y = points(only(bundled("poisons").score_test("boxcox"), "constructed"))
    r = np.corrcoef(x, y)[0, 1]
    assert r * np.sqrt(41 / (1 - r**2)) == pytest.approx(-13.5355, abs=5e-5)


def test_the_posterior_of_lambda_is_a_density_with_its_sd():
    x, y = only(bundled("wool").score_test("boxcox"), "lambda").lines[0].get_data()
    assert integrate.trapezoid(y, x) == pytest.approx(1, 1e-3)
    assert np.sqrt(np.cov(x, aweights=y, ddof=0)) == pytest.approx(0.0703, 0.005)


def test_the_lag_plot_shows_true_neighbours_only():
    fit = smf.ols("y ~ t", trend().drop([4, 9])).fit()
    x, y = points(only(bd.diagnose(fit).score_test("ar1", order_by="t"), "lag"))
    earlier = np.array([1, 2, 5, 6, 7, 10, 11])
    assert_allclose(
        [x, y], [fit.resid[t] / fit.scale**0.5 for t in (earlier, earlier + 1)]
    )


def test_the_half_normal_plots():
    res = bundled("box_behnken")
    influence, test = res.get_influence(), res.score_test("outlier")
    expected = {
        "residuals": influence.resid_studentized_external,
        "influence": influence.dffits[0] * np.sqrt(10 / 17),
    }
    for panel, values in expected.items():
        ax = only(test, panel)
        assert_allclose(points(ax)[1], np.sort(np.abs(values)), atol=1e-9)
        assert [text.get_text() for text in ax.texts] == ["10", "13"]


def test_each_check_has_its_reference_with_the_observed_value():
    check = line_with_prior().predictive_check(n_resamples=999)
    marked = {
        ax.get_title("left").split(":")[0]: ax.lines[0].get_xdata()[0]
        for ax in check.plot().axes
    }
    expected = check.summary_frame()["statistic"]
    expected["curvature"] = -np.log10(check.details.loc["curvature", "pvalue"].min())
    assert marked.keys() == {*expected.index}
    expected = expected.drop(["variance", "lags", "break"]).to_dict()
    assert {name: marked[name] for name in expected} == pytest.approx(expected)


def test_the_ridge_trace_shades_the_incompatible_gammas():
    res = bundled("hald_cement")
    ax = only(res.ridge_compatibility(0.05), "trace")
    assert ax.patches[0].get_x() == pytest.approx(0.069155, abs=5e-7)
    gammas, effects = ax.lines[1].get_data()  # the largest, which is x1
    slope = (
        np.interp(np.log(0.05), np.log(gammas), effects) / res.model.exog[:, 1].std()
    )
    assert slope == pytest.approx(1.191723, 1e-3)


def test_bad_rows_and_their_weights():
    post = line(y=10 + 2 * T + E + 8 * np.isin(T, [4, 9])).robust_posterior(0.01)
    chances, weights = post.plot().axes
    assert_allclose(points(chances)[:, [3, 8]], [[4, 9], [0.977118, 0.980625]], 1e-5)
    assert_allclose(points(weights)[1, 3], 1 - 0.96 * 0.977118, 1e-4)
    assert {text.get_text() for text in chances.texts} == {"4", "9"}
    eps, moves = only(post.sensitivity([0, 0.01]), "estimates").lines[0].get_data()
    assert (*eps, moves[0]) == (0, 0.01, 0)


def test_the_joint_contours_hold_their_share():
    y, X = random_problem(0, 400, 2)
    post = bd.OLS(y, X).fit().robust_posterior(against="ar1")
    outer = only(post, "x1").collections[0].get_paths()[-1].vertices
    # At this size the posterior is nearly normal, with phi and the slope independent.
    radius, fit = np.sqrt(stats.chi2.ppf(0.95, 2)), sm.OLS(y, X).fit()
    assert_allclose(np.ptp(outer, axis=0) / 2, radius * np.r_[0.05, fit.bse[1]], 0.05)


def test_prior_likelihood_and_posterior():
    ax = only(line_with_prior(slope=1), "t")
    keys = [text.get_text() for text in ax.get_legend().get_texts()]
    x, curves = ax.lines[0].get_xdata(), [curve.get_ydata() for curve in ax.lines]
    fit = smf.ols("y ~ t", trend()).fit()
    assert keys == ["posterior", "likelihood", "prior"]
    assert_allclose(
        curves[1], (1 + ((x - fit.params["t"]) / fit.bse["t"]) ** 2 / 10) ** -5.5
    )
    assert_allclose(curves[2], (1 + (x - 1) ** 2 / 0.1 / 4) ** -2.5)


def test_a_plot_goes_on_the_users_axes():
    figure, (left, right) = plt.subplots(1, 2)
    assert line().score_test("boxcox").plot(left) is figure
    assert left.has_data()
    assert not right.has_data()
    with pytest.raises(ValueError, match="'constructed' and 'lambda'"):
        line().score_test("boxcox").plot(panel="qq")


def test_many_rows_are_shaded_and_not_marked():
    y, X = random_problem(0, 20_000, 2)
    ax = only(bd.OLS(y, X).fit().score_test("ar1"), "lag")
    assert np.exp(ax.collections[0].get_array()).sum() == pytest.approx(19_999)


def svg_texts(result, panel=None):
    with plt.rc_context({"svg.fonttype": "none"}):
        result.plot(panel=panel).savefig(file := io.StringIO(), format="svg")
    return {element.text for element in ElementTree.fromstring(file.getvalue()).iter()}


def test_names_stay_text_in_plots():
    names = ["$a^2$", "_b", "$\\", *NAMES[:3]]
    y, X = random_problem(0, 30, 7)
    y[0] += 50
    labels = ["$row_1$", *range(29)]
    res = bd.OLS(pd.Series(y, labels), pd.DataFrame(X, labels, ["one", *names])).fit()
    ridge = res.ridge_compatibility(0.1, n_resamples=1)
    assert set(names) <= svg_texts(ridge)
    assert "$row_1$" in svg_texts(res.robust_posterior(0.01, max_bad=1), "chances")
    assert {"$a^2$", *NAMES} <= svg_texts(
        bd.compare(dict.fromkeys(NAMES, ridge)), "$a^2$"
    )


@pytest.mark.study
def test_without_matplotlib_the_error_says_what_to_install():
    script = """
import sys; sys.modules["matplotlib"] = None
import boxdiag as bd
res = bd.ols("diff ~ 1", bd.datasets.load("darwin")).fit()
for call in (res.score_test("ar1").plot, res.report):
    try: call()
    except ImportError as error: print(error)
"""
    child = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert child.stdout.count(b"pip install matplotlib") == 2
