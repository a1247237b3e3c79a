"""How `halfmeasures grade` grows with the class: its time, and its parent process's memory.

python benchmarks/class_scale.py [LESSON] [--counts 30 100 300]
"""

import argparse
import tempfile
from pathlib import Path

from class_common import timed_grade, write_class

from halfmeasures.lessons import find_lesson


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("lesson", nargs="?", default="00")
    parser.add_argument("--counts", type=int, nargs="+", default=[30, 100, 300])
    arguments = parser.parse_args()
    lesson, first = find_lesson(arguments.lesson), None
    print("submissions  seconds  each  parent MB  against the first: class, time, memory")
    for count in arguments.counts:
        with tempfile.TemporaryDirectory() as folder:
            write_class(Path(folder, "submitted"), lesson, count)
            seconds, memory, _ = timed_grade(Path(folder, "submitted"), Path(folder, "grades"))
        first = first or (count, seconds, memory)
        ratios = (now / then for now, then in zip((count, seconds, memory), first, strict=True))
        shown = "  ".join(f"{ratio:.2f}x" for ratio in ratios)
        print(
            f"{count:11}  {seconds:7.1f}  {seconds / count:4.2f}  {memory:9.0f}  {shown}",
            flush=True,
        )


if __name__ == "__main__":
    main()
