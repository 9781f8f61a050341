import random
from collections import Counter

import pytest
from scipy.stats import binomtest

from consumers.journal import Example, Kept, Vote
from consumers.server.console import traffic
from consumers.server.console.examples import SearchableLedger
from consumers.server.console.overview import (
    Accuracy,
    answer_in,
    by,
    learning,
    stacked,
    totals,
)
from consumers.server.console.traffic import PERIODS, TopicCounter
from consumers.times import now_ms

MINUTE = 60_000


def example(ts, label="a", predicted=None, random=False):
    vote = Vote(label, ts, ts, 0, ts, random=random, predicted=predicted)
    return Kept(str(ts), "", Example((vote,), "t"))


@pytest.mark.parametrize(("right", "reviews"), [(0, 5), (5, 5), (21, 30), (990, 1000)])
def test_the_interval_is_wilsons(right, reviews):
    expected = binomtest(right, reviews).proportion_ci(method="wilson")
    assert Accuracy(0, right, reviews).interval == pytest.approx(expected, abs=1e-4)


def test_a_change_is_told_from_chance():
    assert Accuracy(0, 27, 30).differs_from(Accuracy(0, 15, 30))
    assert not Accuracy(0, 21, 30).differs_from(Accuracy(0, 17, 30))
    assert not Accuracy(0, 30, 30).differs_from(Accuracy(0, 30, 30))


def test_accuracy_is_of_the_latest_random_reviews_against_all_the_labels():
    store = SearchableLedger()
    store.write(example(n, predicted="b") for n in range(1, 501) if n % 5)
    assert learning(store) == (0, [], None)
    store.write(example(n, predicted="ab"[n <= 250], random=True) for n in range(5, 501, 5))
    reviews, curve, first = learning(store)
    assert (reviews, curve[0], curve[-1]) == (100, (40, 0, 8), (500, 30, 30))
    assert (first.right, first.reviews) == (0, 30)
    store.write([example(500, "b", "a", random=True), example(495, None)])  # corrected; retracted
    assert learning(store).curve[-1] == (499, 29, 30)


def test_traffic_is_counted_exactly_by_minute_without_rescores(anywhere):
    now = now_ms() // MINUTE * MINUTE + 1000
    counter = TopicCounter(anywhere.topics.labels, answer_in)

    def send(minutes_ago, values, **columns):
        times = [now - minutes_ago * MINUTE] * len(values)
        anywhere.send("labels", values, timestamps_ms=times, **columns)

    def read(period, now):
        return [by(b.counts) for b in counter.read(anywhere.broker, PERIODS[period], now, 60)]

    send(40, [{"label": "old"}])
    send(5, [{"label": "a"}, {"label": "a"}, {"label": None}, b"not ours"])
    send(5, [{"label": "again"}], headers=[("stream-nb.rescore", b"1")])
    send(0, [{"label": "b"}] * 3000)
    bars = read("recent", now)
    assert bars == [{}] * 24 + [{"a": 2, None: 1}] + [{}] * 4 + [{"b": 3000}]
    send(0, [{"label": "b"}] * 600)
    assert read("recent", now + MINUTE) == [*bars[1:-1], {"b": 3600}, {}]
    assert sum(read("day", now), Counter()).total() == 3604


def test_a_sample_is_within_its_margin_for_bursts_cycles_and_rare_kinds(anywhere, monkeypatch):
    """With a sample of 100 the margin is ten points, where 10,000 gives one."""
    monkeypatch.setattr(traffic, "SAMPLE", 100)
    monkeypatch.setattr(traffic, "random", random.Random(0))
    labels = [None] * 3000 + ["a", "b"] * 6000 + ["rare", "rarer", "rare"] * 50
    anywhere.send("labels", [{"label": label} for label in labels])

    def shares(counter, **options):
        bars = None
        while bars is None:  # with no patience, each call does a little of the work
            bars = counter.read(anywhere.broker, PERIODS["week"], now_ms(), 0, **options)
        found = by(totals(bars))
        assert found.total() >= 100 * bars[-1].step
        return {label: count / found.total() for label, count in found.items()}, bars[-1].step

    found, step = shares(counter := TopicCounter(anywhere.topics.labels, answer_in))
    assert step == 64
    assert [found[k] for k in (None, "a", "b")] == pytest.approx([0.2, 0.4, 0.4], abs=0.1)
    monkeypatch.setattr(traffic, "_DRAWN_AT_ONCE", 5000)
    rare, step = shares(counter, is_wanted=lambda answer: "rare" in str(answer.label))
    assert step == 1 and rare == pytest.approx({"rare": 2 / 3, "rarer": 1 / 3})


def test_rare_classes_are_stacked_together():
    bars = [Counter({"x": 5, "other classes": 4, "z": 1}), Counter({"y": 2, None: 3})]
    assert [(one.style, one.counts) for one in stacked(bars, colours=2)] == [
        ("c0", [4, 0]),
        ("c1", [5, 0]),
        ("other", [1, 2]),
        ("none", [0, 3]),
    ]
