"""What an instructor may want to look at in one notebook. None of it changes a score."""

import difflib
import functools
import hashlib
import re
from dataclasses import dataclass

import nbformat

from halfmeasures import resources
from halfmeasures.grading import cells
from halfmeasures.grading.names import names_in
from halfmeasures.grading.origin import AnswerOrigin, definition
from halfmeasures.grading.parsed import lesson_cell, lessons_check
from halfmeasures.grading.patches import Patches
from halfmeasures.lessons import Lesson

MAX_LINES = 5
# An answer is unusual once this many of its words and signs are in neither starter nor solution.
UNUSUAL_TOKENS = 10
_TOKENS_COMPARED = 600


@dataclass(frozen=True)
class Likeness:
    """`fingerprint` is equal for the same code, and None for an answer that is nothing unusual."""

    is_published: bool = False
    fingerprint: str | None = None


def lines_reaching_in(patches: Patches) -> list[str]:
    """The learner's lines that name a part of the checks, or patch a library or this package."""
    return list(dict.fromkeys(use.line[:200] for use in patches.uses))[:MAX_LINES]


def likeness(lesson: Lesson, exercise: str, origin: AnswerOrigin) -> Likeness:
    """Where each learner has a case of their own, the key tells instead."""
    if origin.is_starter or not origin.code or lesson.keyed:
        return Likeness()
    starter, solution = _published(lesson, exercise)
    if origin.code == solution:
        return Likeness(is_published=True)
    if min(_tokens_added(each, origin.code) for each in (starter, solution)) < UNUSUAL_TOKENS:
        return Likeness()
    return Likeness(fingerprint=hashlib.sha256(origin.code.encode()).hexdigest()[:16])


@functools.cache
def _published(lesson: Lesson, exercise: str) -> tuple[str, str]:
    wanted = names_in(lessons_check(lesson, exercise)[exercise]).reads
    starter, solution = lesson_cell(lesson, cells.ANSWER, exercise), ""
    if (path := resources.solution_notebook(lesson.id)).exists():
        solution = next(c.source for c in nbformat.read(path, 4).cells if c.id == starter.id)
    return definition(starter.source, wanted), definition(solution, wanted)


def _tokens_added(known: str, code: str) -> int:
    before, after = (re.findall(r"\w+|\S", text)[:_TOKENS_COMPARED] for text in (known, code))
    same = difflib.SequenceMatcher(None, before, after, autojunk=False).get_matching_blocks()
    return len(after) - sum(block.size for block in same)
