"""`show`, and the commands with which an instructor puts a grade right."""

import argparse
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from halfmeasures.classroom.paths import results_folder
from halfmeasures.cli import common, terminal
from halfmeasures.cli.terminal import say, warn

if TYPE_CHECKING:
    from halfmeasures.classroom.records.entries import Decision
    from halfmeasures.classroom.records.standings import Term
    from halfmeasures.classroom.session import TermSession

_ARGUMENTS: dict[str, tuple[Callable[[str], object], str]] = {
    "number": (common.positive, "as `halfmeasures show` lists it"),
    "student": (str, "an id, e-mail address, Canvas id or full name"),
    "other": (str, "the same person, under another id"),
    "lesson": (str, "id or number"),
    "grade": (float, "on the course's scale; no late penalty is taken from it"),
    "when": (
        str,
        "a number of days, or a time such as 2027-03-04T18:30, in the course file's timezone or "
        "with an offset such as -05:00",
    ),
}
_DRY_RUN = "show what would change, and change nothing"
_DECISIONS = {
    "choose": ("number", "count this submission, or this side of a conflict between markers"),
    "accept": ("number", "count a notebook that was submitted for the wrong lesson"),
    "drop": ("number", "stop counting a submission; the record keeps it"),
    "merge": ("student other", "make one student of two"),
    "set-grade": ("student lesson grade", "give a grade of your own"),
    "excuse": ("student lesson", "leave a lesson out of a student's total"),
    "late": ("number when", "say how late a submission was, or each waiting file of a download"),
    "extend": ("student lesson when", "move a student's due date"),
    "confirm": ("student lesson", "say that you have looked at a grade that needed attention"),
    "undo": (
        "number",
        "take back a decision, a mark, a download, or anything else that show lists",
    ),
}
_DETAILS = {
    "merge": "The id on the roster is kept, or else STUDENT.",
    "extend": "It replaces any earlier extension.",
    "confirm": "Of a sender who resembles a student on the roster, it says that they are someone "
    "else.",
    "undo": "An undo can itself be undone.",
}


def register(commands: common.Commands) -> None:
    show = commands.add_parser("show", help="a student's submissions, or the term's open matters")
    show.add_argument("student", nargs="?", metavar="STUDENT", help=_ARGUMENTS["student"][1])
    show.add_argument("--save", type=Path, metavar="DIR", help="copy the student's files there")
    show.set_defaults(run=_show)
    join = commands.add_parser("join", help="bring in another marker's work on this class")
    join.add_argument("folder", type=Path, metavar="FOLDER", help="their results folder")
    join.add_argument("--dry-run", action="store_true", help=_DRY_RUN)
    join.set_defaults(run=_join)
    parsers = [show, join]
    for name, (arguments, purpose) in _DECISIONS.items():
        description = f"{purpose[0].upper()}{purpose[1:]}. {_DETAILS.get(name, '')}"
        parsers.append(parser := commands.add_parser(name, help=purpose, description=description))
        add = parser.add_argument
        for argument in arguments.split():
            kind, meaning = _ARGUMENTS[argument]
            add(argument, type=kind, metavar=argument.upper(), help=meaning)
        if name == "confirm":
            add("--clear-marks", action="store_true", help="and remove its marks and comments")
        add("--note", default="", metavar="TEXT", help="your reason; students do not see it")
        add("--dry-run", action="store_true", help=_DRY_RUN)
        add(
            "--again",
            action="store_true",
            help="without this, repeating a decision does nothing, even after an undo",
        )
        parser.set_defaults(run=_decide, command=name)
    for parser in parsers:
        add = parser.add_argument
        add("--out", type=Path, metavar="DIR", help=common.RESULTS_HELP)
        add("--course", type=Path, metavar="TOML", help=common.COURSE_HELP)


def _decision(term: "Term", arguments: argparse.Namespace) -> "Decision | None":
    from halfmeasures.classroom.records import decisions
    from halfmeasures.classroom.records.entries import Action
    from halfmeasures.lessons import find_lesson

    action = Action.CHOOSE if arguments.command == "accept" else Action(arguments.command)
    if action is Action.UNDO:
        return decisions.undo(term, arguments.number)
    if action is Action.MERGE:
        return decisions.merge(term, arguments.student, arguments.other)
    if action is Action.LATE:
        return decisions.late(term, arguments.number, arguments.when)
    if action in (Action.CHOOSE, Action.DROP):
        return decisions.about_submission(term, action, arguments.number)
    action = Action.CLEAR_MARKS if getattr(arguments, "clear_marks", False) else action
    lesson, grade = find_lesson(arguments.lesson).id, getattr(arguments, "grade", None)
    if action is Action.EXTEND:
        return decisions.extend(term, arguments.student, lesson, arguments.when)
    return decisions.about_grade(term, action, arguments.student, lesson, grade)


def _opened(arguments: argparse.Namespace, dry_run: bool) -> "AbstractContextManager[TermSession]":
    from halfmeasures.classroom import session
    from halfmeasures.classroom.course import find_course

    out = results_folder(arguments.out)
    return session.opened(out, find_course(arguments.course, out), warn, dry_run=dry_run)


def _how_to_undo(number: int, dry_run: bool) -> str:
    return "" if dry_run else f" To take it back: halfmeasures undo {number}"


def _decide(arguments: argparse.Namespace) -> int:
    from halfmeasures.classroom.records import decisions

    with _opened(arguments, arguments.dry_run) as held:
        held.enter_roster()
        decision = _decision(held.term, arguments)
        earlier = decision and not arguments.again and decisions.made_before(held.term, decision)
        if not decision:
            say("They are one student already.")
        elif earlier:
            say(f"That was decided before, as {earlier.number}. To decide it anew, add --again.")
        else:
            made = held.record.add(replace(decision, note=arguments.note))
            say(f"{decisions.describe(held.term, made)}.{_how_to_undo(made.number, held.dry_run)}")
            if made.grade and made.out_of and made.grade > made.out_of:
                warn(f"{made.grade:g} is above the {made.out_of:g} points of {made.lesson}.")
        held.publish()
    terminal.print_changes(held.changes(), arguments.dry_run)
    return 0


def _join(arguments: argparse.Namespace) -> int:
    with _opened(arguments, arguments.dry_run) as held:
        held.enter_roster()
        if joined := held.join(arguments.folder):
            say(f"join {joined.folder}.{_how_to_undo(joined.number, held.dry_run)}")
        else:
            say(f"{arguments.folder} has nothing new.")
        held.publish()
    terminal.print_changes(held.changes(), arguments.dry_run)
    terminal.print_attention(held.term, held.term.lessons)
    return 0


def _show(arguments: argparse.Namespace) -> int:
    from halfmeasures.classroom.records import decisions, history
    from halfmeasures.errors import HalfMeasuresError

    if arguments.save and not arguments.student:
        raise HalfMeasuresError("--save copies one student's files. Name the student.")
    is_read_only = not os.access(results_folder(arguments.out), os.W_OK)
    with _opened(arguments, dry_run=is_read_only) as held:
        held.enter_roster()
        term = held.term
        person = decisions.student(term, arguments.student) if arguments.student else None
        held.publish()  # So that the pages say what this does.
        if person:
            say("\n".join(history.of_student(term, person)))
            for path in history.save_files(term, person, arguments.save) if arguments.save else ():
                say(f"Wrote {path}.")
        else:
            say("\n".join(history.of_term(term)))
            terminal.print_attention(term, term.lessons, most=len(term.standings) + 1000)
    if changes := held.changes():
        terminal.print_changes(changes, dry_run=False)
    return 0
