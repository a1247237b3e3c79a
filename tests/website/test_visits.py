"""The built site in Chromium: reading it, searching it, and taking lesson 00 in it."""

import base64
import json
import re
import shutil

import pytest
from jupyterlite_pyodide_kernel.constants import PYODIDE_CDN_URL
from playwright.sync_api import expect

import browser
import local_pyodide
from halfmeasures.cli import main

pytestmark = pytest.mark.skipif(not browser.CHROMIUM, reason="needs chromium on PATH")

DECODE = """# exercise: decode
def decode(sign, exponent, mantissa):
    return (-1) ** sign * 2.0 ** (max(exponent, 1) - 15) * ((exponent > 0) + mantissa / 1024)
"""
LENGTH = """# exercise: length
def length(x):
    return np.float16(np.linalg.norm(x.astype(np.float64)))
"""
UPDATES = """# exercise: small-updates
def apply_updates(weights, updates):
    return (weights + updates.sum(axis=0, dtype=np.float64)).astype(np.float16)
"""
SHOW_PROGRESS = 'print(open("halfmeasures-progress.json").read())'
SHOW_FIGURE = """# pictures.formats
from base64 import b64decode
from halfmeasures.plotting import Image
Image(b64decode("{}"), "A finished figure")"""


def search(page, words):
    page.locator(".search-button__button:visible").first.click()
    page.locator("input[name=q]:visible").last.fill(words)
    page.keyboard.press("Enter")
    page.wait_for_url("**/search.html?*")


@pytest.mark.parametrize("from_disk", [False, True])
def test_a_visitor_reads_a_lesson_and_finds_their_error(site, from_disk):
    with browser.served(site.served) as server, browser.chromium_page() as page:
        home = site.folder.as_uri() if from_disk else f"{server}/some/where"
        asked, errors = [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error.message))
        page.goto(f"{home}/index.html")
        expect(page.get_by_role("link", name="Teach a class").last).to_be_in_viewport()

        page.locator("article").get_by_role("link", name="Take the course").click()
        page.locator("article").get_by_role("link", name="Read lesson 00").click()
        figure = page.get_by_role("img", name="A float16 is a sign")
        page.wait_for_function("image => image.naturalWidth > 0", arg=figure.element_handle())
        expect(page.get_by_text("Doubling 1.5 to 3")).to_be_hidden()
        page.get_by_text("Decide, then open this").first.click()
        expect(page.get_by_text("Doubling 1.5 to 3")).to_be_visible()
        expect(page.get_by_text("you opened it from disk")).to_be_visible(visible=from_disk)
        expect(page.locator("a.in-browser")).to_be_visible(visible=not from_disk)

        search(page, "Attempting to unscale FP16 gradients")
        expect(page.locator("#search-results a[href*='08-autocast']").first).to_be_visible()
        expect(page.locator("#search-results a[href*='symptoms.html#']").first).to_be_visible()

        search(page, "ZzError: no page has this")
        page.get_by_role("link", name="all the symptoms").click()

        # As pasted, with words that no page has.
        search(
            page, "<b>RuntimeError</b>: mat1 and mat2 must have the same dtype, but got Zz and Half"
        )
        page.locator(".symptoms-found a").first.click()
        heading = page.get_by_role("heading", name="mat1 and mat2 must have the same dtype")
        expect(heading).to_be_in_viewport()
        assert "/docs/symptoms.html#" in page.url
    assert [url for url in asked if not url.startswith((home, "data:"))] == []
    # A page on disk may not read another, so there a result comes without its excerpt.
    assert set(errors) <= ({"Failed to fetch"} if from_disk else set())


def test_no_page_is_wider_than_a_phone_and_its_menu_opens(site):
    with browser.chromium_page(width=360, height=740) as page:
        page.emulate_media(color_scheme="dark")
        for path in [*site.folder.glob("[dl][oe]*/*.html"), site.folder / "index.html"]:
            page.goto(path.as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, path.name
        expect(page.locator("html")).to_have_attribute("data-theme", "dark")
        page.locator(".primary-toggle:visible").click()
        page.get_by_role("link", name="Symptoms").click()
        expect(page.locator("article h1")).to_contain_text("Symptoms")


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm, for Pyodide")
def test_lesson_00_runs_in_the_browser_and_its_download_is_graded(site, pytestconfig, tmp_path):
    pyodide, asked = local_pyodide.gather(pytestconfig.cache.mkdir("pyodide")), []
    with browser.served(site.served) as server, browser.chromium_page() as reading:
        reading.context.on("request", lambda request: asked.append(request.url))
        reading.context.route(
            f"{PYODIDE_CDN_URL}/*",
            lambda route: route.fulfill(path=pyodide / route.request.url.rpartition("/")[2]),
        )
        reading.goto(f"{server}/some/where/lessons/00-float16.html")
        with reading.expect_popup() as opened:
            reading.get_by_role("link", name="Run lesson 00 in your browser").click()
        page = opened.value
        page.set_default_timeout(browser.PATIENCE)

        def cell(text):
            return browser.cell(page, text, page.locator(".jp-NotebookPanel"))

        def run(text, source=None):
            return browser.run(page, cell(text), source)

        def download(student):
            with page.expect_download() as started:
                browser.menu(page, "File", "Download")
            started.value.save_as(tmp_path / "class" / student / started.value.suggested_filename)

        expect(page.locator(".jp-Toolbar-kernelName")).to_contain_text("Pyodide")
        indicator = page.locator(".jp-Notebook-ExecutionIndicator")
        expect(indicator).to_have_attribute("data-status", "idle")
        page.get_by_text("Run this first").click()  # That unfolds it.
        for number, text in enumerate(["def set_up", "seed = 0", "lab.setup(", "np.seterr"], 1):
            run(text)
            expect(cell(text).locator(".jp-InputPrompt")).to_have_text(f"[{number}]:")
        said = cell("lab.setup(").locator(".jp-OutputArea")
        expect(said).to_have_text("00-float16: ready on cpu:0, seed 0.")

        run("# exercise: decode")
        verdict = run('lab.check("decode"')
        expect(verdict).to_contain_text("decode: not yet")
        expect(verdict).not_to_contain_text("Traceback")
        expect(run("pictures.bits", 'lab.hint("decode")  # pictures.bits')).to_contain_text(
            "Hint 1 of 3"
        )
        expect(run('lab.hint("decode")')).to_contain_text("Hint 2 of 3")
        for name, answer in {"decode": DECODE, "length": LENGTH, "small-updates": UPDATES}.items():
            run(f"# exercise: {name}", answer)
            expect(run(f'lab.check("{name}"')).to_contain_text(f"✓ {name}: passed")

        kept = run("pictures.ladder", f"{SHOW_PROGRESS}  # pictures.ladder")
        expect(kept).to_contain_text(re.compile('"hints": 2,.*("passed".*){3}', re.S))
        # With no Matplotlib here, a finished figure is shown as the lesson would show its own.
        png = next(site.folder.glob("_images/00-*.png")).read_bytes()
        shown = run("pictures.formats", SHOW_FIGURE.format(base64.b64encode(png).decode()))
        expect(shown.get_by_role("img", name="A finished figure")).to_be_visible()

        download("solved")
        cell("def length").locator(".cm-content").click()
        page.keyboard.press("Control+End")
        page.keyboard.insert_text("length = len")
        download("edited")  # That edit was neither run nor saved.
    assert [url for url in asked if not url.startswith((server, PYODIDE_CDN_URL, "blob:"))] == []

    assert main(["grade", str(tmp_path / "class"), "--out", str(tmp_path / "graded")]) == 0
    graded = json.loads((tmp_path / "graded/report.json").read_text())["submissions"]
    assert {each["student"]: each["score"] for each in graded} == {"solved": 10, "edited": 7}
