"""Watch a script that has not been edited, or find its fix."""

import builtins
import io
import os
import runpy
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

from halfmeasures.diagnosis.experiment import landlock
from halfmeasures.diagnosis.experiment.overlay import shared_folders
from halfmeasures.diagnosis.fixing import find_fix
from halfmeasures.diagnosis.nesting import as_the_outer_diagnosis
from halfmeasures.diagnosis.report import Report
from halfmeasures.diagnosis.trace import Trace
from halfmeasures.diagnosis.watching import FRAMEWORKS, Watcher
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.numerics import FLOAT16

_MAY_NOT_WRITE = (
    "Check that the script runs by itself. In a trial, other programs and compiled libraries may "
    "not write to your files."
)
_NOT_FOR_KERAS = (
    "--fix changes only PyTorch's ops, and none of those ran in 16 bits. For Keras, leave it out, "
    "or ask for halfmeasures.diagnose(model, x, y).remedy."
)
_WHAT_RUN_IS = (
    "Below, `run()` stands for the rest of your script. A `with` block must also hold the lines "
    "that build and cast the model."
)


def watch_script(script: Path, arguments: Sequence[str]) -> tuple[Report, BaseException | None]:
    """Run a script as Python would, and give its report and whatever it raised.

    Watching begins when the script imports a framework. Importing one for it would be too early
    for the environment variables that it may set first.
    """
    script, thread = _checked(script), threading.get_ident()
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
    with patch.object(builtins, "__import__", importing), as_the_outer_diagnosis():
        try:
            _run(script, arguments)
        except BaseException as raised:
            error = raised
        waiting.clear()
    reports = [watcher.finish(error) for watcher in reversed(watchers)]
    unseen = Report([], Trace(FLOAT16, []), 0, doubt="The script used neither PyTorch nor Keras.")
    return max(reports or [unseen], key=lambda each: (each.steps, len(each.trace.rows))), error


def fix_script(
    script: Path, arguments: Sequence[str], budget: float | None, scratch: str
) -> Report:
    """On Linux, this thread can write none of the user's files afterwards, only in `scratch`."""
    script, folder = _checked(script), Path.cwd()

    def run() -> None:
        known = set(sys.modules)
        try:
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                _run(script, arguments)
        except SystemExit as ended:
            if ended.code:
                raise RuntimeError(f"The script ended with exit({ended.code!r}).") from ended
        finally:
            os.chdir(folder)
            for name in set(sys.modules) - known:  # Its own modules may build a model on import.
                file = vars(sys.modules[name]).get("__file__") or "-packages"
                if "-packages" not in file and Path(file).is_relative_to(script.parent):
                    del sys.modules[name]

    tempfile.tempdir = os.environ["TMPDIR"] = scratch
    is_locked = landlock.write_only_under([scratch, *shared_folders()])
    report = find_fix(run, budget=budget)
    if is_locked and "it raises" in report.float32_failure:
        report.doubt, report.float32_failure = report.float32_failure, ""
        report.notes.append(_MAY_NOT_WRITE)
    if _is_loaded("keras") and report.trials == 1 and "16 bits" in report.remark:
        report.doubt, report.float32_failure = _NOT_FOR_KERAS, ""
    report.notes += [_WHAT_RUN_IS] * bool(report.proved)
    return report


def _checked(script: Path) -> Path:
    if not script.is_file() or script.suffix == ".ipynb":
        raise HalfMeasuresError(
            f"{script} is not a Python script. In a notebook, use halfmeasures.watch or find_fix."
        )
    return script.absolute()


def _run(script: Path, arguments: Sequence[str]) -> None:
    with (
        patch.object(sys, "argv", [str(script), *arguments]),
        patch.object(sys, "path", [str(script.parent), *sys.path]),
    ):
        runpy.run_path(str(script), run_name="__main__")


def _is_loaded(name: str) -> bool:
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return spec is not None and not getattr(spec, "_initializing", False)
