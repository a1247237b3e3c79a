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
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

from halfmeasures import resources
from halfmeasures.grading import cells
from halfmeasures.lessons import Lesson


def write_class(folder: Path, lesson: Lesson, count: int, untidy: bool = False) -> None:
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
        if untidy:
            _make_untidy(notebook, lesson, number // 2)
        path = folder / f"student{number:03}" / lesson.id / f"{lesson.id}.ipynb"
        path.parent.mkdir(parents=True)
        nbformat.write(notebook, path)


def _make_untidy(notebook: NotebookNode, lesson: Lesson, habit: int) -> None:
    """Scratch cells, and one of five habits with the first exercise. The counts record the run."""
    every = notebook.cells
    answer, test = [cell for cell in every if cells.exercise(cell) == lesson.exercises[0].id]
    released = nbformat.read(resources.starter_notebook(lesson.id), as_version=4)
    starter = next(cell.source for cell in released.cells if cell.id == answer.id)
    first_try, again = starter.partition("\n")[2] + "\nprint('first try')", []
    work = answer.source.partition("\n")[2]
    if habit % 5 == 0:  # The fix is below the first try, and only the counts show that.
        answer.source, fix = starter, new_code_cell(work)
        every.insert(every.index(test) + 1, fix)
        every.append(new_code_cell(first_try))
        again = [fix, test, every[-1]]
    elif habit % 5 == 1:  # The fix is in a cell of its own.
        answer.source = starter
        every.insert(every.index(test), new_code_cell(work))
    elif habit % 5 == 2:  # An old try lies between the answer and its check.
        every.insert(every.index(test), new_code_cell(first_try))
        again = [answer, test]
    elif habit % 5 == 3:  # Lines that worked only on Colab.
        answer.source = f"from google.colab import files\n{answer.source}\nfiles.upload()"
    else:  # An experiment at the end.
        every.append(new_code_cell(first_try))
    for scratch in ("print(np.float16(3) / 7)", "print(a_name_from_a_deleted_cell)", "max = 3"):
        every.insert(every.index(test) + 1, new_code_cell(scratch))
    for count, cell in enumerate([*(c for c in every if c.cell_type == "code"), *again], 1):
        cell.execution_count = count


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
