"""Who is who. A student is a person with several names, and the record shows which belong together.

An id matches a whole field of its own kind: a roster's id or address, Canvas's user, or Moodle's
participant. A name matches when all of it fits just one student. Anything else waits for `merge`.
"""

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.naming import Sender
from halfmeasures.classroom.intake.rosters import Student
from halfmeasures.classroom.intake.worksheets import Participant
from halfmeasures.classroom.records.entries import Action, Decision, Roster, Submission, Worksheet

_NO_NAME = ("", "participant", naming.ANONYMOUS)  # What blind marking leaves.
_MOST_WORDS = 20


@dataclass(eq=False)
class Person:
    """`listed` is their row in the latest roster that has them.

    `reference` names them in the record, and still does when their `id` has changed. `may_be`
    are the students on the roster whom they resemble, where nothing shows which, if any, they are.
    """

    reference: str
    id: str = ""
    name: str = ""
    listed: Student | None = None
    is_expected: bool = False  # On the latest roster; with no roster, anyone.
    ids: list[str] = field(default_factory=list)
    canvas_id: str = ""
    moodle_email: str = ""
    participants: dict[str | None, str] = field(default_factory=dict)  # By lesson.
    senders: list[Sender] = field(default_factory=list)
    merged_into: "Person | None" = None
    may_be: list["Person"] = field(default_factory=list)
    # Each student whom a marker has merged them with, and the merge that says otherwise.
    disputed: list[tuple["Person", int]] = field(default_factory=list)

    @property
    def final(self) -> "Person":
        return self.merged_into.final if self.merged_into else self

    @property
    def email(self) -> str:
        return (self.listed.email if self.listed else "") or self.moodle_email

    @property
    def label(self) -> str:
        return self.id if self.id.startswith(self.name) else f"{self.id} ({self.name})"


# These are asked of each submission, and a student has many.
@functools.cache
def id_key(text: str) -> str:
    return f"id:{naming.safe_id(text).casefold()}"


@functools.cache
def name_key(name: str) -> str:
    """A name in any order, so that "Lovelace, Ada" is "Ada Lovelace"."""
    return " ".join(sorted(naming.words(name)))


@functools.cache
def squashed(name: str) -> str:
    return "".join(naming.words(name))


@functools.cache
def _canvas_spellings(name: str) -> set[str]:
    """Canvas writes the family name first, with no spaces, and we cannot tell where it starts."""
    words = naming.words(name)
    return {"".join(words[start:] + words[:start]) for start in range(len(words))}


class People:
    """`owners` has the students of each submission: one, or a team's."""

    def __init__(
        self,
        rosters: Sequence[Roster],
        worksheets: Sequence[Worksheet],
        submissions: Sequence[Submission],
        decisions: Sequence[Decision],
    ) -> None:
        self.has_roster = bool(rosters)
        self.owners: dict[int, list[Person]] = {}
        self.teams: dict[int, str] = {}  # A team's name, by its submission.
        self._all: list[Person] = []
        self._by_key: dict[str, Person] = {}
        self._by_name: dict[str, list[Person]] = defaultdict(list)
        self._by_spelling: dict[str, list[Person]] = defaultdict(list)
        self._roster_teams: dict[int, dict[str, list[Person]]] = {}
        self._sheet_teams: dict[str | None, dict[str, list[Person]]] = {}
        self._rows: dict[tuple[str | None, str | None], tuple[Participant, Person]] = {}
        self._corrected: dict[int, int] = {h.corrects: h.number for h in submissions if h.corrects}

        # By roster: the students whose id on it has since been given to somebody else.
        self._renumbered: dict[int, dict[str, Person]] = {each.number: {} for each in rosters}
        self._allows_new_ids = bool(rosters) and not rosters[-1].is_from_format_1

        for roster in reversed(rosters):  # Where two disagree, the later one is right.
            self._add_roster(roster, is_latest=roster is rosters[-1])
        settled = {each.lesson for each in worksheets if each.is_from_format_1}
        for worksheet in reversed(worksheets):
            self._add_worksheet(worksheet, trusts_names=worksheet.lesson in settled)
        current = [each for each in submissions if each.number not in self._corrected]
        senders = {(h.download, h.assignment, h.sender.label, h.sender.name) for h in current}
        self._namesakes = Counter((d, a, name_key(name)) for d, a, _, name in senders)
        self._trusted_sheets = self._sheets_that_fit(current)
        # Kinds of download whose ids are on the roster, so that a name alone is not enough.
        self._by_ids = {h.sender.kind for h in current if self._listed_in(h.sender.ids)}
        merges = [each for each in decisions if each.action is Action.MERGE]
        disputes = self._disputes(merges)
        left_out = {merge.number for each in disputes.values() for _, merge in each}
        merges = [each for each in merges if each.number not in left_out]
        in_order: list[Submission | Decision] = [*current, *merges]
        for entry in sorted(in_order, key=lambda entry: entry.number):
            if isinstance(entry, Submission):
                self.owners[entry.number] = self._team_of(entry) or self._senders_of(entry)
            else:
                self._merge(*(self.resolve(each, entry.number) for each in entry.students))
        for reference, ((one, first), (other, second), *_) in disputes.items():
            for person in self.resolve(reference):
                person.disputed = [(one, second.number), (other, first.number)]
        self.owners = {number: _distinct(each) for number, each in self.owners.items()}
        self.everyone = [person for person in self._all if not person.merged_into]
        self._give_ids()

    def _disputes(self, merges: list[Decision]) -> dict[str, list[tuple[Person, Decision]]]:
        """By sender: merges with different students. Followed, they would make one of those two."""
        claims: dict[str, dict[Person, Decision]] = defaultdict(dict)
        for merge in (each for each in merges if not each.is_from_format_1):
            listed = {r: p for r in merge.students if (p := self._by_key.get(r)) and p.listed}
            for sender in set(merge.students) - listed.keys() if len(listed) == 1 else ():
                claims[sender][next(iter(listed.values()))] = merge
        return {sender: list(each.items()) for sender, each in claims.items() if len(each) > 1}

    def resolve(self, reference: str, made_at: int = 0) -> list[Person]:
        """Whom a reference means now. One to a team, made before its members were known: all.

        `made_at` is the number of the entry that it is in.
        """
        roster = max((number for number in self._renumbered if number < made_at), default=0)
        if former := self._renumbered.get(roster, {}).get(reference):
            return [former.final]
        kind, _, rest = reference.partition(":")
        if kind == "handin":
            return _distinct(self.owners.get(self.corrected(int(rest)), []))
        return _distinct(filter(None, [self._by_key.get(reference)]))

    def named_by(self, decision: Decision) -> list[Person]:
        """The students that a decision is about: of a merge, the first."""
        found = self.resolve(decision.students[0], decision.number) if decision.students else []
        sender = self.resolve(f"handin:{decision.sender_of}") if decision.sender_of else []
        return found or (sender if len(sender) == 1 else [])

    def corrected(self, number: int) -> int:
        """The submission that stands for this one: itself, or its latest correction."""
        while number in self._corrected:
            number = self._corrected[number]
        return number

    def find(self, typed: str) -> list[Person]:
        """Everyone whom the instructor may mean by an id, an address, a Canvas id or a name."""
        for found in (
            [self._labelled(typed)],
            [self._by_key.get(id_key(typed))],
            [self._by_key.get(f"canvas:{typed.strip()}")],
            self._by_name.get(name_key(typed), []),
        ):
            if people := _distinct(filter(None, found)):
                return people
        return []

    def with_id(self, text: str) -> Person | None:
        """The student who has exactly this id or address. It is never a name or an LMS's number."""
        person = self._by_key.get(id_key(text)) if text.strip() else None
        return person.final if person else None

    def knows(self, sender: Sender) -> bool:
        if sender.kind == naming.CANVAS:
            return f"canvas:{sender.lms_id}" in self._by_key
        return bool(self.with_id(sender.id) or self._labelled(sender.id) or self._named(sender))

    def _labelled(self, text: str) -> Person | None:
        return self._by_label.get(id_key(text))

    def _named(self, sender: Sender) -> list[Person]:
        return self._by_name.get(name_key(sender.name), [])

    def participant(self, lesson: str, number: str) -> Person | None:
        found = self._rows.get((lesson, number))
        return found[1].final if found else None

    def named_instead(self, person: Person, sender: Sender) -> Person | None:
        """Another student whose name Canvas would write as this sender's, if this one's is not."""
        spelled = self._listed_by_spelling.get(squashed(sender.name), {})
        return None if person in spelled else next(iter(spelled), None)

    @functools.cached_property
    def _listed_by_spelling(self) -> dict[str, dict[Person, None]]:
        found: dict[str, dict[Person, None]] = defaultdict(dict)
        for person in self.everyone:
            for spelling in _canvas_spellings(person.listed.name) if person.listed else ():
                found[spelling][person] = None
        return found

    def stranger(self, student: str) -> Person:
        """Someone whom no roster, worksheet or submission names."""
        person = Person(id_key(student), naming.safe_id(student))
        self._by_key[person.reference] = self._by_label[person.reference] = person
        return person

    def namesakes_of(self, person: Person) -> list[Person]:
        spelled = self._by_spelling.get(squashed(person.name), [])
        alike = _distinct([*self._by_name.get(name_key(person.name), []), *spelled])
        return [other for other in alike if other is not person]

    def _new(self, reference: str) -> Person:
        self._all.append(person := Person(reference))
        return person

    def _call(self, person: Person, name: str) -> None:
        if name_key(name) not in _NO_NAME and person not in self._by_name[name_key(name)]:
            self._by_name[name_key(name)].append(person)
            for spelling in _canvas_spellings(name):
                self._by_spelling[spelling].append(person)

    def _claim(self, person: Person, ids: Iterable[str]) -> None:
        for each in ids:
            if self._by_key.setdefault(id_key(each), person) is person and each not in person.ids:
                person.ids.append(each)

    def _claim_canvas_id(self, person: Person, number: str) -> None:
        if number and not person.canvas_id and f"canvas:{number}" not in self._by_key:
            self._by_key[f"canvas:{number}"], person.canvas_id = person, number

    def _only(self, candidates: Iterable[Person]) -> Person | None:
        found = _distinct(candidates)
        found = [each for each in found if each.is_expected] or found
        return found[0] if len(found) == 1 else None

    def _add_roster(self, roster: Roster, is_latest: bool) -> None:
        uses = Counter(key for row in roster.students for key in set(map(id_key, row.ids)))
        ids = {
            r: [r.ids[0], *(i for i in r.ids[1:] if uses[id_key(i)] == 1)] for r in roster.students
        }
        matched = {} if is_latest else self._match_older(ids)
        for row in roster.students:
            if row not in matched:
                person = matched[row] = self._new(id_key(row.id))
                person.listed, person.is_expected = row, is_latest
            self._claim(matched[row], ids[row][:1])
        teams = defaultdict(list)
        for row, person in matched.items():
            self._claim(person, ids[row])
            if self._allows_new_ids and self._by_key[id_key(row.id)] is not person:
                self._renumbered[roster.number][id_key(row.id)] = person
            self._claim_canvas_id(person, row.canvas_id)
            self._call(person, row.name)
            person.name = person.name or row.name
            if row.group:
                teams[squashed(row.group)].append(person)
        self._roster_teams[roster.number] = teams

    def _match_older(self, ids: dict[Student, list[str]]) -> dict[Student, Person]:
        """The people whom an older roster's rows are. No two of its rows are one person."""
        matched: dict[Student, Person] = {}
        taken: set[Person] = set()

        def match(row: Student, person: Person | None) -> None:
            if person and row not in matched and person not in taken:
                matched[row] = person
                taken.add(person)

        names = Counter(name_key(row.name) for row in ids)
        for row in ids if self._allows_new_ids else ():
            holder = self._by_key.get(id_key(row.id))
            if holder and name_key(holder.name) != name_key(row.name):  # Were ids given anew?
                alike = self._by_name.get(name_key(row.name), []) * (names[name_key(row.name)] == 1)
                match(row, self.with_id(row.email) or self._only(alike))
        for row in ids:
            match(row, self._by_key.get(id_key(row.id)))
        for row, others in ids.items():
            for key in (*map(id_key, others), f"canvas:{row.canvas_id}"):
                match(row, self._by_key.get(key))
        # One name in common may be chance. Most of the names means one class, under new ids.
        left = [row for row in ids if row not in matched and names[name_key(row.name)] == 1]
        named = {row: self._only(self._by_name.get(name_key(row.name), [])) for row in left}
        if 2 * sum(map(bool, named.values())) > max(2, len(ids)):
            for row, person in named.items():
                match(row, person)
        return matched

    def _add_worksheet(self, sheet: Worksheet, trusts_names: bool) -> None:
        lesson, names = sheet.lesson, Counter(name_key(row.name) for row in sheet.participants)
        teams = defaultdict(list)
        has_our_addresses = any(self._listed_in(row.ids) for row in sheet.participants)
        for row in sheet.participants:
            if (lesson, row.number) not in self._rows:
                email = next((each for each in row.ids if "@" in each), "").casefold()
                candidates = [self._by_key[k] for k in map(id_key, row.ids) if k in self._by_key]
                lookalikes = []
                if not candidates and names[name_key(row.name)] == 1:
                    named = self._by_name.get(name_key(row.name), [])
                    candidates = [p for p in named if not email or p.moodle_email in ("", email)]
                    if email and has_our_addresses and not trusts_names:
                        lookalikes = [p for p in candidates if p.listed and p.listed.email]
                        candidates = [p for p in candidates if p not in lookalikes]
                person = self._only(p for p in candidates if lesson not in p.participants)
                if not person:
                    person = self._new(f"moodle:{lesson}:{row.number}")
                    person.may_be = lookalikes
                self._rows[lesson, row.number] = row, person
                self._by_key[f"moodle:{lesson}:{row.number}"] = person
                person.participants[lesson], person.name = row.number, person.name or row.name
                person.moodle_email = person.moodle_email or email
                self._claim(person, row.ids)
            person = self._rows[lesson, row.number][1]
            self._call(person, row.name)
            if row.group:
                teams[squashed(row.group)].append(person)
        self._sheet_teams.setdefault(lesson, teams)

    def _sheets_that_fit(self, submissions: Sequence[Submission]) -> set[str | None]:
        """The lessons whose worksheet's numbers can be believed even where a name has changed."""
        fits: dict[str | None, dict[str | None, bool]] = defaultdict(dict)
        for submission in (each for each in submissions if each.sender.kind == naming.MOODLE):
            row = self._rows.get((submission.assignment, submission.sender.lms_id))
            fits[submission.assignment][submission.sender.lms_id] = bool(
                row and is_like(row[0], submission.sender)
            )
        return {
            lesson
            for lesson, each in fits.items()
            if 2 * sum(each.values()) >= len(each) and not self._sheet_teams.get(lesson)
        }

    def _team_of(self, submission: Submission) -> list[Person]:
        """A team is as the roster had it when the submission came, or as the next that has it."""
        sender, name = submission.sender, squashed(submission.sender.name)
        if not sender.is_from_lms and not submission.for_team:
            return []
        numbers = sorted(self._roster_teams)
        order = [n for n in numbers if n < submission.number][-1:] + [
            n for n in numbers if n > submission.number
        ]
        choices = [self._roster_teams[number] for number in order]
        if sender.kind == naming.MOODLE and submission.assignment in self._sheet_teams:
            row = self._rows.get((submission.assignment, sender.lms_id))
            is_own_row = row and name_key(row[0].name) == name_key(sender.name)
            choices = [] if is_own_row else [self._sheet_teams[submission.assignment], *choices]
        members = next((teams[name] for teams in choices if name in teams), [])
        if members:
            self.teams[submission.number] = sender.name
        elif submission.for_team:
            own = self._senders_of(submission)
            every = (team for teams in choices for team in teams.items())
            name, members = next(((n, m) for n, m in every if own[0] in _distinct(m)), ("", own))
            self.teams |= {submission.number: name} if name else {}
        return members

    def _senders_of(self, submission: Submission) -> list[Person]:
        sender = submission.sender
        if sender.kind == naming.GIVEN and (
            known := self.resolve(sender.known_as or "", submission.number)
        ):
            return known
        scope = (
            submission.assignment
            if sender.kind == naming.MOODLE or sender.name == naming.ANONYMOUS
            else ""
        )
        key = f"sender:{scope}:{':'.join(sender.label)}"
        recognise = self._recognise_migrated if sender.former_id else self._recognise
        in_download = f"{key}:{submission.download}"
        person = self._by_key.get(key) or self._by_key.get(in_download) or recognise(submission)
        if not person:
            person = self._new(f"handin:{submission.number}")
            person.may_be = [] if submission.is_from_format_1 else self._lookalikes(sender)
            self._claim(person, () if person.may_be else sender.ids)
        if len(person.may_be) > 1 and not sender.is_from_lms:
            # Next week's file of this name may be the other student's.
            self._by_key[in_download], person.name = person, sender.name
            person.final.senders.append(sender)
            return [person]
        person = self._by_key[key] = person.final
        if sender.former_id:
            self._by_key.setdefault(id_key(sender.former_id), person)
        if sender.kind == naming.CANVAS and not scope:
            self._claim_canvas_id(person, sender.lms_id or "")
        elif sender.kind == naming.MOODLE:
            person.participants.setdefault(submission.assignment, sender.lms_id or "")
        if not sender.is_from_lms or sender.kind == naming.CANVAS:
            self._by_key.setdefault(id_key(sender.id), person)
        if _has_own_name(sender) or sender.former_id:
            self._call(person, sender.name)
        person.senders.append(sender)
        if not person.listed and (_has_own_name(sender) or not person.name):
            is_better = sender.kind == naming.MOODLE or not person.name
            person.name = sender.name if is_better else person.name
        return [person]

    def _recognise_migrated(self, submission: Submission) -> Person | None:
        """Two whom the first release kept apart are joined only by an id, or through a list."""
        sender, found = submission.sender, self._recognise(submission)
        if found and sender.kind == naming.CANVAS and found.canvas_id == sender.lms_id:
            return found
        is_listed = found and (found.listed or found.reference.startswith("moodle:"))
        return self._by_key.get(id_key(sender.former_id or "")) or (found if is_listed else None)

    def _recognise(self, submission: Submission) -> Person | None:
        sender, lesson = submission.sender, submission.assignment
        unique = self._namesakes[submission.download, lesson, name_key(sender.name)] == 1
        if sender.kind == naming.CANVAS:
            if sender.name == naming.ANONYMOUS or f"canvas:{sender.lms_id}" in self._by_key:
                return self._by_key.get(f"canvas:{sender.lms_id}")
            if by_id := self._listed_in(sender.ids):  # Canvas's API gives the student's own ids.
                return by_id[0] if len(by_id) == 1 and not by_id[0].canvas_id else None
            spelled = self._by_spelling.get(squashed(sender.name), []) if unique else []
            same_id = self._by_key.get(id_key(sender.lms_id or ""))
            by_number = (
                same_id if same_id and same_id.listed and submission.is_from_format_1 else None
            )
            person = self._only(spelled) or by_number
            return person if person and not person.final.canvas_id else None
        named = self._named(sender) if unique else []
        if sender.kind == naming.MOODLE:
            row = self._rows.get((lesson, sender.lms_id))
            if row and (lesson in self._trusted_sheets or is_like(row[0], sender)):
                return row[1]
            person = self._only(named)
            return person if person and lesson not in person.participants else None
        named = named if _has_own_name(sender) else []
        if submission.is_from_format_1:
            by_part = self._listed_in([sender.name]) or self._listed_in(_parts(sender.name))
            by_part = by_part if len(by_part) == 1 else []
            return self.with_id(sender.id) or next(iter(by_part), None) or self._only(named)
        ids = sender.ids if sender.is_from_lms else [sender.id]
        by_id, by_name = _distinct(filter(None, map(self.with_id, ids))), self._only(named)
        if by_id:  # Unless the ids are two students', or the name is another's.
            others = [each for each in _distinct(self._named(sender)) if each.listed]
            return by_id[0] if len(by_id) == 1 and (not others or by_id[0] in others) else None
        if by_name and sender.is_from_lms:
            # A student has one account in an LMS, so a second of that name is somebody else's.
            is_taken = any(each.kind == sender.kind for each in by_name.senders)
            has_other_ids = sender.ids and by_name.listed and sender.kind in self._by_ids
            return None if is_taken or has_other_ids else by_name
        return by_name

    def _listed_in(self, ids: Iterable[str]) -> list[Person]:
        return _distinct(p for p in map(self.with_id, ids) if p and p.listed)

    def _lookalikes(self, sender: Sender) -> list[Person]:
        """Those on the roster whose id or name is somewhere in the sender's."""
        if sender.kind == naming.CANVAS:
            found = self._by_spelling.get(squashed(sender.name), []) + self._named(sender)
            found += self._listed_in(sender.ids)
            found += self._listed_in([sender.lms_id or ""] * (sender.name != naming.ANONYMOUS))
            return [each for each in _distinct(found) if each.listed and not each.canvas_id]
        words = naming.words(sender.name)[:_MOST_WORDS]
        runs = (words[start:end] for end in range(len(words) + 1) for start in range(end))
        found = [p for run in runs for p in self._by_name.get(" ".join(sorted(run)), [])]
        found += self._by_spelling.get(squashed(sender.name), [])
        ids = sender.ids if sender.is_from_lms else [sender.id, *_parts(sender.name)]
        return [each for each in _distinct([*found, *self._listed_in(ids)]) if each.listed]

    def _merge(self, first: list[Person], second: list[Person]) -> None:
        if len(first) == len(second) == 1 and first != second:
            kept, other = sorted([*first, *second], key=lambda p: (not p.is_expected, not p.listed))
            other.merged_into = kept
            kept.ids += other.ids
            kept.senders += other.senders
            kept.participants = other.participants | kept.participants
            kept.canvas_id = kept.canvas_id or other.canvas_id
            kept.moodle_email = kept.moodle_email or other.moodle_email

    def _give_ids(self) -> None:
        """A roster's id, or else the first that a submission gave. Some disks ignore case."""
        self._by_label: dict[str, Person] = {}
        for person in sorted(self.everyone, key=lambda each: (not each.listed, not each.senders)):
            person.is_expected |= not self.has_roster
            person.id = next(n for n in _possible_ids(person) if id_key(n) not in self._by_label)
            self._by_label[id_key(person.id)] = person
        for person in self.everyone:
            person.may_be = _distinct(person.may_be)
            for sender in person.senders:
                self._by_label.setdefault(id_key(sender.id), person)


def is_another_class(one: Sequence[Student], other: Sequence[Student]) -> bool:
    """Whether two rosters that name their students have none in common, whatever their ids."""
    names = [{name_key(row.name) for row in rows} - {""} for rows in (one, other)]
    addresses = [{row.email.casefold() for row in rows} - {""} for rows in (one, other)]
    return all(names) and not (names[0] & names[1] or addresses[0] & addresses[1])


def is_like(row: Participant, sender: Sender) -> bool:
    """Whether a worksheet's row and a submission have a word of their names in common."""
    return bool(set(naming.words(row.name)) & set(naming.words(sender.name)))


def _parts(name: str) -> list[str]:
    """As in hw1_s1002_final. A short number is as likely to be a week's or a version's."""
    return [part for part in re.split(r"[-_ ()]+", name) if not (part.isdigit() and len(part) < 3)]


def _has_own_name(sender: Sender) -> bool:
    """False for one of two files that had to be given longer ids to keep them apart."""
    return sender.is_from_lms or sender.id == naming.safe_id(sender.name)


def _distinct(people: Iterable[Person]) -> list[Person]:
    return list(dict.fromkeys(person.final for person in people))


def _possible_ids(person: Person) -> Iterable[str]:
    sender = person.senders[0] if person.senders else None
    earlier = [each.former_id for each in person.senders if each.former_id]
    if person.listed:
        wanted = person.listed.id
    elif sender:
        wanted = next((each for each in earlier if each != sender.id), sender.id)
    else:
        wanted = naming.safe_id(person.name)
    number = next(iter(person.participants.values()), None)
    yield from [wanted, *([naming.safe_id(f"{wanted[:80]}_{number}")] if number else [])]
    yield from (f"{wanted[:20]}-{count}" for count in itertools.count(2))
