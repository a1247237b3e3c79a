"""Which lesson an assignment is for. The wrong one would post another week's grades."""

from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.lms.canvas.api.snapshot import CanvasSnapshot
from halfmeasures.classroom.records.standings import Term
from halfmeasures.classroom.run import Summary
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.lessons import all_lessons


def lesson_for(snapshot: CanvasSnapshot, term: Term) -> str | None:
    """The one whose column it is in the course file, or that it is named after."""
    assignment = snapshot.assignment
    by_column = [
        lesson
        for lesson, settings in term.course.lessons.items()
        if (column := settings.canvas_column or settings.column)
        and (column == assignment.name or column.endswith(f" ({assignment.id})"))
    ]
    by_name = [
        lesson.id
        for lesson in all_lessons()
        if any(_spaced(name) in _spaced(assignment.name) for name in (lesson.id, lesson.title))
    ]
    found = by_column or by_name
    return found[0] if len(found) == 1 else None


def _spaced(name: str) -> str:
    return f" {' '.join(naming.words(name))} "


def lesson_graded(snapshot: CanvasSnapshot, summary: Summary) -> str:
    """The one that most students handed in, unless it has come from another assignment before."""
    assert summary.term
    submissions = summary.term.submissions
    lessons = {
        submissions[each.submission].assignment for each in summary.results if each.submission
    }
    lesson = lessons.pop() if len(lessons) == 1 else None
    absent = {str(n) for n, each in snapshot.submissions.items() if not each.submitted_at}
    from_canvas = (each for each in submissions.values() if each.sender.kind == naming.CANVAS)
    if not lesson or any(h.assignment == lesson and h.sender.lms_id in absent for h in from_canvas):
        raise HalfMeasuresError(
            f"It is not clear which lesson {snapshot.assignment.name} is for, so nothing was "
            "posted. Give --lesson."
        )
    return lesson
