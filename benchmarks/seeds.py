"""Run each solution on several seeds: scores, convergence, time and memory.

    python benchmarks/seeds.py [LESSON ...] [--seeds 10] [--jobs 1] [--device gpu]

Times are ratios to a bare import of the track's framework, timed before and after each lesson in
the same run. They mean most with one job on an idle machine. The exit status is 1 if any run falls
short of full marks or does not converge.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from halfmeasures.authoring.verify import Proof, record_solution, run_copy
from halfmeasures.grading.runs import Settings
from halfmeasures.lessons import CONVERGES, all_lessons, find_lesson


def import_seconds(module: str) -> float:
    started = time.monotonic()
    subprocess.run([sys.executable, "-c", f"import {module}"], check=True, capture_output=True)
    return time.monotonic() - started


def run_solution(lesson_id: str, device: str, seed: int) -> Proof:
    lesson = find_lesson(lesson_id)
    proof = Proof(lesson.id, lesson.max_score, seed)
    with tempfile.TemporaryDirectory() as out:
        execution = run_copy(lesson, "solution", Settings(device, seed), Path(out), lambda *_: None)
    record_solution(proof, lesson, execution)
    return proof


def row(proofs: list[Proof], baseline: float) -> str:
    runs = [proof.convergence for proof in proofs if proof.convergence]
    metrics = ["-"] * 4
    if runs:
        half, twin = ([run[key] or 0.0 for run in runs] for key in ("float16", "float32"))
        metrics = [
            f"{min(half):.3f} to {max(half):.3f}",
            f"{min(twin):.3f} to {max(twin):.3f}",
            f"{max(abs(a - b) for a, b in zip(half, twin, strict=True)):.3f}",
            f"{runs[0]['margin']:g}, {runs[0]['floor']:g}",
        ]
    seconds = [proof.seconds or 0 for proof in proofs]
    checks = [(s, name) for p in proofs for name, s in p.check_seconds.items() if name != CONVERGES]
    cells = [
        proofs[0].lesson,
        f"{sum(not proof.problems for proof in proofs)}/{len(proofs)}",
        *metrics,
        f"{statistics.median(seconds) / baseline:.1f}×, {max(seconds) / baseline:.1f}×",
        f"{max(seconds):.0f}",
        f"{max(proof.peak_memory_mb or 0 for proof in proofs):.0f}",
        "{:.1f} s ({})".format(*max(checks)),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(description="Run each solution on several seeds.")
    parser.add_argument("lessons", nargs="*")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    arguments = parser.parse_args()
    print(
        "| lesson | full marks | narrow | float32 | widest gap | margin, floor "
        "| time ÷ import: median, worst | most seconds | peak MB | slowest check |\n"
        + "|---" * 10
        + "|"
    )
    problems, baselines = [], []
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for lesson in [find_lesson(name) for name in arguments.lessons] or all_lessons():
            modules = [lesson.adapter.track or "tensorflow"] * arguments.jobs
            imports = list(pool.map(import_seconds, modules))
            seeds = range(arguments.seeds)
            proofs = list(pool.map(partial(run_solution, lesson.id, arguments.device), seeds))
            imports += pool.map(import_seconds, modules)
            baselines.append(statistics.mean(imports))
            print(row(proofs, baselines[-1]), flush=True)
            problems += [f"{p.lesson}, seed {p.seed}: {x}" for p in proofs for x in p.problems]
    print(f"\nA bare import: {min(baselines):.1f} to {max(baselines):.1f} s", *problems, sep="\n")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
