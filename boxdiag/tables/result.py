"""What every result has in common: it prints as its table."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import pandas as pd

from boxdiag.tables.summary import Summary, Table


@dataclass(frozen=True)
class About:
    """The data, as a header describes them around its method, and the last notes."""

    subject: dict[str, str]
    size: dict[str, str]
    notes: tuple[str, ...] = ()

    def noting(self, *notes: str) -> "About":
        return replace(self, notes=(*self.notes, *notes))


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

    @abstractmethod
    def summary(self) -> Summary:
        """The table, as a statsmodels Summary."""

    @abstractmethod
    def summary_frame(self) -> pd.DataFrame:
        """The body of the table, unrounded."""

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
        return Summary(title, tables, [*notes, *about.notes])
