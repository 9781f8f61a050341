"""Loading data, timing, and printing tables."""

import gc
import gzip
import json
import os
import random
import subprocess
import sys
import tarfile
import time
from contextlib import contextmanager
from pathlib import Path

from stream_nb import TextClassifier

STREAM_NB = [sys.executable, "-m", "consumers"]
TWEETS = "speed/sentiment140"


def rows(data, name):
    with gzip.open(data / f"{name}.jsonl.gz") as file:
        return [json.loads(line) for line in file]


def load(data, name):
    found = rows(data, name)
    return [row["text"] for row in found], [row["label"] for row in found]


def raw_mails(data):
    """Return the mails' bytes in date order, and their labels."""
    with tarfile.open(data / "raw/spamassassin.tar.xz") as archive:
        mails = {Path(f.name): archive.extractfile(f).read() for f in archive if f.isfile()}
    paths = sorted(mails, key=lambda path: int(path.stem))
    return [mails[path] for path in paths], [path.parent.name for path in paths]


def mail_files(data, folder):
    """Unpack the mails into a folder, and return their paths in date order."""
    with tarfile.open(data / "raw/spamassassin.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return sorted(Path(folder).rglob("*.eml"), key=lambda path: int(path.stem))


def split(data, name, held_out=0.2):
    """Texts and labels to learn, shuffled, and other texts, none of which is among them."""
    pairs = list(dict(zip(*load(data, name), strict=True)).items())
    random.Random(0).shuffle(pairs)
    texts, labels = map(list, zip(*pairs, strict=True))
    cut = int(len(pairs) * (1 - held_out))
    return texts[:cut], labels[:cut], texts[cut:]


def trained(texts, labels, preset="default", **settings):
    clf = TextClassifier(preset, **settings)
    clf.learn_many(texts, labels)
    return clf


def unique_messages(first, count, words=8):
    """Messages whose words never repeat."""
    return [
        " ".join(f"{(n * words + w) * 0x9E3779B97F4A7C15 % 2**40:x}" for w in range(words))
        for n in range(first, first + count)
    ]


def seconds(work, repeats=5):
    """The best wall time of a few runs."""
    times = []
    for _ in range(repeats):
        gc.collect()
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def in_turn(*works, repeats=5):
    """The best time of each. They take turns, so that a slow spell of the machine slows all."""
    rounds = [[seconds(work, 1) for work in works] for _ in range(repeats)]
    return list(map(min, zip(*rounds, strict=True)))


@contextmanager
def one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


@contextmanager
def running(command, **variables):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | variables, **quiet) as process:
        try:
            yield process
        finally:
            process.terminate()


def table(title, columns, lines):
    """Markdown, printed line by line as the results come."""
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)
    for line in lines:
        print(f"| {' | '.join(map(str, line))} |", flush=True)


def versus(job, ours, peer, theirs):
    """A table's line for two rates."""
    return job, f"{ours:,.0f}", peer, f"{theirs:,.0f}", f"{ours / theirs:.1f}×"


VERSUS = ["Job", "stream-nb, a second", "Peer", "Peer, a second", "Ratio"]
