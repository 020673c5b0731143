"""A methods paragraph for a paper, with the references that it cites."""

from enum import Enum

import pandas as pd

from boxdiag.version import __version__
from boxdiag.wording import listing


class Citation(Enum):
    """A paper's authors, its year, and the rest of its reference."""

    BOX = (
        "Box",
        1980,
        "Sampling and Bayes' inference in scientific modelling and robustness. Journal "
        "of the Royal Statistical Society A, 143, 383-430",
    )
    BOX_COX = (
        "Box and Cox",
        1964,
        "An analysis of transformations. Journal of the Royal Statistical Society B, "
        "26, 211-252",
    )
    BOX_TIAO = (
        "Box and Tiao",
        1968,
        "A Bayesian approach to some outlier problems. Biometrika, 55, 119-129",
    )
    CR2 = (
        "Bell and McCaffrey",
        2002,
        "Bias reduction in standard errors for linear regression with multi-stage "
        "samples. Survey Methodology, 28, 169-181",
    )
    HC3 = (
        "MacKinnon and White",
        1985,
        "Some heteroskedasticity-consistent covariance matrix estimators with improved "
        "finite sample properties. Journal of Econometrics, 29, 305-325",
    )
    RIDGE = (
        "Hoerl and Kennard",
        1970,
        "Ridge regression: biased estimation for nonorthogonal problems. "
        "Technometrics, 12, 55-67",
    )


class Paragraph:
    """A list of sentences, and the sources that they cite."""

    def __init__(self) -> None:
        self._sentences: list[str] = []
        self._sources: set[Citation] = set()

    def cite(self, source: Citation) -> str:
        """Return the citation in brackets, and add its reference to the list."""
        self._sources.add(source)
        return f"({source.value[0]}, {source.value[1]})"

    def add(self, *sentences: str) -> None:
        self._sentences += filter(None, sentences)

    def __str__(self) -> str:
        software = f"The analysis used boxdiag {__version__} {self.cite(Citation.BOX)}."
        sources = sorted(source.value for source in self._sources)
        references = [f"{authors} ({year}). {rest}." for authors, year, rest in sources]
        return " ".join([*self._sentences, software, "References:", *references])


def rows_named(labels: pd.Index) -> str:
    """Name observations by their labels, as in "row 3" or "rows 3 and 8"."""
    return f"{'rows' if len(labels) > 1 else 'row'} {listing(labels)}"
