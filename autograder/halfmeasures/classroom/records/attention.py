"""What the instructor should look at, and what a command has changed."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.records import precedence, waiting
from halfmeasures.classroom.records.entries import Submission
from halfmeasures.classroom.records.people import Person
from halfmeasures.classroom.records.standings import (
    GRADED,
    MISSING,
    REFUSED,
    GradeStanding,
    Term,
    points_of,
)

# An answer that more students share than this, and than a tenth of the class, is no rarity.
_FEW_STUDENTS = 4
_MOST_NAMED = 10
_UNPLACED = "Its lesson is not known. Grade it again with --lesson, or: drop"


class Item(NamedTuple):
    """One line about one student. `lesson` is None where it is about no lesson in particular."""

    person: Person
    lesson: str | None
    text: str

    def __str__(self) -> str:
        return f"{self.person.label}{f', {self.lesson}' if self.lesson else ''}: {self.text}"


def without_a_score(term: Term) -> list[Item]:
    """Those who handed something in. Those who sent nothing are `MISSING`."""
    found = [
        Item(each.person, each.lesson, f"No score. {each.refusal}{_remedy(term, each)}")
        for each in term.standings
        if each.status == REFUSED
    ]
    found += [
        Item(each.person, each.lesson, f"Waits. {each.waits_for}")
        for each in term.standings
        if each.waits_for
    ]
    return found + [
        Item(person, None, f"{each.path}: {each.problem} {_UNPLACED} {each.number}")
        for each in term.unplaced
        for person in term.people.owners[each.number]
    ]


def _remedy(term: Term, standing: GradeStanding) -> str:
    if not standing.submission:
        stray = standing.strays[-1]
        accept = f" To count it for {stray.lesson}: accept {stray.number}"
        return "" if stray.number in term.accepted else accept
    scored = [h.number for h in standing.history if _score(term, h.number) is not None]
    return f" To count the earlier file: choose {scored[-1]}" if scored else ""


def _score(term: Term, number: int) -> float | None:
    run = term.runs.get(number)
    return run.score if run else None


def to_check(term: Term) -> list[Item]:
    """Grades that stand, and that may not be what the instructor wants."""
    found = [
        Item(each.person, each.lesson, text)
        for each in term.standings
        if each.status != MISSING
        for text in doubts_about(term, each)
    ]
    found += _marks_with_no_file(term) + _same_files(term)
    return found + [Item(p, None, text) for p in term.students if (text := _who_is(term, p))]


def _marks_with_no_file(term: Term) -> list[Item]:
    return [
        Item(
            each.person,
            each.lesson,
            f"The gradebook had a mark or comment on {mark.exercise}, for a file that this folder "
            f"lacks. Join that marker's folder. Or: undo {mark.number}",
        )
        for each in term.with_words
        for mark in each.marks.values()
        if not (each.submission or mark.submission) and mark.exercise
    ]


def _same_files(term: Term) -> list[Item]:
    """It may have been given to the wrong student, or copied. A team's counts once."""
    same: dict[str, list[tuple[GradeStanding, Submission]]] = defaultdict(list)
    for each in term.standings:
        is_work = each.run and each.scores and not each.run.is_untouched
        if each.submission and is_work and not (each.waits_for and each.person.may_be):
            same[each.submission.sha256].append((each, each.submission))
    found = []
    for group in (each for each in same.values() if len({h.upload for _, h in each}) > 1):
        first = group[0][0]
        if max(each.reviewed for each, _ in group) < max(
            submission.number for _, submission in group
        ):
            others = [each.person.id for each, _ in group[1:]]
            more = f" and {len(others) - _MOST_NAMED} more" * (len(others) > _MOST_NAMED)
            text = (
                f"The very same file counts for {', '.join(others[:_MOST_NAMED])}{more}. "
                f"If that is right: {_confirm(first)}. Or drop the one that is not theirs"
            )
            found.append(Item(first.person, first.lesson, text))
    return found


def _confirm(standing: GradeStanding) -> str:
    return f"confirm {shlex.quote(standing.person.id)} {standing.lesson[:2]}"


def doubts_about(term: Term, standing: GradeStanding) -> Iterator[str]:
    keep = _confirm(standing)
    for text in (waiting.about_conflict(*each) for each in standing.conflicts):
        if text != standing.waits_for:
            yield text
    if (ruling := standing.ruling) and standing.marks:
        unseen = [
            mark.exercise
            for (item, _), mark in standing.marks.items()
            if item in ("score", "extra")
            and (mark.number > ruling.number or mark.via != ruling.via)
            if max(mark.number, ruling.number) > standing.reviewed
        ]
        if unseen:
            yield (
                f"The marks on {', '.join(sorted(set(unseen)))} do not count, since decision "
                f"{ruling.number} stands. To keep it: {keep}. To count them: undo {ruling.number}"
            )
    if standing.stale_marks:
        yield (
            f"Your marks or comments on {', '.join(sorted(standing.stale_marks))} were for an "
            f"earlier file, and still count. To keep them: {keep}. "
            "To remove them, add --clear-marks"
        )
    new = [each for each in standing.history if each.number > standing.reviewed]
    for stray in standing.strays if standing.submission else ():
        run = term.runs.get(stray.number)
        is_settled = stray.number in term.accepted or stray.number < standing.reviewed
        if not is_settled and not (run and run.is_untouched):
            yield f"Also sent {stray.lesson}. To count it for that lesson: accept {stray.number}"
    if decision := standing.ruling or standing.chosen:
        if later := [each for each in new if each.number > decision.number]:
            yield (
                f"{later[-1].path} came after your decision {decision.number}, which stands. "
                f"To keep it: {keep}. Or: undo {decision.number}"
            )
        return
    submission, run = standing.submission, standing.run
    if not (submission and run and new):
        return
    for each in new:
        if standing.passed_over.get(each.number) == precedence.UNDATED:
            yield f"{each.path}: {precedence.UNDATED} To count it: choose {each.number}"
        elif each.number in standing.drafts and each.number > submission.number:
            yield f"{each.path}: {precedence.DRAFT} To count it: choose {each.number}"
    best = max(standing.history, key=lambda each: _score(term, each.number) or 0)
    if standing.status == GRADED and (_score(term, best.number) or 0) > (run.score or 0):
        yield (
            f"{submission.path} counts, with {run.score:g} points, and {best.path} has "
            f"{_score(term, best.number):g}. To keep that: {keep}. Or: choose {best.number}"
        )
    if submission in new and submission.sender.kind == naming.CANVAS and standing.person.listed:
        other = term.people.named_instead(standing.person, submission.sender)
        if other and submission.number not in term.people.teams:
            yield (
                f"{submission.path} has this student's Canvas id, but the name of {other.label}. "
                f"Correct the roster, or if it is right: {keep}"
            )
    if submission in new and standing.penalty and standing.grade is not None:
        yield from _better_on_time(term, standing, keep)
    if submission in new and run.timed_out:
        yield "A cell ran out of time. If the machine was stalled, grade the file again."
    for exercise in run.exercises if submission in new else ():
        if exercise.get("saved_pass") and exercise["id"] not in standing.by_hand:
            yield f"{exercise['id']} failed. The student is told: {exercise['saved_pass']}"


def _better_on_time(term: Term, standing: GradeStanding, keep: str) -> Iterator[str]:
    """A late file counts, and an earlier one that was on time would give a higher grade."""
    most = sum(points_of(standing.lesson).values())
    for each in reversed(standing.history):
        score = _score(term, each.number) or 0
        is_higher = (standing.share or 0) < score / most <= sum(standing.scores.values()) / most
        if (
            is_higher
            and each is not standing.submission
            and not term.lateness.days(standing, each).most
        ):
            yield (
                f"A late file counts, and {each.path} was on time, and scored {score:g}/{most}. "
                f"To keep that: {keep}. Or: choose {each.number}"
            )
            return


def _who_is(term: Term, person: Person) -> str | None:
    if person.listed or not person.senders or person.may_be:
        return None
    lessons = [each for each in term.lessons if term.standing(person, each).submission]
    # Two who each handed in the same lesson are simply namesakes, unless one is on the roster.
    others = [
        other
        for other in term.people.namesakes_of(person)
        if other.listed or not any(term.standing(other, each).submission for each in lessons)
    ]
    if others:
        command = f"merge {shlex.quote(others[0].id)} {shlex.quote(person.id)}"
        return f"May be {' or '.join(other.id for other in others[:3])}. If so: {command}"
    if not term.people.has_roster:
        return None
    team = ", or give --worksheet if it is a team" * (person.senders[0].kind == naming.MOODLE)
    return f"Not on the roster. Add them to it{team}, or: merge ID {shlex.quote(person.id)}"


def for_review(term: Term) -> list[Item]:
    """Work that may not be the student's own. It changes no score, and proves nothing."""
    found = []
    same: dict[tuple[str, str, str], list[GradeStanding]] = defaultdict(list)
    handed_in: dict[str, int] = defaultdict(int)
    for each in (each for each in term.standings if each.run):
        handed_in[each.lesson] += 1
        if each.run and each.run.reaches_in:
            lines = " … ".join(each.run.reaches_in)
            found.append(Item(each.person, each.lesson, f"Reaches into the package: {lines}"))
        if published := [e["id"] for e in each.exercises if e.get("is_published")]:
            text = f"The same code as the published solution: {', '.join(published)}."
            found.append(Item(each.person, each.lesson, text))
        for exercise in (e for e in each.exercises if e.get("fingerprint")):
            same[each.lesson, exercise["id"], exercise["fingerprint"]].append(each)
    for (lesson, name, _), group in same.items():
        senders = {
            each.submission.upload for each in group if each.submission
        }  # A team counts once.
        if 1 < len(senders) <= max(_FEW_STUDENTS, handed_in[lesson] // 10):
            others = ", ".join(each.person.id for each in group[1:])
            text = f"The same unusual answer to {name} as: {others}."
            found.append(Item(group[0].person, lesson, text))
    return found


def shared_keys(term: Term) -> dict[str, list[str]]:
    """The keys that more than one student used in the same lesson, each with those students."""
    users: dict[tuple[str, str], dict[str, object]] = defaultdict(dict)
    for standing in term.standings:
        upload = standing.submission and standing.submission.upload
        for exercise in (each for each in standing.exercises if each.get("key") is not None):
            users[exercise["key"], standing.lesson][standing.person.id] = upload
    shared: dict[str, list[str]] = {}
    for (key, _), who in sorted(users.items()):
        if len(set(who.values())) > 1:  # A team counts once.
            shared[key] = sorted({*shared.get(key, []), *who})
    return shared


def changes(before: Term, after: Term) -> list[Item]:
    """Grades that differ, those that replace a grade first, and then changes of id."""
    earlier: dict[Person, list[Person]] = defaultdict(list)
    for person in before.students:
        for same in after.people.resolve(person.reference) or after.people.find(person.id)[:1]:
            earlier[same].append(person)
    replaced, first, renamed = [], [], []
    for person in dict.fromkeys([*after.students, *earlier]):
        if former := [each.id for each in earlier[person] if each.id != person.id]:
            renamed.append(Item(person, None, f"Now has the work of {', '.join(former)}."))
        for lesson in sorted({*before.lessons, *after.lessons}):
            now = after.standing(person, lesson)
            had = (before.standing(each, lesson) for each in earlier[person])
            old = [each for each in had if each.status != MISSING]
            is_new_file = now.submission and all(_state(each)[1] != _state(now)[1] for each in old)
            source = f", from {now.submission.path}" if now.submission and is_new_file else ""
            if not old and now.status != MISSING:
                first.append(Item(person, lesson, f"{now.summary}{source}"))
            elif any(_state(each) != _state(now) for each in old):
                was = " and ".join(each.summary for each in old)
                replaced.append(Item(person, lesson, f"{was} -> {now.summary}{source}"))
    followed = {each for people in earlier.values() for each in people}
    gone = [Item(p, None, "No longer in the class.") for p in before.students if p not in followed]
    return [*replaced, *gone, *first, *renamed]


def _state(standing: GradeStanding) -> tuple[str, object]:
    return standing.summary, standing.submission and standing.submission.sha256
