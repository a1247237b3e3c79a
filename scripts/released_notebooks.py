"""Grade a release's own notebooks with today's grader: each solution in full, each starter 0.

    python scripts/released_notebooks.py dc9a8bd

It reads them from git, so run it in a clone. A solution that has lesson 07's generator write its
answer is expected to score 0, like any submission that does.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
GENERATOR = b"l07_mystery import cases"


def git(*arguments: str) -> bytes:
    return subprocess.check_output(["git", *arguments], cwd=ROOT)


def main() -> int:
    parser = argparse.ArgumentParser(description="Grade the notebooks of a release.")
    parser.add_argument("commit")
    commit = parser.parse_args().commit
    paths = git("ls-tree", "-r", "--name-only", commit, "notebooks", "solutions").decode().split()
    with tempfile.TemporaryDirectory() as scratch:
        given, out = Path(scratch, "in"), Path(scratch, "out")
        for path in (Path(p) for p in paths if p.endswith(".ipynb") and p.count("/") == 2):
            (given / path.parts[0]).mkdir(parents=True, exist_ok=True)
            (given / path.parts[0] / path.name).write_bytes(git("show", f"{commit}:{path}"))
        grade = [sys.executable, "-m", "halfmeasures", "grade", given, "--layout", "folders"]
        subprocess.run([*grade, "--out", out], check=True, stdout=subprocess.DEVNULL)
        rows = json.loads((out / "report.json").read_bytes())["submissions"]
        generated = {p.stem for p in given.glob("solutions/*") if GENERATOR in p.read_bytes()}
    wrong = 0
    for row in rows:
        is_solved = row["student"] == "solutions" and row["lesson"] not in generated
        expected = row["max_score"] if is_solved else 0
        wrong += row["score"] != expected
        print(f"{row['student']:10} {row['lesson']:22} {row['score']}, expected {expected}")
    return int(bool(wrong) or not rows)


if __name__ == "__main__":
    sys.exit(main())
