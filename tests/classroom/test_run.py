"""`grade` as a whole: what it reports, what it runs again, and what a crash leaves behind."""

import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from classroom.support import (
    RIGHT_LENGTH,
    blank,
    call,
    command,
    copy_of_course,
    grade,
    needs_sandbox,
    partly,
    printed,
    read_csv,
    report,
    right,
    rows,
    run,
    scores,
    snapshot,
    wait_for,
    write,
    write_zip,
)
from halfmeasures.authoring.known_answers import cell_of
from halfmeasures.classroom.workers import cache, machine
from halfmeasures.classroom.workers.isolation.host import ConfinedHost
from halfmeasures.classroom.workers.jobs import WorkerPlan
from halfmeasures.grading import cells
from submissions import LIGHT, as_bytes, submission

CLASS = {"ada.ipynb": right(), "bob.ipynb": partly(), "cy.ipynb": blank()}
CLASS["di.ipynb"] = right("import time\ntime.sleep(2)")
SCORES = {"ada": 10, "bob": 7, "cy": 0, "di": 10}


def exported(out):
    assert run("export", out) == 0
    return {row[0]: (row[4], row[5]) for row in read_csv(out / "grades.csv")[1:]}


def test_every_file_is_reported_and_none_is_changed(tmp_path, capsys, run_once):
    files = {"x (1).ipynb": b"\xef\xbb\xbf" + right(), "cy.ipynb": blank(), "empty.ipynb": b""}
    folder = write(tmp_path / "in", files | {"cut.ipynb": right()[:999]})
    before = {path: path.read_bytes() for path in folder.iterdir()}
    status, found = grade(folder, folder / "out")
    assert (status, scores(found)) == (1, {"x (1)": 10, "cy": 0, "empty": None, "cut": None})
    assert (found["cut"]["status"], found["cy"]["status"]) == ("refused", "graded")
    assert "truncated" in found["cut"]["message"]
    assert (found["cy"]["device"], found["cy"]["max_score"]) == ("cpu", 10)
    assert found["empty"]["lesson"] == LIGHT
    assert [each["max_score"] for each in found["cy"]["exercises"]] == [3, 3, 4]
    assert "The file is empty." in capsys.readouterr().out
    assert exported(folder / "out")["cut"] == ("refused", "")
    assert {path: path.read_bytes() for path in before} == before

    for name in ("cut", "empty"):
        (folder / f"{name}.ipynb").unlink()
    for out in (folder / "out", folder):
        status, found = grade(folder, out)
        assert (status, scores(found)) == (0, {"x (1)": 10, "cy": 0})


def test_only_a_change_runs_a_submission_again(tmp_path):
    shows = "import os\nprint(seed, os.urandom(8).hex())"
    folder, out = write(tmp_path / "in", {"ada.ipynb": right(shows)}), tmp_path / "out"
    write(tmp_path, {"r.csv": "id,email\nada,a@example.org"})

    def again(*options):
        return grade(folder, out, *options)[1]["ada"]["cached"], printed(out, "ada")

    cached, first = again()
    assert (cached, first.split()[0]) == (False, "0")
    assert again() == (True, first)
    assert again("--seed", 3)[1].startswith("3 ")
    assert again()[1].startswith("3 ")  # An earlier command, repeated, changes nothing.
    assert again("--roster", "r.csv")[1].startswith("0 ")
    assert not again("--device", "auto")[0]
    assert again("--force")[1] != first


def test_a_regrade_that_the_machine_fails_is_reported_and_takes_no_grade_away(
    tmp_path, monkeypatch, capsys
):
    folder, out = write(tmp_path / "in", {"ada.ipynb": right()}), tmp_path / "out"
    grade(folder, out)
    write(tmp_path / "broken", {"ipykernel/__init__.py": "raise SystemExit(1)"})
    with monkeypatch.context() as broken:
        broken.setenv("PYTHONPATH", str(tmp_path / "broken"))
        status, found = grade(folder, out, "--force")
        assert (status, scores(found)) == (1, {"ada": None})
        assert "The kernel did not start" in found["ada"]["message"]
        assert "the earlier grade stands" in capsys.readouterr().out
        assert exported(out) == {"ada": ("graded", "10")}
        assert grade(write(folder, {"ada.ipynb": partly()}), out)[0] == 1
    # The old score is another file's, and is not passed off as this one's.
    assert exported(out) == {"ada": ("refused", "")}
    assert "Not graded" in (out / found["ada"]["feedback"]).read_text()
    assert "Out of date" in (out / "autograded/ada" / LIGHT / f"{LIGHT}.ipynb").read_text()
    assert scores(grade(folder, out)[1]) == {"ada": 7}
    assert exported(out) == {"ada": ("graded", "7")}


def test_a_time_out_is_run_again_and_never_lowers_a_grade(tmp_path, capsys):
    """While the file `stall` exists, the answer is as slow as on a machine that has stalled."""
    stall = tmp_path / "stall"
    slow = f"import os, time\nif os.path.exists({str(stall)!r}):\n    time.sleep(99)\n"
    folder = write(tmp_path / "in", {"ada.ipynb": as_bytes(submission(length=slow + RIGHT_LENGTH))})
    options = (tmp_path / "out", "--no-sandbox", "--timeout", 4)
    stall.touch()
    assert scores(grade(folder, *options)[1]) == {"ada": 7}
    assert "A cell ran out of time" in capsys.readouterr().out
    stall.unlink()
    assert scores(grade(folder, *options)[1]) == {"ada": 10}
    stall.touch()
    assert scores(grade(folder, *options, "--force")[1]) == {"ada": 10}


def test_the_cache_follows_any_packages_version(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    seen = set()
    for version in ("2.20.0", "2.21.0"):
        metadata = f"Name: tensorflow-cpu\nVersion: {version}\n"
        write(tmp_path, {"tensorflow_cpu-2.dist-info/METADATA": metadata})
        seen.add(cache.versions())
    assert len(seen) == 2


@pytest.mark.sweep
def test_an_ascii_locale_takes_any_name(tmp_path):
    write_zip(tmp_path / "d.zip", {"Zoë 王_7_assignsubmission_file/é.ipynb": right("print('✓ é')")})
    locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": 0, "PYTHONUTF8": 0, "PYTHONIOENCODING": "ascii"}
    assert "Zo? ?, 00-float16: 10/10" in call("halfmeasures", "grade", "d.zip", **locale)
    assert printed(tmp_path / "grades", "Zoë 王") == "✓ é\n"


@needs_sandbox
@pytest.mark.parametrize("kilobytes", [16, 100, 230])
@pytest.mark.sweep
def test_a_full_disk_is_one_line(tmp_path, kilobytes):
    """The results folder is a small file system of its own."""
    write(tmp_path / "in", {"ada.ipynb": right()})
    small = [
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--size",
        kilobytes << 10,
        "--tmpfs",
        tmp_path / "out",
    ]
    grading = command("halfmeasures", "grade", "in", "--out", "out", "--no-sandbox")
    done = subprocess.run([*map(str, small), *grading], capture_output=True, text=True)
    _, line = done.stderr.splitlines()  # The first says that there is no sandbox.
    assert done.returncode == 2
    assert "disk is full" in line or "No space left" in line


def start(folder, out):
    arguments = command("halfmeasures", "grade", folder, "--out", out, "--jobs", 1)
    arguments += ["--device", "cpu"]
    return subprocess.Popen(
        arguments,
        start_new_session=True,
        stdout=subprocess.DEVNULL,
        # A shell's background job ignores Ctrl-C, and its children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


@pytest.mark.parametrize(
    "number", [pytest.param(signal.SIGINT, marks=pytest.mark.sweep), signal.SIGKILL]
)
def test_a_stopped_run_goes_on_from_where_it_was(tmp_path, capsys, number):
    folder, out = write(tmp_path / "in", CLASS), tmp_path / "out"
    with start(folder, out) as first:
        wait_for(lambda: list(out.glob(".halfmeasures/cache/*.json")))
        family = psutil.Process(first.pid).children(recursive=True)
        os.killpg(first.pid, number)
    assert first.returncode == (130 if number == signal.SIGINT else -number)
    wait_for(lambda: not any(p.is_running() and p.status() != "zombie" for p in family), 60)
    assert report(out)["complete"] is False
    assert run("export", out) == 2
    assert "did not finish" in capsys.readouterr().err
    status, found = grade(folder, out)
    assert (status, scores(found)) == (0, SCORES)
    assert (found["ada"]["cached"], found["di"]["cached"]) == (True, False)


@pytest.mark.sweep
def test_a_worker_that_is_killed_costs_no_one_a_point(tmp_path):
    out = tmp_path / "out"
    with start(write(tmp_path / "in", CLASS), out) as grader:
        wait_for(lambda: list(out.glob(".halfmeasures/cache/*.json")))
        for worker in psutil.Process(grader.pid).children():
            worker.kill()
    assert (grader.returncode, scores(rows(out))) == (0, SCORES)


@pytest.mark.sweep
def test_two_runs_at_once_share_a_gradebook(tmp_path):
    write(tmp_path, {"course.toml": 'format = 1\ngradebook = "book.db"'})
    one = write(tmp_path / "one", {"ada.ipynb": right(), "bob.ipynb": partly()})
    two = write(tmp_path / "two", {"ada.ipynb": right(), "cy.ipynb": blank()})
    with start(one, tmp_path / "a") as first, start(two, tmp_path / "b") as second:
        assert (first.wait(), second.wait()) == (0, 0)
    grades = {student: grade for student, (_, grade) in exported(tmp_path / "a").items()}
    assert grades == {"ada": "10", "bob": "7", "cy": "0"}


def test_what_is_missing_is_an_error_and_not_a_zero(tmp_path, monkeypatch, capsys):
    folder, out = write(tmp_path / "in", {"ada.ipynb": right()}), tmp_path / "out"
    monkeypatch.setattr(machine, "gpus", list)
    assert run("grade", folder, "--out", out, "--device", "gpu") == 2
    assert run("grade", folder, "--out", out, "--lesson", "99") == 2
    said = capsys.readouterr().err
    assert "A GPU was asked for" in said
    assert "There is no lesson '99'" in said
    assert not out.exists()

    write(folder, {"bob.ipynb": as_bytes(submission("01-custom-activation"))})
    write(tmp_path / "site", {"sitecustomize.py": "import sys\nsys.modules['tensorflow'] = None"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    status, found = grade(folder, out)
    assert (status, scores(found)) == (1, {"ada": 10, "bob": None})
    assert "TensorFlow is not installed" in found["bob"]["message"]


def test_a_lesson_runs_in_a_kernel_of_its_own(tmp_path, monkeypatch):
    argv = ["python", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": argv, "display_name": "Other", "language": "python", "env": {"WHICH": "other"}}
    write(tmp_path, {"jupyter/kernels/other/kernel.json": json.dumps(spec)})
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    folder = write(tmp_path / "in", {"ada.ipynb": right("import os\nprint(os.getenv('WHICH'))")})
    assert scores(grade(folder, tmp_path / "out", "--kernel", "00=other")[1]) == {"ada": 10}
    assert printed(tmp_path / "out", "ada") == "other\n"


@pytest.mark.sweep
def test_a_training_lesson_converges_beside_the_graders_own_twin(tmp_path):
    nb = submission("01-custom-activation")
    more = "\ntwice = tf.function(lambda x: 2 * x)\n"  # It hangs if TensorFlow has too few threads.
    more += "print(int(tf.function(lambda: tf.py_function(twice, [21], tf.int32))()))"
    cell_of(nb, cells.ANSWER, "arelu").source += more
    status, found = grade(write(tmp_path / "in", {"ada.ipynb": as_bytes(nb)}), tmp_path / "out")
    assert (status, found["ada"]["score"]) == (0, found["ada"]["max_score"])
    assert found["ada"]["exercises"][-1]["convergence"]["converged"]
    said = printed(tmp_path / "out", "ada", "01-custom-activation")
    assert said == "42\n"
    page = (tmp_path / "out" / found["ada"]["feedback"]).read_text()
    assert "data:image/png" in page.partition('id="converges"')[2]


def test_workers_that_share_a_folder_train_a_twin_once(tmp_path):
    trained = []

    def train():
        trained.append(True)
        time.sleep(0.2)
        return f"run {len(trained)}"

    hosts = [ConfinedHost(WorkerPlan(), tmp_path, None) for _ in range(3)]
    with ThreadPoolExecutor(3) as threads:
        assert set(threads.map(lambda host: host.once("01 seed 0", train), hosts)) == {"run 1"}
    assert hosts[0].once("01 seed 1", train) == "run 2"


@pytest.mark.sweep
def test_hidden_tests_count_and_no_answer_can_show_them(tmp_path):
    course, out = copy_of_course(tmp_path / "course"), tmp_path / "grades"
    environment = {"PYTHONPATH": course / "autograder"}
    tricky = (
        "def length(x):\n    return np.float16(np.linalg.norm(x.astype(float)))\nlength.odd = 1"
        "\nprint(In)"
    )
    tells = (
        "def {}(*given):\n    import linecache\n    cells = map(str, linecache.cache.values())\n"
        "    raise ValueError([c[c.find('xyz' + 'zy'):][:5] for c in cells if 'xyz' + 'zy' in c])"
    )
    files = {"ada.ipynb": right(), "bob.ipynb": as_bytes(submission(length=tricky))}
    files["cy.ipynb"] = as_bytes(submission(length=tells.format("length")))
    files["di.ipynb"] = as_bytes(submission(small_updates=tells.format("apply_updates")))
    call("halfmeasures", "grade", write(tmp_path / "in", files), **environment)
    assert scores(rows(out)) == {"ada": 10, "bob": 10, "cy": 7, "di": 6}

    master = course / "solutions" / LIGHT / f"{LIGHT}.ipynb"
    nb = json.loads(master.read_text())
    hidden = (
        "\n# BEGIN HIDDEN TESTS\nassert not hasattr(length, 'odd'), 'xyzzy'\n# END HIDDEN TESTS"
    )
    next(cell for cell in nb["cells"] if cell["id"] == "test-length")["source"] += [hidden]
    master.write_text(json.dumps(nb))
    call("halfmeasures", "grade", tmp_path / "in", **environment)
    found = rows(out)
    assert scores(found) == {"ada": 10, "bob": 7, "cy": 7, "di": 6}
    assert "hidden tests" in found["bob"]["exercises"][1]["message"]
    shown = [*snapshot(out / "feedback").values(), *snapshot(out / "autograded").values()]
    assert not any(b"xyzzy" in each for each in (*shown, json.dumps(found).encode()))


@pytest.mark.sweep
def test_shared_keys_are_shown(tmp_path, capsys):
    work = as_bytes(submission("07-mystery", solved=False, repair="lab.mystery('K-1')"))
    out = tmp_path / "out"
    _, found = grade(write(tmp_path / "in", {"ada.ipynb": work, "bob.ipynb": work + b" "}), out)
    assert (found["ada"]["key"], report(out)["shared_keys"]) == ("k-1", {"k-1": ["ada", "bob"]})
    assert "used the key k-1: ada, bob" in capsys.readouterr().out
    assert "<code>k-1</code>: ada, bob" in (out / "class.html").read_text()
