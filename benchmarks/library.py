"""The library's speed, on texts that neither side has learned.

We get raw text. Peers get their lines and files ready-made, outside their time.
"""

import os
import tempfile
from collections import deque
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.common import TWEETS, VERSUS, in_turn, one_core, split, table, trained, versus
from stream_nb import TextClassifier

TASKS = {
    "Tweets": TWEETS,
    "20 classes": "speed/emoji-20-classes",
    "77 classes": "splits/banking77.train",
    "Long reviews": "splits/rt-reviews",
    "Chinese": "streams/waimai-zh",
}
LIST = 1000
SINGLY = 10_000


def run(data):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "examples")
        tasks = {title: split(data, name) for title, name in TASKS.items()}
        with one_core():
            rates = {title: beside_fasttext(*task, path) for title, task in tasks.items()}
            for job in rates["Tweets"]:
                table(
                    f"{job}, on one core",
                    ["", "stream-nb, a second", "fastText", "Ratio"],
                    (ratio(title, *of_task[job]) for title, of_task in rates.items()),
                )
            table("Other peers, on the tweets", VERSUS, other_peers(*tasks["Tweets"], path))
        cores = len(os.sched_getaffinity(0))
        table(
            "`predict_proba_many` on one large list",
            ["", f"On {cores} cores, a second", "On one", "Ratio"],
            (ratio(title, *on_all_cores(*task)) for title, task in tasks.items()),
        )


def ratio(title, first, second):
    return title, f"{first:,.0f}", f"{second:,.0f}", f"{first / second:.1f}×"


def each(call, *columns):
    return lambda: deque(map(call, *columns), 0)


def in_lists(texts):
    return [texts[at : at + LIST] for at in range(0, len(texts), LIST)]


def fitted(texts, labels):
    """The weights are fitted at the first prediction, which is therefore part of learning."""
    clf = trained(texts, labels)
    clf.predict_one("")
    return clf


def beside_fasttext(texts, labels, unseen, path):
    """For each job, our rate and that of fastText, on lists or single lines as is faster."""
    pairs = zip(map(peers.fasttext_line, texts), labels, strict=True)
    path.write_text("".join(f"__label__{label} {line}\n" for line, label in pairs))
    clf, peer = fitted(texts, labels), peers.fasttext_model(path)
    lines = list(map(peers.fasttext_line, unseen))

    def scoring(ours, k):
        predict = partial(peer.predict, k=k)
        ways = each(ours, in_lists(unseen)), each(predict, in_lists(lines)), each(predict, lines)
        took, *theirs = in_turn(*ways)
        return len(unseen) / took, len(unseen) / min(theirs)

    learning = in_turn(lambda: fitted(texts, labels), lambda: peers.fasttext_model(path), repeats=3)
    singly = in_turn(each(clf.predict_proba_one, unseen), each(partial(peer.predict, k=-1), lines))
    return {
        "All probabilities, `predict_proba_many` in lists of 1,000": scoring(
            clf.predict_proba_many, -1
        ),
        "The top label, `predict_many` in lists of 1,000": scoring(clf.predict_many, 1),
        "One at a time, `predict_proba_one`": [len(unseen) / took for took in singly],
        "`learn_many` and the first fit, against one epoch": [len(texts) / t for t in learning],
    }


def other_peers(texts, labels, unseen, path):
    def line(job, ours, peer, theirs, count):
        ours_s, theirs_s = in_turn(ours, theirs, repeats=3)
        return versus(job, count / ours_s, peer, count / theirs_s)

    numbers = {label: n for n, label in enumerate(sorted(set(labels)), 1)}
    pairs = zip(texts, labels, strict=True)
    path.write_text("".join(f"{numbers[y]} | {peers.tokens(text)}\n" for text, y in pairs))
    learners = {
        "scikit-learn `partial_fit`": lambda: peers.HashedNB().learn_many(texts, labels),
        "Vowpal Wabbit": lambda: peers.vowpal_wabbit(len(numbers), f"-d {path}").finish(),
    }
    for name, learn in learners.items():
        yield line("`learn_many`", lambda: fitted(texts, labels), name, learn, len(texts))

    models = trained(texts, labels, "textbook"), peers.HashedNB().learn_many(texts, labels)
    ours, theirs = (partial(model.predict_proba_many, unseen) for model in models)
    yield line("`predict_proba_many`, textbook preset", ours, "scikit-learn", theirs, len(unseen))

    few, clf, river = (texts[:SINGLY], labels[:SINGLY]), TextClassifier(), peers.river_model()
    ours, theirs = (
        lambda new=new: each(new().learn_one, *few)() for new in (TextClassifier, peers.river_model)
    )
    yield line("`learn_one`", ours, "river", theirs, SINGLY)
    for model in clf, river:
        each(model.learn_one, *few)()
    ours, theirs = (each(model.predict_proba_one, unseen[:SINGLY]) for model in (clf, river))
    yield line("`predict_proba_one`", ours, "river", theirs, SINGLY)


def on_all_cores(texts, labels, unseen):
    clf = fitted(texts, labels)

    def on_one():
        with one_core():
            clf.predict_proba_many(unseen)

    return [len(unseen) / took for took in in_turn(lambda: clf.predict_proba_many(unseen), on_one)]
