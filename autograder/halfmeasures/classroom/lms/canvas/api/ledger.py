"""Which of the grades in Canvas came from this results folder, and so may be taken back.

They are kept by the submission's address, which holds even if the record later gives the work to
another student, or the assignment to another lesson.
"""

from collections import defaultdict
from collections.abc import Mapping

from halfmeasures.classroom.lms.canvas.api.client import Address
from halfmeasures.classroom.records.entries import Upload
from halfmeasures.classroom.records.record import Record

POSTED = "canvas-api"
# Saved before anything is sent, since the command may end between Canvas's reply and the record.
ABOUT_TO_POST = "canvas-api-pending"


def posted_before(record: Record, address: Address) -> dict[int, set[str]]:
    """For each student, the last grade that Canvas took from us, and any that it may have since."""
    posted: dict[int, set[str]] = defaultdict(set)
    for upload in (each for each in record.in_force(Upload) if each.to in (POSTED, ABOUT_TO_POST)):
        for submission, grade in upload.sent.items():
            assignment, _, number = submission.rpartition("/submissions/")
            if assignment == str(address):
                earlier = posted[int(number)] if upload.to == ABOUT_TO_POST else set()
                posted[int(number)] = earlier | {grade}
    return posted


def enter(
    record: Record, to: str, address: Address, lesson: str, grades: Mapping[int, str]
) -> None:
    if sent := {f"{address}/submissions/{number}": grade for number, grade in grades.items()}:
        record.add(Upload(to=to, lesson=lesson, sent=sent))
        record.save()
