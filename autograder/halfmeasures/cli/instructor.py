"""`handout` and `grade`."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from halfmeasures.classroom.lms import LAYOUTS
from halfmeasures.classroom.paths import GRADES, results_folder
from halfmeasures.cli import common, terminal
from halfmeasures.cli.terminal import say, warn
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.files import write_atomically

if TYPE_CHECKING:
    from halfmeasures.classroom.course import Course
    from halfmeasures.classroom.records.report import ReportRow
    from halfmeasures.classroom.run import GradeOrder, Summary


def register(commands: common.Commands) -> None:
    handout = commands.add_parser("handout", help="make a zip of lessons for students")
    add = handout.add_argument
    add("lessons", nargs="+", metavar="LESSON", help="id or number")
    add("--out", type=Path, default=Path("handout.zip"), metavar="ZIP", help="default handout.zip")
    add("--exchange", type=Path, metavar="DIR", help="also set DIR up for nbgrader's exchange")
    handout.set_defaults(run=_handout)

    grade = commands.add_parser("grade", help="grade a notebook, a folder of them or an LMS zip")
    add = grade.add_argument
    add(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="a notebook, a folder or an LMS's zip; or a lesson's number, to score your own copy "
        "and record nothing",
    )
    add(
        "--student",
        action="append",
        default=[],
        metavar="ID",
        help="whose the files are; repeat it for a team. With a roster, they must be known already",
    )
    add("--layout", choices=LAYOUTS, help="how the files are named (default: tell from them all)")
    add(
        "--teams",
        action=argparse.BooleanOptionalAction,
        help="whether a file from Canvas counts for everyone in its sender's group on the roster",
    )
    add("--worksheet", type=Path, metavar="CSV", help="Moodle's, for times, drafts and teams")
    add("--dry-run", action="store_true", help="show what would change, and change nothing")
    add_grading_options(grade)
    grade.set_defaults(run=_grade)

    add_term_options(grade)
    handout.add_argument("--course", type=Path, metavar="TOML", help="default ./course.toml")


def add_grading_options(parser: argparse.ArgumentParser) -> None:
    seeds = "training's data and weights, and the checks of your own notebook"
    common.add_run_options(parser, out=GRADES, seeds=seeds)
    parser.set_defaults(out=None)
    add = parser.add_argument
    add(
        "--jobs",
        type=common.positive,
        metavar="N",
        help="notebooks at once (default one for each core or GPU, as far as memory allows)",
    )
    add("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler's workers")
    add("--force", action="store_true", help="run unchanged submissions again")
    add("--no-sandbox", action="store_true", help="run students' code with your own rights")
    add("--no-fork", action="store_true", help="start each kernel from nothing, which is slower")


def add_term_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--lesson",
        action="append",
        default=[],
        help="the lesson of the assignment; repeat it if one assignment took several",
    )
    add("--roster", type=Path, metavar="FILE", help="CSV or .xlsx; it is remembered")
    add("--course", type=Path, metavar="TOML", help=common.COURSE_HELP)


def lesson_ids(names: list[str]) -> list[str]:
    from halfmeasures.lessons import find_lesson

    return list(dict.fromkeys(find_lesson(name).id for name in names))


def course_of(arguments: argparse.Namespace, out: Path) -> "Course":
    from halfmeasures.classroom.course import find_course

    course = find_course(arguments.course, out)
    return course.replace(roster=arguments.roster, is_given=True) if arguments.roster else course


def _handout(arguments: argparse.Namespace) -> int:
    from halfmeasures.classroom.course import find_course
    from halfmeasures.lessons import find_lesson
    from halfmeasures.lessons.tracks import extras_for

    lessons, folder = lesson_ids(arguments.lessons), arguments.exchange
    course = find_course(arguments.course, folder)
    if arguments.out.suffix.lower() != ".zip":
        raise HalfMeasuresError(f"--out names the zip to write, and {arguments.out} is not a .zip.")
    from halfmeasures.classroom import session
    from halfmeasures.classroom.handout import archive, wheel

    write_atomically(arguments.out, archive.handout(list(map(find_lesson, lessons)), course))
    solutions = "with worked solutions" if course.solutions else "no solutions"
    say(f"Wrote {arguments.out}: {', '.join(lessons)}, the package, {solutions}.")
    if folder:
        with session.opened(folder, course, warn, create=True) as held:
            held.add_lessons(lessons)
            held.read_gradebook()
            held.publish()
        if changes := held.changes():
            terminal.print_changes(changes, dry_run=False)
        say("The exchange carries only notebooks. Install the zip's wheel for the hub's students:")
        say(f'  pip install "{wheel.NAME}[{extras_for(map(find_lesson, lessons))}]"')
        say(f"Then, in {folder}, run: nbgrader release_assignment {lessons[0]}")
    return 0


@contextmanager
def progress(total: int) -> Iterator[Callable[[], None]]:
    with common.progress_bar() as bar:
        task = bar.add_task(f"Running {terminal.count(total, 'notebook')}", total=total)
        yield lambda: bar.advance(task)


def _grade(arguments: argparse.Namespace) -> int:
    out = results_folder(arguments.out)
    lessons, course = lesson_ids(arguments.lesson), course_of(arguments, out)
    settings = common.run_settings(arguments)
    from halfmeasures.classroom import own_check
    from halfmeasures.classroom.run import GradeOrder, grade_class

    paths = list(map(own_check.path_or_own_copy, arguments.paths))
    order = GradeOrder(
        paths=paths,
        by_number=not set(paths) & set(arguments.paths),
        out=out,
        settings=settings,
        course=course,
        lessons=lessons,
        jobs=arguments.jobs,
        scheduler=arguments.scheduler,
        force=arguments.force,
        sandbox=not arguments.no_sandbox,
        fork=not arguments.no_fork,
        students=arguments.student,
        layout=arguments.layout,
        teams=arguments.teams,
        worksheet=arguments.worksheet,
        dry_run=arguments.dry_run,
    )
    summary = grade_class(order, warn, progress)
    print_summary(order, summary)
    return int(any(result.score is None for result in summary.results))


def print_summary(order: "GradeOrder", summary: "Summary") -> None:
    results, term = summary.results, summary.term
    for line in summary.decided:
        say(line)
    for result in results if len(results) == 1 or not term else ():
        _print_notebook(result)
    if not term:
        for page in (each.feedback for each in results if each.feedback and not order.dry_run):
            say(f"The feedback, with pictures: {order.out / page}")
        say("This is in no class's record. An instructor enters it with --student ID.")
        return
    refused = sum(result.score is None for result in results)
    counts = {
        "refused": refused,
        "unchanged and not run again": sum(result.cached for result in results),
        "superseded": sum(bool(result.superseded_by) for result in results),
        "other files or folders ignored": len(summary.ignored),
    }
    more = "".join(f", {count} {label}" for label, count in counts.items() if count)
    say(f"{len(results) - refused} graded{more}.")
    terminal.print_changes(summary.changes, order.dry_run)
    kept = [f"{r.path}: {r.message}" for r in results if r.score is None and r.grade is not None]
    terminal.section("Not run this time, so the earlier grade stands", kept, ".")
    terminal.print_attention(
        term, {term.submissions[r.submission or 0].assignment for r in results}
    )
    written = f"In {order.out}: class.html, feedback/, autograded/ and report.json."
    say("\nThis was a dry run: nothing was changed." if order.dry_run else f"\n{written}")


def _print_notebook(result: "ReportRow") -> None:
    if result.score is None:
        say(f"{result.path} has no score. {result.message}")
        return
    say(f"{result.path}, {result.lesson}: {result.score:g}/{result.max_score:g}")
    for each in result.exercises:
        say(f"  {each['id']}: {each['score']:g}/{each['max_score']:g}")
        said = [each["message"], each.get("saved_pass") or ""] if each["turn"] else []
        for line in "\n".join(said).strip().splitlines():
            say(f"    {line}")
    if result.message:
        say(f"  {result.message}")
