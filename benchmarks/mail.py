"""Spam filtering beside bogofilter: errors in date order, and raw mails a second."""

import subprocess
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.common import VERSUS, in_turn, one_core, table, versus
from consumers.settings import read_config
from stream_nb import TextClassifier, read_message
from stream_nb.inputs.mail import tokens
from stream_nb.inputs.records.messages import read_messages

CONFIG = Path(__file__).parent.parent / "configs" / "email.toml"


def run(data):
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(data / "raw/spamassassin.tar.xz") as archive:
            archive.extractall(folder, filter="data")
        paths = sorted(Path(folder).rglob("*.eml"), key=lambda path: int(path.stem))
        spam = np.array([path.parent.name == "spam" for path in paths])
        settings = read_config(CONFIG)["model"]
        ours = our_scores(TextClassifier(), paths)
        configured = our_scores(TextClassifier(**settings), paths)
        bogofilter = ["bogofilter", "-C", "-d", folder]
        threshold = settings["thresholds"]["spam"]
        table(
            f"{len(paths):,} mails, test-then-train in date order",
            ["", "Errors", "Good mail blocked", "Spam let through", "1−AUC"],
            [
                ("stream-nb, split at 0.5", *errors(ours, spam, 0.5)),
                (f"with email.toml, at its {threshold}", *errors(configured, spam, threshold)),
                ("bogofilter, split at 0.5", *errors(their_scores(bogofilter, paths), spam, 0.5)),
            ],
        )
        speed(paths, Path(folder) / "half")


def speed(paths, database):
    """Both learn every other mail, and then label the rest from their files."""
    learned, unseen = paths[::2], paths[1::2]
    clf = TextClassifier()
    clf.learn_many(contents(learned), [path.parent.name for path in learned])
    database.mkdir()

    def bogofilter(flag, listed):
        names = "".join(f"{path}\n" for path in listed).encode()
        command = ["bogofilter", "-C", "-d", database, "-b", flag]
        return subprocess.run(command, input=names, capture_output=True).stdout

    for label, flag in (("spam", "-s"), ("ham", "-n")):
        bogofilter(flag, [path for path in learned if path.parent.name == label])
    assert len(bogofilter("-T", unseen).splitlines()) == len(unseen)

    def in_batches():
        forget_headers()
        for start in range(0, len(unseen), 1000):
            clf.predict_proba_many(contents(unseen[start : start + 1000]))

    def one_by_one():
        forget_headers()
        for path in unseen:
            clf.predict_proba_one(read_message(path.read_bytes()).content)

    with one_core():
        times = in_turn(in_batches, one_by_one, lambda: bogofilter("-T", unseen))
    batched, singly, theirs = (len(unseen) / time for time in times)
    table(
        f"Raw mail from file to label: {len(unseen):,} mails that neither has learned, on one core",
        VERSUS,
        [
            versus("In batches of 1,000", batched, "`bogofilter -b`", theirs),
            versus("One by one", singly, "`bogofilter -b`", theirs),
        ],
    )


def contents(paths):
    return read_messages([path.read_bytes() for path in paths])[1]


def forget_headers():
    """Or a second run would find every mail's addresses and hosts already worked out."""
    for function in vars(tokens).values():
        if hasattr(function, "cache_clear"):
            function.cache_clear()


def our_scores(clf, paths):
    scores = []
    for path in paths:
        content = read_message(path.read_bytes()).content
        scores.append(clf.predict_proba_one(content).get("spam", 0.0))
        clf.learn_one(content, path.parent.name)
    return np.array(scores)


def their_scores(bogofilter, paths):
    scores = []
    for path in paths:
        mail = path.read_bytes()
        printed = subprocess.run([*bogofilter, "-TT"], input=mail, capture_output=True).stdout
        scores.append(float(printed or 0))
        learn = "-s" if path.parent.name == "spam" else "-n"
        subprocess.run([*bogofilter, learn], input=mail, check=True)
    return np.array(scores)


def errors(scores, spam, threshold):
    blocked, missed = (scores > threshold)[~spam].sum(), (scores <= threshold)[spam].sum()
    return blocked + missed, blocked, missed, f"{1 - roc_auc_score(spam, scores):.3%}"
