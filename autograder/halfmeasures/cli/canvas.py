"""`canvas`."""

import argparse
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from halfmeasures.classroom.paths import results_folder
from halfmeasures.cli import common, instructor, terminal
from halfmeasures.cli.terminal import say, warn
from halfmeasures.errors import HalfMeasuresError

if TYPE_CHECKING:
    from halfmeasures.classroom.lms.canvas.api.client import CanvasClient
    from halfmeasures.classroom.lms.canvas.api.plan import PostPlan
    from halfmeasures.classroom.lms.canvas.api.snapshot import CanvasSnapshot
    from halfmeasures.classroom.records.standings import Term

TOKEN_VARIABLE = "CANVAS_API_TOKEN"


def register(commands: common.Commands) -> None:
    canvas = commands.add_parser(
        "canvas", help="fetch a Canvas assignment, grade it, and post the grades and feedback"
    )
    add = canvas.add_argument
    add("address", metavar="ASSIGNMENT_URL", help=f"the token comes from {TOKEN_VARIABLE}")
    add("--yes", action="store_true", help="post without asking")
    add("--dry-run", action="store_true", help="show what would change, and change nothing")
    instructor.add_grading_options(canvas)
    instructor.add_term_options(canvas)
    canvas.set_defaults(run=_canvas)


@contextmanager
def _token() -> Iterator[str]:
    """It is out of the environment meanwhile, so no process that we start inherits it."""
    given = os.environ.pop(TOKEN_VARIABLE, None)
    try:
        if not re.fullmatch(r"[!-~]+", token := (given or "").strip()):
            wrong = "has a space or a character that no token has" if token else "is not set"
            raise HalfMeasuresError(
                f"{TOKEN_VARIABLE} {wrong}. Canvas makes a token under Account, Settings, "
                "New Access Token."
            )
        yield token
    finally:
        os.environ |= {TOKEN_VARIABLE: given} if given is not None else {}


@contextmanager
def _bar(label: str, total: int) -> Iterator[Callable[[], None]]:
    with common.progress_bar() as bar:
        task = bar.add_task(label, total=total)
        yield lambda: bar.advance(task)


def _canvas(arguments: argparse.Namespace) -> int:
    with _token() as token:
        from halfmeasures.classroom.lms.canvas.api.client import CanvasClient, read_address

        with closing(CanvasClient(read_address(arguments.address), token)) as client:
            return _grade_and_post(arguments, client)


def _grade_and_post(arguments: argparse.Namespace, client: "CanvasClient") -> int:
    from halfmeasures.classroom import session
    from halfmeasures.classroom.lms.canvas.api import ledger
    from halfmeasures.classroom.lms.canvas.api.fetch import fetch
    from halfmeasures.classroom.lms.canvas.api.lesson import lesson_for, lesson_graded
    from halfmeasures.classroom.lms.canvas.api.plan import make_plan
    from halfmeasures.classroom.lms.canvas.api.snapshot import take_snapshot
    from halfmeasures.classroom.run import GradeOrder, grade_class

    out, lessons = results_folder(arguments.out), instructor.lesson_ids(arguments.lesson)
    course, settings = instructor.course_of(arguments, out), common.run_settings(arguments)
    if len(lessons) > 1:
        raise HalfMeasuresError("A Canvas assignment holds one lesson's grades. Give one --lesson.")
    snapshot = take_snapshot(client)
    if not (total := sum(bool(each.submitted_at) for each in snapshot.submissions.values())):
        say(f"No student has handed anything in to {snapshot.assignment.name}.")
        return 0
    with session.opened(out, course, lambda _: None, dry_run=True, create=True) as held:
        before = held.term
    named = lessons[0] if lessons else lesson_for(snapshot, before)
    with tempfile.TemporaryDirectory(prefix="hm-") as scratch:
        with _bar(f"Fetching {terminal.count(total, 'submission')}", total) as advance:
            fetched = fetch(client, snapshot, Path(scratch), before.submissions.values(), advance)
        order = GradeOrder(
            paths=[fetched.folder],
            out=out,
            settings=settings,
            course=course,
            lessons=[named] if named else [],
            jobs=arguments.jobs,
            scheduler=arguments.scheduler,
            force=arguments.force,
            sandbox=not arguments.no_sandbox,
            fork=not arguments.no_fork,
            layout="canvas",
            teams=False,  # Each member of a group has the group's files.
            dry_run=arguments.dry_run,
            amend=fetched.amend,
            label=str(snapshot.address),
        )
        summary = grade_class(order, warn, instructor.progress)
    instructor.print_summary(order, summary)
    assert summary.term
    lesson = named or lesson_graded(snapshot, summary)
    if arguments.dry_run:
        plan = make_plan(summary.term, lesson, snapshot, fetched.failures)
        _print_plan(snapshot, plan)
        say("\nThis was a dry run: nothing was posted.")
        return int(bool(plan.left_out))
    with session.opened(out, course, warn) as held:
        plan = make_plan(held.term, lesson, snapshot, fetched.failures)
        _print_plan(snapshot, plan)
        if not plan.changes:
            ledger.enter(held.record, ledger.POSTED, client.address, lesson, plan.agreed)
            return int(bool(plan.left_out))
        if not (arguments.yes or _is_confirmed(plan)):
            return 1
        return _post(client, held.term, snapshot, plan)


def _print_plan(snapshot: "CanvasSnapshot", plan: "PostPlan") -> None:
    """In full, since the yes is for what was shown."""
    assignment = snapshot.assignment
    say(f"\n{plan.lesson} goes to {assignment.name}, out of {assignment.points_possible or 0:g}.")
    sections: dict[str, Sequence[object]] = {
        "Would change in Canvas": plan.changes,
        "Left out of Canvas": plan.left_out,
        "To note": plan.notes,
    }
    for heading, lines in sections.items():
        terminal.section(heading, lines, "", most=len(lines))
    if not plan.changes:
        say("\nThere is nothing to post.")


def _is_confirmed(plan: "PostPlan") -> bool:
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        say("\nNothing was posted, since there is no terminal to ask on. To post, give --yes.")
        return False
    try:
        answer = input(f"\nPost for {terminal.count(len(plan.changes), 'student')}? [y/N] ")
    except EOFError:
        answer = ""
    if not (is_yes := answer.strip().lower() in ("y", "yes")):
        say("Nothing was posted.")
    return is_yes


def _post(
    client: "CanvasClient", term: "Term", snapshot: "CanvasSnapshot", plan: "PostPlan"
) -> int:
    from halfmeasures.classroom.lms.canvas.api.post import PostProgress, post

    done, total = PostProgress(), len(plan.changes)
    try:
        with _bar("Posting", total) as advance:
            post(client, term, snapshot.assignment, plan, done, advance)
    finally:
        terminal.section("Failed", done.failed, "", most=total)
        say(f"\nPosted for {len(done.posted)} of {terminal.count(total, 'student')}.")
        if len(done.posted) < total:
            posted = [each.standing.person.id for each in done.posted]
            terminal.section("Posted", posted, "", most=total)
            say("\nRun the same command again to finish. It posts nothing twice.")
    return 2 if len(done.posted) < total else int(bool(plan.left_out))
