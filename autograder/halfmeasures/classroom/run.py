"""One `grade` command: take the submissions in, run those that need it, and record everything."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from halfmeasures.classroom import admission, locking, own_check, paths, session
from halfmeasures.classroom.backlog import Backlog
from halfmeasures.classroom.course import Course
from halfmeasures.classroom.course_schema import Late
from halfmeasures.classroom.intake import downloads, notebooks, worksheets
from halfmeasures.classroom.records import attention, moodle_sheets, report, sightings
from halfmeasures.classroom.records.attention import Item
from halfmeasures.classroom.records.entries import Roster, Submission
from halfmeasures.classroom.records.report import ReportRow
from halfmeasures.classroom.records.standings import Term
from halfmeasures.classroom.workers.backend import Backend
from halfmeasures.classroom.workers.cache import Cache
from halfmeasures.classroom.workers.jobs import WorkerPlan
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading.runs import Settings

# Given the number of notebooks to run, it yields what to call as each one ends.
Progress = Callable[[int], AbstractContextManager[Callable[[], None]]]


@dataclass(frozen=True)
class GradeOrder:
    """What `grade` was asked to do. `halfmeasures grade --help` describes each option.

    `students` says whose the files are. `teams` is None where the instructor has not said.
    `amend` is given each file that is found, and may add what its source knows of it.
    `label` is shown in place of a temporary folder's path. `by_number` means that the user named
    lessons, and `paths` are their own copies of them.
    """

    paths: Sequence[Path]
    out: Path
    settings: Settings = field(default_factory=Settings)
    course: Course = field(default_factory=Course)
    lessons: Sequence[str] = ()
    jobs: int | None = None
    scheduler: str | None = None
    force: bool = False
    sandbox: bool = True
    fork: bool = True
    students: Sequence[str] = ()
    layout: str | None = None
    teams: bool | None = None
    worksheet: Path | None = None
    dry_run: bool = False
    amend: Callable[[downloads.Found], downloads.Found] = lambda found: found
    label: str | None = None
    by_number: bool = False


@dataclass(frozen=True)
class Summary:
    """`results` are report.json's rows. `decided` says how each download was read.

    `changes` are to standing grades. `term` is the whole term afterwards, and is None for a
    notebook that is nobody's submission, which no record keeps.
    """

    results: list[ReportRow]
    ignored: list[str]
    decided: list[str] = field(default_factory=list)
    changes: list[Item] = field(default_factory=list)
    term: Term | None = None


def grade_class(
    order: GradeOrder,
    say: Callable[[str], None] = print,
    progress: Progress = lambda total: nullcontext(lambda: None),
) -> Summary:
    """Grade the submissions under `order.paths` into the results folder `order.out`.

    `say` is given each warning. Outcomes are saved as they come, so the same order goes on from
    where it was stopped. Raises `HalfMeasuresError` if the command cannot start or finish.

        summary = grade_class(Order([Path("week1.zip")], Path("grades")))
        print({result.student: result.grade for result in summary.results})
    """
    listing = notebooks.list_files(order.paths, order.out)
    admission.require_something(order.paths, listing.files)
    if not (order.students or order.layout) and own_check.is_nobodys(listing):
        return _grade_own(order, listing, say, progress)
    with ExitStack() as stack:
        is_own = list(order.students) == [paths.YOU]
        backend = Backend(_plan(order), order.scheduler, stack, say, is_own=is_own)
        held = stack.enter_context(
            session.opened(order.out, order.course, say, dry_run=order.dry_run, create=True)
        )
        # Learners who check their own work get the inputs that their own `lab.check` had.
        settings = replace(
            order.settings, secret="" if is_own else held.record.secret_for("inputs")
        )
        backend.plan = replace(backend.plan, settings=settings, limits=held.term.course.limits)
        try:
            intake, submissions = _take_in(order, listing, held)
        except HalfMeasuresError as error:
            raise HalfMeasuresError(_labelled(order, str(error))) from None
        backend.hide(order.out / each.path for each in held.record.all(Roster))
        cache = Cache(order.out, backend.plan, backend.traits)
        backlog = Backlog(held.term, submissions, cache, order.force, order.dry_run)
        facts = {
            "seed": order.settings.seed,
            "sandbox": backend.plan.sandbox,
            "ignored": intake.ignored,
        }
        if not order.dry_run:
            held.save()
            unfinished = _results(held.term, intake, submissions, backlog)
            report.write_report(order.out, unfinished, complete=False, **facts)

        outcomes = backend.start(backlog.jobs, backlog.counts, order.jobs)
        advance = stack.enter_context(progress(len(backlog.to_run)))
        if not order.dry_run:  # While the workers start.
            held.add_lessons(
                sorted({each.lesson for each in submissions if each.lesson and not each.is_stray})
            )
        backlog.enter_cached()
        for key, outcome in outcomes:
            backlog.enter(key, outcome)
            advance()

        held.read_gradebook()
        held.publish()
        term = held.term
        results, shared = _results(term, intake, submissions, backlog), attention.shared_keys(term)
        if not order.dry_run:
            review = [
                {"student": item.person.id, "lesson": item.lesson, "message": item.text}
                for item in attention.for_review(term)
            ]
            report.write_report(
                order.out, results, complete=True, **facts, shared_keys=shared, review=review
            )
    decided = intake.decided + admission.no_longer_counted(term, submissions)
    return Summary(results, intake.ignored, decided, held.changes(), term)


def _grade_own(
    order: GradeOrder, listing: notebooks.Listing, say: Callable[[str], None], progress: Progress
) -> Summary:
    own_check.require_no_doubt(listing, order.out)
    # Checking one's own work hands nothing in, so it is never late.
    course = order.course.replace(roster=None, gradebook=None, late=Late())
    sandbox = order.sandbox and (
        bool(order.scheduler)
        or own_check.sandboxed(listing, order.out, order.course, order.by_number)
    )
    with tempfile.TemporaryDirectory(prefix="hm-") as scratch:
        trial = replace(order, out=Path(scratch), course=course, students=[paths.YOU])
        trial = replace(trial, sandbox=sandbox, dry_run=False)
        summary = grade_class(trial, say, progress)
        if not order.dry_run:
            own_check.keep(Path(scratch), order.out)
    return Summary(summary.results, summary.ignored)


def _labelled(order: GradeOrder, text: str) -> str:
    return text.replace(str(order.paths[0]), order.label) if order.label else text


def _plan(order: GradeOrder) -> WorkerPlan:
    course = order.course
    gradebook = locking.sqlite_file(course.gradebook_url(order.out))
    private = (*order.paths, order.out, course.path, course.roster, order.worksheet, gradebook)
    hidden = tuple(str(path.resolve()) for path in private if path)
    return WorkerPlan(order.settings, course.limits, order.sandbox, order.fork, hidden)


def _take_in(
    order: GradeOrder, listing: notebooks.Listing, held: session.TermSession
) -> tuple[downloads.Intake, list[Submission]]:
    """Nothing is saved yet, so a stop here changes nothing."""
    held.enter_roster()
    if order.students:
        admission.require_one_sender(listing)
        senders = admission.named_students(held.term, order.students)
        intake = downloads.collect_from(senders, listing, order.lessons)
    else:
        intake = downloads.collect(listing, order.lessons, order.layout, held.term.people.knows)
        admission.require_owner(held.term, intake.found, order.layout)
        if order.teams is None:
            admission.require_word_on_teams(held.term, intake.found)
    admission.require_something(order.paths, intake.found)
    intake.found = list(map(order.amend, intake.found))
    corrects = bool(order.students or order.layout or order.lessons or order.teams is not None)
    intake.decided = [_labelled(order, line) for line in intake.decided]
    intake.ignored = [_labelled(order, line) for line in intake.ignored]
    given = [_labelled(order, str(path)) for path in order.paths]
    submissions = sightings.enter_submissions(
        held.record, intake.found, given, bool(order.teams), corrects
    )
    if order.worksheet:
        table = worksheets.read_worksheet(order.worksheet)
        lessons = sorted({each.assignment for each in submissions if each.assignment})
        moodle_sheets.enter_worksheet(
            held.refresh(), table, lessons, {h.number for h in submissions}
        )
    held.refresh()
    return intake, submissions


def _results(
    term: Term, intake: downloads.Intake, submissions: list[Submission], backlog: Backlog
) -> list[ReportRow]:
    results = []
    for found, seen in zip(intake.found, submissions, strict=True):
        if submission := term.submissions.get(term.people.corrected(seen.number)):
            run = backlog.failures.get(submission.number) or term.runs.get(submission.number)
            for person in term.people.owners[submission.number]:
                results.append(report.result_of(term, submission, person, found.source.path, run))
                results[-1].cached = submission.number in backlog.cached
    return results
