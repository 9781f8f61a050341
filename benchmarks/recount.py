"""How long it takes to count every example again, and whether a scorer goes on meanwhile."""

import subprocess
import tempfile
import time
from contextlib import closing
from itertools import pairwise
from threading import Event

from benchmarks.common import STREAM_NB, TWEETS, load, table
from benchmarks.pipeline import Stopwatch, batches, send
from consumers.brokers.base import Outgoing
from consumers.journal.follower import current_state
from consumers.learner.service import Learner
from consumers.scorer import Scorer
from consumers.settings import Settings
from consumers.supervisor import in_background


def run(data):
    examples = enumerate(zip(*load(data, TWEETS), strict=True))
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings.of(broker=f"{folder}/broker", state_dir=folder)
        send(
            settings, "feedback", ({"id": str(n), "text": x, "label": y} for n, (x, y) in examples)
        )
        batches(Learner, settings)
        columns = ["Examples", "Seconds, with the learner's start", "A scorer's longest pause"]
        table("Counting again", columns, [recount(settings)])


def recount(settings):
    """A scorer is fed a trickle while another process changes the model's features."""
    watch, stop = Stopwatch(), Event()
    command = [
        *STREAM_NB,
        "learner",
        "--until-idle",
        "--apply-settings",
        "--set",
        "model.pairs=false",
    ]
    command += ["--broker", settings.broker, "--prefix", settings.prefix]
    command += ["--set", f"state_dir={settings.state_dir}"]
    with (
        in_background([Scorer(settings, watch)], settings, stop),
        settings.open_broker() as broker,
        closing(broker.writer()) as writer,
    ):

        def trickle_until(is_done):
            while not is_done():
                writer.commit([Outgoing(settings.topics.messages, [b"a message"])])
                time.sleep(0.02)

        trickle_until(lambda: watch.batches)
        began, learner = time.time(), subprocess.Popen(command, stderr=subprocess.DEVNULL)
        trickle_until(lambda: learner.poll() is not None)
        took = time.time() - began
        trickle_until(lambda: time.time() > began + took + 2)
        model = current_state(broker, settings.topics).model
    assert learner.returncode == 0 and not model.settings.pairs
    pause = max(b - a for (a, _), (b, _) in pairwise(watch.batches) if b > began)
    return f"{sum(model.class_counts.values()):,}", f"{took:.1f}", f"{pause:.2f} s"
