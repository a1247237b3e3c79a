"""Run jobs in containers. Nothing is mounted: a job goes in on stdin, and JSON comes out."""

import itertools
import json
import subprocess
import tempfile
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress

from halfmeasures import resources
from halfmeasures.classroom.handout import wheel
from halfmeasures.classroom.workers.container import messages
from halfmeasures.classroom.workers.container.engine import Engine, last_lines
from halfmeasures.classroom.workers.jobs import MAX_OUTCOME, Job, JobOutcome, WorkerPlan
from halfmeasures.grading.client import START_SECONDS
from halfmeasures.grading.runner import NOTEBOOK_FACTOR, PATIENCE


class ContainerPool:
    """`images` has each lesson's, and `size` containers run at once."""

    def __init__(
        self, plan: WorkerPlan, engine: Engine, images: Mapping[str, str], size: int
    ) -> None:
        self.plan, self.engine, self.images, self.size = plan, engine, images, size
        self.threads = ThreadPoolExecutor(size)
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self.closed, self.judges = False, wheel.judges()

    def run(self, jobs: Iterable[Job]) -> Iterator[tuple[str, JobOutcome]]:
        """Each job's key and outcome. A job is read only when there is room for it."""
        waiting = iter(jobs)
        sent: dict[Future[JobOutcome], str] = {}
        while True:
            for job in itertools.islice(waiting, self.size - len(sent)):
                sent[self.threads.submit(self._grade, job)] = job.cache_key
            if not sent:
                return
            # Without a timeout, Windows would not act on Ctrl-C.
            for future in wait(sent, timeout=1, return_when=FIRST_COMPLETED).done:
                yield sent.pop(future), future.result()

    def _grade(self, job: Job) -> JobOutcome:
        master = resources.solution_notebook(job.lesson)
        hidden_tests = master.read_bytes() if master.exists() else b""
        line = messages.pack(self.plan, job, hidden_tests, self.judges)
        answer, complaint = self._exchange(self.images[job.lesson], line)
        try:
            return JobOutcome(**json.loads(answer))
        except (ValueError, TypeError, RecursionError):
            cause = complaint or "It may have passed the limit on memory or on time."
            return JobOutcome(refusal=f"Its container gave no result. {cause}")

    def _exchange(self, image: str, line: bytes) -> tuple[bytes, str]:
        """stdin stays open to the end: the container leaves when it closes, as after a crash."""
        name, pipe = f"halfmeasures-{uuid.uuid4().hex}", subprocess.PIPE
        command = self.engine.command(image, "grade", self.plan.limits, f"--name={name}")
        seconds = START_SECONDS + self.plan.settings.timeout * (NOTEBOOK_FACTOR + PATIENCE) * 2
        deadline, answer = threading.Timer(seconds, self._end, [name]), b""
        with tempfile.TemporaryFile() as errors:
            with (
                suppress(OSError),
                subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors) as process,
            ):
                assert process.stdin and process.stdout
                self.running[name] = process
                deadline.start()
                try:
                    if not self.closed:
                        process.stdin.write(line)
                        process.stdin.flush()
                        answer = process.stdout.readline(MAX_OUTCOME + 1)
                finally:
                    deadline.cancel()
                    if not answer.endswith(b"\n"):
                        self._end(name)
                    self.running.pop(name, None)
            errors.seek(0)
            return answer, last_lines(errors.read(2**20))

    def _end(self, name: str) -> None:
        if process := self.running.pop(name, None):
            with suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run([self.engine.path, "kill", name], capture_output=True, timeout=60)
            process.kill()

    def close(self) -> None:
        self.closed = True
        for name in list(self.running):
            self._end(name)
        self.threads.shutdown()
