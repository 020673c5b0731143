"""Text shared by every layer: notes, table headers, and lists of names."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

import pandas as pd


@dataclass(frozen=True)
class Note:
    """A note beneath a table, in whole sentences.

    Attributes
    ----------
    finding : str
        What is true of the data or the result. Exports keep it.
    advice : str
        What the user might do next, which belongs on the screen and not in a paper.
    is_caution : bool
        Whether it says that the estimates or their intervals may not be relied on.
        `compare` carries such notes along with the estimates.
    subject : str
        The row or column of the table that it concerns, if it concerns only one.
    """

    finding: str
    advice: str = ""
    is_caution: bool = False
    subject: str = ""

    def __str__(self) -> str:
        return joined(self.subject and f"{self.subject}:", self.finding, self.advice)

    def __bool__(self) -> bool:
        return bool(self.finding or self.advice)

    def without_advice(self) -> "Note":
        return replace(self, advice="", subject=self.subject if self.finding else "")

    def on(self, subject: str) -> "Note":
        return replace(self, subject=subject)

    def after(self, opening: str) -> "Note":
        """Return the note with these words before its finding."""
        return replace(self, finding=joined(opening, self.finding))

    def then(self, other: "Note") -> "Note":
        """Combine two notes: both findings, and then the advice of both."""
        return Note(
            joined(self.finding, other.finding),
            joined(self.advice, other.advice),
            self.is_caution or other.is_caution,
        )


def caution(finding: str, advice: str = "") -> Note:
    """Return a note that the estimates or their intervals may not be relied on."""
    return Note(finding, advice, is_caution=True)


def as_notes(notes: Iterable[Note | str]) -> list[Note]:
    """Convert plain text to findings with no advice, and drop empty notes."""
    return [x if isinstance(x, Note) else Note(x) for x in notes if x]


def by_reason(reasons: Mapping[str, Note]) -> dict[Note, list[str]]:
    """Group the names of omitted items by the reason for omitting them."""
    return {
        reason: [str(name) for name in reasons if reasons[name] == reason]
        for reason in reasons.values()
    }


def joined(*sentences: str) -> str:
    """Join the sentences that are not empty with spaces."""
    return " ".join(filter(None, sentences))


@dataclass(frozen=True)
class About:
    """A table's header fields that describe the data, and its closing notes."""

    subject: dict[str, str]
    size: dict[str, str]
    notes: tuple[Note | str, ...] = ()
    variable_labels: dict[str, str] = field(default_factory=dict)
    effects: tuple[str, ...] = ()  # the factors that were absorbed

    def noting(self, *notes: Note | str) -> "About":
        return replace(self, notes=(*self.notes, *notes))


def label(name: object) -> str:
    """Format a row's label for display."""
    if isinstance(name, tuple):
        return " / ".join(map(label, name))
    is_time = isinstance(name, pd.Timestamp)
    return str(name).removesuffix(" 00:00:00") if is_time else str(name)


def listing(items: Sequence[object] | pd.Index, limit: int = 10) -> str:
    """Join the first few items, and count the rest."""
    rest = [f"{len(items) - limit:,} more"] if len(items) > limit else []
    return and_list([*map(label, items[:limit]), *rest])


def and_list(items: Iterable[str]) -> str:
    """Join the items as in "a, b and c"."""
    *others, last = [*items] or [""]
    return f"{', '.join(others)} and {last}" if others else last


def nearest(name: str, choices: Iterable[str], cutoff: float) -> str:
    """Return the choice spelt most like `name`, ignoring case; "" if none is close."""
    folded = {choice.casefold(): choice for choice in choices}
    found = get_close_matches(name.casefold(), folded, n=1, cutoff=cutoff)
    return folded[found[0]] if found else ""


def quoted(text: str | list[str]) -> str:
    """Format a string or a list of strings as Python code."""
    return json.dumps(text, ensure_ascii=False)


def rough(value: float) -> str:
    """Format a number to two significant digits."""
    return f"{float(f'{value:.2g}'):,g}"


def percent(share: float) -> str:
    """Format a proportion as a percentage, never rounded to 0% or 100%."""
    return f"{rough(100 * share)}%" if share < 0.99 else "over 99%"
