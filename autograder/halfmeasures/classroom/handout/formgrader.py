"""Make stock nbgrader and formgrader safe in a results folder, and true to its record.

Stored copies of nbgrader_config.py and nbgrader_config.json name this module, `configure`,
`follow_the_record`, `NoAutograde` and `CommandLineOnly`. Keep those names.
"""

from pathlib import Path
from typing import Any

from nbconvert.exporters import HTMLExporter, NotebookExporter
from nbgrader.apps import AutogradeApp
from nbgrader.converters import NbGraderException
from nbgrader.validator import Validator

from halfmeasures.classroom import paths, session
from halfmeasures.classroom.course import find_course
from halfmeasures.classroom.handout import formgrader_lists, nbgrader_export

_USE_GRADE = (
    "Stopped, and nothing was changed: nbgrader would run students' code with no isolation. "
    "Grade with `halfmeasures grade` instead. In a results folder, for work that was collected "
    "from the exchange, run: halfmeasures grade submitted --out ."
)
_STUDENTS_WORK = ("submitted", "autograded")
_stock_validate = Validator.validate


def configure(config: Any, root: Path) -> None:
    """All the settings of a results folder."""
    config.CourseDirectory.root = str(root)
    config.CourseDirectory.course_id = "halfmeasures"
    config.CourseDirectory.db_url = find_course(None, root).gradebook_url(root)
    config.ClearSolutions.code_stub = {"python": ""}
    config.Execute.timeout = 300
    follow_the_record(config)


def follow_the_record(config: Any) -> None:
    """The settings that are added to any others."""
    config.Autograde.setdefault("exporter_class", NoAutograde)
    config.GenerateFeedback.setdefault("exporter_class", KeepOurPages)
    config.ExportApp.setdefault("plugin_class", nbgrader_export.RecordExport)
    Validator.validate = _validate
    formgrader_lists.install()


class NoAutograde(NotebookExporter):  # type: ignore[misc]
    """nbgrader makes its exporter before it changes a file. It would swallow a hook's error."""

    def __init__(self, parent: Any, **given: Any) -> None:
        if not self.allows(parent):
            parent.log.error(_USE_GRADE)
            raise NbGraderException(_USE_GRADE)
        super().__init__(parent=parent, **given)

    def allows(self, autograde: Any) -> bool:
        return False


class CommandLineOnly(NoAutograde):
    """For a clone, where `nbgrader autograde` is a choice, but formgrader's button is a slip."""

    def allows(self, autograde: Any) -> bool:
        return isinstance(autograde.parent, AutogradeApp)


def _validate(validator: Any, filename: str) -> Any:
    """The Validate button runs the open notebook, and has no setting that could stop it first."""
    for folder in Path(filename).resolve().parents:
        if folder.name in _STUDENTS_WORK and (folder.parent / "nbgrader_config.py").exists():
            raise NbGraderException(_USE_GRADE)
    return _stock_validate(validator, filename)


class KeepOurPages(HTMLExporter):  # type: ignore[misc]
    """Generate Feedback brings our pages up to date, and makes only those that are not ours."""

    def __init__(self, parent: Any, **given: Any) -> None:
        super().__init__(parent=parent, **given)
        root = Path(parent.coursedir.root)
        if not paths.holds_a_term(root):
            return
        with session.opened(root, find_course(None, root), parent.log.info) as held:
            held.publish()
            ours = {(each.person.id, each.lesson) for each in held.term.standings if each.handin}
        parent.assignments = {
            folder: notebooks
            for folder, notebooks in parent.assignments.items()
            if Path(folder).parts[-2:] not in ours
        }
        parent.log.info("The feedback pages of Half Measures are up to date, with your marks.")
