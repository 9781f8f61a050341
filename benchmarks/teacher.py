"""A cascade in front of a language model's recorded answers, beside logistic regression.

`python -m benchmarks.teacher DATA_FOLDER` shows the `dev` file, on which the settings were chosen.
"""

import random
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.common import load, rows, table, trained
from benchmarks.encoder import NAME as ENCODER
from benchmarks.encoder import cached
from stream_nb import Cascade
from stream_nb.encoder import encoder_of
from stream_nb.encoder.sentences import as_array
from stream_nb.labels import fold_label
from stream_nb.settings import SPOT_CHECKS
from tests.consumers.pipeline import Pipeline
from tests.consumers.teacher.stand_in import standing_in

SEEDS = "teachers/banking77.seed"
ORDERS = 5
REFIT_EVERY = 25  # the peer's calls between fits
COLUMNS = ["Student", "Setting", "Calls", "Accuracy", "Own answers that agree with the teacher"]


def run(data, part="stream"):
    with cached(encoder_of(trained([], [], encoder=ENCODER).model)):
        compare(data, part)


def compare(data, part):
    seeds, banking = load(data, SEEDS), rows(data, f"teachers/banking77.{part}")
    encoder = {"encoder": ENCODER}
    students = [
        ("Counts and encoder", cascade, seeds, encoder, (0.8, 0.9)),
        ("The same, as one backlog in the pipeline", backlog, seeds, encoder, [0.9]),
        ("Counts and encoder, no seeds", cascade, ([], []), encoder, [0.8]),
        ("Counts alone", cascade, seeds, {}, [0.8]),
    ]

    def lines():
        for below in 0.5, 0.6:  # a fixed confidence, with the lowest precision and 1% spot checks
            thrifty = seeds, encoder | {"min_confidence": below}, 0.5, 0.01
            yield "Counts and encoder", f"confidence {below}", *means(banking, cascade, *thrifty)
        for name, student, examples, settings, precisions in students:
            for precision in precisions:
                found = means(banking, student, examples, settings, precision)
                yield name, f"precision {precision}", *found
        for below in 0.4, 0.5:
            found = means(banking, regression, seeds, below)
            yield "Encoder, logistic regression", f"confidence {below}", *found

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


def cascade(stream, seeds, settings, precision, spot_checks=SPOT_CHECKS):
    """The answers, and for each whether the teacher was called."""
    recorded = {row["text"]: row["teacher"] for row in stream}
    ours = Cascade(trained(*seeds, precision=precision, **settings), recorded.get, spot_checks)
    answers, calls = [], [0]
    for row in stream:
        answers.append(ours.predict_one(row["text"]))
        calls.append(ours.calls)
    return answers, np.diff(calls) > 0


def backlog(stream, seeds, settings, precision):
    """The same from the whole pipeline, which is sent every message before it starts."""
    recorded = {row["text"].strip(): row["teacher"] for row in stream}
    with (
        TemporaryDirectory() as folder,
        standing_in(recorded.get) as server,
        Pipeline(f"{folder}/broker", None, "bench", Path(folder)) as pipeline,
    ):
        classes = dict.fromkeys(seeds[1], "a banking question")
        model = settings | {"precision": precision, "lexicon": True}
        pipeline.configure(model=model, teacher=server.settings | {"classes": classes})
        pairs = zip(*seeds, strict=True)
        pipeline.send("feedback", [{"text": x, "label": y, "seed": True} for x, y in pairs])
        pipeline.send("messages", [{"id": row["id"], "text": row["text"]} for row in stream])
        pipeline.command("run", "--until-idle")
        records = {record["id"]: record for record in pipeline.read("labels")}
    spelling = {fold_label(label): label for label in seeds[1]}
    found = [records[row["id"]] for row in stream]
    return [spelling.get(r["label"]) for r in found], ["by" in record for record in found]


def regression(stream, seeds, below):
    """The peer: it asks below a fixed confidence, and is fitted again every so often."""
    encoder = encoder_of(trained([], [], encoder=ENCODER).model)

    def vectors(texts):
        found = as_array(encoder.vectors(texts))
        return list(found / np.linalg.norm(found, axis=1, keepdims=True))

    known, labels, answers, asked = vectors(seeds[0]), list(seeds[1]), [], []
    peer = LogisticRegression(alpha=0.01, max_iter=200, warm_start=True).fit(known, labels)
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
