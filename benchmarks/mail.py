"""Spam filtering beside bogofilter: errors in six orders, and raw mails a second."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.common import VERSUS, in_turn, mail_files, one_core, table, versus
from consumers.settings import read_config
from stream_nb import TextClassifier, read_message
from stream_nb.inputs import css, visibility
from stream_nb.inputs.mail import headers, tokens
from stream_nb.inputs.records.messages import read_messages

CONFIG = Path(__file__).parent.parent / "configs" / "email.toml"
ORDERS = 6


def run(data):
    with tempfile.TemporaryDirectory() as folder:
        paths = mail_files(data, folder)
        accuracy(paths, Path(folder))
        speed(paths, Path(folder) / "half")


def accuracy(paths, folder):
    """Test and then learn each mail, in date order and in five shuffled orders."""
    settings = read_config(CONFIG)["model"]
    threshold, mails, found = settings["thresholds"]["spam"], contents(paths), []
    for seed in range(ORDERS):
        order = np.random.default_rng(seed).permutation(len(paths)) if seed else range(len(paths))
        labels = [paths[index].parent.name for index in order]
        spam = np.array(labels) == "spam"
        ours = our_scores([mails[index] for index in order], labels)
        theirs = their_scores(folder / f"order-{seed}", [paths[index] for index in order])
        as_many_blocked = np.sort(ours[~spam])[-1 - errors(theirs, spam, 0.5)[1]]
        splits = (ours, 0.5), (ours, threshold), (ours, as_many_blocked), (theirs, 0.5)
        found.append([errors(scores, spam, split) for scores, split in splits])
    names = (
        "stream-nb, split at 0.5",
        f"at email.toml's {threshold}",
        "where it blocks as many as bogofilter",
        "bogofilter, split at 0.5",
    )
    for title, rows in ("In date order", found[0]), ("Mean of six orders", np.mean(found, axis=0)):
        table(
            f"{len(paths):,} mails. {title}",
            ["", "Errors", "Good mail blocked", "Spam let through", "1−AUC"],
            (
                (name, *(f"{round(count, 1):g}" for count in row[:3]), f"{row[3]:.3%}")
                for name, row in zip(names, rows, strict=True)
            ),
        )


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
    """Empty the caches of addresses, hosts and styles, so that no run gains from an earlier one."""
    for function in (
        f for module in (tokens, headers, css, visibility) for f in vars(module).values()
    ):
        if hasattr(function, "cache_clear"):
            function.cache_clear()


def our_scores(mails, labels):
    clf, scores = TextClassifier(), []
    for mail, label in zip(mails, labels, strict=True):
        scores.append(clf.predict_proba_one(mail).get("spam", 0.0))
        clf.learn_one(mail, label)
    return np.array(scores)


def their_scores(database, paths):
    database.mkdir()
    bogofilter, scores = ["bogofilter", "-C", "-d", database], []
    for path in paths:
        mail = path.read_bytes()
        printed = subprocess.run([*bogofilter, "-TT"], input=mail, capture_output=True).stdout
        scores.append(float(printed or 0))
        learn = "-s" if path.parent.name == "spam" else "-n"
        subprocess.run([*bogofilter, learn], input=mail, check=True)
    return np.array(scores)


def errors(scores, spam, threshold):
    blocked, missed = (scores > threshold)[~spam].sum(), (scores <= threshold)[spam].sum()
    return blocked + missed, blocked, missed, 1 - roc_auc_score(spam, scores)
