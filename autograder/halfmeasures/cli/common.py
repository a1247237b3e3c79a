"""Options and widgets that several commands share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from halfmeasures.errors import HalfMeasuresError

if TYPE_CHECKING:
    from halfmeasures.grading.runs import Settings

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
COURSE_HELP = "the course file (default: the one that the results folder follows, or ./course.toml)"
RESULTS_HELP = "the results folder (default: grades, or the one that you are in)"


def console() -> Console:
    """Prints text as it is: a file name or a message is never read as markup."""
    plain = Console(markup=False, emoji=False, highlight=False)
    if not plain.is_terminal:
        plain.width = 200
    return plain


def table(*headings: str) -> Table:
    return Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False)


def progress_bar() -> Progress:
    """A bar on stderr, where that is a terminal."""
    stderr = Console(stderr=True)
    label = TextColumn("{task.description}", markup=False)
    columns = (label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    return Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_run_options(
    parser: argparse.ArgumentParser, out: str, seeds: str = "data, weights and checks"
) -> None:
    add = parser.add_argument
    add(
        "--device",
        choices=("auto", "cpu", "gpu"),
        default="auto",
        help="auto (the default) takes a GPU that can run the lesson; gpu is an error without one",
    )
    add("--seed", type=int, default=0, metavar="N", help=f"for {seeds} (default 0)")
    add("--out", type=Path, default=Path(out), metavar="DIR", help=f"for results (default {out})")
    add(
        "--timeout",
        type=positive,
        metavar="SECONDS",
        help="limit for one answer or check (default 60); training gets 5 times as long",
    )
    add(
        "--kernel",
        action="append",
        default=[],
        metavar="LESSON=NAME",
        help="run that lesson in the Jupyter kernel NAME, which must have this package; may be "
        "repeated",
    )


def run_settings(arguments: argparse.Namespace) -> "Settings":
    from halfmeasures.grading.kernels import kernel_spec
    from halfmeasures.grading.runs import DEFAULT_TIMEOUT, Settings
    from halfmeasures.lab.session import valid_seed
    from halfmeasures.lessons import find_lesson

    kernels = {}
    for choice in arguments.kernel:
        lesson, equals, name = choice.partition("=")
        if not equals:
            raise HalfMeasuresError(
                f"--kernel takes LESSON=NAME, such as 02=mxnet, not {choice!r}."
            )
        kernel_spec(name)
        kernels[find_lesson(lesson).id] = name
    timeout = arguments.timeout or DEFAULT_TIMEOUT
    return Settings(arguments.device, valid_seed(arguments.seed), timeout, kernels)
