"""The words that every layer shares: what is said of the data, and lists of names."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

import pandas as pd


@dataclass(frozen=True)
class About:
    """The data, as a header describes them around its method, and the last notes."""

    subject: dict[str, str]
    size: dict[str, str]
    notes: tuple[str, ...] = ()
    variable_labels: dict[str, str] = field(default_factory=dict)

    def noting(self, *notes: str) -> "About":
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
