"""The plot of one parameter's posterior."""

from typing import Any, Protocol

import numpy as np

from boxdiag.plots.canvas import ALERT, Canvas


class Density(Protocol):
    """A distribution on the line."""

    def conf_int(self, alpha: float = 0.05) -> tuple[float, float]: ...

    def density(self, values: Any) -> Any: ...


def draw_parameter(posterior: Density, name: str, null: float, canvas: Canvas) -> None:
    """Plot the density, against the value that least squares takes."""
    x = np.linspace(*posterior.conf_int(1e-4), 300)
    inside = np.linspace(*posterior.conf_int(), 200)
    canvas.density(x, posterior.density(x))
    canvas.band(inside, 0, posterior.density(inside), "95% interval")
    canvas.rule(null, "as fitted", ALERT)
    canvas.finish(f"What do the data say of {name}?", name, "posterior density")
