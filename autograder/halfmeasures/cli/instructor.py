"""`handout`, `grade` and `export`."""

import argparse
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from halfmeasures.cli import common
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.files import write_atomically

if TYPE_CHECKING:
    from halfmeasures.classroom.course import Course
    from halfmeasures.classroom.run import Summary

_GRADES = "grades"


def register(commands: common.Commands) -> None:
    handout = commands.add_parser("handout", help="make a zip of lessons for students")
    add = handout.add_argument
    add("lessons", nargs="+", metavar="LESSON", help="id or number")
    add("--out", type=Path, default=Path("handout.zip"), metavar="ZIP", help="default handout.zip")
    add("--exchange", type=Path, metavar="DIR", help="also set DIR up for nbgrader's exchange")
    handout.set_defaults(run=_handout)

    grade = commands.add_parser("grade", help="grade a notebook, a folder of them or an LMS zip")
    add = grade.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH")
    common.add_run_options(grade, out=_GRADES)
    add("--jobs", type=common.positive, metavar="N", help="at once (default one a core or a GPU)")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler's workers")
    add("--force", action="store_true", help="run unchanged submissions again")
    add("--no-sandbox", action="store_true", help="run students' code with your own rights")
    add("--no-fork", action="store_true", help="start each kernel from nothing, which is slower")
    grade.set_defaults(run=_grade)

    export = commands.add_parser("export", help="write the grades as an LMS takes them")
    add = export.add_argument
    add("grades", nargs="?", type=Path, metavar="DIR", help=f"grade's --out (default {_GRADES})")
    add("--format", choices=("csv", "canvas", "moodle", "gradescope"), default="csv")
    add("--worksheet", type=Path, metavar="CSV", help="Moodle's worksheet, or Canvas's export")
    add("--out", type=Path, metavar="FILE", help="default a file in DIR, named after the format")
    export.set_defaults(run=_export)

    for parser in (grade, export):
        add = parser.add_argument
        add("--lesson", action="append", default=[], help="take only this lesson; may be repeated")
        add("--roster", type=Path, metavar="CSV", help="in place of the course file's")
    for parser in (handout, grade, export):
        parser.add_argument("--course", type=Path, metavar="TOML", help="default ./course.toml")


def _plain(text: str) -> str:
    """Students' text, without what a terminal would act on."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)


def _warn(text: str) -> None:
    print(_plain(text), file=sys.stderr)


def _ids(names: list[str]) -> list[str]:
    from halfmeasures.lessons import find_lesson

    return list(dict.fromkeys(find_lesson(name).id for name in names))


def _course(arguments: argparse.Namespace, out: Path) -> "Course":
    from halfmeasures.classroom.course import find_course

    course = find_course(arguments.course, out)
    return replace(course, roster=arguments.roster or course.roster)


def _handout(arguments: argparse.Namespace) -> int:
    from halfmeasures.classroom.course import find_course, remember
    from halfmeasures.lessons import find_lesson

    lessons, folder = _ids(arguments.lessons), arguments.exchange
    course = find_course(arguments.course, folder)
    if arguments.out.suffix.lower() != ".zip":
        raise HalfMeasuresError(f"--out names the zip to write, and {arguments.out} is not a .zip.")
    from halfmeasures.classroom import locking
    from halfmeasures.classroom.handout import archive as handout
    from halfmeasures.classroom.handout import exchange as nbgrader_folder
    from halfmeasures.classroom.records import gradebook

    write_atomically(arguments.out, handout.handout(list(map(find_lesson, lessons)), course))
    solutions = "with worked solutions" if course.solutions else "no solutions"
    print(f"Wrote {arguments.out}: {', '.join(lessons)}, the package, {solutions}.")
    if folder:
        url = course.gradebook_url(folder)
        with locking.exclusive(folder, url, _warn), gradebook.opened(url, course) as book:
            remember(course, folder)
            nbgrader_folder.prepare(folder, course, lessons)
            for lesson in lessons:
                book.add_lesson(lesson)
        print(f"In {folder}, run: nbgrader release_assignment {lessons[0]}")
    return 0


@contextmanager
def _bar(total: int) -> Iterator[Callable[[], None]]:
    with common.progress_bar() as bar:
        task = bar.add_task(f"Running {total} notebook{'s' * (total != 1)}", total=total)
        yield lambda: bar.advance(task)


def _grade(arguments: argparse.Namespace) -> int:
    lessons, course = _ids(arguments.lesson), _course(arguments, arguments.out)
    settings = common.run_settings(arguments)
    from halfmeasures.classroom.run import Order, grade_class

    order = Order(
        arguments.paths, arguments.out, settings, course, lessons, arguments.jobs,
        arguments.scheduler, arguments.force, not arguments.no_sandbox, not arguments.no_fork,
    )  # fmt: skip
    summary = grade_class(order, _warn, _bar)
    _print_summary(summary)
    print(f"In {arguments.out}: report.json, class.html, feedback/ and autograded/.")
    return int(any(result.score is None for result in summary.results))


def _print_summary(summary: "Summary") -> None:
    results = summary.results
    adjusted = any(r.grade is not None and r.grade != r.score for r in results)
    table = common.table("student", "lesson", "score", *["grade"] * adjusted, "")
    for result in results:
        score = "refused" if result.score is None else f"{result.score:g}/{result.max_score:g}"
        grade = "-" if result.grade is None else f"{result.grade:g}/{result.out_of:g}"
        missed = ", ".join(each["id"] for each in result.exercises if each["turn"])
        late = f"Days late: {result.days_late}." if result.days_late else ""
        note = " ".join(filter(None, [missed and f"Not yet: {missed}.", late, result.message]))
        table.add_row(
            result.student, result.lesson or "-", score, *[grade] * adjusted, _plain(note)
        )
    common.console().print(table)
    if len(results) == 1:
        for exercise in (each for each in results[0].exercises if each["turn"]):
            print(_plain(f"{exercise['id']}: {exercise['message']}\n"))
    for key, students in summary.shared_keys.items():
        print(_plain(f"More than one student used the key {key}: {', '.join(students)}."))
    refused = sum(result.score is None for result in results)
    counts = {
        "refused": refused,
        "unchanged and not run again": sum(result.cached for result in results),
        "superseded": sum(bool(result.superseded_by) for result in results),
        "other files or folders ignored": len(summary.ignored),
    }
    more = "".join(f", {count} {label}" for label, count in counts.items() if count)
    print(f"{len(results) - refused} graded{more}.")


def _export(arguments: argparse.Namespace) -> int:
    folder, target, kind = arguments.grades, arguments.out, arguments.format
    into = target if target and target.is_dir() else None
    folder = folder or into or Path(_GRADES)  # So that grade's --out can be repeated here.
    lessons, course = _ids(arguments.lesson), _course(arguments, folder)
    from halfmeasures.classroom.exports import canvas, gradescope, moodle, sheet

    if kind == "gradescope":
        lessons = lessons or list(course.lessons)
        if len(lessons) != 1:
            raise HalfMeasuresError("A Gradescope autograder grades one lesson. Give --lesson.")
        name, export = f"gradescope-{lessons[0]}.zip", gradescope.autograder(lessons[0], course)
    else:
        name = "grades.csv" if kind == "csv" else f"{kind}.csv"
        rows = sheet.read_rows(folder, course, lessons, _warn)
        export = {
            "csv": lambda: sheet.plain(rows),
            "canvas": lambda: canvas.canvas(rows, course, arguments.worksheet),
            "moodle": lambda: moodle.moodle(rows, arguments.worksheet),
        }[kind]()
        if blank := [row.label for row in rows if not row.marks]:
            export.notices.append(f"No grade, which is not a 0, for: {', '.join(blank)}.")
    target = target if target and not into else (into or folder) / name
    for given in filter(None, (arguments.worksheet, course.roster, course.path)):
        if target.resolve() == given.resolve():
            raise HalfMeasuresError(f"{target} is an input, and is not written over. Give --out.")
    write_atomically(target, export.content)
    for line in (*export.notices, *(f"Left out: {each}" for each in export.left_out)):
        _warn(line)
    print(f"Wrote {target}.")
    return int(bool(export.left_out))
