"""Grade one notebook, from its bytes to its scores."""

import hmac
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from nbformat import NotebookNode

from halfmeasures.grading import autograded, results, review, scoring
from halfmeasures.grading.checker import Checker
from halfmeasures.grading.examining import Examining, opening_of
from halfmeasures.grading.kernels import Host
from halfmeasures.grading.parsed import ParsedNotebook, identify
from halfmeasures.grading.reading import NOT_UTF8, Refused, is_in_a_code_page, read_cells
from halfmeasures.grading.recognise import recognise
from halfmeasures.grading.runner import Runner, SetupFailed, with_runner
from halfmeasures.grading.runs import Settings
from halfmeasures.grading.search import AnswerSearch
from halfmeasures.lessons import CONVERGES, Lesson

_GARBLED = re.compile(r"SyntaxError: invalid (non-printable )?character")


@dataclass(frozen=True)
class Graded:
    """A scored submission. `notes` are for the learner, and `notebook` shows what was run.

    `reaches_in` and `likenesses` are for the instructor's review. `timed_out` means that a cell
    passed its time limit, which a stalled machine can cause too.
    """

    lesson: Lesson
    device: str | None
    exercises: list[results.ExerciseResult]
    notes: list[str]
    notebook: NotebookNode
    reaches_in: list[str]
    likenesses: dict[str, review.Likeness]
    timed_out: bool

    @property
    def score(self) -> float:
        return sum(exercise.score for exercise in self.exercises)


def grade_notebook(
    content: bytes,
    settings: Settings,
    folder: Path,
    host: Host | None = None,
    files: Mapping[str, bytes] | None = None,
) -> Graded:
    """Run a notebook in `folder`, beside the `files` that came with it, and score it.

    Raises `Refused`, or another `HalfMeasuresError`, where no score would be fair.
    """
    submitted = read_cells(content)
    parsed = identify(submitted, lesson := recognise(submitted))
    graded = []

    def grade(runner: Runner) -> None:
        secret = _own_secret(settings.secret, content, files or {})
        runner.reply = Examining(runner, lesson, secret).reply
        search = AnswerSearch(Checker(runner, parsed, files or {}))
        search.run()
        graded.append(_conclude(search))

    try:
        with_runner(opening_of(lesson), settings, folder, host, grade)
    except SetupFailed as error:
        raise Refused(f"{lesson.id} could not be set up here: {error}") from None
    if _is_garbled(content, graded[0].exercises):
        raise Refused(f"{NOT_UTF8} Read as cp1252, its code is not Python. Save it as UTF-8.")
    return graded[0]


def _own_secret(secret: str, content: bytes, files: Mapping[str, bytes]) -> str:
    """Feedback shows some inputs. So a submission that differs in any way gets others."""
    for part in (content, *(files[name] for name in sorted(files))) if secret else ():
        secret = hmac.new(secret.encode(), part, "sha256").hexdigest()
    return secret


def _is_garbled(content: bytes, exercises: list[results.ExerciseResult]) -> bool:
    """Whether a character that was misread may have cost points."""
    failures = (each.message for each in exercises if each.turn)
    return any(map(_GARBLED.search, failures)) and is_in_a_code_page(content)


def _conclude(search: AnswerSearch) -> Graded:
    parsed, checker, lesson = search.parsed, search.checker, search.lesson
    attempts = {name: search.attempts[name] for name in lesson.points}
    deciding = {name: results.deciding(parsed, name, each) for name, each in attempts.items()}
    exercises = [results.result_of(parsed, name, each) for name, each in attempts.items()]
    if all(each.untouched for each in exercises if each.id != CONVERGES):
        exercises = [replace(each, untouched=True) for each in exercises]
    tests = {name: attempt.checked.test for name, attempt in deciding.items()}
    runs = dict(checker.runs)
    for attempt in deciding.values():
        runs |= attempt.checked.runs
    notes = _notes(parsed, exercises)
    if search.unfinished:
        notes.append(f"Not every reading of the notebook could be tried. {search.unfinished}")
    return Graded(
        lesson,
        scoring.device_used(tests.values()),
        exercises,
        notes,
        autograded.compose(parsed, runs, tests),
        review.lines_reaching_in(checker.patches),
        {n: review.likeness(lesson, n, a.origin) for n, a in deciding.items() if a.origin},
        checker.runner.timed_out,
    )


def _notes(parsed: ParsedNotebook, exercises: list[results.ExerciseResult]) -> list[str]:
    notes = []
    for exercise in exercises:
        if exercise.other_cell and exercise.other_cell.number:
            notes.append(f"{exercise.id} was graded from {exercise.other_cell.label}.")
        elif exercise.id in parsed.answers and not parsed.own_cell(exercise.id).number:
            notes.append(f"The cell of {exercise.id} is missing, and no other has its answer.")
    return notes
