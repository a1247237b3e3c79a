"""Where `grade` stops to ask, before it has changed anything, because it cannot know."""

from collections import defaultdict
from collections.abc import Sequence, Sized
from pathlib import Path

from halfmeasures.classroom.intake import layouts, naming
from halfmeasures.classroom.intake.downloads import Found
from halfmeasures.classroom.intake.naming import Sender
from halfmeasures.classroom.intake.notebooks import Listing
from halfmeasures.classroom.records import decisions
from halfmeasures.classroom.records.entries import Submission
from halfmeasures.classroom.records.people import squashed
from halfmeasures.classroom.records.standings import Term
from halfmeasures.errors import HalfMeasuresError


def require_something(paths: Sequence[Path], found: Sized) -> None:
    if not found:
        raise HalfMeasuresError(f"There is no notebook in {', '.join(map(str, paths))}.")


def named_students(term: Term, typed: Sequence[str]) -> list[Sender]:
    """For `--student`. Only where there is no roster can it name someone new."""
    senders = []
    for each in typed:
        if term.people.has_roster or term.people.find(each):
            person = decisions.student(term, each)
            senders.append(Sender(naming.GIVEN, person.id, person.id, known_as=person.reference))
        else:
            senders.append(naming.plain_sender(naming.GIVEN, each))
    return senders


def require_one_sender(listing: Listing) -> None:
    """`--student` on a whole download would make one student of a class."""
    if len(layouts.senders_in(listing)) > 1:
        raise HalfMeasuresError("--student is for one student's files, and these are from several.")


def require_owner(term: Term, found: Sequence[Found], layout: str | None) -> None:
    """A file that comes alone, under a name that the roster lacks, is somebody's on it."""
    sender = found[0].sender if len(found) == 1 else None
    is_guess = sender and sender.kind in (naming.FILE, naming.FOLDER) and not layout
    if sender and is_guess and term.people.has_roster and not term.people.knows(sender):
        raise HalfMeasuresError(
            f"Nobody on the roster is called {sender.name}. Give --student ID to say whose "
            f"{found[0].source.path} is, or --layout {sender.kind}s to make a new student of it."
        )


def require_word_on_teams(term: Term, found: Sequence[Found]) -> None:
    """Canvas names a team's file after the team. One file a team, named otherwise, is unclear."""
    teams = defaultdict(list)
    for person in term.students:
        if person.is_expected and person.listed and person.listed.group:
            teams[squashed(person.listed.group)].append(person.canvas_id)
    senders = {
        each.sender.lms_id: each.sender for each in found if each.sender.kind == naming.CANVAS
    }
    sent = [len(senders.keys() & set(members)) for members in teams.values() if len(members) > 1]
    seen = {h.sender.attachment for h in term.submissions.values()}
    is_new = any(each.attachment not in seen for each in senders.values())
    is_named = any(squashed(each.name) in teams for each in senders.values())
    if is_new and not is_named and sent and set(sent) == {1} and len(senders) > 1:
        raise HalfMeasuresError(
            "Each team on the roster has one member in this download. Give --teams if a file "
            "is the whole team's, or --no-teams if it is its sender's alone."
        )


def no_longer_counted(term: Term, submissions: Sequence[Submission]) -> list[str]:
    """Why a command that was run again has changed nothing, where that may surprise."""
    undone, lines = term.record.undone(), []
    for submission in submissions:
        now = term.submissions.get(term.people.corrected(submission.number))
        if undo := undone.get(submission.download):
            lines.append(f"These files were undone. To bring them back: undo {undo.number}")
        elif now and now is not submission:
            lines.append(f"A later command read them otherwise. To go back: undo {now.download}")
    return list(dict.fromkeys(lines))
