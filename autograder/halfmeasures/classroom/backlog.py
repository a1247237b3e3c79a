"""The submissions that one command has to run, and the entering of their outcomes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.records.entries import GradingRun, Submission
from halfmeasures.classroom.records.people import Person
from halfmeasures.classroom.records.standings import Term
from halfmeasures.classroom.workers.cache import Cache
from halfmeasures.classroom.workers.jobs import Job, JobOutcome
from halfmeasures.lessons import find_lesson


class Backlog:
    """Submissions with one cache key are the same work, and run once.

    `cached` are the numbers of those that needed no run, and `failures` this command's refusals.
    """

    def __init__(
        self, term: Term, given: Sequence[Submission], cache: Cache, force: bool, dry_run: bool
    ) -> None:
        self.term, self.cache, self.dry_run = term, cache, dry_run
        self.cached: set[int] = set()
        self.failures: dict[int, GradingRun] = {}
        self._waiting: dict[str, list[Submission]] = defaultdict(list)
        runs = term.record.in_force(GradingRun)
        settled = {(r.submission, r.key) for r in runs if not (r.refusal or r.timed_out)}
        self._senders: dict[object, dict[Person, None]] = defaultdict(dict)
        for submission in term.submissions.values():
            self._senders[submission.upload] |= dict.fromkeys(term.people.owners[submission.number])
        numbers = {term.people.corrected(each.number) for each in given}
        for submission in term.submissions.values():
            # What a killed command left is finished too, from the record's own copy.
            is_left = submission.number not in term.runs and submission.number not in term.dropped
            if (
                (submission.number in numbers or is_left)
                and submission.lesson
                and not submission.problem
            ):
                key = cache.key(submission.content, self._keys(submission))
                if (submission.number, key) in settled and not force:
                    self.cached.add(submission.number)
                else:
                    self._waiting[key].append(submission)
        self.to_run = [key for key in self._waiting if force or not cache.get(key)]

    def _keys(self, submission: Submission) -> list[str] | None:
        """The keys that the student may use in a keyed lesson. Without a roster, any."""
        if not self.term.people.has_roster:
            return None
        owners, sender = self._senders[submission.upload], submission.sender
        # Work that may be one of several students' is graded as any of theirs.
        people = [each for person in owners for each in (person, *person.may_be)]
        listed = [key for person in people if person.listed for key in person.ids]
        if any(person.listed for person in owners):
            return listed
        number = [sender.lms_id or ""] * (sender.kind == naming.CANVAS)
        return [sender.id, *number, *sender.ids, *listed]

    @property
    def counts(self) -> Counter[str]:
        """How many jobs each lesson has."""
        return Counter(self._waiting[key][0].lesson or "" for key in self.to_run)

    def jobs(self, lessons: Collection[str]) -> Iterator[Job]:
        """By framework, so that a worker seldom has to import another."""
        first = {key: self._waiting[key][0] for key in self.to_run}
        first = {
            key: submission for key, submission in first.items() if submission.lesson in lessons
        }
        file = self.term.record.file
        for key in sorted(first, key=lambda key: find_lesson(first[key].lesson or "").framework):
            submission = first[key]
            files = {name: file(digest).read_bytes() for name, digest in submission.files.items()}
            content = file(submission.sha256).read_bytes()
            yield Job(key, submission.lesson or "", content, self._keys(submission), files)

    def enter_cached(self) -> None:
        for key in self._waiting.keys() - set(self.to_run):
            if outcome := self.cache.get(key):
                self.cached |= {each.number for each in self._waiting[key]}
                self._add(key, outcome)
        self.term.record.save()

    def enter(self, key: str, outcome: JobOutcome) -> None:
        self._add(key, outcome)
        self.term.record.save()
        if not self.dry_run:
            self.cache.put(key, outcome)

    def _add(self, key: str, outcome: JobOutcome) -> None:
        record = self.term.record
        stored = dict(vars(outcome))
        stored["notebook"] = record.store(outcome.notebook.encode()) if outcome.notebook else None
        for submission in self._waiting[key]:
            run = record.add(GradingRun(submission=submission.number, key=key, **stored))
            if run.refusal:
                self.failures[submission.number] = run
