"""`halfmeasures site`: what it runs, what it refuses, and what it leaves alone."""

import doctest
from pathlib import Path

import nbformat
import pytest

from halfmeasures import resources
from halfmeasures.authoring.known_answers import notebook
from halfmeasures.cli import main
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.lessons import all_lessons, find_lesson
from halfmeasures.website import build, contents, destination, outputs
from submissions import LIGHT, add_cell

ROOT = Path(__file__).parents[2]


@pytest.fixture
def lesson_with(monkeypatch, tmp_path):
    """Lesson 00, with further cells after the check of `length`."""

    def add(*sources):
        for copy in ("starter", "solution"):
            changed, path = notebook(LIGHT, copy), tmp_path / f"{copy}.ipynb"
            at = [cell.id for cell in changed.cells].index("test-length") + 1
            for number, source in reversed([*enumerate(sources)]):
                cell = add_cell(changed, source, after="test-length").cells[at]
                cell.id, cell.metadata.halfmeasures = f"new-{number}", {"role": "demo"}
            nbformat.write(changed, path)
            monkeypatch.setattr(resources, f"{copy}_notebook", lambda _, path=path: path)
        return find_lesson(LIGHT)

    return add


def test_only_a_cell_that_waits_for_a_pass_shows_the_solutions_output(lesson_with):
    use = "print(length(np.float16([300, 400])))"
    where = "import inspect\nprint(inspect.getfile(length), inspect.getfile(np))"
    shown = outputs.run(lesson_with(use, f'if lab.passed("length"):\n    {use}', where), print)
    texts = ["".join(each.text for each in shown[f"new-{n}"].outputs) for n in range(3)]
    assert texts == ["inf\n", "500.0\n", "<cell> .../numpy/__init__.py\n"]
    assert [name for name, each in shown.items() if each.is_solved] == ["new-1"]


def test_a_lesson_that_fails_here_stops_the_build(lesson_with, tmp_path, capsys):
    lesson_with("1 / 0")
    assert main(["site", "00", "--out", str(tmp_path / "out")]) == 2
    error = capsys.readouterr().err
    assert "00-float16 does not run on this machine" in error
    assert "ZeroDivisionError" in error
    assert not (tmp_path / "out").exists()


def test_a_named_lesson_needs_its_framework(monkeypatch, capsys):
    monkeypatch.setattr(type(find_lesson("08").adapter), "is_installed", lambda _: False)
    assert main(["site", "08"]) == 2
    assert "08-autocast: " in capsys.readouterr().err


def test_a_broken_link_or_anchor_fails_the_build_and_the_readme_has_none(tmp_path):
    source = tmp_path / "source"
    contents.write("", source)
    for lesson in all_lessons():
        empty = nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell("# A lesson")])
        empty.metadata.language_info = {"name": "python"}
        nbformat.write(empty, source / "lessons" / f"{lesson.id}.ipynb")
    readme = contents.with_lesson_links((ROOT / "README.md").read_text())
    broken = "[a](docs/no-page.md) [b](docs/learner.md#no-heading) ![c](docs/no-image.png)"
    (source / "README.md").write_text(f"---\norphan: true\n---\n{readme}\n\n{broken}\n")
    with pytest.raises(HalfMeasuresError) as raised:
        build.render(source, tmp_path / "html")
    problems = str(raised.value).splitlines()[1:]
    assert len(problems) == 3, problems
    for name in ("no-page", "no-heading", "no-image"):
        assert any(line.startswith("README.md:") and name in line for line in problems)


def test_a_folder_or_a_file_of_the_users_is_refused_before_anything_runs(tmp_path, capsys):
    mine = tmp_path / "out/thesis.txt"
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    for out in (tmp_path / "out", mine):
        assert main(["site", "--out", str(out)]) == 2
        assert "Give --out a" in capsys.readouterr().err
    assert mine.read_text() == "mine"


def test_a_second_build_removes_only_what_the_first_wrote(tmp_path):
    def folder(name, *files):
        for file in files:
            (tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / file).write_text(name)
        return tmp_path / name

    out = folder("out", ".git/HEAD")
    destination.deliver(folder("first", "index.html", "docs/old.html"), out)
    folder("out", "CNAME", "docs/mine.html")
    outside = folder("beside", "kept.txt") / "kept.txt"
    with (out / destination.LISTING).open("a") as listing:
        listing.write(f"\n../beside/kept.txt\n{outside}")
    destination.deliver(folder("second", "index.html"), out)
    left = {str(p.relative_to(out)): p.read_text() for p in out.rglob("*") if p.is_file()}
    assert left == {
        "index.html": "second",
        destination.LISTING: "index.html",
        **dict.fromkeys([".git/HEAD", "CNAME", "docs/mine.html"], "out"),
    }
    assert outside.exists()


def test_the_first_pages_failure_and_cure_are_real():
    import torch

    text = Path(contents.__file__).with_name("first_page.md").read_text().replace("```", "")
    examples = doctest.DocTestParser().get_doctest(text, {"torch": torch}, "first", None, 0)
    assert doctest.DocTestRunner().run(examples) == (0, 4)
