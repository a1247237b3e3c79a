"""Files sorted by sender, and what a reader of one LMS's downloads must provide."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from halfmeasures.classroom.intake.naming import Sender
from halfmeasures.classroom.intake.sources import Source
from halfmeasures.classroom.intake.times import Stamp

Parts = tuple[str, ...]


@dataclass(frozen=True)
class Notebook:
    """A file that is meant as a notebook. With a `problem`, its `lesson` is at most a guess.

    One that `is_unrelated` can be read, but is no lesson.
    """

    lesson: str | None
    sha256: str
    problem: str | None = None
    is_starter: bool = False
    is_unrelated: bool = False


@dataclass(frozen=True)
class Placed:
    """A file with its sender. `name` is its path among that sender's own files.

    `attempt` is larger for their later uploads. `exchange` has the texts that nbgrader needs back.
    `problem` is why the file stands for an attempt that has nothing to grade.
    """

    source: Source
    sender: Sender
    name: Parts
    stamp: Stamp | None = None
    attempt: str = ""
    notes: tuple[str, ...] = ()
    exchange: tuple[tuple[str, str], ...] = ()
    problem: str | None = None


@dataclass
class Group:
    """Files that share a layout, in the folder or zip `root`.

    `lesson` is the one that the layout itself names. With `renames_copies`, a file that was sent
    again has a number added to its name.
    """

    description: str
    root: Parts
    files: list[Placed] = field(default_factory=list)
    is_one_assignment: bool = False
    lesson: str | None = None
    renames_copies: bool = False


@dataclass(frozen=True)
class Folder:
    """A folder or a zip. `entries` has the files at or under each name in it."""

    root: Parts
    entries: Mapping[str, list[Source]]

    @classmethod
    def of(cls, root: Parts, files: Iterable[Source]) -> "Folder":
        entries = defaultdict(list)
        for source in files:
            if len(source.parts) > len(root):
                entries[source.parts[len(root)]].append(source)
        return cls(root, dict(entries))

    def inside(self, name: str) -> "Folder":
        return Folder.of((*self.root, name), self.entries[name])

    def given(self) -> list[str]:
        """Its entries, but for folders that only lie on the way to a path that the user gave."""
        depth = len(self.root) + 1
        return [name for name, files in self.entries.items() if files[0].given <= depth]

    def file(self, name: str) -> Source | None:
        files = self.entries.get(name, [])
        return next((each for each in files if len(each.parts) == len(self.root) + 1), None)

    def place(self, name: str, entry: "ParsedName") -> list[Placed]:
        """All that lies under an entry is its sender's, whatever it is called."""
        own, attempt = (entry.file,) * bool(entry.file), entry.stamp.clock if entry.stamp else ""
        return [
            Placed(
                source,
                entry.sender,
                (*own, *source.parts[len(self.root) + 1 :]),
                entry.stamp,
                attempt,
                entry.notes,
            )
            for source in self.entries[name]
        ]


@dataclass(frozen=True)
class ParsedName:
    """What an LMS's name for a file or folder says. `file` is the part that the student chose.

    It `is_sure` unless a name like it could easily have come from elsewhere.
    """

    sender: Sender
    file: str = ""
    stamp: Stamp | None = None
    notes: tuple[str, ...] = ()
    is_sure: bool = True


@dataclass(frozen=True)
class Clues:
    """`chosen` is the instructor's `--layout`. `is_known` tells a student of the record.

    `count_senders` says how many senders any LMS names in a folder, at any depth.
    """

    notebooks: Mapping[Source, Notebook]
    chosen: str | None
    is_known: Callable[[Sender], bool]
    count_senders: Callable[[Folder], int]


class Reader(Protocol):
    """The download.py of each package in `lms.DOWNLOADS`."""

    DESCRIPTION: str

    def recognise(self, folder: Folder, clues: Clues) -> dict[str, ParsedName]:
        """The folder's entries that are named as this LMS names submissions. It reads no file."""

    def submissions(
        self, folder: Folder, entries: dict[str, ParsedName], clues: Clues
    ) -> list[Group]:
        """Their files, senders and times, or nothing if the folder is no download after all."""
