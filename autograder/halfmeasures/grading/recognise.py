"""Tell which lesson a notebook is, from its content alone."""

import functools

import nbformat
from nbformat import NotebookNode

from halfmeasures import resources
from halfmeasures.grading import cells
from halfmeasures.grading.reading import Refused, Submitted
from halfmeasures.lessons import CONVERGES, Lesson, all_lessons


@functools.cache
def released(lesson_id: str) -> NotebookNode:
    """The learner's copy as released: the master without its solutions. Do not change it."""
    notebook: NotebookNode = nbformat.read(resources.starter_notebook(lesson_id), as_version=4)
    return notebook


def traces_of_lessons(submitted: list[Submitted]) -> dict[str, int]:
    """How much of each lesson the notebook has: exercise ids, checks and its set-up call."""
    traces: set[str] = set()
    for cell in submitted:
        traces |= {f"answer {name}" for name in (*cell.ids, *cells.markers(cell.source))}
        traces |= {name.replace("answer-", "answer ", 1) for name in cell.ids}
        if cell.is_code:
            traces.add(f"test {cells.checked_exercise(cell.source)}")
    code = "\n".join(cell.source for cell in submitted if cell.is_code).replace("'", '"')

    def count(lesson: Lesson) -> int:
        names = [name for name in lesson.points if name != CONVERGES]
        own = {f"{role} {name}" for name in names for role in ("answer", "test")}
        return len(own & traces) + (f'setup("{lesson.id}"' in code)

    return {lesson.id: count(lesson) for lesson in all_lessons()}


def recognise(submitted: list[Submitted]) -> Lesson:
    """The lesson with the most traces in the notebook."""
    counts = traces_of_lessons(submitted)
    best = [lesson for lesson in all_lessons() if counts[lesson.id] == max(counts.values())]
    if not max(counts.values()):
        raise Refused("The notebook is not a Half Measures lesson: it has none of the exercises.")
    if len(best) > 1:
        names = " and ".join(lesson.id for lesson in best)
        raise Refused(f"The notebook mixes {names}. Hand in one notebook a lesson.")
    return best[0]
