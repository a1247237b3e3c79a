"""Which of a student's hand-ins for one lesson counts, where the instructor has not chosen."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from halfmeasures.classroom.records.entries import GradingRun, HandIn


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
    handins: Sequence[HandIn], runs: Mapping[int, GradingRun | None]
) -> tuple[HandIn | None, dict[int, str]]:
    """The hand-in that counts, and for each that never did, the reason. `handins` are as seen."""
    current, work, reasons = None, [], {}
    for handin in handins:
        if current and (reason := _why_not(handin, current, work, runs)):
            reasons[handin.number] = reason
        else:
            current = handin
        if not _is_untouched(runs.get(handin.number)):
            work.append(handin)
    return current, reasons


STARTER = "It is the untouched starter, which never replaces work."
OLDER = "It was handed in before one that was already seen."
SEEN_BEFORE = "The same file was seen before."
UNDATED = "It scores lower than one from before the record began, and may be older."


def _why_not(
    new: HandIn, current: HandIn, work: list[HandIn], runs: Mapping[int, GradingRun | None]
) -> str | None:
    run, current_run = runs.get(new.number), runs.get(current.number)
    if _is_untouched(run) != _is_untouched(current_run):
        return STARTER if _is_untouched(run) else None
    if any(_is_vouched_newer(earlier, new) for earlier in (*work, current)):
        return OLDER
    if new.content == current.content:
        # Canvas's LATE comes and goes with the due date, and the later download has it right.
        return None if 0 < new.sender.attachment == current.sender.attachment else SEEN_BEFORE
    if _is_vouched_newer(new, current):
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


def _is_vouched_newer(one: HandIn, other: HandIn) -> bool:
    """Whether Canvas or nbgrader says that `one` was handed in after `other`."""
    if one.handed_in and other.handed_in:
        return datetime.fromisoformat(one.handed_in) > datetime.fromisoformat(other.handed_in)
    return one.sender.attachment > other.sender.attachment > 0
