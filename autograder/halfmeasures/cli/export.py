"""`export`."""

import argparse
from pathlib import Path

from halfmeasures.cli import common, terminal
from halfmeasures.cli.instructor import GRADES, add_term_options, course_of, lesson_ids
from halfmeasures.cli.terminal import say, warn
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.files import write_atomically

_FORMATS = ("csv", "canvas", "moodle", "canvas-feedback", "moodle-feedback", "gradescope")


def register(commands: common.Commands) -> None:
    export = commands.add_parser(
        "export", help="write the grades or the feedback as an LMS takes them"
    )
    add = export.add_argument
    add("grades", nargs="?", type=Path, metavar="DIR", help=f"grade's --out (default {GRADES})")
    add("--format", choices=_FORMATS, default="csv")
    add("--worksheet", type=Path, metavar="CSV", help="Moodle's worksheet, or Canvas's export")
    add("--out", type=Path, metavar="FILE", help="default a file in DIR, named after the format")
    export.set_defaults(run=_export)

    add_term_options(export)


def _export(arguments: argparse.Namespace) -> int:
    folder, target, kind = arguments.grades, arguments.out, arguments.format
    into = target if target and target.is_dir() else None
    folder = folder or into or Path(GRADES)  # So that grade's --out can be repeated here.
    lessons, course = lesson_ids(arguments.lesson), course_of(arguments, folder)
    from halfmeasures.classroom.exports import formats

    name, export, changes = formats.export(kind, folder, course, lessons, arguments.worksheet, warn)
    target = target if target and not into else (into or folder) / name
    files = {target: export.content}
    files |= {target.with_stem(f"{target.stem}-{end}"): more for end, more in export.more.items()}
    inputs = {each.resolve() for each in (arguments.worksheet, course.roster, course.path) if each}
    for path in (path for path in files if path.resolve() in inputs):
        raise HalfMeasuresError(f"{path} is an input, and is not written over. Give --out.")
    for path, content in files.items():
        write_atomically(path, content)
    if changes:
        terminal.print_changes(changes, dry_run=False)
    for line in (*export.notices, *(f"Left out: {each}" for each in export.left_out)):
        warn(line)
    say(f"Wrote {', '.join(map(str, files))}.")
    return int(bool(export.left_out))
