"""What every result has in common: it prints as its table."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, ClassVar

import pandas as pd

from boxdiag.plots.figure import Panel, draw
from boxdiag.tables.summary import Summary, Table
from boxdiag.wording import About, listing


@dataclass(frozen=True, eq=False, repr=False)
class Result(ABC):
    """A frozen result that prints as its table, in a terminal or a notebook.

    Attributes
    ----------
    method : str
        How the numbers were reached.
    """

    _about: About
    method: str
    _most_panels: ClassVar[int] = 6

    @abstractmethod
    def summary(self) -> Summary:
        """The table, as a statsmodels Summary."""

    @abstractmethod
    def summary_frame(self) -> pd.DataFrame:
        """The body of the table, unrounded."""

    @abstractmethod
    def _panels(self) -> dict[str, Panel]:
        """What draws each panel, by name, with the most telling first."""

    def plot(self, ax: Any = None, *, panel: str | None = None) -> Any:
        """Draw the picture that belongs to this result. It needs matplotlib.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw one panel: the one named, or else the first. By default a
            new figure holds them all, or the most telling few.
        panel : str, optional
            The name of one panel. Any other name raises an error that lists them.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.ols("cycles ~ x1 + x2 + x3", bd.datasets.load("wool")).fit()
        >>> figure = res.score_test("boxcox").plot(panel="lambda")
        >>> figure.axes[0].get_xlabel()
        'lambda'
        """
        if panel is None:
            return draw(self._shown(), ax)
        if str(panel) not in (panels := self._panels()):
            listed = listing([*map(repr, panels)], 30)
            raise ValueError(f"Unknown panel {panel!r}. Use one of {listed}.")
        return draw([panels[str(panel)]], ax)

    def _shown(self) -> list[Panel]:
        return list(self._panels().values())[: self._most_panels]

    def as_text(self) -> str:
        """The table as plain text."""
        return self.summary().as_text()

    def as_html(self) -> str:
        """The table as a fragment of HTML."""
        return self.summary().as_html()

    def as_latex(self) -> str:
        """The table as a fragment of LaTeX, which needs the booktabs package."""
        return self.summary().as_latex()

    def as_markdown(self) -> str:
        """The table as Markdown."""
        return self.summary().as_markdown()

    def as_csv(self) -> str:
        """The table as CSV, rounded as printed; `summary_frame` is unrounded."""
        return self.summary().as_csv()

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()

    def _summary(
        self,
        title: str,
        headline: Mapping[str, str],
        bodies: Sequence[Sequence[Sequence[str]]],
        notes: Sequence[str],
    ) -> Summary:
        """Lay out a table, with the fit on the header's left and `headline` right."""
        about = self._about
        fit = about.subject | {"Method": self.method} | about.size
        left, right = ([(f"{k}:", v) for k, v in d.items()] for d in (fit, headline))
        header = [(*a, *b) for a, b in zip_longest(left, right, fillvalue=("", ""))]
        tables = [Table(header, headed=False), *map(Table, bodies)]
        return Summary(title, tables, _unrepeated([*notes, *about.notes]))


def _unrepeated(notes: list[str]) -> list[str]:
    """Leave out a note, with or without its row's name, that ends an earlier one."""
    return [
        note
        for i, note in enumerate(notes)
        if not any(
            x.endswith(re.sub(r"^\w+: ", "", note)) and len(x) > len(note)
            for x in notes[:i]
        )
    ]
