"""`start`, `progress`, `reset` and `env`."""

import argparse
import platform
from pathlib import Path

from halfmeasures import __version__
from halfmeasures.cli import common
from halfmeasures.errors import HalfMeasuresError, how_to_install, to_type

_FOLDER_HELP = "the course folder (default: the one that you are in, ./course, or the last started)"
_TRACKS = ("tensorflow", "torch")


def register(commands: common.Commands) -> None:
    start = commands.add_parser(
        "start",
        help="copy the lessons to a folder and open JupyterLab",
        description="Copy the lessons that the course folder lacks, and open JupyterLab. Your work "
        "is never overwritten. If a lesson has changed since you got it, reset gets its new "
        "edition.",
    )
    start.add_argument("folder", nargs="?", type=Path, metavar="DIR", help=_FOLDER_HELP)
    start.add_argument(
        "--track", choices=_TRACKS, help="to follow after lesson 00; tensorflow is the core track"
    )
    start.add_argument("--no-browser", action="store_true", help="print the address instead")
    start.add_argument("--no-launch", action="store_true", help="only copy the lessons")
    start.add_argument("--no-solutions", action="store_true", help="turn lab.solution off")
    start.add_argument("--port", type=common.positive, help="for JupyterLab (default 8888)")
    start.set_defaults(run=_start)

    progress = commands.add_parser("progress", help="what is done, and what is next")
    progress.add_argument("folder", nargs="?", type=Path, metavar="DIR", help=_FOLDER_HELP)
    progress.set_defaults(run=_progress)

    reset = commands.add_parser(
        "reset",
        help="a fresh copy of a lesson; the old one is kept",
        description="Get a fresh copy of a lesson, and clear its progress. Your notebook stays "
        "beside it as LESSON-before-reset.ipynb, which grade skips unless you name it. If the "
        "lesson is open, close it without saving, open it again and restart its kernel.",
    )
    reset.add_argument("lesson", metavar="LESSON", help="its id or number")
    reset.add_argument("folder", nargs="?", type=Path, metavar="DIR", help=_FOLDER_HELP)
    reset.set_defaults(run=_reset)

    env = commands.add_parser(
        "env", help="versions, devices, and what to do about anything missing"
    )
    env.set_defaults(run=_env)


def _start(arguments: argparse.Namespace) -> int:
    from halfmeasures.lab import launcher, overview, progress, workspace
    from halfmeasures.lessons.tracks import TRACKS

    folder = workspace.to_start(arguments.folder)
    is_from_memory = not arguments.folder and workspace.is_only_remembered(folder)
    prepared = workspace.prepare(folder)
    print(f"Your lessons are in {folder.resolve()} ({len(prepared.copied)} newly copied).")
    if is_from_memory:
        print("That is the folder that you last started. For another, name it after `start`.")
    for lesson in prepared.outdated:
        reset = to_type(f"halfmeasures reset {lesson}")
        print(f"{lesson} has a new edition. Yours still works; `{reset}` gets it.")
    if arguments.track:
        progress.update(folder, lambda kept: kept.stored.update(track=arguments.track))
    workspace.redraw_map(folder)
    print(overview.where_you_are(kept := progress.read(folder)))
    for track in [TRACKS[kept.track]] if kept.track in TRACKS else TRACKS.values():
        print(f"  {track.title}, {track.span}. {track.advice}")
        if not any(lesson.adapter.is_installed() for lesson in track.lessons):
            how = how_to_install(track.extra, f"python3 run.py start --track {track.id}")
            print(f"    It is not installed. {how}")
    if arguments.no_launch:
        return 0
    return launcher.open_lab(
        folder,
        browser=not arguments.no_browser,
        port=arguments.port,
        solutions=not arguments.no_solutions,
    )


def _progress(arguments: argparse.Namespace) -> int:
    from halfmeasures.lab import overview, progress, workspace

    folder = workspace.find(arguments.folder)
    kept = progress.read(folder)
    for title, advice, rows in overview.sections(kept):
        table = common.table("lesson", "title", "time", "progress")
        for row in rows:
            table.add_row(row.lesson.id, row.lesson.title, f"{row.lesson.minutes} min", row.state)
        common.console().print(f"{title}. {advice}", table)
    print(overview.next_step(kept))
    start = to_type("halfmeasures start")
    print(f"Folder: {folder.resolve()}" if folder else f"To begin, run: {start}")
    return 0


def _reset(arguments: argparse.Namespace) -> int:
    from halfmeasures.lab import workspace
    from halfmeasures.lessons import find_lesson

    lesson, folder = find_lesson(arguments.lesson), workspace.find(arguments.folder)
    if folder is None:
        start = to_type("halfmeasures start")
        raise HalfMeasuresError(f"There is no course folder yet. `{start}` makes one.")
    kept = workspace.reset(folder, lesson)
    print(f"{workspace.notebook_of(folder, lesson)} is a fresh copy.")
    if kept:
        print(f"Your old one is {kept}.")
        print("That is as it was last saved. If the lesson is open with edits that you want to")
        print("keep, choose File > Save Notebook As first, and give it another name.")
        print("Then close it without saving, open it again and restart its kernel.")
    return 0


def _env(arguments: argparse.Namespace) -> int:
    from halfmeasures.frameworks import cuda, survey
    from halfmeasures.frameworks.registry import ADAPTERS

    versions = survey.versions()
    print(f"halfmeasures {__version__}, Python {platform.python_version()}, {platform.platform()}")
    for name, version in versions.items():
        print(f"  {name:<12}{version or 'not installed'}")
    advice = survey.version_advice(versions)
    print("Devices")
    for framework in (each.name for each in ADAPTERS.values() if each.track):
        found = survey.probe(framework)
        cpu = "CPU (real float16 values; no Tensor Cores, so no speed-up)"
        print(
            f"  {framework:<12}{'; '.join([*found.gpus, cpu]) if found.works else 'does not run'}"
        )
        advice += found.advice
    if not cuda.has_driver():
        advice.append("No NVIDIA driver was found. Only a GPU needs one: the course runs on a CPU.")
    if advice:
        print("What to do", *advice, sep="\n  ")
    return 0
