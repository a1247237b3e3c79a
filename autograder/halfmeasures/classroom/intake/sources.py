"""List the files in a folder or a zip. A zip is read in memory, and never unpacked to disk."""

import functools
import io
import os
import stat
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from halfmeasures.grading.reading import MAX_BYTES, Refused

MAX_ENTRIES = 20_000
MAX_UNPACKED = 8 * 2**30
MAX_INNER_ZIP = 200 * 2**20
MAX_NAME, MAX_PATH = 500, 4096
MAX_ZIP_DEPTH = 2  # An LMS download, and a student's own zip in it.

_MAX_DIRECTORY = MAX_ENTRIES * 1000
_UTF8_FLAG, _ENCRYPTED_FLAG = 0x800, 0x1
_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, NotImplementedError)


@dataclass(frozen=True)
class Source:
    """One file. `parts` run from the top of the disk, and `given` of them were the user's path."""

    path: str
    parts: tuple[str, ...]
    given: int
    opener: Callable[[], IO[bytes]]
    modified: float = 0
    zips: int = 0  # How many zips it is inside.
    problem: str | None = None

    def read(self, limit: int = MAX_BYTES + 1) -> bytes:
        if self.problem:
            raise Refused(self.problem)
        try:
            with self.opener() as stream:
                return stream.read(limit)
        except OSError as error:
            raise Refused(f"The file cannot be read: {error.strerror or error}.") from None
        except _DAMAGE as error:
            raise Refused(f"Its zip is damaged: {error}.") from None


def printable(name: str) -> str:
    """A file name as text that any encoder takes, whatever bytes it was made of."""
    return os.fsencode(name).decode(errors="replace")


def walk(root: Path, skip: Callable[[Path], bool]) -> Iterator[Source]:
    """Every file at or under `root`, with zips opened, except in folders that `skip` names."""
    given = len(Path(os.path.abspath(root)).parts)  # noqa: PTH100 (a link keeps its own name)
    waiting = [root]
    while waiting:
        path, problem = waiting.pop(), None
        try:
            modified = path.lstat().st_mtime
            if path != root and path.is_symlink():
                if not Path(os.path.realpath(path)).is_relative_to(root.resolve()):
                    problem = "It is a link to something outside the folder, and is not followed."
                elif path.is_dir():
                    continue  # Its files are met under their own names.
            if path.is_dir() and not problem:
                if path == root or not skip(path):
                    waiting += sorted(path.iterdir(), reverse=True)
                continue
            if not problem and not path.is_file():
                problem = "It is not an ordinary file."
        except OSError as error:
            modified, problem = 0, f"It cannot be read: {error.strerror}."
        parts = tuple(map(printable, Path(os.path.abspath(path)).parts))  # noqa: PTH100
        opener = functools.partial(_open, path)
        source = Source(printable(str(path)), parts, given, opener, modified, 0, problem)
        yield from _opened(source, [MAX_ENTRIES, MAX_UNPACKED])


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")


def _opened(source: Source, room: list[int]) -> Iterator[Source]:
    """A zip's files, or else the file itself. `room` is the entries and bytes still allowed."""
    name = source.parts[-1].lower()
    if source.problem or not name.endswith(".zip") or name.startswith("._"):
        yield source
        return
    try:
        inside = _entries(source, room)
    except Refused as refusal:
        yield replace(source, problem=str(refusal))
        return
    if not inside:
        yield replace(source, problem="The zip is empty.")
    for entry in inside:
        yield from _opened(entry, room)


def _entries(source: Source, room: list[int]) -> list[Source]:
    if source.zips >= MAX_ZIP_DEPTH:
        raise Refused(f"It is a zip inside {MAX_ZIP_DEPTH} others, which is past the limit.")
    try:
        infos = _archive(source).infolist()
    except (*_DAMAGE, OSError) as error:
        raise Refused(f"The zip is truncated or damaged: {error}.") from None
    size = sum(info.file_size for info in infos)
    if len(infos) > room[0]:
        raise _too_many()
    if size > room[1]:
        raise Refused(f"The zip unpacks to more than the limit of {MAX_UNPACKED >> 30} GB.")
    room[:] = room[0] - len(infos), room[1] - size
    return [_entry(source, info) for info in infos if _name(info).rpartition("/")[2]]


def _too_many() -> Refused:
    return Refused(f"The zip has more than the limit of {MAX_ENTRIES:,} entries.")


@functools.lru_cache(maxsize=3)
def _archive(source: Source) -> zipfile.ZipFile:
    """An open zip. Its last record gives its size away before the directory is parsed."""
    if source.zips:
        content = source.read(MAX_INNER_ZIP + 1)
        if len(content) > MAX_INNER_ZIP:
            raise Refused(f"The zip is larger than the limit of {MAX_INNER_ZIP >> 20} MB.")
        stream: IO[bytes] = io.BytesIO(content)
    else:
        stream = source.opener()
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - 2**16 - 22))
    _, found, record = stream.read().rpartition(b"PK\x05\x06")
    if found and len(record) >= 12:
        count, directory = struct.unpack_from("<HI", record, 6)
        # All bits set means that the true value is in a zip64 record.
        if MAX_ENTRIES < count < 0xFFFF or _MAX_DIRECTORY < directory < 0xFFFFFFFF:
            raise _too_many()
    return zipfile.ZipFile(stream)


def _name(info: zipfile.ZipInfo) -> str:
    name = info.filename
    if not info.flag_bits & _UTF8_FLAG:  # Many tools write UTF-8 without saying so.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _entry(archive: Source, info: zipfile.ZipInfo) -> Source:
    problem, modified = None, 0.0
    if info.flag_bits & _ENCRYPTED_FLAG:
        problem = "Its zip needs a password."
    elif info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        problem = "Its zip uses an unusual compression. Zip it again with the default, deflate."
    elif stat.S_ISLNK(info.external_attr >> 16):
        problem = "It is a link, and is not followed."
    with suppress(ValueError):
        modified = datetime(*info.date_time, tzinfo=UTC).timestamp()
    name = _name(info)
    parts = (*archive.parts, *(part[-MAX_NAME:] for part in name.split("/") if part.strip(".")))
    if len(name) > MAX_PATH:
        parts, problem = (*archive.parts, parts[-1]), "Its name is longer than any disk allows."
    return Source(
        f"{archive.path}/{name}",
        parts,
        archive.given,
        lambda: _archive(archive).open(info),
        modified,
        archive.zips + 1,
        problem,
    )
