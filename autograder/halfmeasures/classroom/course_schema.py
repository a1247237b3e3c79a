"""What a course file may hold. Each description completes the sentence "NAME must be ..."."""

from typing import Annotated, Any, get_args
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, AwareDatetime, BaseModel, Field, ValidationError

from halfmeasures.classroom.workers.isolation.limits import KernelLimits
from halfmeasures.errors import HalfMeasuresError

Text = Annotated[str | None, Field(description="text in quotation marks")]
Number = Annotated[float | None, Field(ge=0, lt=1e9, description="a number, 0 or more")]
Percent = Annotated[
    float | None, Field(ge=0, le=100, description="a number, 0 or more and not above 100")
]
_TIME = "a time with its offset and no quotation marks, such as 2027-03-01T23:59:00-05:00"


def _limit(default: int) -> Any:
    least = default // 4
    description = f"a whole number, and below {least} it could fail a right answer"
    return Field(None, ge=least, lt=10**9, description=description)


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, OSError):
        raise ValueError(name) from None


class _Table(BaseModel, strict=True, extra="forbid"):
    pass


class _Late(_Table):
    percent_per_day: Percent = None
    max_percent: Percent = None
    grace_minutes: float | None = Field(
        default=None, ge=0, le=1e6, description="a number, 0 to 1000000"
    )


class _Limits(_Table):
    memory_mb: int | None = _limit(KernelLimits.memory_mb)
    disk_mb: int | None = _limit(KernelLimits.disk_mb)
    files: int | None = _limit(KernelLimits.files)
    processes: int | None = _limit(KernelLimits.processes)
    threads: int | None = _limit(KernelLimits.threads)


class _Lesson(_Table):
    points: Number = None
    due: AwareDatetime | None = Field(None, description=_TIME)
    canvas_column: Text = None
    column: Text = None
    days_late: dict[str, Annotated[int, Field(ge=0, lt=10**9)]] = Field(
        {}, description="a whole number, 0 or more, for each id, such as { s1002 = 2 }"
    )


class CourseFile(_Table):
    format: int = Field(description="a whole number")
    title: Text = None
    timezone: Annotated[str, AfterValidator(_zone)] | None = Field(
        None, description='a time zone\'s name, such as "America/New_York"'
    )
    roster: Text = None
    gradebook: Text = None
    solutions: bool = Field(False, description="true or false")
    late: _Late = Field(_Late(), description="a table")
    lessons: dict[str, _Lesson] = Field({}, description="a table")
    limits: _Limits = Field(_Limits(), description="a table")


def check(stored: dict[str, Any]) -> CourseFile:
    try:
        return CourseFile.model_validate(stored)
    except ValidationError as error:
        raise HalfMeasuresError(_in_words(list(map(str, error.errors()[0]["loc"])))) from None


def _in_words(place: list[str]) -> str:
    table: Any = CourseFile
    for name in place:
        if get_args(table):  # A dict, whose keys are the instructor's own.
            table = get_args(table)[-1]
        elif name in table.model_fields:
            field = table.model_fields[name]
            table = field.annotation
        else:
            return f"there is no setting {'.'.join(place)}. Try: {', '.join(table.model_fields)}."
    return f"{'.'.join(place)} must be {field.description}."
