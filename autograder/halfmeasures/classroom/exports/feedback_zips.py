"""The zips with which Canvas and Moodle return a page to each student."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from halfmeasures.classroom.exports.sheet import Export, label
from halfmeasures.classroom.handout.wheel import zipped
from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.pages.feedback import feedback_of, render
from halfmeasures.classroom.records.entries import HandIn, Worksheet
from halfmeasures.classroom.records.standings import MISSING, Standing, Term
from halfmeasures.errors import HalfMeasuresError


def canvas_feedback(term: Term, standings: Sequence[Standing]) -> Export:
    """For Re-Upload Submissions.

    Canvas takes a name's first two numbers as the user and one of their attachments, and shows the
    file under that attachment's name. It gives a team's file to every member.
    """
    export, files = Export(), {}
    senders: dict[int, list[Standing]] = defaultdict(list)
    latest = _latest_from_canvas(term)
    for each in (each for each in standings if each.status != MISSING):
        if handin := latest.get((each.person.id, each.lesson)):
            senders[handin.number].append(each)
        else:
            export.left_out.append(f"{label(each)} has no file in Canvas to return a page to.")
    for number, members in senders.items():
        sender, pages = term.handins[number].sender, [feedback_of(term, each) for each in members]
        if len(term.people.owners[number]) > 1:
            pages = [replace(page, name=sender.name) for page in pages]
        if len(members) < len(term.people.owners[number]) or any(p != pages[0] for p in pages):
            why = "is in a team whose members' feedback differs, and Canvas would show it to all."
            export.left_out += [f"{label(each)} {why}" for each in members]
            continue
        name = re.sub(r"[\W_]", "", sender.name)[:60]
        name = f"{name if not name.isdigit() else 'student'}_{sender.lms_id}_{sender.attachment}"
        files[f"{name}_feedback.html"] = render(term, pages[0]).encode()
    export.content = zipped(files)
    export.notices.append(
        "On the assignment's page, choose Re-Upload Submissions. Canvas names each page after the "
        "student's own file, so tell the class to rename the download to .html."
    )
    return export


def _latest_from_canvas(term: Term) -> dict[tuple[str, str | None], HandIn]:
    """Canvas accepts only an attachment of the current submission, whichever file was graded."""
    named = (h for h in term.handins.values() if h.sender.name != naming.ANONYMOUS)
    handins = sorted((h for h in named if h.sender.attachment), key=lambda h: h.sender.attachment)
    return {(p.id, h.assignment): h for h in handins for p in term.people.owners[h.number]}


def moodle_feedback(term: Term, standings: Sequence[Standing], lesson: str) -> Export:
    """For Upload multiple feedback files in a zip, which goes by the participant's number alone."""
    sheets = [each for each in term.record.in_force(Worksheet) if each.lesson == lesson]
    if not sheets:
        raise HalfMeasuresError(
            "Give the assignment's grading worksheet as --worksheet. Without it a team's number "
            "cannot be told from a student's, and a page could reach the wrong person."
        )
    rows = [row for sheet in sheets for row in sheet.participants]
    numbers = {term.people.participant(lesson, row.number): row.number for row in rows}
    export, files = Export(), {}
    for each in (each for each in standings if each.status != MISSING):
        if number := numbers.get(each.person):
            # Moodle splits at underscores, and skips a name that starts with . or ~.
            name = " ".join(re.findall(r"[^\W_]+", each.person.name))[:60] or "Participant"
            path = f"{name}_{number}_assignsubmission_file_{lesson}-feedback.html"
            files[path] = render(term, feedback_of(term, each)).encode()
        else:
            export.left_out.append(f"{label(each)} is not in the worksheet.")
    export.content = zipped(files)
    export.notices.append(
        "In the assignment, choose Upload multiple feedback files in a zip. "
        "It needs the feedback type Feedback files."
    )
    return export
