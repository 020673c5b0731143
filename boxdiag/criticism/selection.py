"""The selection of checks: the standard ones, and those that the user supplies."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from numbers import Real

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.validation import one_of
from boxdiag.criticism.check import Check, CheckResult
from boxdiag.criticism.families.result import FAMILIES

CustomChecks = Mapping[str, Callable[[Array, Array], float]]
Selection = str | CustomChecks | Iterable[str | CustomChecks] | None
Builders = dict[str, Callable[[], Check | CheckResult]]


def select(
    selection: Selection,
    standard: Builders,
    is_default: Callable[[str], bool],
    regression: Regression,
) -> Builders:
    """Parse the user's ``checks``. A custom check may take a family's name."""
    if selection is None:
        selection = "all"
    if isinstance(selection, str | Mapping) or not isinstance(selection, Iterable):
        selection = [selection]
    chosen: Builders = {}
    for item in selection:
        if isinstance(item, Mapping):
            for name, function in item.items():
                is_taken = name in standard and name not in FAMILIES
                if is_taken or not callable(function):
                    raise ValueError(
                        f"Cannot use {name!r} as a check. Map a new name to a "
                        "function of (resid, fitted)."
                    )
                chosen[name] = partial(_custom_check, regression, name, function)
        elif callable(item):
            raise ValueError('Give your function a name: checks={"name": function}.')
        elif str(item).startswith("prior_") and "prior_overall" not in standard:
            raise ValueError(f"The check {item!r} needs a prior. Pass prior=.")
        elif one_of("check", item, [*standard, "all"]) == "all":
            defaults = [x for x in standard if x not in chosen and is_default(x)]
            chosen |= {x: standard[x] for x in defaults}
        else:
            chosen[item] = standard[item]
    if not chosen:
        raise ValueError("checks is empty. Name at least one, or leave it out.")
    return chosen


def _custom_check(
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
