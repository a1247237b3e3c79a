"""Where things are in the results folder, which is also an nbgrader course folder."""

from pathlib import Path

from halfmeasures.errors import HalfMeasuresError

GRADES = "grades"
KEPT = "record"  # All that cannot be made again.
RECORD, FILES = f"{KEPT}/record.db", f"{KEPT}/files"
PUBLISHED, PLACE = f"{KEPT}/published.json", f"{KEPT}/place.json"
STATE = ".halfmeasures"  # The cache and the lock.
FIRST_RELEASE = f"{STATE}/standings"  # What release dc9a8bd kept in place of a record.
EARLIER_RECORD, EARLIER_PLACE = f"{STATE}/record.db", f"{STATE}/course.json"
REPORT, CLASS_PAGE, GRADEBOOK = "report.json", "class.html", "gradebook.db"
YOU = "you"  # The student, where a learner grades their own notebook.
TIMESTAMP = "timestamp.txt"
# nbgrader's exchange puts these beside a submission, and needs them to return its feedback.
SECRET = "submission_secret.txt"
EXCHANGE_FILES = (TIMESTAMP, SECRET)
_GENERATED = (STATE, KEPT, "autograded", "feedback", "source", "release")


def autograded(student: str, lesson: str) -> Path:
    return Path("autograded", student, lesson, f"{lesson}.ipynb")


def feedback(student: str, lesson: str) -> Path:
    return Path("feedback", student, lesson, f"{lesson}.html")


def holds_a_term(out: Path) -> bool:
    records = (out / RECORD, out / EARLIER_RECORD)
    return any(r.exists() and r.stat().st_size for r in records) or (out / FIRST_RELEASE).exists()


def results_folder(given: Path | None) -> Path:
    """By default the one that the user is standing in, or else ./grades."""
    if given or holds_a_term(Path(GRADES)):
        return given or Path(GRADES)
    here = Path.cwd()
    if holds_a_term(here):
        return Path()
    inside = (above for above in here.parents if here.relative_to(above).parts[0] in _GENERATED)
    return next(filter(holds_a_term, inside), Path(GRADES))


def is_generated(folder: Path, out: Path) -> bool:
    """Whether `grade` writes this folder: in this run, or in one with another `--out`."""
    above = folder.parent
    return folder.name in _GENERATED and (
        (above / STATE).is_dir() or holds_a_term(above) or above.resolve() == out.resolve()
    )


def require_outside(path: Path, out: Path) -> None:
    """No input may lie where this run writes."""
    for name in (*_GENERATED, REPORT, CLASS_PAGE, GRADEBOOK):
        if path.resolve().is_relative_to(out.resolve() / name):
            raise HalfMeasuresError(
                f"{path} is in {out / name}, which this run writes to. Choose another --out."
            )
