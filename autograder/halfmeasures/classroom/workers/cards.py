"""Which of this machine's GPUs can run a lesson, found by a real op in the lesson's own Python.

The trial runs none of a student's code, and no sandbox. So it also starts CUDA where the driver may
make /dev/nvidia-uvm, which appears on first use and which a sandbox can only bind once it exists.
"""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from halfmeasures.grading.kernels import kernel_spec, python_of

_TRIAL_SECONDS = 300
_TRIAL = """
import json, sys
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.lessons import find_lesson
lesson = find_lesson(sys.argv[1])
try:
    device = lesson.device(sys.argv[2])
    print(json.dumps([device.kind, device.why_not_gpu]))
except HalfMeasuresError as error:
    print(json.dumps([None, str(error)]))
"""


@dataclass(frozen=True)
class Placement:
    """Where a lesson runs: on these `cards`, or with none on the CPU, unless it is `refused`.

    `reason` says why it is refused, or why a GPU that its framework saw was passed over.
    """

    cards: tuple[str, ...] = ()
    refused: bool = False
    reason: str | None = None


def place(lesson: str, kernel: str | None, request: str, cards: tuple[str, ...]) -> Placement:
    """Try the lesson on each card. Only the request `gpu` is ever refused."""
    if not cards:
        return Placement()
    with ThreadPoolExecutor() as threads:
        trials = list(threads.map(lambda card: _try(lesson, kernel, request, card), cards))
    if usable := [card for card, (kind, _) in zip(cards, trials, strict=True) if kind == "gpu"]:
        return Placement(tuple(usable))
    kind, reason = trials[0]
    return Placement(refused=request == "gpu" and kind is None, reason=reason)


def _try(lesson: str, kernel: str | None, request: str, card: str) -> tuple[str | None, str | None]:
    """`cpu`, `gpu` or None for an error, and the reason if there is one."""
    spec = kernel_spec(kernel)
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": card, **spec.env}
    try:
        done = subprocess.run(
            [python_of(spec), "-P", "-c", _TRIAL, lesson, request],
            env=environment,
            capture_output=True,
            text=True,
            timeout=_TRIAL_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return None, f"The trial of the GPU did not finish ({type(error).__name__})."
    if done.returncode or not done.stdout.strip():
        last = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        return None, f"The trial of the GPU crashed ({last})."
    kind, reason = json.loads(done.stdout.splitlines()[-1])
    return kind, reason
