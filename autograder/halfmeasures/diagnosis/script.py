"""Watch a training script that has not been edited."""

import builtins
import runpy
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

from halfmeasures.diagnosis.report import Report
from halfmeasures.diagnosis.trace import Trace
from halfmeasures.diagnosis.watching import FRAMEWORKS, Watcher
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.numerics import FLOAT16


def watch_script(script: Path, arguments: Sequence[str]) -> tuple[Report, BaseException | None]:
    """Run a script as Python would, and give its report and whatever it raised.

    Watching begins when the script imports a framework. Importing one for it would be too early
    for the environment variables that it may set first.
    """
    if not script.is_file() or script.suffix == ".ipynb":
        raise HalfMeasuresError(
            f"{script} is not a Python script. In a notebook, use halfmeasures.watch(model)."
        )
    script, thread = script.absolute(), threading.get_ident()
    waiting, watchers = dict(FRAMEWORKS), list[Watcher]()
    plain_import, depth = builtins.__import__, 0

    def importing(*args: Any, **kwargs: Any) -> Any:
        nonlocal depth
        if not waiting or threading.get_ident() != thread:
            return plain_import(*args, **kwargs)
        depth += 1
        try:
            module = plain_import(*args, **kwargs)
            for name in [name for name in waiting if depth == 1 and _is_loaded(name)]:
                if watcher := waiting.pop(name)(None):
                    watcher.start()
                    watchers.append(watcher)
            return module
        finally:
            depth -= 1

    error: BaseException | None = None
    with (
        patch.object(sys, "argv", [str(script), *arguments]),
        patch.object(sys, "path", [str(script.parent), *sys.path]),
        patch.object(builtins, "__import__", importing),
    ):
        try:
            runpy.run_path(str(script), run_name="__main__")
        except BaseException as raised:
            error = raised
        waiting.clear()
    reports = [watcher.finish(error) for watcher in reversed(watchers)]
    unseen = Report([], Trace(FLOAT16, []), 0, doubt="The script used neither PyTorch nor Keras.")
    return max(reports or [unseen], key=lambda each: (each.steps, len(each.trace.rows))), error


def _is_loaded(name: str) -> bool:
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return spec is not None and not getattr(spec, "_initializing", False)
