"""Chromium, and the steps that the console's tests and its benchmark share."""

import os
import shutil
from contextlib import contextmanager

import orjson
import pytest
from playwright.sync_api import expect, sync_playwright

from consumers.cli.demo.sample import sample
from consumers.review.queue import text_hash
from tests.consumers.brokers.support import until

PAIRS = list({text_hash(text): (text, label) for text, label in sample(900)}.values())
TAUGHT = [{"id": f"t{n}", "text": t, "label": y} for n, (t, y) in enumerate(PAIRS[:300])]
MESSAGES = [{"id": f"m{n}", "text": text} for n, (text, _) in enumerate(PAIRS[300:])]
CLASSES = ["billing", "delivery", "praise", "technical"]

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
# Lets a test set `window.fault`, which is given each request's path and says what to do to it:
# {delay: ms, lose: "request" or "reply"}, or {hang: true}, which times out in a second.
NETWORK = """{
  const realFetch = fetch;
  const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
  window.fetch = async (path, options) => {
    const { delay = 0, lose, hang } = window.fault?.(path) ?? {};
    if (delay || hang) await pause(hang ? 1000 : delay);
    if (hang || lose === "request") throw new TypeError("lost");
    const response = await realFetch(path, options);
    if (lose) throw new TypeError("lost");
    return response;
  };
}"""


def needs(*names):
    """The path of the first of these programs that is installed."""
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"no {names[0]} on PATH")
    return path


@contextmanager
def chromium(path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET)
        yield browser
        browser.close()


def spoil_sending(page, **fault):
    """Give every action this fault from now on, or with none, let them through again."""
    page.evaluate("(f) => { window.fault = (path) => path.endsWith('send') ? f : {} }", fault)


def shown(page):
    expect(page.locator("#task")).to_be_visible()
    return page.locator("#message-id").text_content()


def press(page, key):
    """Answer the message on the screen, and return its id."""
    id = shown(page)
    page.keyboard.press(key)
    return id


def name_class(page, typed):
    """Give the message on the screen a class that is like no other."""
    id = press(page, "/")
    page.keyboard.type(f"{typed}\n\n")
    return id


def click(button):
    """Click as a person would, who does not mean it as the second half of a double click."""
    button.page.wait_for_timeout(520)
    button.click()


def all_saved(page):
    actions = "Object.entries(sessionStorage).filter(([key]) => key.startsWith('actions'))"
    page.wait_for_function(f"() => {actions}.every(([, kept]) => kept === '[]')")


def examples(pipeline):
    lines = pipeline.command("examples").stdout.splitlines()
    return {example["id"]: example for example in map(orjson.loads, lines)}


def has_labels(pipeline, labels):
    """Wait until these ids have these labels, with None for no label."""

    def found():
        now = examples(pipeline)
        return {id: now.get(id, {}).get("label") for id in labels}

    until(lambda: found() == labels, 60)
