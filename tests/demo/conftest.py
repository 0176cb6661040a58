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


@pytest.fixture(scope="package")
def problems():
    return []


@pytest.fixture(autouse=True)
def _no_page_fails_in_a_script_or_tries_another_host(problems):
    yield
    found, problems[:] = [*problems], []
    assert not found


@pytest.fixture(scope="module")
def visit(browser, problems):
    """Opens a tab, which is a new visitor. Tabs share a cache, since loading Gradio is most of the cost."""

    def open_page(url):
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda said: "Content Security Policy" in said.text and problems.append(said.text))
        page.on("request", lambda r: r.url.startswith((url, "data:", "blob:")) or problems.append(r.url))
        page.goto(url)
        return page

    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE)
        yield open_page
