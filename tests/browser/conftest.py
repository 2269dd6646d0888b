"""Real Chromium. A test fails on any console error, and on any request that would leave this machine."""

import shutil
from urllib.parse import urlsplit

import pytest
from board.launching import real_board, serve
from playwright.sync_api import expect, sync_playwright
from runs.real_logs import real_logs

__all__ = ["real_board", "real_logs", "serve"]

expect.set_options(timeout=20_000)


def find_chromium() -> str | None:
    """Prefers the headless shell, which does not build a browser window for every test and so needs less CPU."""
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "chromium" in item.fixturenames:
            item.add_marker(pytest.mark.browser)


@pytest.fixture(scope="module")
def chromium():
    program = find_chromium()
    if not program:
        pytest.skip("needs Chromium on PATH; .ci/services installs it")
    with sync_playwright() as playwright:
        no_outside_names = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[no_outside_names])


@pytest.fixture
def complaints() -> list[str]:
    """The browser's errors. A test that causes one on purpose checks it here, and removes it."""
    return []


@pytest.fixture
def page(chromium, complaints, serve):
    """Depends on `serve` so that the page closes before the servers do."""

    def note_request(request):
        address = urlsplit(request.url)
        if address.scheme not in ("data", "blob") and address.hostname not in ("localhost", "127.0.0.1"):
            complaints.append(f"outside request: {request.url}")

    with chromium.new_context(viewport={"width": 1400, "height": 900}) as context:
        context.on("request", note_request)
        context.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        context.on("weberror", lambda error: complaints.append(str(error.error)))
        context.on("dialog", lambda dialog: (complaints.append(f"dialog: {dialog.message}"), dialog.dismiss()))
        yield context.new_page()
    assert complaints == []
