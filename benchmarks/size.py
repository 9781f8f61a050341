"""What a model's size does to its speed, memory and accuracy."""

from concurrent.futures import ProcessPoolExecutor
from itertools import count
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.common import TWEETS, load, one_core, seconds, table, trained, unique_messages
from stream_nb import TextClassifier, model_file

FLOOD = 500_000
_STEP = 10_000


def run(data):
    texts, labels = load(data, TWEETS)
    table(
        "One message at a time, by size of model",
        ["Features", "Learn, µs", "Score, µs", "Both in turn, µs", "File, MB"],
        (costs(size, texts[:100], labels[:100]) for size in (10_000, 4_990_000)),
    )
    table(
        "Messages of never-repeated words, under the default cap",
        ["Messages", "Features", "Peak memory of the process, MB"],
        afresh(flood),
    )
    table(
        "The tweets dealt to many classes at random, which is the worst case for memory",
        ["Classes", "Learn, s", "Fit, s", "Scored a second", "Peak memory of the process, MB"],
        (afresh(many_classes, data, classes) for classes in (2, 500, 1000)),
    )
    table(
        "200 new classes, one example each, in the two-class model of the tweets",
        ["Step", "Seconds"],
        new_classes(texts, labels),
    )
    table("Tweets under a cap", ["Cap", "Accuracy on a held-out tenth"], capped(texts, labels))


def afresh(work, *args):
    """In a new process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(work, *args).result()


def costs(size, texts, labels):
    """The same few messages over and over, so that the processor's cache is left out of it."""
    clf, names = trained(texts, labels), sorted(set(labels))
    for first in count(0, 20):
        if clf.n_features >= size:
            break
        clf.learn_many(unique_messages(first, 20), names * (20 // len(names)))
    clf.predict_one("")
    clf.model.let_fit_itself(False)  # a refit's cost depends on its sample, not on size

    def each(*steps):
        def work():
            for text, label in zip(texts * 50, labels * 50, strict=True):
                for step in steps:
                    step(text, label)

        return f"{seconds(work) / (50 * len(texts)) * 1e6:.1f}"

    def score(text, _):
        clf.predict_proba_one(text)

    return (
        f"{clf.n_features:,}",
        *(each(clf.learn_one), each(score), each(score, clf.learn_one)),
        f"{len(model_file.to_bytes(clf.model)) / 1e6:.1f}",
    )


def flood():
    clf, lines = TextClassifier(), []
    for first in range(0, FLOOD, _STEP):
        clf.learn_many(unique_messages(first, _STEP), ["a", "b"] * (_STEP // 2))
        if first + _STEP in (FLOOD // 5, FLOOD // 2, FLOOD):
            lines.append((f"{first + _STEP:,}", f"{clf.n_features:,}", _peak_mb()))
    return lines


def many_classes(data, classes):
    texts, clf = load(data, TWEETS)[0], TextClassifier()
    labels = np.random.default_rng(0).integers(classes, size=len(texts)).tolist()
    learning = seconds(lambda: clf.learn_many(texts, labels), 1)
    fitting = seconds(lambda: clf.predict_one(""), 1)
    unseen = [f"{text} again" for text in texts[:5000]]
    with one_core():
        rate = len(unseen) / seconds(lambda: clf.predict_proba_many(unseen), 2)
    return f"{classes:,}", f"{learning:.1f}", f"{fitting:.1f}", f"{rate:,.0f}", _peak_mb()


def new_classes(texts, labels):
    clf, strays = trained(texts, labels), [(texts[n], f"new {n}") for n in range(200)]
    clf.predict_one("")
    for name, work in {
        "They come": lambda: [clf.learn_one(*pair) for pair in strays],
        "The weights are refitted": lambda: clf.predict_one(""),
        "They go": lambda: [clf.unlearn_one(*pair) for pair in strays],
    }.items():
        yield name, f"{seconds(work, 1):.2f}"


def _peak_mb():
    """Linux's figure for this process alone: `getrusage` would count its parent's too."""
    with Path("/proc/self/status").open() as status:
        return next(int(line.split()[1]) * 1024 // 10**6 for line in status if "VmHWM" in line)


def capped(texts, labels):
    order = np.random.default_rng(0).permutation(len(texts))
    texts, labels, cut = np.array(texts, object)[order], np.array(labels)[order], len(texts) // 10
    whole = trained(texts[cut:], labels[cut:])
    quarter = trained(texts[cut:], labels[cut:], max_features=whole.n_features // 4)
    for name, clf in (
        (f"none: {whole.n_features:,} features", whole),
        ("a quarter of that", quarter),
    ):
        yield name, f"{np.mean(np.array(clf.predict_many(texts[:cut])) == labels[:cut]):.2%}"
