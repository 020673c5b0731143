"""The parts of a robust posterior's methods paragraph that concern its error model."""

import pandas as pd

from boxdiag.estimation.model.distributions import DEFAULT_LEAST_DF
from boxdiag.estimation.model.request import Request
from boxdiag.estimation.posterior.draws import LIKELY
from boxdiag.estimation.results.departures import WORDS
from boxdiag.tables.paragraph import Citation, Paragraph
from boxdiag.wording import and_list

_SOURCES = {"outlier": Citation.BOX_TIAO, "boxcox": Citation.BOX_COX}
_ALGORITHMS = {
    "exact": "exactly",
    "least squares": "in closed form",
    "Laplace approximation": "by a Laplace approximation",
}


def add_model(
    text: Paragraph, request: Request, diagnosis: pd.DataFrame, algorithm: str
) -> None:
    """What the model has or weighs, how it was fitted, and what it found."""

    def terms(departures: pd.Index) -> str:
        return and_list(
            f"{WORDS[x].term} {text.cite(_SOURCES[x])}"
            if x in _SOURCES
            else WORDS[x].term
            for x in departures
        )

    probabilities = diagnosis["prob"].dropna()
    is_named = probabilities.index.map(request.is_named).to_numpy(bool)
    named, weighed = probabilities[is_named], probabilities[~is_named]
    if len(named):
        text.add(f"The model allowed for {terms(named.index)}.")
    if len(weighed):
        text.add(
            f"The model {'also ' * bool(len(named))}averaged over the presence or "
            f"absence of {terms(weighed.index)}."
        )
    if request.is_default and "tails" in weighed:
        text.add(
            "Heavy tails were modelled by Student's t with more than "
            f"{DEFAULT_LEAST_DF} degrees of freedom."
        )
    if request.kappa:
        text.add(
            f"An outlier's error SD was {request.kappa:g} times that of the other "
            "observations."
        )
    if request.share and "outlier" in named:
        text.add(
            "Each observation's prior probability of being an outlier was "
            f"{request.share:.3g}."
        )
    how = _ALGORITHMS.get(algorithm.partition(",")[0], f"by {algorithm}")
    text.add(f"Its posterior was computed {how}.")
    if len(likely := weighed[weighed > LIKELY]):
        found = and_list(f"{WORDS[x].term} ({p:.2f})" for x, p in likely.items())
        text.add(f"The posterior probability exceeded 0.5 for {found}.")


def ties(request: Request) -> str:
    """How tied responses were treated."""
    if request.is_default:
        return (
            "For the outlier probabilities only, ties in the response were broken by "
            "imputation from an interval regression."
        )
    return (
        "Tied responses were treated as interval-censored, with open intervals at a "
        "floor or a ceiling, and were imputed once from an interval regression."
    )


def outliers(prob_bad: pd.Series, request: Request) -> str:
    """How many rows were found to be outliers, and how many could not be."""
    trusted = 0 if request.trusted is None else int(request.trusted.sum())
    if "outlier" not in request.probs or trusted == len(prob_bad):
        return "No observation was allowed to be an outlier."
    count = int((prob_bad > LIKELY).sum())
    found = f"{count:,} had" if count else "none had"
    text = (
        f"Of the {len(prob_bad):,} observations, {found} an outlier probability above "
        "0.5"
    )
    text += f"; {trusted:,} had been specified as valid." if trusted else "."
    return text
