"""Make stock nbgrader and formgrader safe in a results folder, and true to its record.

Stored copies of nbgrader_config.py and nbgrader_config.json name this module, `configure`,
`follow_the_record`, `NoAutograde` and `CommandLineOnly`. Keep those names.
"""

from pathlib import Path
from typing import Any

from nbconvert.exporters import HTMLExporter, NotebookExporter
from nbgrader.apps import AutogradeApp
from nbgrader.converters import Autograde, NbGraderException
from nbgrader.validator import Validator

from halfmeasures import resources
from halfmeasures.classroom import paths, session
from halfmeasures.classroom.course import find_course
from halfmeasures.classroom.handout import formgrader_lists, nbgrader_export

# formgrader does not wrap lines.
_USE_GRADE = """\
Use `halfmeasures grade` instead. Nothing was changed.
nbgrader would run students' code with no isolation.
For work from the exchange, run this in the results folder:
    halfmeasures grade submitted --out ."""
_STUDENTS_WORK = ("submitted", "autograded")
_stock_validate, _stock_start = Validator.validate, Autograde.start


def configure(config: Any, root: Path) -> None:
    """All the settings of a results folder."""
    config.CourseDirectory.root = str(root)
    config.CourseDirectory.course_id = "halfmeasures"
    config.CourseDirectory.db_url = find_course(None, root).gradebook_url(root)
    config.ClearSolutions.code_stub = {"python": ""}
    config.Execute.timeout = 300
    config.GenerateAssignment.exporter_class = KeepOurRelease
    follow_the_record(config)


def follow_the_record(config: Any) -> None:
    """The settings that are added to any others."""
    config.Autograde.setdefault("exporter_class", NoAutograde)
    config.GenerateFeedback.setdefault("exporter_class", KeepOurPages)
    config.ExportApp.setdefault("plugin_class", nbgrader_export.RecordExport)
    Validator.validate, Autograde.start = _validate, _start
    formgrader_lists.install()


class NoAutograde(NotebookExporter):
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


def _start(autograde: Any) -> None:
    """Stop sooner: for a student with no folder in submitted/, nbgrader would only complain."""
    if issubclass(autograde.exporter_class, NoAutograde):
        autograde.exporter_class(parent=autograde)
    _stock_start(autograde)


def _validate(validator: Any, filename: str) -> Any:
    """The Validate button runs the open notebook, and has no setting that could stop it first."""
    for folder in Path(filename).resolve().parents:
        if folder.name in _STUDENTS_WORK and (folder.parent / "nbgrader_config.py").exists():
            raise NbGraderException(_USE_GRADE)
    return _stock_validate(validator, filename)


class KeepOurPages(HTMLExporter):
    """Generate Feedback brings our pages up to date, and makes only those that are not ours."""

    def __init__(self, parent: Any, **given: Any) -> None:
        super().__init__(parent=parent, **given)
        root = Path(parent.coursedir.root)
        if not paths.holds_a_term(root):
            return
        with session.opened(root, find_course(None, root), parent.log.info) as held:
            held.publish()
            ours = {
                (each.person.id, each.lesson) for each in held.term.standings if each.submission
            }
        parent.assignments = {
            folder: notebooks
            for folder, notebooks in parent.assignments.items()
            if Path(folder).parts[-2:] not in ours
        }
        parent.log.info("The feedback pages of Half Measures are up to date, with your marks.")


class KeepOurRelease(NotebookExporter):
    """Generate would replace a lesson's release with one in which `lab.solution` is turned on."""

    def __init__(self, parent: Any, **given: Any) -> None:
        super().__init__(parent=parent, **given)
        released = Path(parent.coursedir.root, parent.coursedir.release_directory)
        for folder in list(parent.assignments):
            ours = resources.solution_notebook(lesson := Path(folder).name)
            source = Path(folder, ours.name)
            exist = all(each.exists() for each in (ours, source, released / lesson))
            if exist and source.read_bytes() == ours.read_bytes():
                del parent.assignments[folder]
                parent.log.info("%s is ready for release as it is.", lesson)
