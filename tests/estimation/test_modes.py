"""The search's derivatives, against central differences of the log posterior."""

import numpy as np
import pytest
import scenarios

import boxdiag as bd
from boxdiag.estimation.fit.modes.search import find_modes
from boxdiag.estimation.model.compose import compose
from boxdiag.estimation.model.request import Request


@pytest.mark.parametrize("law", [["outlier", "tails"], ["outlier", "skew"], []])
def test_the_chain_rule_gives_the_gradient_and_the_curvature(law):
    data = scenarios.tuned("variance curvature outlier", 300, 0).data
    data["y"] = (
        data["y"].where(data.index % 8 > 0, 20.0).round()
    )  # so that rounding counts
    base = bd.wls("y ~ x1 + x2", data, weights=1 + data["t"] % 3).fit()._conjugate()
    faults = dict.fromkeys(["boxcox", "curvature", "variance", *law], 1.0)
    model = compose(base, Request(faults))[0]
    mode = find_modes(model)[0]
    assert bool(len(model.rounding)) == (not law)
    centre, free = mode.quadratic.centre, model.free(mode.quadratic.centre.on)[0]
    axes = 1e-3 * mode.quadratic.spread(centre.on)[0].T[free]

    def height(step):
        return mode.objective.log_posteriors(centre.at(centre.theta + step))[0]

    slopes = [(height(a) - height(-a)) / 2 for a in axes]
    assert axes @ mode.quadratic.gradient == pytest.approx(slopes, abs=1e-6)
    curvature = [
        [height(a - b) + height(b - a) - height(a + b) - height(-a - b) for a in axes]
        for b in axes
    ]
    expected = axes @ mode.quadratic.precision @ axes.T
    assert np.divide(curvature, 4) == pytest.approx(expected, abs=3e-8)
