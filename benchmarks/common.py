"""Loading data, timing, and printing tables."""

import gc
import gzip
import json
import sys
import time

from stream_nb import TextClassifier

STREAM_NB = [sys.executable, "-m", "consumers"]
TWEETS = "speed/sentiment140"


def rows(data, name):
    with gzip.open(data / f"{name}.jsonl.gz") as file:
        return [json.loads(line) for line in file]


def load(data, name):
    found = rows(data, name)
    return [row["text"] for row in found], [row["label"] for row in found]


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


def table(title, columns, lines):
    """Markdown, printed line by line as the results come."""
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)
    for line in lines:
        print(f"| {' | '.join(map(str, line))} |", flush=True)


def versus(job, ours, peer, theirs):
    """A table's line for two rates."""
    return job, f"{ours:,.0f}", peer, f"{theirs:,.0f}", f"{ours / theirs:.1f}×"


VERSUS = ["Job", "stream-nb, a second", "Peer", "Peer, a second", "Ratio"]
