"""The library's speed on raw text, on one core. Peers that read files get them ready-made."""

import tempfile
from collections import deque
from pathlib import Path

from benchmarks import peers
from benchmarks.common import TWEETS, VERSUS, load, seconds, table, trained, versus
from stream_nb import TextClassifier

SINGLY = 10_000
OTHERS = {
    "1,000 tweets": ("streams/airline", 1000),
    "20 classes": ("speed/emoji-20-classes", None),
    "Long reviews": ("splits/rt-reviews", None),
    "Chinese": ("streams/waimai-zh", None),
}


def run(data):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "examples")
        texts, labels = load(data, TWEETS)
        table(f"{len(texts):,} tweets", VERSUS, on_tweets(texts, labels, path))
        table("Other inputs", VERSUS, on_others(data, path))


def rate(count, work, repeats=5):
    return count / seconds(work, repeats)


def each(call, *columns):
    return lambda: deque(map(call, *columns), 0)


def beside_fasttext(texts, labels, lines, path):
    """Our rates of scoring and learning in batches, then fastText's, then both models."""
    path.write_text(
        "".join(f"__label__{y} {line}\n" for line, y in zip(lines, labels, strict=True))
    )
    clf, peer, count = trained(texts, labels), peers.fasttext_model(path), len(texts)
    return (
        (
            rate(count, lambda: clf.predict_proba_many(texts)),
            rate(count, lambda: trained(texts, labels)),
        ),
        (
            rate(count, lambda: peer.predict(lines, k=-1)),
            rate(count, lambda: peers.fasttext_model(path)),
        ),
        (clf, peer),
    )


def on_tweets(texts, labels, path):
    count, lines = len(texts), [" ".join(text.lower().split()) for text in texts]
    (score, learn), theirs, (clf, fasttext) = beside_fasttext(texts, labels, lines, path)
    yield versus("`predict_proba_many`", score, "fastText", theirs[0])
    yield versus("`learn_many`", learn, "fastText, one epoch", theirs[1])
    hashed = rate(count, lambda: peers.HashedNB().learn_many(texts, labels))
    yield versus("`learn_many`", learn, "scikit-learn `partial_fit`", hashed)
    numbers = {label: n for n, label in enumerate(sorted(set(labels)), 1)}
    pairs = zip(texts, labels, strict=True)
    path.write_text("".join(f"{numbers[y]} | {peers.tokens(text)}\n" for text, y in pairs))
    own_file = rate(count, lambda: peers.vowpal_wabbit(len(numbers), f"-d {path}").finish())
    yield versus("`learn_many`", learn, "Vowpal Wabbit on its own file, two threads", own_file)

    textbook, peer = trained(texts, labels, "textbook"), peers.HashedNB().learn_many(texts, labels)
    rates = [rate(count, lambda m=model: m.predict_proba_many(texts)) for model in (textbook, peer)]
    yield versus("`predict_proba_many`, textbook preset", rates[0], "scikit-learn", rates[1])

    few = texts[:: count // SINGLY], labels[:: count // SINGLY]
    count, river = len(few[0]), peers.river_model()
    rivers = (
        rate(count, each(river.learn_one, *few), 1),
        rate(count, each(river.predict_proba_one, few[0])),
    )
    score = rate(count, each(clf.predict_proba_one, few[0]))
    yield versus("`predict_proba_one`", score, "river", rivers[1])
    singly = rate(count, each(lambda line: fasttext.predict(line, k=-1), lines[:count]))
    yield versus("`predict_proba_one`", score, "fastText", singly)
    learn = rate(count, lambda: each(TextClassifier().learn_one, *few)())
    yield versus("`learn_one`", learn, "river", rivers[0])


def on_others(data, path):
    for title, (name, size) in OTHERS.items():
        texts, labels = (column[:size] for column in load(data, name))
        ours, theirs, _ = beside_fasttext(texts, labels, list(map(peers.tokens, texts)), path)
        yield versus(f"{title}: scoring", ours[0], "fastText, given tokens", theirs[0])
        yield versus(f"{title}: learning", ours[1], "fastText, given tokens", theirs[1])
