"""Write the made-up term that docs/instructor.md follows.

python scripts/sample_term.py DIR
"""

import re
import sys
import zipfile
from pathlib import Path

import nbformat
from nbformat.v4 import new_output

from halfmeasures import resources
from halfmeasures.grading import cells

GUIDE = Path(__file__).resolve().parents[1] / "docs/instructor.md"
FIRST, SECOND = "00-float16", "01-custom-activation"
NEEDS_A_DELETED_CELL = "def length(x):\n    return np.float16(np.linalg.norm(widen(x)))"
ANOTHER_WAY = "def length(x):\n    return np.float16(np.linalg.norm(x.astype(np.float32)))"
CANVAS_EXPORT = """\
Student,ID,SIS User ID,SIS Login ID,Section,Week 1 (4711),01-custom-activation (4712)
Points Possible,,,,,100.00,100.00
"Okafor, Mira",101,s1,mira,A,,
"Lindqvist, Tomas",102,s2,tomas,A,,
"Adeyemi, Wen",103,s3,wen,B,,
"""


def solved(lesson: str, length: str | None = None) -> str:
    """The worked solution. With `length`, that answer, under a check that shows a pass."""
    notebook = nbformat.read(resources.solution_notebook(lesson), as_version=4)
    for cell in (cell for cell in notebook.cells if length and cells.exercise(cell) == "length"):
        if cells.role(cell) == cells.ANSWER:
            cell.source = f"# exercise: length\n{length}"
        else:
            cell.outputs = [new_output("stream", text="✓ length: passed (3 points)\n")]
    return str(nbformat.writes(notebook))


def from_the_guide(language: str) -> str:
    return str(re.findall(rf"```{language}\n(.*?)```", GUIDE.read_text("utf-8"), re.S)[0])


def main(folder: Path) -> None:
    texts = {
        "roster.csv": from_the_guide("csv"),
        "course.toml": from_the_guide("toml"),
        "canvas-export.csv": CANVAS_EXPORT,
        f"mail/{FIRST}.ipynb": solved(FIRST, ANOTHER_WAY),
    }
    downloads = {
        "week1.zip": {
            "okaformira_101_9001_hw.ipynb": solved(FIRST, NEEDS_A_DELETED_CELL),
            "lindqvisttomas_102_9002_hw.ipynb": solved(FIRST),
        },
        "week2.zip": {
            "okaformira_101_9101_hw.ipynb": solved(SECOND),
            "lindqvisttomas_102_9102_hw.ipynb": solved(FIRST),
            f"adeyemiwen_103_9103_{SECOND}.ipynb": "",
        },
    }
    if taken := [name for name in (*texts, *downloads) if (folder / name).exists()]:
        sys.exit(f"{folder} has {taken[0]} already. Choose an empty folder.")
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    for name, files in downloads.items():
        with zipfile.ZipFile(folder / name, "w", zipfile.ZIP_DEFLATED) as archive:
            for member, text in files.items():
                archive.writestr(member, text)
    print(f"Wrote {', '.join([*texts, *downloads])}.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
