"""The zip that makes a Gradescope autograder. What it runs for each submission is in scoring.py."""

import json

from halfmeasures.classroom.course import Course
from halfmeasures.classroom.exports.sheet import Export
from halfmeasures.classroom.handout import wheel
from halfmeasures.classroom.lms.gradescope import scoring
from halfmeasures.lessons import find_lesson
from halfmeasures.lessons.tracks import extras_for

_SETUP = """\
#!/usr/bin/env bash
# Gradescope runs this once, to build its image. The package is the wheel beside this file.
set -euo pipefail
umask 022
root="${{AUTOGRADER:-/autograder}}"
# Kernels run as another user, who cannot reach root's home. A cache would hold the solutions.
export UV_PYTHON_INSTALL_DIR="$root/python" UV_NO_CACHE=1
apt-get update
apt-get install -y bubblewrap libgomp1 libquadmath0 python3-venv
python3 -m venv "$root/tools"
"$root/tools/bin/pip" install uv
"$root/tools/bin/uv" venv --python 3.11 "$root/venv"
"$root/tools/bin/uv" pip install --compile-bytecode --python "$root/venv/bin/python" \\
    --torch-backend cpu "$root/source/{wheel}[{extras}]"
"""
_RUN = f"""\
#!/usr/bin/env bash
set -euo pipefail
root="${{AUTOGRADER:-/autograder}}"
exec "$root/venv/bin/python" -P -m {scoring.__name__} "$root"
"""


def autograder(lesson: str, course: Course, secret: str) -> Export:
    """It holds the lesson's master notebook, with its solutions, and is not for students."""
    found = find_lesson(lesson)
    points = course.points(lesson) or found.max_score
    settings = {
        "lesson": lesson,
        "points": points,
        "limits": dict(course.limits),
        "secret": secret,
    }
    files = {
        "setup.sh": _SETUP.format(wheel=wheel.NAME, extras=extras_for([found])).encode(),
        "run_autograder": _RUN.encode(),
        scoring.SETTINGS: json.dumps(settings, indent=1).encode(),
        wheel.NAME: wheel.build(wheel.notebooks("notebooks", f"solutions/{lesson}")),
    }
    notice = f"In Gradescope, set the autograder's points to {points:g}."
    return Export(wheel.zipped(files), notices=[notice, scoring.RESOURCES])
