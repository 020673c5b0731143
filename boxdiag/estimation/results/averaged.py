"""The results of allowing for serial correlation or for a power."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import stats

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.box_cox import Powers
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.quadrature import Parameter
from boxdiag.core.covariance.links import Links
from boxdiag.core.validation import grid_of
from boxdiag.estimation.exact.grid.averaging import Family, integrate
from boxdiag.estimation.exact.grid.power import Transformation
from boxdiag.estimation.exact.grid.serial import Autoregression
from boxdiag.estimation.model.compose import Request, compose
from boxdiag.estimation.model.correlations.ar1 import Serial, series_of
from boxdiag.estimation.model.transform import Power
from boxdiag.estimation.posterior.draws import Joint
from boxdiag.estimation.results import cautions, faults
from boxdiag.estimation.results.posterior import RobustPosterior
from boxdiag.estimation.results.prediction import RowReader
from boxdiag.plots.canvas import ALERT, Canvas
from boxdiag.plots.figure import Panel
from boxdiag.plots.parameter import draw_parameter
from boxdiag.tables.cells import chance, estimate_rows
from boxdiag.tables.summary import Summary
from boxdiag.tables.sweep import Sweep
from boxdiag.wording import Note


@dataclass(frozen=True, eq=False, repr=False)
class DiscrepancySensitivity(Sweep):
    """The result of ``robust_posterior(against=...).sensitivity()``.

    Attributes
    ----------
    params, bse : pandas.DataFrame
        Posterior means and SDs; a column for each value of phi or lambda.
    likelihood : pandas.Series
        Of each value, over the largest of them.
    """

    likelihood: pd.Series
    _notes: list[Note | str]

    def summary(self) -> Summary:
        name = self.params.columns.name
        notes = [
            Note(
                self._largest_move(f"these values of {name}"), "plot() shows the moves."
            ),
            "Posterior means, with SDs beneath. The likelihood is over its largest "
            "value here.",
            *self._notes,
        ]
        headline = {f"Likeliest {name} here": f"{self.likelihood.idxmax():.4g}"}
        blocks = self._blocks({}, {"likelihood": [*map(chance, self.likelihood)]})
        return self._summary(f"Sensitivity to {name.title()}", headline, blocks, notes)


@dataclass(frozen=True, eq=False, repr=False)
class AveragedPosterior(RobustPosterior):
    """The result of ``against="ar1"`` or ``"boxcox"`` alone; see `RobustPosterior`.

    A coefficient's SD may be infinite; `conf_int` still holds.

    Attributes
    ----------
    discrepancy : Parameter
        The posterior of phi or lambda, with its `mean`, `sd` and `conf_int()`.
    """

    discrepancy: Parameter
    _family: Family
    _title: str
    _notes: list[Note | str]
    _most_panels: ClassVar[int] = 2

    def sensitivity(
        self, values: Iterable[float] | None = None
    ) -> DiscrepancySensitivity:
        """The estimates and the likelihood at each of several values.

        Parameters
        ----------
        values : iterable of float, optional
            Of phi or lambda. By default that of least squares, and five that span the
            posterior.

        Returns
        -------
        DiscrepancySensitivity

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.ols("cycles ~ x1 + x2 + x3", bd.datasets.load("wool")).fit()
        >>> table = res.robust_posterior(against="boxcox").sensitivity([0, 1])
        >>> table.params.loc["x1"].round().tolist()
        [469.0, 660.0]
        """
        family, own = self._family, self.discrepancy
        if values is None:
            places = 1 - int(np.floor(np.log10(own.sd)))
            spread = map(own.quantile, (0.025, 0.25, 0.5, 0.75, 0.975))
            values = [
                family.null,
                *(np.trunc(x * 10**places) / 10**places for x in spread),
            ]
        index = pd.Index(grid_of("values", values, family.valid), name=family.name)
        scale, columns = family.scale, []
        for conditional in map(family.at, index):
            mean, sd = conditional.moments(scale.fit.loadings)
            columns.append(
                (conditional.log_weight, scale.places(mean), scale.widths(sd))
            )
        logs, params, bse = zip(*columns, strict=True)
        return DiscrepancySensitivity(
            _about=self._about,
            method=scale.fit.method,
            params=pd.concat(params, axis=1, keys=index),
            bse=pd.concat(bse, axis=1, keys=index),
            likelihood=pd.Series(np.exp(np.subtract(logs, max(logs))), index),
            _notes=self._notes,
        )

    def summary(self) -> Summary:
        family, own = self._family, self.discrepancy
        lower, upper = own.conf_int()
        values = {"mean": own.mean, "sd": own.sd, "[0.025": lower, "0.975]": upper}
        beside, moves = self._beside()
        place = "inside" if lower <= family.null <= upper else "outside"
        notes = [
            f"Least squares takes {family.name} to be {family.null:g}, which is "
            f"{place} its 95% interval.",
            Note(moves, f".sensitivity() gives the estimates at each {family.name}."),
            *self._difference_notes(),
            *self._notes,
            *cautions.scale_notes(self._base),
        ]
        headline = {"Allowing for": self._title}
        bodies = [beside, [*estimate_rows(pd.DataFrame(values, [family.name]))]]
        return self._summary("Robust Posterior", headline, bodies, notes)

    @property
    def _infinite_note(self) -> str:
        finding = (
            "An SD is inf because a series' own level is lost if phi is 1, however "
            "unlikely that is. Its interval holds."
        )
        return super()._infinite_note and finding

    @cached_property
    def _joint(self) -> Joint:
        model, posterior = compose(self._base, self._request)[0], self._posterior
        own = model.find(Power) or model.find(Serial)
        assert own
        x = own.standard(posterior.members.values[self._family.name])
        return Joint.of_members(model, posterior.members, posterior.estimates, x)

    @property
    def _lost(self) -> Array:
        return self._family.lost(self.discrepancy)

    def _panels(self) -> dict[str, Panel]:
        family, before = self._family, self._base.mixture.mean
        moves = ((self.params - before) / self.bse).abs().reset_index(drop=True)
        panels: dict[str, Panel] = {
            family.name: partial(
                draw_parameter, self.discrepancy, family.name, family.null
            )
        }
        for j in moves.dropna().sort_values(ascending=False).index:
            name = str(self.params.index[j])
            if name in panels:
                name += " (coefficient)"
            panels[name] = partial(self._contours, j)
        return panels | {
            name: panel
            for name, panel in super()._panels().items()
            if name not in panels
        }

    def _contours(self, j: int, canvas: Canvas) -> None:
        """Box's Fig. 3, for the jth coefficient."""
        family, df = self._family, self._base.sigma.df
        x = np.linspace(*self.discrepancy.conf_int(0.002), 80)
        table = self.sensitivity([*x, family.null])
        means, scales = table.params.iloc[j], table.bse.iloc[j] * np.sqrt(1 - 2 / df)
        low, high = self.conf_int(0.002).iloc[j]
        y = np.linspace(low, high, 120)
        density = stats.t.pdf(y[:, None], df, means[x], scales[x])
        density = (density * self.discrepancy.density(x)).ravel()
        order, shares = np.argsort(-density), np.empty(len(density))
        shares[order] = np.cumsum(density[order]) / density.sum()
        canvas.contours(x, y, shares.reshape(len(y), len(x)))
        ends = stats.t.interval(0.95, df, means[family.null], scales[family.null])
        canvas.curve(
            [family.null] * 2, ends, "95% interval as fitted", ALERT, marker="_"
        )
        name = str(self.params.index[j])
        canvas.finish(f"How does {name} move with {family.name}?", family.name, name)


def average(base: Conjugate, request: Request, rows: RowReader) -> AveragedPosterior:
    """Find the one parameter's posterior, and average the coefficients over it."""
    (fault,), regression = request.chances, base.regression
    family: Family
    if fault == "ar1":
        neighbours = series_of(regression, request.order_by, request.groups)
        links = Links.in_series(neighbours, np.ones(base.nobs))
        columns = np.column_stack([base.basis, base.resid])
        family = Autoregression(base, links, columns, base.prior_resid)
        notes = faults.serial_notes(neighbours)
        title = "serial correlation"
    else:
        powers = Powers(regression, request.shift)
        family = Transformation(base, powers)
        notes = faults.power_notes(powers, regression.response_name)
        title = "a power of y"
    posterior = integrate(family)
    parameter = posterior.parameters[family.name]
    size = parameter.quantile(0.5), *parameter.conf_int()
    if fault == "ar1" and size[-1] > cautions.MOST_PHI:
        notes.insert(0, cautions.near_random_walk())
    finding = faults.Finding(1.0, faults.place(fault, request, posterior), *size)
    return AveragedPosterior.of(
        posterior,
        bse=posterior.estimates.bse.mask(family.lost(parameter).any(axis=1), np.inf),
        diagnosis=faults.diagnosis({fault: finding}),
        fits=(),
        discrepancy=parameter,
        _family=family,
        _title=title,
        _notes=notes,
        _request=request,
        _rows=rows,
        _seed=0,
    )
