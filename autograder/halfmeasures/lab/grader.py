"""A kernel's end of its talk with our grader, which goes over Jupyter's channel for `input()`.

The grader hands out inputs and takes outputs. It believes no verdict that comes from here.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from halfmeasures.frameworks.devices import Device
from halfmeasures.lab.carry_on import shell
from halfmeasures.lab.session import SESSION
from halfmeasures.lessons import driving, wire
from halfmeasures.lessons.verdict import Verdict

TO_THE_GRADER = "halfmeasures:"
"""It begins each prompt, and is followed by a topic, a space and `wire` text."""


def begin() -> None:
    """Call after set-up, and before any learner's cell."""
    SESSION.has_grader = True


def lab() -> ModuleType:
    """The package for a test cell to use, whatever a learner has called `lab` or `lab.check`."""
    package = sys.modules["halfmeasures.lab"]
    vars(package)["check"] = sys.modules["halfmeasures.lab.checks"].check
    return package


def ask(topic: str, text: str) -> Any:
    return wire.unpack(shell().kernel.raw_input(f"{TO_THE_GRADER}{topic} {text}"))


def is_judging(exercise_id: object) -> bool:
    """Whether the cell that is running is the grader's own test of this exercise."""
    return bool(ask("judging", wire.pack(exercise_id)))


def judge(
    exercise_id: str,
    answered: list[str],
    key: object,
    device: Device,
    drive: Callable[[str, str], str],
) -> Verdict:
    """The verdict has no message: the grader keeps that, and shows it once the cell has run."""
    told = {"device": device.label, "why_not_gpu": device.why_not_gpu, **SESSION.origin}
    reply = ask("check", wire.pack({"answered": answered, "key": key, **told}))
    while "inputs" in reply:
        reply = ask("outputs", drive(reply["exercise"], reply["inputs"]))
    return Verdict(turn=reply["turn"])


def train_twin() -> None:
    """For a kernel that runs no learner's code."""
    assert SESSION.lesson
    context = SESSION.context(SESSION.lesson)
    ask("twin-outputs", driving.train_twin(SESSION.lesson, ask("twin-inputs", "null"), context))
