"""The grader's own work on a notebook, which no time limit covers, on the worst code we know.

    python benchmarks/intake_bounds.py

Each kind is read and planned at 200 KB, and at the limit of 2 MB, in cells as long as will be read.
"""

import json
import time
from collections.abc import Callable

from halfmeasures import resources
from halfmeasures.grading import review
from halfmeasures.grading.answers import Reading, moments
from halfmeasures.grading.names import LONGEST_CELL
from halfmeasures.grading.origin import origin_of
from halfmeasures.grading.parsed import identify
from halfmeasures.grading.reading import read_cells
from halfmeasures.grading.recognise import recognise

MAX_CELLS = 1900
KINDS = {
    "one shell line": lambda size: ["!" + "pip " * (size // 4)],
    "continued shell lines": lambda size: ["!pip \\\n" * (size // 7)],
    "magics": lambda size: ["%time x\n!ls\n" * (size // 12)],
    "spaces": lambda size: [" " * size + "x", "#" + " " * 100],
    "one long word": lambda size: ["%a\n" + "a" * size],
    "functions": lambda size: ["".join(f"def f{n}():g\n" for n in range(size // 15))],
    "checks": lambda size: ["".join(f"lab.check('length',f{n})\n" for n in range(size // 27))],
    "imports": lambda size: ["from halfmeasures.lab import " + "hint, " * (size // 6) + "x"],
    "a chain of cells": lambda size: [
        f"# exercise: length\nlength = v{n} = v{n + 1}\nlab.check('length', v{n})\n#{'-' * 950}"
        for n in range(min(MAX_CELLS, size // 1050))
    ],
}


def notebook_of(make: Callable[[int], list[str]], size: int) -> list[str]:
    if max(map(len, whole := make(size))) < LONGEST_CELL:
        return whole
    return [f"{cell}\n#{n}" for n in range(size // 95_000) for cell in make(95_000)]


def seconds(sources: list[str]) -> float:
    notebook = json.loads(resources.starter_notebook("00-float16").read_bytes())
    for count, source in enumerate(sources, 1):
        notebook["cells"].append({"cell_type": "code", "source": source, "execution_count": count})
    content, started = json.dumps(notebook).encode(), time.process_time()
    cells = read_cells(content)
    submission = identify(cells, recognise(cells))
    for reading in Reading:
        for answer in (a for moment in moments(submission, reading) for a in moment.values()):
            answer.signature(answer.influences)
            origin_of(submission.lesson, answer)
    review.lines_reaching_in(submission, {})
    return time.process_time() - started


def main() -> None:
    seconds(["x"])
    print(f"{'':22}  200 KB    2 MB   ratio")
    for kind, make in KINDS.items():
        small, large = (seconds(notebook_of(make, size)) for size in (200_000, 2_000_000))
        print(f"{kind:22}  {small:4.2f} s  {large:4.2f} s  {large / small:5.1f}x", flush=True)


if __name__ == "__main__":
    main()
