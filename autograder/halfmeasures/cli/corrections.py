"""`show`, and the commands with which an instructor puts a grade right."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from halfmeasures.cli import common, terminal
from halfmeasures.cli.instructor import GRADES
from halfmeasures.cli.terminal import say, warn

if TYPE_CHECKING:
    from halfmeasures.classroom.records.entries import Decision
    from halfmeasures.classroom.records.standings import Term

_ARGUMENTS: dict[str, tuple[Callable[[str], object], str]] = {
    "number": (common.positive, "as `halfmeasures show` lists it"),
    "student": (str, "an id, e-mail address, Canvas id or full name"),
    "other": (str, "the same person, under another id"),
    "lesson": (str, "id or number"),
    "grade": (float, "on the course's scale; no late penalty is taken from it"),
}
_DECISIONS = {
    "choose": ("number", "count this hand-in, in place of the student's others"),
    "accept": ("number", "count a notebook that was handed in for the wrong lesson"),
    "drop": ("number", "stop counting a hand-in; the record keeps it"),
    "merge": ("student other", "make one student of two"),
    "set-grade": ("student lesson grade", "give a grade of your own"),
    "excuse": ("student lesson", "leave a lesson out of a student's total"),
    "confirm": ("student lesson", "say that you have looked at a grade that needed attention"),
    "undo": ("number", "take back a decision, a download, a roster or a worksheet"),
}


def register(commands: common.Commands) -> None:
    show = commands.add_parser("show", help="a student's hand-ins, or the term's open matters")
    show.add_argument("student", nargs="?", metavar="STUDENT", help=_ARGUMENTS["student"][1])
    show.add_argument("--save", type=Path, metavar="DIR", help="copy the student's files there")
    show.set_defaults(run=_show)
    parsers = [show]
    for name, (arguments, purpose) in _DECISIONS.items():
        parsers.append(parser := commands.add_parser(name, help=purpose, description=purpose))
        add = parser.add_argument
        for argument in arguments.split():
            kind, meaning = _ARGUMENTS[argument]
            add(argument, type=kind, metavar=argument.upper(), help=meaning)
        if name == "confirm":
            add("--clear-marks", action="store_true", help="and remove its marks and comments")
        add("--note", default="", metavar="TEXT", help="your reason; students do not see it")
        add("--dry-run", action="store_true", help="show what would change, and change nothing")
        add("--again", action="store_true", help="though the same was decided before")
        parser.set_defaults(run=_decide, command=name)
    for parser in parsers:
        add = parser.add_argument
        add("--out", type=Path, default=Path(GRADES), metavar="DIR", help="grade's --out")
        add("--course", type=Path, metavar="TOML", help="default ./course.toml")


def _decision(term: "Term", arguments: argparse.Namespace) -> "Decision | None":
    from halfmeasures.classroom.records import decisions
    from halfmeasures.classroom.records.entries import Action
    from halfmeasures.lessons import find_lesson

    action = Action.CHOOSE if arguments.command == "accept" else Action(arguments.command)
    if action is Action.UNDO:
        return decisions.undo(term, arguments.number)
    if action is Action.MERGE:
        return decisions.merge(term, arguments.student, arguments.other)
    if action in (Action.CHOOSE, Action.DROP):
        return decisions.about_handin(term, action, arguments.number)
    action = Action.CLEAR_MARKS if getattr(arguments, "clear_marks", False) else action
    lesson, grade = find_lesson(arguments.lesson).id, getattr(arguments, "grade", None)
    return decisions.about_grade(term, action, arguments.student, lesson, grade)


def _decide(arguments: argparse.Namespace) -> int:
    from halfmeasures.classroom import session
    from halfmeasures.classroom.course import find_course
    from halfmeasures.classroom.records import attention, decisions

    course = find_course(arguments.course, arguments.out)
    with session.opened(arguments.out, course, warn, dry_run=arguments.dry_run) as held:
        before = held.term
        held.enter_roster()
        decision = _decision(held.term, arguments)
        earlier = decision and not arguments.again and decisions.made_before(held.term, decision)
        if not decision:
            say("They are one student already.")
        elif earlier:
            say(f"That was decided before, as {earlier.number}. To decide it anew, add --again.")
        else:
            made = held.record.add(replace(decision, note=arguments.note))
            undo = "" if arguments.dry_run else f" To take it back: halfmeasures undo {made.number}"
            say(f"{decisions.describe(held.term, made)}.{undo}")
        held.publish()
    terminal.print_changes(attention.changes(before, held.term), arguments.dry_run)
    return 0


def _show(arguments: argparse.Namespace) -> int:
    from halfmeasures.classroom import session
    from halfmeasures.classroom.course import find_course
    from halfmeasures.classroom.records import decisions, history
    from halfmeasures.errors import HalfMeasuresError

    if arguments.save and not arguments.student:
        raise HalfMeasuresError("--save copies one student's files. Name the student.")
    course = find_course(arguments.course, arguments.out)
    with session.opened(arguments.out, course, warn, dry_run=True) as held:
        term = held.term
        if not arguments.student:
            say("\n".join(history.of_term(term)))
            terminal.print_attention(term, term.lessons, most=len(term.standings) + 1000)
            return 0
        person = decisions.student(term, arguments.student)
        say("\n".join(history.of_student(term, person)))
        for path in history.save_files(term, person, arguments.save) if arguments.save else ():
            say(f"Wrote {path}.")
    return 0
