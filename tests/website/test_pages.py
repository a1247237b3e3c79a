"""The built site's files."""

import json
import re
import shutil
import sys
import tempfile
import zipfile
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup

import solution_lines
from halfmeasures import judges
from halfmeasures.authoring.known_answers import notebook
from halfmeasures.grading import cells
from halfmeasures.lessons import all_lessons, find_lesson
from halfmeasures.website.outputs import EXAMPLE_KEY


@pytest.fixture(scope="module")
def pages(site):
    paths = [p for p in site.folder.rglob("*.html") if not {"lite", "_static"} & set(p.parts)]
    return {path: BeautifulSoup(path.read_text(), "html.parser") for path in paths}


@pytest.fixture
def article(site, pages):
    return lambda name: pages[site.folder / f"{name}.html"].article


def test_no_file_has_a_line_of_a_worked_solution(site):
    assert solution_lines.leaks(site.folder) == {}


def test_nor_has_either_capstones_example(tmp_path):
    for lesson in (lesson for lesson in all_lessons() if lesson.keyed):
        script = judges.module_of(lesson, "cases").draw(EXAMPLE_KEY).broken_script()
        (tmp_path / f"{lesson.id}.py").write_text(script)
    assert solution_lines.leaks(tmp_path) == {}


def test_such_a_line_would_be_found_in_a_page_a_notebook_or_a_wheel(site, tmp_path):
    solutions = site.installed / "halfmeasures/_course/solutions"
    shutil.copy(solutions / "13-capstone/13-capstone.ipynb", tmp_path)
    with zipfile.ZipFile(tmp_path / "a.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.write(solutions / "00-float16/lesson.py", "lesson.py")
    (tmp_path / "a.html").write_text("<span>wide</span> &#61; <b>x</b>.astype(np.float32)")
    found = solution_lines.leaks(tmp_path)
    assert found["a.html"] == {"wide=x.astype(np.float32)"}
    assert "ifexponent==0:" in found["a.whl/lesson.py"]
    assert any(line.startswith('faults=[("') for line in found["13-capstone.ipynb"])


def test_every_link_is_relative_and_leads_somewhere_and_nothing_loads_from_outside(site, pages):
    anchors = {path: {tag["id"] for tag in page.select("[id]")} for path, page in pages.items()}
    for path, page in pages.items():
        for tag in page.select("[href], [src]"):
            address = urlsplit(tag.get("href") or tag.get("src", ""))
            if address.netloc:
                assert tag.name == "a", (path, tag)
                continue
            target = (path.parent / unquote(address.path)).resolve() if address.path else path
            assert target.is_file(), (path, tag)
            assert target.is_relative_to(site.folder), (path, tag)
            assert not address.fragment or unquote(address.fragment) in anchors[target], (path, tag)


def test_the_first_page_is_short_and_has_one_link_for_each_reader(article):
    first = article("index")
    assert len(first.get_text().split()) < 200
    links = [link["href"] for link in first.select("a:not(.headerlink)")]
    assert links == ["docs/learner.html", "docs/diagnose.html", "docs/instructor.html"]


def test_a_lesson_has_its_starters_folds_and_buttons(site, article):
    for lesson in all_lessons():
        page, starter = article(f"lessons/{lesson.id}"), notebook(lesson.id)
        answers = [cell.source for cell in starter.cells if cells.role(cell) == cells.ANSWER]
        assert [each.get_text().strip() for each in page.select(".tag_answer .cell_input")] == [
            source.replace('mystery("")', f'mystery("{EXAMPLE_KEY}")').strip() for source in answers
        ]
        folds = sum(cell.source.count("<details") for cell in starter.cells)
        assert len(page.select("details:not([open], .set-up, .hide) > summary")) == folds
        assert "$" not in "".join(each.get_text() for each in page.select("p"))

        buttons = {link.get_text(): link["href"] for link in page.select(".buttons a")}
        path = f"{lesson.id}/{lesson.id}.ipynb"
        assert buttons["Open in Colab"].endswith(
            f"someone/half-measures/blob/main/notebooks/{path}"
        )
        assert unquote(buttons["Open in Binder"]).endswith(f"lab/tree/course/{path}")
        download = site.folder / "lessons" / buttons["Download the notebook"]
        assert json.loads(download.read_text())["metadata"]["halfmeasures"]["lesson"] == lesson.id
    assert f"git clone {site.repository}" in article("docs/learner").get_text()


def test_a_lesson_has_outputs_or_says_that_it_was_not_run(site, article):
    for lesson in all_lessons():
        page = article(f"lessons/{lesson.id}")
        assert bool(page.select(".cell_output")) == (lesson in site.ran)
        assert ("without running this lesson" in page.get_text()) == (lesson not in site.ran)
        assert all(len(image["alt"].split()) > 4 for image in page.select("img"))
        if lesson in site.ran and not lesson.keyed:
            assert len(page.select(".tag_not-yet")) == len(lesson.exercises)
            assert len(page.select(".tag_solved.tag_test details:not([open]) img")) == bool(
                lesson.training
            )

        printed = "".join(each.get_text() for each in page.select(".cell_output"))
        for unwanted in ("Run this cell again", "\x1b", sys.prefix, f"{tempfile.gettempdir()}/"):
            assert unwanted not in printed, lesson.id

    first = article("lessons/00-float16")
    assert "float16 ends at 2048" in first.get_text()
    assert len(first.select("img")) == 5
    assert first.select("math mfrac")


def test_a_capstone_shows_a_script_and_its_symptom_and_no_diagnosis(site, article):
    assert find_lesson("13") in site.ran
    for lesson in (lesson for lesson in site.ran if lesson.keyed):
        page = article(f"lessons/{lesson.id}")
        script, *rest = (each.get_text() for each in page.select(".cell_output"))
        assert f"KEY = {EXAMPLE_KEY!r}" in script
        assert "def build_model" in script
        assert not re.search(r"layer\d|not yet|passed", "".join(rest))
        descriptions = "".join(image["alt"] for image in page.select("img"))
        assert not re.search(r"layer\d", descriptions)
        assert sum("point at a fault" in text for text in rest) == len(lesson.points) + 1
