"""Subclasses of statsmodels' tables that escape users' names in every format."""

import csv
import html
import io
import re
import textwrap
from collections.abc import Iterable, Sequence

from statsmodels.iolib import summary, table

from boxdiag.tables.cells import EstimateRows
from boxdiag.wording import Note, as_notes

WIDTH = 78
_LATEX_NAME, _LATEX_ROWS = 36, 36  # the most characters, and rows, that fit
_LATEX_WIDTH = 108  # characters, beyond which the columns go in several blocks
_LATEX_PAGE = 40  # lines, in a table that can float


_LATEX = str.maketrans(
    {c: "\\" + c for c in "&%$#_{}"}
    | {c: "{" + c + "}" for c in "[]*`'"}  # or they join the command or sign before
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
    }
)


_MARKDOWN = re.compile(
    r"""
      [\\`*_\[\]<>|&$~\#^@{'"]      # markup, citations and quotes, wherever they are
    | -(?=-) | (?<=-)-            # dashes
    | \.(?=\.) | (?<=\.)\.        # an ellipsis
    | :(?=[\w+-]+:)               # an emoji
    | :(?=//) | (?<=www)\.        # a bare link
    """,
    re.VERBOSE,
)


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(_LATEX))


def _markdown(text: str) -> str:
    """Escape inline markup. No name begins a line, where it could start a list."""
    return _MARKDOWN.sub(r"\\\g<0>", text)


def _csv(rows: Sequence[Sequence[str]]) -> str:
    """Write padded CSV rows, quoting text that a spreadsheet would run as a formula."""
    formula = re.compile(r"[=+@]|-(?!(\d+\.?\d*(e[-+]\d+)?|inf)$)")
    width = max(map(len, rows))
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(
        ["'" + cell if formula.match(cell) else cell for cell in row]
        + [""] * (width - len(row))
        for row in rows
    )
    return file.getvalue()


def _one_line(text: str) -> str:
    return re.sub(r"[^\S ]", " ", text).strip()


def in_blocks(lines: list[list[str]], width: int = WIDTH) -> list[list[list[str]]]:
    """Split a wide table into blocks that fit the page, each with the row names."""
    widest = max(len(cell) for line in lines for cell in line[1:]) + 2
    size = max(3, (width - max(len(line[0]) for line in lines)) // widest)
    starts = range(1, len(lines[0]), size)
    return [[[line[0], *line[i : i + size]] for line in lines] for i in starts]


class Table(table.SimpleTable):
    """Rows of text: names on the left, and the first row as headings if `headed`.

    Without headings, the columns are two pairs of a label and its value. In LaTeX, a
    rule sets off the last `footer` rows.
    """

    def __init__(
        self, rows: Sequence[Sequence[str]], *, headed: bool = True, footer: int = 0
    ) -> None:
        self.cells = [[_one_line(cell) for cell in row] for row in rows]
        self.headed, self.footer = headed, footer
        self.has_estimates = isinstance(rows, EstimateRows)
        self.aligns = "l" + "r" * (len(rows[0]) - 1) if headed else "lrlr"
        first = max(len(row[0]) for row in self.cells)
        headings = [self.cells[0][0].ljust(first), *self.cells[0][1:]]
        super().__init__(
            self.cells[1:] if headed else self.cells,
            headings if headed else None,
            txt_fmt={
                "data_aligns": self.aligns,
                "header_align": "r",
                "table_dec_below": "=",
                "colsep": "  ",
            },
        )

    def widths(self, total: int = 0) -> list[int]:
        """Return column widths that, with their separators, fill `total` characters."""
        widths = [max(map(len, column)) for column in zip(*self.cells, strict=True)]
        for _ in range(total - sum(widths) - 2 * (len(widths) - 1)):
            if self.headed:
                widths[widths.index(min(widths[1:]), 1)] += 1
            else:
                widths[1 if sum(widths[:2]) <= sum(widths[2:]) else 3] += 1
        return widths

    def as_html(self) -> str:
        lines = []
        for i, row in enumerate(self.cells):
            cells = []
            for cell, align in zip(row, self.aligns, strict=True):
                tag = "th" if align == "l" or (self.headed and i == 0) else "td"
                side = "left" if align == "l" else "right"
                style = f"text-align: {side}; padding: 2px 8px"
                cells.append(f'<{tag} style="{style}">{html.escape(cell)}</{tag}>')
            lines.append(f"<tr>{''.join(cells)}</tr>")
        opening = '<table class="simpletable" style="border-top: thin solid">'
        return "\n".join([opening, *lines, "</table>"])

    def as_latex_tabular(self, center: bool = True) -> str:
        first, *others = widths = self.widths()
        aligns = self.aligns
        if self.headed and first > _LATEX_NAME:
            aligns, first = r"p{0.4\linewidth}" + aligns[1:], _LATEX_NAME
        # These sizes keep about 100 characters within an article's line.
        width = first + sum(others) + 2 * len(widths)
        if self.headed and width > _LATEX_WIDTH:
            blocks = in_blocks(self.cells, _LATEX_WIDTH)
            if len(blocks) > 1:
                tables = (Table(x, footer=self.footer) for x in blocks)
                return "\n".join(x.as_latex_tabular(center) for x in tables)
        size = "small" if width < 78 else "footnotesize" if width < 88 else "scriptsize"
        rows = [" & ".join(map(_latex, row)) + r" \\" for row in self.cells]
        head = [rows.pop(0), r"\midrule"] if self.headed else []
        if self.footer:
            rows[-self.footer] = rf"\midrule {rows[-self.footer]}"
        parts = []
        for i in range(0, len(rows), _LATEX_ROWS):  # a tabular cannot cross a page
            lines = [
                rf"{{\{size}\setlength{{\tabcolsep}}{{4pt}}\begin{{tabular}}{{{aligns}}}",
                *(r"\toprule", *head, *rows[i : i + _LATEX_ROWS], r"\bottomrule"),
                r"\end{tabular}}",
            ]
            centred = [r"\begin{center}", *lines, r"\end{center}"]
            parts += centred if center else [*lines, r"\par"]
        return "\n".join(parts)

    def as_markdown(self) -> str:
        rows = [[_markdown(cell) for cell in row] for row in self.cells]
        if not self.headed:
            rows.insert(0, ["Fit", "Value", "Result", "Value"])
        rows.insert(1, [":--" if align == "l" else "--:" for align in self.aligns])
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    def as_csv(self) -> str:
        return _csv(self.cells)


class Summary(summary.Summary):
    """A title, a header of two columns, tables and numbered notes."""

    def __init__(
        self, title: str, tables: list[Table], notes: Iterable[Note | str]
    ) -> None:
        self.title, self.tables = _one_line(title), tables
        self.annotations = as_notes(notes)
        self.texts = [_one_line(str(note)) for note in self.annotations]
        self.extra_txt = "\n".join(f"[{i}] {x}" for i, x in enumerate(self.texts, 1))

    def without_advice(self) -> "Summary":
        notes = (note.without_advice() for note in self.annotations)
        return Summary(self.title, self.tables, notes)

    def __repr__(self) -> str:
        return self.as_text()

    @property
    def notes(self) -> list[str]:
        return self.extra_txt.splitlines()

    def as_text(self) -> str:
        needed = (sum(t.widths()) + 2 * (len(t.aligns) - 1) for t in self.tables)
        width = max(WIDTH, *needed)
        lines = [self.title.center(width).rstrip(), "=" * width]
        for part in self.tables:
            lines.append(part.as_text(colwidths=part.widths(width), table_dec_above=""))
        wrapper = textwrap.TextWrapper(
            WIDTH, subsequent_indent="    ", break_on_hyphens=False
        )
        notes = ["", "Notes:", *map(wrapper.fill, self.notes)] if self.notes else []
        return "\n".join([*lines, *notes])

    def as_html(self) -> str:
        lines = [
            # These classes stop a notebook reading "$" in a name as mathematics.
            '<div class="boxdiag tex2jax_ignore mathjax_ignore">',
            f"<p><b>{html.escape(self.title)}</b></p>",
            *(part.as_html() for part in self.tables),
            *(f"<p>{html.escape(note)}</p>" for note in self.notes),
        ]
        return "\n".join([*lines, "</div>"])

    def as_latex(self, is_numbered: bool = False, label: str = "") -> str:
        """Return LaTeX. A numbered table floats, unless it is too long for a page."""
        title = rf"\textbf{{{_latex(self.title)}}}\\*[1ex]"
        if is_numbered:
            title = rf"\caption{{{_latex(self.title)}}}"
            title += rf"\label{{{label}}}\smallskip" if label else r"\smallskip"
        lines = sum(len(x.cells) for x in self.tables) + len(self.extra_txt) / WIDTH
        floats = is_numbered and lines <= _LATEX_PAGE
        if is_numbered and not floats:
            title = rf"\expandafter\def\csname @captype\endcsname{{table}}{title}"
        first, *others = self.tables  # the title stays on the first one's page
        opening = f"\\begin{{center}}{title}\n{first.as_latex_tabular(center=False)}"
        tables = (part.as_latex_tabular() for part in others)
        notes = (rf"{{\small\raggedright {_latex(note)}\par}}" for note in self.notes)
        text = "\n\n".join([f"{opening}\n\\end{{center}}", *tables, *notes])
        return f"\\begin{{table}}[htbp]\n{text}\n\\end{{table}}" if floats else text

    def as_markdown(self) -> str:
        tables = (part.as_markdown() for part in self.tables)
        title = f"**{_markdown(self.title)}**"
        return "\n\n".join([title, *tables, *map(_markdown, self.notes)])

    def as_csv(self) -> str:
        cells = (row for part in self.tables for row in part.cells)
        return _csv([[self.title], *cells, *([note] for note in self.notes)])
