"""Make a results folder one that stock nbgrader's exchange and formgrader work in."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from halfmeasures import resources
from halfmeasures.classroom.course import Course
from halfmeasures.files import write_atomically

_FILE = "nbgrader_config.py"
_MODULE = "halfmeasures.classroom.handout.formgrader"
_MARK = b"# Written by Half Measures"
_CONFIG = f"""\
# Written by Half Measures, format 2. Add your own settings below: they are kept.
from pathlib import Path

from {_MODULE} import configure

root = Path(__file__).resolve().parent
c = get_config()
configure(c, root)
""".encode()
_FORMAT_1 = b"""\
# Written by Half Measures, format 1. Add your own settings below: it is not written again.
from pathlib import Path

from halfmeasures.classroom.course import find_course

root = Path(__file__).resolve().parent
c = get_config()
c.CourseDirectory.root = str(root)
c.CourseDirectory.course_id = "halfmeasures"
c.CourseDirectory.db_url = find_course(None, root).gradebook_url(root)
c.ClearSolutions.code_stub = {"python": ""}
c.Execute.timeout = 300
"""
_ADDITION = f"""

# Added by Half Measures, so that formgrader shows its submissions and keeps its feedback pages.
try:
    from {_MODULE} import follow_the_record
except ImportError:
    pass
else:
    follow_the_record(get_config())
""".encode()


def prepare(out: Path, course: Course, lessons: Iterable[str]) -> None:
    """A folder with a configuration of its own, such as the checkout, keeps its own sources."""
    from halfmeasures.classroom.handout.archive import learner_copy

    update_config(out)
    if _MARK not in (out / _FILE).read_bytes():
        return
    for lesson in lessons:
        name = Path(lesson, f"{lesson}.ipynb")
        if (solution := resources.solution_notebook(lesson)).exists():  # Not in a handout's wheel.
            write_atomically(out / "source" / name, solution.read_bytes())
        write_atomically(out / "release" / name, learner_copy(lesson, course.solutions))


def update_config(out: Path) -> None:
    """Write nbgrader's configuration, or bring it up to date. The instructor's settings stay."""
    config = out / _FILE
    text = config.read_bytes().replace(b"\r\n", b"\n") if config.exists() else None
    if text and b"CommandLineOnly" in text:  # The checkout's.
        return
    _stop_autograde(config.with_suffix(".json"))
    if text is None:
        write_atomically(config, _CONFIG)
    elif _MODULE.encode() in text or config.is_symlink():  # A link may serve other courses too.
        return
    elif _FORMAT_1 in text and b"find_course" not in text.replace(_FORMAT_1, b""):
        write_atomically(config, text.replace(_FORMAT_1, _CONFIG))
    else:
        with suppress(PermissionError), config.open("ab") as stream:
            stream.write(_ADDITION)


def _stop_autograde(path: Path) -> None:
    """nbgrader skips a Python configuration that raises an error. It still reads the JSON one."""
    guard = f"{_MODULE}.NoAutograde"
    with suppress(ValueError):  # nbgrader skips damaged JSON too, and it is not ours to replace.
        settings = json.loads(path.read_bytes()) if path.exists() else {}
        if isinstance(settings, dict) and guard not in str(settings.get("Autograde")):
            settings["Autograde"] = {**settings.get("Autograde", {}), "exporter_class": guard}
            write_atomically(path, json.dumps(settings, indent=1) + "\n")
