"""The sentence encoder as evidence, beside the same encoder with logistic regression.

Encoding the texts takes a few minutes. Set VECTOR_CACHE to a folder, and the vectors are kept there
for the next run. The table of speeds never uses them.
"""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from unittest.mock import patch

import numpy as np
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from benchmarks.accuracy import STREAMS, judge
from benchmarks.common import load, seconds, table, trained
from stream_nb import TextClassifier
from stream_nb.core import Steps
from stream_nb.encoder import encoder_of
from stream_nb.encoder.sentences import as_array

NAME = "Xenova/all-MiniLM-L6-v2"
MODELS = ["Counts alone", "With the encoder", "Encoder and logistic regression"]
STRENGTHS = 1, 10, 100  # of the peer's C, of which it is given whichever turns out best
TESTED = 2000
TIMED = 1000


def run(data):
    encoder = encoder_of(TextClassifier(encoder=NAME).model)
    streams = {name: arrays(data, f"streams/{name}") for name in STREAMS}
    banking = arrays(data, "splits/banking77.train"), arrays(data, "splits/banking77.test")
    with cached(encoder) as asked:

        def vectors(texts):
            found = as_array(encoder.vectors(texts))
            return (found / np.linalg.norm(found, axis=1, keepdims=True)).astype(np.float32)

        table(
            "With an encoder, test-then-train: macro-F1 (calibration error)",
            ["", *MODELS],
            on_streams(streams, vectors),
        )
        table(
            "With few labels: mean macro-F1 over the English streams, three draws of each",
            ["Labels", *MODELS],
            few_labels([streams[name] for name in STREAMS if name != "waimai-zh"], vectors),
        )
        table(
            "With an encoder: published tasks",
            ["Task", *MODELS, "Published"],
            published(data, *banking, vectors),
        )
        splits = {"banking77": banking} | {
            name: ([column[:-TESTED] for column in stream], [column[-TESTED:] for column in stream])
            for name, stream in streams.items()
        }
        models = {name: trained(*split[0], encoder=NAME) for name, split in splits.items()}
        table(
            "Asking the encoder only when unsure, with all labels learned",
            ["", "Share encoded", "Accuracy", "Accuracy, always encoding"],
            ((name, *gating(models[name], *splits[name][1], asked)) for name in splits),
        )
        peers = {
            name: regression(10).fit(vectors(splits[name][0][0]), splits[name][0][1])
            for name in ("banking77", "airline")
        }
    table(
        f"With an encoder: messages scored a second, on {os.cpu_count()} cores",
        ["", "stream-nb", "Encoder and logistic regression", "Ratio"],
        (
            (name, *speeds(models[name], peer, encoder, splits[name][1][0][:TIMED]))
            for name, peer in peers.items()
        ),
    )


def arrays(data, name):
    return [np.array(column, object) for column in load(data, name)]


@contextmanager
def cached(encoder):
    """Encode each text once. Yields a set to which the texts that are asked for are added."""
    folder = os.environ.get("VECTOR_CACHE")
    file = folder and Path(folder, f"{encoder.sha256}.json")
    known = json.loads(file.read_bytes()) if file and file.exists() else {}
    size, encode, asked = len(known), encoder.vectors, set()

    def vectors(texts):
        asked.update(texts)
        new = [text for text in texts if text not in known]
        known.update(zip(new, encode(new), strict=True))
        return [known[text] for text in texts]

    with patch.object(encoder, "vectors", vectors):
        yield asked
    if file and len(known) > size:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(known))


def regression(strength, balanced=True):
    """Balanced classes suit macro-F1, and plain ones accuracy."""
    return LogisticRegression(
        alpha=1 / strength, class_weight="balanced" if balanced else None, max_iter=300
    )


def on_streams(streams, vectors):
    def ours(texts, labels, **settings):
        model = TextClassifier(**settings).model
        found = model.run(Steps.learning(texts, labels, scored=True)).probabilities
        found[0] = 1 / found.shape[1]
        return judge(found, labels)

    def theirs(points, labels, strength):
        """It learns again from the start whenever the examples have grown by a sixth."""
        classes, truth = np.unique(labels, return_inverse=True)
        found, at = np.full((len(truth), len(classes)), 1 / len(classes)), 1
        while at < len(truth):
            end = at + max(at // 6, 1)
            if len(set(truth[:at])) > 1:
                peer = regression(strength).fit(points[:at], truth[:at])
                found[at:end] = 0
                found[at:end, peer.classes_] = peer.predict_proba(points[at:end])
            at = end
        return judge(found, labels)

    def line(name, scores):
        return name, *(f"{f1:.1%} ({error:.3f})" for _, f1, _, error in scores)

    every = []
    for name, (texts, labels) in streams.items():
        points = vectors(texts)
        peer = max((theirs(points, labels, c) for c in STRENGTHS[:2]), key=lambda found: found[1])
        every.append([ours(texts, labels), ours(texts, labels, encoder=NAME), peer])
        yield line(name, every[-1])
    yield line("Mean", np.mean(every, axis=0))


def compared(learned, tested, vectors, score, **settings):
    """The score of each of MODELS."""
    (texts, labels), (new, truth) = learned, tested
    points, new_points, truth = vectors(texts), vectors(new), truth.tolist()
    peers = (
        regression(c, score is not metrics.accuracy_score).fit(points, labels.tolist())
        for c in STRENGTHS
    )
    return (
        score(truth, trained(texts, labels, **settings).predict_many(new)),
        score(truth, trained(texts, labels, encoder=NAME, **settings).predict_many(new)),
        max(score(truth, peer.predict(new_points)) for peer in peers),
    )


def macro_f1(truth, answers):
    return metrics.f1_score(truth, answers, average="macro")


def macro_recall(truth, answers):
    return metrics.recall_score(truth, answers, average="macro")


def percentages(scores):
    return (f"{score:.1%}" for score in np.mean(scores, axis=0))


def few_labels(streams, vectors):
    for size in 32, 128, 512:
        scores = []
        for texts, labels in streams:
            for seed in range(3):
                order = np.random.default_rng(seed).permutation(len(texts))
                learned, tested = (
                    (texts[rows], labels[rows]) for rows in (order[:size], order[-TESTED:])
                )
                scores.append(compared(learned, tested, vectors, macro_f1))
        yield size, *percentages(scores)


def published(data, learned, tested, vectors):
    texts, labels = learned
    by_class = [np.flatnonzero(labels == label) for label in sorted(set(labels))]
    draws = [np.concatenate([rows[10 * n : 10 * n + 10] for rows in by_class]) for n in range(3)]
    scores = [
        compared((texts[rows], labels[rows]), tested, vectors, metrics.accuracy_score)
        for rows in draws
    ]
    yield "Banking77 accuracy, ten a class, three draws", *percentages(scores), "BERT 83.4%"
    scores = [compared(learned, tested, vectors, metrics.accuracy_score)]
    yield "Banking77 accuracy, all", *percentages(scores), "BERT 93.7%"
    for task, name, score, settings, theirs in [
        ("sentiment", "macro recall, equal priors", macro_recall, {"priors": "equal"}, "71.3%"),
        ("emotion", "macro-F1", macro_f1, {}, "76.1%"),
    ]:
        splits = (arrays(data, f"splits/tweeteval-{task}.{part}") for part in ("train", "test"))
        scores = [compared(*splits, vectors, score, **settings)]
        yield f"TweetEval {task}, {name}", *percentages(scores), f"RoBERTa {theirs}"


def gating(clf, texts, labels, asked):
    asked.clear()
    answers = clf.predict_many(texts)
    share = np.mean([text in asked for text in texts])
    clf.encode_below = 1
    always = clf.predict_many(texts)
    clf.encode_below = "auto"
    return f"{share:.0%}", *(f"{np.mean(found == labels):.2%}" for found in (answers, always))


def speeds(clf, peer, encoder, texts):
    """The peer runs the same graph on as many cores, in batches of one length, with no padding."""

    def encode(batch):
        ids = np.array(batch, np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        return encoder.session.run(None, given)[0].mean(axis=1)

    def theirs():
        ids = sorted(
            (found.ids for found in encoder.tokenizer.encode_batch(texts.tolist())), key=len
        )
        alike = [list(group) for _, group in groupby(ids, len)]
        batches = [group[at : at + 16] for group in alike for at in range(0, len(group), 16)]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            points = np.concatenate(list(pool.map(encode, batches)))
        peer.predict(points / np.linalg.norm(points, axis=1, keepdims=True))

    def rate(work):
        def afresh():
            encoder._vector.cache_clear()
            work()

        return len(texts) / seconds(afresh, repeats=2)

    ours, peers = rate(lambda: clf.predict_many(texts)), rate(theirs)
    return f"{ours:,.0f}", f"{peers:,.0f}", f"{ours / peers:.1f}×"
