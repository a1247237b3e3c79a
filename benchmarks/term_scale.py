"""How `halfmeasures export`, with the class page, grows with a whole term.

    python benchmarks/term_scale.py [--counts 300 1000 3000] [--keep DIR]

The term is made up, and no notebook is run: its outcomes are entered in the record directly.
Each student has all eight lessons, with some missing, damaged, late or handed in twice.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from nbgrader.api import Gradebook

from halfmeasures import resources
from halfmeasures.classroom import session
from halfmeasures.classroom.course import Course
from halfmeasures.classroom.intake.naming import CANVAS, Sender
from halfmeasures.classroom.intake.rosters import Student
from halfmeasures.classroom.records.entries import Download, GradingRun, Roster, Submission
from halfmeasures.classroom.records.record import Record
from halfmeasures.lessons import Lesson, all_lessons


def enter_lesson(record: Record, lesson: Lesson, students: list[Student]) -> None:
    dice, download = random.Random(lesson.id), record.add(Download(paths=(f"{lesson.id}.zip",)))
    executed = json.loads(resources.starter_notebook(lesson.id).read_bytes())
    notebook = record.store(json.dumps(executed).encode())
    for student in students:
        for _ in range(dice.choices((0, 1, 2), (3, 92, 5))[0]):
            attachment, is_late = len(record.entries), dice.random() < 0.05
            name = f"student_{student.canvas_id}"
            submission = record.add(
                Submission(
                    download=download.number,
                    path=f"{lesson.id}.zip/{name}_{attachment}_hw.ipynb",
                    location="",
                    sha256=f"{attachment:064}",
                    sender=Sender(CANVAS, name, "student", student.canvas_id, is_late, attachment),
                    lesson=lesson.id,
                    assignment=lesson.id,
                    problem="The file is empty." if dice.random() < 0.005 else None,
                )
            )
            if not submission.problem:
                exercises = [_exercise(dice, *each) for each in lesson.points.items()]
                record.add(
                    GradingRun(
                        submission=submission.number, key="", exercises=exercises, notebook=notebook
                    )
                )


def _exercise(dice: random.Random, name: str, points: int) -> dict[str, object]:
    turn = dice.choices((None, "overflows", "not-float16", "raises"), (80, 10, 6, 4))[0]
    return {
        "id": name,
        "score": 0 if turn else points,
        "max_score": points,
        "message": "A made-up verdict, about as long as a real one. " * (3 if turn else 1),
        "turn": turn,
        "key": None,
        "untouched": turn == "overflows" and dice.random() < 0.4,
    }


def make_term(out: Path, count: int) -> None:
    students = [
        Student(f"s{n}", f"Student {n}", (f"s{n}",), canvas_id=str(n), section="ABCD"[n % 4])
        for n in range(1001, 1001 + count)
    ]
    with session.opened(out, Course(), print, create=True) as held:
        held.record.add(Roster(path="roster.csv", students=tuple(students)))
        for lesson in all_lessons()[:8]:
            enter_lesson(held.record, lesson, students)
        held.publish()
    with Gradebook(f"sqlite:///{out}/gradebook.db") as book:  # For the export to take in.
        for shown in book.assignment_submissions(all_lessons()[0].id)[:10]:
            shown.notebooks[0].grades[0].manual_score = 1
        book.db.commit()


def timed(*arguments: object, cwd: Path) -> float:
    started = time.monotonic()
    command = [sys.executable, "-m", "halfmeasures", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, cwd=cwd)
    return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--counts", type=int, nargs="+", default=[300, 1000, 3000])
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for the results folders")
    arguments, first = parser.parse_args(), None
    print("students  export s  ms a student  page MB  against the first: class, time")
    for count in arguments.counts:
        with tempfile.TemporaryDirectory() as scratch:
            out = ((arguments.keep or Path(scratch)) / f"grades-{count}").resolve()
            make_term(out, count)
            seconds = timed("export", out, cwd=Path(scratch))
            size = (out / "class.html").stat().st_size / 2**20
        first = first or (count, seconds)
        ratios = f"{count / first[0]:.2f}x  {seconds / first[1]:.2f}x"
        print(f"{count:8}  {seconds:8.1f}  {1000 * seconds / count:12.1f}  {size:7.1f}  {ratios}")


if __name__ == "__main__":
    main()
