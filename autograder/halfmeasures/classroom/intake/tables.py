"""Read a table as spreadsheets really save it, and write one in which text stays text."""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from halfmeasures.errors import HalfMeasuresError

MAX_BYTES = 50 * 2**20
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


def read_text(path: Path) -> str:
    """A text file in UTF-8, UTF-16 or Windows' Western encoding, with any line ends."""
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise HalfMeasuresError(f"{path} cannot be read: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise HalfMeasuresError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB.")
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise HalfMeasuresError(f"{path} is a workbook or a zip, not text. Save it as CSV UTF-8.")
    encoding = "utf-8"
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in content[:2]:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8":
            raise HalfMeasuresError(f"{path} is truncated, or is not text.") from None
        text = content.decode("cp1252", errors="replace")
    text = re.sub(r"\r*\n|\r", "\n", text).lstrip("\ufeff").rstrip("\0\x1a")
    return re.sub(r"(?m)^```\w*$", "", text)  # Pasted from a page, with its code fence.


def read_table(path: Path, is_header: Callable[[list[str], list[str]], bool], wanted: str) -> Table:
    """`is_header` is given a row and the next. `wanted` says what it looks for, for the error."""
    text = read_text(path)
    readings, fault = [], f"{path} {wanted}"
    for delimiter in _DELIMITERS:
        try:
            rows = _rows(text, delimiter)
        except csv.Error as error:
            if delimiter in text.partition("\n")[0]:
                fault = f"{path} is not valid CSV: {error}. Look for a stray quotation mark."
            continue
        for index, (_, row) in enumerate(rows[:_LINES_ABOVE_HEADER]):
            if is_header(row, rows[index + 1][1] if index + 1 < len(rows) else []):
                readings.append(rows[index:])
                break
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


def _rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    text = re.sub(r'" +(?=[,;\t|\n]|$)', '"', text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = [(reader.line_num, [_clean(cell) for cell in row]) for row in reader]
    return [(line, row) for line, row in rows if any(row)]


def _clean(cell: str) -> str:
    cell = _UNSEEN.sub("", unicodedata.normalize("NFC", cell)).strip()
    kept_as_text = re.fullmatch(r'="([^"]*)"', cell)  # How some exports protect leading zeros.
    return kept_as_text[1] if kept_as_text else cell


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
