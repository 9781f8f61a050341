"""Spam filtering beside bogofilter: errors in date order, and raw mails a second."""

import subprocess
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.common import VERSUS, seconds, table, versus
from consumers.settings import read_config
from stream_nb import TextClassifier, read_message

CONFIG = Path(__file__).parent.parent / "configs" / "email.toml"


def run(data):
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(data / "raw/spamassassin.tar.xz") as archive:
            archive.extractall(folder, filter="data")
        paths = sorted(Path(folder).rglob("*.eml"), key=lambda path: int(path.stem))
        spam = np.array([path.parent.name == "spam" for path in paths])
        settings = read_config(CONFIG)["model"]
        default, for_mail = TextClassifier(), TextClassifier(**settings)
        ours, configured = our_scores(default, paths), our_scores(for_mail, paths)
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

        def label_all():
            for path in paths:
                default.predict_one(read_message(path.read_bytes()).content)

        listed = "".join(f"{path}\n" for path in paths).encode()
        theirs = seconds(
            lambda: subprocess.run([*bogofilter, "-b", "-T"], input=listed, capture_output=True)
        )
        rates = len(paths) / seconds(label_all), "`bogofilter -b`", len(paths) / theirs
        table("Raw mail", VERSUS, [versus("File to label", *rates)])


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
        said = subprocess.run([*bogofilter, "-TT"], input=mail, capture_output=True).stdout
        scores.append(float(said or 0))
        learn = "-s" if path.parent.name == "spam" else "-n"
        subprocess.run([*bogofilter, learn], input=mail, check=True)
    return np.array(scores)


def errors(scores, spam, threshold):
    blocked, missed = (scores > threshold)[~spam].sum(), (scores <= threshold)[spam].sum()
    return blocked + missed, blocked, missed, f"{1 - roc_auc_score(spam, scores):.3%}"
