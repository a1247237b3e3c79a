"""Check lesson 07's repaired script for many keys, so that no learner's case fails by luck.

python benchmarks/mysteries.py [--cases 100]
"""

import argparse
import sys

from halfmeasures.frameworks import devices
from halfmeasures.judges.l07_mystery import cases
from halfmeasures.lab.checks import judged
from halfmeasures.lessons import CONVERGES, find_lesson
from halfmeasures.lessons.l07_mystery.scripts import run_script
from halfmeasures.lessons.model import Context


def main() -> int:
    parser = argparse.ArgumentParser(description="Check the repair of many mysteries.")
    parser.add_argument("--cases", type=int, default=100)
    count = parser.parse_args().cases
    lesson, device = find_lesson("07"), devices.select("tensorflow", "cpu")
    runs, failed = [], 0
    for number in range(count):
        case = cases.draw(f"student-{number}")
        answers = {"repair": (case.key, run_script(case.script())["build_model"])}
        verdict = judged(lesson, CONVERGES, answers, Context(number % 10, device), f"s{number}")
        if run := verdict.details.get("convergence"):
            runs.append((run["float16"], run["float32"]))
        if not verdict.passed:
            failed += 1
            print(f"{case.key}: {verdict.message}", flush=True)
    print(
        f"{count - failed} of {count} repairs pass. Lowest float16 accuracy "
        f"{min(half for half, _ in runs):.3f}; furthest behind its twin "
        f"{max(twin - half for half, twin in runs):.3f}."
    )
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
