"""Make a results folder one that stock nbgrader's exchange and formgrader work in."""

from collections.abc import Iterable
from pathlib import Path

from halfmeasures import resources
from halfmeasures.classroom.course import Course
from halfmeasures.classroom.handout.archive import learner_copy
from halfmeasures.files import write_atomically

_MARK = "# Written by Half Measures, format 1."
_CONFIG = f"""\
{_MARK} Add your own settings below: it is not written again.
from pathlib import Path

from halfmeasures.classroom.course import find_course

root = Path(__file__).resolve().parent
c = get_config()
c.CourseDirectory.root = str(root)
c.CourseDirectory.course_id = "halfmeasures"
c.CourseDirectory.db_url = find_course(None, root).gradebook_url(root)
c.ClearSolutions.code_stub = {{"python": ""}}
c.Execute.timeout = 300
"""


def prepare(out: Path, course: Course, lessons: Iterable[str]) -> None:
    """A folder with a configuration of its own, such as the checkout, is left as it is."""
    config = out / "nbgrader_config.py"
    if not config.exists():
        write_atomically(config, _CONFIG)
    if _MARK.encode() not in config.read_bytes():
        return
    for lesson in lessons:
        name = Path(lesson, f"{lesson}.ipynb")
        if (solution := resources.solution_notebook(lesson)).exists():  # Not in a handout's wheel.
            write_atomically(out / "source" / name, solution.read_bytes())
        write_atomically(out / "release" / name, learner_copy(lesson, course.solutions))
