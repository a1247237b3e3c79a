"""Put each student's latest attempt in a folder, under the names that Canvas's own zip gives."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.downloads import Found
from halfmeasures.classroom.intake.sources import MAX_INNER_ZIP
from halfmeasures.classroom.intake.times import Stamp
from halfmeasures.classroom.lms.canvas.api.client import CanvasClient, Patience
from halfmeasures.classroom.lms.canvas.api.replies import Attachment, CanvasSubmission, User
from halfmeasures.classroom.lms.canvas.api.snapshot import CanvasSnapshot
from halfmeasures.classroom.lms.canvas.api.transport import CanvasError
from halfmeasures.classroom.records.entries import Submission
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading.reading import MAX_BYTES

NO_FILE = "It was handed in as text, a link or a recording, with no file."
_MOST_NAME_BYTES = 60, 140  # Of the student's and the file's. Disks take 255 in all.


@dataclass
class Fetched:
    """`problems` says, by name, why a file in `folder` is only an empty placeholder.

    `failures` says, by student, why their attempt could not be fetched this time.
    """

    snapshot: CanvasSnapshot
    folder: Path
    problems: dict[str, str] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)

    def amend(self, found: Found) -> Found:
        """Add what the API knows and a file's name does not."""
        number, source = int(found.sender.lms_id or 0), found.source
        user, submission = self.snapshot.students[number], self.snapshot.submissions[number]
        inside = source.parts[source.given :]
        path = "/".join([str(self.snapshot.address), *inside])
        if problem := self.problems.get(inside[0]):
            found = replace(found, problem=problem, sha256="", is_unrelated=False)
        if number in self.failures:  # So that any file of the attempt replaces it, once it comes.
            found = replace(found, sender=replace(found.sender, attachment=0))
        return replace(
            found,
            source=replace(source, path=path, parts=(str(self.snapshot.address), *inside), given=1),
            sender=replace(found.sender, name=user.name or found.sender.name, ids=user.ids),
            stamp=Stamp(submission.submitted_at.isoformat()) if submission.submitted_at else None,
            late_by=submission.late_by,
        )


def fetch(
    client: CanvasClient,
    snapshot: CanvasSnapshot,
    folder: Path,
    recorded: Iterable[Submission],
    advance: Callable[[], None],
) -> Fetched:
    """An attempt is fetched whole or not at all, since a notebook may need the files beside it.

    One that fails is entered with no score, so that no older attempt counts in its place, unless
    it is among the submissions that were `recorded` before.
    """
    fetched, patience = Fetched(snapshot, folder), Patience()
    known = {(h.sender.lms_id, h.sender.attachment) for h in recorded if h.sha256}
    downloads = _Downloads(client, folder)
    for number, submission in snapshot.submissions.items():
        if not submission.submitted_at:
            continue
        start = _start_of_name(snapshot.students[number], submission)
        names = {f"{start}_{each.id}_{_own_name(each)}": each for each in submission.attachments}
        try:
            problems = downloads.save(names) if names else {f"{start}_text.html": NO_FILE}
            patience.note(None)
        except CanvasError as error:
            patience.note(error)
            if patience.has_run_out:
                raise HalfMeasuresError(f"{error} Nothing was graded or posted.") from None
            fetched.failures[number] = str(error)
            is_known = any((str(number), each.id) in known for each in names.values())
            why = "It could not be fetched from Canvas. Run the command again."
            problems = {} if is_known else {max(names, key=_may_be_the_work): why}
        for name in problems:
            (folder / name).touch()
        fetched.problems |= problems
        advance()
    if fetched.failures and not any(folder.iterdir()):
        raise HalfMeasuresError(f"{min(fetched.failures.values())} Nothing was graded or posted.")
    return fetched


class _Downloads:
    """A group's members have the same attachments, which are downloaded once."""

    def __init__(self, client: CanvasClient, folder: Path) -> None:
        self._client, self._folder = client, folder
        self._saved: dict[int, Path] = {}
        self._failed: dict[int, str] = {}

    def save(self, names: dict[str, Attachment]) -> dict[str, str]:
        """Write one attempt's files. Returns why any that matters was too large to write."""
        written, problems = {}, {}
        try:
            for name, attachment in names.items():
                limit = MAX_INNER_ZIP if name.lower().endswith(".zip") else MAX_BYTES
                if (content := self._content(attachment, limit)) is not None:
                    written[attachment.id] = self._folder / name
                    written[attachment.id].write_bytes(content)
                elif _may_be_the_work(name) or name == max(names, key=_may_be_the_work):
                    problems[name] = f"The file is larger than the limit of {limit >> 20} MB."
        except CanvasError as error:
            self._failed[attachment.id] = str(error)
            for path in written.values():
                path.unlink()
            raise
        self._saved |= written
        return problems

    def _content(self, attachment: Attachment, limit: int) -> bytes | None:
        if attachment.id in self._saved:
            return self._saved[attachment.id].read_bytes()
        if attachment.id in self._failed:
            raise CanvasError(self._failed[attachment.id])
        if (attachment.size or 0) > limit:
            return None
        if not attachment.url:
            raise CanvasError(f"Canvas gives no address for {attachment.display_name}.")
        content = self._client.download(attachment.url, limit)
        if len(content) > limit:
            return None
        if attachment.size not in (None, len(content)):
            raise CanvasError(f"What came is not the size of {attachment.display_name}.")
        return content


def _may_be_the_work(name: str) -> bool:
    return ".ipynb" in name.lower() or name.lower().endswith(".zip")


def _start_of_name(user: User, submission: CanvasSubmission) -> str:
    name = re.sub(r"[\W_]", "", (user.sortable_name or user.name).lower())
    name = name.encode()[: _MOST_NAME_BYTES[0]].decode(errors="ignore")
    name = name if name not in ("", naming.ANONYMOUS) else "student"
    return f"{name}{'_LATE' * submission.late}_{user.id}"


def _own_name(attachment: Attachment) -> str:
    """A long name keeps its end, which says what kind of file it is."""
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|]+', "_", attachment.display_name)
    return name.encode(errors="replace")[-_MOST_NAME_BYTES[1] :].decode(errors="ignore") or "file"
