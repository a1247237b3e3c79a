"""One command's hold on a results folder: read the record, add to it, and publish what follows."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from halfmeasures.classroom import locking, paths
from halfmeasures.classroom.course import Course, remember
from halfmeasures.classroom.pages import publish
from halfmeasures.classroom.records import gradebook, migration, record, sightings
from halfmeasures.classroom.records.record import Record
from halfmeasures.classroom.records.standings import Term
from halfmeasures.errors import HalfMeasuresError

Say = Callable[[str], None]


class Session:
    """`term` is as of the last `refresh`. In a `dry_run` nothing is written."""

    def __init__(self, kept: Record, course: Course, say: Say, dry_run: bool) -> None:
        self.record, self.course, self.say, self.dry_run = kept, course, say, dry_run
        self.out, self.url = kept.out, course.gradebook_url(kept.out)
        migration.migrate(kept)
        self.read_gradebook()

    def read_gradebook(self) -> None:
        """Take in any marks that were made in formgrader since the last command."""
        self._book = gradebook.read(self.url)
        self._as_of = 0
        self.refresh()

    def refresh(self) -> Term:
        """Work the standings out again, if the record has grown."""
        while self._as_of != len(self.record.entries) + 1:
            self._as_of = len(self.record.entries) + 1
            dues = {name: ids.due for name, ids in self._book.lessons.items() if ids.due}
            self.term = Term(self.record, self.course, dues)
            for other in gradebook.other_grades(self.record, self._book):
                self.term.add_other_grade(other)
            gradebook.take_marks(self.term, self._book)
        return self.term

    def enter_roster(self) -> None:
        sightings.enter_roster(self.record, self.course.roster, self.say)
        self.refresh()

    def publish(self) -> None:
        """Save the record, then bring the gradebook and the pages into line with it.

        Any command does all of this, so the next one mends whatever a killed one left half done.
        """
        term = self.refresh()
        for typed, lesson in term.unknown_late_ids():
            self.say(f"days_late names {typed}, but no one of that id has handed in {lesson}.")
        if self.dry_run:
            return
        self.record.save()
        # A course file that was written after the first `grade` must be missed if it goes, too.
        remember(self.course, self.out, unless_known=True)
        if new := [each for each in term.lessons if not self._book.has_all_of(each)]:
            self.add_lessons(new)
            self._book = gradebook.read(self.url)
        gradebook.write(self.url, term, self._book)
        publish.write_pages(term)

    def add_lessons(self, lessons: list[str]) -> None:
        from halfmeasures.classroom.handout import exchange
        from halfmeasures.classroom.records import gradebook_lessons

        exchange.prepare(self.out, self.course, lessons)
        gradebook_lessons.add_lessons(self.url, self.course, lessons)


@contextmanager
def opened(
    out: Path, course: Course, say: Say, *, dry_run: bool = False, create: bool = False
) -> Iterator[Session]:
    url = course.gradebook_url(out)
    file = locking.sqlite_file(url)
    if not (create or paths.holds_a_term(out) or not file or file.exists()):
        raise HalfMeasuresError(
            f"Nothing has been graded in {out}. Run `halfmeasures grade` first."
        )
    with ExitStack() as stack:
        if not dry_run:
            stack.enter_context(locking.exclusive(out, url, say))
        yield Session(
            stack.enter_context(record.opened(out, dry_run=dry_run)), course, say, dry_run
        )
