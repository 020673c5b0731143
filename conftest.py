"""Settings for the tests and for the docstrings' examples."""

import matplotlib.pyplot as plt
import pytest
import statsmodels.formula
from hypothesis import settings

from boxdiag.core.settings import SETTINGS

HAS_ENGINES = hasattr(statsmodels.formula, "options")  # from statsmodels 0.15

plt.switch_backend("agg")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=8
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def tune(monkeypatch):
    """Change the private settings, until the test ends."""

    def change(**values):
        for name, value in values.items():
            monkeypatch.setattr(SETTINGS, name, value)

    return change


@pytest.fixture(params=["patsy", "formulaic"] if HAS_ENGINES else ["patsy"])
def engine(request, monkeypatch):
    """Run a test under each of the formula engines."""
    if HAS_ENGINES:
        monkeypatch.setattr(
            statsmodels.formula.options, "formula_engine", request.param
        )
    return request.param
