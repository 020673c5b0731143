"""The statements on a report's first screen, which give each size only once."""

from boxdiag.criticism.table import PredictiveCheck
from boxdiag.estimation.posterior.draws import LIKELY
from boxdiag.estimation.results import departures
from boxdiag.estimation.results.posterior import RobustPosterior
from boxdiag.tables.cells import p_equals
from boxdiag.tables.verdict import ALPHA
from boxdiag.wording import Note, and_list

_ALL_DEPARTURES = (
    'A second model ("all departures") also considers a Box-Cox transformation and '
    "nonlinearity."
)


def likely_departures(post: RobustPosterior | None) -> list[str]:
    """Name the departures that a posterior finds more likely present than absent."""
    return (
        [] if post is None else [*post.diagnosis.index[post.diagnosis["prob"] > LIKELY]]
    )


def of_check(check: PredictiveCheck | None, sized: list[str]) -> list[Note]:
    """The verdict and the culprit. Departures in `sized` get their sizes later."""
    if not check:
        return [Note("The model cannot be checked.")]
    notes = [*check._main_notes, check._for_focus]
    if check.culprit in sized and check.culprit != "curvature":  # which keeps its place
        cause = departures.WORDS[check.culprit].noun
        if check.culprit == "boxcox":
            cause = "that the response needs a transformation"
        notes[0] = check._findings[0].then(Note(f"The likeliest cause is {cause}."))
    return [note.without_advice() for note in notes if note]


def of_posterior(post: RobustPosterior, check: PredictiveCheck | None) -> list[Note]:
    """What it finds; and what it weighs, if that leaves out the check's culprit."""
    notes = [x.without_advice() for x in post._main_notes]
    weighed = post.diagnosis["prob"].dropna().index
    if check and check.culprit and check.culprit not in weighed and not post._named:
        nouns = and_list(departures.WORDS[x].noun for x in weighed)
        notes.insert(0, Note(f"The robust posterior considers only {nouns}."))
    return notes


def of_fuller(fuller: RobustPosterior, post: RobustPosterior) -> list[Note]:
    """How the model of all the departures differs from the default's."""
    before, after = likely_departures(post), likely_departures(fuller)
    notes = [Note(_ALL_DEPARTURES), Note("It finds no further departure.")]
    if new := [x for x in after if x not in before]:
        notes[1] = Note(departures.sentence(fuller.diagnosis.loc[new], []))
    if gone := [departures.WORDS[x].noun for x in before if x not in after]:
        notes.append(
            Note(f"In that model there is no longer evidence for {and_list(gone)}.")
        )
    return [*notes, *(x.without_advice() for x in fuller._two_fits_notes())]


def of_second_check(
    before: PredictiveCheck | None, after: PredictiveCheck | None
) -> list[Note]:
    """Whether anything is left."""
    if not after:
        if before and before.pvalue <= ALPHA:
            return [
                Note("So the robust estimates do not address what the check found.")
            ]
        return []
    p = p_equals(after.pvalue, bool(after._rows["is_bound"].dropna().any()))
    if after.pvalue > ALPHA:
        finding = (
            "After these adjustments, a second check finds no significant departure "
            f"({p})."
        )
        return [Note(finding)]
    return [
        Note(f"After these adjustments, a second check still rejects the model ({p})."),
        after._findings[1],
        *after._caveats,
    ]
