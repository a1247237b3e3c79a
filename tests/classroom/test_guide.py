"""The instructor's guide, followed from an empty folder, prints what it says that it does."""

import json
import re
import runpy
import shlex
from pathlib import Path

import pytest

from classroom.support import read_csv, run, standing

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs/instructor.md").read_text(encoding="utf-8")
TERM = GUIDE[GUIDE.index("A week takes") : GUIDE.index("## Marking by hand")]


def words(text):
    return " ".join(text.split())


@pytest.fixture
def sample_term(run_once, tmp_path):
    runpy.run_path(str(ROOT / "scripts/sample_term.py"))["main"](tmp_path)


@pytest.mark.usefixtures("sample_term")
def test_the_guides_term(capsys):
    for language, block in re.findall(r"```(\w+)\n(.*?)```", TERM, re.S):
        if language == "text":
            printed = words(capsys.readouterr().out)
            for part in block.split("..."):
                assert words(part) in printed
        for line in block.splitlines() if language == "sh" else ():
            assert run(*shlex.split(line, comments=True)[1:]) == ("week2.zip" in line), line
    assert list(standing().values()) == [18, 10, 20, "refused", 18, "excused"]


@pytest.mark.usefixtures("sample_term")
def test_the_guides_one_week_needs_only_a_download_and_its_report_is_documented():
    for name in ("course.toml", "roster.csv"):
        Path(name).unlink()
    for line in re.search(r"```sh\n(.*?)```", TERM, re.S)[1].splitlines():
        assert run(*shlex.split(line, comments=True)[1:]) == 0, line
    assert [row[5] for row in read_csv(Path("grades/grades.csv"))[1:]] == ["10", "7"]

    report = json.loads(Path("grades/report.json").read_text(encoding="utf-8"))
    submission = report["submissions"][0]
    page = (ROOT / "docs/record.md").read_text(encoding="utf-8")
    keys = [*report, *submission, *submission["exercises"][0]]
    assert [key for key in keys if f"`{key}`" not in page] == []
