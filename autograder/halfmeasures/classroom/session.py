"""One command's hold on a results folder: read the record, add to it, and publish what follows."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from halfmeasures.classroom import locking, paths, place
from halfmeasures.classroom.course import Course
from halfmeasures.classroom.exports import stale
from halfmeasures.classroom.handout import exchange
from halfmeasures.classroom.intake import rosters, sources
from halfmeasures.classroom.pages import publish
from halfmeasures.classroom.records import (
    attention,
    gradebook,
    gradebook_marks,
    joining,
    migration,
    record,
    sightings,
)
from halfmeasures.classroom.records.entries import Join, Roster
from halfmeasures.classroom.records.people import is_another_class
from halfmeasures.classroom.records.record import Record
from halfmeasures.classroom.records.standings import Term
from halfmeasures.errors import HalfMeasuresError

Say = Callable[[str], None]


class TermSession:
    """`term` is as of the last `refresh`. In a `dry_run` nothing is written.

    `course` is the course file as it is now. The rules that hold are `term.course`.
    """

    def __init__(self, kept: Record, course: Course, say: Say, dry_run: bool) -> None:
        self.record, self.course, self.say, self.dry_run = kept, course, say, dry_run
        self.out, self.url = kept.out, course.gradebook_url(kept.out)
        self._followed = course.path or place.course_file(self.out)
        if not course.is_given and self._has_another_class():
            option = "--course" if course.path else "--roster"
            say(f"The roster now lists another class. To use it for {self.out}, give {option}.")
            course = self.course = Course(gradebook=course.gradebook)
            self._followed = None
        is_earlier = migration.begin(kept, course)
        self.read_gradebook()
        if is_earlier:
            migration.keep_penalties(self.term)
            migration.compare_with_its_pages(self.refresh(), course, say)
        self._before = self.refresh()
        sightings.enter_rules(kept, course, say)
        self.refresh()

    def read_gradebook(self) -> None:
        """Take in whatever was set in formgrader since the last command."""
        self._book = gradebook.read(self.url)
        gradebook_marks.take_due_dates(self.record, self._book)
        self._as_of = 0
        self.refresh()

    def refresh(self) -> Term:
        """Work the standings out again, if the record has grown."""
        while self._as_of != len(self.record.entries) + 1:
            self._as_of = len(self.record.entries) + 1
            self.term = Term(self.record)
            for other in gradebook.other_grades(self.record, self._book):
                self.term.add_other_grade(other)
            gradebook_marks.take_marks(self.term, self._book)
        return self.term

    def enter_roster(self) -> None:
        sightings.enter_roster(self.record, self._rosters(), self.course.roster, self.say)
        self.refresh()

    def _rosters(self) -> list[Path]:
        """The one that was read last, while the folder is in its place."""
        latest = self.record.in_force(Roster)[-1:] if self._followed else []
        return [self.out / each.path for each in latest]

    def _has_another_class(self) -> bool:
        """Then the files have been rewritten for a new term, whatever this folder is called."""
        with suppress(HalfMeasuresError):
            for path in self._rosters():
                kept = self.record.in_force(Roster)[-1].students
                return is_another_class(kept, rosters.read_roster(path))
        return False

    def join(self, folder: Path) -> Join | None:
        """Bring in another marker's results folder, which is only read."""
        folder = folder if paths.holds_a_term(folder) else folder / paths.GRADES
        if not paths.holds_a_term(folder):
            raise HalfMeasuresError(
                f"{folder.parent} is not a results folder. Unzip it, if it is one."
            )
        if folder.resolve() == self.out.resolve():
            raise HalfMeasuresError(f"{folder} is this very folder. Give the other marker's.")
        with record.opened(folder, dry_run=True) as kept:
            # An earlier release's record has no rules, so it is read under ours.
            noted = (
                place.noted_by_a_release(folder) if kept.format == 1 or not kept.entries else None
            )
            course = self.term.course.replace(path=noted, is_given=True) if noted else Course()
            theirs = TermSession(kept, course, lambda _: None, dry_run=True).term
            for what in joining.differences(self.term, theirs):
                self.say(f"{folder} has another {what}. Yours stays in force.")
            return joining.join(self.term, theirs, sources.printable(str(folder)))

    def changes(self) -> list[attention.Item]:
        """Every grade that has changed since the folder was opened."""
        term = self.refresh()
        return [] if term is self._before else attention.changes(self._before, term)

    def save(self) -> None:
        if self.dry_run:
            return
        self.record.save()
        if self._followed:
            place.remember(self.out, self._followed, self._rosters())
        else:
            place.leave(self.out)

    def publish(self) -> None:
        """Save the record, then bring the gradebook and the pages into line with it.

        Any command does all of this, so the next one mends whatever a killed one left half done.
        """
        term = self.refresh()
        for typed, lesson in term.unknown_late_ids():
            self.say(f"days_late names {typed}, but no one of that id has handed in {lesson}.")
        if self.dry_run:
            return
        self.save()
        exchange.update_config(self.out)
        if new := [each for each in term.lessons if not self._book.has_all_of(each)]:
            self.add_lessons(new)
            self._book = gradebook.read(self.url)
        gradebook.write(self.url, term, self._book)
        publish.write_pages(term)
        for path in stale.remove_stale(term):
            self.say(f"Removed {path}, whose grades have changed. Export again.")

    def add_lessons(self, lessons: list[str]) -> None:
        from halfmeasures.classroom.records import gradebook_lessons

        exchange.prepare(self.out, self.term.course, lessons)
        gradebook_lessons.add_lessons(self.url, lessons)
        gradebook.write_due_dates(self.url, self.term)


@contextmanager
def opened(
    out: Path, course: Course, say: Say, *, dry_run: bool = False, create: bool = False
) -> Iterator[TermSession]:
    url = course.gradebook_url(out)
    file = locking.sqlite_file(url)
    if not (create or paths.holds_a_term(out) or not file or file.exists()):
        raise HalfMeasuresError(
            f"Nothing has been graded in {out}. Run `halfmeasures grade` first."
        )
    with ExitStack() as stack:
        if not dry_run:
            stack.enter_context(locking.exclusive(out, url, say))
            migration.move_into_view(out)
        yield TermSession(
            stack.enter_context(record.opened(out, dry_run=dry_run)), course, say, dry_run
        )
