"""From the attempts at an exercise to its result: the score, and what to tell the learner."""

import re
from dataclasses import dataclass

from halfmeasures.grading import scoring
from halfmeasures.grading.answers import Reading
from halfmeasures.grading.parsed import Cell, ParsedNotebook
from halfmeasures.grading.search import STILL_THE_STARTER, Attempt

_SHOWED_A_PASS = (
    "Your saved notebook shows this check passing, but its code does not pass when it is run again."
)
_CAUSES_BY_TURN = {
    "hidden-test": "The grader also runs hidden tests, which your own check does not.",
    "not-your-key": "Your own check takes any key, and the grader takes only yours.",
    "needs-answers": "It depends on another exercise, which did not pass.",
    "lost-kernel": "The grader limits each cell's time and memory, and your kernel does not.",
    STILL_THE_STARTER: "The code that passed is no longer in the notebook.",
}
_CAUSES_BY_ERROR = {
    r"No module named '(halfmeasures\.judges)": "It uses the judges, which earns nothing.",
    r"ModuleNotFoundError: No module named '([\w.]+)'": (
        "It imports {}, which the grader does not have. A module of your own must be handed in "
        "beside the notebook, or written by a %%writefile cell."
    ),
    r"(FileNotFoundError)": "It reads a file that was not handed in with the notebook.",
    r"(?m)(EOFError):? *$": "It needs a reply to input(), and the grader gives none.",
    r"raised (SyntaxError|IndentationError)": (
        "Its cell is not valid Python now. It was edited after it ran, or needs a newer Python."
    ),
    r"NameError: name '(\w+)'": "It uses {}, which no cell defines now. Was that cell deleted?",
}
_ERROR_TURNS = ("not-checked", "raises")
_OTHER_INPUTS = (
    "The grader uses inputs of its own, so an answer that is right for only some can fail there. "
    "Or the code that passed was edited afterwards."
)


@dataclass(frozen=True)
class ExerciseResult(scoring.ExerciseScore):
    """`reading` is the one that was scored, and `other_cell` the graded cell, if not its own.

    `untouched` means the starter's code in every reading. `saved_pass` explains a pass that the
    saved notebook shows and no reading repeats.
    """

    reading: Reading | None = None
    other_cell: Cell | None = None
    untouched: bool = False
    saved_pass: str | None = None


def deciding(parsed: ParsedNotebook, name: str, attempts: list[Attempt]) -> Attempt:
    """The pass. Or else the failure that is most likely the one that the learner meant."""
    if attempts[-1].passed:
        return attempts[-1]

    def rank(attempt: Attempt) -> tuple[bool, bool, bool]:
        origin, verdict = attempt.origin, attempt.checked.test.verdict
        is_work = bool(origin and origin.cell and not origin.is_starter)
        is_own = is_work and origin is not None and origin.cell is parsed.own_cell(name)
        return is_work, verdict is not None and verdict.turn != "raises", is_own

    return max(attempts, key=rank)


def result_of(parsed: ParsedNotebook, name: str, attempts: list[Attempt]) -> ExerciseResult:
    attempt = deciding(parsed, name, attempts)
    origin = attempt.origin
    score = scoring.score_test(attempt.checked.test, _trouble(parsed, attempt))
    graded = origin.cell if origin else None
    showing = [cell for cell in parsed.code if cell.saved and name in cell.saved.passed]
    explanation = None
    if showing and score.turn:
        last_pass = max(cell.count or 0 for cell in showing)
        cause = _likely_cause(score, graded, last_pass)
        explanation = f"{_SHOWED_A_PASS} {cause}"
    return ExerciseResult(
        **vars(score),
        reading=attempt.answer.reading if origin else None,
        other_cell=graded if graded and graded is not parsed.own_cell(name) else None,
        untouched=all(each.origin and each.origin.is_starter for each in attempts),
        saved_pass=explanation,
    )


def _trouble(parsed: ParsedNotebook, attempt: Attempt) -> scoring.Trouble | None:
    """The first thing that went wrong in the answer's own cell, or else in one that it needs."""
    if not attempt.origin:
        return None
    own, runs = parsed.own_cell(attempt.answer.exercise), attempt.checked.runs
    for cell in (attempt.origin.cell or own, *attempt.answer.defining_cells):
        if cell in runs and cell is not None:
            called = "The answer cell" if cell is own else f"Cell {cell.number}"
            called = called if cell.number else "A cell of the lesson"
            if trouble := scoring.trouble_in(runs[cell], called):
                return trouble
    return None


def _likely_cause(
    score: scoring.ExerciseScore,
    graded: Cell | None,
    last_pass: int,
) -> str:
    if score.turn in _CAUSES_BY_TURN:
        return _CAUSES_BY_TURN[score.turn]
    for pattern, cause in _CAUSES_BY_ERROR.items() if score.turn in _ERROR_TURNS else ():
        if found := re.search(pattern, score.message):
            return cause.format(found[1])
    if graded and graded.count and graded.count > last_pass > 0:
        return "The answer's cell was run again after that pass, so it has probably changed since."
    is_unchanged = not graded or 0 < (graded.count or 0) < last_pass
    if is_unchanged and score.turn not in _ERROR_TURNS:
        return _OTHER_INPUTS
    return "Most likely the code that passed was edited or deleted afterwards."
