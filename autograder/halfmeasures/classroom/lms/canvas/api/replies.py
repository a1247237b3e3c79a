"""The parts of Canvas's replies that are used, under Canvas's own names."""

from pydantic import AliasChoices, AwareDatetime, BaseModel, Field


class Assignment(BaseModel):
    id: int
    name: str
    points_possible: float | None = None
    grading_type: str = "points"
    group_category_id: int | None = None
    grade_group_students_individually: bool | None = None
    anonymous_grading: bool | None = None
    anonymize_students: bool | None = None
    moderated_grading: bool | None = None
    grades_published: bool | None = None

    @property
    def hides_names(self) -> bool:
        """An anonymous assignment shows them once its grades are released."""
        now = self.anonymize_students
        return bool(self.anonymous_grading if now is None else now)


class User(BaseModel):
    """The ids are given only to those who may see them."""

    id: int
    name: str = ""
    sortable_name: str = ""
    sis_user_id: str | None = None
    login_id: str | None = None
    email: str | None = None

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (self.sis_user_id, self.login_id, self.email))))


class Attachment(BaseModel):
    """Anyone who has the `url` can read the file."""

    id: int
    display_name: str
    size: int | None = None
    url: str | None = Field(default=None, repr=False)


class Comment(BaseModel):
    id: int
    author_id: int | None = None
    comment: str | None = None


class CanvasSubmission(BaseModel):
    """A student's latest attempt, if any. `entered_score` is before Canvas's own late penalty."""

    user_id: int
    user: User | None = None
    attempt: int | None = None
    submitted_at: AwareDatetime | None = None
    cached_due_date: AwareDatetime | None = None
    late: bool = False
    seconds_late: float = 0
    late_policy_status: str | None = None
    excused: bool | None = None
    entered_score: float | None = Field(
        None, validation_alias=AliasChoices("entered_score", "score")
    )
    grade_matches_current_submission: bool | None = None
    attachments: list[Attachment] = []
    submission_comments: list[Comment] = []

    @property
    def late_by(self) -> tuple[float, float] | None:
        """None where Canvas has no due date for the student, and no teacher's word."""
        if not (self.late or self.cached_due_date or self.late_policy_status):
            return None
        # Work that a teacher has marked as not late keeps its `seconds_late`.
        return (self.seconds_late, self.seconds_late) if self.late else (0, 0)


class LatePolicy(BaseModel):
    late_submission_deduction_enabled: bool = False
    late_submission_deduction: float = 0


class LatePolicyReply(BaseModel):
    late_policy: LatePolicy


class UploadTicket(BaseModel):
    upload_url: str
    upload_params: dict[str, str | int | None] = {}


class Numbered(BaseModel):
    id: int
