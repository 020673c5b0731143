"""The methods ``marginal_effects`` and ``marginal_means``, for fits and posteriors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.retransformation import Inverse
from boxdiag.core.validation import one_of
from boxdiag.marginal.drawn import Drawn, WithDrawnEffects
from boxdiag.marginal.estimates import Estimates, Linearised
from boxdiag.marginal.formula import Formula
from boxdiag.marginal.linear_mean import LinearMean
from boxdiag.marginal.plan import Plan, curve_values, plan_effects, plan_means
from boxdiag.marginal.results import MarginalEffects, MarginalMeans
from boxdiag.tables.comparison import Allowances
from boxdiag.wording import About, Note

SCALES = "fitted", "response"


class Subject(NamedTuple):
    """What the marginal methods need from a fit or a posterior.

    Attributes
    ----------
    draw : callable or None
        If the mean is not linear: a `MeanDraws`, once it is given the formula and the
        inverse.
    meaning : str
        What the response is, if it is not the recorded one.
    coordinates : callable or None
        If absorbed effects have to be drawn; see `WithDrawnEffects`.
    """

    linear: LinearMean
    about: About
    allowances: Allowances
    draw: Callable[..., Any] | None = None
    meaning: str = ""
    coordinates: Callable[[], Array] | None = None


class MarginalMethods:
    """Effects and means that keep their meaning, whatever the form of the model."""

    def _formula(self) -> Formula:
        raise NotImplementedError

    def _marginal_subject(self, regression: Regression) -> Subject:
        raise NotImplementedError

    def marginal_effects(
        self,
        variable: str,
        *,
        by: Any = None,
        at: dict[str, Any] | None = None,
        weights: str = "observed",
        scale: str = "fitted",
    ) -> MarginalEffects:
        """The average marginal effect of a numeric variable, or of a factor's levels.

        That is the average slope, or each level's difference from the reference level.
        It includes every term that the variable enters, such as interactions, splines
        and logarithms. A variable that is only 0 or 1 gets the difference.

        Parameters
        ----------
        variable : str
            A column of the data that the formula uses. Or a term such as
            ``"np.log(x)"``, for the slope per unit of that logarithm: with a logged
            response, the average elasticity.
        by : str, array_like or list of these, optional
            Average separately over the rows of each group.
        at : dict, optional
            Set some variables to a value in all the rows, or to each of several.
        weights : {"observed", "equal"}
            Average over the fitted rows, each once. Or, as emmeans does, over all
            combinations of the factors' levels, with numeric variables at their means.
        scale : {"fitted", "response"}
            "response" undoes a logarithm, a logit or a power in the formula.

        Returns
        -------
        MarginalEffects
            With `params`, `bse`, `conf_int()` and `pvalues`.

        Notes
        -----
        With m the model's mean and z the other variables, these are::

            mean(dm(x_i, z_i) / dx)    or    mean(m(level, z_i) - m(reference, z_i))

        A fit uses its own covariance, and the rows count as fixed. On the response's
        scale, m is Duan's smearing estimate, for the inverse transformation g and the
        residuals e. It assumes that all rows' errors have one distribution, of any
        shape::

            m(x) = mean(g(x'b + e_j))

        Examples
        --------
        >>> import numpy as np
        >>> import boxdiag as bd
        >>> res = bd.ols("np.log(ozone) ~ temp * wind", bd.datasets.load("ozone")).fit()
        >>> res.marginal_effects("temp", scale="response").params.round(1).item()
        2.8
        """
        plan = plan_effects(self._formula(), variable, by, at, weights)
        estimates, fields = _estimate(self, plan, scale)
        found = estimates.combine(plan.combinations)
        if not (found.sd != 0).any():
            raise ValueError(
                f"The formula's mean does not change with {variable} at these values. "
                "Compare marginal_means() at two that are further apart, with at=."
            )
        return MarginalEffects.of(found, plan.keys, **fields)

    def marginal_means(
        self,
        variable: str,
        *,
        by: Any = None,
        at: dict[str, Any] | None = None,
        weights: str = "observed",
        scale: str = "fitted",
    ) -> MarginalMeans:
        """The adjusted mean at each level of a factor, or at values of a variable.

        Parameters
        ----------
        variable : str
            A numeric variable with over ten values is set to its 10%, 25%, 50%, 75% and
            90% quantiles, unless `at` gives others. The plot fills in the curve
            between those quantiles.
        by, at, weights, scale
            As in `marginal_effects`.

        Returns
        -------
        MarginalMeans
            With `params`, `bse`, `conf_int()` and `pairwise()`.

        Notes
        -----
        With m the model's mean and z the other variables, that at a value x is::

            mean(m(x, z_i))

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.ols("time ~ C(poison) * treat", bd.datasets.load("poisons")).fit()
        >>> res.marginal_means("poison").params.round(2).to_dict()
        {1: 0.62, 2: 0.54, 3: 0.28}
        """
        plan = plan_means(formula := self._formula(), variable, by, at, weights)
        estimates, fields = _estimate(self, plan, scale)
        is_numeric = formula.frame[variable].dtype.kind in "iuf"
        is_numeric, finer = is_numeric and not formula.is_factor(variable), None
        if is_numeric and variable not in (at := dict(at or {})):
            at[variable] = curve_values(formula, variable)
            options = {"by": by, "at": at, "weights": weights, "scale": scale}
            finer = partial(self.marginal_means, variable, **options)
        return MarginalMeans.of(
            estimates.combine(plan.combinations),
            plan.keys,
            **fields,
            _estimates=estimates,
            _is_numeric=is_numeric,
            _finer=finer,
        )


def read_scale(scale: Any, formula: Callable[[], Formula]) -> Inverse | None:
    """Return the inverse transformation, if there is one and it is asked for."""
    if one_of("scale", scale, SCALES) == "fitted":
        return None
    inverse = formula().inverse()
    return inverse if inverse.steps else None


def _estimate(
    owner: MarginalMethods, plan: Plan, scale: Any
) -> tuple[Estimates, dict[str, Any]]:
    """Estimate the averages, and give the fields that both results have."""
    formula = plan.population.formula
    subject = owner._marginal_subject(formula.regression)
    about = subject.about
    inverse = read_scale(scale, lambda: formula)
    notes = [Note(subject.meaning)]
    if subject.draw:
        draw = partial(subject.draw, formula, inverse)
        estimates: Estimates = Drawn.of(subject.linear, plan.averages(), draw)
        method = "posterior draws"
    else:
        model = subject.linear
        if inverse and subject.coordinates:  # the delta method needs the right centre
            model = replace(model, coordinates=subject.coordinates().mean(axis=0))
        estimates = linear = Linearised.of(model, plan.averages(), inverse)
        if subject.coordinates:
            estimates = WithDrawnEffects(linear, subject.coordinates)
        method = "smearing" if inverse else "linear contrast"
    if inverse:
        notes.append(_retransformation_note(inverse, about, bool(subject.draw)))
        about = replace(about, subject=about.subject | {"Dep. Variable": inverse.name})
    elif scale == "response":
        notes.append(Note("The formula does not transform the response."))
    return estimates, {
        "_about": replace(about, notes=(*notes, *about.notes)),
        "method": method,
        "variable": plan.variable,
        "_averaged": "observations" if plan.population.is_observed else "balanced grid",
        "_allowances": subject.allowances._replace(meanings=()),
    }


def _retransformation_note(inverse: Inverse, about: About, is_drawn: bool) -> Note:
    fitted = about.subject["Dep. Variable"]
    errors = "the model's errors"
    if not is_drawn:
        errors = (
            "the residuals (smearing), which assumes that all the errors have the same "
            "distribution"
        )
    return Note(
        f"The model was fitted to {fitted}. The mean of {inverse.name} is found by "
        f"back-transforming and averaging over {errors}."
    )
