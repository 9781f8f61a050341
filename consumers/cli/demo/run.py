"""The demo: send messages, show their labels, then send the true labels as feedback by id."""

import heapq
import logging
import random
import tempfile
import time
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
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
from consumers.cli.sending import as_json
from consumers.journal import snapshots
from consumers.journal.follower import Follower
from consumers.learner.service import Learner
from consumers.monitor import Monitor
from consumers.scorer import Scorer
from consumers.settings import Settings
from stream_nb import terminal
from stream_nb.content import Content, parts_of, text_of
from stream_nb.core import Model
from stream_nb.errors import SettingsError
from stream_nb.inputs.files.batches import examples
from stream_nb.inputs.settings import FileOptions
from stream_nb.settings import ModelSettings

_ROUNDS = 25
_ROUND_S = 0.35  # on a terminal, so that there is time to read
_MAX_EXAMPLES = 15_000
_READING_S = 10
_MAX_S = 25
_NO_LABEL = "(no label)"
_RECENT = 100
_BARS = " ▁▂▃▄▅▆▇█"

_NEXT = """
Next, with your own labelled file (CSV, JSON lines, xlsx, mail folders, ...):
  stream-nb demo FILE                    watch it learn
  stream-nb evaluate FILE                measure it
As a pipeline, here or on Kafka with STREAM_NB_BROKER=host:port:
  stream-nb send feedback --seed FILE
  stream-nb send messages NEW_FILE
  stream-nb run --until-idle
  stream-nb tail labels --until-idle"""

Examples = Sequence[tuple[Content, str]]


class Outcome(NamedTuple):
    text: str
    label: str | None
    confidence: float | None
    truth: str


class Display(Live):
    """A live panel on a terminal, and a line for each round elsewhere."""

    def __init__(self) -> None:
        super().__init__(console=terminal.console(), auto_refresh=False)
        self._latest: deque[Outcome] = deque(maxlen=10)
        self._curve: list[float] = []
        self.right: list[bool] = []

    def show(self, outcomes: Sequence[Outcome], version: int) -> None:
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


def demo(settings: Settings, kafka: str | None, file: str | None, options: FileOptions) -> None:
    if kafka and not is_kafka(kafka):
        raise SettingsError(f"the demo's --broker must be Kafka's host:port; got {kafka!r}")
    logging.getLogger("consumers").setLevel(logging.ERROR)
    pairs: Examples = _sample_of_file(file, options, settings) if file else sample()
    origin = file or "a built-in sample (synthetic and model-labelled)"
    print(terminal.plain(f"Streaming {len(pairs):,} messages from {origin}."))
    print(f"A scorer labels each on {'Kafka' if kafka else 'the embedded broker'}; only then does")
    print("the learner get its true label, as feedback.\n", flush=True)

    stop = supervisor.stop_on_signals()
    with _temporary_pipeline(settings, kafka) as (own, broker):
        monitor = Monitor()
        consumers = Learner(own, monitor.gauges("learner")), Scorer(own, monitor.gauges("scorer"))
        with supervisor.in_background(consumers, own, stop), Display() as display:
            _send_rounds(broker, own, pairs, display, stop)
        saved = next(snapshots.newest_first(broker, own.topics.snapshots), None)
    if display.right:
        tenth = max(1, len(display.right) // 10)
        first, last = sum(display.right[:tenth]) / tenth, sum(display.right[-tenth:]) / tenth
        print(f"\nAccuracy went from {first:.0%} on the first {tenth:,} messages", end=" ")
        print(f"to {last:.0%} on the last {tenth:,}.")
    if saved:
        print(f"The learner checkpointed version {saved.manifest.version:,}.", end=" ")
    print(f"The demo's topics are removed.\n{_NEXT}")


def _sample_of_file(file: str, options: FileOptions, settings: Settings) -> Examples:
    """A sample in random order: a file sorted by label would seem to be learned at once."""
    model, deadline = Model(ModelSettings.of(**settings.model)), time.monotonic() + _READING_S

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
        )
        broker = stack.enter_context(own.open_broker())
        if kafka:
            from consumers.brokers.kafka.removing import remove

            stack.callback(remove, kafka, own.kafka, own.names)
        broker.ensure_topics(own.topics.specs())
        yield own, broker


def _send_rounds(
    broker: Broker, settings: Settings, pairs: Examples, display: Display, stop: Event
) -> None:
    topics, size = settings.topics, -(-len(pairs) // _ROUNDS)
    with (
        closing(broker.writer()) as writer,
        closing(broker.reader(broker.starts(topics.labels))) as labels,
        closing(Follower(broker, topics)) as follower,
    ):
        deadline = time.monotonic() + _MAX_S
        for first in range(0, len(pairs), size):
            began = time.monotonic()
            batch = {str(n): pair for n, pair in enumerate(pairs[first : first + size], first)}
            parts = {id: parts_of(content) for id, (content, _) in batch.items()}
            messages = [
                as_json(id=id, text=text, headers=head) for id, (text, head) in parts.items()
            ]
            writer.commit([Outgoing(topics.messages, messages)])
            answers = _await_labels(labels, len(batch), stop)
            if stop.is_set():
                return
            outcomes = [
                Outcome(text_of(content), answers[id]["label"], answers[id]["confidence"], truth)
                for id, (content, truth) in batch.items()
            ]
            display.show(outcomes, max(answer["model_version"] for answer in answers.values()))

            feedback = [as_json(id=id, label=truth) for id, (_, truth) in batch.items()]
            writer.commit([Outgoing(topics.feedback, feedback)])
            sent = broker.ends(topics.feedback)
            while not reached(follower.state.progress.positions, sent) and not stop.wait(0.02):
                follower.poll()
            if time.monotonic() > deadline:
                return
            stop.wait(began + _ROUND_S * display.console.is_terminal - time.monotonic())


def _await_labels(reader: Reader, count: int, stop: Event) -> dict[str, Any]:
    answers: dict[str, Any] = {}
    while len(answers) < count and not stop.is_set():
        for record in reader.poll(0.2, BATCH):
            answer = orjson.loads(record.value or b"")
            answers[answer["id"]] = answer
    return answers
