"""The program that a Gradescope autograder runs: one submission in, results.json out."""

import json
import sys
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from halfmeasures.classroom.intake import downloads, naming, notebooks
from halfmeasures.classroom.lms.gradescope import confinement
from halfmeasures.classroom.workers import machine
from halfmeasures.classroom.workers.isolation.limits import KernelLimits
from halfmeasures.classroom.workers.jobs import Job, JobOutcome
from halfmeasures.classroom.workers.pool import LocalPool
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.files import write_atomically
from halfmeasures.grading.runs import Settings
from halfmeasures.lessons import find_lesson

SETTINGS = "settings.json"
LEAST_MEMORY_MB = 1500  # For a lesson that trains: the grader, its fork server and one kernel.
RESOURCES = (
    "In the assignment's settings, choose a container with at least 1 CPU and 2 GB, and the "
    "longest autograder timeout. The defaults, 768 MB and 10 minutes, cannot train a model."
)
_METADATA = "submission_metadata.json"
_OUT_OF_TIME = "The autograder was stopped before it finished. Its timeout or memory is too low."


def results(
    root: Path, lesson: str, points: float, limits: KernelLimits, secret: str
) -> dict[str, Any]:
    """results.json. What cannot be graded gets its cause and no `score`."""
    try:
        outcome = _grade(root, lesson, limits, secret)
    except HalfMeasuresError as error:
        return _not_graded(str(error))
    scale = points / find_lesson(lesson).max_score
    tests = [
        {
            "name": exercise["id"],
            "score": round(exercise["score"] * scale, 4),
            "max_score": round(exercise["max_score"] * scale, 4),
            "output": "\n".join(filter(None, [exercise["message"], exercise["saved_pass"]])),
            "output_format": "text",
            "visibility": "visible",
        }
        for exercise in outcome.exercises
    ]
    score = round(sum(each["score"] for each in outcome.exercises) * scale, 2)
    output = "\n".join(outcome.notes)
    return {"score": score, "output": output, "output_format": "text", "tests": tests}


def _grade(root: Path, lesson: str, limits: KernelLimits, secret: str) -> JobOutcome:
    memory = machine.memory_limit() >> 20
    if find_lesson(lesson).training and memory < LEAST_MEMORY_MB:
        raise HalfMeasuresError(
            f"This autograder has only {memory} MB. For the instructor: {RESOURCES}"
        )
    keys = keys_in(root / _METADATA)
    jobs, damaged = _jobs(root, lesson, keys)
    if not jobs:
        raise HalfMeasuresError(damaged or f"There is no notebook of {lesson} in the submission.")
    plan = replace(confinement.plan_for(root, limits), settings=Settings(secret=secret))
    with closing(LocalPool(plan, [None])) as pool:
        outcomes = [outcome for _, outcome in pool.run(jobs)]
    worked = [each for each in outcomes if not _is_untouched(each)]
    if damaged and not worked:  # The work may be in the file that cannot be read.
        raise HalfMeasuresError(damaged)
    outcomes = worked or outcomes[:1]
    if len(outcomes) > 1:
        raise HalfMeasuresError(f"There are {len(outcomes)} notebooks of {lesson}. Hand in one.")
    [outcome] = outcomes
    if outcome.refusal:
        raise HalfMeasuresError(outcome.refusal)
    if not keys and any(each["key"] for each in outcome.exercises):
        raise HalfMeasuresError(f"The key cannot be checked: {_METADATA} names no student.")
    return outcome


def keys_in(metadata: Path) -> list[str]:
    """The keys that the submitters may use in a keyed lesson: their ids and addresses."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        users = json.loads(metadata.read_bytes())["users"]
        return [str(user[field]) for user in users for field in ("sid", "email") if user.get(field)]
    return []


def _jobs(root: Path, lesson: str, keys: list[str]) -> tuple[list[Job], str | None]:
    """One for each different notebook of the lesson, and why any other cannot be read."""
    listing = notebooks.list_files([root / "submission"], root / "results")
    student = naming.plain_sender(naming.GIVEN, "student")
    found = downloads.collect_from([student], listing, [lesson]).found if listing.files else []
    ours = [each for each in found if each.lesson == lesson]
    readable = {each.sha256: each for each in ours if not each.problem}
    problems = (e.problem for e in ours if e.problem and not (readable and e.is_unrelated))
    jobs = [
        Job(
            digest,
            lesson,
            each.source.read(),
            keys or None,
            {name: source.read() for name, source in each.files.items()},
        )
        for digest, each in readable.items()
    ]
    return jobs, next(problems, None)


def _is_untouched(outcome: JobOutcome) -> bool:
    return bool(outcome.exercises) and all(each["untouched"] for each in outcome.exercises)


def _not_graded(cause: str) -> dict[str, Any]:
    return {
        "output": f"Not graded: {cause}",
        "output_format": "text",
        "stdout_visibility": "visible",
    }


def main(root: Path) -> None:
    path = root / "results" / "results.json"
    write_atomically(path, json.dumps(_not_graded(_OUT_OF_TIME)))
    given = json.loads((root / "source" / SETTINGS).read_bytes())
    limits = KernelLimits(**given["limits"])
    verdict = results(root, given["lesson"], given["points"], limits, given["secret"])
    write_atomically(path, json.dumps(verdict, indent=1))
    print(verdict["output"])


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
