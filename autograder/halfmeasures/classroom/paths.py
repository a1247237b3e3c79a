"""Where things are in the results folder, which is also an nbgrader course folder."""

from pathlib import Path

from halfmeasures.errors import HalfMeasuresError

STATE = ".halfmeasures"  # Marks a results folder, and holds the record, the cache and the lock.
RECORD, FILES = f"{STATE}/record.db", f"{STATE}/files"
PUBLISHED = f"{STATE}/published.json"
FIRST_RELEASE = f"{STATE}/standings"  # What release dc9a8bd kept in place of a record.
REPORT, CLASS_PAGE, GRADEBOOK = "report.json", "class.html", "gradebook.db"
YOU = "you"  # The student, where a learner grades their own notebook.
TIMESTAMP = "timestamp.txt"
# nbgrader's exchange puts these beside a hand-in, and needs them to return its feedback.
SECRET = "submission_secret.txt"
EXCHANGE_FILES = (TIMESTAMP, SECRET)
_GENERATED = (STATE, "autograded", "feedback", "source", "release")


def autograded(student: str, lesson: str) -> Path:
    return Path("autograded", student, lesson, f"{lesson}.ipynb")


def feedback(student: str, lesson: str) -> Path:
    return Path("feedback", student, lesson, f"{lesson}.html")


def holds_a_term(out: Path) -> bool:
    record = out / RECORD
    return (record.exists() and record.stat().st_size > 0) or (out / FIRST_RELEASE).exists()


def is_generated(folder: Path, out: Path) -> bool:
    """Whether `grade` writes this folder: in this run, or in one with another `--out`."""
    in_results = (folder.parent / STATE).is_dir() or folder.parent.resolve() == out.resolve()
    return folder.name in _GENERATED and in_results


def require_outside(path: Path, out: Path) -> None:
    """No input may lie where this run writes."""
    for name in (*_GENERATED, REPORT, CLASS_PAGE, GRADEBOOK):
        if path.resolve().is_relative_to(out.resolve() / name):
            raise HalfMeasuresError(
                f"{path} is in {out / name}, which this run writes to. Choose another --out."
            )
