"""A cascade in front of a language model's recorded answers, beside logistic regression.

`python -m benchmarks.teacher DATA_FOLDER` shows the `dev` file, on which the settings were chosen.
"""

import random
import sys
from functools import lru_cache
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.common import load, rows, table, trained
from stream_nb import Cascade
from stream_nb.encoder import encoder_of
from stream_nb.encoder.sentences import Encoder, as_array

ENCODER = "Xenova/all-MiniLM-L6-v2"
SEEDS = "teachers/banking77.seed"
ORDERS = 5
REFIT_EVERY = 25  # the peer's calls between fits
COLUMNS = ["Student", "Setting", "Calls", "Accuracy", "Own answers that agree with the teacher"]


def run(data, part="stream", precisions=(0.8, 0.85, 0.9), confidences=(0.4, 0.5, 0.6, 0.7)):
    Encoder._encode = lru_cache(None)(Encoder._encode)  # the runs repeat the same texts
    seeds, banking = load(data, SEEDS), rows(data, f"teachers/banking77.{part}")
    students = {
        "Counts and encoder": (seeds, {"encoder": ENCODER}, precisions),
        "The same, no seeds": (([], []), {"encoder": ENCODER}, precisions),
        "Counts": (seeds, {}, precisions),
        "Counts, no seeds": (([], []), {}, precisions),
    }

    def lines():
        for name, (examples, settings, targets) in students.items():
            for target in targets:
                yield name, target, *means(banking, cascade, examples, settings, target)
        for below in confidences:
            yield "Encoder, logistic regression", below, *means(banking, regression, seeds, below)

    table(title("Banking77", banking), COLUMNS, lines())
    reviews = rows(data, "teachers/imdb.stream")
    table(
        title("Reviews, with no seeds", reviews),
        COLUMNS,
        (
            (name, 0.9, *means(reviews, cascade, ([], []), settings, 0.9))
            for name, settings in [("Counts", {}), ("Counts and encoder", {"encoder": ENCODER})]
        ),
    )


def title(name, stream):
    right = np.mean([row["teacher"] == row["label"] for row in stream])
    return f"{name}: {len(stream):,} messages, on which the teacher is {right:.1%} right"


def means(stream, student, *arguments):
    results = []
    for order in range(ORDERS):
        shuffled = random.Random(order).sample(stream, len(stream))
        answers, asked = map(np.array, student(shuffled, *arguments))
        truths, teachers = (
            np.array([row[key] for row in shuffled]) for key in ("label", "teacher")
        )
        results.append(
            (asked.sum(), np.mean(answers == truths), np.mean((answers == teachers)[~asked]))
        )
    calls, accuracy, agreement = np.mean(results, axis=0)
    return f"{calls:,.0f}", f"{accuracy:.1%}", f"{agreement:.1%}"


def cascade(stream, seeds, settings, precision):
    """The answers, and for each whether the teacher was called."""
    recorded = {row["text"]: row["teacher"] for row in stream}
    ours, answers, calls = (
        Cascade(trained(*seeds, precision=precision, **settings), recorded.get),
        [],
        [0],
    )
    for row in stream:
        answers.append(ours.predict_one(row["text"]))
        calls.append(ours.calls)
    return answers, np.diff(calls) > 0


def regression(stream, seeds, below):
    """The peer: it asks below a fixed confidence, and is fitted again every so often."""
    encoder = encoder_of(trained([], [], encoder=ENCODER).model)

    def vectors(texts):
        found = as_array(encoder.vectors(texts))
        return list(found / np.linalg.norm(found, axis=1, keepdims=True))

    known, labels, answers, asked = vectors(seeds[0]), list(seeds[1]), [], []
    peer = LogisticRegression(C=100, max_iter=200, warm_start=True).fit(known, labels)
    for row, vector in zip(stream, vectors([row["text"] for row in stream]), strict=True):
        [probabilities] = peer.predict_proba([vector])
        asked.append(probabilities.max() < below)
        answers.append(row["teacher"] if asked[-1] else peer.classes_[probabilities.argmax()])
        if asked[-1] and row["teacher"] in peer.classes_:
            known.append(vector)
            labels.append(row["teacher"])
            if (len(labels) - len(seeds[1])) % REFIT_EVERY == 0:
                peer.fit(known, labels)
    return answers, asked


if __name__ == "__main__":
    run(Path(sys.argv[1]), "dev")
