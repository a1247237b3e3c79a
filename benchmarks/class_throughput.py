"""`halfmeasures grade` beside stock `nbgrader autograde`, on the same class, with nothing cached.

    python benchmarks/class_throughput.py [LESSON] [--count 30]

Each is timed from the start of its command to its exit. Then the same students hand in untidy
notebooks, which only `grade` gets. The exit status is 1 if any score differs between the three.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from class_common import timed_grade, write_class
from nbgrader.api import Gradebook

from halfmeasures import resources
from halfmeasures.classroom.workers.machine import default_jobs
from halfmeasures.lessons import find_lesson


def nbgrader(course: Path, *arguments: str) -> float:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "CUDA_VISIBLE_DEVICES": ""}
    started = time.monotonic()
    command = [sys.executable, "-m", "nbgrader", *arguments, "--log-level=WARN"]
    done = subprocess.run(command, cwd=course, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.monotonic() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("lesson", nargs="?", default="01")
    parser.add_argument("--count", type=int, default=30)
    arguments = parser.parse_args()
    lesson, count, root = find_lesson(arguments.lesson), arguments.count, resources.course_root()
    with tempfile.TemporaryDirectory() as folder:
        course = Path(folder, "course")
        shutil.copytree(root / "solutions" / lesson.id, course / "solutions" / lesson.id)
        shutil.copy(root / "nbgrader_config.py", course)
        write_class(course / "submitted", lesson, count)
        nbgrader(course, "generate_assignment", lesson.id)
        ours, _, scores = timed_grade(course / "submitted", Path(folder, "grades"))
        print(f"halfmeasures grade  {ours:6.1f} s, {default_jobs()} workers", flush=True)
        stock = nbgrader(course, "autograde", lesson.id)
        print(f"nbgrader autograde  {stock:6.1f} s")
        with Gradebook(f"sqlite:///{course / 'gradebook.db'}") as book:
            theirs = {s.student_id: s.score for s in book.assignment_submissions(lesson.id)}
        write_class(Path(folder, "untidy/submitted"), lesson, count, untidy=True)
        slower, _, untidy = timed_grade(
            Path(folder, "untidy/submitted"), Path(folder, "untidy/grades")
        )
        print(
            f"untidy notebooks    {slower:6.1f} s, {slower / ours:.2f} times as long as clean ones"
        )
    every = (scores, theirs, untidy)
    differ = sorted(n for n in scores | theirs if len({each.get(n) for each in every}) > 1)
    full = sum(score == lesson.max_score for score in scores.values())
    print(f"{lesson.id}, {count} submissions, {full} fully right: {stock / ours:.1f} times as fast")
    print(f"Scores differ for {', '.join(differ)}." if differ else "Every score is equal.")
    return int(bool(differ))


if __name__ == "__main__":
    sys.exit(main())
