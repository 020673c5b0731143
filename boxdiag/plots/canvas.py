"""The few marks that our plots are made of, with users' names kept as text."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from boxdiag.wording import label

MAIN, ALERT, QUIET = "#1f5fa8", "#c0392b", "#777777"
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_MOST_POINTS = 5000  # beyond this, shading shows more than marks do
_CELLS = 120
_MOST_NAMES = 6
_WIDTH = 40  # characters, that fit side by side under a panel


class Canvas:
    """One pair of matplotlib axes."""

    def __init__(self, ax: Any) -> None:
        self._ax = ax
        self._keys: list[tuple[Any, str]] = []

    def finish(self, title: str, x: str, y: str, *, log_x: bool = False) -> None:
        """Add the question that the panel answers, the axes' names and the key."""
        ax = self._ax
        ax.set_title(textwrap.fill(title, 48), loc="left", fontsize=10, **_LITERAL)
        ax.set_xlabel(x, fontsize=9, **_LITERAL)
        ax.set_ylabel(textwrap.fill(y, 40), fontsize=9, **_LITERAL)
        ax.tick_params(labelsize=8)
        ax.spines[["top", "right"]].set_visible(False)
        if log_x:
            ax.set_xscale("log")
        if self._keys:
            marks, names = zip(*self._keys, strict=True)
            # Names go in afterwards, since a legend drops any that starts with "_".
            beside = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
            place = beside if len(marks) > 3 else {}
            key = ax.legend(
                marks, ["name"] * len(marks), fontsize=8, frameon=False, **place
            )
            for text, name in zip(key.get_texts(), names, strict=True):
                text.set(text=_wrapped(name), **_LITERAL)

    def points(self, x: ArrayLike, y: ArrayLike) -> None:
        """Mark each point, or shade by their number where there are very many."""
        x, y = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
        known = np.isfinite(x) & np.isfinite(y)
        if np.count_nonzero(known) <= _MOST_POINTS:
            self._ax.scatter(
                x, y, s=14 if len(x) < 500 else 4, color=MAIN, linewidths=0
            )
            return
        (across, x), (up, y) = _cells(x[known]), _cells(y[known])
        counts = np.bincount(up * _CELLS + across, minlength=_CELLS**2)
        shade = np.ma.log(counts.reshape(_CELLS, _CELLS))
        # The scale starts below zero so that a lone point shows.
        self._ax.pcolormesh(
            x, y, shade, cmap="Blues", vmin=-0.9 * shade.max() - 1, rasterized=True
        )
        self._ax.use_sticky_edges = False

    def name_points(self, x: ArrayLike, y: ArrayLike, names: Sequence[object]) -> None:
        """Pick out a few points by name, leaving out names that would overlap."""
        ax = self._ax
        taken: list[Any] = []
        ax.scatter(x, y, s=18, color=ALERT, linewidths=0, zorder=3)
        ax.autoscale_view()
        places = np.column_stack([x, y])
        shares = ax.transLimits.transform(places)
        for place, share, name in zip(places, shares, map(label, names), strict=True):
            room = 0.02 * len(name) + 0.02, 0.05
            if not any(np.all(abs(share - other) < room) for other in taken):
                taken.append(share)
                side = ("left", "center", "right")[np.digitize(share[0], [0.1, 0.9])]
                above = {"xytext": (0, 4), "textcoords": "offset points", "ha": side}
                ax.annotate(name, place, fontsize=8, **above, **_LITERAL)

    def curve(
        self,
        x: ArrayLike,
        y: ArrayLike,
        name: str = "",
        color: str | None = MAIN,
        **style: Any,
    ) -> None:
        self._key(self._ax.plot(x, y, color=color, **style)[0], name)

    def curves(
        self, x: ArrayLike, rows: Any, names: Sequence[object], **style: Any
    ) -> None:
        """One curve a row. The few that stray furthest from zero are named."""
        order = np.argsort(-np.abs(np.nan_to_num(rows)).max(axis=1), kind="stable")
        for i in order[:_MOST_NAMES]:
            self.curve(x, rows[i], str(names[i]), None, **style)
        self._ax.plot(x, rows[order[_MOST_NAMES:]].T, color=QUIET, lw=0.5, zorder=0)

    def band(
        self, x: ArrayLike, low: ArrayLike, high: ArrayLike, name: str = ""
    ) -> None:
        band = self._ax.fill_between(x, low, high, color=MAIN, alpha=0.18, linewidth=0)
        self._key(band, name)

    def stems(self, x: ArrayLike, y: ArrayLike) -> None:
        """A line from zero to each value, at whole numbers."""
        self._ax.vlines(x, 0, y, color=MAIN)
        self._ax.xaxis.get_major_locator().set_params(integer=True)
        self.points(x, y)

    def shade(self, start: float, stop: float, name: str) -> None:
        self._key(self._ax.axvspan(start, stop, color=ALERT, alpha=0.1, lw=0), name)

    def rule(self, x: float, name: str = "", color: str = QUIET) -> None:
        """A vertical line."""
        self._key(self._ax.axvline(x, color=color, linestyle="--", linewidth=1.2), name)

    def span(self, low: float, high: float) -> None:
        """Show this vertical range, whatever the marks cover."""
        self._ax.set_ylim(low - (high - low) / 20, high + (high - low) / 12)

    def across(self, low: float, high: float) -> None:
        """Show this horizontal range, whatever the marks cover."""
        self._ax.set_xlim(low, high + (high - low) / 30)

    def zero(self) -> None:
        self._ax.axhline(0, color=QUIET, linewidth=0.6, zorder=0)

    def density(
        self, x: ArrayLike, height: ArrayLike, name: str = "", **style: Any
    ) -> None:
        """A curve whose heights need no scale."""
        self.curve(x, height, name, **style)
        self._ax.set_yticks([])

    def histogram(self, values: Any, observed: float) -> bool:
        """Draw the bulk of some values, mark one, and say if it is off the scale."""
        low, high = np.quantile(values, [0.002, 0.99])
        shown = np.clip(observed, low - (high - low), high + (high - low))
        ends = np.clip([min(low, shown), max(high, shown)], values.min(), values.max())
        self._ax.hist(
            values, 40, range=ends, color=MAIN, alpha=0.5, histtype="stepfilled"
        )
        self._ax.set_yticks([])
        self.rule(shown, color=ALERT)
        return bool(shown != observed)

    def contours(self, x: ArrayLike, y: ArrayLike, shares: ArrayLike) -> None:
        """The edges of the regions that hold 50%, 80% and 95%."""
        lines = self._ax.contour(
            x, y, shares, [0.5, 0.8, 0.95], colors=MAIN, linewidths=1
        )
        self._ax.clabel(lines, fmt="{:.0%}".format, fontsize=7)
        self._ax.use_sticky_edges = False

    def intervals(
        self, middles: ArrayLike, ends: ArrayLike, names: Sequence[str]
    ) -> None:
        """One named horizontal interval under another."""
        places = -np.arange(len(names))
        self._ax.hlines(places, *np.transpose(ends), color=MAIN)
        self._ax.scatter(middles, places, s=20, color=MAIN)
        self._name_rows(names)

    def dots(self, values: Any, rows: Sequence[str], names: Sequence[object]) -> None:
        """A line of marks for each row. The columns that stray furthest are named."""
        places = -np.arange(len(rows))
        order = np.argsort(-np.abs(np.nan_to_num(values)).max(axis=0), kind="stable")
        for j, offset in zip(order, np.linspace(0.2, -0.2, _MOST_NAMES), strict=False):
            self.curve(
                values[:, j], places + offset, str(names[j]), None, ls="", marker="o"
            )
        self._ax.plot(
            values[:, order[_MOST_NAMES:]], places, ".", color=QUIET, zorder=0
        )
        self._name_rows(rows)

    def name_columns(self, names: Sequence[str]) -> None:
        """Name the places 0, 1 and so on, along the bottom."""
        slant = {"rotation": 60, "ha": "right"} if sum(map(len, names)) > _WIDTH else {}
        self._ax.set_xticks(range(len(names)), names, **slant, **_LITERAL)

    def _name_rows(self, names: Sequence[str]) -> None:
        self._ax.set_yticks(-np.arange(len(names)), [*map(_wrapped, names)], **_LITERAL)
        self._ax.set_ylim(0.5 - len(names), 0.5)

    def _key(self, mark: Any, name: str) -> None:
        if name:
            self._keys.append((mark, name))


def _wrapped(name: str) -> str:
    return textwrap.fill(name, 24, break_on_hyphens=False)


def _cells(values: Any) -> tuple[Any, Any]:
    """Each value's cell, and the cells' edges."""
    low, width = values.min(), np.ptp(values) or 1.0
    cells = np.minimum((values - low) / width * _CELLS, _CELLS - 1).astype(int)
    return cells, low + width * np.linspace(0, 1, _CELLS + 1)
