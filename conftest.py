"""Settings for the tests and for the docstrings' examples."""

import matplotlib.pyplot as plt
import pytest
from hypothesis import settings

plt.switch_backend("agg")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=8
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
