"""How quickly the console answers in Chromium, with a million labels and a million messages."""

import re
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import orjson

from benchmarks.common import TWEETS, load, table
from tests.consumers.brokers.support import until
from tests.consumers.pipeline import Pipeline
from tests.consumers.server.console.support import all_saved, chromium, needs

SIZE = 1_000_000
UNLABELLED = 30_000  # of the texts; the others are used again and again, under new ids
KEYS = 100
PAUSE_S = 0.25  # between keys: faster than anyone reads
SCREENS = {  # each with something that shows once it has its figures or its rows
    "Overview": ("/overview?period=day", ".key"),
    "Examples": ("/examples", ".rows > li"),
    "A search that finds nothing": ("/examples?search=nowhere+qzx", "[data-state=no_match]"),
    "Likely mistakes": ("/examples?suspect=true", ".rows > li, [data-state=no_doubts]"),
}

# From a key's press until the frame with the next message has been drawn.
TIME_KEYS = """() => {
  window.waits = [];
  let pressed;
  addEventListener("keydown", (event) => (pressed = event.timeStamp), true);
  new MutationObserver(() => {
    const since = pressed;
    pressed = undefined;
    if (since) requestAnimationFrame(() => setTimeout(() => waits.push(performance.now() - since)));
  }).observe(document.querySelector("#message-id"), { childList: true });
}"""
TIME_REQUESTS = """(path) => performance.getEntriesByType("resource")
  .filter(({ name }) => name.includes(path)).map(({ duration }) => duration)"""
# From a key's press until the page says that the label is saved.
TIME_SAVES = """() => {
  window.saves = [];
  const presses = [];
  const saved = document.querySelector("#mine");
  addEventListener("keydown", (event) => presses.push(event.timeStamp), true);
  new MutationObserver(() => {
    while (saves.length < +saved.textContent) saves.push(performance.now() - presses.shift());
  }).observe(saved, { childList: true });
}"""


def run(data, size=SIZE):
    with (
        tempfile.TemporaryDirectory() as folder,
        Pipeline(f"{folder}/broker", None, "bench", Path(folder)) as pipeline,
    ):
        fill(pipeline, *load(data, TWEETS), size)
        server = pipeline.spawn("run", "--serve", "--port", "0")
        server.says("http://")
        with chromium(needs("chromium", "google-chrome")) as browser:
            page = browser.new_page(base_url=re.search(r"http://\S+", server.log)[0])
            table(
                f"The console, with {size:,} labels and {size:,} messages",
                ["Wait", "Median, ms", "Longest, ms"],
                ((name, f"{np.median(ms):,.0f}", f"{max(ms):,.0f}") for name, ms in waits(page)),
            )


def fill(pipeline, texts, labels, size):
    """The real learner and scorer take it all in, so the state is as a user's would be."""
    pairs = cycle(zip(texts[UNLABELLED:], labels[UNLABELLED:], strict=True))
    feedback = ({"id": f"e{n}", "text": t, "label": y} for n, (t, y) in enumerate(pairs))
    messages = ({"id": f"m{n}", "text": t} for n, t in enumerate(cycle(texts[:UNLABELLED])))
    for role, records in ("feedback", feedback), ("messages", messages):
        for _ in range(10):
            pipeline.send(role, map(orjson.dumps, islice(records, size // 10)))
    assert pipeline.spawn("run", "--until-idle").wait() == 0
    assert sum(pipeline.classes().values()) == size


def waits(page):
    page.set_default_timeout(600_000)
    began = time.perf_counter()
    page.goto("/review")
    page.locator("#task").wait_for()
    yield "The first message, once after the server starts", [1000 * (time.perf_counter() - began)]
    until(lambda: page.request.post("/console/examples", data={}).ok, 600)
    yield "All the labels read, for Examples", [1000 * (time.perf_counter() - began)]

    page.evaluate(TIME_KEYS)
    page.evaluate(TIME_SAVES)
    page.evaluate("performance.clearResourceTimings()")
    for _ in range(KEYS):
        time.sleep(PAUSE_S)
        page.locator("#task").wait_for()
        page.keyboard.press("Enter")
    until(lambda: page.evaluate("waits.length") == KEYS, 60)
    yield "From a key to the next message", page.evaluate("waits")
    all_saved(page)
    yield "Until the label shows as saved", page.evaluate("saves")
    yield "Choosing another message", page.evaluate(TIME_REQUESTS, "/console/next")

    def load_ms(path, ready):
        began = time.perf_counter()
        assert page.goto(path).ok
        page.locator(ready).locator("visible=true").first.wait_for()
        return 1000 * (time.perf_counter() - began)

    for name, screen in SCREENS.items():
        yield name, [load_ms(*screen) for _ in range(3)]
