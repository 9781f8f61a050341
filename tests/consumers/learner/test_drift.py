"""A label a minute, of which one in ten is wrong."""

import random

import pytest

from consumers.times import now_ms

COUNT = 8000


def stream(pipeline, seed, swap):
    rng, start, rows = random.Random(seed), now_ms() - COUNT * 60_000, []
    for number in range(COUNT):
        side = rng.randrange(2)
        words = [f"{'pq'[side]}{rng.randrange(50)}" for _ in range(3)]
        words += [f"w{rng.randrange(500)}" for _ in range(5)]
        flipped = (swap and number >= COUNT // 2) ^ (rng.random() < 0.1)
        rows.append({"id": number, "text": " ".join(words), "label": "ab"[side ^ flipped]})
    pipeline.configure(learner={"batch_size": 100})
    pipeline.send("feedback", rows, timestamps_ms=[start + 60_000 * n for n in range(COUNT)])
    pipeline.learn()
    return pipeline.status()


def test_swapped_labels_raise_the_alarm_and_forgetting_brings_accuracy_back(pipeline, caplog):
    pipeline.configure(learner={"forget_after": "1d"})
    status = stream(pipeline, 0, swap=True)
    assert status["drift"]["alarms"] == 1 and "drift" in caplog.text
    assert status["feedback"]["recent_accuracy"] > 0.85
    assert sum(status["classes"].values()) == 24 * 60 + 1


def test_without_forgetting_accuracy_stays_low(pipeline):
    status = stream(pipeline, 0, swap=True)
    assert status["drift"]["alarms"] >= 1 and status["feedback"]["recent_accuracy"] < 0.6


@pytest.mark.parametrize("seed", range(3))
def test_a_steady_stream_raises_no_alarm(pipeline, seed):
    status = stream(pipeline, seed, swap=False)
    assert status["drift"]["alarms"] == 0 and status["feedback"]["recent_accuracy"] > 0.85
