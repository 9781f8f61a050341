"""Whole commands, start-up included."""

import csv
import gzip
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import STREAM_NB, TWEETS, VERSUS, load, seconds, table, versus

_RIVER = """
import json
from river import evaluate, feature_extraction, metrics, naive_bayes

rows = map(json.loads, open("tweets.jsonl"))
model = feature_extraction.BagOfWords() | naive_bayes.MultinomialNB()
evaluate.progressive_val_score(((r["text"], r["label"]) for r in rows), model, metrics.Accuracy())
"""


def run(data):
    texts, labels = load(data, TWEETS)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (folder / "tweets.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *zip(texts, labels, strict=True)])
        (folder / "tweets.jsonl").write_bytes(
            gzip.decompress((data / f"{TWEETS}.jsonl.gz").read_bytes())
        )
        (folder / "one.jsonl").write_text(json.dumps({"text": texts[0]}))

        def timed(line, repeats=3, **environment):
            options = {"cwd": folder, "env": os.environ | environment, "capture_output": True}
            command = STREAM_NB + line.split()
            return seconds(lambda: subprocess.run(command, check=True, **options), repeats)

        def lines():
            yield "`--help`", timed("--help", 10)
            timed("train tweets.jsonl -m warm.nb", 1)
            yield (
                f"`train`, {len(texts):,} tweets from CSV",
                timed("train tweets.csv -m model.nb", 1),
            )
            yield (
                "`predict`, one message with that model",
                timed("predict -m model.nb one.jsonl", 5),
            )
            yield "`predict`, all of them", timed("predict -m model.nb tweets.jsonl")
            cold = timed("predict -m model.nb one.jsonl", 1, NUMBA_CACHE_DIR=str(folder / "cache"))
            yield "The first command, which compiles", cold

        table("Commands", ["", "Seconds"], ((job, f"{took:.2f}") for job, took in lines()))
        ours = timed("evaluate tweets.jsonl --json")
        river = [sys.executable, "-c", _RIVER]
        theirs = seconds(lambda: subprocess.run(river, cwd=folder, check=True), 2)
    rates = len(texts) / ours, "river's `progressive_val_score`", len(texts) / theirs
    table("Test-then-train, each as a whole process", VERSUS, [versus("`evaluate`", *rates)])
