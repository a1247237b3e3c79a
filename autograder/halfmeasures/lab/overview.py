"""The course map: what is done, and what is next."""

from dataclasses import dataclass
from html import escape

from halfmeasures.lab import progress
from halfmeasures.lab.output import show
from halfmeasures.lessons import Lesson, all_lessons


@dataclass(frozen=True)
class Standing:
    """How far a learner is in one lesson."""

    lesson: Lesson
    waiting: list[str]

    @property
    def state(self) -> str:
        total = len(self.lesson.points)
        return f"{total - len(self.waiting)} of {total} checks" if self.waiting else "✓ done"


def standings(kept: progress.Progress) -> list[Standing]:
    return [
        Standing(lesson, [name for name in lesson.points if not kept.has_passed(lesson.id, name)])
        for lesson in all_lessons()
    ]


def next_step(rows: list[Standing]) -> str:
    """A lesson that is under way comes before one that is not yet begun."""
    waiting = [row for row in rows if row.waiting]
    if not waiting:
        return "You have finished the course."
    row = next((row for row in waiting if len(row.waiting) < len(row.lesson.points)), waiting[0])
    return f"Next: {row.waiting[0]}, in {row.lesson.id}."


def course_map() -> None:
    """Show every lesson, with a link to it and the checks passed so far."""
    rows = standings(progress.current())
    cell = '<td style="text-align:left">{}</td>'
    body = "".join(
        "<tr>"
        + cell.format(f'<a href="{row.lesson.id}/{row.lesson.id}.ipynb">{row.lesson.id}</a>')
        + cell.format(escape(row.lesson.summary))
        + cell.format(f"{row.lesson.minutes} min")
        + cell.format(row.state)
        + "</tr>"
        for row in rows
    )
    text = "\n".join([*(f"{row.lesson.id}: {row.state}" for row in rows), next_step(rows)])
    show(text, html=f"<p><b>{escape(next_step(rows))}</b></p><table>{body}</table>")
