"""The check for a power transformation of the response (Box's 4.6 and 4.7)."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.conjugate.box_cox import Powers
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.quadrature import Parameter
from boxdiag.core.linalg.regression import LARGEST_LOG, Regression
from boxdiag.core.reference.large_sample import Sums, moments
from boxdiag.core.reference.sphere import Simulation
from boxdiag.criticism import scale
from boxdiag.criticism.advice import FEWEST_ROBUST_DF
from boxdiag.criticism.bounds import Bounds
from boxdiag.criticism.check import Check, Explain, ScoreTest
from boxdiag.criticism.layout import Layout
from boxdiag.criticism.references import make_one
from boxdiag.criticism.scale import CONVENIENT, convenient
from boxdiag.plots.canvas import QUIET, Canvas
from boxdiag.plots.figure import Panel
from boxdiag.plots.parameter import draw_parameter
from boxdiag.tables.cells import chance, estimate_rows, figure
from boxdiag.tables.summary import Summary
from boxdiag.tables.verdict import LEVEL
from boxdiag.wording import Note


@dataclass(frozen=True, eq=False, repr=False)
class BoxCoxTest(ScoreTest):
    """The result of ``score_test("boxcox")``.

    Attributes
    ----------
    statistic : float
        The constructed variable's t; negative when a lower power is wanted.
    lmbda, lmbda_sd : float
        The posterior mode and SD of the power. If the response is a logarithm, such as
        ``np.log(wage)``, this is a power of ``wage``, and the test is of the power 0.
    convenient_power : float
        The nearest of -2, -1, -0.5, 0, 0.5, 1 and 2 to `lmbda`.
    shift : float
        What was added to the response. With a shift, the powers are of the response as
        it was fitted, even if that is a logarithm.
    """

    lmbda: float
    lmbda_sd: float
    convenient_power: float
    shift: float
    _posterior: Parameter
    _variable: "_ConstructedVariable"
    _decided: Note | None  # by a row or two, if the power is

    def conf_int(self, alpha: float = 0.05) -> tuple[float, float]:
        """The equal-tailed 1 - `alpha` posterior interval for the power."""
        return self._posterior.conf_int(alpha)

    def summary_frame(self) -> pd.DataFrame:
        lower, upper = self.conf_int()
        test = {"score": self.score, "statistic": self.statistic, "pvalue": self.pvalue}
        power = {
            "lmbda": self.lmbda,
            "sd": self.lmbda_sd,
            "lower": lower,
            "upper": upper,
        }
        return pd.DataFrame(test | power, index=["boxcox"])

    def summary(self) -> Summary:
        headline = {
            "Score": figure(self.score),
            "t-statistic": figure(self.statistic),
            "P-value": chance(self.pvalue, self._is_bound),
            "Alternative": self.alternative,
            "Convenient power": f"{self.convenient_power:g}",
        }
        body = self.summary_frame()[["lmbda", "sd", "lower", "upper"]]
        body.index, body.columns = ["lambda"], ["mode", "sd", "[0.025", "0.975]"]
        first = self._verdict("the scale of the response")
        if self.pvalue <= LEVEL:
            first = first.then(Bounds(self._variable.regression).note)
        notes = [first.then(self._advice()), *self._variable.powers.notes()]
        if self.pvalue <= LEVEL and self._variable.may_be_a_logarithm:
            notes.append(
                Note(
                    "If the response is already a logarithm, these powers mean "
                    "nothing.",
                    "Write it as np.log(...) in the formula, or give it a name like "
                    "log_y.",
                )
            )
        return self._summary(
            "Score Test for a Transformation", headline, [[*estimate_rows(body)]], notes
        )

    def _panels(self) -> dict[str, Panel]:
        power = partial(
            draw_parameter, self._posterior, "lambda", self._variable.powers.null
        )
        return {"constructed": self._variable.draw, "lambda": power}

    def _advice(self) -> Note:
        powers, power = self._variable.powers, self.convenient_power
        if self.pvalue > LEVEL:
            keep = "Keep the logarithm. " if powers.logarithm else ""
            return Note("", f"{keep}predictive_check() looks in other directions.")
        if self._decided:
            return self._decided
        nearest = f"The nearest convenient power is {power:g}, {CONVENIENT[power]}"
        refit, refit_other = "Refit on that scale", "Refit with that power"
        if of := powers.variable:
            plain = {0.0: f"Refit the logarithm of {of}", 1.0: f"Refit {of} itself"}
            refit = plain.get(power, f"Refit {of} to the power {power:g}")
            refit_other = f"Refit {of} to that power"
        lower, upper = self.conf_int()
        if power != powers.null and lower <= power <= upper:
            return Note(
                f"{nearest}.",
                f"{refit}, and check the new fit. plot() shows whether all "
                "the rows ask for it.",
            )
        if self._variable.regression.df_resid >= FEWEST_ROBUST_DF:
            shift = f", shift={self.shift:.15g}" if self.shift else ""
            refit_other += f', or use robust_posterior(against="boxcox"{shift})'
        return Note(
            f"{nearest}, but the data want a power near {self.lmbda:.3g}.",
            f"{refit_other}.",
        )


class _ConstructedVariable:
    """Box's z = y (1 - log(y / geometric mean)), for any direction of residuals.

    That is minus the slope of the family at the power 1. At the power 0, for a response
    that is log y, it is -log(y / geometric mean)^2 / 2.
    """

    def __init__(self, regression: Regression, shift: float) -> None:
        regression.require_df(2, "The transformation check")
        self.regression = regression
        self.powers = powers = Powers(regression, shift)
        if powers.logarithm:
            self.response = powers.logs - powers.logs.mean()
            self.radius = regression.radius / powers.slope
        else:
            response = regression.response + powers.shift
            unit = np.exp(np.log(response).mean())
            self.response, self.radius = response / unit, regression.radius / unit

    @property
    def may_be_a_logarithm(self) -> bool:
        """Whether it is not known to be one, but is as small and finely divided."""
        y = self.regression.response
        if self.regression.logarithm or self.powers.variable:
            return False
        return bool(np.abs(y).max() < LARGEST_LOG and np.any(y.round(3) != y))

    def _logs(self, response: Array) -> Array:
        if self.powers.logarithm:
            return response
        return np.log(np.abs(response) + TINY)  # a simulated one can be negative

    def _z(self, response: Array, logs: Array) -> Array:
        if self.powers.logarithm:
            return -(logs**2) / 2
        # The constant absorbs the 1, and the rest is then small where y is near 1.
        return response - 1 - response * logs

    def residuals(self, directions: Array) -> Array:
        fit = self.regression
        spread = self.radius / fit.root_weights
        y = directions - fit.direction
        y *= spread
        y += self.response
        logs = self._logs(y)
        logs -= logs.mean(axis=1, keepdims=True)
        return fit.residuals_of(self._z(y, logs) * fit.root_weights)

    def t(self, directions: Array) -> Array:
        z = self.residuals(directions)
        along = np.vecdot(z, directions)
        z -= along[:, None] * directions
        across = np.maximum(np.sqrt(np.vecdot(z, z)), 1e-16 * np.abs(along) + TINY)
        return along / across * np.sqrt(self.regression.df_resid - 1)

    def sums(self) -> Sums:
        """The t, from z's sums with the residuals and with itself."""
        fit, spread = self.regression, self.radius / self.regression.root_weights
        fitted = self.response - fit.direction * spread

        def z_and_log(rows: Array | slice, u: Array) -> tuple[Array, Array]:
            y = fitted[rows] + u * spread[rows]
            logs = self._logs(y)
            return self._z(y, logs) * fit.root_weights[rows], logs

        mean, slope, _ = moments(fit, lambda rows, u: z_and_log(rows, u)[0])
        kept = fit.residuals_of(mean)
        overall = slope @ (1 - fit.leverage) / fit.df_resid

        def along(rows: Array | slice, u: Array) -> Array:
            z, logs = z_and_log(rows, u)  # the logs' sum moves the geometric mean
            return z * u + logs * (self.radius / fit.nobs)

        def noise(rows: Array | slice, u: Array) -> Array:
            return z_and_log(rows, u)[0] - mean[rows] - overall * u

        def across(rows: Array | slice, u: Array) -> Array:
            own = noise(rows, u)
            return (kept[rows] + own) ** 2 - fit.leverage[rows] * own**2

        df = fit.df_resid - 1
        return Sums(
            [along, across],
            lambda a, b: a * np.sqrt(df / np.maximum(b, TINY)),
            noise,
        )

    def check(self, explain: Explain | None, alternative: str = "two-sided") -> Check:
        # The t table will not do: this t's variance tends to 3 as the signal fades.
        return Check(self.t, explain, alternative, self.sums)

    def draw(self, canvas: Canvas) -> None:
        """Box's Fig. 2: a slope calls for another power, unless a few rows make it."""
        fit = self.regression
        x, y = self.residuals(fit.direction[None])[0], fit.resid_in_sds
        x /= np.sqrt(np.mean(x**2)) or 1
        canvas.zero()
        canvas.points(x, y)
        ends = np.array([x.min(), x.max()])
        canvas.curve(ends, ends * np.mean(x * y), color=QUIET)
        most = np.argsort(-np.abs(x * y))[:3]
        canvas.name_points(x[most], y[most], fit.labels[most])
        canvas.finish(
            "Do all the rows ask for another power, or a few?",
            "constructed variable's residual, in its SDs",
            "residual, in SDs",
        )

    def score(self) -> float:
        fit = self.regression
        along = self.residuals(fit.direction[None])[0] @ fit.direction
        return float(fit.df_resid * along / self.radius)


def check(layout: Layout) -> Check:
    """The transformation row of a predictive check."""
    variable = _ConstructedVariable(layout.regression, 0.0)
    return variable.check(partial(scale.explain, layout, variable.powers))


def score_test(
    fit: Conjugate, alternative: str, simulation: Simulation, shift: float = 0.0
) -> BoxCoxTest:
    """Test the fitted power against its neighbours, and estimate the power."""
    regression = fit.regression
    variable = _ConstructedVariable(regression, shift)
    own = variable.check(None, alternative)
    pvalue, is_bound, method = make_one(regression, own, simulation)
    posterior = variable.powers.posterior()
    return BoxCoxTest(
        _about=regression.about,
        method=method,
        score=variable.score(),
        statistic=float(variable.t(regression.direction[None])[0]),
        pvalue=pvalue,
        alternative=alternative,
        _is_bound=is_bound,
        lmbda=posterior.peak,
        lmbda_sd=posterior.sd,
        convenient_power=convenient(posterior.peak),
        shift=variable.powers.shift,
        _posterior=posterior,
        _variable=variable,
        _decided=scale.deciding_rows(regression, variable.powers, posterior.peak)
        if pvalue <= LEVEL
        else None,
    )
