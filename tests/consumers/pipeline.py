"""A pipeline under one prefix, to drive in this process or as real ones."""

import io
import json
import logging
import os
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager, redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from threading import Event
from unittest.mock import patch

import typer

from consumers import journal, supervisor
from consumers.brokers.base import Outgoing
from consumers.brokers.ranges import tail
from consumers.cli import main
from consumers.journal.follower import current_state
from consumers.journal.state import JournalState
from consumers.learner.service import Learner
from consumers.monitor import Monitor
from consumers.replay.topics import evaluation_of_topics
from consumers.scorer import Scorer
from consumers.settings import Settings
from stream_nb.encoder import new_model
from stream_nb.label_records import labelled
from tests.consumers.brokers.support import until
from tests.stream_nb.support import cells_of

ROOT = Path(__file__).parents[2]
# The built-in lexicon would be most of every journal and snapshot.
SMALL_MODEL = {"lexicon": {"good": 2.0, "bad": -2.0}}
_parser_made_once = cache(typer.main.get_command)  # making it takes longer than most commands


def counts(model):
    """A model's classes and rows, in a form that can be compared."""
    return model.class_counts, cells_of(model)


def trained(settings, examples):
    """A model that has seen only these pairs of content and label."""
    model, examples = new_model(settings, fits_itself=False), list(examples)
    model.learn([content for content, _ in examples], [label for _, label in examples])
    return model


def not_their_versions_answers(labels, entries, text_of):
    """The label records that differ from what the journal's model of their version gives.

    Those from before the first model that the entries make are passed over.
    """
    by_version, state, wrong = defaultdict(list), JournalState(), []
    skipped = entries[0].seq - 1 if entries else 0
    for label in labels:
        by_version[label["model_version"]].append(label)
    for version, given in sorted(by_version.items()):
        state.apply(entries[max(0, state.version - skipped) : max(0, version - skipped)])
        if skipped and not state.journal_id:
            continue
        ids, sources = [label["id"] for label in given], [label["source"] for label in given]
        again = labelled(state.model.score(list(map(text_of, given))), ids, sources, version)
        wrong += [
            label for label, its in zip(given, again, strict=True) if json.loads(its) != label
        ]
    return wrong


def json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


class Pipeline(ExitStack):
    """It ends whatever it started. Keywords are settings, here and in the methods."""

    def __init__(self, address, client, prefix, folder, **overrides):
        super().__init__()
        self.folder, self._processes = folder, 0
        self._overrides = {
            "broker": address,
            "prefix": prefix,
            "state_dir": str(folder / "state"),
            "model": SMALL_MODEL,
            "monitor": {"port": 0, "enabled": False},
            "topics": {"partitions": 2},
            **({"client": client} if client else {}),
        }
        self.configure(**overrides)
        self.topics = self.settings.topics
        self.broker = self.enter_context(self.settings.open_broker())

    def configure(self, **overrides):
        self._overrides = _overlaid(self._overrides, overrides)
        self.settings = Settings.of(**self._overrides)

    def send(self, role, values, **columns):
        self.broker.ensure_topics(self.topics.specs(role))
        values = [v if isinstance(v, bytes | None) else json.dumps(v).encode() for v in values]
        with closing(self.broker.writer()) as writer:
            writer.commit([Outgoing(self.topics.by_role[role], values, **columns)])

    def learner(self, **options):
        return Learner(self.settings, Monitor().gauges("learner"), **options)

    def scorer(self, **options):
        return Scorer(self.settings, Monitor().gauges("scorer"), **options)

    def learn(self, *feedback, **options):
        """Send any feedback given, and run a new learner through the backlog."""
        if feedback:
            self.send("feedback", feedback)
        learner = self.learner(until_idle=True, **options)
        supervisor.supervise(learner, self.settings, Event(), patient=False)

    def score(self, *messages, **options):
        if messages:
            self.send("messages", messages)
        scorer = self.scorer(until_idle=True, **options)
        supervisor.supervise(scorer, self.settings, Event(), patient=False)

    def in_background(self, *consumers):
        return supervisor.in_background(consumers, self.settings, Event())

    def delete_cache(self):
        for file in self.settings.state_dir.glob("*.cache*"):
            file.unlink()

    def records(self, role):
        batches = tail(self.broker, self.topics.by_role[role], until_idle=True)
        return [record for records in batches for record in records]

    def read(self, role):
        return [json.loads(record.value) for record in self.records(role)]

    def reasons(self):
        return [letter["reason"] for letter in self.read("dead_letters")]

    def entries(self):
        """From the journal's first entry, or from the oldest base that it still holds."""
        first = journal.first_offset(self.broker, self.topics.journal)
        records = self.records("journal")
        entries = journal.decode(records, journal.oldest_version(self.broker, self.topics.journal))
        if not first:
            return entries
        bases = [body.base for _, body in entries if isinstance(body, journal.Progress)]
        start = min(base for base in bases if base >= first)
        _, (seq, _) = next(journal.scan(self.broker, self.topics.journal, start))
        return entries[seq - entries[0].seq :]

    def state(self):
        return current_state(self.broker, self.topics)

    def replayed_model(self):
        """The model that a replay of everything ends with."""
        with evaluation_of_topics(self.broker, self.settings) as evaluation:
            playback = evaluation.candidates[0][1]()
            for batch in evaluation.batches():
                playback.answer(batch)
            return playback.model

    def classes(self):
        return self.state().model.class_counts

    def has_learned(self, *examples):
        """Whether the model is as if it had seen these examples and no others."""
        model = self.state().model
        return counts(model) == counts(trained(model.settings, examples))

    def file(self, name, rows):
        path = self.folder / name
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    def environment(self, **overrides):
        others = {k: v for k, v in os.environ.items() if not k.startswith("STREAM_NB_")}
        return others | dict(_variables("STREAM_NB_", _overlaid(self._overrides, overrides)))

    def command(self, *arguments, code=0, **overrides):
        """Run the command line in this process, which saves the seconds that imports take."""
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in "12")
        with (
            patch.dict(os.environ, self.environment(**overrides), clear=True),
            patch.object(sys, "argv", ["stream-nb", *map(str, arguments)]),
            patch.object(typer.main, "get_command", _parser_made_once),
            _signals_and_logging_restored(),
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            try:
                main()
            except SystemExit as ending:
                returned = ending.code
        texts = (stream.buffer.getvalue().decode() for stream in (out, err))
        done = subprocess.CompletedProcess(arguments, returned, *texts)
        assert done.returncode == code, done.stderr
        return done

    def status(self, **overrides):
        return json.loads(self.command("status", "--json", **overrides).stdout)

    def spawn(self, *arguments, module="consumers", popen=None, **overrides):
        self._processes += 1
        log_file = self.folder / f"{self._processes}-{arguments[0]}.log"
        options = {"env": self.environment(**overrides), "cwd": ROOT, **(popen or {})}
        process = Process([sys.executable, "-m", module, *arguments], log_file, **options)
        self.callback(process.end)
        return process


class Process(subprocess.Popen):
    def __init__(self, command, log_file, **options):
        self.log_file = log_file
        with log_file.open("w") as log:
            super().__init__(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options)

    @property
    def log(self):
        return self.log_file.read_text()

    def says(self, text):
        until(lambda: self.poll() is not None or text in self.log, 120)
        assert text in self.log, self.log

    def started(self):
        self.says("model version")
        return self

    def stop(self, number=signal.SIGTERM):
        self.send_signal(number)
        return self.wait(60)

    def end(self):
        self.kill()
        self.wait()
        if "PYTEST_CURRENT_TEST" in os.environ:  # pytest shows this if the test fails
            print(f"{self.log_file.name}:\n{self.log[-3000:]}")


def _overlaid(under, over):
    both = {key for key in over.keys() & under.keys() if isinstance(over[key], dict)}
    return under | over | {key: _overlaid(under[key], over[key]) for key in both}


def _variables(start, table):
    for key, value in table.items():
        if isinstance(value, dict) and "MODEL" not in start:
            yield from _variables(f"{start}{key.upper()}__", value)
        else:
            yield start + key.upper(), value if isinstance(value, str) else json.dumps(value)


@contextmanager
def _signals_and_logging_restored():
    with ExitStack() as stack:
        for number in signal.SIGINT, signal.SIGTERM:
            stack.callback(signal.signal, number, signal.getsignal(number))
        for logger in map(logging.getLogger, ["consumers", "stream_nb"]):
            stack.callback(logger.setLevel, logger.level)
            for name in "handlers", "propagate":
                stack.callback(setattr, logger, name, getattr(logger, name))
        yield
