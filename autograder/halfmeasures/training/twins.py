"""Float32 twins that a grader trained once, for a whole class to read."""

import json
import os
from dataclasses import asdict
from pathlib import Path

from halfmeasures.training.convergence import Run

FOLDER_VARIABLE = "HALFMEASURES_TWINS"
FORMAT = 1


def _path(folder: Path, lesson: str, seed: int, device: str) -> Path:
    return folder / f"{lesson}-seed{seed}-{device.replace(':', '')}.json"


def store(folder: Path, lesson: str, seed: int, device: str, twin: Run) -> None:
    """Save a twin. Only the grader's own code calls this, never a learner's kernel."""
    folder.mkdir(parents=True, exist_ok=True)
    stored = {"format": FORMAT, **asdict(twin)}
    _path(folder, lesson, seed, device).write_text(json.dumps(stored), encoding="utf-8")


def find(lesson: str, seed: int, device: str) -> Run | None:
    """The stored twin, where the grader has named a folder and it holds one."""
    folder = os.environ.get(FOLDER_VARIABLE)
    if not folder:
        return None
    try:
        stored = json.loads(_path(Path(folder), lesson, seed, device).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return None
    if stored.get("format") != FORMAT:
        return None
    return Run(stored["metric"], stored["losses"], stored["weights_finite"])
