"""The grading rule: an exercise earns its points if it passes in any reading of the notebook.

A further reading is tried only for what has failed so far, and only where its code differs.
"""

import copy
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from halfmeasures.grading import cells
from halfmeasures.grading.answers import Answer, Moment, Reading, moments
from halfmeasures.grading.checker import Checked, Checker
from halfmeasures.grading.origin import AnswerOrigin, origin_of
from halfmeasures.grading.parsed import lesson_cell, lessons_check
from halfmeasures.grading.runner import OverBudget
from halfmeasures.grading.runs import CellRun
from halfmeasures.judges.examiner import OUT_OF_GUESSES, waiting_for
from halfmeasures.lessons import CONVERGES
from halfmeasures.lessons.verdict import Verdict

STILL_THE_STARTER = "still-the-starter"
_STARTER_MESSAGE = "The answer is still the starter's code, which earns nothing."


@dataclass(frozen=True)
class Attempt:
    """One check of one exercise. `converges` has no answer of its own, and so no `origin`."""

    checked: Checked
    origin: AnswerOrigin | None = None

    @property
    def passed(self) -> bool:
        return self.checked.test.passed

    @property
    def answer(self) -> Answer:
        return self.checked.answers[-1]


class AnswerSearch:
    """After `run`, `attempts` has at least one for every exercise. A pass is always its last.

    `unfinished` says why some readings were left untried, if any were.
    """

    def __init__(self, checker: Checker) -> None:
        self.checker, self.parsed = checker, checker.parsed
        self.lesson = self.parsed.lesson
        self.attempts: dict[str, list[Attempt]] = defaultdict(list)
        self.unfinished: str | None = None
        self._tried: set[Hashable] = set()
        self._moments: dict[Reading, list[Moment]] = {}
        self._before_training = self.lesson.needs(CONVERGES)

    def run(self) -> None:
        try:
            self._find_answers()
            if self.lesson.training and not self._failing(self._before_training):
                self._train()
            if not self._failing([CONVERGES]):
                self._find_answers_after_training()
        except OverBudget as error:
            # A check that was due and never ran might have passed, so no score would be fair.
            if any(
                not self.attempts[name] and not self._waits_for(name) for name in self.lesson.points
            ):
                raise
            self.unfinished = str(error)
        for name in self.lesson.points:
            if not self.attempts[name]:
                self.attempts[name].append(self._not_run(name))

    def _failing(self, exercises: Sequence[str]) -> list[str]:
        return [name for name in exercises if not any(a.passed for a in self.attempts[name])]

    def _waits_for(self, exercise: str) -> list[str]:
        return self._failing(self.lesson.needs(exercise))

    def _not_run(self, exercise: str) -> Attempt:
        test = CellRun(copy.deepcopy(lesson_cell(self.lesson, cells.TEST, exercise)))
        test.lose(waiting_for(self._waits_for(exercise)))
        if exercise == CONVERGES:
            return Attempt(Checked([], test))
        own = next(m[exercise] for m in self._moments_of(Reading.ALONE) if exercise in m)
        return Attempt(Checked([own], test), origin_of(self.lesson, own))

    def _moments_of(self, reading: Reading) -> list[Moment]:
        if reading not in self._moments:
            self._moments[reading] = moments(self.parsed, reading)
        return self._moments[reading]

    def _moments_while_failing(self, exercises: Sequence[str]) -> Iterator[Moment]:
        for reading in Reading:
            for moment in self._moments_of(reading) if self._failing(exercises) else ():
                if self._failing(exercises):
                    yield moment

    def _is_new(self, signature: Hashable) -> bool:
        is_new = signature not in self._tried
        self._tried.add(signature)
        return is_new

    def _find_answers(self) -> None:
        for moment in self._moments_while_failing(self._before_training):
            for name in self._failing([each for each in self._before_training if each in moment]):
                answer = moment[name]
                # Nothing around a starter can make it earn points, so it is checked only once.
                is_starter = self._is_surely_the_starter(answer)
                if not self._is_new(name if is_starter else answer.signature(answer.influences)):
                    continue
                # Exercises seldom disturb each other, so the first reading shares a kernel.
                hopeful = answer.reading is Reading.ALONE
                attempt = self._attempt(name, [answer], share_kernel=hopeful)
                if not (attempt.passed or is_starter) and self.checker.is_disturbed_for([answer]):
                    attempt = self._attempt(name, [answer])
                is_a_guess = answer.reading is Reading.ANY_ORDER and not attempt.passed
                never_called = answer.at_call and not attempt.checked.test.verdict
                if not (is_a_guess or never_called):
                    self.attempts[name].append(attempt)

    def _is_surely_the_starter(self, answer: Answer) -> bool:
        origin = origin_of(self.lesson, answer)
        others = (cell for cell in answer.defining_cells if cell is not origin.cell)
        return origin.is_starter and not any(
            cell.names.binds_anything or cell.names.binds & answer.names for cell in others
        )

    def _train(self) -> None:
        """With the answers that passed; failing that, with any others that pass too."""
        passed = {name: self.attempts[name][-1].answer for name in self._before_training}
        passes = {_code_of(answer): True for answer in passed.values()}

        def train_with(answers: list[Answer]) -> None:
            if self._is_new((CONVERGES, *map(_code_of, answers))):
                self.attempts[CONVERGES].append(self._attempt(CONVERGES, answers))

        train_with(list(passed.values()))
        for moment in self._moments_while_failing([CONVERGES]):
            offered = {name: moment[name] for name in passed if name in moment}
            for name, answer in offered.items():
                if _code_of(answer) not in passes:
                    passes[_code_of(answer)] = self._attempt(name, [answer]).passed
            good = {name: answer for name, answer in offered.items() if passes[_code_of(answer)]}
            train_with(list((passed | good).values()))

    def _find_answers_after_training(self) -> None:
        trained = {a.exercise: a for a in self.attempts[CONVERGES][-1].checked.answers}
        for name in (each.id for each in self.lesson.exercises if each.after_training):
            needed = [each for each in lessons_check(self.lesson, name) if each != name]
            for moment in self._likeliest_first(name):
                # The notebook may hold two cases, and this answer may be about the other.
                for others in (trained, trained | moment):
                    answers = [*(others[each] for each in needed), moment[name]]
                    if self._failing([name]) and self._is_new((name, *map(_code_of, answers))):
                        attempt = self._attempt(name, answers)
                        verdict = attempt.checked.test.verdict
                        if verdict and verdict.turn == OUT_OF_GUESSES:
                            self.unfinished = verdict.message
                            return
                        self.attempts[name].append(attempt)

    def _likeliest_first(self, name: str) -> Iterator[Moment]:
        """Only a few guesses are judged, so begin with those that a learner would have meant.

        Those are the exercise's own cell, one that the saved notebook shows passing, and the last.
        """
        yield next(moment for moment in self._moments_of(Reading.ALONE) if name in moment)
        if not self._failing([name]):
            return
        order = (Reading.AS_RUN, Reading.TOP_TO_BOTTOM, Reading.ALONE, Reading.ANY_ORDER)
        readings = [[m for m in self._moments_of(each) if name in m][::-1] for each in order]
        for moment in itertools.chain(*readings):
            cell = moment[name].checked_in
            if cell and cell.saved and name in cell.saved.passed:
                yield moment
        yield from filter(None, itertools.chain(*itertools.zip_longest(*readings)))

    def _attempt(self, exercise: str, answers: list[Answer], share_kernel: bool = False) -> Attempt:
        if not share_kernel and self.checker.is_disturbed_for(answers):
            self.checker.discard_kernel()
        checked = self.checker.check(exercise, answers)
        if exercise == CONVERGES:
            return Attempt(checked)
        test = checked.test
        origin = origin_of(self.lesson, answers[-1], test.told)
        if origin.is_starter and test.passed:
            test.cell.outputs, test.verdict = [], Verdict(_STARTER_MESSAGE, STILL_THE_STARTER)
        return Attempt(checked, origin)


def _code_of(answer: Answer) -> Hashable:
    """Training is slow, so here an answer differs only if its own code does."""
    return answer.signature(answer.defining_cells)
