"""A student's result as a comment in the LMS, in a cell that the instructor may write in too.

Our earlier comment is known by what it says, so that nothing else in the cell is ever replaced.
An LMS may have changed its tags, or removed them.
"""

import bisect
import functools
import html
import os
import re

from halfmeasures.classroom.records.entries import GradingRun, ManualMark, Submission
from halfmeasures.classroom.records.standings import (
    MISSING,
    UNFINISHED,
    WAITING,
    GradeStanding,
    Term,
    points_of,
    wrong_lesson,
)

_SIGNATURE = "Half Measures, "
_SET, _EXCUSED, _NOT_GRADED, _MARKER = (
    "Your instructor set this grade.",
    "excused.",
    "not graded: ",
    "Your instructor: ",
)
_UNSEEN = r"</?[a-zA-Z][^<>]*>|&nbsp;|\s"
_NUMBER = r"-?[0-9]+(?:\.[0-9]+)?"


class Comments:
    """For one lesson."""

    def __init__(self, term: Term, lesson: str) -> None:
        self.term, self.lesson = term, lesson

    def updated(self, cell: str, standing: GradeStanding | None, *, is_html: bool = True) -> str:
        """The cell with the current comment in place of our earlier one, if there is either."""
        lines = lines_for(standing) if standing else []
        gap = "<br>" if is_html else "\n"
        ours = gap.join(map(html.escape, lines) if is_html else lines)
        for found in re.finditer(_SIGNATURE, cell):
            if length := self._length_of_ours(_seen(cell[found.end() :])):
                visible = rf"(?:(?:{_UNSEEN})*+(?:&#?\w+;|.)){{{length}}}"
                rest = re.compile(visible, re.S).match(cell, found.end())
                before, after = cell[: found.start()], cell[rest.end() :] if rest else ""
                if ours:
                    return before + ours + after
                return before.removesuffix(gap) + after if before else after.removeprefix(gap)
        return gap.join(filter(None, [cell if cell.strip() else "", ours])) or cell

    def _length_of_ours(self, text: str) -> int:
        """How much of `text`, which follows our signature, we wrote."""
        if not text.startswith(self.lesson):
            said = self._known(text)
            return said if text.startswith((_EXCUSED, _seen(_NOT_GRADED))) else 0
        end, scores = len(self.lesson), 0
        for name, most in points_of(self.lesson).items():
            if score := re.match(rf"{re.escape(name)}:{_NUMBER}(/{most})?", text[end:]):
                end, scores = end + score.end(), scores + 1
                for _ in ("the check's message", "a pass that was saved", "a marker's comment"):
                    end += self._known(text[end:])
        last = rf"{_seen(_SET)}|Dayslate:[0-9]+,atacostof{_NUMBER}of{_NUMBER}\."
        found = re.match(last, text[end:])
        return end + found.end() if found else end * bool(scores)

    def _known(self, text: str) -> int:
        """The length of the longest of our sentences that `text` begins with."""
        while index := bisect.bisect_right(self._sentences, text):
            nearest = self._sentences[index - 1]
            if text.startswith(nearest):
                return len(nearest)
            text = os.path.commonprefix([nearest, text])  # noqa: RUF071 (these are no paths)
        return 0

    @functools.cached_property
    def _sentences(self) -> list[str]:
        """All that a comment of this term could ever have quoted."""
        record = self.term.record
        runs, submissions = record.all(GradingRun), record.all(Submission)
        checks = [check for run in runs for check in run.exercises if check["turn"]]
        causes = {
            UNFINISHED,
            *(run.refusal for run in runs),
            *(each.problem for each in submissions),
        }
        causes |= {wrong_lesson(each) for each in submissions if each.is_stray}
        every = {_EXCUSED, *(_NOT_GRADED + cause for cause in causes if cause)}
        every |= {check.get(part) or "" for check in checks for part in ("message", "saved_pass")}
        every |= {
            f"{_MARKER}{mark.value}" for mark in record.all(ManualMark) if mark.item == "comment"
        }
        return sorted({_seen(form) for text in every for form in (text, html.escape(text))} - {""})


def _seen(text: str) -> str:
    """What a reader sees of some HTML, without its spacing."""
    return html.unescape(re.sub(_UNSEEN, "", text))


def lines_for(standing: GradeStanding) -> list[str]:
    if standing.status in (MISSING, WAITING):
        return []
    if standing.grade is None:
        why = _EXCUSED if standing.ruling else f"{_NOT_GRADED}{standing.refusal}"
        return [_SIGNATURE + why]
    lines = [_SIGNATURE + standing.lesson]
    checks = {exercise["id"]: exercise for exercise in standing.exercises}
    for name, score in standing.scores.items():
        check = checks.get(name)
        lines.append(f"{name}: {score:g}" + (f"/{check['max_score']:g}" if check else ""))
        if check and check["turn"]:
            lines += [*check["message"].splitlines(), *filter(None, [check.get("saved_pass")])]
        if name in standing.comments:
            lines += f"{_MARKER}{standing.comments[name]}".splitlines()
    if standing.ruling:
        lines.append(_SET)
    if standing.penalty:
        cost = f"{standing.penalty:g} of {standing.out_of:g}"
        lines.append(f"Days late: {standing.days_late}, at a cost of {cost}.")
    return lines
