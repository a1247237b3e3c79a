"""An assignment, as Canvas held it when the command began."""

from dataclasses import dataclass

from halfmeasures.classroom.lms.canvas.api.client import Address, CanvasClient
from halfmeasures.classroom.lms.canvas.api.replies import Assignment, CanvasSubmission, User
from halfmeasures.errors import HalfMeasuresError


@dataclass(frozen=True)
class CanvasSnapshot:
    """`students` and their `submissions` are by Canvas's number for the student.

    `others` names those who handed in and are not students. `groups` are those whose members
    Canvas gives one grade.
    """

    address: Address
    assignment: Assignment
    students: dict[int, User]
    submissions: dict[int, CanvasSubmission]
    others: list[str]
    groups: list[set[int]]
    deducts_for_lateness: bool


def take_snapshot(client: CanvasClient) -> CanvasSnapshot:
    assignment = client.assignment()
    is_moderated = assignment.moderated_grading and not assignment.grades_published
    if assignment.hides_names or is_moderated:
        why = "is moderated" if is_moderated else "is graded anonymously"
        raise HalfMeasuresError(
            f"{assignment.name} {why}, so grades cannot be posted to it by name. "
            "Use Download Submissions and `halfmeasures grade`, and enter them in SpeedGrader."
        )
    students, every = {each.id: each for each in client.students()}, client.submissions()
    others = [each for each in every if each.submitted_at and each.user_id not in students]
    category = assignment.group_category_id
    shares_grades = not assignment.grade_group_students_individually
    return CanvasSnapshot(
        client.address,
        assignment,
        students,
        {each.user_id: each for each in every if each.user_id in students},
        [each.user.name if each.user else f"user {each.user_id}" for each in others],
        client.groups(category) if category and shares_grades else [],
        client.deducts_for_lateness(),
    )
