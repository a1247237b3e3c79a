"""Put the record's grades into an LMS's gradebook, under the rules that hold for every LMS.

An LMS's module reads its own file into rows and columns. Only a cell of ours is ever changed.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from halfmeasures.classroom.exports import numbers
from halfmeasures.classroom.exports.sent import Sent
from halfmeasures.classroom.exports.sheet import Export, Request, label, verbatim_csv, waiting
from halfmeasures.classroom.records.people import Person
from halfmeasures.classroom.records.standings import EXCUSED, GRADED, GradeStanding

_NO_GRADE = ("", "-", "n/a", "needs grading", "in progress")


@dataclass(frozen=True)
class Lms:
    """`excused` is its word for an excused lesson, if its upload has one.

    `above` says what it does with a grade above the maximum. One that is `bounded` takes none.
    An upload `clears` a grade if an empty cell is known to remove it, and `replaces_all` if it
    removes every grade that it does not carry.
    """

    name: str
    above: str
    excused: str | None = None
    clears: bool = False
    replaces_all: bool = False
    bounded: bool = False


@dataclass(eq=False)
class LmsRow:
    """One student in the LMS. `keys` are references for its ids, and the record keeps the first.

    `people` are those whom the ids name. `cells` are written, and `read` are the worksheet's,
    cleaned. `filled` has the columns that we have written to.
    """

    keys: list[str]
    name: str
    people: list[Person]
    cells: list[str]
    read: list[str] | None = None
    filled: set[int] = field(default_factory=set)
    is_ambiguous: bool = False

    @property
    def person(self) -> Person | None:
        return self.people[0] if self.people and not self.is_ambiguous else None

    def put(self, column: int, text: str) -> None:
        self.cells[column] = text
        self.filled.add(column)


@dataclass(frozen=True)
class Column:
    lesson: str
    index: int
    points: float
    write: Callable[[float], str] = numbers.written


@dataclass
class Gradebook:
    """`kept` are the other columns that go back, and `top` the rows above the students'.

    `no_row` says why a student is not among the `rows`.
    """

    lms: Lms
    header: list[str]
    rows: list[LmsRow]
    columns: list[Column]
    kept: Sequence[int] = ()
    top: list[list[str]] = field(default_factory=list)
    no_row: str = "is not in the worksheet."


def fill(request: Request, book: Gradebook, export: Export) -> None:
    """Write our grades in the rows, and tell `export` all that the instructor must know."""
    standings: dict[str, list[GradeStanding]] = defaultdict(list)
    for each in (every := request.standings()):
        standings[each.lesson].append(each)
    export.left_out += waiting(every)
    doubts = mark_ambiguous(book.rows)
    placed = {row.person for row in book.rows}
    for each in every:
        if _is_due(book.lms, each) and each.person not in placed:
            export.left_out.append(f"{label(each)} {doubts.get(each.person, book.no_row)}")
        if each.status == EXCUSED and not book.lms.excused:
            export.notices.append(
                f"{label(each)} is excused: exclude them in {book.lms.name}'s gradebook."
            )
    columns = {column.lesson: column for column in book.columns}
    for lesson in request.known_lessons():
        if lesson in columns and not columns[lesson].points:
            export.left_out.append(
                f"{lesson} is worth 0 points, so every grade would be 0. Give it points in the "
                f"course file, or in {book.lms.name} with a --worksheet that shows them."
            )
            continue
        filler = _Filler(request, book.lms, lesson, export)
        if lesson in columns:
            filler.fill(book.rows, columns[lesson])
        unplaced = {each.person for each in standings[lesson] if _is_due(book.lms, each)} - placed
        filler.finish(unplaced)


def upload(request: Request, book: Gradebook, export: Export) -> Export:
    """Fill the gradebook in, and write the rows that have something of ours."""
    fill(request, book, export)
    rows = [row for row in book.rows if row.filled]
    used = [c for c in book.columns if any(c.index in row.filled for row in rows)] or book.columns

    def written(columns: Iterable[Column], rows: Iterable[LmsRow]) -> bytes:
        kept = sorted({*book.kept, *(column.index for column in columns)})
        every = [book.header, *book.top, *(row.cells for row in rows)]
        header, *body = ([cells[n] for n in kept] for cells in every)
        return verbatim_csv(header, body)

    # With a worksheet, a cell that we have no grade for repeats the LMS's own.
    wanted = set() if request.worksheet else {column.index for column in used}
    export.content = written(used, (row for row in rows if wanted <= row.filled))
    partial = [row for row in rows if not wanted <= row.filled]
    for column in used:
        if rest := [row for row in partial if column.index in row.filled]:
            export.more[column.lesson] = written([column], rest)
    if partial:
        export.left_out.append(
            f"{len(partial)} students with no grade in some lesson, since an empty cell "
            f"{'would' if book.lms.clears else 'might'} clear a grade in {book.lms.name}. "
            "Upload the further files too, or give --worksheet."
        )
    return export


def _is_due(lms: Lms, standing: GradeStanding) -> bool:
    return standing.status == GRADED or (standing.status == EXCUSED and bool(lms.excused))


def mark_ambiguous(rows: Sequence[LmsRow]) -> dict[Person, str]:
    """Why each student cannot be placed whose row names two, or whom two rows name."""
    doubts: dict[Person, str] = {}
    keys: dict[Person, dict[str, str]] = defaultdict(dict)
    for row in rows:
        if len(row.people) > 1:
            both = " and ".join(person.id for person in row.people)
            doubts |= dict.fromkeys(row.people, f"is ambiguous: the row of {row.name} fits {both}.")
        elif row.people:
            keys[row.people[0]][row.keys[0]] = row.name
    for person, names in keys.items():
        if len(names) > 1:
            doubts[person] = f"is ambiguous: the rows of {' and '.join(names.values())} fit them."
    for row in rows:
        row.is_ambiguous = any(person in doubts for person in row.people)
    return doubts


class _Filler:
    """One lesson's column."""

    def __init__(self, request: Request, lms: Lms, lesson: str, export: Export) -> None:
        self.term, self.lms, self.lesson, self.export = request.term, lms, lesson, export
        self.sent = Sent(self.term, lms.name.casefold(), lesson)
        self.downloaded = _saved_at(request.worksheet) if request.worksheet else None
        self.seen: set[str] = set()
        self.foreign: list[str] = []

    def fill(self, rows: Sequence[LmsRow], column: Column) -> None:
        for row in rows:
            self.seen.update(row.keys)
            standing = self.term.standing(row.person, self.lesson) if row.person else None
            held = None if row.read is None else row.read[column.index]
            held = "" if held and held.casefold() in _NO_GRADE else held
            if standing and (grade := self._grade(standing, column)):
                if held and not numbers.same(held, grade):
                    self.export.notices.append(
                        f"{label(standing)} has {held} in {self.lms.name}, which this replaces."
                    )
                row.put(column.index, grade)
                self.sent.add(row.keys, grade)
            else:
                self._withdraw(row, column, held)

    def finish(self, unplaced: set[Person]) -> None:
        """`unplaced` are the students who have a grade, and were named as having no row."""
        for key, grade in self.sent.standing().items():
            people = self.term.people.resolve(key)
            if key not in self.seen and not unplaced.intersection(people):
                own = key.rpartition(":")[2]
                who = f"{people[0].id}, as {own}" if people and people[0].id != own else own
                # A worksheet that lacks the row may be of a class that the student has left.
                self._still_there(who, grade, "if you uploaded it", is_sure=not self.downloaded)
        if self.foreign:
            self.export.notices.append(
                f"{self.lms.name} keeps these grades of {self.lesson}, for students who have none "
                f"here: {'; '.join(self.foreign)}."
            )
        self.export.uploads += self.sent.new_entries()

    def _grade(self, standing: GradeStanding, column: Column) -> str | None:
        if standing.grade is None:
            return self.lms.excused if standing.status == EXCUSED else None
        ruling = standing.ruling
        if ruling and ruling.grade and not (ruling.out_of or standing.out_of):
            self.export.left_out.append(
                f"{label(standing)} was set to {ruling.grade:g} of 0 points, which cannot be "
                f"scaled to {column.points:g}. Give the lesson points, and set the grade again."
            )
            return None
        share = standing.grade / standing.out_of if standing.out_of else standing.share or 0
        grade = round(share * column.points, 2)
        if share > 1 or (share < 0 and self.lms.bounded):
            side = "above the maximum" if share > 1 else "below the minimum"
            self.export.notices.append(
                f"{label(standing)} has {grade:g} of {column.points:g}, {side}. {self.lms.above}"
            )
        return column.write(min(max(grade, 0), column.points) if self.lms.bounded else grade)

    def _withdraw(self, row: LmsRow, column: Column, held: str | None) -> None:
        """There is no grade for this row. `held` is the worksheet's, or None with no worksheet."""
        who, ours = row.person.id if row.person else row.name, self.sent.grades(row.keys)
        can_clear = self.lms.clears and not row.is_ambiguous
        if held and any(numbers.same(held, grade) for grade in ours):
            if can_clear:
                row.put(column.index, "")
                self._say_cleared(who, held)
            else:
                self._still_there(who, held, "as the worksheet shows")
            return
        if held:
            self.foreign.append(f"{who}, {held}")
        elif held is not None and can_clear and self.sent.was_ever_sent(row.keys):
            row.put(column.index, "")  # The worksheet may be from before our upload.
        if ours and self.downloaded and self.sent.is_before(row.keys, self.downloaded):
            self.sent.add(row.keys, "")
            self.export.notices.append(
                f"{who} ({self.lesson}): our {ours[-1]} no longer stands, and the worksheet shows "
                f"that {self.lms.name} does not have it."
            )
        elif ours and column.index in row.filled:
            self._say_cleared(who, ours[-1])
        elif ours:
            self._still_there(who, ours[-1], "if you uploaded it")

    def _say_cleared(self, who: str, grade: str) -> None:
        self.export.notices.append(
            f"{who} ({self.lesson}) has no grade any more, so this clears our {grade} "
            f"in {self.lms.name}."
        )

    def _still_there(self, who: str, grade: str, how: str, is_sure: bool = True) -> None:
        if self.lms.replaces_all:
            self._say_cleared(who, grade)
            return
        (self.export.left_out if is_sure else self.export.notices).append(
            f"{who} ({self.lesson}): our {grade} no longer stands, but {self.lms.name} still has "
            f"it, {how}. Remove it there. A fresh --worksheet will show that it is gone."
        )


def _saved_at(path: Path) -> datetime:
    return datetime.fromtimestamp(path.stat().st_mtime, UTC)
