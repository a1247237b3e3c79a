"""The `halfmeasures` command: argument parsing and printing only.

Each module adds its commands with `register`, and imports what they need when they run.
"""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from halfmeasures import __version__
from halfmeasures.cli import canvas, corrections, diagnose, export, instructor, learner, maintainer
from halfmeasures.errors import HalfMeasuresError, how_to_install

INTERRUPTED = 130


def _use_utf8() -> None:
    """Students' names become file names and output, and an ASCII locale can hold neither."""
    if os.name == "posix" and sys.getfilesystemencoding() != "utf-8" and not sys.flags.utf8_mode:
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        _use_utf8()
    parser = argparse.ArgumentParser(
        prog="halfmeasures", description="A graded course on why low-precision training fails."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (learner, diagnose, instructor, canvas, export, corrections, maintainer):
        module.register(commands)
    arguments = parser.parse_args(argv)
    if argv is None and "script" not in arguments:  # `diagnose` shares its process with a script.
        # jsonschema would spend a second on this optional grammar of IRIs, and we check none.
        sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    try:
        return int(arguments.run(arguments))
    except (HalfMeasuresError, OSError) as error:
        print(f"halfmeasures: {error}", file=sys.stderr)
    except ModuleNotFoundError as error:
        print(
            f"halfmeasures: this command needs {error.name}, which is not installed. "
            + how_to_install("classroom", "python3 run.py env"),
            file=sys.stderr,
        )
    except KeyboardInterrupt:
        print("halfmeasures: interrupted.", file=sys.stderr)
        return INTERRUPTED
    return 2
