"""Grade seeded learners who work through lesson 00 at random, in a real IPython shell.

    python benchmarks/random_learners.py [--count 500] [--keep DIR]

The exit status is 1 if any grade is wrong. tests/random_learner.py is the learner.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from contextlib import chdir
from pathlib import Path

from class_common import timed_grade

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from random_learner import Learner, judge


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for the notebooks and results")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve()
        (folder / "class").mkdir(parents=True)
        learners = {f"seed{seed}": Learner(seed) for seed in range(arguments.count)}
        with chdir(scratch):
            for name, learner in learners.items():
                (folder / "class" / f"{name}.ipynb").write_bytes(learner.work())
        timed_grade(folder / "class", folder / "grades")
        rows = json.loads((folder / "grades/report.json").read_text())["submissions"]
    tally: Counter[str] = Counter()
    for row in rows:
        results = [(e["id"], e["score"] > 0, bool(e["saved_pass"])) for e in row["exercises"]]
        verdicts = judge(learners[row["student"]], results)
        tally.update(verdicts)
        if "pass on show: the note" in verdicts or any(map(str.isupper, verdicts)):
            print(row["student"], verdicts)
    for verdict, count in sorted(tally.items()):
        print(f"{count:5}  {verdict}")
    return int(any(map(str.isupper, tally)))


if __name__ == "__main__":
    sys.exit(main())
