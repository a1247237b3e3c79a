"""Read a table as spreadsheets really save it, and write one in which text stays text."""

import csv
import io
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import charset_normalizer

from halfmeasures.errors import HalfMeasuresError

MAX_BYTES = 50 * 2**20
# Without this list, Windows-1252 is taken for a neighbouring code page, and ñ becomes ń.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_ZIP, _OLD_WORKBOOK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 20
_UNSEEN = re.compile(r"\x1b\[[0-9;]*m|[\0\u200b\ufeff]")


@dataclass(frozen=True)
class Table:
    """Every row is as wide as the header. `lines` has each row's line in the file."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]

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


def fold(text: str) -> str:
    """Text without its case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


Rows = list[tuple[int, list[str]]]  # Each row that is not empty, after its line's number.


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
    return _as_text(path, _read_bytes(path))


def _as_text(path: Path, content: bytes) -> str:
    # A threshold of 1 accepts any text: a roster's ids and addresses do not read like prose.
    found = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1).best()
    if found is None:
        raise HalfMeasuresError(f"{path} is truncated, or is not text.")
    text = re.sub(r"\r\r?\n|\r", "\n", str(found)).lstrip("\ufeff").rstrip("\0\x1a")
    return re.sub(r"(?m)^```\w*$", "", text)  # Pasted from a page, with its code fence.


def read_table(path: Path, is_header: Callable[[list[str], list[str]], bool], wanted: str) -> Table:
    """A CSV file or an .xlsx workbook.

    `is_header` is given a row and the next. `wanted` says what it looks for, for the error.
    """
    content, fault = _read_bytes(path), f"{path} {wanted}"
    if content.startswith(_OLD_WORKBOOK):
        raise HalfMeasuresError(f"{path} is an old or locked workbook. Save it as CSV or .xlsx.")
    if is_workbook := content.startswith(_ZIP):
        candidates = _sheets(path, content)
    else:
        text, candidates = _as_text(path, content), []
        for delimiter in _DELIMITERS:
            try:
                candidates.append(_rows(text, delimiter))
            except csv.Error as error:
                if delimiter in text.partition("\n")[0]:
                    fault = f"{path} is not valid CSV: {error}. Look for a stray quotation mark."
    readings = []
    for rows in candidates:
        for index, (_, row) in enumerate(rows[:_LINES_ABOVE_HEADER]):
            if is_header(row, rows[index + 1][1] if index + 1 < len(rows) else []):
                readings.append(rows[index:])
                break
    if is_workbook and len(readings) > 1:
        raise HalfMeasuresError(
            f"{path} has {len(readings)} sheets that list students. Put them all on one."
        )
    if not readings:
        raise HalfMeasuresError(fault)
    (_, header), *body = max(readings, key=lambda rows: len(rows[0][1]))
    body = [(line, row) for line, row in body if row != header]
    for line, row in body:
        if any(row[len(header) :]):
            raise HalfMeasuresError(
                f"{path}, line {line}, has more cells than the header. "
                "A name with a comma in it needs quotation marks."
            )
    padded = [(row + [""] * len(header))[: len(header)] for _, row in body]
    return Table(path, header, padded, [line for line, _ in body])


def _sheets(path: Path, content: bytes) -> list[Rows]:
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
    return [[(line, row) for line, row in enumerate(rows, 1) if any(row)] for rows in every]


def _shown(cell: Any) -> str:
    """An id such as 007 may be stored as 7, with a format that shows the zeros."""
    if isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else _clean(str(cell.value))


def _rows(text: str, delimiter: str) -> Rows:
    text = re.sub(r'" +(?=[,;\t|\n]|$)', '"', text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = [(reader.line_num, [_clean(cell) for cell in row]) for row in reader]
    return [(line, row) for line, row in rows if any(row)]


def _clean(cell: str) -> str:
    cell = _UNSEEN.sub("", unicodedata.normalize("NFC", cell)).strip()
    kept_as_text = re.fullmatch(r'="([^"]*)"', cell)  # How some exports protect leading zeros.
    return kept_as_text[1] if kept_as_text else cell


def as_id(cell: str) -> str:
    """An id, also where it was saved as a float, as pandas does in a column with an empty cell."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", cell)


def as_csv(rows: Iterable[Sequence[str | float | None]]) -> bytes:
    """UTF-8, with a BOM where Excel needs one. Text that would be a formula gets an apostrophe."""
    stream = io.StringIO()
    csv.writer(stream).writerows([_cell(value) for value in row] for row in rows)
    text = stream.getvalue()
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def _cell(value: str | float | None) -> str:
    if not isinstance(value, str):
        return "" if value is None else f"{round(value, 2):.10g}"
    return f"'{value}" if re.match(r"\s*[=+@-].", value, re.S) else value
