"""What a course file may hold. Each description completes the sentence "NAME must be ...".

The record stores these models: add a field with a default, and never rename or remove one, or
narrow its bounds.
"""

from pathlib import Path
from typing import Annotated, Any, get_args
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, AwareDatetime, BaseModel, Field, ValidationError

from halfmeasures.classroom.workers.isolation.limits import KernelLimits
from halfmeasures.errors import HalfMeasuresError

FORMAT = 1
_TEXT = "text in quotation marks"
_TIME = "a time with its offset and no quotation marks, such as 2027-03-01T23:59:00-05:00"
_ZONE = 'a time zone\'s name, such as "America/New_York"'
_DAYS = "a whole number, 0 or more, for each id, such as { s1002 = 2 }"


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, OSError):
        raise ValueError(name) from None


Text = Annotated[str | None, Field(description=_TEXT)]
Percent = Annotated[float, Field(ge=0, le=100, description="a number, 0 or more and not above 100")]
Days = Annotated[int, Field(ge=0, lt=10**9)]


class Late(BaseModel, strict=True, frozen=True):
    percent_per_day: Percent = 0
    max_percent: Percent = 100
    grace_minutes: float = Field(default=0, ge=0, le=1e6, description="a number, 0 to 1000000")


class LessonSettings(BaseModel, strict=True, frozen=True):
    """One lesson's table. `days_late` overrides what the submissions show."""

    points: float | None = Field(default=None, ge=0, lt=1e9, description="a number, 0 or more")
    due: AwareDatetime | None = Field(default=None, description=_TIME)
    canvas_column: Text = None
    column: Text = None
    days_late: dict[str, Days] = Field(default={}, description=_DAYS)


class CourseFile(BaseModel, strict=True, frozen=True):
    format: int = Field(default=FORMAT, exclude=True, description="a whole number")
    title: str = Field(default="Half Measures", description=_TEXT)
    timezone: Annotated[str, AfterValidator(_zone)] | None = Field(default=None, description=_ZONE)
    roster: Path | None = Field(default=None, strict=False, description=_TEXT)
    gradebook: Text = None
    solutions: bool = Field(default=False, description="true or false")
    late: Late = Field(default=Late(), description="a table")
    lessons: dict[str, LessonSettings] = Field(default={}, description="a table")
    limits: KernelLimits = Field(default=KernelLimits(), description="a table")


def check(stored: dict[str, Any]) -> CourseFile:
    """Empty text for the title or a path is as good as none."""
    given = {
        k: v for k, v in stored.items() if v != "" or k not in ("title", "roster", "gradebook")
    }
    try:
        return CourseFile.model_validate(given, extra="forbid")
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
