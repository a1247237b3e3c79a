"""Feedback pages for an LMS that returns a file to the student or team behind a submission."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from halfmeasures.classroom.exports.sheet import Export, Request, label, waiting
from halfmeasures.classroom.pages.feedback import feedback_of, render
from halfmeasures.classroom.records.entries import Submission
from halfmeasures.classroom.records.people import Person
from halfmeasures.classroom.records.standings import MISSING, WAITING, GradeStanding


def with_a_page(request: Request, export: Export) -> list[GradeStanding]:
    """A grade that waits has no page yet, and is listed."""
    standings = request.standings()
    export.left_out += waiting(standings)
    return [each for each in standings if each.status not in (MISSING, WAITING)]


def by_submission(
    request: Request, lms: str, submissions: Iterable[Submission], export: Export
) -> Iterator[tuple[Submission, bytes]]:
    """Each page, with the last of its student's `submissions`. Every member sees a team's page."""
    term, owners = request.term, request.term.people.owners
    latest = {(person, h.assignment): h for h in submissions for person in owners[h.number]}
    teams: dict[object, set[Person]] = defaultdict(set)
    for sent in latest.values():
        teams[sent.upload].update(owners[sent.number])
    senders: dict[object, list[GradeStanding]] = defaultdict(list)
    for each in with_a_page(request, export):
        if submission := latest.get((each.person, each.lesson)):
            senders[submission.upload].append(each)
        else:
            export.left_out.append(f"{label(each)} has no file in {lms} to return a page to.")
    for upload, members in senders.items():
        submission = latest[members[0].person, members[0].lesson]
        pages = [feedback_of(term, each) for each in members]
        if len(teams[upload]) > 1:
            pages = [
                replace(page, name=submission.sender.name, file=pages[0].file) for page in pages
            ]
        if len(members) < len(teams[upload]) or any(page != pages[0] for page in pages):
            why = f"is in a team whose members' feedback differs, and {lms} would show it to all."
            export.left_out += [f"{label(each)} {why}" for each in members]
        else:
            yield submission, render(term, pages[0]).encode()
