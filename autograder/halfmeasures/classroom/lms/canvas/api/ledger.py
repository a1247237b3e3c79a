"""Which of the grades in Canvas came from this results folder, and so may be taken back."""

from collections import defaultdict
from collections.abc import Mapping

from halfmeasures.classroom.records.entries import Upload
from halfmeasures.classroom.records.people import Person
from halfmeasures.classroom.records.standings import Term

POSTED = "canvas-api"
# Saved before anything is sent, since the command may end between Canvas's reply and the record.
ABOUT_TO_POST = "canvas-api-pending"


def posted_before(term: Term, lesson: str) -> dict[Person, set[str]]:
    """For each student, the last grade that Canvas took from us, and any that it may have since."""
    posted: dict[Person, set[str]] = defaultdict(set)
    for upload in term.record.all(Upload):
        if upload.lesson == lesson and upload.to in (POSTED, ABOUT_TO_POST):
            for reference, grade in upload.sent.items():
                for person in term.people.resolve(reference):
                    earlier = posted[person] if upload.to == ABOUT_TO_POST else set()
                    posted[person] = earlier | {grade}
    return posted


def enter(term: Term, to: str, lesson: str, grades: Mapping[Person, str]) -> None:
    if sent := {person.reference: grade for person, grade in grades.items()}:
        term.record.add(Upload(to=to, lesson=lesson, sent=sent))
        term.record.save()
