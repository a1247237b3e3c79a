"""Submissions, LMS downloads and ways to run the command, for the classroom's tests."""

import csv
import json
import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
from nbgrader.api import Gradebook

import halfmeasures
from halfmeasures import resources
from halfmeasures.authoring.known_answers import cell_of
from halfmeasures.classroom.records import record
from halfmeasures.classroom.records.entries import Submission
from halfmeasures.classroom.workers.isolation.sandbox import why_unusable
from halfmeasures.cli import main
from halfmeasures.grading import cells
from submissions import LIGHT, as_bytes, submission

RIGHT_LENGTH = "def length(x):\n    return np.float16(np.linalg.norm(x.astype(float)))"
WRONG_LENGTH = "def length(x):\n    return np.float16(np.sqrt(np.sum(x * x)))"
# nbgrader's own commands look for alembic and jupyter on the PATH.
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

NO_SANDBOX = why_unusable()
needs_sandbox = pytest.mark.skipif(bool(NO_SANDBOX), reason=str(NO_SANDBOX))


def right(*more_code):
    """10 of 10. `more_code` follows the first answer, in its cell, so that it is sure to run."""
    nb = submission()
    cell_of(nb, cells.ANSWER, "decode").source += "\n".join(["", *more_code])
    return as_bytes(nb)


def partly():
    """7 of 10."""
    return as_bytes(submission(length=WRONG_LENGTH))


def blank():
    return as_bytes(submission(solved=False))


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def run(*arguments):
    return main(_trusting(arguments))


def _trusting(arguments):
    """The tests' notebooks are our own, so they are still graded where there is no bubblewrap."""
    words = list(map(str, arguments))
    runs_notebooks = {"grade", "canvas"} & {words[words[0] == "halfmeasures"]}
    return words + ["--no-sandbox"] * bool(runs_notebooks and NO_SANDBOX)


def grade(path, out, *options):
    """The exit status, and report.json's rows by student."""
    status = run("grade", path, "--out", out, "--device", "cpu", "--jobs", 1, *options)
    return status, rows(out)


def report(out):
    return json.loads((out / "report.json").read_text())


def rows(out):
    return {row["student"]: row for row in report(out)["submissions"] if not row["superseded_by"]}


def scores(found):
    return {student: row["score"] for student, row in found.items()}


def printed(out, student, lesson=LIGHT):
    """All that a student's own cells have printed or raised."""
    nb = json.loads((out / "autograded" / student / lesson / f"{lesson}.ipynb").read_text())
    own = [cell for cell in nb["cells"] if cell["id"].startswith(("added", "answer"))]
    return "".join(o.get("text") or o.get("evalue", "") for c in own for o in c["outputs"])


def standing(out="grades"):
    """By student and the lesson's number: the exported grade, or else the status."""
    assert run("export", out) == 0
    _, *table = read_csv(Path(out, "grades.csv"))
    return {f"{row[0]} {row[3][:2]}".strip(): float(row[5]) if row[5] else row[4] for row in table}


def mark(student, score=None, comment=None, out="grades", lesson=LIGHT, exercise="length"):
    """As formgrader does it."""
    with Gradebook(f"sqlite:///{out}/gradebook.db") as book:
        given = book.find_grade(f"test-{exercise}", lesson, lesson, student)
        given.manual_score, given.needs_manual_grade = score, False
        if comment:
            book.find_comment(exercise, lesson, lesson, student).manual_comment = comment
        book.db.commit()


def number_of(name, out="grades"):
    """The number of the latest submission whose path has `name` in it."""
    with record.opened(Path(out), dry_run=True) as kept:
        return [each.number for each in kept.all(Submission) if name in each.path][-1]


def last_number(out="grades"):
    """Of the latest entry in the record."""
    with record.opened(Path(out), dry_run=True) as kept:
        return len(kept.entries)


def download(files, *options, status=0):
    """Grade these files as a new zip."""
    name = f"download-{len(list(Path().glob('download-*')))}.zip"
    assert run("grade", write_zip(name, files), *options) == status


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.reader(stream))


def command(*arguments):
    return [sys.executable, "-m", *_trusting(arguments)]


def call(*arguments, cwd=None, **environment):
    """Run a module in a process of its own, and require that it succeeds."""
    environment = {**os.environ, "PATH": PATH, **{k: str(v) for k, v in environment.items()}}
    done = subprocess.run(
        command(*arguments), cwd=cwd, env=environment, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def copy_of_course(folder):
    """A checkout with lesson 00's notebooks, to edit. Put its autograder/ on PYTHONPATH."""
    root = resources.course_root()
    shutil.copytree(Path(halfmeasures.__file__).parent, folder / "autograder" / "halfmeasures")
    for name in ("data", f"solutions/{LIGHT}", f"notebooks/{LIGHT}"):
        shutil.copytree(root / name, folder / name)
    shutil.copy(root / "nbgrader_config.py", folder)
    return folder
