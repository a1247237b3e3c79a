"""Where things are in the results folder, which is also an nbgrader course folder."""

from pathlib import Path

from halfmeasures.errors import HalfMeasuresError

STATE = ".halfmeasures"  # Marks a results folder, and holds the cache, the records and the lock.
REPORT, CLASS_PAGE, GRADEBOOK = "report.json", "class.html", "gradebook.db"
TIMESTAMP = "timestamp.txt"
# nbgrader's exchange puts these beside a hand-in, and needs them to return its feedback.
EXCHANGE_FILES = (TIMESTAMP, "submission_secret.txt")
_GENERATED = (STATE, "autograded", "feedback", "source", "release")


def autograded(student: str, lesson: str) -> Path:
    return Path("autograded", student, lesson, f"{lesson}.ipynb")


def feedback(student: str, lesson: str) -> Path:
    return Path("feedback", student, lesson, f"{lesson}.html")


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
