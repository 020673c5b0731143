"""The words that every layer shares: what is said of the data, and lists of names."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

import pandas as pd


@dataclass(frozen=True)
class Note:
    """What a table says beneath its figures, in whole sentences.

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
        """With these words before its finding."""
        return replace(self, finding=joined(opening, self.finding))

    def then(self, other: "Note") -> "Note":
        """Both findings, and then the advice of both."""
        return Note(
            joined(self.finding, other.finding),
            joined(self.advice, other.advice),
            self.is_caution or other.is_caution,
        )


def caution(finding: str, advice: str = "") -> Note:
    """A note that the estimates or their intervals may not be relied on."""
    return Note(finding, advice, is_caution=True)


def as_notes(notes: Iterable[Note | str]) -> list[Note]:
    """Plain text is a finding with no advice. Empty notes are left out."""
    return [x if isinstance(x, Note) else Note(x) for x in notes if x]


def by_reason(reasons: Mapping[str, Note]) -> dict[Note, list[str]]:
    """The names of whatever was left out for each reason."""
    return {
        why: [str(name) for name in reasons if reasons[name] == why]
        for why in reasons.values()
    }


def joined(*sentences: str) -> str:
    """With a space between those that are not empty."""
    return " ".join(filter(None, sentences))


@dataclass(frozen=True)
class About:
    """The data, as a header describes them around its method, and the last notes."""

    subject: dict[str, str]
    size: dict[str, str]
    notes: tuple[Note | str, ...] = ()
    variable_labels: dict[str, str] = field(default_factory=dict)

    def noting(self, *notes: Note | str) -> "About":
        return replace(self, notes=(*self.notes, *notes))


def label(name: object) -> str:
    """Print a row's label as a reader would write it."""
    if isinstance(name, tuple):
        return " / ".join(map(label, name))
    is_time = isinstance(name, pd.Timestamp)
    return str(name).removesuffix(" 00:00:00") if is_time else str(name)


def listing(items: Sequence[object] | pd.Index, most: int = 10) -> str:
    """Join the first few items with commas, and count the rest."""
    shown = ", ".join(map(label, items[:most]))
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def nearest(name: str, choices: Iterable[str], cutoff: float) -> str:
    """The choice that is spelt most like `name`, in any case; or empty, if none is."""
    folded = {choice.casefold(): choice for choice in choices}
    found = get_close_matches(name.casefold(), folded, n=1, cutoff=cutoff)
    return folded[found[0]] if found else ""


def quoted(text: str | list[str]) -> str:
    """As Python code."""
    return json.dumps(text, ensure_ascii=False)


def rough(value: float) -> str:
    """To two significant digits, within a sentence."""
    return f"{float(f'{value:.2g}'):,g}"


def percent(share: float) -> str:
    """Within a sentence, and never rounded to none or all."""
    return f"{rough(100 * share)}%" if share < 0.99 else "over 99%"
