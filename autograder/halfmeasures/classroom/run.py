"""One `grade` command: take the hand-ins in, run those that need it, and record everything."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from halfmeasures.classroom import locking
from halfmeasures.classroom.course import Course, remember, same_id
from halfmeasures.classroom.handout import exchange as nbgrader_folder
from halfmeasures.classroom.intake import downloads as intake
from halfmeasures.classroom.intake.downloads import HandIn
from halfmeasures.classroom.intake.rosters import read_roster
from halfmeasures.classroom.pages import feedback as pages
from halfmeasures.classroom.pages.publish import Publisher
from halfmeasures.classroom.records import gradebook
from halfmeasures.classroom.records import people as students
from halfmeasures.classroom.records.report import (
    UNFINISHED,
    Result,
    Standings,
    shared_keys,
    write_report,
)
from halfmeasures.classroom.workers.backend import Venue
from halfmeasures.classroom.workers.cache import Cache
from halfmeasures.classroom.workers.jobs import Job, Outcome, Plan
from halfmeasures.grading.evidence import Settings
from halfmeasures.grading.reading import Refused
from halfmeasures.lessons import find_lesson

# Given the number of notebooks to run, it yields what to call as each one ends.
Progress = Callable[[int], AbstractContextManager[Callable[[], None]]]
_CHANGED = "The file changed while the class was being graded. Run the command again."


@dataclass(frozen=True)
class Order:
    """What `grade` was asked to do."""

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


@dataclass(frozen=True)
class Summary:
    results: list[Result]
    ignored: list[str]
    shared_keys: dict[str, list[str]]


def grade_class(
    order: Order,
    say: Callable[[str], None] = print,
    progress: Progress = lambda total: nullcontext(lambda: None),
) -> Summary:
    """Outcomes are saved as they come, so the same order goes on from where it was stopped."""
    out, course, url = order.out, order.course, order.course.gradebook_url(order.out)
    roster = read_roster(course.roster) if course.roster else None
    found = intake.collect(order.paths, out, order.lessons)
    with ExitStack() as stack:
        venue = Venue(_plan(order, url), order.scheduler, stack, say)
        stack.enter_context(locking.exclusive(out, url, say))
        earlier = list(Standings(out))
        students.assign(found.handins, roster, earlier)
        results = [_unfinished(handin) for handin in found.handins]
        facts = {
            "seed": order.settings.seed,
            "sandbox": venue.plan.sandbox,
            "ignored": found.ignored,
        }
        write_report(out, results, complete=False, **facts)
        remember(course, out)

        backlog = _Backlog(
            Cache(out, venue.plan, venue.traits), found.handins, results, order.force
        )
        outcomes = venue.start(backlog.jobs(), len(backlog.to_run), order.jobs)
        advance = stack.enter_context(progress(len(backlog.to_run)))
        lessons = sorted({result.lesson for result in results if result.lesson})
        nbgrader_folder.prepare(out, course, lessons)
        book = stack.enter_context(gradebook.opened(url, course))
        for lesson in lessons:
            book.add_lesson(lesson)
        publisher = Publisher(out, book, earlier, {h.source.path: h.beside for h in found.handins})
        backlog.settle_first(publisher)
        for key, outcome in outcomes:
            backlog.settle(publisher, key, outcome)
            advance()
        for key, outcome in backlog.unreadable:
            backlog.settle(publisher, key, outcome)

        standings = list(Standings(out))
        pages.write_class_page(out, course, standings)
        for lesson in lessons:
            known = [each.student for each in standings if each.lesson == lesson]
            for typed in course.terms(lesson).days_late:
                if not any(same_id(typed, student) for student in known):
                    say(f"days_late names {typed}, but no one of that id has handed in {lesson}.")
        shared = shared_keys(standings)
        write_report(out, results, complete=True, **facts, shared_keys=shared)
    return Summary(results, found.ignored, shared)


def _plan(order: Order, url: str) -> Plan:
    course = order.course
    private = (*order.paths, order.out, course.path, course.roster, locking.sqlite_file(url))
    hidden = tuple(str(path.resolve()) for path in private if path)
    return Plan(order.settings, course.limits, order.sandbox, order.fork, hidden)


def _unfinished(handin: HandIn) -> Result:
    sender = handin.sender
    return Result(
        handin.source.path, handin.student, handin.lesson, name=handin.name, notes=handin.notes,
        message=handin.problem or UNFINISHED, superseded_by=handin.superseded_by,
        max_score=find_lesson(handin.lesson).max_score if handin.lesson else None,
        handed_in=handin.time.isoformat() if handin.time else None,
        came_from=sender.kind, lms_id=sender.lms_id, attachment=sender.attachment,
        marked_late=sender.late, sha256=handin.digest,
    )  # fmt: skip


class _Backlog:
    """The hand-ins by cache key. Those with one key are the same work, and run once."""

    def __init__(
        self, cache: Cache, handins: list[HandIn], results: list[Result], force: bool
    ) -> None:
        self.cache, self.everything = cache, results
        self.refused = [r for h, r in zip(handins, results, strict=True) if h.problem]
        self.results: dict[str, list[Result]] = defaultdict(list)
        self.unreadable: list[tuple[str, Outcome]] = []
        first: dict[str, HandIn] = {}
        for handin, result in zip(handins, results, strict=True):
            if not handin.problem:
                key = cache.key(handin.digest, handin.keys)
                first.setdefault(key, handin)
                self.results[key].append(result)
        for key in first if force else ():
            cache.drop(key)
        self.to_run = {key: handin for key, handin in first.items() if not cache.get(key)}

    def jobs(self) -> Iterator[Job]:
        """By framework, so that a worker seldom has to import another."""
        frameworks = {key: find_lesson(h.lesson or "").framework for key, h in self.to_run.items()}
        for key in sorted(self.to_run, key=frameworks.__getitem__):
            handin = self.to_run[key]
            try:
                content = handin.source.read()
                if hashlib.sha256(content).hexdigest() != handin.digest:
                    raise Refused(_CHANGED)
            except Refused as refusal:
                self.unreadable.append((key, Outcome(refusal=str(refusal))))
            else:
                yield Job(key, handin.lesson or "", content, handin.keys)

    def settle_first(self, publisher: Publisher) -> None:
        """Take down the scores that are about to be replaced, then record what needs no run."""
        for result in (result for key in self.to_run for result in self.results[key]):
            if (result.student, result.lesson) in publisher.digests:
                publisher.publish(result, Outcome(refusal=UNFINISHED))
        for student in {result.student for result in self.everything}:
            publisher.standings.forget_unknown(student)
        for result in self.refused:
            publisher.publish(result, Outcome(refusal=result.message))
        for key in (key for key in self.results if key not in self.to_run):
            outcome = self.cache.get(key) or Outcome(refusal=UNFINISHED)
            for result in self.results[key]:
                result.cached = True
                publisher.publish(result, outcome)

    def settle(self, publisher: Publisher, key: str, outcome: Outcome) -> None:
        self.cache.put(key, outcome)
        for result in self.results[key]:
            publisher.publish(result, outcome)
