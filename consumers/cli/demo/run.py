"""The demo: send messages, show their labels, then send the true labels as feedback by id.

With `--serve`, only the first few hundred get feedback. The user labels the rest in the console.
"""

import heapq
import logging
import random
import tempfile
import time
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import cycle, islice
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import orjson
from rich.console import Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from consumers import supervisor
from consumers.brokers import is_kafka
from consumers.brokers.base import Broker, Outgoing, Reader
from consumers.brokers.ranges import BATCH, reached
from consumers.cli.demo.sample import sample
from consumers.journal import snapshots
from consumers.journal.follower import Follower
from consumers.learner.service import Learner
from consumers.monitor import Monitor
from consumers.scorer import Scorer
from consumers.settings import Settings
from stream_nb import terminal
from stream_nb.content import Content, parts_of, text_of
from stream_nb.encoder import new_model
from stream_nb.errors import SettingsError
from stream_nb.inputs.files.batches import examples
from stream_nb.inputs.records.writing import as_json
from stream_nb.inputs.settings import FileOptions
from stream_nb.settings import ModelSettings

_ROUNDS = 25  # the messages are sent in this many batches
_ROUND_S = 0.35  # on a terminal, each batch of messages stays on show at least this long
_SAMPLE = 800
_MAX_EXAMPLES = 15_000
_TAUGHT = 300  # labels learned before the console opens; ten for each class, if that is more
_BACKLOG = 300  # unlabelled messages that await the first reviewer
_READING_S = 10  # the most time spent reading the user's file
_MAX_S = 25  # the demo sends no further batch after this many seconds
_NO_LABEL = "(no label)"
_RECENT = 100
_BARS = " ▁▂▃▄▅▆▇█"

_BANNER = (
    "This is a demo of stream-nb, which learns to sort messages into classes. Give a few messages "
    "their classes in Review, then look at Overview. Nothing is kept when the demo ends."
)
_NEXT = """
Next, with your own labelled file (CSV, JSON lines, xlsx, mail folders, ...):
  stream-nb demo FILE                    watch it learn
  stream-nb demo --serve FILE            label it yourself, in a browser
  stream-nb evaluate FILE                measure it
As a pipeline, here or on Kafka with STREAM_NB_BROKER=host:port:
  stream-nb send feedback --seed FILE
  stream-nb send messages NEW_FILE
  stream-nb run --until-idle
  stream-nb tail labels --until-idle"""

_Examples = Sequence[tuple[Content, str]]


class _Outcome(NamedTuple):
    text: str
    label: str | None
    confidence: float | None
    truth: str


class _Display(Live):
    """Shows a live panel on a terminal. Otherwise it prints a line for each batch of messages."""

    def __init__(self) -> None:
        super().__init__(console=terminal.console(), auto_refresh=False)
        self._latest: deque[_Outcome] = deque(maxlen=10)
        self._curve: list[float] = []
        self.right: list[bool] = []

    def show(self, outcomes: Sequence[_Outcome], version: int) -> None:
        self._latest.extend(outcomes)
        right = [outcome.label == outcome.truth for outcome in outcomes]
        self.right += right
        self._curve.append(sum(right) / len(right))
        if self.console.is_terminal:
            self.update(self._panel(version), refresh=True)
        else:
            last = outcomes[-1]
            print(
                f"{len(self.right):>6,} labelled {self._curve[-1]:>5.0%} right  ",
                terminal.plain(f"{last.label or _NO_LABEL:<12} {last.text[:48]}"),
                flush=True,
            )

    def _panel(self, version: int) -> Group:
        table = Table(box=None, pad_edge=False, expand=True)
        table.add_column("label", width=12, no_wrap=True)
        table.add_column("sure", width=4, justify="right")
        table.add_column("feedback", width=14, no_wrap=True)
        table.add_column("message", ratio=1, no_wrap=True)
        for text, label, confidence, truth in self._latest:
            verdict = ("✓", "green") if label == truth else (terminal.plain(f"✗ {truth}"), "red")
            sure = "" if confidence is None else f"{confidence:.0%}"
            shown = terminal.plain(label or _NO_LABEL)
            table.add_row(shown, sure, Text(*verdict), terminal.plain(text[:200]))
        recent = self.right[-_RECENT:]
        curve = "".join(_BARS[round(share * (len(_BARS) - 1))] for share in self._curve)
        summary = Text.assemble(
            "\naccuracy ",
            (curve, "cyan"),
            (f" {sum(recent) / len(recent):.0%}", "bold"),
            f" of the last {len(recent)}\n{len(self.right):,} labelled, model version {version:,}",
        )
        return Group(table, summary)


def demo(
    settings: Settings, kafka: str | None, file: str | None, options: FileOptions, serve: bool
) -> None:
    if kafka and not is_kafka(kafka):
        raise SettingsError(f"the demo's --broker must be Kafka's host:port; got {kafka!r}")
    logging.getLogger("consumers").setLevel(logging.ERROR)
    size = _MAX_EXAMPLES if serve else _SAMPLE
    pairs: _Examples = _sample_of_file(file, options, settings) if file else sample(size)
    origin = file or "a built-in sample (synthetic and model-labelled)"
    print(terminal.plain(f"Streaming {len(pairs):,} messages from {origin}."), flush=True)

    stop, monitor = supervisor.stop_on_signals(), Monitor(settings.monitor.by)
    with _temporary_pipeline(settings, kafka) as (own, broker):
        services = Learner(own, monitor.gauges("learner")), Scorer(own, monitor.gauges("scorer"))
        if serve:
            from consumers.server.service import log, serving

            if own.server.spamd:
                log.setLevel(logging.INFO)  # so that the log gives spamd's address
            with serving(own, monitor, stop, services) as url:
                _serve(broker, own, pairs, url, stop)
        else:
            where = "Kafka" if kafka else "the embedded broker"
            print(f"A scorer labels each on {where}; only then does")
            print("the learner get its true label, as feedback.\n", flush=True)
            with supervisor.in_background(services, own, stop):
                _watch(broker, own, pairs, stop)
            if saved := next(snapshots.newest_first(broker, own.topics.snapshots), None):
                print(f"The learner checkpointed version {saved.manifest.version:,}.", end=" ")
    print(f"The demo's topics are removed.\n{_NEXT}")


def _watch(broker: Broker, settings: Settings, pairs: _Examples, stop: Event) -> None:
    with _Display() as display:
        due = time.monotonic()
        for outcomes, version in _rounds(broker, settings, pairs, stop):
            stop.wait(due - time.monotonic())
            display.show(outcomes, version)
            due = time.monotonic() + _ROUND_S * display.console.is_terminal
    if display.right:
        tenth = max(1, len(display.right) // 10)
        first, last = sum(display.right[:tenth]) / tenth, sum(display.right[-tenth:]) / tenth
        print(f"\nAccuracy went from {first:.0%} on the first {tenth:,} messages", end=" ")
        print(f"to {last:.0%} on the last {tenth:,}.")


def _serve(broker: Broker, settings: Settings, pairs: _Examples, url: str, stop: Event) -> None:
    """Teach the model some labels, so the console has data to show, then keep sending messages."""
    taught = min(max(_TAUGHT, 10 * len({label for _, label in pairs})), len(pairs) // 2)
    taught = sum(len(outcomes) for outcomes, _ in _rounds(broker, settings, pairs[:taught], stop))
    if stop.is_set():
        return
    rest = enumerate(cycle(pairs[taught:]), taught)
    with closing(broker.writer()) as writer:

        def send(count: int) -> None:
            messages = [_message(n, content) for n, (content, _) in islice(rest, count)]
            writer.commit([Outgoing(settings.topics.messages, messages)])

        send(_BACKLOG)
        print(f"The model has learned the labels of the first {taught:,}. The rest are yours.")
        print(f"\n  The console is at {url}\n")
        print("Ctrl-C ends the demo, and nothing is kept.", flush=True)
        while not stop.wait(0.5):
            send(random.randint(1, 3))


def _sample_of_file(file: str, options: FileOptions, settings: Settings) -> _Examples:
    """Draw a sample, shuffled because examples sorted by label would give far too high accuracy."""
    model, deadline = new_model(ModelSettings.of(**settings.model)), time.monotonic() + _READING_S

    def pairs() -> Iterator[tuple[Content, str]]:
        for batch in examples([file], options, model, "Reading"):
            yield from zip(batch.contents, map(str, batch.labels), strict=True)
            if time.monotonic() > deadline:
                terminal.note("sampling from the start of the file; `evaluate` takes all of it")
                return

    chance = random.Random(0)
    return heapq.nsmallest(_MAX_EXAMPLES, pairs(), key=lambda _: chance.random())


@contextmanager
def _temporary_pipeline(settings: Settings, kafka: str | None) -> Iterator[tuple[Settings, Broker]]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stream-nb-demo-")))
        own = Settings.of(
            broker=kafka or str(folder),
            prefix=f"{settings.prefix}-demo-{uuid.uuid4().hex[:8]}",
            state_dir=folder,
            topics={"partitions": 1},
            client=settings.client,
            kafka=settings.kafka,
            model=settings.model,
            server=settings.server.model_copy(update={"banner": settings.server.banner or _BANNER}),
        )
        broker = stack.enter_context(own.open_broker())
        stack.callback(broker.delete_group, own.scorer.group)
        for topic in own.names.topics.values():
            stack.callback(broker.delete_topic, topic)
        broker.ensure_topics(own.topics.specs())
        yield own, broker


def _rounds(
    broker: Broker, settings: Settings, pairs: _Examples, stop: Event
) -> Iterator[tuple[list[_Outcome], int]]:
    """For each round, send messages, yield (outcomes, model version), then send true labels."""
    topics, size = settings.topics, -(-len(pairs) // _ROUNDS) or 1
    with (
        closing(broker.writer()) as writer,
        closing(broker.reader(broker.starts(topics.labels))) as labels,
        closing(Follower(broker, topics)) as follower,
    ):
        deadline = time.monotonic() + _MAX_S
        for first in range(0, len(pairs), size):
            batch = dict(enumerate(pairs[first : first + size], first))
            messages = [_message(n, content) for n, (content, _) in batch.items()]
            writer.commit([Outgoing(topics.messages, messages)])
            answers = _await_labels(labels, len(batch), stop)
            if stop.is_set():
                return
            outcomes = [
                _Outcome(text_of(content), answers[n]["label"], answers[n]["confidence"], truth)
                for n, (content, truth) in batch.items()
            ]
            yield outcomes, max(answer["model_version"] for answer in answers.values())

            feedback = [
                as_json(id=n, label=outcome.truth, by="demo", random=True, predicted=outcome.label)
                for n, outcome in zip(batch, outcomes, strict=True)
            ]
            writer.commit([Outgoing(topics.feedback, feedback)])
            sent = broker.ends(topics.feedback)
            while not reached(follower.state.progress.positions, sent) and not stop.wait(0.02):
                follower.poll()
            if time.monotonic() > deadline:
                return


def _message(number: int, content: Content) -> bytes:
    text, headers = parts_of(content)
    return as_json(id=number, text=text, headers=headers)


def _await_labels(reader: Reader, count: int, stop: Event) -> dict[int, Any]:
    answers: dict[int, Any] = {}
    while len(answers) < count and not stop.is_set():
        for record in reader.poll(0.2, BATCH):
            answer = orjson.loads(record.value or b"")
            answers[int(answer["id"])] = answer
    return answers
