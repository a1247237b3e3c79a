"""The learner's working folder. None of their work in it is ever overwritten."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from halfmeasures import resources
from halfmeasures.errors import HalfMeasuresError, to_type
from halfmeasures.files import unused_path, write_atomically
from halfmeasures.lab import overview, progress
from halfmeasures.lessons import Lesson, all_lessons

DEFAULT = Path("course")
WELCOME = "welcome.ipynb"
_DISCARDED = "-before-reset"


@dataclass
class Prepared:
    """The lessons that were copied, and those whose copy is of an earlier edition."""

    copied: list[str] = field(default_factory=list)
    outdated: list[str] = field(default_factory=list)


def _memo() -> Path:
    base = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return Path(base) / "halfmeasures" / "last-folder.json"


def last_started() -> list[Path]:
    try:
        return [Path(json.loads(_memo().read_bytes())["folder"])]
    except (OSError, ValueError, TypeError, KeyError):
        return []


def is_only_remembered(folder: Path) -> bool:
    """Whether it is the one last started, and nothing around here leads to it."""
    return folder in last_started() and not Path.cwd().is_relative_to(folder)


def find(given: Path | None = None) -> Path | None:
    """The folder given; else the one that we are in, ./course, or the one last started."""
    if given is not None:
        if not (given / progress.FILE_NAME).is_file() and not (given / WELCOME).is_file():
            raise HalfMeasuresError(
                f"{given} is not a course folder. `{to_type('halfmeasures start')}` makes one."
            )
        return given
    others = (f for f in (DEFAULT, *last_started()) if (f / progress.FILE_NAME).is_file())
    return progress.folder_above(Path.cwd()) or next(others, None)


def to_start(given: Path | None) -> Path:
    """Where `start` puts the lessons. A place in a lesson's folder means that lesson's course."""
    here = given or (Path.cwd() if _course_around(Path.cwd()) else find() or DEFAULT)
    course = _course_around(here)
    if course == (resources.course_root() / "notebooks").resolve():
        return resources.course_root() / DEFAULT  # The originals are not for working in.
    return course or here


def _course_around(place: Path) -> Path | None:
    ids, place = {lesson.id for lesson in all_lessons()}, place.resolve()
    lessons = (folder for folder in (place, *place.parents) if folder.name in ids)
    signs = (WELCOME, progress.FILE_NAME)
    return next((f.parent for f in lessons if any((f.parent / s).is_file() for s in signs)), None)


def notebook_of(folder: Path, lesson: Lesson) -> Path:
    return folder / lesson.id / f"{lesson.id}.ipynb"


def prepare(folder: Path) -> Prepared:
    """Copy each notebook that the folder lacks."""
    if folder.exists() and not folder.is_dir():
        raise HalfMeasuresError(f"{folder} is a file. Name a folder for the lessons.")
    prepared = Prepared()
    _copy_if_absent(resources.course_root() / "notebooks" / WELCOME, folder / WELCOME)
    for lesson in all_lessons():
        source, copy = resources.starter_notebook(lesson.id), notebook_of(folder, lesson)
        if _copy_if_absent(source, copy):
            prepared.copied.append(lesson.id)
        elif _edition(copy) not in (None, _edition(source)):
            prepared.outdated.append(lesson.id)
    progress.update(folder, lambda kept: None)
    with suppress(OSError):  # Only a convenience: it lets `progress` work from any folder.
        write_atomically(_memo(), json.dumps({"format": 1, "folder": str(folder.resolve())}))
    return prepared


def redraw_map(folder: Path) -> None:
    """Show the progress so far on the welcome page. Every other cell keeps its text."""
    path, text = folder / WELCOME, overview.in_markdown(progress.read(folder))
    with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):  # Only a convenience.
        page = json.loads(path.read_bytes())
        cells = page["cells"]
        if not any(cell.get("id") == overview.MAP_CELL for cell in cells):
            cells.insert(0, {"cell_type": "markdown", "id": overview.MAP_CELL, "metadata": {}})
        for cell in cells:
            if cell.get("id") == overview.MAP_CELL:
                cell["source"] = text
            elif "lab.course_map()" in "".join(cell["source"]) and cell.get("outputs"):
                cell["outputs"] = []
        write_atomically(path, json.dumps(page, indent=1) + "\n")


def is_discarded(notebook: Path) -> bool:
    """Whether `reset` set it aside, and the copy that replaced it is beside it."""
    lesson, mark, _ = notebook.name.partition(_DISCARDED)
    return bool(mark) and notebook.with_name(f"{lesson}.ipynb").is_file()


def reset(folder: Path, lesson: Lesson) -> Path | None:
    """Put a fresh copy in place and clear the lesson's progress. Return where the old copy went."""
    copy, kept = notebook_of(folder, lesson), None
    if copy.exists():
        kept = unused_path(copy.with_stem(lesson.id + _DISCARDED))
        copy.rename(kept)
    _copy_if_absent(resources.starter_notebook(lesson.id), copy)
    progress.update(folder, lambda stored: stored.forget(lesson.id))
    return kept


def _copy_if_absent(source: Path, target: Path) -> bool:
    if os.path.lexists(target):
        return False
    write_atomically(target, source.read_bytes())
    return True


def _edition(notebook: Path) -> str | None:
    try:
        return str(json.loads(notebook.read_bytes())["metadata"]["halfmeasures"]["edition"])
    except (OSError, ValueError, TypeError, KeyError):
        return None
