"""The Markdown that leads from one notebook to another: the course map, and each lesson's end."""

from collections.abc import Iterable

from halfmeasures.lessons import Lesson, all_lessons
from halfmeasures.lessons.tracks import TRACKS, track_of

NEXT_HEADING = "### Where to go next"


def _link(lesson: Lesson, up: str = "") -> str:
    return f"[{lesson.id[:2]} · {lesson.title}]({up}{lesson.id}/{lesson.id}.ipynb)"


def _table(lessons: Iterable[Lesson]) -> str:
    rows = [f"| {_link(each)} | {each.summary} | {each.minutes} |" for each in lessons]
    return "\n".join(["| lesson | about | minutes |", "|:--|:--|--:|", *rows])


def lesson_map() -> str:
    """Every lesson, by track, with links that work from the top of the course folder."""
    parts = ["## Begin here", _table(each for each in all_lessons() if not track_of(each))]
    for track in TRACKS.values():
        parts += [f"## {track.title}", track.advice, _table(track.lessons)]
    return "\n\n".join(parts)


def where_next(lesson: Lesson) -> str:
    """A lesson's last cell: the next of its track, or else where the other tracks begin."""
    own = track_of(lesson)
    if own and (later := own.lessons[own.lessons.index(lesson) + 1 :]):
        return f"{NEXT_HEADING}\n\n{_link(later[0], '../')}"
    opening = (
        "That was the last lesson of this track. [The course map](../welcome.ipynb) shows the rest."
        if own
        else "The course has two tracks from here. Take either, or both."
    )
    others = [
        f"- **{track.title}.** {track.advice} It begins at {_link(track.lessons[0], '../')}."
        for track in TRACKS.values()
        if track is not own
    ]
    return "\n\n".join([NEXT_HEADING, opening, "\n".join(others)])
