"""Panels laid out in a figure."""

import importlib
import io
import math
from collections.abc import Callable, Sequence
from typing import Any

from boxdiag.plots.canvas import Canvas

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


def draw(panels: Sequence[Panel], ax: Any) -> Any:
    """Draw the first panel on `ax`, or all of them in a new pyplot figure."""
    if ax is None:
        return _lay_out(matplotlib("pyplot").figure, panels)
    panels[0](Canvas(ax))
    return ax.figure


def as_png(panels: Sequence[Panel]) -> bytes:
    """Draw without pyplot, so that no window opens and no figure is left behind."""
    file = io.BytesIO()
    _lay_out(matplotlib("figure").Figure, panels).savefig(file, format="png", dpi=130)
    return file.getvalue()


def _lay_out(new_figure: Callable[..., Any], panels: Sequence[Panel]) -> Any:
    columns = min(len(panels), 2 if len(panels) == 4 else 3)
    rows = math.ceil(len(panels) / columns)
    width, height = [(6, 3.8), (4.6, 3.4), (3.2, 2.3)][columns - 1]
    figure = new_figure(figsize=(width * columns, height * rows), layout="constrained")
    for i, panel in enumerate(panels, 1):
        panel(Canvas(figure.add_subplot(rows, columns, i)))
    return figure
