"""What earlier exports sent to an LMS, by its own row, which outlives a merge or an undo here."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from halfmeasures.classroom.records.entries import Upload
from halfmeasures.classroom.records.standings import Term

_GONE = ""  # The LMS was seen to hold no grade of ours.


class Sent:
    """One lesson. A file that was written may not have been uploaded, so any may be the last."""

    def __init__(self, term: Term, to: str, lesson: str) -> None:
        self._to, self._lesson = to, lesson
        self._grades: dict[str, list[str]] = {}
        self._times: dict[str, str] = {}
        self._new: dict[str, str] = {}
        # Undoing a join does not take back what the other marker sent.
        for upload in sorted(term.record.all(Upload), key=lambda upload: upload.time):
            if (upload.to, upload.lesson) == (to, lesson):
                for key, grade in upload.sent.items():
                    earlier = self._grades.get(key, [])
                    self._grades[key] = [] if grade == _GONE else [*earlier, grade]
                    self._times[key] = upload.time

    def grades(self, keys: Sequence[str]) -> list[str]:
        """Those of ours that the row may hold."""
        return [grade for key in keys for grade in self._grades.get(key, [])]

    def standing(self) -> dict[str, str]:
        """The latest grade of each row that may hold one."""
        return {key: grades[-1] for key, grades in self._grades.items() if grades}

    def was_ever_sent(self, keys: Sequence[str]) -> bool:
        return any(key in self._grades for key in keys)

    def is_before(self, keys: Sequence[str], moment: datetime) -> bool:
        """The record's times are cut to the second."""
        times = (datetime.fromisoformat(self._times[key]) for key in keys if key in self._times)
        return max(times) + timedelta(seconds=1) <= moment

    def add(self, keys: Sequence[str], grade: str) -> None:
        if grade == _GONE:
            self._new |= {key: _GONE for key in keys if self._grades.get(key)}
        elif self._grades.get(keys[0], [])[-1:] != [grade]:
            self._new[keys[0]] = grade

    def new_entries(self) -> list[Upload]:
        return [Upload(to=self._to, lesson=self._lesson, sent=self._new)] if self._new else []
