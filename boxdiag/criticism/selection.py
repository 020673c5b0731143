"""Which rows a predictive check has: the standard ones, and the user's own."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from numbers import Real

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.validation import one_of
from boxdiag.criticism.check import Check, Row
from boxdiag.criticism.families.result import FAMILIES

OwnChecks = Mapping[str, Callable[[Array, Array], float]]
Selection = str | OwnChecks | Iterable[str | OwnChecks] | None
Makers = dict[str, Callable[[], Check | Row]]


def select(
    selection: Selection,
    standard: Makers,
    is_usual: Callable[[str], bool],
    regression: Regression,
) -> Makers:
    """Read the user's ``checks``. One of their own may take a family's name."""
    if selection is None:
        selection = "all"
    if isinstance(selection, str | Mapping) or not isinstance(selection, Iterable):
        selection = [selection]
    chosen: Makers = {}
    for item in selection:
        if isinstance(item, Mapping):
            for name, function in item.items():
                is_taken = name in standard and name not in FAMILIES
                if is_taken or not callable(function):
                    raise ValueError(
                        f"Cannot use {name!r} as a check. Map a new name to a "
                        "function of (resid, fitted)."
                    )
                chosen[name] = partial(_own_check, regression, name, function)
        elif callable(item):
            raise ValueError('Give your function a name: checks={"name": function}.')
        elif str(item).startswith("prior_") and "prior_overall" not in standard:
            raise ValueError(f"The check {item!r} needs a prior. Pass prior=.")
        elif one_of("check", item, [*standard, "all"]) == "all":
            chosen |= {
                x: standard[x] for x in standard if x not in chosen and is_usual(x)
            }
        else:
            chosen[item] = standard[item]
    if not chosen:
        raise ValueError("checks is empty. Name at least one, or leave it out.")
    return chosen


def _own_check(
    regression: Regression, name: str, function: Callable[[Array, Array], float]
) -> Check:
    def evaluate(direction: Array) -> float:
        # New arrays each time, so that the function may sort them in place.
        value = function(regression.radius * direction, regression.fitted.copy())
        number = np.asarray(value).item() if np.size(value) == 1 else value
        if not (isinstance(number, Real) and np.isfinite(float(number))):
            raise ValueError(
                f"The check {name!r} returned {value!r}. It must return one finite "
                "number for any residuals, simulated ones too."
            )
        return float(number)

    return Check(lambda directions: np.array([*map(evaluate, directions)]), None)
