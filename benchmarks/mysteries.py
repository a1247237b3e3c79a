"""Check a capstone for many keys, so that no learner's case passes or fails by luck.

    python benchmarks/mysteries.py [LESSON ...] [--cases 100] [--device gpu]

The repaired script must pass. Each of its two faults, left alone, must do harm to the training run
and fail the checks. The script as it is handed out must fail the first check.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from halfmeasures import judges
from halfmeasures.judges.examiner import Examiner, conclude
from halfmeasures.judges.keyed.case import Case, Fault
from halfmeasures.lessons import CONVERGES, Lesson, all_lessons, driving, find_lesson
from halfmeasures.lessons.model import Context
from halfmeasures.lessons.verdict import Verdict


def verdict(
    examiner: Examiner, context: Context, case: Case, faults: Iterable[Fault], exercise: str
) -> Verdict:
    """That of one check alone, whether or not those that it needs would pass."""
    lesson = examiner.lesson
    assert lesson.run_script
    names = lesson.run_script(case.script(faults), {})
    answer = tuple(names[name] for name in ("KEY", "build_model", "train") if name in names)
    given = {case.exercise: answer} if exercise == CONVERGES else answer
    return conclude(
        examiner.examine(exercise, case.key, context.device.label),
        lambda task: driving.drive(lesson, exercise, given, task.inputs, context),
    )


def check(lesson: Lesson, count: int, kind: str) -> int:
    """Print the figures, and return how many things went wrong."""
    device, problems = lesson.device(kind), []
    runs: dict[str, list[tuple[float, float] | None]] = defaultdict(list)
    for number in range(count):
        case = judges.module_of(lesson, "cases").draw(f"student-{number}")
        context = Context(number % 10, device)
        train_twin = partial(driving.train_twin, lesson, context=context)
        examiner = Examiner(lesson, context.seed, train_twin, secret=f"s{number}")
        judged = partial(verdict, examiner, context, case)
        for faults in ((), case.faults):
            if (repair := judged(faults, case.exercise)).passed == bool(faults):
                problems.append(f"{case.key}, with {len(faults)} faults: {repair.message}")
        for faults in ([], *([fault] for fault in case.faults)):
            name = faults[0].name if faults else "none"
            training = judged(faults, CONVERGES)
            run = training.details.get("convergence")
            runs[name].append(run and (run["float16"], run["float32"]))
            if training.passed == bool(faults):
                problems.append(f"{case.key}, fault {name}: {training.message}")
    print(f"{lesson.id}\n| fault left in | keys | raise | accuracy | behind the twin by |")
    print("|---" * 5 + "|")
    for name, all_runs in runs.items():
        ended = [each for each in all_runs if each]
        figures = [half for half, _ in ended], [twin - half for half, twin in ended]
        spans = (f"{min(each):.3f} to {max(each):.3f}" if each else "" for each in figures)
        print(f"| {name} | {len(all_runs)} | {len(all_runs) - len(ended)} | {' | '.join(spans)} |")
    print(f"{len(problems)} wrong verdicts in {count} keys.", *problems, sep="\n", flush=True)
    return len(problems)


def main() -> int:
    parser = argparse.ArgumentParser(description="Check a capstone's scripts for many keys.")
    parser.add_argument("lessons", nargs="*")
    parser.add_argument("--cases", type=int, default=100)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    arguments = parser.parse_args()
    lessons = map(find_lesson, arguments.lessons) if arguments.lessons else all_lessons()
    wrong = [check(each, arguments.cases, arguments.device) for each in lessons if each.keyed]
    return int(any(wrong))


if __name__ == "__main__":
    sys.exit(main())
