"""One `grade` command: take the hand-ins in, run those that need it, and record everything."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from halfmeasures.classroom import intake, layout, machine, results, students
from halfmeasures.classroom.pool import LocalPool
from halfmeasures.classroom.results import Result
from halfmeasures.classroom.work import Job, Plan
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.files import write_atomically
from halfmeasures.lessons import find_lesson


def grade_class(
    paths: Sequence[Path], out: Path, plan: Plan, jobs: int | None, bar
) -> list[Result]:
    if plan.settings.device == "gpu" and not machine.gpus():
        raise HalfMeasuresError("A GPU was asked for, but nvidia-smi lists none.")
    handins = intake.collect(paths, out).handins
    students.assign(handins, None, [])
    (out / layout.STATE).mkdir(parents=True, exist_ok=True)
    rows = [
        Result(
            h.source.path,
            h.student,
            h.lesson,
            message=h.problem or results.UNFINISHED,
            max_score=find_lesson(h.lesson).max_score if h.lesson else None,
            notes=h.notes,
            superseded_by=h.superseded_by,
        )
        for h in handins
    ]
    results.write_report(out, rows, complete=False)
    todo = [n for n, h in enumerate(handins) if not h.problem]
    work = (Job(str(n), handins[n].lesson or "", handins[n].source.read()) for n in todo)
    with (
        closing(LocalPool(plan, [None] * min(len(todo), jobs or machine.default_jobs()))) as pool,
        bar,
    ):
        task = bar.add_task("Grading", total=len(todo))
        for key, outcome in pool.run(work):
            row = rows[int(key)]
            row.message = outcome.refusal or " ".join(row.notes + outcome.notes)
            if not outcome.refusal:
                row.status, row.device, row.exercises = "graded", outcome.device, outcome.exercises
                row.score = sum(each["score"] for each in row.exercises)
                write_atomically(out / layout.autograded(row.student, row.lesson), outcome.notebook)
            bar.advance(task)
    results.write_report(out, rows, complete=True)
    return rows
