"""The zip that students get: the lessons' notebooks, the package and how to begin."""

import copy
import re
import textwrap
from collections.abc import Sequence

import nbformat
from nbgrader.utils import compute_checksum

from halfmeasures import resources
from halfmeasures.classroom.course import Course
from halfmeasures.classroom.handout import wheel
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading import cells
from halfmeasures.grading.recognise import released
from halfmeasures.lessons import Lesson, all_lessons
from halfmeasures.lessons.tracks import TRACKS, extras_for

_SETUP = re.compile(r"^(lab\.setup\(.*)\)$", re.M)
_TO_ANOTHER_LESSON = re.compile(r"\[([^\]]+)\]\(\.\./[\w./-]+\.ipynb\)")
# On Python 3.13 the extra leaves MXNet out, since it asks for a NumPy that has no wheel there.
_MXNET = "\n    .venv/bin/pip install --no-deps mxnet==1.9.1"
_CPU_TORCH = """

On Linux with no NVIDIA card, run these after the first line. They save about 3 GB of downloads:

    .venv/bin/pip install uv
    .venv/bin/uv pip install torch --torch-backend cpu"""
_INSTRUCTIONS = """\
{title}

{lessons}

{tracks}

On your own computer, with Python 3.11, 3.12 or 3.13, in this folder:

    python3 -m venv .venv
    .venv/bin/pip install "./{wheel}[{extras}]"{mxnet}
    .venv/bin/jupyter lab{cpu_torch}

On Windows, start with `py -m venv .venv`, and write .venv\\Scripts\\ for .venv/bin/.

On Colab: upload a notebook, upload {wheel} in the Files panel,
and run the first cell.

Hand in the .ipynb file, one for each lesson, and any module of your own that it imports.
It is run afresh, so its outputs earn nothing. To see its score first, on your own computer:

    .venv/bin/halfmeasures grade {first}
"""


def learner_copy(lesson: str, solutions: bool) -> str:
    """The released notebook, with `lab.solution` turned off unless the course allows it."""
    notebook = copy.deepcopy(released(lesson))
    notebook.cells.pop()  # Its link to the next lesson, which a handout does not hold.
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = _TO_ANOTHER_LESSON.sub(r"lesson \1", cell.source)
    if not solutions:
        opening = next(cell for cell in notebook.cells if cells.role(cell) == cells.SETUP)
        opening.source, found = _SETUP.subn(r"\1, solutions=False)", opening.source)
        if not found:
            raise HalfMeasuresError(f"{lesson} has no lab.setup call. Run: halfmeasures build")
        opening.metadata.nbgrader.checksum = compute_checksum(opening)  # Validate compares it.
    return str(nbformat.writes(notebook))


def _worked_answers(lesson: str) -> bytes:
    """What `lab.solution` reads: the master's answer cells, and none of its tests."""
    master = nbformat.read(resources.solution_notebook(lesson), as_version=4)
    answers = (cell.source for cell in master.cells if cells.role(cell) == cells.ANSWER)
    return "\n\n".join(answers).encode()


def handout(lessons: Sequence[Lesson], course: Course) -> bytes:
    """The notebooks lie beside the wheel, where their first cell looks for it."""
    chosen = [lesson.id for lesson in lessons]
    copies = {
        each.id: learner_copy(each.id, course.solutions and each.id in chosen).encode()
        for each in all_lessons()
        if each.id in chosen or resources.starter_notebook(each.id).exists()
    }
    packed = wheel.notebooks("notebooks")
    packed |= {f"notebooks/{name}/{name}.ipynb": content for name, content in copies.items()}
    if course.solutions:
        packed |= {f"solutions/{name}/lesson.py": _worked_answers(name) for name in chosen}
    listing = "\n".join(_terms(lesson, course) for lesson in lessons)
    if course.late.percent_per_day:
        listing += f"\n\nEach day late costs {course.late.percent_per_day:g}% of the points."
    instructions = _INSTRUCTIONS.format(
        title=course.title,
        lessons=listing,
        tracks=_tracks(),
        wheel=wheel.NAME,
        extras=extras_for(lessons),
        mxnet=_MXNET if any(lesson.framework == "mxnet" for lesson in lessons) else "",
        cpu_torch=_CPU_TORCH if "torch" in extras_for(lessons) else "",
        first=chosen[0][:2],
    )
    files = {"README.txt": instructions.encode(), wheel.NAME: wheel.build(packed)}
    return wheel.zipped(files | {f"{name}.ipynb": copies[name] for name in chosen})


def _tracks() -> str:
    told = ["Lesson 00 leads to either of two tracks. Take the one that your instructor sets."]
    for track in TRACKS.values():
        told.append(f"- {track.title}, {track.span}. {track.advice}")
    return "\n".join(textwrap.fill(line, 90, subsequent_indent="  ") for line in told)


def _terms(lesson: Lesson, course: Course) -> str:
    due = course.terms(lesson.id).due
    when = f", due {due:%a %d %b %Y at %H:%M %Z}" if due else ""
    points, own = course.points(lesson.id), lesson.max_score
    scaled = f", scaled from a score out of {own}" if points != own else ""
    return f"{lesson.id}.ipynb: {lesson.title} ({points:g} points{scaled}{when})"
