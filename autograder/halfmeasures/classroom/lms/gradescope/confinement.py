"""Keep the autograder's kernels from the solutions, the judges and the results."""

import os
import subprocess
import sys
from pathlib import Path

from halfmeasures import resources
from halfmeasures.classroom.workers.isolation import other_user, sandbox
from halfmeasures.classroom.workers.isolation.limits import KernelLimits
from halfmeasures.classroom.workers.jobs import WorkerPlan
from halfmeasures.errors import HalfMeasuresError

_FOR_KERNELS = ("venv", "python")  # setup.sh puts their Python in these.
_TRIAL = """
import os, sys, halfmeasures, ipykernel
for path in sys.argv[2:]:
    if any(os.access(path, right) for right in (os.R_OK, os.W_OK, os.X_OK)):
        sys.exit(f"that user can reach {path}")
for path in (sys.argv[1], sys.prefix, *halfmeasures.__path__):
    if os.access(path, os.W_OK):
        sys.exit(f"that user can change {path}")
"""


def plan_for(root: Path, limits: KernelLimits) -> WorkerPlan:
    """bubblewrap if it works here, or else another user. Raises if that cannot be done either."""
    private = [path for path in root.iterdir() if path.name not in _FOR_KERNELS]
    if not (no_sandbox := sandbox.why_unusable()):
        return WorkerPlan(limits=limits, hidden=tuple(map(str, private)))
    private = [*filter(Path.exists, private), resources.course_root() / "solutions"]
    private.append(resources.JUDGES)
    if no_user := _why_no_other_user(root, private):
        raise HalfMeasuresError(
            "The autograder cannot keep a student's code from the solutions and the results. "
            f"For the instructor: {no_sandbox}, and it cannot run as another user ({no_user})."
        )
    os.umask(0o002)  # So that a kernel may change the files that came with its notebook.
    return WorkerPlan(limits=limits, sandbox=False, other_user=True)


def _why_no_other_user(root: Path, private: list[Path]) -> str | None:
    """Close the private paths, and then have such a user try them."""
    if os.geteuid():
        return "the autograder is not root"
    user = other_user.next_id()
    try:
        root.chmod(0o711)
        for path in private:
            path.chmod(path.stat().st_mode & 0o700)
        command = [sys.executable, "-I", "-c", _TRIAL, *map(str, (root, *private))]
        done = subprocess.run(
            command, user=user, group=user, extra_groups=[], cwd="/", capture_output=True, text=True
        )
    except OSError as error:
        return str(error)
    said = done.stderr.strip().rpartition("\n")[2]
    return (said or f"exit status {done.returncode}") if done.returncode else None
