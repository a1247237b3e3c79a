"""The plain CSV: one row for each student and lesson."""

from halfmeasures.classroom.exports.sheet import Export, Request, label
from halfmeasures.classroom.intake.tables import as_csv
from halfmeasures.classroom.records.standings import REFUSED, WAITING, GradeStanding

_COLUMNS = (
    "student",
    "name",
    "email",
    "lesson",
    "status",
    "grade",
    "out_of",
    "days_late",
    "late_penalty",
    "comments",
    "message",
)


def grades(request: Request) -> Export:
    term, standings, export = request.term, request.standings(), Export()
    rows: list[tuple[str | float | None, ...]] = []
    for each in standings:
        person = each.person
        who = person.id, person.name, person.email, each.lesson
        late = (None, None) if each.grade is None else (each.days_late, each.penalty)
        comments = "\n".join(f"{name}: {text}" for name, text in sorted(each.comments.items()))
        rows.append((*who, each.status, each.grade, each.out_of, *late, comments, _message(each)))
        if each.grade and each.grade > each.out_of:
            export.notices.append(f"{label(each)} has {each.summary}, above the maximum.")
    for submission in term.unplaced:
        for person in term.people.owners[submission.number]:
            who = person.id, person.name, person.email, ""
            rows.append((*who, REFUSED, None, None, None, None, "", submission.problem))
    export.notices += [
        f"{lesson} is worth 0 points, so its grades are 0. The message column has each score."
        for lesson in sorted({each.lesson for each in standings if not each.out_of})
    ]
    export.content = as_csv([_COLUMNS, *sorted(rows, key=lambda row: str(row[0]).casefold())])
    return export


def _message(standing: GradeStanding) -> str:
    if standing.status == WAITING:
        return standing.waits_for or ""
    said = (
        [refusal] if (refusal := standing.refusal) else standing.run.notes if standing.run else []
    )
    if standing.grade is not None and standing.ruling:
        said = [*said, "The instructor set this grade."]
    elif standing.share is not None and not standing.out_of:
        said = [f"The lesson is worth 0 points. The score is {standing.share:.0%}.", *said]
    return " ".join(said)
