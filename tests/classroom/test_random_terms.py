"""Over random terms: a repeated command changes no grade, nothing is lost, and nobody merges.

Any command may be killed at any of its writes. Run again, it ends as in a folder that was spared.
"""

import os
import shutil
import tempfile
from contextlib import ExitStack, chdir, suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from nbgrader.api import Gradebook

from classroom.support import blank, mark, partly, right, run, write_zip
from halfmeasures.classroom import session
from halfmeasures.classroom.course import Course
from halfmeasures.classroom.records import gradebook, record
from halfmeasures.classroom.records.entries import Decision, ManualMark, Submission
from submissions import LIGHT, as_bytes, submission
from sweeps import sweep

SECOND = "01-custom-activation"
NOTEBOOKS = {
    LIGHT: [right(), partly(), blank(), right("more = 1"), b""],
    SECOND: [as_bytes(submission(SECOND, solved=False)), b"{"],
}
# Two are namesakes. Each file's name ends in its true sender's number, which nothing else reads.
NAMES = ["Mira Okafor", "Sam Lee", "Sam Lee", "Wen Adeyemi"]
people, lessons = st.sampled_from(range(len(NAMES))), st.sampled_from([LIGHT, LIGHT, SECOND])
picks, kills = st.integers(0, 99), st.none() | st.integers(0, 14)


class Killed(BaseException):
    pass


def read(out):
    with session.opened(Path(out), Course(), print, dry_run=True, create=True) as held:
        return held.term


def grades(out):
    return {(each.person.id, each.lesson): each.summary for each in read(out).standings}


class Terms(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.stack.enter_context(chdir(self.stack.enter_context(tempfile.TemporaryDirectory())))
        self.commands, self.sent, self.comments, self.count = [], {}, {}, 100

    def teardown(self):
        self.stack.close()

    @initialize(lms=st.sampled_from(["canvas", "moodle"]))
    def choose_an_lms(self, lms):
        self.lms = lms

    @precondition(lambda self: self.sent)
    @rule(points=st.sampled_from([10, 20]), percent=st.sampled_from([0, 10]))
    def edit_the_course(self, points, percent):
        late = f"[late]\npercent_per_day = {percent}\n"
        lesson = f"[lessons.00]\npoints = {points}\ndue = 2026-03-01T12:00:00Z\n"
        Path("course.toml").write_text(f"format = 1\n{late}{lesson}")
        assert run("show") == 0

    @precondition(lambda self: self.sent)
    @rule()
    def join_a_copy(self):
        """Into this folder it brings nothing, and into an empty one every grade."""
        for name in ("copy", "empty"):
            shutil.rmtree(name, ignore_errors=True)
        count = len(read(shutil.copytree("grades", "copy")).record.entries)
        assert run("join", "copy") == 0
        assert len(read("grades").record.entries) == count
        course = read("grades").course
        with session.opened(
            Path("empty"), course.replace(path=Path("c")), print, create=True
        ) as held:
            held.join(Path("copy"))
            joined = {(s.person.id, s.lesson): s.summary for s in held.refresh().standings}
        assert joined == grades("grades")

    def do(self, *words, kill=None):
        self.commands.append(words)
        if kill is None:
            return run(*words)
        shutil.rmtree("spared", ignore_errors=True)
        if Path("grades").exists():
            shutil.copytree("grades", "spared")
        run(*words, "--out", "spared")
        left = [kill]

        def dying(write):
            def wrapped(*given):
                left[0] -= 1
                if left[0] < 0:
                    raise Killed
                return write(*given)

            return wrapped

        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            for owner, name in ((Path, "replace"), (record.Record, "save"), (gradebook, "_remove")):
                patch.setattr(owner, name, dying(getattr(owner, name)))
            run(*words)
        status = run(*words)
        assert grades("grades") == grades("spared")
        return status

    def new_name(self):
        self.count += 1
        return self.count

    def keep(self, status, files):
        if status != 2:
            self.sent |= files

    @rule(lesson=lessons, sent=st.dictionaries(people, picks, min_size=1), kill=kills)
    def download(self, lesson, sent, kill):
        files = {}
        if self.lms == "moodle" and (namesakes := sent.keys() & {1, 2}):
            # Moodle's numbers change each week, so one Sam Lee alone would rightly seem unique.
            sent = sent | dict.fromkeys((1, 2), sent[min(namesakes)])
        for who, pick in sent.items():
            pool = NOTEBOOKS[LIGHT if pick > 85 else lesson]
            name = NAMES[who] + " Smith" * (pick % 7 == 0)
            start = f"{name.replace(' ', '').lower()}_{500 + who}_{self.new_name()}_"
            if self.lms == "moodle":
                start = f"{name}_{10 * (lesson == SECOND) + who + 1}_assignsubmission_file/"
            files[f"{start}hw by{who}.ipynb"] = pool[pick % len(pool)]
        path = write_zip(f"{self.new_name()}.zip", files)
        self.keep(
            self.do("grade", path, "--lesson", lesson, kill=kill),
            dict.fromkeys(files.items(), 1),
        )

    @rule(who=people, pick=picks, kill=kills)
    def email(self, who, pick, kill):
        path = Path(f"mail{self.new_name()} by{who}.ipynb")
        path.write_bytes(content := NOTEBOOKS[LIGHT][pick % 4])
        self.keep(
            self.do("grade", path, "--student", f"s{who}", kill=kill), {(path.name, content): 1}
        )

    @precondition(lambda self: self.commands)
    @rule(listed=st.sets(people, min_size=1), with_canvas_ids=st.booleans(), pick=picks)
    def roster(self, listed, with_canvas_ids, pick):
        listed |= {1, 2} if listed & {1, 2} else set()  # Or a name would rightly seem to be unique.
        rows = [
            f"s{who},{NAMES[who]},{500 + who if with_canvas_ids else ''}" for who in sorted(listed)
        ]
        Path(path := f"{self.new_name()}.csv").write_text("\n".join(["id,name,canvas id", *rows]))
        earlier = [each for each in self.commands if each[0] == "grade"]
        self.do(*earlier[pick % len(earlier)], "--roster", path)

    @precondition(lambda self: self.sent)
    @rule(pick=picks, score=st.sampled_from([0, 1.5]))
    def mark_by_hand(self, pick, score):
        with Gradebook("sqlite:///grades/gradebook.db") as book:
            rows = sorted(each.student_id for each in book.assignment_submissions(LIGHT))
        if rows:
            mark(rows[pick % len(rows)], score, comment := f"Comment {self.new_name()}")
            self.comments[comment] = score
            assert run("export") == 0

    @precondition(lambda self: self.sent)
    @rule(
        action=st.sampled_from(["choose", "drop", "set-grade", "excuse", "late", "extend", "undo"]),
        pick=picks,
        kill=kills,
    )
    def decide(self, action, pick, kill):
        term = read("grades")
        numbers = (
            [d.number for d in term.record.all(Decision)]
            if action == "undo"
            else list(term.submissions)
        )
        if action in ("set-grade", "excuse", "extend") and term.students:
            person = term.students[pick % len(term.students)]
            self.do(action, person.id, "00", *[pick % 10] * (action != "excuse"), kill=kill)
        elif numbers and action in ("choose", "drop", "late", "undo"):
            days = [pick % 4] * (action == "late")
            self.do(action, numbers[pick % len(numbers)], *days, kill=kill)

    @precondition(lambda self: self.commands)
    @rule(pick=picks)
    def repeat(self, pick):
        words, before = self.commands[pick % len(self.commands)], grades("grades")
        run(*words)
        assert grades("grades") == before, words

    @invariant()
    def nothing_is_lost_and_nobody_merges(self):
        term = read("grades")
        kept = {term.record.file(each.sha256).read_bytes() for each in term.record.all(Submission)}
        assert {content for _, content in self.sent} <= kept
        senders = {}
        for sent in term.submissions.values():
            [person] = term.people.owners[sent.number]
            assert senders.setdefault(person, sent.path[-7]) == sent.path[-7], person
        marks = [each for each in term.record.all(ManualMark) if each.item == "comment"]
        assert {each.value for each in marks} == self.comments.keys()
        latest = {term.people.owners[each.submission][0]: each.value for each in marks}
        for person, comment in latest.items():
            standing = term.standing(person, LIGHT)
            assert standing.marks["comment", "length"].value == comment


@pytest.mark.usefixtures("run_once")
@pytest.mark.parametrize("count", [2, sweep(25)])
def test_random_terms(count):
    """HALFMEASURES_TEST_TERMS sets another count."""
    chosen = settings(
        max_examples=int(os.environ.get("HALFMEASURES_TEST_TERMS", count)),
        stateful_step_count=14,
        derandomize=True,
        phases=[Phase.generate],  # Shrinking a whole term is too slow.
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Terms, settings=chosen)
