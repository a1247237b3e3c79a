"""The manual's links lead somewhere, its references are complete, and its examples run."""

import argparse
import doctest
import inspect
import re
import tomllib
from pathlib import Path

import pytest

from halfmeasures import cli, lab, numerics
from halfmeasures.classroom import course_schema
from halfmeasures.classroom.course import read_course

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.S | re.M)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [target for target in targets if not re.match(r"[a-z]+:", target)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not resolves(link)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert [page.name for page in PAGES[1:] if page not in linked] == []


@pytest.mark.parametrize("package", [lab, numerics], ids=["lab", "numerics"])
def test_the_reference_has_every_public_name(package):
    section = read("reference.md").split(f"\n## {package.__name__}\n")[1].split("\n## ")[0]
    described = re.findall(r"^(?:###|\|) `(\w+)", section, re.M)
    assert [name for name in package.__all__ if name not in described] == []


def test_the_reference_gives_the_real_parameters():
    public = {name: getattr(each, name) for each in (lab, numerics) for name in each.__all__}
    for name, shown in re.findall(r"^### `([\w.]+)\((.*)\)`", read("reference.md"), re.M):
        owner, _, method = name.partition(".")
        function = getattr(public[owner], method) if method else public[owner]
        real = [each for each in inspect.signature(function).parameters if each != "self"]
        assert re.findall(r"(?:^|, )(\w+)", shown) == real, name


def test_the_references_examples_give_what_they_show(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    session = "\n".join(blocks(read("reference.md"), "pycon"))
    examples = doctest.DocTestParser().get_doctest(session, {}, "reference.md", None, 0)
    runner = doctest.DocTestRunner(Colourless(), optionflags=doctest.ELLIPSIS)
    results = runner.run(examples)
    assert results.attempted
    assert not results.failed


class Colourless(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        return super().check_output(want, re.sub(r"\x1b\[[\d;]*m", "", got), optionflags)


@pytest.fixture
def commands(monkeypatch):
    """Each command's parser, from the one that `main` builds."""
    built = []

    def keep(parser, argv):
        built.append(parser)
        return argparse.Namespace(run=lambda arguments: 0)

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", keep)
    cli.main([])
    return next(each.choices for each in built[0]._actions if isinstance(each.choices, dict))


def test_every_command_is_documented_with_exactly_its_options(commands):
    sections = dict(re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", read("commands.md"), re.S | re.M))
    decisions = re.findall(r"^\| `([a-z][a-z-]*) ", sections["Decisions"], re.M)
    options = {heading: set() for heading in sections}
    for name, parser in commands.items():
        heading = "Decisions" if name in decisions else name
        assert heading in sections, name
        for action in parser._actions:
            options[heading] |= set(action.option_strings) - {"-h", "--help"}
            for choice in action.choices or ():
                assert f"{choice}`" in sections[heading] + sections["grade"], (name, choice)
    for heading, section in sections.items():
        first_column = " ".join(re.findall(r"^\| (`--.*?) \|", section, re.M))
        assert set(re.findall(r"--[a-z-]+", first_column)) == options[heading], heading


def test_the_course_files_example_is_valid_and_has_every_setting(tmp_path):
    page = read("course-file.md")
    example = blocks(page, "toml")[0]
    (tmp_path / "course.toml").write_text(example, encoding="utf-8")
    read_course(tmp_path / "course.toml")
    given = course_schema.check(tomllib.loads(example))
    for table in (given, given.late, given.limits, *given.lessons.values()):
        assert table.model_fields_set == set(type(table).model_fields)
        settings = table.model_fields_set - {"late", "lessons", "limits"}
        assert [name for name in settings if f"\n| `{name}` |" not in page] == []
