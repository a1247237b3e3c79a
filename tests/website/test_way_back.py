"""The browser's lesson leads back to the site, wherever that is served."""

import pytest
from playwright.sync_api import expect

import browser

pytestmark = pytest.mark.skipif(not browser.CHROMIUM, reason="needs chromium on PATH")


def test_the_lessons_last_link_opens_the_learners_page(site):
    with browser.served(site.served) as server, browser.chromium_page() as page:
        home = f"{server}/some/where"
        page.goto(f"{home}/lite/notebooks/index.html?path=00-float16.ipynb")
        link = page.get_by_role("link", name="Take the course")
        with page.expect_popup() as opened:
            link.click()
        expect(opened.value).to_have_url(f"{home}/docs/learner.html")
        expect(opened.value.locator("article h1")).to_be_visible()
