"""Turn the files that an instructor gives into submissions, each with its sender and its lesson."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from halfmeasures.classroom import paths
from halfmeasures.classroom.intake import companions, layouts, naming
from halfmeasures.classroom.intake.groups import Group, Notebook, Parts, Placed
from halfmeasures.classroom.intake.naming import Sender
from halfmeasures.classroom.intake.notebooks import Listing, examine
from halfmeasures.classroom.intake.sources import Source
from halfmeasures.classroom.intake.times import Stamp
from halfmeasures.errors import HalfMeasuresError


@dataclass
class Found:
    """One file to grade. `assignment` is the lesson that it was handed in for.

    `stamp` is when its source says that it came: a file's own date proves nothing. `late_by` is the
    least and the most seconds by which its LMS says that it was late. `is_unrelated` marks a file
    that can be read but is no lesson, from a sender who sent nothing better. `attempt` sorts
    one sender's uploads within a download.
    """

    source: Source
    sender: Sender
    sha256: str
    lesson: str | None
    assignment: str | None
    problem: str | None = None
    files: dict[str, Source] = field(default_factory=dict)
    stamp: Stamp | None = None
    late_by: tuple[float, float] | None = None
    exchange: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    is_unrelated: bool = False
    attempt: str = ""

    @property
    def age(self) -> tuple[float, str, int, float]:
        """Larger for the newer of one student's files in one download."""
        copy = re.search(r"[(-](\d{1,3})\)?$", naming.stem(self.source.parts[-1]))
        official = self.stamp.bounds("UTC")[0].timestamp() if self.stamp else 0
        modified = self.source.modified + (int(copy[1]) / 1e6 if copy else 0)
        return official, self.attempt, self.sender.attachment, modified


@dataclass
class Intake:
    """`decided` says how each download was read. `ignored` are files that no submission needs."""

    found: list[Found] = field(default_factory=list)
    decided: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)


def collect(
    listing: Listing,
    lessons: Sequence[str] = (),
    layout: str | None = None,
    is_known: Callable[[Sender], bool] = lambda sender: False,
) -> Intake:
    """`lessons` and `layout` are the instructor's word. Raises where one of them is needed."""
    groups = layouts.place(listing, layout, is_known)
    _require_whole_downloads(listing, groups, is_known)
    return _collect(groups, listing, lessons)


def collect_from(senders: Sequence[Sender], listing: Listing, lessons: Sequence[str]) -> Intake:
    """Every file is each of these students', whatever it is called.

    A name that looks like an LMS's gives a file's own name and its place among the others. It
    gives no time, since the student may have made it up.
    """
    root = listing.files[0].parts[: listing.files[0].given]
    named = {
        each.source: each
        for folder, name, entry in layouts.named_entries(listing)
        if entry.sender.is_from_lms
        for each in folder.place(name, entry)
    }
    group = Group("--student says", root, renames_copies=bool(named))
    for sender in senders:
        for source in listing.files:
            each = Placed(source, sender, source.parts[source.given :] or source.parts[-1:])
            if lms := named.get(source):
                attempt = f"{lms.attempt} {lms.sender.attachment:018}"
                each = replace(each, name=lms.name, attempt=attempt)
            group.files.append(each)
    return _collect([group], listing, lessons)


def _require_whole_downloads(
    listing: Listing, groups: list[Group], is_known: Callable[[Sender], bool]
) -> None:
    """A damaged zip is one student's only where it lies among other students' work."""
    placed = [(group, each) for group in groups for each in group.files]
    for archive, damage in listing.damaged.items():
        inside = [(g, e) for g, e in placed if archive in (e.source, e.source.archive)]
        others = [(g, e) for g, e in placed if archive not in (e.source, e.source.archive)]
        readable = [e for _, e in others if (e.source.archive or e.source) not in listing.damaged]
        senders = {each.sender for _, each in inside}
        is_own = bool(readable) and len(senders) == 1
        is_own &= all(len(group.root) < len(archive.parts) for group, _ in inside)
        if is_own and (sender := senders.pop()).kind == naming.FILE and not is_known(sender):
            is_alone = len(archive.parts) == archive.given
            is_own = not any(each.sender.is_from_lms for each in readable) and (
                not is_alone or any(each.source.zips for each in readable)
            )
        if not is_own:
            raise HalfMeasuresError(
                f"{archive.path} cannot be graded. {damage} Download it again, or give "
                "--student if it is one student's own zip."
            )


def _collect(groups: list[Group], listing: Listing, lessons: Sequence[str]) -> Intake:
    intake = Intake()
    placed = {each.source for group in groups for each in group.files}
    loose = {source.parts: source for source in listing.files if source not in placed}
    for group in groups:
        by_sender: dict[tuple[str, str], list[Placed]] = defaultdict(list)
        for each in group.files:
            by_sender[each.sender.label].append(each)
        wanted = _assignments(group, listing, lessons)
        found = [
            each
            for own in by_sender.values()
            for each in _submissions(group, own, listing, wanted, loose)
        ]
        needed = {source.parts for each in found for source in each.files.values()}
        found = [each for each in found if not (each.is_unrelated and each.source.parts in needed)]
        intake.found += found
        intake.decided += [_describe(group, found)] if found else []
    used = {source.parts for f in intake.found for source in (f.source, *f.files.values())}
    unused = (s for s in listing.files if s.parts not in used)
    intake.ignored = listing.skipped + [
        source.path for source in unused if source.parts[-1] not in paths.EXCHANGE_FILES
    ]
    return intake


def _assignments(group: Group, listing: Listing, chosen: Sequence[str]) -> Sequence[str]:
    """The lessons that a group's files were handed in for. Empty means any."""
    if group.lesson:
        return [group.lesson] if not chosen or group.lesson in chosen else chosen
    if chosen or not group.is_one_assignment:
        return chosen
    sent = {(each.sender.label, listing.notebooks.get(each.source)) for each in group.files}
    # A damaged file's vote is only its name, so it counts only where the others leave a doubt.
    for damaged_too in (False, True):
        known = ((who, n) for who, n in sent if n and n.lesson and (damaged_too or not n.problem))
        ranked = Counter(
            lesson for _, lesson in {(who, n.lesson) for who, n in known}
        ).most_common()
        if len(ranked) == 1 or (ranked and ranked[0][1] > ranked[1][1]):
            return [str(ranked[0][0])]
    if ranked:
        tied = " and ".join(sorted(str(name) for name, count in ranked if count == ranked[0][1]))
        raise HalfMeasuresError(
            f"{_shown(group)} has {tied} from as many students. Give --lesson to say which "
            "assignment it is, or once for each if it took both."
        )
    raise HalfMeasuresError(
        f"{_shown(group)} has no notebook that can be read. Give --lesson to say which "
        "assignment it is."
    )


def _submissions(
    group: Group,
    own: list[Placed],
    listing: Listing,
    wanted: Sequence[str],
    loose: dict[Parts, Source],
) -> list[Found]:
    """One sender's notebooks. If an LMS has none of theirs, the file that says why."""
    notebooks = {e: listing.notebooks[e.source] for e in own if e.source in listing.notebooks}
    notebooks = {e: n for e, n in notebooks.items() if not n.is_unrelated} or notebooks
    others = [e for e in own if e not in notebooks and e.name and not e.problem]
    if not notebooks and own[0].sender.kind != naming.GIVEN:
        if instead := [each for each in others if each.name[-1] not in paths.EXCHANGE_FILES]:
            notebooks = {instead[0]: examine(instead[0].source)}
        elif empty := [each for each in own if each.problem]:
            notebooks = {empty[-1]: Notebook(None, "", empty[-1].problem)}
    found, last = [], max((each.attempt for each in notebooks), default="")
    for placed, notebook in notebooks.items():
        source, sender = placed.source, placed.sender
        lesson, assignment = _lessons_of(notebook, wanted, group, listing)
        each = Found(source, sender, notebook.sha256, lesson, assignment, notebook.problem)
        each.stamp, each.attempt, each.notes = placed.stamp, placed.attempt, list(placed.notes)
        each.exchange, each.is_unrelated = dict(placed.exchange), notebook.is_unrelated
        if sender.id != naming.safe_id(sender.name) and not sender.is_from_lms:
            each.notes.append(f"Another submission is also named {sender.name}.")
        # Files that came after the last notebook are for it, and date it if it needs them.
        sent = [e for e in others if e.attempt <= placed.attempt or placed.attempt == last]
        offered = _beside(placed, sent, group)
        if sender.kind == naming.FILE or len(source.parts) == source.given:
            offered = companions.modules_beside(source, loose) | offered
        if offered and not each.problem:
            each.files = companions.named_by(source.read(), offered)
            needed = set(each.files.values())
            used = [placed, *(other for other in sent if other.source in needed)]
            each.stamp = max(used, key=lambda other: other.attempt).stamp
        found.append(each)
    return found


def _lessons_of(
    notebook: Notebook, wanted: Sequence[str], group: Group, listing: Listing
) -> tuple[str | None, str | None]:
    """The lesson that a file is, and the one that it was handed in for."""
    if not notebook.problem:
        return (
            notebook.lesson,
            notebook.lesson if notebook.lesson in wanted or not wanted else wanted[0],
        )
    if len(wanted) == 1:
        return wanted[0], wanted[0]
    lesson = notebook.lesson if notebook.lesson in wanted or not wanted else None
    if not lesson and not wanted:
        readable = (listing.notebooks.get(each.source) for each in group.files)
        around = {each.lesson for each in readable if each and not each.problem}
        lesson = around.pop() if len(around) == 1 else None
    return lesson, lesson


def _beside(notebook: Placed, others: list[Placed], group: Group) -> dict[str, Source]:
    """Of two files with one name, the later."""
    folder = notebook.name[:-1]
    near = [each for each in others if each.name[:-1][: len(folder)] == folder]
    near.sort(key=lambda each: (each.attempt, each.sender.attachment))
    files = {"/".join(each.name[len(folder) :]): each.source for each in near}
    return companions.with_original_names(files) if group.renames_copies else files


def _shown(group: Group) -> str:
    """The group's folder or zip, as the instructor wrote it."""
    source = group.files[0].source
    kept = source.path.replace("\\", "/").split("/")[: len(group.root) - len(source.parts)]
    is_one_file = len(group.files) == 1 and len(source.parts) == source.given
    return source.path if is_one_file else "/".join(kept) or "This folder"


def _describe(group: Group, found: list[Found]) -> str:
    senders = sorted({each.sender.label: each.sender.id for each in found}.values())
    lessons = ", ".join(sorted({each.assignment for each in found if each.assignment}))
    who = senders[0] if len(senders) == 1 else f"{len(senders)} senders, such as {senders[0]}"
    layout = group.description
    return f"{_shown(group)}: read as {layout}, with {lessons or 'no known lesson'} from {who}."
