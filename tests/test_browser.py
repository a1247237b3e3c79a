"""A learner's first minutes, in JupyterLab."""

import os
from urllib.error import HTTPError
from urllib.request import urlopen

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from playwright.sync_api import expect

import browser
from halfmeasures.cli import main

FIX = """# exercise: arelu
def arelu(x, alpha=0.9, beta=2.0):
    slopes = tf.cast([1 + tf.sigmoid(beta), tf.clip_by_value(alpha, 0.01, 0.99)], x.dtype)
    return x * tf.where(x > 0, slopes[0], slopes[1])
"""
CONTRAST = """text => {
  const light = colour => colour.match(/[\\d.]+/g).slice(0, 3)
    .map(c => ((c / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, c, n) => sum + c * [0.2126, 0.7152, 0.0722][n], 0.05);
  const ratio = light(getComputedStyle(text).color)
    / light(getComputedStyle(text.closest(".jp-Notebook")).backgroundColor);
  return Math.max(ratio, 1 / ratio);
}"""


@pytest.mark.skipif(not browser.CHROMIUM, reason="needs chromium on PATH")
def test_from_start_to_a_first_pass(tmp_path, capsys):
    course = tmp_path / "course"
    with browser.jupyter(course, tmp_path) as (address, token), browser.chromium_page() as page:
        with pytest.raises(HTTPError, match="403"):
            urlopen(f"{address}/api/contents")
        page.goto(address + token)
        browser.wait_for_kernel(page, "welcome")
        expect(page.get_by_role("menubar")).not_to_contain_text("Nbgrader")

        page.get_by_role("link", name="01 · ").click()  # No cell has run yet.
        browser.wait_for_kernel(page, "01-custom-activation")
        expect(browser.notebook(page)).to_contain_text("The activation that would not multiply")
        browser.menu(page, "Run", "Run All Cells")
        failure = browser.cell(page, "# the one line").locator(".jp-OutputArea")
        expect(failure).to_contain_text("type float32 that does not match type float16")
        for theme in ("Dark", "Light"):
            browser.menu(page, "Settings", "Theme", f"JupyterLab {theme}")
            expect(page.locator("body")).to_have_attribute(
                "data-jp-theme-name", f"JupyterLab {theme}"
            )
            assert failure.get_by_text("It failed with").evaluate(CONTRAST) >= 4.5
        figure = browser.cell(page, "def original_arelu").locator(".jp-OutputArea")
        expect(figure.get_by_role("img", name="ARelu is two straight lines")).to_be_visible()
        expect(figure.get_by_text("ARelu is two straight lines")).to_be_hidden()
        verdict = browser.cell(page, 'lab.check("arelu", arelu)').locator(".jp-OutputArea")
        expect(verdict).to_contain_text("arelu: not yet")
        expect(verdict).not_to_contain_text("Traceback")

        browser.cell(page, 'lab.check("arelu", arelu)').locator(".jp-InputPrompt").click()
        page.keyboard.press("b")
        page.keyboard.press("Enter")
        hint = browser.run(page, browser.notebook(page).locator(".jp-mod-active.jp-CodeCell"),
                           'lab.hint("arelu")')  # fmt: skip
        expect(hint).to_contain_text("Hint 1 of 3")
        expect(verdict.locator("pre").first).to_have_css("word-break", "normal")

        browser.run(page, browser.cell(page, "def arelu("), FIX)
        verdict = browser.run(page, browser.cell(page, 'lab.check("arelu", arelu)'))
        expect(verdict).to_contain_text("✓ arelu: passed")

        page.get_by_role("tab", name="welcome.ipynb").click()
        browser.wait_for_kernel(page, "welcome")
        course_map = browser.run(page, browser.cell(page, "lab.course_map()"))
        expect(course_map.locator("tr", has_text="01 · ")).to_contain_text("1 of 4 checks")
    assert main(["progress", str(course)]) == 0
    assert "Next: arelu-layer, in 01-custom-activation." in capsys.readouterr().out


@pytest.mark.skipif(not browser.CHROMIUM, reason="needs chromium on PATH")
def test_run_all_takes_no_further_hint_and_the_terminal_finds_the_command(tmp_path, monkeypatch):
    course, path = tmp_path / "course", tmp_path / "course/00-float16/try.ipynb"
    sources = [
        'from halfmeasures import lab\nlab.setup("00")',
        'lab.hint("length")',
        "import shutil\nprint(shutil.which('halfmeasures'), 'in cell', len(In) - 1)",
    ]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    path.parent.mkdir(parents=True)
    nbformat.write(new_notebook(cells=[*map(new_code_cell, sources)], metadata=kernel), path)
    monkeypatch.setenv("PATH", os.defpath)
    with browser.jupyter(course, tmp_path) as (address, token), browser.chromium_page() as page:
        page.goto(f"{address}/lab/tree/00-float16/try.ipynb{token}")
        browser.wait_for_kernel(page, "try")
        for count in (3, 6):
            browser.menu(page, "Run", "Run All Cells")
            expect(browser.notebook(page)).to_contain_text(f"/halfmeasures in cell {count}")
            expect(browser.notebook(page)).to_contain_text("Hint 1 of 3")
            expect(browser.notebook(page)).not_to_contain_text("Hint 2 of 3")
        page.wait_for_timeout(300)  # A hand is never quicker.
        expect(browser.run(page, browser.cell(page, "lab.hint"))).to_contain_text("Hint 2 of 3")


@pytest.mark.sweep
@pytest.mark.skipif(not browser.CHROMIUM, reason="needs chromium on PATH")
def test_the_mystery_writes_itself_into_the_answer_cell(tmp_path):
    course = tmp_path / "course"
    with browser.jupyter(course, tmp_path) as (address, token), browser.chromium_page() as page:
        page.goto(f"{address}/lab/tree/07-mystery/07-mystery.ipynb{token}")
        browser.wait_for_kernel(page, "07-mystery")
        answer = browser.cell(page, "# exercise: repair")
        answer.locator(".cm-content").click()
        browser.menu(page, "Run", "Run All Above Selected Cell")
        browser.run(page, answer, '# exercise: repair\nlab.mystery("S1001")')
        expect(answer.locator(".cm-content")).to_contain_text("# exercise: repairKEY = 's1001'")


@pytest.mark.skipif(not browser.CHROMIUM, reason="needs chromium on PATH")
def test_the_welcome_pages_reset_works_in_jupyterlabs_terminal(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SHELL", "/bin/bash")
    (tmp_path / ".bash_profile").write_text("PATH=/usr/bin:/bin")  # As Debian's /etc/profile does.
    course = tmp_path / "course"
    with browser.jupyter(course, tmp_path) as (address, token), browser.chromium_page() as page:
        page.goto(address + token)
        browser.wait_for_kernel(page, "welcome")
        browser.menu(page, "File", "New", "Terminal")
        expect(page.locator(".jp-Terminal textarea")).to_be_focused()
        page.keyboard.type("halfmeasures reset 01; exit\n")
        expect(page.locator(".jp-Terminal")).to_have_count(0)
    assert list(course.glob("01-*/*-before-reset.ipynb"))
