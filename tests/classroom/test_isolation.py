"""What a submission can see and use up. Every target here is a file or a server of the test's."""

import json
import os
import socket
import subprocess
import sys
import sysconfig
from types import SimpleNamespace

import psutil
import pytest

from classroom.support import (
    RIGHT_LENGTH,
    command,
    grade,
    needs_sandbox,
    printed,
    report,
    right,
    rows,
    scores,
    snapshot,
    write,
)  # fmt: skip
from halfmeasures import resources
from halfmeasures.classroom.workers import pool, worker
from halfmeasures.classroom.workers.isolation import advice, sandbox
from halfmeasures.classroom.workers.jobs import JobOutcome
from halfmeasures.cli import main
from halfmeasures.errors import HalfMeasuresError
from submissions import LIGHT, Work, as_bytes, submission

LOOK = """
import json, os, socket, sys
def works(action, *arguments):
    try:
        action(*arguments)
    except Exception:
        return False
    return True
status = open("/proc/self/status").read()
print(json.dumps({{
    "sees": [path for path in {paths!r} if os.path.exists(path)],
    "writes": [f for f in {folders!r} if os.access(f, 2)],
    "connects": works(socket.create_connection, ("127.0.0.1", {port}), 5),
    "secret": "hunter2" in repr(os.environ) + open("/proc/self/environ").read(),
    "grader": os.path.exists("/proc/{pid}"),
    "capabilities": max(line.split()[1] for line in status.splitlines() if line[:3] == "Cap"),
    "no_new_privileges": "NoNewPrivs:\\t1" in status,
    "data": works(lab.digits),
    "forked": "forkserver" in open("/proc/self/cmdline").read(),
}}))"""
LITTER = """
import os, subprocess
places = ["x", "/tmp/x", "/dev/shm/x", os.path.expanduser("~/x")]
print("found", [p for p in places if os.path.exists(p)], hasattr(np, "left"), end=";")
for place in places:
    open(place, "w").close()
np.left = subprocess.Popen(["sleep", "987.654"], start_new_session=True)"""


@needs_sandbox
@pytest.mark.parametrize("options", [[], ["--no-fork"]], ids=["forked", "spawned"])
def test_a_kernel_sees_the_data_and_nothing_private(tmp_path, monkeypatch, options):
    monkeypatch.setenv("LMS_TOKEN", "hunter2")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))  # So the results lie inside what is shown.
    root, out = resources.course_root(), tmp_path / "out"
    paths = [resources.solution_notebook(LIGHT), root / "tests/conftest.py", root / ".git/HEAD"]
    paths += [out / "report.json", out / "gradebook.db", tmp_path / "in/ada.ipynb"]
    paths += [resources.JUDGES / "examiner.py", resources.JUDGES / "data/digits.npz"]
    libraries = sysconfig.get_path("purelib")
    folders = [libraries, root / "data", root / "autograder/halfmeasures", tmp_path, out, "/"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        look = LOOK.format(
            paths=list(map(str, paths)), folders=list(map(str, folders)),
            port=server.getsockname()[1], pid=os.getpid(),
        )  # fmt: skip
        _, found = grade(write(tmp_path / "in", {"ada.ipynb": right(look)}), out, *options)
    assert scores(found) == {"ada": 10}
    assert json.loads(printed(out, "ada")) == {
        "sees": [], "writes": [], "connects": False, "secret": False, "grader": False,
        "capabilities": "0" * 16, "no_new_privileges": True, "data": True, "forked": not options,
    }  # fmt: skip


@needs_sandbox
def test_a_submission_leaves_nothing_for_the_next(tmp_path):
    files = {"ada.ipynb": right(LITTER), "bob.ipynb": right(LITTER, "pass")}
    grade(write(tmp_path / "in", files), tmp_path / "out")
    assert [printed(tmp_path / "out", name) for name in ("ada", "bob")] == ["found [] False;"] * 2
    assert ["sleep", "987.654"] not in [p.info["cmdline"] for p in psutil.process_iter(["cmdline"])]


@pytest.mark.parametrize(
    "options",
    [[], pytest.param(["--no-sandbox", "--no-fork"], marks=pytest.mark.sweep)],
    ids=["usual", "bare"],
)
def test_a_limit_costs_only_the_exercise_that_passes_it(tmp_path, options):
    limits = "format = 1\n[limits]\nmemory_mb = 1024\ndisk_mb = 128\nprocesses = 16"
    greedy = {
        "memory": "kept = b'x' * (1100 << 20)",
        "disk": "for n in range(3):\n    open(f'f{n}', 'wb').truncate(60 << 20)",
        "processes": "import subprocess\nfor _ in range(20): subprocess.Popen(['sleep', '60'])",
    }
    files = {
        f"{k}.ipynb": as_bytes(submission(length=f"{v}\n{RIGHT_LENGTH}")) for k, v in greedy.items()
    }
    # A stray cell's excess costs nothing, and address space that is only reserved is no excess.
    reserves = f"import mmap\nspare = mmap.mmap(-1, 2 << 30, mmap.MAP_PRIVATE)\n{RIGHT_LENGTH}"
    files["stray.ipynb"] = bytes(Work(length="length = len").add(greedy["disk"]).add(RIGHT_LENGTH))
    files["reserves.ipynb"] = as_bytes(submission(length=reserves))
    write(tmp_path, {"course.toml": limits})
    status, found = grade(write(tmp_path / "in", files), tmp_path / "out", *options)
    assert (status, scores(found)) == (0, dict.fromkeys(greedy, 7) | {"stray": 10, "reserves": 10})
    for name in greedy:
        assert "more than the limit" in found[name]["exercises"][1]["message"]
        assert name in found[name]["exercises"][1]["message"]


def test_a_kernel_that_dies_once_or_shows_nonsense_costs_nothing(tmp_path, monkeypatch, capsys):
    """The first kernel is killed in the middle of a check, as another program might do it."""
    monkeypatch.setenv("LMS_TOKEN", "hunter2")
    once, secret = tmp_path / "once", "import os\nprint(os.getenv('LMS_TOKEN'))"
    dies = f"\n    import os\n    if not os.path.exists({str(once)!r}):\n"
    dies += f"        open({str(once)!r}, 'w'), os.kill(os.getpid(), 9)\n"
    files = {"ada.ipynb": as_bytes(submission(length=RIGHT_LENGTH.replace("\n", dies)))}
    files["cy.ipynb"] = right(secret)
    files["bob.ipynb"] = right("display({'text/plain': 3}, raw=True)\nprint('\\ud800\\0')")
    _, found = grade(write(tmp_path / "in", files), tmp_path / "out", "--no-sandbox")
    assert once.exists()
    assert scores(found) == {"ada": 10, "bob": 10, "cy": 10}
    assert printed(tmp_path / "out", "cy") == "None\n"
    assert report(tmp_path / "out")["sandbox"] is False
    assert "No sandbox: it was turned off" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("platform", "way"),
    [
        ("linux", "apt install bubblewrap"),
        ("darwin", "podman machine"),
        ("win32", "Docker Desktop"),
    ],
)
def test_without_isolation_nothing_is_run_or_recorded(tmp_path, monkeypatch, capsys, platform, way):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    monkeypatch.setattr(advice, "sys", SimpleNamespace(platform=platform))
    write(tmp_path / "in", {"ada.ipynb": right(f"open({str(tmp_path / 'marker')!r}, 'w')")})
    before = snapshot(tmp_path)
    assert main(["grade", "in"]) == 2
    said = capsys.readouterr().err
    assert way in said and "podman is not installed" in said and "--no-sandbox" in said
    assert snapshot(tmp_path) == before and not (tmp_path / "grades").exists()


@pytest.mark.sweep
def test_the_grader_imports_without_linuxs_own_modules():
    """For Windows, which lacks them: no module that the grader loads imports these."""
    code = """
import sys
from halfmeasures.classroom import run
from halfmeasures.classroom.lms.gradescope import autograder
ours = [m for name, m in sys.modules.items() if name.startswith("halfmeasures")]
print([m for m in ours if {"fcntl", "resource", "pwd", "grp"} & vars(m).keys()])"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_output_that_swells_a_worker_or_the_record_is_refused_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "MAX_GROWTH_MB", 200)
    wide = "display({'application/json': {'x': [[]] * 6_000_000}}, raw=True)"
    files = {"ada.ipynb": right(wide, "import time\ntime.sleep(30)"), "bob.ipynb": right()}
    status, found = grade(write(tmp_path / "in", files), tmp_path / "out")
    assert (status, scores(found)) == (1, {"ada": None, "bob": 10})
    assert "Its output took more than the limit" in found["ada"]["message"]
    with pytest.raises(HalfMeasuresError, match="over the limit"):
        worker._require_small(JobOutcome(exercises=[{"convergence": {"losses": [0.5] * 10**5}}]))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds a process to ulimit -v")
def test_a_grader_with_little_memory_still_grades_the_others(tmp_path):
    wide = b'{"cells":[],"metadata":{"x":[' + b"[]," * (40 * 2**20 // 3) + b"[]]}}"
    write(tmp_path / "in", {"ada.ipynb": wide, "bob.ipynb": right()})
    grading = command("halfmeasures", "grade", "in")
    done = subprocess.run(["/bin/sh", "-c", 'ulimit -v 1200000; exec "$@"', "sh", *grading])
    assert (done.returncode, scores(rows(tmp_path / "grades"))) == (1, {"ada": None, "bob": 10})


@needs_sandbox
def test_a_sandbox_that_breaks_is_a_refusal(tmp_path, monkeypatch):
    """A stand-in for bwrap passes the first trial, and then fails."""
    script = '#!/bin/sh\ncase "$*" in *true) exit 0;; esac\necho no namespaces left >&2; exit 1\n'
    (write(tmp_path / "bin", {"bwrap": script}) / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    status, found = grade(write(tmp_path / "in", {"ada.ipynb": right()}), tmp_path / "out")
    assert (status, scores(found)) == (1, {"ada": None})
    assert "no namespaces left" in found["ada"]["message"]
    write(tmp_path / "bin", {"bwrap": script.replace("exit 0", ":")})
    assert "cannot create its namespaces (no namespaces left)" in sandbox.why_unusable()


@needs_sandbox
@pytest.mark.sweep
def test_pytorch_lessons_are_graded_in_forked_kernels(tmp_path):
    look = "print('forkserver' in open('/proc/self/cmdline').read(), end='')"
    right_one, partly_right = Work("08-autocast"), Work("10-float8", unsolved=["delayed-scale"])
    right_one.edit("answer-cosine", f"{right_one['answer-cosine'].source}\n{look}")
    for name, work, score in (("ada", right_one, 10), ("bob", partly_right, 5)):
        folder = write(tmp_path / name, {f"{name}.ipynb": bytes(work)})
        assert scores(grade(folder, folder / "out", "--jobs", "1")[1]) == {name: score}
    [graded] = (tmp_path / "ada/out/autograded").rglob("*.ipynb")
    outputs = [
        o for cell in json.loads(graded.read_text())["cells"] for o in cell.get("outputs", [])
    ]
    assert "True" in ["".join(each.get("text", "")) for each in outputs]
