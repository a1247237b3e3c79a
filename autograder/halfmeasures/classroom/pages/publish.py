"""Put one hand-in's result where people look for it: the gradebook, autograded/ and feedback/."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from nbformat.v4 import new_markdown_cell

from halfmeasures.classroom import paths
from halfmeasures.classroom.pages import feedback as pages
from halfmeasures.classroom.records.gradebook import Gradebook, Marks
from halfmeasures.classroom.records.report import GRADED, REFUSED, Result, Standings
from halfmeasures.classroom.workers.jobs import Outcome
from halfmeasures.files import write_atomically

_REVIEW = "Manual marks given to an earlier file still count. Review them in formgrader."
_STALE_ID = "withdrawn"
_STALE = "# Out of date\n\nThis is from an earlier run. The latest hand-in has no automatic score."


class Publisher:
    """Each step can be repeated, so a run that was killed in the middle of one mends it."""

    def __init__(
        self,
        out: Path,
        book: Gradebook,
        earlier: Sequence[Result],
        besides: Mapping[str, Mapping[str, bytes]],
    ) -> None:
        """`besides` has the files of nbgrader's exchange, by the path of their hand-in."""
        self.besides = besides
        self.out, self.book, self.standings = out, book, Standings(out)
        self.digests = {(each.student, each.lesson): each.sha256 for each in earlier}

    def publish(self, result: Result, outcome: Outcome) -> None:
        """Fill in `result`, and unless it is superseded make it the student's standing."""
        if outcome.refusal:
            result.status, result.message = REFUSED, outcome.refusal
        else:
            result.status, result.device = GRADED, outcome.device
            result.exercises, result.repairs = outcome.exercises, outcome.notes
            result.score = sum(exercise["score"] for exercise in outcome.exercises)
            result.key = next(filter(None, (each["key"] for each in outcome.exercises)), None)
            result.message = " ".join([*result.notes, *result.repairs])
        if result.superseded_by:
            return
        if result.lesson:
            self._copy_exchange_files(result, result.lesson)
            if outcome.refusal:
                self._withdraw(result, result.lesson)
            else:
                self._record(result, result.lesson, outcome.notebook)
            marks = self.refresh(result)
            if marks and marks.by_hand and self._is_new_file(result):
                result.message = f"{result.message} {_REVIEW}".strip()
        else:
            self.standings.put(result)

    def _copy_exchange_files(self, result: Result, lesson: str) -> None:
        given = self.besides.get(result.path, {})
        for place in (paths.autograded, paths.feedback):
            for name in paths.EXCHANGE_FILES:
                path = (self.out / place(result.student, lesson)).with_name(name)
                if name in given:
                    write_atomically(path, given[name])
                else:
                    path.unlink(missing_ok=True)

    def _record(self, result: Result, lesson: str, notebook: str) -> None:
        path = paths.autograded(result.student, lesson)
        write_atomically(self.out / path, notebook)
        result.notebook = path.as_posix()
        self.book.record(result, changed=self._is_new_file(result))

    def _is_new_file(self, result: Result) -> bool:
        return self.digests.get((result.student, result.lesson)) != result.sha256

    def _withdraw(self, result: Result, lesson: str) -> None:
        self.book.withdraw(result)
        path = self.out / paths.autograded(result.student, lesson)
        if path.exists():
            notebook = json.loads(path.read_bytes())
            if notebook["cells"][0].get("id") != _STALE_ID:
                notebook["cells"].insert(0, new_markdown_cell(_STALE, id=_STALE_ID))
                write_atomically(path, json.dumps(notebook))

    def refresh(self, result: Result) -> Marks | None:
        """Bring a standing and its feedback page up to date with the gradebook's marks."""
        assert result.lesson
        marks = self.book.marks(result)
        result.grade, result.days_late = (marks.grade, marks.days_late) if marks else (None, 0)
        result.out_of = self.book.course.points(result.lesson)
        result.feedback = paths.feedback(result.student, result.lesson).as_posix()
        pages.write_feedback(self.out, self.book.course, result, marks)
        self.standings.put(result)
        return marks
