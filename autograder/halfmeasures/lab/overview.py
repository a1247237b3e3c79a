"""The course map: what is done, and what is next."""

from dataclasses import dataclass
from html import escape

from halfmeasures.lab import progress
from halfmeasures.lab.output import show
from halfmeasures.lessons import Lesson, all_lessons
from halfmeasures.lessons.tracks import TRACKS, Track, track_of


@dataclass(frozen=True)
class Standing:
    """How far a learner is in one lesson."""

    lesson: Lesson
    waiting: list[str]

    @property
    def is_begun(self) -> bool:
        return len(self.waiting) < len(self.lesson.points)

    @property
    def state(self) -> str:
        total = len(self.lesson.points)
        return f"{total - len(self.waiting)} of {total} checks" if self.waiting else "✓ done"


def standings(kept: progress.Progress, track: Track | None) -> list[Standing]:
    """For one track's own lessons, or with None for the lesson that begins them all."""
    return [
        Standing(lesson, [name for name in lesson.points if not kept.has_passed(lesson.id, name)])
        for lesson in all_lessons()
        if track_of(lesson) is track
    ]


def sections(kept: progress.Progress) -> list[tuple[str, str, list[Standing]]]:
    """The map's parts, each with its heading and its advice."""
    first = ("Begin here", "Then take either track, or both.", standings(kept, None))
    return [first, *((t.title, t.advice, standings(kept, t)) for t in TRACKS.values())]


def _next_in(rows: list[Standing]) -> str:
    """A lesson that is under way comes before one that is not yet begun."""
    waiting = [row for row in rows if row.waiting]
    row = next((row for row in waiting if row.is_begun), waiting[0])
    return f"{row.waiting[0]}, in {row.lesson.id}."


def next_step(kept: progress.Progress) -> str:
    """In the track that the learner chose or has begun. Before that, in each."""
    first, rows = standings(kept, None), {t: standings(kept, t) for t in TRACKS.values()}
    begun = [t for t in rows if t.id == kept.track or any(row.is_begun for row in rows[t])]
    begun.sort(key=lambda track: track.id != kept.track)
    unfinished = [track for track in rows if any(row.waiting for row in rows[track])]
    taken = [*first, *(row for track in begun for row in rows[track])]
    if any(row.waiting for row in taken):
        return f"Next: {_next_in(taken)}"
    if not unfinished:
        return "You have finished the course."
    if begun:
        other = unfinished[0]
        return f"{begun[0].title} is done. {other.title} begins with {_next_in(rows[other])}"
    core, other = unfinished
    return f"Next: {_next_in(rows[core])} {other.title} begins with {_next_in(rows[other])}"


def course_map() -> None:
    """Show every lesson, with a link to it and the checks passed so far."""
    kept = progress.current()
    cell = '<td style="text-align:left">{}</td>'
    heading = (
        '<tr><td colspan="4" style="text-align:left; padding-top:1.2em"><b>{}.</b> {}</td></tr>'
    )
    body, lines = "", []
    for title, advice, rows in sections(kept):
        body += heading.format(escape(title), escape(advice))
        body += "".join(
            "<tr>"
            + cell.format(f'<a href="{row.lesson.id}/{row.lesson.id}.ipynb">{row.lesson.id}</a>')
            + cell.format(escape(row.lesson.summary))
            + cell.format(f"{row.lesson.minutes} min")
            + cell.format(row.state)
            + "</tr>"
            for row in rows
        )
        lines += [f"{title}. {advice}", *(f"  {row.lesson.id}: {row.state}" for row in rows)]
    step = next_step(kept)
    show("\n".join([*lines, step]), html=f"<p><b>{escape(step)}</b></p><table>{body}</table>")
