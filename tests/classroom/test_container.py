"""Grading in containers. A stand-in plays the engine, unless a real one and an image are named."""

import io
import json
import os
import shutil
import socket
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from classroom.support import (
    RIGHT_LENGTH,
    needs_sandbox,
    report,
    right,
    rows,
    scores,
    write,
)
from halfmeasures import resources
from halfmeasures.classroom.handout import wheel
from halfmeasures.classroom.workers.container import image, pool
from halfmeasures.classroom.workers.isolation import sandbox
from halfmeasures.cli import main
from submissions import LIGHT, as_bytes, submission

LOOK = """
import os, signal, socket, mine
from halfmeasures import resources
def works(action, *arguments):
    try:
        action(*arguments)
    except OSError:
        return False
    return True
assert "container.inside" in open("/proc/1/cmdline").read()
for number in (signal.SIGINT, signal.SIGKILL):
    os.kill(1, number)
private = [{secret!r}, str(resources.solution_notebook("00-float16")), "/proc/1/mem"]
private += [str(resources.JUDGES / "examiner.py"), str(resources.JUDGES / "data/digits.npz")]
private += [f"/proc/1/fd/{{n}}" for n in range(1000)]
wrongs = [path for path in private if works(open, path) or works(os.open, path, os.O_WRONLY)]
wrongs += [f for f in ("/", *resources.course_root().parents[:2]) if os.access(f, os.W_OK)]
wrongs += ["network"] * works(socket.create_connection, ("127.0.0.1", {port}), 5)
wrongs += ["root"] * (os.getuid() == 0)
def length(x):
    assert (wrongs, mine.WORD, seed) == ([], 5, 3), wrongs
    return np.float16(np.linalg.norm(x.astype(float)))"""
HIDDEN = "\n# BEGIN HIDDEN TESTS\nassert not hasattr(length, 'odd')\n# END HIDDEN TESTS"


def on_path(folder, monkeypatch, **scripts):
    """These are then the only programs that `grade` can find."""
    for name, script in scripts.items():
        (write(folder, {name: f"#!/bin/sh\n{script}\n"}) / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))


@pytest.fixture(
    params=[
        pytest.param("stand-in", marks=needs_sandbox),
        pytest.param("real", marks=pytest.mark.sweep),
    ]
)
def engine_log(request, tmp_path, monkeypatch):
    log = write(tmp_path / "store", {"log": ""}) / "log"
    if request.param == "real":
        if not os.environ.get(image.BASE_VARIABLE):
            pytest.skip(f"set {image.BASE_VARIABLE} to test with Podman or Docker")
        monkeypatch.setattr(sandbox, "why_unusable", lambda: "the test has hidden bubblewrap")
        return None
    script = Path(__file__).with_name("stand_in_engine.py")
    words = f"'{sys.executable}' '{script}' '{shutil.which('bwrap')}' '{log.parent}'"
    on_path(tmp_path / "bin", monkeypatch, podman=f'exec {words} "$@"')
    return log


def test_a_container_keeps_a_kernel_in_and_hidden_tests_count(engine_log, tmp_path, monkeypatch):
    master = json.loads(resources.solution_notebook(LIGHT).read_text())
    next(cell for cell in master["cells"] if cell["id"] == "test-length")["source"] += [HIDDEN]
    write(tmp_path, {"master.ipynb": json.dumps(master), "secret": "words"})
    masters = SimpleNamespace(solution_notebook=lambda _: tmp_path / "master.ipynb")
    monkeypatch.setattr(pool, "resources", masters)
    with socket.create_server(("127.0.0.1", 0)) as server:
        look = LOOK.format(secret=str(tmp_path / "secret"), port=server.getsockname()[1])
        odd = as_bytes(submission(length=f"{RIGHT_LENGTH}\nlength.odd = 1"))
        files = {"ada.ipynb": as_bytes(submission(length=look)), "bob.ipynb": odd}
        write(tmp_path / "in", files | {"mine.py": "WORD = 5"})
        assert main(["grade", "in", "--seed", "3"]) == 0
    out = tmp_path / "grades"
    assert (scores(rows(out)), report(out)["sandbox"]) == ({"ada": 10, "bob": 7}, True)
    assert "hidden tests" in rows(out)["bob"]["exercises"][1]["message"]


@pytest.mark.sweep
def test_limits_hold_in_a_container_and_a_lesson_trains_there(engine_log, tmp_path):
    write(tmp_path, {"course.toml": "format = 1\n[limits]\nmemory_mb = 1500"})
    greedy = as_bytes(submission(length=f"kept = b'x' * (1600 << 20)\n{RIGHT_LENGTH}"))
    write(tmp_path / "in", {"ada.ipynb": greedy, "bob.ipynb": as_bytes(submission("08-autocast"))})
    assert main(["grade", "in"]) == 0
    found = rows(tmp_path / "grades")
    assert scores(found) == {"ada": 7, "bob": 10}
    assert "limit of 1,500 MB" in found["ada"]["exercises"][1]["message"]

    assert main(["grade", "in"]) == 0
    assert all(row["cached"] for row in rows(tmp_path / "grades").values())
    if engine_log:  # An image for each track, a trial for each command, a run for each submission.
        called = engine_log.read_text().split()
        assert (called.count("build"), called.count("run")) == (2, 4)


TRIAL = """*describe) echo '{"versions": "1", "jobs": 1}';;"""


@pytest.mark.parametrize(
    ("cases", "cause"),
    [
        ("info) echo it is stopped >&2; exit 1;;", "docker does not answer (it is stopped)"),
        ("build*) echo no network >&2; exit 1;;", "docker could not build the image (no network)"),
        ("run*) echo denied >&2; exit 126;;", "docker cannot start a container (denied)"),
    ],
)
def test_an_engine_that_fails_stops_the_command(tmp_path, monkeypatch, capsys, cases, cause):
    """Here and below, a shell script stands in for the engine."""
    on_path(tmp_path / "bin", monkeypatch, docker=f'case "$*" in {cases} esac')
    assert main(["grade", str(write(tmp_path / "in", {"ada.ipynb": right()}))]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "grades").exists()


@pytest.mark.parametrize("answer", ["exit 137", "echo '[1]'", "while :; do printf %999s; done"])
def test_a_container_without_a_proper_answer_is_a_refusal(tmp_path, monkeypatch, answer):
    monkeypatch.setattr(pool, "MAX_OUTCOME", 10_000)
    script = f'case "$*" in {TRIAL} run*) read -r job; {answer};; esac'
    on_path(tmp_path / "bin", monkeypatch, docker=script)
    assert main(["grade", str(write(tmp_path / "in", {"ada.ipynb": right()}))]) == 1
    found = rows(tmp_path / "grades")["ada"]
    assert found["score"] is None
    assert "Its container gave no result" in found["message"]


def test_an_image_has_no_solutions_and_follows_what_it_is_built_from(monkeypatch):
    light, heavy = image.recipe("classroom"), image.recipe("course")
    packed = zipfile.ZipFile(io.BytesIO(light[wheel.NAME]))
    assert not any(b"BEGIN SOLUTION" in packed.read(n) for n in packed.namelist() if "_course" in n)

    def needs(files):
        return {r.name: r for r in map(Requirement, files["requirements.txt"].decode().split("\n"))}

    assert {"numpy", "papermill"} <= needs(light).keys()
    assert "tensorflow" in needs(heavy).keys() - needs(light).keys()
    assert not needs(heavy)["mxnet"].marker.evaluate({"platform_machine": "aarch64"})
    assert image.name(light) == image.name(image.recipe("classroom")) != image.name(heavy)
    monkeypatch.setenv(image.BASE_VARIABLE, "localhost/other")
    assert image.name(light) != image.name(image.recipe("classroom"))
