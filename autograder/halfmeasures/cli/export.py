"""`export`."""

import argparse
import gc
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from halfmeasures.classroom import paths
from halfmeasures.classroom.exports.formats import FORMATS
from halfmeasures.cli import common, terminal
from halfmeasures.cli.instructor import add_term_options, course_of, lesson_ids
from halfmeasures.cli.terminal import say, warn

if TYPE_CHECKING:
    from halfmeasures.classroom.records.attention import Item


def register(commands: common.Commands) -> None:
    export = commands.add_parser(
        "export", help="write the grades or the feedback as an LMS takes them"
    )
    add = export.add_argument
    add("grades", nargs="?", type=Path, metavar="DIR", help=common.RESULTS_HELP)
    add("--format", choices=list(FORMATS), default="csv")
    add("--worksheet", type=Path, metavar="CSV", help="the LMS's own gradebook or worksheet")
    add("--out", type=Path, metavar="FILE", help="default a file in DIR, named after the format")
    export.set_defaults(run=_export)

    add_term_options(export)


def _export(arguments: argparse.Namespace) -> int:
    folder, target = arguments.grades, arguments.out
    # So that grade's --out can be repeated here. Any other folder is only a place for the file.
    into = target if target and target.is_dir() and _has_grades(target) else None
    folder = paths.results_folder(folder or into)
    lessons, course = lesson_ids(arguments.lesson), course_of(arguments, folder)
    from halfmeasures.classroom.exports import command

    gc.set_threshold(100_000)  # A term is millions of objects, and hardly one is garbage.
    chosen = FORMATS[arguments.format]
    order = command.ExportOrder(chosen, folder, course, lessons, arguments.worksheet, target)
    files, export = command.export(order, warn, _show_changes)
    for line in (*export.notices, *(f"Left out: {each}" for each in export.left_out)):
        warn(line)
    say(f"Wrote {', '.join(map(str, files))}.")
    return int(bool(export.left_out))


def _has_grades(folder: Path) -> bool:
    return paths.holds_a_term(folder) or (folder / paths.GRADEBOOK).exists()


def _show_changes(changes: Sequence["Item"]) -> None:
    if changes:
        terminal.print_changes(changes, dry_run=False)
