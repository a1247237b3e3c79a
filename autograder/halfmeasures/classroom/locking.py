"""One command at a time on a results folder, and on a gradebook."""

import hashlib
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from halfmeasures.classroom import paths


def sqlite_file(url: str) -> Path | None:
    return Path(url.removeprefix("sqlite:///")) if url.startswith("sqlite:///") else None


@contextmanager
def exclusive(out: Path, url: str, say: Callable[[str], None]) -> Iterator[None]:
    """Wait for any other run. The system frees a lock when its holder dies."""
    (out / paths.STATE).mkdir(parents=True, exist_ok=True)
    if file := sqlite_file(url):
        beside = file.with_name(f".{file.name}.lock")
    else:
        digest = hashlib.sha256(f"{Path.home()} {url}".encode()).hexdigest()[:16]
        beside = Path(tempfile.gettempdir(), f"halfmeasures-{digest}.lock")
    with ExitStack() as stack:
        for lock in (FileLock(out / paths.STATE / "lock"), FileLock(beside)):
            try:
                stack.enter_context(lock.acquire(timeout=0))
            except Timeout:
                say("Another run is using this gradebook. Waiting for it to finish.")
                stack.enter_context(lock.acquire())
        yield
