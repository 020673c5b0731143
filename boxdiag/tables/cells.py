"""Numbers as the text of a cell or a note."""

import math

import pandas as pd

MISSING = "n/a"
_LEAST_SHOWN = 1e-300  # probability
INFINITE = "An SD of inf means that the posterior has no variance. Its interval holds."


class EstimateRows(list[list[str]]):
    """A table of the coefficients, which a report shows only once."""


def figure(value: float, within: float = math.inf, decimals: int = 4) -> str:
    """Print a number of any size, finely enough to resolve an error of `within`."""
    if math.isnan(value):
        return MISSING
    if math.isinf(value) or value == 0:
        return f"{value + 0.0:.{decimals}f}"
    size = math.floor(math.log10(abs(value)))
    places, digits, least = decimals if size < 3 else 1, decimals, 1 - decimals
    if 0 < within < math.inf:
        # The error alone sets the places, so that a row of estimates lines up.
        needed = 2 - math.floor(math.log10(within))
        places = max(decimals if within < 100 else 1, needed)
        digits, least = min(max(digits, size + needed), 16), -places
    if least <= size < 7 and places <= 7:
        return f"{value:.{places}f}"
    return f"{value:.{digits - 1}e}"


def chance(value: float, bound: bool = False) -> str:
    """Print a probability, never as zero; with `bound`, as an upper limit."""
    if math.isnan(value):
        return MISSING
    if value < _LEAST_SHOWN:
        return f"<{_LEAST_SHOWN:g}"
    return ("<" if bound else "") + f"{value:{'.4f' if value >= 1e-4 else '.1e'}}"


def share(value: float) -> str:
    """Print a share that may have been sampled, so that only three places count."""
    return f"{value:.3f}" if value >= 0.001 else "<0.001"


def p_equals(value: float, bound: bool = False) -> str:
    """Print a p-value within a sentence."""
    text = chance(value, bound)
    return f"p < {text[1:]}" if bound or value < _LEAST_SHOWN else f"p = {text}"


def estimates(
    params: pd.Series, bse: pd.Series, limits: pd.DataFrame, alpha: float = 0.05
) -> pd.DataFrame:
    """Set posterior means, SDs and 1 - `alpha` limits side by side."""
    ends = {f"[{alpha / 2:g}": limits[0], f"{1 - alpha / 2:g}]": limits[1]}
    return pd.DataFrame({"coef": params, "sd": bse} | ends)


def estimate_rows(frame: pd.DataFrame) -> EstimateRows:
    """Print a frame of `estimates`, each row finely enough for its own SD."""
    # Where the SD is infinite, the interval shows what precision is worth printing.
    sds = frame["sd"].mask(
        frame["sd"] == math.inf, (frame.iloc[:, 3] - frame.iloc[:, 2]) / 4
    )
    rows = [
        [str(name), *(figure(value, sd) for value in values)]
        for name, sd, values in zip(frame.index, sds, frame.to_numpy(), strict=True)
    ]
    return EstimateRows([["", *frame.columns], *rows])
