"""Why a grade is held back: what is not known, and the command that settles it."""

import shlex
from typing import TYPE_CHECKING

from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.records import precedence
from halfmeasures.classroom.records.entries import Action, Decision, Submission
from halfmeasures.classroom.records.words import FOR_DOWNLOAD, KEPT, Subject, Word

if TYPE_CHECKING:
    from halfmeasures.classroom.records.standings import GradeStanding, Term

_CHANGES_NO_GRADE = ("comment", "flagged")


def reason(term: "Term", standing: "GradeStanding") -> str | None:
    """`standing` has the grade that it would get with the least penalty."""
    for conflict in standing.conflicts:
        item = conflict[0][0]
        if item not in _CHANGES_NO_GRADE and (item == "ruling" or not standing.ruling):
            return about_conflict(*conflict)
    submission, person = standing.submission, standing.person
    if standing.ruling or standing.grade is None or not submission:
        return None
    if person.disputed:
        sides = (f"For {who.id}: undo {other}" for who, other in person.disputed)
        return ". ".join(["Two markers differ on whose this is", *sides])
    if person.may_be and not standing.reviewed:
        ids, own = [each.id for each in person.may_be], shlex.quote(person.id)
        merge = f"merge {shlex.quote(ids[0]) if len(ids) == 1 else 'ID'} {own}"
        return (
            f"May be {' or '.join(ids[:5])}, and counts for nobody yet. If so: {merge}. "
            f"If it is someone else: confirm {own} {standing.lesson[:2]}"
        )
    if submission.number in standing.drafts and not standing.chosen:
        number = submission.number
        return f"{precedence.DRAFT} To count it: choose {number}. Or: drop {number}"
    penalty = term.course.penalty
    if standing.share and penalty(standing.days_late) != penalty(standing.most_days_late):
        return _about_time(term, standing, submission)
    return None


def _about_time(term: "Term", standing: "GradeStanding", submission: Submission) -> str:
    doubt = "how late it was" if standing.days_late else "whether it was on time"
    remedies = [f"Give its days late, or its time: late {submission.number} DAYS"]
    if len(term.by_download[submission.download]) > 1:
        remedies.append(f"For all such files of its download: late {submission.download} DAYS")
    stamp = standing.stamp_of(submission)
    if stamp and not term.course.timezone:
        remedies.append("Or set timezone in the course file")
    elif not stamp and submission.sender.kind == naming.MOODLE and not submission.is_from_format_1:
        remedies.append("Or grade it again with --worksheet")
    return ". ".join([f"Nothing shows {doubt}", *remedies])


def about_conflict(subject: Subject, first: Word, second: Word) -> str:
    item, exercise = subject
    what = {
        "ruling": "the grade",
        "chosen": "the file that counts",
        "flagged": "the flag",
        "extension": "the extension",
        KEPT: f"whether submission {exercise} counts",
        FOR_DOWNLOAD: "how late its download was",
        Action.LATE: f"how late submission {exercise} is",
    }.get(item, f"the {'extra credit' if item == 'extra' else item} for {exercise}")
    sides = (f"For {_side(each)}: choose {each.number}" for each in (first, second))
    return ". ".join([f"Two markers differ on {what}", *sides])


def _side(word: Word) -> str:
    if isinstance(word, Decision):
        verb = "dropping" if word.action is Action.DROP else "counting"
        return word.gist or (f"{verb} submission {word.target}" if word.target else word.action)
    return "none" if word.value is None else word.gist
