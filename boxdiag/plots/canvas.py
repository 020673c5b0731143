"""The few marks that our plots are made of, with users' names kept as text."""

import importlib
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from boxdiag.wording import label

MAIN, ALERT, QUIET = "#1f5fa8", "#c0392b", "#777777"
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_ENVELOPE: dict[str, Any] = {"color": "#5b9be0", "alpha": 0.35, "lw": 0, "zorder": 1.5}
_MOST_POINTS = 5000  # beyond this, shading shows more than marks do
_CELLS = 120
_MOST_NAMES = 6
_TITLE = 46  # characters in a line
_WIDTH = 40  # characters, that fit side by side under a panel


class Canvas:
    """One pair of matplotlib axes. It `is_crowded` if words stand far outside them."""

    def __init__(self, ax: Any) -> None:
        self._ax = ax
        self._keys: list[tuple[Any, str]] = []
        self.is_crowded = self._has_dates = False

    def finish(self, title: str, x: str, y: str, *, log_x: bool = False) -> None:
        """Add the question that the panel answers, the axes' names and the key."""
        ax = self._ax
        self.is_crowded |= len(title) > 2 * _TITLE or len(self._keys) > 3
        ax.set_title(textwrap.fill(title, _TITLE), loc="left", fontsize=10, **LITERAL)
        ax.set_xlabel(x, fontsize=9, **LITERAL)
        ax.set_ylabel(textwrap.fill(y, 40), fontsize=9, **LITERAL)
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
                text.set(text=_wrapped(name), **LITERAL)

    def points(self, x: ArrayLike, y: ArrayLike, color: str = MAIN) -> None:
        """Mark each point, or shade by their number where there are very many."""
        x, y = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
        known = np.isfinite(x) & np.isfinite(y)
        if np.count_nonzero(known) <= _MOST_POINTS:
            self._ax.scatter(
                x, y, s=14 if len(x) < 500 else 4, color=color, linewidths=0
            )
            return
        (across, x), (up, y) = _cells(x[known]), _cells(y[known])
        counts = np.bincount(up * _CELLS + across, minlength=_CELLS**2)
        shade = np.ma.log(counts.reshape(_CELLS, _CELLS))
        # The scale starts below zero so that a lone point shows.
        colours = {"cmap": "Blues", "vmin": -0.9 * shade.max() - 1}
        if color == QUIET:  # and here it stops short of black, so that lines show
            colours |= {
                "cmap": "Greys",
                "vmax": 2.5 * shade.max() + 1,
                "vmin": -1.5 * shade.max() - 1,
            }
        self._ax.pcolormesh(x, y, shade, **colours, rasterized=True, zorder=0)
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
            room = 0.025 * len(name) + 0.02, 0.07
            if not any(np.all(abs(share - other) < room) for other in taken):
                taken.append(share)
                side = ("left", "center", "right")[np.digitize(share[0], [0.1, 0.9])]
                above = {"xytext": (0, 4), "textcoords": "offset points", "ha": side}
                ax.annotate(name, place, fontsize=8, **above, **LITERAL)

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

    def envelope(
        self, x: Any, curve: Any, low: Any, high: Any, is_outside: Any
    ) -> None:
        """A line in its band, in red where it is outside."""
        self._ax.fill_between(x, low, high, **_ENVELOPE)
        self._ax.plot(x, curve, color=MAIN, lw=1.4, zorder=2.5)
        is_red = np.convolve(is_outside, [1, 1, 1])[1:-1] > 0
        self._ax.plot(x, np.where(is_red, curve, np.nan), color=ALERT, lw=2, zorder=2.6)

    def steps(self, x: Any, values: Any, low: Any, high: Any, is_outside: Any) -> None:
        """The same at whole numbers that are not joined."""
        self._ax.bar(x, high - low, 0.8, low, **_ENVELOPE)
        colours = np.where(is_outside, ALERT, MAIN)
        self._ax.hlines(values, x - 0.4, x + 0.4, colours, lw=2, zorder=2.5)
        self._ax.xaxis.get_major_locator().set_params(integer=True)
        self._ax.use_sticky_edges = False

    def dates(self, times: Any) -> Any:
        """Make the horizontal axis one of dates, and return their places on it."""
        self._has_dates = True
        dates = importlib.import_module("matplotlib.dates")
        self._ax.xaxis.set_major_locator(
            ticks := dates.AutoDateLocator(maxticks=7, minticks=3)
        )
        self._ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ticks))
        return dates.date2num(times.tz_localize(None).to_numpy())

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

    def make_room(self) -> None:
        """For names above the top points, and for long numbers along the bottom."""
        self._ax.margins(y=0.1)
        if not self._has_dates:
            self._ax.locator_params("x", nbins=6)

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
        self.is_crowded |= bool(slant)
        self._ax.set_xticks(range(len(names)), names, **slant, **LITERAL)

    def _name_rows(self, names: Sequence[str]) -> None:
        self._ax.set_yticks(-np.arange(len(names)), [*map(_wrapped, names)], **LITERAL)
        self.is_crowded = True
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
