"""A Gradescope autograder: the zip to upload, and the program that it runs for each submission."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from halfmeasures.classroom.course import Course
from halfmeasures.classroom.exports.sheet import Export
from halfmeasures.classroom.handout import wheel
from halfmeasures.classroom.records.report import Result
from halfmeasures.classroom.run import Order, grade_class
from halfmeasures.classroom.workers import machine
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.files import write_atomically
from halfmeasures.lessons import find_lesson
from halfmeasures.lessons.tracks import extras_for

_SETUP = """\
#!/usr/bin/env bash
# Gradescope runs this once, to build its image. The package is the wheel beside this file.
set -euo pipefail
root="${{AUTOGRADER:-/autograder}}"
apt-get update
apt-get install -y bubblewrap libgomp1 libquadmath0 python3-venv
python3 -m venv "$root/tools"
"$root/tools/bin/pip" install uv
"$root/tools/bin/uv" venv --python 3.11 "$root/venv"
"$root/tools/bin/uv" pip install --compile-bytecode --python "$root/venv/bin/python" \\
    --torch-backend cpu "$root/source/{wheel}[{extras}]"
"""
_RUN = """\
#!/usr/bin/env bash
set -euo pipefail
root="${{AUTOGRADER:-/autograder}}"
exec "$root/venv/bin/python" -P -m {module} "$root" {lesson} {points}
"""
LEAST_MEMORY_MB = 1500  # For a lesson that trains: the grader, its fork server and one kernel.
_RESOURCES = (
    "In the assignment's settings, choose a container with at least 1 CPU and 2 GB, and the "
    "longest autograder timeout. The defaults, 768 MB and 10 minutes, cannot train a model."
)
_OUT_OF_TIME = "The autograder was stopped before it finished. Its timeout or memory is too low."


def autograder(lesson: str, course: Course) -> Export:
    """It holds the master notebooks, with their solutions, and is not for students."""
    run = _RUN.format(module=__name__, lesson=lesson, points=course.points(lesson))
    files = {
        "setup.sh": _SETUP.format(
            wheel=wheel.NAME, extras=extras_for([find_lesson(lesson)])
        ).encode(),
        "run_autograder": run.encode(),
        wheel.NAME: wheel.build(wheel.notebooks("notebooks", "solutions")),
    }
    notice = f"In Gradescope, set the autograder's points to {course.points(lesson):g}."
    return Export(wheel.zipped(files), notices=[notice, _RESOURCES])


def results(submission: Path, lesson: str, points: float) -> dict[str, Any]:
    """results.json. What cannot be graded gets its cause and no `score`."""
    memory = machine.memory_limit() >> 20
    if find_lesson(lesson).training and memory < LEAST_MEMORY_MB:
        return _not_graded(
            f"This autograder has only {memory} MB. For the instructor: {_RESOURCES}"
        )
    with tempfile.TemporaryDirectory() as out:
        order = Order([submission], Path(out), lessons=[lesson], jobs=1, students=["student"])
        try:
            found = grade_class(order).results
        except HalfMeasuresError as error:
            return _not_graded(str(error))
    ours = [each for each in found if each.lesson == lesson]
    ours = [each for each in ours if not _is_untouched(each)] or ours[:1]
    if len(ours) > 1:
        return _not_graded(f"There are {len(ours)} notebooks of {lesson}. Hand in one.")
    result = (ours or found)[0]
    if result.score is None or not result.max_score:
        return _not_graded(result.message)
    scale = points / result.max_score
    tests = [
        {
            "name": exercise["id"],
            "score": round(exercise["score"] * scale, 4),
            "max_score": round(exercise["max_score"] * scale, 4),
            "output": "\n".join(filter(None, [exercise["message"], exercise["saved_pass"]])),
            "output_format": "text",
            "visibility": "visible",
        }
        for exercise in result.exercises
    ]
    score, output = round(result.score * scale, 2), "\n".join(result.repairs)
    return {"score": score, "output": output, "output_format": "text", "tests": tests}


def _is_untouched(result: Result) -> bool:
    return bool(result.exercises) and all(each["untouched"] for each in result.exercises)


def _not_graded(cause: str) -> dict[str, Any]:
    return {
        "output": f"Not graded: {cause}",
        "output_format": "text",
        "stdout_visibility": "visible",
    }


if __name__ == "__main__":
    root = Path(sys.argv[1])
    path = root / "results" / "results.json"
    write_atomically(path, json.dumps(_not_graded(_OUT_OF_TIME)))
    verdict = results(root / "submission", sys.argv[2], float(sys.argv[3]))
    write_atomically(path, json.dumps(verdict, indent=1))
    print(verdict["output"])
