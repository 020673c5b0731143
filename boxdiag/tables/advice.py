"""Advice on what to do next, which belongs on the screen and not in a paper.

A note keeps its advice in a clause of its own, which names a call or starts with a
command. That clause goes, with the rest of its sentence.
"""

import re

# A verb counts only before such a word, so that a name like "Run time" is no command.
_VERBS = (
    "add call check consider correct drop estimate fit give keep leave look merge name "
    "pass raise report revise use write"
).replace(" ", "|")
_OBJECTS = (
    "a again an at both each every for it its least n_resamples numbers prior_mean "
    r"rows shift sigma some such that the their them those whole with \+"
).replace(" ", "|")
_NAMES = (
    "predictive_check score_test ridge_compatibility robust_posterior sensitivity plot "
    "get_prediction weight_of_evidence summary_frame trace scaled f_test bayes_lm "
    "describe"
).replace(" ", "|")
_OPTIONS = "against|cov_type|groups|order_by|shift|trusted|variance"
_ATTRIBUTES = "details|fits|modelled|observations|prob_bad"
_ADVICE = re.compile(
    rf"""
      ^ (?: Or \s | [Ii]f \s [^,]+ , \s )? (?i: {_VERBS} ) \s (?: {_OBJECTS} ) (?! \w )
    | ^ [Rr]efit \s
    | \s to \s the \s formula
    | \b (?: {_NAMES} ) \( (?: \) | \w+= | \[ | \.\.\. )
    | (?<! \w ) (?: {_OPTIONS} ) = (?! = )
    | (?<! \S ) \. (?: {_ATTRIBUTES} ) \b
    """,
    re.VERBOSE,
)


def sentences(note: str) -> list[str]:
    """Each with its full stop."""
    return re.split(r"(?<=\.) (?=\S)", note)


def without_advice(note: str) -> str:
    """What is left of a note, which may be nothing."""
    return " ".join(filter(None, map(_finding, sentences(note))))


def _finding(sentence: str) -> str:
    kept = ""
    for clause in re.split(r"(?<=[;:]) ", sentence):
        if _ADVICE.search(clause):
            # A row's name alone, as in "ar1:", says nothing.
            return f"{kept[:-2]}." if " " in kept.strip() else ""
        kept += f"{clause} "
    return sentence
