"""What a run is given, and what it leaves behind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from nbformat import NotebookNode
from nbformat.v4 import new_output

from halfmeasures.errors import wrapped
from halfmeasures.grading import cells
from halfmeasures.lab.checks import CheckFailed, in_words
from halfmeasures.lessons import Lesson
from halfmeasures.lessons.verdict import Verdict

DEFAULT_TIMEOUT = 60
_LONGEST_MESSAGE = 4000


@dataclass(frozen=True)
class Settings:
    """How to run a notebook. `kernels` maps a lesson to the name of a kernel of its own.

    The checks' inputs follow from the `secret`. `keys` are those that the learner may use in a
    keyed lesson, where a roster says.
    """

    device: str = "auto"
    seed: int = 0
    timeout: int = DEFAULT_TIMEOUT
    kernels: Mapping[str, str] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    secret: str = field(default="", repr=False)
    keys: Sequence[str] | None = None


@dataclass(frozen=True)
class Told:
    """What a kernel said as its check began. None of it can earn a point.

    `made_by` is the step of the reading that made the answer, and `has_lessons_name` means that
    the lesson's own name holds the answer, whatever name it was checked under.
    """

    device: str = ""
    why_not_gpu: str | None = None
    made_by: int = -1
    has_lessons_name: bool = False

    @classmethod
    def of(cls, said: Mapping[object, object]) -> "Told":
        why, step = said.get("why_not_gpu"), said.get("made_by")
        return cls(
            str(said.get("device"))[:20],
            why if isinstance(why, str) else None,
            step if isinstance(step, int) else -1,
            said.get("has_lessons_name") is True,
        )


@dataclass(eq=False)
class CellRun:
    """One run of one cell. `lost` says why it did not finish, or did not run.

    A test cell's `verdict` is the grader's own, and is None if its check never got that far.
    """

    cell: NotebookNode
    verdict: Verdict | None = None
    told: Told = field(default_factory=Told)
    raised: bool = False
    failed_hidden_tests: bool = False
    lost: str | None = None

    @property
    def passed(self) -> bool:
        return bool(self.verdict and self.verdict.passed) and not self.failed_hidden_tests

    def show_verdict(self, lesson: Lesson) -> None:
        """Give a test cell the outputs that `lab.check` gives it in a learner's own kernel."""
        assert self.verdict
        brief = replace(self.verdict, message=self.verdict.message[:_LONGEST_MESSAGE])
        text, outputs = in_words(lesson, cells.exercise(self.cell), brief), self.cell.outputs
        printed = [each for each in outputs if each.output_type == "stream"]
        drawn = [each for each in outputs if each.output_type not in ("stream", "error")]
        pictures = [
            new_output("display_data", data, metadata=metadata)
            for picture in brief.pictures
            for data, metadata in picture.displays()
        ]
        if brief.passed:  # An error after a pass is a hidden test's.
            errors = [each for each in outputs if each.output_type == "error"]
            end = [new_output("stream", text=f"{text}\n"), *errors]
        else:
            shown = CheckFailed(text)._render_traceback_()
            end = [new_output("error", ename="CheckFailed", evalue=text, traceback=shown)]
        self.cell.outputs = [*printed, *pictures, *drawn, *end]

    def lose(self, cause: str) -> None:
        self.lost, self.verdict = cause, None
        shown = wrapped(cause).splitlines()
        self.cell.outputs.append(new_output("error", ename="Lost", evalue=cause, traceback=shown))


@dataclass
class Execution:
    """An executed notebook, and each cell's last run, by the cell's id.

    `setup_error` means that the course's own cells failed, so nothing can be said of the answers.
    """

    notebook: NotebookNode
    runs: dict[str, CellRun] = field(default_factory=dict)
    setup_error: str | None = None
    seconds: float = 0
    peak_memory_mb: float = 0

    def of(self, cell: NotebookNode) -> CellRun:
        return replace(self.runs.get(cell.id, CellRun(cell)), cell=cell)


def first_error(cell: NotebookNode) -> str | None:
    """A cell's error in words. Our own errors need no class name."""
    for output in cell.get("outputs", []):
        if output.output_type == "error":
            is_ours = output.ename in ("HalfMeasuresError", "CheckFailed", "StaleLesson", "Lost")
            return str(output.evalue) if is_ours else f"{output.ename}: {output.evalue}"
    return None
