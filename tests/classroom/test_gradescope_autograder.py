"""The autograder's zip, run as Gradescope runs it. `install` stands in for setup.sh's downloads."""

import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from classroom.support import needs_sandbox, right, run, write
from classroom.test_packing import install, unzip
from halfmeasures.classroom.handout import wheel
from halfmeasures.classroom.lms.gradescope import confinement, scoring
from halfmeasures.classroom.workers.isolation.limits import KernelLimits
from halfmeasures.classroom.workers.jobs import JobOutcome, WorkerPlan
from halfmeasures.judges.l07_mystery import cases
from submissions import LIGHT, as_bytes, submission

MYSTERY = "07-mystery"
USERS = [{"email": "ada@example.org", "id": 77, "name": "Ada", "sid": "Sample-0"}]
USERS += [{"email": "bob@example.org", "id": 78, "name": "Bob", "sid": None}]
LOOK = """
import os, mine
from halfmeasures import resources
def works(path, mode):
    try:
        open(path, mode).close()
    except OSError:
        return False
    return True
open("mine.py", "a").close()
paths = [{root!r} + name for name in ("/source/{wheel}", "/results/results.json", "/upload.zip")]
paths.append(resources.solution_notebook("00-float16"))
paths += [resources.JUDGES / "examiner.py", resources.JUDGES / "data/digits.npz"]
works({root!r} + "/results/new", "w"), works({root!r} + "/new", "w")
def length(x):
    raise ValueError(f"reached {{[p for p in paths if works(p, 'r') or os.access(p, os.W_OK)]}}")
"""


def python_for_anyone():
    """One of this version that another user may run. Ours may lie in root's home."""
    name = f"python3.{sys.version_info.minor}"
    for python in (sys.executable, shutil.which(name, path=os.defpath)):
        real = Path(python or "/nowhere").resolve()
        if real.exists() and all(each.stat().st_mode & 1 for each in real.parents):
            return real
    return None


needs_other_users = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0 or not python_for_anyone(),
    reason="it takes root, and a Python that any user may run",
)


@pytest.fixture
def root():
    """/autograder. pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


def set_up(root, lesson="00", python=sys.executable):
    assert run("export", "--format", "gradescope", "--lesson", lesson, "--out", "upload.zip") == 0
    source = unzip(shutil.copy("upload.zip", root), root / "source")
    subprocess.run(["bash", "-n", source / "setup.sh"], check=True)
    install(source / wheel.NAME, root / "venv", python)
    write(root, {"submission_metadata.json": json.dumps({"users": USERS})})


def results(root, files, with_bubblewrap=False):
    shutil.rmtree(root / "submission", ignore_errors=True)
    write(root / "submission", files)
    environment = {"AUTOGRADER": str(root), "HOME": str(Path.home())}
    environment["PATH"] = os.environ["PATH"] if with_bubblewrap else "/nowhere"
    script = root / "source" / "run_autograder"
    subprocess.run([shutil.which("bash"), script], env=environment, check=True)
    return json.loads((root / "results" / "results.json").read_text())


@pytest.mark.parametrize(
    "with_bubblewrap",
    [
        pytest.param(False, marks=needs_other_users, id="another user"),
        pytest.param(True, marks=[needs_sandbox, pytest.mark.sweep], id="bubblewrap"),
    ],
)
def test_a_kernel_reaches_neither_solutions_nor_results(root, tmp_path, with_bubblewrap):
    course = "format = 1\n[limits]\nprocesses = 16\n[lessons.00]\npoints = 20"
    write(tmp_path, {"course.toml": course})
    set_up(root, python=sys.executable if with_bubblewrap else python_for_anyone())
    look = LOOK.format(root=str(root), wheel=wheel.NAME)
    many = "import subprocess\nfor _ in range(20): subprocess.Popen(['/bin/sleep', '60'])"
    files = {"x (1).ipynb": as_bytes(submission(length=look, decode=many)), "mine.py": ""}
    found = results(root, files, with_bubblewrap)
    assert found["score"] == 8
    assert [(t["score"], t["max_score"]) for t in found["tests"]] == [(0, 6), (0, 6), (8, 8)]
    assert "limit of 16 processes" in found["tests"][0]["output"]
    assert "reached []" in found["tests"][1]["output"]
    assert not (root / "new").exists() and not (root / "results/new").exists()


@needs_other_users
@pytest.mark.sweep
def test_lesson_07_is_graded_on_a_submitters_own_key(root):
    set_up(root, "07", python_for_anyone())
    for key, score in (("sample-0", 8), ("sample-1", 0)):
        nb = submission(MYSTERY, solved=False, repair=cases.draw(key).script().partition("\n")[2])
        assert results(root, {"a.ipynb": as_bytes(nb)})["score"] == score


def test_the_zip_holds_its_own_lessons_master_alone(tmp_path):
    write(tmp_path, {"course.toml": "format = 1\n[lessons.00]\npoints = 0"})
    assert run("export", "--format", "gradescope", "--out", "g.zip") == 0
    packed = zipfile.ZipFile("g.zip")
    names = zipfile.ZipFile(io.BytesIO(packed.read(wheel.NAME))).namelist()
    assert [Path(name).name for name in names if "/solutions/" in name] == [f"{LIGHT}.ipynb"]
    assert f"source/{wheel.NAME}[classroom]" in packed.read("setup.sh").decode()
    assert json.loads(packed.read(scoring.SETTINGS))["points"] == 10


def test_the_submitters_keys_go_to_the_grader_and_without_them_there_is_no_score(root, monkeypatch):
    """A stand-in for the workers says that a key was used."""
    given = []
    row = {"id": "repair", "score": 1, "max_score": 1, "key": "s1", "untouched": False}
    outcome = JobOutcome(exercises=[row | {"message": "", "saved_pass": None}])

    class Pool:
        def __init__(self, *_): ...
        def close(self): ...
        def run(self, jobs):
            given.extend(job.mystery_keys for job in jobs)
            return [("", outcome)]

    monkeypatch.setattr(scoring, "LocalPool", Pool)
    monkeypatch.setattr(confinement, "plan_for", lambda *_: WorkerPlan())
    write(root, {"submission/a.ipynb": as_bytes(submission(MYSTERY))})
    assert (
        "key cannot be checked" in scoring.results(root, MYSTERY, 10, KernelLimits(), "")["output"]
    )
    write(root, {"submission_metadata.json": json.dumps({"users": USERS})})
    assert scoring.results(root, MYSTERY, 10, KernelLimits(), "")["score"] == 1
    assert given == [None, ["Sample-0", "ada@example.org", "bob@example.org"]]

    outcome.exercises[0]["untouched"] = True  # A starter, beside the real work, which is cut short.
    write(root, {"submission/b.ipynb": as_bytes(submission(MYSTERY))[:999]})
    assert "truncated" in scoring.results(root, MYSTERY, 10, KernelLimits(), "")["output"]


@pytest.mark.parametrize(
    ("lesson", "content", "cause"),
    [
        (LIGHT, b"", "The file is empty"),
        (LIGHT, as_bytes(submission(MYSTERY)), f"There is no notebook of {LIGHT}"),
        (LIGHT, right(), "cannot run as another user (the autograder is not root)"),
        (MYSTERY, b"", "has only 768 MB"),
    ],
    ids=["empty", "another lesson", "no isolation", "too little memory"],
)
def test_what_cannot_be_graded_has_no_score_and_a_cause(root, monkeypatch, lesson, content, cause):
    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(scoring.machine, "memory_limit", lambda: 768 << 20)
    found = scoring.results(
        write(root, {"submission/a.ipynb": content}), lesson, 10, KernelLimits(), ""
    )
    assert "score" not in found
    assert cause in found["output"]
