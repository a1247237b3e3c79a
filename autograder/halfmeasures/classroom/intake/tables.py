"""Read a table as spreadsheets really save it, and write one in which text stays text."""

import csv
import io
import json
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from halfmeasures.errors import HalfMeasuresError

MAX_BYTES = 50 * 2**20
# Nothing in a file tells Windows-1252 from its neighbours: its ø is ř in Windows-1250. So it is
# read only where they agree, and for ñ before a vowel, where the Polish ń never stands.
_IN_DOUBT = re.compile(r"(?i)(?![áâäçéëíîóôöšúüß€‘’“”„–—…«»°§\xa0]|ñ[aeiouáéíóú])[^\0-\x7f]")
_ZIP, _OLD_WORKBOOK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 20
_UNSEEN = re.compile(r"\x1b\[[0-9;]*m|[\0\u200b\ufeff]")


@dataclass(frozen=True)
class Table:
    """Every row is as wide as the header. `lines` has each row's line in the file.

    `header` and `rows` are cleaned, to be read. The raw ones are as they came, to be given back.
    """

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    raw_header: list[str]
    raw_rows: list[list[str]]
    delimiter: str = ","

    def column(self, *names: str) -> int | None:
        """The column with the first of these headings that the table has."""
        headings = [fold(heading) for heading in self.header]
        for name in map(fold, names):
            if headings.count(name) > 1:
                twice = self.header[headings.index(name)]
                raise HalfMeasuresError(f"{self.path} has two columns headed {twice!r}.")
            if name in headings:
                return headings.index(name)
        return None

    def only(self, rows: Sequence[int]) -> "Table":
        """The table with just these rows."""
        return replace(
            self,
            rows=[self.rows[n] for n in rows],
            lines=[self.lines[n] for n in rows],
            raw_rows=[self.raw_rows[n] for n in rows],
        )

    def filled(
        self,
        cells: Mapping[tuple[int, int], str | float | None],
        columns: Sequence[int] | None = None,
    ) -> bytes:
        """The file again, with `cells` put in by row and column, and every other cell as it came.

        `columns` are those to keep, if not all.
        """
        rows = [list(row) for row in self.raw_rows]
        for (row, column), value in cells.items():
            had = rows[row][column]
            is_added_to = isinstance(value, str) and len(had) > 1 and value.startswith(had[:2])
            rows[row][column] = str(value) if is_added_to else _cell(value)
        kept = range(len(self.header)) if columns is None else columns
        return _written(
            ([row[n] for n in kept] for row in [self.raw_header, *rows]), self.delimiter
        )


def fold(text: str) -> str:
    """Text without its case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


class _Row(NamedTuple):
    line: int
    cells: list[str]
    raw: list[str]


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise HalfMeasuresError(f"{path} cannot be read: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise HalfMeasuresError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB.")
    return content


def read_text(path: Path) -> str:
    """A text file in UTF-8, UTF-16 or Windows' Western encoding, with any line ends."""
    text = re.sub(r"\r\n?", "\n", _as_text(path, _read_bytes(path), has_names=False))
    return re.sub(r"(?m)^```\w*$", "", text)  # Pasted from a page, with its code fence.


def _as_text(path: Path, content: bytes, *, has_names: bool = True) -> str:
    """Where it `has_names` of students, a letter that could be misread is refused."""
    try:
        text = content.decode(json.detect_encoding(content))  # Any of Unicode's encodings.
    except UnicodeDecodeError:
        text = _as_western(path, content, has_names)
    return text.replace("\r\r\n", "\r\n").lstrip("\ufeff").rstrip("\0\x1a")


def _as_western(path: Path, content: bytes, has_names: bool) -> str:
    text = content.decode("cp1252", errors="replace")
    if "\ufffd" in text or json.detect_encoding(content) != "utf-8":
        raise HalfMeasuresError(
            f"{path} is truncated, or its encoding is not UTF-8, UTF-16 or Windows-1252. "
            "Save it as UTF-8."
        )
    if has_names and (doubt := _IN_DOUBT.search(text)):
        other = content[doubt.start() : doubt.end()].decode("cp1250", errors="replace")
        raise HalfMeasuresError(
            f"{path} is not UTF-8, and its encoding cannot be told: line "
            f"{len(text[: doubt.end()].splitlines())} has {doubt[0]} if it is Windows-1252, and "
            f"{other} if it is Windows-1250. Save it as UTF-8 (in a spreadsheet, CSV UTF-8)."
        )
    return text


def read_table(path: Path, is_header: Callable[[list[str], list[str]], bool], wanted: str) -> Table:
    """A CSV file or an .xlsx workbook.

    `is_header` is given a row and the next. `wanted` says what it looks for, for the error.
    """
    content, fault = _read_bytes(path), f"{path} {wanted}"
    if content.startswith(_OLD_WORKBOOK):
        raise HalfMeasuresError(f"{path} is an old or locked workbook. Save it as CSV or .xlsx.")
    if is_workbook := content.startswith(_ZIP):
        candidates = [(",", rows) for rows in _sheets(path, content)]
    else:
        text, candidates = _as_text(path, content), []
        for delimiter in _DELIMITERS:
            try:
                candidates.append((delimiter, _rows(text, delimiter)))
            except csv.Error as error:
                if delimiter in text.partition("\n")[0]:
                    fault = f"{path} is not valid CSV: {error}. Look for a stray quotation mark."
    readings = []
    for delimiter, rows in candidates:
        for index, row in enumerate(rows[:_LINES_ABOVE_HEADER]):
            if is_header(row.cells, rows[index + 1].cells if index + 1 < len(rows) else []):
                readings.append((delimiter, rows[index:]))
                break
    if is_workbook and len(readings) > 1:
        raise HalfMeasuresError(
            f"{path} has {len(readings)} sheets that list students. Put them all on one."
        )
    if not readings:
        raise HalfMeasuresError(fault)
    delimiter, (header, *body) = max(readings, key=lambda reading: len(reading[1][0].cells))
    body, width = [row for row in body if row.cells != header.cells], len(header.cells)
    for row in body:
        if any(row.cells[width:]):
            raise HalfMeasuresError(
                f"{path}, line {row.line}, has more cells than the header. "
                "A name with a comma in it needs quotation marks."
            )
    cells = [(row.cells + [""] * width)[:width] for row in body]
    raw = [(row.raw + [""] * width)[:width] for row in body]
    return Table(path, header.cells, cells, [row.line for row in body], header.raw, raw, delimiter)


def _sheets(path: Path, content: bytes) -> list[list[_Row]]:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
    except Exception:  # openpyxl raises whatever its zip and XML parsers do.
        raise HalfMeasuresError(
            f"{path} is a zip, but no .xlsx workbook that can be read. Save it as CSV UTF-8."
        ) from None
    visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
    every = [[[_shown(cell) for cell in row] for row in sheet.iter_rows()] for sheet in visible]
    return [_not_empty(enumerate(rows, 1)) for rows in every]


def _shown(cell: Any) -> str:
    """An id such as 007 may be stored as 7, with a format that shows the zeros."""
    if isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else str(cell.value)


def _rows(text: str, delimiter: str) -> list[_Row]:
    def parsed(text: str, **options: Any) -> list[tuple[int, list[str]]]:
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=delimiter, strict=True, **options)
        return [(reader.line_num, row) for row in reader]

    with suppress(csv.Error):
        rows = parsed(text)
        if not any(re.match(' +"', cell) for _, row in rows for cell in row):
            return _not_empty(rows)
    # Typed by hand, with spaces outside the quotation marks.
    return _not_empty(parsed(re.sub(r'" +(?=[,;\t|\r\n]|$)', '"', text), skipinitialspace=True))


def _not_empty(rows: Iterable[tuple[int, list[str]]]) -> list[_Row]:
    """A code fence is left out too: the table may have been pasted from a page."""
    every = (_Row(line, list(map(_clean, raw)), raw) for line, raw in rows)
    return [row for row in every if not re.fullmatch(r"(```\w*)?", "".join(row.cells))]


def _clean(cell: str) -> str:
    cell = _UNSEEN.sub("", unicodedata.normalize("NFC", cell)).replace("\r\n", "\n").strip()
    kept_as_text = re.fullmatch(r'="([^"]*)"', cell)  # How some exports protect leading zeros.
    return kept_as_text[1] if kept_as_text else cell


def as_id(cell: str) -> str:
    """An id, also where it was saved as a float, as pandas does in a column with an empty cell."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", cell)


def as_csv(rows: Iterable[Sequence[str | float | None]]) -> bytes:
    """UTF-8, with a BOM where Excel needs one. Text that would be a formula gets an apostrophe."""
    return _written(([_cell(value) for value in row] for row in rows), ",")


def _written(rows: Iterable[Sequence[str]], delimiter: str) -> bytes:
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter).writerows(rows)
    text = stream.getvalue()
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def _cell(value: str | float | None) -> str:
    if not isinstance(value, str):
        return "" if value is None else f"{round(value, 2):.10g}"
    return f"'{value}" if re.match(r"\s*[=+@-].", value, re.S) else value
