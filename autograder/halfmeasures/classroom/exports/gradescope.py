"""A Gradescope autograder: the zip to upload, and the program that it runs for each submission."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from halfmeasures.classroom.course import Course
from halfmeasures.classroom.exports.sheet import Export
from halfmeasures.classroom.handout import wheel
from halfmeasures.classroom.run import Order, grade_class
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.files import write_atomically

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
    "$root/source/{wheel}[course]"
"""
_RUN = """\
#!/usr/bin/env bash
set -euo pipefail
root="${{AUTOGRADER:-/autograder}}"
exec "$root/venv/bin/python" -P -m {module} "$root" {lesson} {points}
"""


def autograder(lesson: str, course: Course) -> Export:
    """It holds the master notebooks, with their solutions, and is not for students."""
    run = _RUN.format(module=__name__, lesson=lesson, points=course.points(lesson))
    files = {
        "setup.sh": _SETUP.format(wheel=wheel.NAME).encode(),
        "run_autograder": run.encode(),
        wheel.NAME: wheel.build(wheel.notebooks("notebooks", "solutions")),
    }
    notice = f"In Gradescope, set the autograder's points to {course.points(lesson):g}."
    return Export(wheel.zipped(files), notices=[notice])


def results(submission: Path, lesson: str, points: float) -> dict[str, Any]:
    """results.json. What cannot be graded gets its cause and no `score`."""
    with tempfile.TemporaryDirectory() as out:
        try:
            found = grade_class(Order([submission], Path(out), lessons=[lesson], jobs=1)).results
        except HalfMeasuresError as error:
            return _not_graded(str(error))
    ours = [each for each in found if each.lesson == lesson]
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
            "output": exercise["message"],
            "output_format": "text",
            "visibility": "visible",
        }
        for exercise in result.exercises
    ]
    score, output = round(result.score * scale, 2), "\n".join(result.repairs)
    return {"score": score, "output": output, "output_format": "text", "tests": tests}


def _not_graded(cause: str) -> dict[str, Any]:
    print(f"Not graded: {cause}")
    return {
        "output": f"Not graded: {cause}",
        "output_format": "text",
        "stdout_visibility": "visible",
    }


if __name__ == "__main__":
    root = Path(sys.argv[1])
    verdict = results(root / "submission", sys.argv[2], float(sys.argv[3]))
    write_atomically(root / "results" / "results.json", json.dumps(verdict, indent=1))
