"""Every test in a browser also fails on a script's error, on a breach of the content security
policy, on a dialog that it did not expect, and on a request that leaves the console's address."""

import time

import pytest
from playwright.sync_api import expect

from consumers.learner.commit import Committer
from tests.consumers.server.console.support import MESSAGES, NETWORK, TAUGHT, chromium, needs

expect.set_options(timeout=30_000)

# The first is quickest, since it does not build a browser's own controls for each window.
BROWSERS = "chromium-headless-shell", "chromium", "chromium-browser", "google-chrome", "chrome"


@pytest.fixture(scope="module")
def browser():
    with chromium(needs(*BROWSERS)) as browser:
        yield browser


@pytest.fixture
def visit(browser, serve):
    """Open a path of a server or an address, each time as another person."""
    faults, contexts = [], []

    def visit(where, path="", **options):
        url = str(getattr(where, "base_url", where))
        context = browser.new_context(base_url=url, ignore_https_errors=True, **options)
        contexts.append(context)
        context.set_default_timeout(30_000)
        context.add_init_script(NETWORK)
        page = context.new_page()
        page.warnings, page.allowed = [], [url]
        page.on("pageerror", faults.append)
        page.on("dialog", lambda d: (page.warnings if is_warning(d) else faults).append(d))
        page.on("console", lambda m: "Failed to load" in m.text or faults.append(m.text))
        page.on("request", lambda r: r.url.startswith(tuple(page.allowed)) or faults.append(r.url))
        page.goto(path)
        return page

    def is_warning(dialog):
        dialog.accept()
        return dialog.type == "beforeunload"

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def taught(pipeline, serve):
    pipeline.learn(*TAUGHT)
    pipeline.send("messages", MESSAGES)
    return serve()


@pytest.fixture
def slow_learner(monkeypatch):
    commit = Committer.commit

    def slowly(self, decided, *others, **options):
        time.sleep(0.4 * bool(decided.receipts))
        return commit(self, decided, *others, **options)

    monkeypatch.setattr(Committer, "commit", slowly)
