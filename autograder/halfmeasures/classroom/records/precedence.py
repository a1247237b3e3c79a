"""Which of a student's submissions for one lesson counts, where the instructor has not chosen."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from halfmeasures.classroom import paths
from halfmeasures.classroom.records.entries import GradingRun, Submission


def latest_run(runs: Sequence[GradingRun]) -> GradingRun | None:
    """A later run of one file counts, unless the machine may be why it came out worse."""
    best = None
    for run in runs:
        scored = best.score if best else None
        is_suspect = run.refusal or (run.timed_out and (run.score or 0) < (scored or 0))
        if scored is None or not is_suspect:
            best = run
    return best


def counting(
    submissions: Sequence[Submission], runs: Mapping[int, GradingRun | None], zone: str | None
) -> tuple[Submission | None, dict[int, str]]:
    """The one that counts, and why each other never did. `submissions` are in the order seen."""
    current, work, reasons = None, [], {}
    for submission in submissions:
        if current and (reason := _why_not(submission, current, work, runs, zone)):
            reasons[submission.number] = reason
        else:
            current = submission
        if not (submission.is_unrelated or _is_untouched(runs.get(submission.number))):
            work.append(submission)
    return current, reasons


DRAFT = "It is a draft, which was never submitted."
UNRELATED = "It is no lesson's notebook, so it replaces nothing."
STARTER = "It is the untouched starter, which never replaces work."
OLDER = "It was handed in before one that was already seen."
SEEN_BEFORE = "The same file was seen before."
UNDATED = "It scores lower than one from before the record began, and may be older."


def _why_not(
    new: Submission,
    current: Submission,
    work: list[Submission],
    runs: Mapping[int, GradingRun | None],
    zone: str | None,
) -> str | None:
    if new.is_unrelated != current.is_unrelated:
        return UNRELATED if new.is_unrelated else None
    run, current_run = runs.get(new.number), runs.get(current.number)
    if _is_untouched(run) != _is_untouched(current_run):
        return STARTER if _is_untouched(run) else None
    if any(_is_vouched_newer(earlier, new, zone) for earlier in (*work, current)):
        return OLDER
    if new.content == current.content:
        # Canvas's LATE comes and goes with the due date, and the later download has it right.
        return None if 0 < new.sender.attachment == current.sender.attachment else SEEN_BEFORE
    if _is_vouched_newer(new, current, zone):
        return None
    if any(new.content == earlier.content for earlier in work):
        return SEEN_BEFORE
    # The first release kept only the file that counted, and the name of the one before it.
    if current.migrated and any(f"It replaces {new.path}," in note for note in current.notes):
        return SEEN_BEFORE
    if current.migrated and run and current_run and (run.score or 0) < (current_run.score or 0):
        return UNDATED
    return UNDATED if current.migrated and new.problem and current_run else None


def _is_untouched(run: GradingRun | None) -> bool:
    return bool(run and run.is_untouched)


def _is_vouched_newer(one: Submission, other: Submission, zone: str | None) -> bool:
    """Whether their source says that `one` was handed in after `other`."""
    if one.sender.attachment and other.sender.attachment and not (one.stamp and other.stamp):
        return one.sender.attachment > other.sender.attachment
    if one.stamp and other.stamp:
        if one.sender.kind != other.sender.kind:
            return one.stamp.bounds(zone)[0] > other.stamp.bounds(zone)[1]
        # One source keeps to one zone, whichever that is.
        first, second = (each.bounds(zone or "UTC")[0] for each in (one.stamp, other.stamp))
        return (first, one.sender.attachment) > (second, other.sender.attachment)
    clocks = [each.exchange.get(paths.TIMESTAMP, "").strip()[:19] for each in (one, other)]
    if (one.stamp or other.stamp) and all(clocks):  # Format 1 may have misread the other's zone.
        return clocks[0] > clocks[1]
    if one.handed_in and other.handed_in:
        return datetime.fromisoformat(one.handed_in) > datetime.fromisoformat(other.handed_in)
    return False
