"""One scale for all the faults: the log Bayes factor of each against none.

Each fault's size has a normal prior about zero, of the most likely variance: Good's
Type II maximum likelihood. So no unit of size need be agreed between the faults.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from boxdiag.core.arrays import TINY
from boxdiag.core.linalg.added_variables import f_test
from boxdiag.wording import Note


class Explanation(NamedTuple):
    """A fault that could be behind an alarm.

    Attributes
    ----------
    fault : str or None
        None for whatever a user's own check has found.
    evidence : float
        The log Bayes factor, which has paid for the search over places.
    describe : callable
        Gives the fault, its size and effect, to follow "The cause is"; and its repair.
    displaces : str
        Another fault, all of whose evidence comes from what this one explains.
    """

    fault: str | None
    where: str
    evidence: float
    describe: Callable[[], Note]
    displaces: str = ""


def of_gain(gain: float, count: int = 1) -> float:
    """From the gain in log likelihood that `count` more parameters bring."""
    ratio = max(2 * gain / count, 1)
    return count / 2 * (ratio - 1 - np.log(ratio)) - _for_its_variance(count)


def of_share(share: float, df: int, df_resid: int) -> float:
    """From the share of the residuals' sum of squares that `df` more columns take."""
    f = max(float(f_test(share, df, df_resid)[0]), 1)
    gain = df_resid / 2 * np.log1p(df * (f - 1) / df_resid) - df / 2 * np.log(f)
    return gain - _for_its_variance(df)


def of_pvalue(pvalue: float) -> float:
    """As if from a test of one parameter."""
    return of_gain(special.ndtri(max(pvalue, TINY) / 2) ** 2 / 2)


def _for_its_variance(count: int) -> float:
    """Many parameters fix their prior's variance closely, so choosing it costs more."""
    return np.log(count) / 2
