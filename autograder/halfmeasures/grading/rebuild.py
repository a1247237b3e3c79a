"""Rebuild a submission from the released lesson: its cells and order, the learner's code."""

import copy
import re
from collections import defaultdict
from dataclasses import dataclass

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell
from papermill.execute import ERROR_MARKER_TAG

from halfmeasures.grading import cells
from halfmeasures.grading.arrange import answer_names, arrange
from halfmeasures.grading.names import names_in
from halfmeasures.grading.reading import Submitted
from halfmeasures.grading.recognise import released
from halfmeasures.lessons import Lesson

_LEFTOVER_TAGS = {"injected-parameters", ERROR_MARKER_TAG}
_INSTALLER = re.compile(
    r"^([ \t]*)(?=[!%])[!%](?:.*\b(?:pip3?|conda|mamba|micromamba|apt|apt-get)\b.*"
    r"\b(?:install|uninstall)\b)(?:.*\\\n)*.*",
    re.M,
)


@dataclass(frozen=True)
class Rebuilt:
    """The notebook to run, and what the feedback should say about its repair."""

    notebook: NotebookNode
    notes: list[str]


def rebuild(submitted: list[Submitted], lesson: Lesson, *, demonstrations: bool = False) -> Rebuilt:
    """Every test and set-up cell is the lesson's own; every line that the learner wrote is kept.

    Demonstrations are left out, except those that define something that an answer uses.
    """
    notebook = copy.deepcopy(released(lesson.id))
    master = notebook.cells
    copies, added = _sort(submitted, master)
    content: list[NotebookNode] = []
    notes, untouched = [], set()
    for index, cell in enumerate(master):
        if cells.role(cell) == cells.ANSWER:
            name = cells.exercise(cell)
            edited = [each for each in copies[index] if _gist(each.source) != _gist(cell.source)]
            # Earlier copies run too: half of a split cell may hold a helper.
            content += map(_learners, edited[:-1])
            if edited:
                cell.source = _without_installs(edited[-1].source)
            else:
                untouched.add(name)
            if not copies[index]:
                notes.append(f"The answer cell of {name} is missing; other cells were searched.")
            elif len(copies[index]) > 1:
                notes.append(
                    f"The answer cell of {name} appears {len(copies[index])} times. "
                    "The last edited copy counts."
                )
        content += [cell, *map(_learners, added[index])]
    notebook.cells = arrange(content, untouched, keep_demonstrations=demonstrations)
    for number, cell in enumerate(notebook.cells):
        if cells.role(cell) == cells.ADDED:
            cell.id = f"added-{number}"
    return Rebuilt(notebook, notes)


def _sort(
    submitted: list[Submitted], master: list[NotebookNode]
) -> tuple[dict[int, list[Submitted]], dict[int, list[Submitted]]]:
    """By master cell: the submitted copies of each answer, and the learner's cells after each."""
    by_id = {cell.id: index for index, cell in enumerate(master)}
    answers = {cells.exercise(c): i for i, c in enumerate(master) if cells.role(c) == cells.ANSWER}
    by_id |= answers
    by_source = {(c.cell_type == "code", _gist(c.source)): i for i, c in enumerate(master)}
    wanted = answer_names(master)
    opening_ends = _end_of_opening(master)

    copies: dict[int, list[Submitted]] = defaultdict(list)
    added: dict[int, list[Submitted]] = defaultdict(list)
    retyped: dict[int, list[Submitted]] = defaultdict(list)
    position = 0
    for cell in submitted:
        if _LEFTOVER_TAGS & set(cell.tags) or not cell.source.strip():
            continue
        marked = [answers[name] for name in cells.markers(cell.source) if name in answers]
        known = [by_id[name] for name in cell.ids if name in by_id]
        unchanged = by_source.get((cell.is_code, _gist(cell.source)))
        # Pasting over a cell leaves its old ids on it, so what it says outranks them.
        index = unchanged if unchanged is not None else next(iter(marked + known), None)
        position = position if index is None else index
        if index in answers.values() and cell.is_code:
            copies[position].append(cell)
        elif index in answers.values() and wanted[cells.exercise(master[position])] & (
            names_in(cell.source).binds
        ):
            retyped[position].append(Submitted(cell.source, is_code=True))
        elif unchanged is None:
            added[max(position, opening_ends)].append(cell)
    for index, found in retyped.items():  # An answer turned into Markdown by a stray key.
        copies[index] = copies[index] or found
    return copies, added


def _end_of_opening(master: list[NotebookNode]) -> int:
    """The last set-up cell before the lesson proper. No learner's code runs ahead of it."""
    roles = [cells.role(cell) for cell in master]
    begins = next(i for i, role in enumerate(roles) if role in (cells.DEMO, cells.ANSWER))
    return max(i for i, role in enumerate(roles[:begins]) if role == cells.SETUP)


def _gist(source: str) -> tuple[str, ...]:
    """The source without the blank lines and trailing spaces that editors add and drop."""
    return tuple(line.rstrip() for line in source.split("\n") if line.strip())


def _without_installs(source: str) -> str:
    return _INSTALLER.sub(r"\1pass  # An install command, which the grader does not run.", source)


def _learners(cell: Submitted) -> NotebookNode:
    if cell.is_code:
        return new_code_cell(_without_installs(cell.source))
    return new_markdown_cell(cell.source)
