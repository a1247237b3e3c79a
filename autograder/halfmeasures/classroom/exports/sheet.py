"""What every export has in common, and the plain CSV: one row for each student and lesson."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from halfmeasures.classroom.intake.tables import as_csv
from halfmeasures.classroom.records.standings import REFUSED, Standing, Term
from halfmeasures.errors import HalfMeasuresError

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


@dataclass
class Export:
    """`left_out` are grades that the file cannot carry, and `notices` what else to know.

    `more` are further files to write beside it, by what is added to its name.
    """

    content: bytes = b""
    left_out: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    more: dict[str, bytes] = field(default_factory=dict)


def label(standing: Standing) -> str:
    return f"{standing.person.id} ({standing.lesson})"


def selected(term: Term, lessons: Sequence[str]) -> list[Standing]:
    """The standings in these lessons, or in all."""
    for lesson in lessons:
        if lesson not in term.lessons:
            raise HalfMeasuresError(f"Nothing in {term.record.out} was handed in for {lesson}.")
    chosen = [each for each in term.standings if not lessons or each.lesson in lessons]
    if any(each.is_unfinished for each in chosen):
        raise HalfMeasuresError(
            f"The last run in {term.record.out} did not finish. Run it again first."
        )
    return chosen


def one_lesson(term: Term, lessons: Sequence[str]) -> str:
    choices = lessons or term.lessons
    if len(choices) != 1:
        raise HalfMeasuresError("This export is for one assignment. Choose it with --lesson.")
    return choices[0]


def plain(term: Term, standings: Sequence[Standing]) -> Export:
    rows: list[tuple[str | float | None, ...]] = []
    for each in standings:
        person, is_graded = each.person, each.grade is not None
        said = [each.refusal] if each.refusal else each.run.notes if each.run else []
        said = [*said, "The instructor set this grade."] if each.ruling and is_graded else said
        who = person.id, person.name, person.email, each.lesson
        late = (each.days_late, each.penalty) if is_graded else (None, None)
        comments = "\n".join(f"{name}: {text}" for name, text in sorted(each.comments.items()))
        rows.append((*who, each.status, each.grade, each.out_of, *late, comments, " ".join(said)))
    for handin in term.unplaced:
        for person in term.people.owners[handin.number]:
            who = person.id, person.name, person.email, ""
            rows.append((*who, REFUSED, None, None, None, None, "", handin.problem))
    return Export(as_csv([_COLUMNS, *sorted(rows, key=lambda row: str(row[0]).casefold())]))
