"""The manual is short, its references are complete, and its examples run.

The site's build checks its links.
"""

import argparse
import doctest
import inspect
import re
import tomllib
from dataclasses import fields
from pathlib import Path

import pytest

from halfmeasures import cli, lab, numerics
from halfmeasures.authoring.verify import Proof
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


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [target for target in targets if not re.match(r"[a-z]+:", target)]


def test_the_manual_is_short_enough_to_finish():
    """Words are counted as `wc -w README.md docs/*.md` counts them."""
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in PAGES) <= 16_000


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_one_thing_has_one_name(page):
    """They are submissions and probes."""
    assert re.findall(r"\bhand-ins?\b|\b(?:a|close) look\b", prose(page), re.I) == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert [page.name for page in PAGES[1:] if page not in linked] == []


@pytest.mark.parametrize("package", [lab, numerics], ids=["lab", "numerics"])
def test_the_reference_has_every_public_name(package):
    section = read("reference.md").split(f"\n## {package.__name__}\n")[1].split("\n## ")[0]
    described = re.findall(r"^[-|] `(\w+)", section, re.M)
    assert [name for name in package.__all__ if name not in described] == []


def test_the_reference_gives_the_real_parameters():
    public = {name: getattr(each, name) for each in (lab, numerics) for name in each.__all__}
    calls = re.findall(r"^- `([\w.]+)\(([^`]*)\)`", read("reference.md"), re.M)
    assert calls
    for name, shown in calls:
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


def test_every_command_is_listed(commands):
    assert set(re.findall(r"^\| `([a-z-]+)` \|", read("commands.md"), re.M)) == set(commands)


def test_help_explains_every_option(commands):
    """The manual leaves them to it."""
    unexplained = [
        (name, action.option_strings)
        for name, parser in commands.items()
        for action in parser._actions
        if action.option_strings and not (action.help or action.choices)
    ]
    assert unexplained == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_line_has_real_options(page, commands):
    text = page.read_text(encoding="utf-8")
    code = "\n".join([*blocks(text, "sh"), *re.findall(r"`([^`]+)`", prose(page))])
    for name, rest in re.findall(r"(?:halfmeasures|run\.py) ([a-z-]+)([^#\n]*)", code):
        ours = rest.partition("train.py")[0]
        if name != "test":
            known = commands[name]._option_string_actions
            assert set(re.findall(r"--[a-z-]+", ours)) <= set(known), (name, rest)


@pytest.mark.parametrize("command, option", [("grade", "--layout"), ("export", "--format")])
def test_every_lms_format_is_described(commands, command, option):
    table = read("lms.md").split(f"\n| `{option}` |")[1].split("\n\n")[0]
    choices = commands[command]._option_string_actions[option].choices
    assert set(re.findall(r"^\| `([a-z-]+)` \|", table, re.M)) == set(choices)


def test_every_key_of_a_verified_lesson_is_named():
    assert [
        each.name for each in fields(Proof) if f"`{each.name}`" not in read("commands.md")
    ] == []


def test_the_course_files_example_is_valid_and_has_every_setting(tmp_path):
    page = read("course-file.md")
    example = blocks(page, "toml")[0]
    (tmp_path / "course.toml").write_text(example, encoding="utf-8")
    read_course(tmp_path / "course.toml")
    given = course_schema.check(tomllib.loads(example))
    for table in (given, given.late, given.limits, *given.lessons.values()):
        assert table.model_fields_set == set(type(table).model_fields)
        settings = table.model_fields_set - {"late", "lessons", "limits"}
        assert [name for name in settings if not re.search(rf"`{name}\b", page)] == []
