"""Fill in Moodle's offline grading worksheet, in whatever language it is headed."""

import html
import re

from halfmeasures.classroom.exports.sheet import Export, label
from halfmeasures.classroom.intake.tables import Table, as_csv
from halfmeasures.classroom.intake.worksheets import participants
from halfmeasures.classroom.records.standings import EXCUSED, GRADED, MISSING, Standing, Term
from halfmeasures.errors import HalfMeasuresError

_NUMBER = re.compile(r"[0-9]+([.,][0-9]+)?([Ee]\+[0-9]{1,2})?")
_SIGNATURE = "Half Measures, "
_STALE = (
    "Moodle skips, in silence, any grade that has changed there since this worksheet was "
    "downloaded, as by an earlier upload. For a regrade, download a fresh worksheet, or tick the "
    "upload's option to allow updating records that were modified more recently."
)


def moodle(term: Term, table: Table, lesson: str) -> Export:
    """The worksheet's participants must be in the record."""
    grade, most, comments = _columns(table)
    export, placed = Export(notices=[_STALE]), set()
    for row, cells in zip(participants(table, ()), table.rows, strict=True):
        person = term.people.participant(lesson, row.number)
        if not person or (each := term.standing(person, lesson)).status == MISSING:
            continue
        placed.add(person)
        if each.grade is not None:
            share = each.grade / each.out_of if each.out_of else 0
            mark = f"{min(max(share, 0), 1) * float(cells[most].replace(',', '.')):.2f}"
            cells[grade] = mark.replace(".", ",") if "," in cells[most] else mark
        elif cells[grade]:
            export.notices.append(f"{label(each)} keeps the grade {cells[grade]} that Moodle had.")
        if each.status == EXCUSED:
            export.notices.append(f"{label(each)} is excused: exclude them in Moodle's gradebook.")
        if comments is not None:
            theirs = cells[comments].partition(_SIGNATURE)[0].removesuffix("<br>")
            cells[comments] = "<br>".join(filter(None, [theirs, _comment(each)]))
    export.left_out = [
        f"{label(each)} is not in the worksheet."
        for each in term.standings
        if each.status == GRADED and each.lesson == lesson and each.person not in placed
    ]
    export.content = as_csv([table.header, *table.rows])
    return export


def _columns(table: Table) -> tuple[int, int, int | None]:
    """The grade's, its maximum's and the comments'. In another language, their order tells."""
    grade, most = table.column("grade"), table.column("maximum grade")
    if grade is None or most is None:
        values = [{row[n] for row in table.rows} for n in range(len(table.header))]
        constant = [n for n, v in enumerate(values) if len(v) == 1 and _NUMBER.fullmatch(min(v))]
        if not constant:
            raise HalfMeasuresError(
                f"{table.path} has no column with the maximum grade. The assignment must be "
                "graded in points, and not on a scale."
            )
        grade, most = constant[-1] - 1, constant[-1]
    for line, row in zip(table.lines, table.rows, strict=True):
        if not _NUMBER.fullmatch(row[most]) or not _NUMBER.fullmatch(row[grade] or "0"):
            raise HalfMeasuresError(
                f"{table.path}, line {line}: {table.header[grade]} is {row[grade]!r} and "
                f"{table.header[most]} is {row[most]!r}, where numbers were expected."
            )
    comments = table.column("feedback comments")
    dates = [n for n, heading in enumerate(table.header) if re.search(r"[(（]", heading)]
    if comments is None and dates and any(table.header[dates[-1] + 1 :]) and dates[-1] > most:
        comments = dates[-1] + 1  # After "Last modified (grade)".
    return grade, most, comments


def _comment(standing: Standing) -> str:
    """Moodle shows a comment as HTML."""
    if standing.grade is None:
        why = "excused." if standing.ruling else f"not graded: {standing.refusal}"
        return html.escape(_SIGNATURE + why)
    lines = [_SIGNATURE + standing.lesson]
    checks = {exercise["id"]: exercise for exercise in standing.exercises}
    for name, score in standing.scores.items():
        check = checks.get(name)
        lines.append(f"{name}: {score:g}" + (f"/{check['max_score']:g}" if check else ""))
        if check and check["turn"]:
            lines += [*check["message"].splitlines(), *filter(None, [check.get("saved_pass")])]
        if name in standing.comments:
            lines += f"Your instructor: {standing.comments[name]}".splitlines()
    if standing.ruling:
        lines.append("Your instructor set this grade.")
    if standing.penalty:
        cost = f"{standing.penalty:g} of {standing.out_of:g}"
        lines.append(f"Days late: {standing.days_late}, at a cost of {cost}.")
    return "<br>".join(map(html.escape, lines))
