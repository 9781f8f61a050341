"""The server under wrk beside fastText behind FastAPI, and under spamc beside bogofilter."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import fasttext
import httpx
from fastapi import FastAPI
from pydantic import BaseModel

from benchmarks import peers
from benchmarks.common import (
    STREAM_NB,
    TWEETS,
    VERSUS,
    mail_files,
    running,
    seconds,
    split,
    table,
    trained,
    versus,
)
from stream_nb import read_message
from tests.kafka.server import free_ports

EXAMPLES = 50_000
MAILS = 500  # timed; the others are learned
FEEDBACK_RATE = 50  # a second, while latency is measured

# wrk sends the lines of a file in turn. With a delay, each connection rests between requests.
SCRIPT = """
local requests, at = {}, 0
function init(args)
  for line in io.lines(args[1]) do
    table.insert(requests, wrk.format("POST", nil, {["Content-Type"] = "application/json"}, line))
  end
end
function request() at = at % #requests + 1; return requests[at] end
function done(summary, latency)
  local e = summary.errors
  print(string.format("figures %f %d %d %d", summary.requests / summary.duration * 1e6,
    latency:percentile(50), latency:percentile(99), e.status + e.timeout + e.read + e.connect))
end
"""


def run(data):
    with tempfile.TemporaryDirectory() as folder:
        over_http(data, Path(folder))
        through_spamc(data, Path(folder))


def over_http(data, folder):
    texts, labels, unseen = split(data, TWEETS)
    examples = [{"text": text, "label": label} for text, label in zip(texts, labels, strict=True)]
    examples, later = examples[:EXAMPLES], examples[EXAMPLES:]
    lines = (f"__label__{e['label']} {peers.fasttext_line(e['text'])}\n" for e in examples)
    (folder / "fasttext.txt").write_text("".join(lines))
    peers.fasttext_model(folder / "fasttext.txt").save_model(str(folder / "fasttext.bin"))

    pipeline = ["--broker", folder / "broker", "--set", f"state_dir={folder}"]
    seeds = json_lines(folder / "seeds.jsonl", examples)
    for command in ["send", "feedback", "--seed", seeds], ["learner", "--until-idle"]:
        subprocess.run([*STREAM_NB, *command, *pipeline], check=True, capture_output=True)

    messages = [{"id": str(n), "text": text} for n, text in enumerate(unseen)]
    singles = json_lines(folder / "singles", messages)
    starts = range(0, len(messages) - 1000, 1000)
    arrays = json_lines(folder / "arrays", (messages[at : at + 1000] for at in starts))
    clf = trained(texts[:EXAMPLES], labels[:EXAMPLES])
    lists = [unseen[at : at + 1000] for at in starts]

    uvicorn = [sys.executable, "-m", "uvicorn", "--factory", f"{__name__}:peer", "--no-access-log"]
    with (
        listening([*STREAM_NB, "serve", *pipeline]) as ours,
        listening(uvicorn, FASTTEXT_MODEL=str(folder / "fasttext.bin")) as theirs,
    ):
        rounds = [[wrk(url, singles, 32, 3)[0] for url in (ours, theirs)] for _ in range(3)]
        one, peers_one = map(max, zip(*rounds, strict=True))
        many = 1000 * max(wrk(ours, arrays, 2, 2)[0] for _ in range(2))
        library = 1000 * len(lists) / seconds(lambda: list(map(clf.predict_proba_many, lists)))
        rates = [
            versus("Single predictions", one, "fastText behind FastAPI", peers_one),
            (
                *versus("In arrays of 1,000", many, "`predict_proba_many`", library)[:-1],
                f"{many / library:.2f}×",
            ),
        ]
        table("HTTP, one worker", VERSUS, rates)

        with running([*STREAM_NB, "learner", *pipeline]), feedback_arriving(ours, later):
            rate, median, p99 = wrk(ours, singles, 13, 10, delay_ms=11)
        table(
            f"HTTP while {FEEDBACK_RATE} labels a second are learned",
            ["Predictions a second", "Median, ms", "p99, ms"],
            [(f"{rate:,.0f}", f"{median:.2f}", f"{p99:.2f}")],
        )


class Message(BaseModel):
    id: str
    text: str


def peer():
    """`async def` is FastAPI's faster way for so short a job."""
    app, model = FastAPI(), fasttext.load_model(os.environ["FASTTEXT_MODEL"])

    @app.post("/v1/predict")
    async def predict(message: Message):
        labels, odds = model.predict(peers.fasttext_line(message.text), k=-1)
        probabilities = dict(zip(labels, odds.tolist(), strict=True))
        return {"id": message.id, "label": labels[0], "probabilities": probabilities}

    return app


def wrk(url, bodies, connections, duration_s, delay_ms=0):
    """Requests a second, and their median and p99 in milliseconds."""
    script = bodies.with_name("script.lua")
    script.write_text(SCRIPT + f"function delay() return {delay_ms} end" * bool(delay_ms))
    flags = ["-t1", f"-c{connections}", f"-d{duration_s}s", "-s", script]
    report = subprocess.check_output(["wrk", *flags, f"{url}/v1/predict", "--", bodies], text=True)
    rate, median, p99, errors = map(float, re.search("figures (.*)", report)[1].split())
    assert not errors, report
    return rate, median / 1000, p99 / 1000


@contextmanager
def feedback_arriving(url, examples):
    def send():
        began = time.monotonic()
        for count, example in enumerate(examples[1:]):
            if stop.wait(began + count / FEEDBACK_RATE - time.monotonic()):
                return
            client.post("/v1/feedback", json=example).raise_for_status()

    with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
        while client.post("/v1/feedback?wait=true", json=examples[0]).status_code != 200:
            time.sleep(1)  # until the learner has started
        stop = Event()
        with ThreadPoolExecutor(1) as thread:
            sending = thread.submit(send)
            try:
                yield
            finally:
                stop.set()
        sending.result()


def through_spamc(data, folder):
    paths = mail_files(data, folder)
    timed = paths[:: len(paths) // MAILS]
    learned = sorted(set(paths) - set(timed))
    contents = [read_message(path.read_bytes()).content for path in learned]
    trained(contents, [path.parent.name for path in learned]).save(folder / "mail.snb")
    bogofilter = ["bogofilter", "-C", "-d", folder]
    for kind, flag in ("spam", "-s"), ("ham", "-n"):
        listed = "".join(f"{path}\n" for path in learned if path.parent.name == kind)
        subprocess.run([*bogofilter, flag, "-b"], input=listed.encode(), check=True)

    address = folder / "spamd"
    commands = ["spamc", "-x", "-U", address], [*bogofilter, "-p", "-e"], ["spamc", "-V"]
    signs, spent = (b"X-Spam-Status", b"X-Bogosity", b"SpamAssassin Client"), [0.0] * 3
    with listening([*STREAM_NB, "serve", "-m", folder / "mail.snb", "--spamd", address]):
        for mail in map(Path.read_bytes, timed):
            for at, command in enumerate(commands):
                began = time.perf_counter()
                back = subprocess.check_output(command, input=mail)
                spent[at] += time.perf_counter() - began
                assert signs[at] in back
    names = "`spamc` to stream-nb", "`bogofilter -p`", "`spamc -V`, which only starts"
    table(
        "Marking a mail, with a process started for each",
        ["", "Milliseconds", "Share of bogofilter's time"],
        [
            (name, f"{1000 * total / len(timed):.2f}", f"{total / spent[1]:.0%}")
            for name, total in zip(names, spent, strict=True)
        ],
    )


def json_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@contextmanager
def listening(command, **variables):
    [port] = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    with running([*command, "--port", str(port)], **variables) as process:
        while True:
            assert process.poll() is None, f"{command} has ended"
            try:
                httpx.get(f"{url}/openapi.json", timeout=120, trust_env=False)
                break
            except httpx.ConnectError:
                time.sleep(0.2)
        yield url
