"""Every `--format`. Each is imported when it is used, so that other commands start quickly."""

import pkgutil
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from halfmeasures.classroom.exports.sheet import ExportFormat


class Registered(NamedTuple):
    """`function` is under halfmeasures.classroom, and `file` is the default name of its file."""

    function: str
    file: str
    needs_grades: bool = True

    def load(self) -> "ExportFormat":
        function: ExportFormat = pkgutil.resolve_name(f"halfmeasures.classroom.{self.function}")
        return function


FORMATS = {
    "csv": Registered("exports.plain:grades", "grades.csv"),
    "canvas": Registered("lms.canvas.upload:grades", "canvas.csv"),
    "canvas-feedback": Registered("lms.canvas.upload:feedback", "canvas-feedback-{lesson}.zip"),
    "moodle": Registered("lms.moodle.upload:grades", "moodle.csv"),
    "moodle-feedback": Registered("lms.moodle.upload:feedback", "moodle-feedback-{lesson}.zip"),
    "blackboard": Registered("lms.blackboard.upload:grades", "blackboard.csv"),
    "brightspace": Registered("lms.brightspace.upload:grades", "brightspace.csv"),
    "brightspace-feedback": Registered(
        "lms.brightspace.upload:feedback", "brightspace-feedback-{lesson}.zip"
    ),
    "gradescope": Registered(
        "lms.gradescope.upload:autograder", "gradescope-{lesson}.zip", needs_grades=False
    ),
    "gradescope-grades": Registered(
        "lms.gradescope.upload:grades", "gradescope-grades-{lesson}.zip"
    ),
}
