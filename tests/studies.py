"""The sizes of the studies, which are the tests marked ``study``.

``pytest -m study -s`` runs them in full and prints their figures. With ``STUDY=short``
in the environment, each runs on fewer cases and draws, as it does in CI.
"""

import os

import numpy as np

IS_SHORT = os.environ.get("STUDY") == "short"


def sized(full, short):
    """A count of draws, or a list of cases."""
    return short if IS_SHORT else full


def assert_rates(rates, low, high, count):
    """A short study's limits widen to three standard errors about their middle."""
    middle = (low + high) / 2
    if IS_SHORT:
        error = 3 * np.sqrt(middle * (1 - middle) / count)
        low, high = min(low, middle - error), max(high, middle + error)
    assert np.all((low <= rates) & (rates <= high)), f"{rates} not in [{low}, {high}]"
