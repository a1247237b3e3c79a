"""`diagnose`."""

import argparse
import shutil
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from halfmeasures.cli import common
from halfmeasures.errors import HalfMeasuresError

if TYPE_CHECKING:
    from halfmeasures.diagnosis.report import Report

_FAULT, _SCRIPT_FAILED = 1, 2


def register(commands: common.Commands) -> None:
    diagnose = commands.add_parser(
        "diagnose",
        help="run a PyTorch or Keras script, and name its 16-bit fault or find its fix",
        description="Options go before SCRIPT, since all that follows it is the script's own.",
    )
    diagnose.add_argument(
        "--fix", action="store_true", help="run a PyTorch script many times, to find what cures it"
    )
    diagnose.add_argument(
        "--budget", type=float, metavar="SECONDS", help="with --fix: then give the best so far"
    )
    diagnose.add_argument("--html", type=Path, metavar="FILE", help="write the report as a page")
    diagnose.add_argument("--json", type=Path, metavar="FILE", help="write the findings as JSON")
    diagnose.add_argument("script", type=Path, metavar="SCRIPT")
    diagnose.add_argument(
        "arguments", nargs=argparse.REMAINDER, metavar="ARGS", help="passed to the script"
    ).required = False
    diagnose.set_defaults(run=_diagnose)


def _writable(path: Path | None, script: Path) -> Path | None:
    """Checked first, so that no long run is wasted. The script may change the working folder."""
    if path and (path.is_dir() or not path.parent.is_dir() or path.resolve() == script.resolve()):
        raise HalfMeasuresError(f"Cannot write {path}: name a new file in a folder that exists.")
    return path and path.absolute()


def _diagnose(arguments: argparse.Namespace) -> int:
    page, data = (_writable(path, arguments.script) for path in (arguments.html, arguments.json))
    if arguments.budget is not None and not arguments.fix:
        raise HalfMeasuresError("--budget is for --fix.")
    return (_fix if arguments.fix else _watch)(arguments, page, data)


def _fix(arguments: argparse.Namespace, page: Path | None, data: Path | None) -> int:
    from halfmeasures.diagnosis.script import fix_script

    # The trials take from this thread the right to write, so one that began earlier keeps it.
    with ThreadPoolExecutor(1) as writer:
        scratch = writer.submit(tempfile.mkdtemp).result()
        try:
            report = fix_script(arguments.script, arguments.arguments, arguments.budget, scratch)
            writer.submit(_show, report, page, data).result()
        finally:
            writer.submit(shutil.rmtree, scratch, ignore_errors=True)
    if report.findings or report.float32_failure:
        return _FAULT
    return _SCRIPT_FAILED if report.doubt else 0


def _show(report: "Report", page: Path | None, data: Path | None) -> None:
    print(f"\n{report}")
    if page:
        print(f"\nPage: {report.save(page)}")
    if data:
        print(f"JSON: {report.save_json(data)}")


def _watch(arguments: argparse.Namespace, page: Path | None, data: Path | None) -> int:
    from halfmeasures.diagnosis.script import watch_script

    script = str(arguments.script.absolute())
    report, error = watch_script(arguments.script, arguments.arguments)
    if isinstance(error, Exception):
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
    elif isinstance(error, SystemExit) and not isinstance(error.code, int | None):
        print(error.code, file=sys.stderr)
    _show(report, page, data)
    if report.findings or report.float32_failure:
        return _FAULT
    if isinstance(error, KeyboardInterrupt):
        raise error
    has_failed = error.code if isinstance(error, SystemExit) else error
    return _SCRIPT_FAILED if has_failed else 0
