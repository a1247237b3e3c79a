"""Make the docs' pictures, or screenshots of every lesson in JupyterLab's light and dark themes.

    python scripts/screenshots.py                      # writes docs/images/
    python scripts/screenshots.py --lessons results    # from `verify --out results`, into it

It needs the `dev` extra, and Chromium on PATH.
"""

import argparse
import io
import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, expect

from halfmeasures.diagnosis.render.picture import draw

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))
import browser  # noqa: E402

PAGE_HEIGHT, COLUMNS = 1900, 3


def readme_picture(page: Page, address: str, token: str) -> None:
    """Lesson 01 as a learner meets it: a figure, and a check that recognises the popular answer."""
    page.goto(f"{address}/lab/tree/01-custom-activation/01-custom-activation.ipynb{token}")
    browser.wait_for_kernel(page, "01-custom-activation")
    browser.menu(page, "Run", "Run All Cells")
    expect(browser.cell(page, 'lab.check("arelu", arelu)')).to_contain_text("not yet")
    figure = browser.cell(page, "def cast_up_arelu").locator(".jp-OutputArea img").screenshot()
    browser.run(page, browser.cell(page, "def arelu("), "# exercise: arelu\narelu = popular_arelu")
    check = browser.cell(page, 'lab.check("arelu", arelu)')
    expect(browser.run(page, check)).to_contain_text("is named in your code")
    parts = [figure, check.locator(".jp-OutputArea-output").screenshot()]
    (ROOT / "docs/images").mkdir(exist_ok=True)
    joined(parts, across=False).save(ROOT / "docs/images/lesson-01.png", optimize=True)


def watch_picture() -> None:
    """The picture of the report that the first example in docs/watch.md prints."""
    page, names = (ROOT / "docs/watch.md").read_text(encoding="utf-8"), {}
    exec(compile(page.split("```python\n")[1].split("```")[0], "train.py", "exec"), names)
    report = names["watching"].report
    picture = draw(report.trace, accused=[finding.where for finding in report.findings])
    (ROOT / "docs/images/watch.png").write_bytes(picture.png)


def joined(shots: list[bytes], across: bool) -> Image.Image:
    images = [Image.open(io.BytesIO(shot)) for shot in shots]
    widths, heights = zip(*(image.size for image in images), strict=True)
    size = (sum(widths), max(heights)) if across else (max(widths), sum(heights))
    sheet = Image.new("RGB", size, "white")
    for n, image in enumerate(images):
        sheet.paste(image, (sum(widths[:n]), 0) if across else (0, sum(heights[:n])))
    return sheet


def lesson_sheets(page: Page, address: str, token: str, course: Path, results: Path) -> None:
    """Each executed notebook, a few screens to a sheet: starters light, and solutions dark."""
    page.set_viewport_size({"width": 1100, "height": PAGE_HEIGHT})
    for copy, theme in (("starter", "Light"), ("solution", "Dark")):
        for executed in sorted(results.glob(f"*/{copy}.ipynb")):
            name = f"{executed.parent.name}-{copy}.ipynb"
            shutil.copy(executed, course / name)
            page.goto(f"{address}/lab/tree/{name}{token}&reset")
            browser.wait_for_kernel(page, name)
            browser.menu(page, "Settings", "Theme", f"JupyterLab {theme}")
            page.wait_for_timeout(2500)
            pane = browser.notebook(page).locator(".jp-WindowedPanel-outer")
            shots, top = [], -1
            while top != (top := pane.evaluate("pane => pane.scrollTop")):
                shots.append(pane.screenshot())
                pane.evaluate("pane => { pane.scrollTop += pane.clientHeight - 40 }")
                page.wait_for_timeout(600)
            for n in range(0, len(shots), COLUMNS):
                sheet = joined(shots[n : n + COLUMNS], across=True)
                sheet.save(executed.with_name(f"{theme.lower()}-{n // COLUMNS + 1}.png"))
            browser.menu(page, "Kernel", "Shut Down Kernel")


def main() -> None:
    parser = argparse.ArgumentParser(description="Take screenshots in a real JupyterLab.")
    parser.add_argument("--lessons", type=Path, metavar="DIR", help="the output of verify")
    results = parser.parse_args().lessons
    with tempfile.TemporaryDirectory() as scratch:
        course = Path(scratch) / "course"
        with browser.jupyter(course, Path(scratch)) as server, browser.chromium_page() as page:
            if results:
                lesson_sheets(page, *server, course, results)
            else:
                readme_picture(page, *server)
                watch_picture()


if __name__ == "__main__":
    main()
