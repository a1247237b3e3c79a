"""`--scheduler`, on a real Dask cluster that each test starts on loopback, set up as documented."""

import json
import os
import re
import shlex
import shutil
import socket
import ssl
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from classroom.support import (
    command,
    grade,
    needs_sandbox,
    partly,
    printed,
    report,
    right,
    rows,
    scores,
    wait_for,
    write,
)
from halfmeasures import resources
from halfmeasures.classroom.workers import cluster
from halfmeasures.classroom.workers.isolation.sandbox import why_unusable
from halfmeasures.cli import main

distributed = pytest.importorskip("distributed")
GUIDE = (resources.course_root() / "docs" / "isolation.md").read_text()
SET_UP, COMMANDS = re.findall(r"```sh\n(.*?)```", GUIDE, re.S)
needs_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")


class Documented:
    """The guide's own lines, with `--host` and a free port added."""

    def __init__(self, stack):
        self.stack = stack
        subprocess.run(["sh", "-ec", SET_UP], check=True, capture_output=True)
        variable, scheduler, self.worker_line, _ = map(shlex.split, COMMANDS.splitlines())
        self.environment = os.environ | dict([variable[1].split("=")]) | {"TMPDIR": str(Path.cwd())}
        contact = Path("scheduler.json")
        more = ("--host", "127.0.0.1", "--port", 0, "--scheduler-file", contact)
        self.scheduler = self.start(*scheduler, *more)
        wait_for(lambda: contact.exists() and contact.read_text().endswith("}"))
        self.address = json.loads(contact.read_text())["address"]
        files = {"tls_client_cert": "cluster.crt", "tls_client_key": "cluster.key"}
        security = distributed.Security(True, tls_ca_file="cluster.crt", **files)
        self.client = stack.enter_context(distributed.Client(self.address, security=security))

    def start(self, *words, environment=None, **options):
        environment = self.environment | (environment or {})
        process = subprocess.Popen(command(*words), env=environment, **options)
        self.stack.enter_context(process)
        self.stack.callback(end, process)
        return process

    def worker(self, *options, **environment):
        """Waits until it has joined."""
        before = self.client.nthreads().keys()
        words = [self.address if "SCHEDULER" in word else word for word in self.worker_line]
        more = ("--host", "127.0.0.1", "--nthreads", 1, *options)
        process = self.start(*words, *more, environment=environment)
        [process.address] = wait_for(lambda: self.client.nthreads().keys() - before)
        return process

    def grade(self, folder):
        words = ["halfmeasures", "grade", folder, "--scheduler", self.address]
        return self.start(*words, stderr=subprocess.PIPE, text=True)

    def jobs_run_by(self, worker):
        return self.client.run(lambda dask_worker: dask_worker.state.executed_count)[worker.address]


def family(process):
    return [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]


def end(process):
    for each in family(process) if process.poll() is None else ():
        with suppress(psutil.Error):
            each.kill()


@pytest.fixture
def dask():
    with ExitStack() as stack:
        yield Documented(stack)


def greeting(port, context):
    """The first byte that a Dask server sends to a client that it has let in."""
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 60) as plain:
        return context.wrap_socket(plain).recv(1)
    return b""


@needs_openssl
def test_the_documented_cluster_takes_work_only_with_its_certificate(dask, tmp_path, capsys):
    worker = dask.worker()
    [known] = dask.client.scheduler_info()["workers"].values()
    addresses = (dask.address, worker.address, known["nanny"])
    ports = {int(address.rpartition(":")[2]) for address in addresses}
    stranger, instructor = (ssl.create_default_context(cafile="cluster.crt") for _ in range(2))
    stranger.check_hostname = instructor.check_hostname = False
    instructor.load_cert_chain("cluster.crt", "cluster.key")
    assert [greeting(port, stranger) for port in ports] == [b""] * 3
    assert all(greeting(port, instructor) for port in ports)

    everyone = [*family(dask.scheduler), *family(worker)]
    listening = {c.laddr for p in everyone for c in p.net_connections() if c.status == "LISTEN"}
    assert {each.ip for each in listening} == {"127.0.0.1"}
    for port in {each.port for each in listening} - ports:  # The web servers, which serve nothing.
        with socket.create_connection(("127.0.0.1", port), 60) as web:
            web.sendall(b"GET /health HTTP/1.0\r\n\r\n")
            assert b" 404 " in web.recv(100)

    folder = write(tmp_path / "in", {"ada.ipynb": right()})
    assert main(["grade", str(folder), "--scheduler", dask.address]) == 2
    assert "There is no certificate" in capsys.readouterr().err
    if why_unusable():  # Otherwise the next test grades.
        assert dask.grade(folder).wait(600) == 0
        assert scores(rows(tmp_path / "grades")) == {"ada": 10}


@needs_openssl
@needs_sandbox
def test_a_worker_without_isolation_gets_no_job_and_turns_no_sandbox_off(dask, tmp_path):
    bare, good = dask.worker("--no-nanny", PATH="/nowhere"), dask.worker("--no-nanny")
    looks = right(f"import os\nprint(os.path.exists({str(tmp_path / 'in')!r}))")
    grader = dask.grade(write(tmp_path / "in", {"ada.ipynb": looks}))
    assert f"{bare.address} is not used: bubblewrap" in grader.communicate(timeout=600)[1]
    assert [dask.jobs_run_by(each) for each in (good, bare)] == [1, 0]
    assert printed(tmp_path / "grades", "ada") == "False\n"
    assert report(tmp_path / "grades")["sandbox"]


@needs_openssl
@needs_sandbox
@pytest.mark.sweep
def test_nor_does_one_that_is_alone_or_joins_late(dask, tmp_path):
    marker = tmp_path / "marker"
    escapes = f"import os\nif os.path.exists({str(tmp_path / 'in')!r}): open({str(marker)!r}, 'w')"
    folder = write(tmp_path / "in", {f"s{n}.ipynb": right(escapes, f"{n}") for n in range(3)})
    bare = [dask.worker("--no-nanny", PATH="/nowhere")]
    alone = dask.grade(folder)
    assert "bubblewrap (bwrap) is not installed" in alone.communicate(timeout=600)[1]
    assert (alone.returncode, (tmp_path / "grades").exists()) == (2, False)

    good = dask.worker()
    grader = dask.grade(folder)
    wait_for(lambda: grader.poll() is not None or any(dask.client.processing().values()))
    psutil.Process(grader.pid).suspend()  # So that the next worker joins in the middle of the run.
    bare.append(dask.worker("--no-nanny", PATH="/nowhere"))
    psutil.Process(grader.pid).resume()
    said = grader.communicate(timeout=600)[1]
    assert (grader.returncode, said.count("is not used")) == (0, 2), said
    assert [dask.jobs_run_by(each) for each in (good, *bare)] == [3, 0, 0]
    assert scores(rows(tmp_path / "grades")) == {"s0": 10, "s1": 10, "s2": 10}
    assert report(tmp_path / "grades")["sandbox"] and not marker.exists()


@pytest.mark.parametrize(
    "address",
    [
        "tcp://head.invalid:8786",
        "head.invalid:8786",
        "ws://192.0.2.1:8786",
        "tcp://localhost.invalid:8786",
        "tcp://127.0.0.1.invalid:8786",
        "tls://tcp://192.0.2.1:8786",
        "tcp://192.0.2.1@localhost:8786",
    ],
)
def test_an_unencrypted_address_is_refused_before_connecting(
    address, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(distributed, "Client", lambda *_: pytest.fail("it connected"))
    write(tmp_path / "in", {"ada.ipynb": right()})
    assert main(["grade", "in", "--scheduler", address, "--no-sandbox"]) == 2
    assert "neither a tls:// address nor" in capsys.readouterr().err
    assert not (tmp_path / "grades").exists()
    for allowed in ("tls://head.invalid:1", "tcp://127.0.0.1:1", "localhost:1", "tcp://[::1]:1"):
        cluster.require_private(allowed)


@needs_openssl
@pytest.mark.sweep
@pytest.mark.parametrize("victim", ["worker", "only worker", "scheduler"])
def test_a_class_is_graded_though_a_process_is_killed_midway(dask, tmp_path, victim):
    files = {f"s{n}.ipynb": right(f"import time\ntime.sleep(1.{n})") for n in range(5)}
    folder, out = write(tmp_path / "in", files | {"bob.ipynb": partly()}), tmp_path / "grades"
    workers = [dask.worker("--no-nanny") for _ in range(2 if victim == "worker" else 1)]
    grader = dask.grade(folder)
    wait_for(lambda: grader.poll() or list(out.glob(".halfmeasures/cache/*.json")))
    assert grader.poll() is None
    if victim == "scheduler":
        dask.client.close()
        dask.scheduler.kill()
        said = grader.communicate(timeout=600)[1]
        assert (grader.returncode, "was lost" in said.splitlines()[-1]) == (2, True), said
        assert "Traceback" not in said
        assert grade(folder, out)[0] == 0
    else:
        busy = wait_for(lambda: [name for name, each in dask.client.processing().items() if each])
        next(each for each in workers if each.address == busy[0]).kill()
        if victim == "only worker":
            dask.worker()
        assert grader.wait(600) == 0
        assert len(dask.client.nthreads()) == 1
    assert scores(rows(out)) == {f"s{n}": 10 for n in range(5)} | {"bob": 7}
