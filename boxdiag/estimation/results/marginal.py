"""What marginal means and effects need from a robust posterior."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy import sparse

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.retransformation import Inverse
from boxdiag.estimation.model.fixed_effects import FixedEffects
from boxdiag.estimation.predict.history import History
from boxdiag.estimation.predict.new_data import fitted_data, new_data
from boxdiag.estimation.predict.predictive import Predictive
from boxdiag.estimation.results.predicting import Predicts
from boxdiag.hypotheses.methods import HypothesisTests
from boxdiag.marginal.formula import Formula
from boxdiag.marginal.linear_mean import cluster_variances
from boxdiag.marginal.methods import Subject
from boxdiag.marginal.population import Scenario, rows_of

_LATENT = "The results refer to the latent response, and not to the recorded values."
# Draws times rows, and the limits on the draws, for the absorbed effects.
_EFFECTS_WORK, _EFFECTS_DRAWS = 4e6, (200, 4000)


@dataclass(frozen=True, eq=False, repr=False)
class Marginal(Predicts, HypothesisTests):
    """Gives a posterior's mean to ``marginal_means`` and ``marginal_effects``."""

    def _formula(self) -> Formula:
        return self._rows.formula()

    def _marginal_subject(self, regression: Regression) -> Subject:
        subject = super()._marginal_subject(regression)
        linear = replace(subject.linear, validity=1 - self._posterior.prob_bad)
        if regression.absorbed:
            linear = replace(linear, sandwich=partial(cluster_variances, self._blocks))
            if self._has_serial_effects:
                subject = subject._replace(
                    coordinates=partial(getattr, self, "_coordinates")
                )
        if self._request.probs.keys() & {"boxcox", "curvature"}:
            subject = subject._replace(draw=self._mean_draws)
        return subject._replace(linear=linear, meaning=_LATENT * self._is_latent)

    @property
    def _is_latent(self) -> bool:
        """Whether it is of a response that was recorded only in part."""
        return False

    @property
    def _has_serial_effects(self) -> bool:
        """Whether the draws of any absorbed effects allow for serial correlation."""
        return bool(self._draws.model.correlation and not self._request.dependence)

    @property
    def _blocks(self) -> Array:
        """Codes for the groups, or runs of time, within which rows may be related."""
        request, fit = self._request, self._posterior.base.regression
        if request.groupings:
            groupings = (
                pd.factorize(x[fit.used])[0] for x in request.groupings.values()
            )
            return min(groupings, key=np.max)
        if request.dependence and request.dependence.blocks:
            return request.dependence.blocks[0]
        return np.arange(fit.nobs)

    @cached_property
    def _coordinates(self) -> Array:
        """Draw the mean without any random effects, as in `Regression.raw`."""
        model = self._predictive_draws.model
        pilot, absorbed = model.pilot, model.pilot.base.regression.absorbed
        assert absorbed
        count = np.clip(_EFFECTS_WORK / model.nobs, *_EFFECTS_DRAWS)
        states = self._predictive_draws.first(count).states
        effects = History(model, states, fitted_data(model)).effects
        parts = np.split(effects, np.cumsum([x.size for x in model.terms]), axis=1)
        levels = {
            term.name: term.levels(values)
            for term, values in zip(model.terms, parts, strict=False)
            if isinstance(term, FixedEffects)
        }
        dummies = np.hstack([levels[x.name] for x in absorbed.factors])
        shifts = np.hstack([states.theta[:, : model.rank], dummies * absorbed.lengths])
        return pilot.origin + pilot.unit * shifts

    def _mean_draws(
        self,
        formula: Formula,
        inverse: Inverse | None,
        scenario: Scenario,
        rows: Array,
        count: int,
    ) -> Array:
        """Draw the means at some rows, as those of new groups and no forecasts."""
        fit, variance = self._posterior.base.regression, self._request.variance
        data = {name: x for name, x in scenario.data.items() if name in variance}
        roots = np.full(len(rows), np.median(fit.root_weights))
        if scenario.base is not None:  # so that the rows are the fitted ones
            data = {name: x[fit.used] for name, x in variance.items()} | data
            roots = fit.root_weights[rows]
        columns, dummies = dict(rows_of(data, rows, formula).items()), None
        if fit.absorbed and scenario.dummies is not None:
            dummies = sparse.csc_array(scenario.dummies[:, rows] * roots)
            columns |= fit.absorbed.levels_at(dummies)
        located = scenario.dense(rows), roots**2, dummies, columns.get, None
        new = new_data(self._draws.model, self._request, *located)
        draws = self._predictive_draws.first(count)
        return np.hstack([*Predictive(draws, new, inverse=inverse).means()])
