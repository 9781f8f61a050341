"""Knowing when not to answer: `model.precision`, and unfamiliar messages."""

import random

import numpy as np

from benchmarks.common import TWEETS, in_turn, load, one_core, split, table, trained
from stream_nb import TextClassifier

BANKING = "splits/banking77"
# Two targets for each, both above its accuracy when every message is answered.
TARGETS = {
    "streams/ag-news": (0.9, 0.95),
    "streams/airline": (0.9, 0.95),
    "streams/rt-sentences": (0.85, 0.9),
    "streams/sms-spam": (0.99, 0.995),
    "streams/tweeteval-emotion": (0.8, 0.9),
    "streams/tweeteval-sentiment": (0.75, 0.85),
    "streams/waimai-zh": (0.9, 0.95),
    f"{BANKING}.train": (0.9, 0.95),
}
DRIFTING = {"splits/semeval-2011-2016": (0.75, 0.85)}
SPOT_CHECKS = 0.05
# Every abstention and spot check is labelled, and this share of the other right and wrong answers.
FEEDBACK = {
    "Every label": (1, 1),
    "Mistakes, abstentions and spot checks": (0, 1),
    "Half the mistakes, abstentions and spot checks": (0, 0.5),
    "Abstentions and spot checks": (0, 0),
}
DELAY = 2000  # messages: the window in which precision is judged on the drifting stream
OFF_TOPIC = ["ag-news", "airline", "rt-sentences", "sms-spam", "tweeteval-emotion"]


def run(data):
    table(
        "Precision and coverage in points, over eight streams at two targets each",
        ["Feedback", "Precision less target: mean", "worst", "Coverage less best cut's: mean"],
        (summary(data, name) for name in FEEDBACK),
    )
    table(
        f"Precision on drifting tweets, in all and in each {DELAY:,} messages",
        ["Feedback", "Target", "Precision", "Worst stretch", "Coverage"],
        drifting(data),
    )
    table(
        "Banking77 with `min_confidence = 0.6`",
        ["Classes", "Off-topic texts labelled", "By confidence alone", "Own texts lost", "Worst"],
        (unfamiliar(data, classes) for classes in (3, 15, 77)),
    )
    table(
        "What looking for unfamiliar messages adds to the time of scoring",
        ["Texts", "Added"],
        (cost(data, name) for name in (TWEETS, f"{BANKING}.train", "splits/rt-reviews")),
    )


def streamed(texts, labels, target, feedback):
    """For each message: its confidence, whether its likeliest class was right, and if answered."""
    clf, chance, rows = TextClassifier(precision=target), random.Random(0).random, []
    of_right, of_wrong = FEEDBACK[feedback]
    for text, label in zip(texts, labels, strict=True):
        answer, probabilities = clf.predict_one(text), clf.predict_proba_one(text)
        likeliest = max(probabilities, key=probabilities.get, default=None)
        confidence = probabilities[likeliest] if len(probabilities) > 1 else 0
        rows.append((confidence, likeliest == label, answer is not None))
        reported = chance() < (of_right if answer == label else of_wrong)
        if answer is None or reported or chance() < SPOT_CHECKS:
            clf.learn_one(text, label)
    confidence, right, answered = np.array(rows).T
    return confidence, right, answered > 0


def best_coverage(confidence, right, target):
    """The most that any fixed cut would have answered at the target."""
    precisions = right[np.argsort(-confidence)].cumsum() / np.arange(1, len(right) + 1)
    return (np.flatnonzero(precisions >= target).max(initial=-1) + 1) / len(right)


def gaps(data, name, target, feedback):
    confidence, right, answered = streamed(*load(data, name), target, feedback)
    best = best_coverage(confidence, right, target)
    return 100 * (right[answered].mean() - target), 100 * (answered.mean() - best)


def summary(data, feedback):
    runs = [gaps(data, name, target, feedback) for name in TARGETS for target in TARGETS[name]]
    precision, coverage = np.array(runs).T
    return feedback, *(
        f"{gap:+.1f}" for gap in (precision.mean(), precision.min(), coverage.mean())
    )


def drifting(data):
    for feedback in list(FEEDBACK)[:2]:
        for name, targets in DRIFTING.items():
            for target in targets:
                _, right, answered = streamed(*load(data, name), target, feedback)
                starts = range(0, len(right) - DELAY + 1, DELAY)
                stretches = [right[at:][:DELAY][answered[at:][:DELAY]].mean() for at in starts]
                shares = target, right[answered].mean(), min(stretches), answered.mean()
                yield feedback, *(f"{share:.1%}" for share in shares)


def unfamiliar(data, classes, **settings):
    train, test = (
        list(zip(*load(data, f"{BANKING}.{part}"), strict=True)) for part in ("train", "test")
    )
    draw, rows = random.Random(1), []
    others = [t for name in OFF_TOPIC for t in draw.sample(load(data, f"streams/{name}")[0], 200)]
    for _ in range(1 if classes == 77 else 10):
        kept = draw.sample(sorted({label for _, label in train}), classes)
        examples = zip(*(pair for pair in train if pair[1] in kept), strict=True)
        model = trained(*examples, min_confidence=0.6, **settings).model
        own, off = model.score([text for text, label in test if label in kept]), model.score(others)
        own_sure, off_sure = (each.probabilities.max(axis=1) >= 0.6 for each in (own, off))
        lost = own_sure & (own.choices < 0)
        rows.append(((off.choices >= 0).mean(), off_sure.mean(), lost.mean()))
    means, worst = np.mean(rows, axis=0), np.max(rows, axis=0)
    return classes, *(f"{mean:.1%}" for mean in means), f"{worst[0]:.1%}; {worst[2]:.1%}"


def cost(data, name):
    texts, labels, unseen = split(data, name)
    usual, without = trained(texts, labels).model, trained(texts, labels).model
    without.set_weights(without.fit().model_copy(update={"familiar": 0}))
    with one_core():
        works = [lambda model=model: model.score(unseen[:2000]) for model in (usual, without)]
        slower, faster = in_turn(*works, repeats=40)
    return name, f"{slower / faster - 1:.1%}"
