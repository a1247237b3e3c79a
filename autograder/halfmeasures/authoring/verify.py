"""Prove a lesson: its starter scores 0, its solution scores in full, and its training converges."""

import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import nbformat

from halfmeasures import resources
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.files import write_atomically
from halfmeasures.grading import cells, scoring
from halfmeasures.grading.execute import execute
from halfmeasures.grading.runs import Execution, Settings, first_error
from halfmeasures.lessons import Lesson, find_lesson
from halfmeasures.training import speed

REPORT_FORMAT = 1
OnProgress = Callable[[str, float], None]


@dataclass
class Proof:
    """One lesson's entry in report.json. `seconds` and `peak_memory_mb` are the solution's.

    `why_not_gpu` says why a GPU that was present was not used. `check_seconds` has the time of each
    of the solution's checks. `convergence` is `Convergence.as_json`, or None for a lesson that
    trains nothing. `problems` says what went wrong, in words.
    """

    lesson: str
    max_score: float
    seed: int
    device: str | None = None
    why_not_gpu: str | None = None
    starter_score: float | None = None
    solution_score: float | None = None
    seconds: float | None = None
    peak_memory_mb: float | None = None
    convergence: dict[str, Any] | None = None
    check_seconds: dict[str, float] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def verify_lesson(
    lesson: Lesson, settings: Settings, out: Path, on_progress: OnProgress = lambda *_: None
) -> Proof:
    """Run both of a lesson's notebooks, every cell, and keep them under `out`."""
    proof = Proof(lesson.id, lesson.max_score, settings.seed)
    try:
        solution = run_copy(lesson, "solution", settings, out, on_progress)
        record_solution(proof, lesson, solution)
        starter = run_copy(lesson, "starter", settings, out, on_progress)
    except HalfMeasuresError as error:
        proof.problems.append(str(error))
        return proof
    scores = scoring.score(starter)
    proof.starter_score = sum(each.score for each in scores)
    proof.problems += [f"The starter passes {each.id}." for each in scores if each.score]
    proof.problems += [
        f"The starter's check of {each.id} gave no verdict: {each.message}"
        for each in scores
        if each.turn in ("lost-kernel", "not-checked")
    ]
    proof.problems += _blemishes("starter", starter)
    return proof


def run_copy(
    lesson: Lesson, copy: str, settings: Settings, out: Path, on_progress: OnProgress
) -> Execution:
    """Execute the `starter` or the `solution`, and save it."""
    find = resources.starter_notebook if copy == "starter" else resources.solution_notebook
    if not find(lesson.id).is_file():
        raise HalfMeasuresError(f"{find(lesson.id)} is missing. Run: halfmeasures build")
    notebook = nbformat.read(find(lesson.id), as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        execution = execute(
            notebook, settings, Path(folder), lambda done, total: on_progress(copy, done / total)
        )
    write_atomically(out / lesson.id / f"{copy}.ipynb", nbformat.writes(execution.notebook))
    if execution.setup_error:
        raise HalfMeasuresError(execution.setup_error)
    return execution


def record_solution(proof: Proof, lesson: Lesson, solution: Execution) -> None:
    scores = scoring.score(solution)
    proof.device = scoring.device_used(solution.runs.values())
    proof.why_not_gpu = next(
        (r.told.why_not_gpu for r in solution.runs.values() if r.verdict), None
    )
    proof.solution_score = sum(each.score for each in scores)
    proof.seconds = round(solution.seconds, 1)
    proof.peak_memory_mb = round(solution.peak_memory_mb)
    proof.convergence = next(filter(None, (s.details.get("convergence") for s in scores)), None)
    proof.check_seconds = {
        cells.exercise(cell): round(cell.metadata.papermill.duration or 0, 2)
        for cell in solution.notebook.cells
        if cells.role(cell) == cells.TEST
    }
    proof.problems += [
        f"The solution fails {each.id}: {each.message}"
        for each in scores
        if each.score != lesson.points[each.id]
    ]
    if lesson.training and not (proof.convergence and proof.convergence["converged"]):
        proof.problems.append(f"{lesson.training.rule.format} did not converge.")
    proof.problems += _blemishes("solution", solution)


def _blemishes(copy: str, execution: Execution) -> list[str]:
    """Errors outside the tests, and log noise anywhere."""
    found = []
    for cell in execution.notebook.cells:
        where = f"In the {copy}, the cell that starts {cell.source[:40]!r}"
        if cells.role(cell) != cells.TEST and (error := first_error(cell)):
            found.append(f"{where} failed: {error}")
        if noise := [o.text for o in cell.get("outputs", []) if o.get("name") == "stderr"]:
            found.append(f"{where} wrote to stderr: {noise[0][:300]}")
    return found


def gpu_speed(proofs: list[Proof]) -> dict[str, Any] | None:
    """float16's gain, where TensorFlow ran on a GPU. A card too small for it fails no lesson."""
    if not any(p.device == "gpu" and find_lesson(p.lesson).adapter.has_speed_test for p in proofs):
        return None
    try:
        return speed.compare("gpu", speed.Workload())
    except HalfMeasuresError as error:
        return {"error": str(error)}


def write_report(
    out: Path, proofs: list[Proof], gain: dict[str, Any] | None = None, skipped: Sequence[str] = ()
) -> Path:
    lessons = [asdict(proof) | {"verified": not proof.problems} for proof in proofs]
    report = {"format": REPORT_FORMAT, "lessons": lessons, "speed": gain, "skipped": list(skipped)}
    write_atomically(out / "report.json", json.dumps(report, indent=1) + "\n")
    return out / "report.json"
