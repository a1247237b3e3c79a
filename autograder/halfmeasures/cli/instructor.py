"""`grade`."""

import argparse
from pathlib import Path

from halfmeasures.cli import common


def register(commands: common.Commands) -> None:
    grade = commands.add_parser("grade", help="grade a notebook, a folder of them or an LMS zip")
    grade.add_argument("paths", nargs="+", type=Path, metavar="PATH")
    common.add_run_options(grade, out="grades")
    grade.add_argument("--jobs", type=common.positive, metavar="N", help="notebooks to run at once")
    grade.set_defaults(run=_grade)


def _grade(arguments: argparse.Namespace) -> int:
    from halfmeasures.classroom.run import grade_class
    from halfmeasures.classroom.work import Plan

    plan = Plan(common.run_settings(arguments))
    rows = grade_class(arguments.paths, arguments.out, plan, arguments.jobs, common.progress_bar())
    table = common.table("student", "lesson", "score", "")
    for row in rows:
        score = "refused" if row.score is None else f"{row.score:g}/{row.max_score:g}"
        table.add_row(row.student, row.lesson or "-", score, row.message)
    common.console().print(table)
    print(f"Report: {arguments.out / 'report.json'}")
    return int(any(row.score is None for row in rows))
