"""The instructor's guide, followed from an empty folder, prints what it says that it does."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from classroom.support import read_csv, run, standing

ROOT = Path(__file__).parents[2]


def words(text):
    """Without the times, which are the reader's own."""
    return " ".join(re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d|\.\.\.", "", text).split())


@pytest.mark.usefixtures("run_once")
def test_the_guides_term(tmp_path, capsys):
    runpy.run_path(str(ROOT / "scripts/sample_term.py"))["main"](tmp_path)
    guide = (ROOT / "docs/instructor.md").read_text()
    term = guide[guide.index("## Week 1") : guide.index("## Marks and")]
    for language, block in re.findall(r"```(\w+)\n(.*?)```", term, re.S):
        if language == "text":
            assert words(block) in words(capsys.readouterr().out)
        for line in block.splitlines() if language == "sh" else ():
            assert run(*shlex.split(line)[1:]) == ("week2.zip" in line), line
    assert list(standing().values()) == [18, 10, 20, "refused", 18, "excused"]


@pytest.mark.usefixtures("run_once")
def test_the_guides_one_week_needs_only_a_download(tmp_path):
    runpy.run_path(str(ROOT / "scripts/sample_term.py"))["main"](tmp_path)
    for name in ("course.toml", "roster.csv"):
        Path(name).unlink()
    week = re.search(r"```sh\n(.*?)```", (ROOT / "docs/instructor.md").read_text(), re.S)[1]
    for line in week.splitlines():
        assert run(*shlex.split(line, comments=True)[1:]) == 0, line
    assert [row[5] for row in read_csv(Path("grades/grades.csv"))[1:]] == ["10", "7"]
