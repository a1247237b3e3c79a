"""One `export` command."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from halfmeasures.classroom import paths, session
from halfmeasures.classroom.course import Course
from halfmeasures.classroom.exports import targets
from halfmeasures.classroom.exports.formats import Registered
from halfmeasures.classroom.exports.sheet import Export, Request, label
from halfmeasures.classroom.exports.stale import Notes
from halfmeasures.classroom.records import attention
from halfmeasures.classroom.records.standings import REFUSED, GradeStanding
from halfmeasures.files import write_atomically

_MOST_NAMED = 10


class ExportOrder(NamedTuple):
    """`target` is the file to write, or a folder for it. By default that is `out`."""

    format: Registered
    out: Path
    course: Course
    lessons: list[str]
    worksheet: Path | None
    target: Path | None


def export(
    order: ExportOrder,
    say: Callable[[str], None],
    show_changes: Callable[[Sequence[attention.Item]], None],
) -> tuple[list[Path], Export]:
    """The files that were written, and what there is to say of them.

    The pages are brought up to date on the way, since marks may have changed in formgrader.
    """
    request = Request(None, order.course, order.lessons, order.worksheet)
    with ExitStack() as stack:
        if order.format.needs_grades or paths.holds_a_term(order.out):
            request.held = stack.enter_context(session.opened(order.out, order.course, say))
            request.held.enter_roster()
            rules = request.term.course
            request.course = rules.replace(path=order.course.path, roster=order.course.roster)
        made = order.format.load()(request)
        files = targets.files_of(made, _target(order, request))
        targets.require_replaceable(request, list(files), notes := Notes(order.out))
        made.notices += targets.remove_earlier(request, list(files), notes)
        if held := request.held:
            # These are no stale files to remove: they are about to be replaced, or are an input.
            notes.forget(*files, *filter(None, [order.worksheet]))
            held.publish()
            show_changes(held.changes())
        for path, content in files.items():
            write_atomically(path, content)
        if order.format.needs_grades:
            made.notices += _reminders(request.standings())
            _keep_track(request, made, files)
    return list(files), made


def _target(order: ExportOrder, request: Request) -> Path:
    if order.target and not order.target.is_dir():
        return order.target
    name = order.format.file.format(lesson="".join(request.lessons[:1]))
    return (order.target or order.out) / name


def _keep_track(request: Request, made: Export, files: dict[Path, bytes]) -> None:
    term = request.term
    Notes(term.record.out).add(term, request.lessons or term.lessons, files)
    for upload in made.uploads:
        term.record.add(upload)
    term.record.save()


def _reminders(standings: Sequence[GradeStanding]) -> list[str]:
    lines = []
    for what, found in {
        "No grade, which is not a 0, for": [each for each in standings if each.status == REFUSED],
        "Marks for an earlier file still count for": [e for e in standings if e.stale_marks],
    }.items():
        if found:
            more = f" and {len(found) - _MOST_NAMED} more" * (len(found) > _MOST_NAMED)
            lines.append(f"{what}: {', '.join(map(label, found[:_MOST_NAMED]))}{more}.")
    return lines
