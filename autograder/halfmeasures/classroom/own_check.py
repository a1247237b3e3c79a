"""A notebook that is nobody's submission, as when a learner grades their own before submitting."""

import shutil
from pathlib import Path

from halfmeasures.classroom import paths
from halfmeasures.classroom.course import Course
from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.layouts import owner_of
from halfmeasures.classroom.intake.notebooks import Listing
from halfmeasures.classroom.intake.sources import Source
from halfmeasures.classroom.place import COURSE_FILE
from halfmeasures.classroom.workers.isolation import sandbox
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.lab import progress, workspace
from halfmeasures.lessons import find_lesson

_NOBODYS_FOLDERS = {"downloads", "desktop", "documents", "tmp", "temp", "content", "notebooks"}
_SHARED_FOLDERS = {"desktop", "tmp", "temp"}  # Where other people's files get saved.


def path_or_own_copy(given: Path) -> Path:
    """For a lesson's number, the learner's copy: in this folder, or in their course's."""
    try:
        lesson = None if given.exists() else find_lesson(str(given))
    except HalfMeasuresError:
        lesson = None
    if not lesson:
        return given
    folder = workspace.find()
    places = [Path(f"{lesson.id}.ipynb"), workspace.notebook_of(Path(), lesson)]
    places += [workspace.notebook_of(folder, lesson)] if folder else []
    if not (found := next((path for path in places if path.is_file()), None)):
        raise HalfMeasuresError(
            f"There is no {lesson.id}.ipynb here or in your course folder. Give its path."
        )
    return found


def is_nobodys(listing: Listing) -> bool:
    """Whether neither the notebooks' names nor their folder's can be a student's."""
    if not (folder := _one_folder(listing)):
        return False
    if (folder / progress.FILE_NAME).is_file():
        return True
    lessons = [naming.lesson_named(source.parts[-1]) for source in _lessons_in(listing)]
    if not all(lessons) or len(set(lessons)) < len(lessons) or folder.parent.name == "submitted":
        return False
    is_common = folder.name.lower() in _NOBODYS_FOLDERS or folder in (Path.cwd(), Path.home())
    return is_common or _is_learners(folder)


def _lessons_in(listing: Listing) -> list[Source]:
    """Its notebooks, less those that are no lesson, unless all are."""
    related = [source for source, each in listing.notebooks.items() if not each.is_unrelated]
    return related or list(listing.notebooks)


def _one_folder(listing: Listing) -> Path | None:
    owners = {owner_of(source) for source in _lessons_in(listing)}
    is_zipped = any(source.zips for source in listing.notebooks)
    return Path(*owners.pop()) if len(owners) == 1 and not is_zipped else None


def _is_learners(folder: Path) -> bool:
    """A course folder, or a handout."""
    return (folder / progress.FILE_NAME).is_file() or any(folder.glob("halfmeasures-*.whl"))


def sandboxed(listing: Listing, out: Path, course: Course, by_number: bool = False) -> bool:
    """Whether to isolate the run: if bubblewrap is at hand, or the notebook may be a student's.

    `by_number` means that the user asked for their own copy, by its lesson's number.
    """
    return not (sandbox.why_unusable() and (by_number or _is_surely_own(listing, out, course)))


def _is_surely_own(listing: Listing, out: Path, course: Course) -> bool:
    """What a folder holds proves nothing alone: a student can send a progress file or a wheel."""
    if not (folder := _one_folder(listing)):
        return False
    folder, here = folder.resolve(), Path.cwd().resolve()
    if folder in workspace.last_started():
        return True
    around = (here, *here.parents)
    terms = (out, *around, *(each / out for each in around))
    has_course_file = course.path or any((each / COURSE_FILE).exists() for each in around)
    if has_course_file or any(map(paths.holds_a_term, terms)):
        return False
    if folder.name.lower() in _SHARED_FOLDERS or "downloads" in map(str.lower, folder.parts):
        return False
    return folder in (here, progress.folder_above(here)) or (
        folder == here.parent and bool(naming.lesson_named(here.name))
    )


def require_no_doubt(listing: Listing, out: Path) -> None:
    """An instructor who names a term's folder means the notebook to go into it."""
    if paths.holds_a_term(out) and not _is_learners(_one_folder(listing) or Path()):
        raise HalfMeasuresError(
            f"Nothing says whose notebook this is. Give --student ID to enter it in {out}, "
            "or another --out only to see its score."
        )


def keep(scratch: Path, out: Path) -> None:
    """Copy what is to be read. The next command on a term in `out` removes it."""
    (out / paths.STATE).mkdir(parents=True, exist_ok=True)  # So that it is never taken as input.
    shutil.copy(scratch / paths.REPORT, out)
    for name in (name for name in ("autograded", "feedback") if (scratch / name).exists()):
        shutil.copytree(scratch / name, out / name, dirs_exist_ok=True)
