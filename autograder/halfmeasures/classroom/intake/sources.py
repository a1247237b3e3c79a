"""List the files in a folder or a zip. A zip is read in memory, and never unpacked to disk."""

import functools
import io
import os
import stat
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from halfmeasures.grading.reading import MAX_BYTES, Refused


@dataclass(frozen=True)
class ZipLimits:
    """For one zip alone. `directory` is the bytes of its list of entries, litter included."""

    entries: int
    unpacked: int
    directory: int


DOWNLOAD = ZipLimits(200_000, 100 * 2**30, 32 * 2**20)
STUDENTS_ZIP = ZipLimits(20_000, 2 * 2**30, 8 * 2**20)
MAX_LISTED = 600_000  # Files in all the zips of one download, of which each has an equal share.
MAX_INNER_ZIP = 200 * 2**20
MAX_NAME, MAX_PATH, MAX_FOLDERS = 500, 4096, 50
MAX_ZIP_DEPTH = 2  # An LMS download, and a student's own zip in it.

LITTER = {
    *("__MACOSX", "__pycache__", ".ipynb_checkpoints", ".git", ".DS_Store", "Thumbs.db"),
    *(".venv", "venv", "site-packages", "node_modules"),
}

_UTF8_FLAG, _ENCRYPTED_FLAG = 0x800, 0x1
_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, NotImplementedError)


class Damaged(Refused):
    """The fault is in the zip that the file is in."""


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
    archive: "Source | None" = field(default=None, compare=False)  # The zip that it is in.
    is_damaged: bool = False  # Whether its `problem` is that zip's.

    def read(self, limit: int = MAX_BYTES + 1) -> bytes:
        if self.problem:
            raise (Damaged if self.is_damaged else Refused)(self.problem)
        try:
            with self.opener() as stream:
                return stream.read(limit)
        except OSError as error:
            raise Refused(f"The file cannot be read: {error.strerror or error}.") from None
        except _DAMAGE as error:
            raise Damaged(f"Its zip is damaged: {error}.") from None


def printable(name: str) -> str:
    """A file name as text that any encoder takes, whatever bytes it was made of."""
    return os.fsencode(name).decode(errors="replace")


def is_litter(parts: Sequence[str]) -> bool:
    return any(part in LITTER or part.startswith("._") for part in parts)


def walk(
    root: Path, skip: Callable[[Path], bool], left_out: list[str] | None = None
) -> Iterator[Source]:
    """Every file at or under `root`, with zips opened, except in folders that `skip` names.

    `left_out` is told of each zip that has more files than its share.
    """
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
        yield from _opened(source, DOWNLOAD.entries, [] if left_out is None else left_out)


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")


def _is_zip(source: Source) -> bool:
    name = source.parts[-1].lower()
    return name.endswith(".zip") and not name.startswith("._") and not source.problem


def _opened(source: Source, share: int, left_out: list[str]) -> Iterator[Source]:
    """A zip's files, or else the file itself."""
    if not _is_zip(source):
        yield source
        return
    try:
        inside = _entries(source, share, left_out)
    except Refused as refusal:
        yield replace(source, problem=str(refusal), is_damaged=isinstance(refusal, Damaged))
        return
    shares = _shares([entry.parts for entry in inside if _is_zip(entry)])
    for entry in inside:
        yield from _opened(entry, shares.get(entry.parts, 0), left_out)


def _shares(zips: list[tuple[str, ...]]) -> dict[tuple[str, ...], int]:
    """Each folder divides its share evenly, so that nothing in one takes from another's."""
    shares: dict[tuple[str, ...], int] = {}
    waiting = [(zips, 0, MAX_LISTED)]
    while waiting:
        paths, depth, share = waiting.pop()
        branches = defaultdict(list)
        for path in paths:
            branches[path[: depth + 1]].append(path)
        for start, branch in branches.items():
            if deeper := [path for path in branch if path != start]:
                waiting.append((deeper, depth + 1, share // len(branches)))
            if len(deeper) < len(branch):
                shares[start] = share // len(branches) // len(branch)
    return shares


def _limits(source: Source) -> ZipLimits:
    return STUDENTS_ZIP if source.zips else DOWNLOAD


def _entries(source: Source, share: int, left_out: list[str]) -> list[Source]:
    if source.zips >= MAX_ZIP_DEPTH:
        raise Refused(f"It is a zip inside {MAX_ZIP_DEPTH} others, which is past the limit.")
    try:
        named = {info: _name(info) for info in _archive(source).infolist()}
    except (*_DAMAGE, OSError) as error:
        raise Refused(f"The zip is truncated or damaged: {error}.") from None
    infos = [i for i, n in named.items() if n.rpartition("/")[2] and not is_litter(n.split("/"))]
    limits = _limits(source)
    if not infos:
        raise Refused("The zip is empty.")
    if len(infos) > limits.entries:
        raise _too_many(limits.entries)
    if sum(min(info.file_size, MAX_INNER_ZIP) for info in infos) > limits.unpacked:
        raise Refused(f"The zip unpacks to more than the limit of {limits.unpacked >> 30} GB.")
    if len(infos) > share:
        if sum(".ipynb" in named[info].lower() for info in infos) > share or not share:
            raise _too_many(share)
        left_out.append(f"{source.path}/ ({len(infos) - share:,} of its files)")
        infos = sorted(infos, key=lambda info: _rank(named[info].lower()))[:share]
    return [_entry(source, info) for info in infos]


def _rank(name: str) -> tuple[bool, bool, int]:
    """Notebooks first, then modules, then the files nearest the top."""
    return ".ipynb" not in name, not name.endswith(".py"), name.count("/")


def _too_many(limit: int) -> Refused:
    return Refused(f"The zip has more than the limit of {limit:,} entries.")


@functools.lru_cache(maxsize=3)
def _archive(source: Source) -> zipfile.ZipFile:
    """An open zip. Its last records give its directory's size away before that is parsed."""
    if source.zips:
        content = source.read(MAX_INNER_ZIP + 1)
        if len(content) > MAX_INNER_ZIP:
            raise Refused(f"The zip is larger than the limit of {MAX_INNER_ZIP >> 20} MB.")
        stream: IO[bytes] = io.BytesIO(content)
    else:
        stream = source.opener()
    starts_with_entry = stream.read(4) == b"PK\x03\x04"
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - 2**16 - 98))
    before, _, record = stream.read().rpartition(b"PK\x05\x06")
    is_zip64 = before[-20:].startswith(b"PK\x06\x07")
    size = before[-36:-28] if is_zip64 else record[8:12] if before else b""
    if int.from_bytes(size, "little") > _limits(source).directory:
        raise _too_many(_limits(source).entries)
    archive = zipfile.ZipFile(stream)
    # A download that was cut just after a student's zip ends as that zip does, and opens as it.
    if starts_with_entry and all(info.header_offset for info in archive.infolist()):
        raise zipfile.BadZipFile("its list of files is missing")
    return archive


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
    if len(name) > MAX_PATH or len(parts) - len(archive.parts) > MAX_FOLDERS:
        parts, problem = (*archive.parts, parts[-1]), "Its path in the zip is too long."
    return Source(
        f"{archive.path}/{name}",
        parts,
        archive.given,
        lambda: _archive(archive).open(info),
        modified,
        archive.zips + 1,
        problem,
        archive,
        bool(info.flag_bits & _ENCRYPTED_FLAG),
    )
