"""Several results, with their plots, as one self-contained page."""

import base64
import html
import os
from dataclasses import dataclass
from pathlib import Path

from boxdiag.plots.figure import as_png
from boxdiag.tables.result import Result

_STYLE = """<style>
.boxdiag-report {max-width: 60em; margin: auto; font-family: system-ui, sans-serif}
.boxdiag-report .verdict {border-left: 4px solid #1f5fa8; padding: 0.1em 1em}
.boxdiag-report table {border-collapse: collapse; width: 100%; margin-bottom: 0.8em;
  font-variant-numeric: tabular-nums}
.boxdiag-report h2 {margin-top: 2em; border-bottom: thin solid #999}
.boxdiag-report img {max-width: 100%; max-height: 42em}
.boxdiag-report p {line-height: 1.4}
</style>"""


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The result of ``report()``. It shows in a notebook, and prints as its tables.

    Attributes
    ----------
    title : str
    verdict : list of str
    sections : dict
        Maps each heading to its result, or to the reason why there is none.
    """

    title: str
    verdict: list[str]
    sections: dict[str, Result | str]
    _pictures: dict[str, bytes]

    @classmethod
    def of(
        cls, title: str, verdict: list[str], sections: dict[str, Result | str]
    ) -> "Report":
        pictures = {
            heading: as_png(result._shown())
            for heading, result in sections.items()
            if isinstance(result, Result)
        }
        return cls(title, verdict, sections, pictures)

    def as_html(self) -> str:
        """The whole page, which needs no other file."""
        return (
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8"/>\n'
            f"<title>{html.escape(self.title)}</title>\n</head>\n"
            f"<body>\n{self._repr_html_()}\n</body>\n</html>\n"
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to a file, replacing any that is there."""
        Path(path).write_text(self.as_html(), "utf-8")

    def _repr_html_(self) -> str:
        parts = [
            '<div class="boxdiag-report tex2jax_ignore mathjax_ignore">',
            _STYLE,
            f"<h1>{html.escape(self.title)}</h1>",
            '<div class="verdict">',
            *(f"<p>{html.escape(line)}</p>" for line in self.verdict),
            "</div>",
        ]
        for heading, result in self.sections.items():
            parts.append(f"<h2>{html.escape(heading)}</h2>")
            if isinstance(result, str):
                parts.append(f"<p>Not applicable. {html.escape(result)}</p>")
                continue
            data = base64.b64encode(self._pictures[heading]).decode()
            picture = (
                f'alt="Plot: {html.escape(heading)}" src="data:image/png;base64,{data}"'
            )
            parts += [result.as_html(), f"<img {picture}/>"]
        return "\n".join([*parts, "</div>"])

    def __repr__(self) -> str:
        sections = (
            f"{heading} Not applicable. {x}" if isinstance(x, str) else x.as_text()
            for heading, x in self.sections.items()
        )
        return "\n\n".join([self.title, *self.verdict, *sections])
