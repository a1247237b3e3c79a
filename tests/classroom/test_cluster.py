"""`--scheduler`, on a real Dask scheduler and two workers that this test starts on loopback."""

import json
import os
import subprocess
from contextlib import ExitStack

import pytest

from classroom.support import command, grade, partly, right, rows, scores, wait_for, write

distributed = pytest.importorskip("distributed")


@pytest.mark.parametrize("victim", ["worker", "scheduler"])
def test_a_class_is_graded_though_a_process_is_killed_midway(tmp_path, victim):
    files = {f"s{n}.ipynb": right(f"import time\ntime.sleep(1.{n})") for n in range(5)}
    folder, out = write(tmp_path / "in", files | {"bob.ipynb": partly()}), tmp_path / "out"
    contact = tmp_path / "scheduler.json"
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    common += ["--scheduler-file", contact]
    with ExitStack() as stack:

        def start(*arguments, cwd=tmp_path, **options):
            cwd.mkdir(exist_ok=True)
            environment = os.environ | {"TMPDIR": str(cwd)}
            process = subprocess.Popen(command(*arguments), cwd=cwd, env=environment, **options)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        scheduler = start("distributed.cli.dask_scheduler", "--port", 0, *common)
        worker = ("distributed.cli.dask_worker", "--nthreads", 1, "--no-nanny", "--name")
        workers = {name: start(*worker, name, *common, cwd=tmp_path / name) for name in "ab"}
        wait_for(lambda: contact.exists() and contact.read_text().endswith("}"))
        address = json.loads(contact.read_text())["address"]
        client = stack.enter_context(distributed.Client(address))
        client.wait_for_workers(2, timeout=300)

        grading = ("halfmeasures", "grade", folder, "--out", out, "--scheduler", address)
        grader = start(*grading, stderr=subprocess.PIPE, text=True)
        wait_for(lambda: grader.poll() or list(out.glob(".halfmeasures/cache/*.json")))
        assert grader.poll() is None
        if victim == "scheduler":
            client.close()
            scheduler.kill()
            said = grader.communicate(timeout=600)[1]
            assert (grader.returncode, "was lost" in said, said.count("\n")) == (2, True, 1), said
            assert grade(folder, out)[0] == 0
        else:
            busy = wait_for(lambda: [name for name, each in client.processing().items() if each])[0]
            workers[client.scheduler_info()["workers"][busy]["name"]].kill()
            assert grader.wait(600) == 0
            assert len(client.nthreads()) == 1
    assert scores(rows(out)) == {f"s{n}": 10 for n in range(5)} | {"bob": 7}
