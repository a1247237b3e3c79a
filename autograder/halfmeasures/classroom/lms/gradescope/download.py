"""Gradescope's "Export Submissions": a folder for each, and one file that says whose they are."""

import re
from collections.abc import Iterator
from typing import Any

from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.dates import read_stamp
from halfmeasures.classroom.intake.groups import Clues, Folder, Group, ParsedName
from halfmeasures.classroom.intake.naming import Sender
from halfmeasures.classroom.intake.sources import Source
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading.reading import Refused

DESCRIPTION = "a Gradescope export"
METADATA = "submission_metadata.yml"
MAX_METADATA = 200 * 2**20  # It holds the autograder's output for every attempt.
_MAX_DEPTH, _MAX_KEPT = 100, 2_000_000
_UNUSED = (":results", ":history")


def recognise(folder: Folder, clues: Clues) -> dict[str, ParsedName]:
    is_named = folder.root and re.fullmatch(r"assignment_\d+_export", folder.root[-1])
    if not (folder.file(METADATA) or (is_named and len(folder.entries) > 1)):
        return {}
    return {
        name: ParsedName(Sender(naming.GRADESCOPE, name, name, name))
        for name in folder.given()
        if re.fullmatch(r"submission_[0-9]{1,18}", name)
    }


def submissions(folder: Folder, entries: dict[str, ParsedName], clues: Clues) -> list[Group]:
    if not (source := folder.file(METADATA)):
        raise HalfMeasuresError(
            f"{folder.root[-1]} has no {METADATA}, which says whose each submission is. "
            "Give the whole export."
        )
    submissions = _load(source)
    group = Group(DESCRIPTION, folder.root, is_one_assignment=True)
    for name, unnamed in entries.items():
        created = _field(submissions.get(name), ":created_at")
        stamp = read_stamp(_text(created) or _text(_field(created, "utc")))
        senders = _senders(name, _field(submissions.get(name), ":submitters"))
        notes = () if stamp else (f"{METADATA} gives no time for it that can be read.",)
        notes = notes if senders else (f"{METADATA} does not say whose it is.",)
        for sender in senders or [unnamed.sender]:
            group.files += folder.place(name, ParsedName(sender, "", stamp, notes))
    return [group]


def _senders(submission: str, submitters: Any) -> list[Sender]:
    senders = {}
    for each in submitters if isinstance(submitters, list) else ():
        name, sid, email = (_text(_field(each, key)) for key in (":name", ":sid", ":email"))
        if student := sid or email or name:
            account = email.casefold() or sid or f"{submission} {name}"
            ids = tuple(filter(None, (sid, email)))
            senders[account] = Sender(
                naming.GRADESCOPE, naming.safe_id(student), name or student, account, ids=ids
            )
    return list(senders.values())


def _field(node: Any, key: str) -> Any:
    """Ruby writes its keys with a colon in front, which other tools drop."""
    return node.get(key, node.get(key.lstrip(":"))) if isinstance(node, dict) else None


def _text(node: Any) -> str:
    return node.strip() if isinstance(node, str) else ""


def _load(source: Source) -> dict[str, Any]:
    import yaml

    try:
        content = source.read(MAX_METADATA + 1)
        if len(content) > MAX_METADATA:
            raise Refused(f"It is larger than the limit of {MAX_METADATA >> 20} MB.")
        document = _build(yaml.parse(content, getattr(yaml, "CBaseLoader", yaml.BaseLoader)))
        if not isinstance(document, dict):
            raise Refused("It lists no submissions.")
    except (Refused, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())
        raise HalfMeasuresError(f"{source.path} cannot be read. {cause}") from None
    return document


def _build(events: Iterator[Any]) -> Any:
    """The document without its `_UNUSED` parts, which would fill the memory.

    Every value stays text, so an id such as 0071 keeps its zeros, and no tag is acted on.
    """
    import yaml

    anchors: dict[str | None, Any] = {}
    document: list[Any] = []
    unclosed: list[tuple[Any, list[Any]]] = [(None, document)]  # Each with its items so far.
    skipped = kept = 0
    for event in events:
        is_start = isinstance(event, yaml.CollectionStartEvent)
        is_end = isinstance(event, yaml.CollectionEndEvent)
        if len(unclosed) + skipped > _MAX_DEPTH or kept > _MAX_KEPT:
            raise Refused("It has too many parts, or is nested too deeply.")
        if skipped:
            skipped += is_start - is_end
            continue
        kept, (_, items) = kept + 1, unclosed[-1]
        if is_start and items and items[-1] in _UNUSED:
            skipped = 1
            items.append(None)
        elif is_start:
            unclosed.append((event, []))
        elif is_end:
            start, _ = unclosed.pop()
            pairs = zip(map(_text, items[::2]), items[1::2], strict=False)
            value = dict(pairs) if isinstance(start, yaml.MappingStartEvent) else items
            anchors[start.anchor] = value
            unclosed[-1][1].append(value)
        elif isinstance(event, yaml.AliasEvent):
            items.append(anchors.get(event.anchor))
        elif isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and event.value in ("~", "null")
            anchors[event.anchor] = None if is_null else event.value
            items.append(anchors[event.anchor])
    return document[0] if document else None
