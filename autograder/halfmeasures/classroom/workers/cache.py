"""Outcomes that need no second run, by a key of everything that can change a score."""

import functools
import hashlib
import json
import sys
from importlib import metadata
from pathlib import Path

import halfmeasures
from halfmeasures import resources
from halfmeasures.classroom import paths
from halfmeasures.classroom.workers.jobs import JobOutcome, WorkerPlan
from halfmeasures.files import write_atomically

FORMAT = 1


@functools.cache
def course_digest() -> str:
    """Changes with the package's code, its data, or any lesson's notebooks."""
    package, root = Path(halfmeasures.__file__).parent, resources.course_root()
    code = [path for path in package.rglob("*.py") if "_course" not in path.parts]
    content = [*root.glob("data/*.npz"), *root.glob("notebooks/*/*.ipynb")]
    digest = hashlib.sha256()
    for path in (*sorted(code), *sorted(content), *sorted(root.glob("solutions/*/*.ipynb"))):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def versions() -> str:
    """Of Python and of every package: a framework goes by many names, and an answer may use any."""
    installed = {f"{each.name} {each.version}" for each in metadata.distributions()}
    return hashlib.sha256(
        json.dumps([sys.version_info[:2], sorted(installed)]).encode()
    ).hexdigest()


class Cache:
    """`traits` describe where the work runs: what `auto` comes to there, and its libraries."""

    def __init__(self, out: Path, plan: WorkerPlan, traits: object) -> None:
        self.folder = out / paths.STATE / "cache"
        settings = [vars(plan.settings), dict(plan.limits), plan.sandbox]
        self.common = [FORMAT, course_digest(), settings, traits]

    def key(self, content: object, keys: list[str] | None) -> str:
        described = json.dumps([self.common, content, keys], sort_keys=True)
        return hashlib.sha256(described.encode()).hexdigest()

    def get(self, key: str) -> JobOutcome | None:
        try:
            return JobOutcome(**json.loads((self.folder / f"{key}.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def put(self, key: str, outcome: JobOutcome) -> None:
        """A refusal or a time-out is not kept: its cause may be the machine's, and may pass."""
        if not (outcome.refusal or outcome.timed_out):
            write_atomically(self.folder / f"{key}.json", json.dumps(vars(outcome)), durable=False)
