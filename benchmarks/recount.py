"""Whether a scorer goes on answering while its model is changed in large ways."""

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

NEW_CLASSES = 200


def run(data):
    texts, labels = load(data, TWEETS)
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings.of(broker=f"{folder}/broker", state_dir=folder)
        examples = enumerate(zip(texts, labels, strict=True))
        send(
            settings, "feedback", ({"id": str(n), "text": x, "label": y} for n, (x, y) in examples)
        )
        batches(Learner, settings)
        table(
            f"Large changes to a live model of {len(texts):,} tweets",
            ["", "Seconds, with the learner's start", "A scorer's longest pause"],
            changes(settings, texts),
        )


def changes(settings, texts):
    model, *figures = beside_a_scorer(settings, "--apply-settings", "--set=model.pairs=false")
    assert not model.settings.pairs
    yield "Counting every example again", *figures

    new = ({"id": f"new-{n}", "text": texts[n], "label": f"new {n}"} for n in range(NEW_CLASSES))
    send(settings, "feedback", new)
    model, *figures = beside_a_scorer(settings)
    assert len(model.classes) > NEW_CLASSES
    yield f"{NEW_CLASSES} new classes arriving", *figures


def beside_a_scorer(settings, *flags):
    """A scorer is fed a trickle while a learner runs in another process."""
    watch, stop = Stopwatch(), Event()
    command = [*STREAM_NB, "learner", "--until-idle", *flags, f"--broker={settings.broker}"]
    command += [f"--set=state_dir={settings.state_dir}"]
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
        times = [at for at, _ in watch.batches] + [time.time()]
        model = current_state(broker, settings.topics).model
    assert learner.returncode == 0
    pause = max(later - earlier for earlier, later in pairwise(times) if later > began)
    return model, f"{took:.1f}", f"{pause:.2f} s"
