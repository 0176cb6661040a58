import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE = 120_000


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    expect.set_options(timeout=PATIENCE)
    camera = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=camera, timeout=180_000)


@pytest.fixture
def visit(browser):
    """Opens a page as a new visitor. No page may fail in a script, or so much as try another host."""
    problems = []

    def open_page(url, **options):
        page = browser.new_page(**options)
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", problems.append)
        page.on("console", lambda said: "Content Security Policy" in said.text and problems.append(said.text))
        page.on("request", lambda r: r.url.startswith((url, "data:", "blob:")) or problems.append(r.url))
        page.goto(url)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert not problems
