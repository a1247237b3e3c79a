"""The instructor's page: every student in every lesson, and whatever needs a look."""

import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from halfmeasures.classroom.pages.rendering import template
from halfmeasures.classroom.records import attention
from halfmeasures.classroom.records.people import Person
from halfmeasures.classroom.records.standings import (
    EXCUSED,
    MISSING,
    REFUSED,
    WAITING,
    GradeStanding,
    Term,
    points_of,
)
from halfmeasures.lessons import find_lesson

_BINS = 10


@dataclass(frozen=True)
class _StudentRow:
    """An excused lesson counts neither towards `total` nor towards `possible`.

    There is no total while a lesson has no score or waits, since that is not a 0.
    """

    person: Person
    standings: list[GradeStanding]
    total: float | None
    possible: float


def render(term: Term) -> str:
    rows = []
    for person in term.students:
        standings = [term.standing(person, lesson) for lesson in term.lessons]
        possible = sum(each.out_of for each in standings if each.status != EXCUSED)
        is_open = any(each.status in (REFUSED, WAITING) for each in standings)
        total = None if is_open else sum(each.grade or 0 for each in standings)
        rows.append(_StudentRow(person, standings, total, possible))
    to_check = attention.to_check(term)
    return template("class.html").render(
        course=term.course,
        rows=rows,
        sections=sorted({p.listed.section for p in term.students if p.listed and p.listed.section}),
        lessons=[_lesson(term, lesson) for lesson in term.lessons],
        no_score=attention.without_a_score(term),
        to_check=to_check,
        doubted={(item.person, item.lesson) for item in to_check},
        review=attention.for_review(term),
        shared=attention.shared_keys(term),
        page_of=lambda person, lesson: f"feedback/{quote(person.id)}/{lesson}/{lesson}.html",
    )


def _lesson(term: Term, lesson: str) -> dict[str, Any]:
    standings = [each for each in term.standings if each.lesson == lesson]
    grades, out_of = [s.grade for s in standings if s.grade is not None], term.course.points(lesson)
    counts = [0] * (_BINS + 1)  # The last is for full marks.
    for share in (each.share for each in standings if each.share is not None):
        counts[max(0, min(_BINS, int(round(_BINS * share, 6))))] += 1
    checked: dict[str, list[tuple[Person, dict[str, Any]]]] = defaultdict(list)
    for standing in standings:
        for exercise in standing.exercises:
            checked[exercise["id"]].append((standing.person, exercise))
    return {
        "lesson": find_lesson(lesson),
        "out_of": out_of,
        "graded": len(grades),
        "median": statistics.median(grades) if grades else None,
        "bins": [(out_of * step / _BINS, count) for step, count in enumerate(counts)],
        "tallest": max(*counts, 1),
        "missing": [each.person for each in standings if each.status == MISSING],
        "excused": [each.person for each in standings if each.status == EXCUSED],
        "exercises": [
            _exercise(name, checked[name]) for name in points_of(lesson) if checked[name]
        ],
    }


def _exercise(name: str, checked: list[tuple[Person, dict[str, Any]]]) -> dict[str, Any]:
    failed = [(person, each) for person, each in checked if each["turn"]]
    takers, examples = defaultdict(list), {}
    for person, each in (pair for pair in failed if not pair[1].get("untouched")):
        takers[each["turn"]].append(person)
        examples[each["turn"]] = each["message"][:400]
    turns = sorted(takers, key=lambda turn: -len(takers[turn]))
    return {
        "id": name,
        "checked": len(checked),
        "passed": len(checked) - len(failed),
        "turns": [(turn, takers[turn], examples[turn]) for turn in turns],
        "untouched": [person for person, each in failed if each.get("untouched")],
    }
