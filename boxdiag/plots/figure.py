"""The layout of panels in a matplotlib figure."""

import importlib
import io
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from boxdiag.plots.canvas import LITERAL, Canvas
from boxdiag.wording import listing

Panel = Callable[[Canvas], None]


def matplotlib(module: str) -> Any:
    """Import a part of matplotlib, or say how to get it."""
    try:
        return importlib.import_module(f"matplotlib.{module}")
    except ImportError as error:
        raise ImportError(
            'Plots need matplotlib. Run "pip install matplotlib", or install boxdiag '
            'with its extra, "boxdiag[plot]".'
        ) from error


def choose(panels: Mapping[str, Panel], name: object) -> Panel:
    """Return the named panel, or raise an error that lists the names."""
    if str(name) not in panels:
        listed = listing([*map(repr, panels)], 30)
        raise ValueError(f"Unknown panel {name!r}. The panels are {listed}.")
    return panels[str(name)]


def draw(panels: Sequence[Panel], ax: Any, heading: str = "", key: str = "") -> Any:
    """Draw the first panel on `ax`, or all of them in a new pyplot figure."""
    if ax is not None:
        panels[0](Canvas(ax))
        return ax.figure
    columns = min(len(panels), 2 if len(panels) == 4 else 3)
    rows = math.ceil(len(panels) / columns)
    sizes = {1: (6, 3.8), 2: (4.6, 3.4), 3: (3.8, 2.8) if key else (3.2, 2.3)}
    width, height = sizes[columns]
    size = width * columns, height * rows + 0.6 * bool(key)
    figure = matplotlib("pyplot").figure(figsize=size, layout="constrained")
    for i, panel in enumerate(panels, 1):
        panel(Canvas(figure.add_subplot(rows, columns, i)))
    left = {"x": 0.01, "ha": "left", **LITERAL}
    if heading:
        figure.suptitle(textwrap.fill(heading, int(11 * size[0])), fontsize=11, **left)
    if key:
        figure.supxlabel(textwrap.fill(key, int(15 * size[0])), fontsize=8.5, **left)
    return figure


def as_png(panel: Panel) -> bytes:
    """Draw without pyplot, so that no window opens and no figure is left behind."""
    figure, file = matplotlib("figure").Figure(figsize=(4.2, 3.1)), io.BytesIO()
    canvas = Canvas(figure.add_axes((0.15, 0.16, 0.82, 0.71)))
    panel(canvas)
    # Fitting the margins doubles the time, so it is only for marks that need it.
    margins = "tight" if canvas.is_crowded else None
    figure.savefig(file, format="png", dpi=140, bbox_inches=margins)
    return file.getvalue()
