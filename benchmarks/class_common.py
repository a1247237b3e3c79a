"""A made-up class for the classroom benchmarks, and a timed `halfmeasures grade`."""

import itertools
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import nbformat
import psutil

from halfmeasures import resources
from halfmeasures.grading import cells
from halfmeasures.lessons import Lesson


def write_class(folder: Path, lesson: Lesson, count: int) -> None:
    """nbgrader's submitted/ tree. Every second student is right; the rest leave some starters."""
    names = [exercise.id for exercise in lesson.exercises]
    gaps = itertools.cycle(
        gap for size in range(1, len(names) + 1) for gap in itertools.combinations(names, size)
    )
    master = nbformat.read(resources.solution_notebook(lesson.id), as_version=4)
    solved = {cell.id: cell.source for cell in master.cells}
    for number in range(count):
        unsolved = next(gaps) if number % 2 else ()
        notebook = nbformat.read(resources.starter_notebook(lesson.id), as_version=4)
        for cell in (cell for cell in notebook.cells if cells.role(cell) == cells.ANSWER):
            source = cell.source if cells.exercise(cell) in unsolved else solved[cell.id]
            cell.source = f"{source}\nstudent = {number}"  # So that no two are the same work.
        path = folder / f"student{number:03}" / lesson.id / f"{lesson.id}.ipynb"
        path.parent.mkdir(parents=True)
        nbformat.write(notebook, path)


def timed_grade(submitted: Path, out: Path) -> tuple[float, float, dict[str, float]]:
    """The seconds taken, the parent process's peak memory in MB, and each student's score."""
    command = [sys.executable, "-m", "halfmeasures", "grade", submitted, "--out", out]
    started, peak = time.monotonic(), 0
    grader = psutil.Popen([*command, "--device", "cpu"], stdout=subprocess.DEVNULL, cwd=out.parent)
    while grader.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, grader.memory_info().rss)
        time.sleep(0.05)
    seconds = time.monotonic() - started
    rows = json.loads((out / "report.json").read_text())["submissions"]
    if refused := [row["message"] for row in rows if row["score"] is None]:
        sys.exit(f"{len(refused)} were refused. The first: {refused[0]}")
    return seconds, peak / 2**20, {row["student"]: row["score"] for row in rows}
