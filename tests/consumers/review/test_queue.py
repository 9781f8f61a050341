import random
from collections import Counter

import pytest

from consumers.cli.demo.sample import sample
from consumers.review import queue as review
from consumers.review.queue import ReviewQueue, suspects, text_hash
from stream_nb.core import Model
from stream_nb.settings import ModelSettings
from tests.consumers.review.test_error_reduction import FIRST_LABELS, HINTS, ONE_OFFS

PAIRS = list({text_hash(text): (text, label) for text, label in sample(3000)}.values())
TEXTS, LABELS = map(list, zip(*PAIRS, strict=True))
WHYS = "unsure", "random"


def model_of(texts=(), labels=()):
    model = Model(ModelSettings.of())
    model.learn(texts, labels)
    return model


def queue_of(texts):
    queue = ReviewQueue(seed=0)
    queue.add((str(n), f"messages:0:{n}", text) for n, text in enumerate(texts))
    return queue


def take(queue, limit, model=None, labelled=(), again=False):
    def unlabelled(messages):
        return [message for message in messages if message.id not in labelled]

    return queue.take(model or model_of(), limit, unlabelled, again)


def ids(picks):
    return sorted(int(pick.message.id) for pick in picks)


def gap(model, text):
    *_, second, first = sorted(model.probabilities_one(text).values())
    return first - second


def test_four_in_five_are_among_the_least_sure_and_the_fifth_is_random_even_singly():
    model, queue = model_of(TEXTS[:200], LABELS[:200]), queue_of(TEXTS[200:])
    picks = [pick for _ in range(50) for pick in take(queue, 1, model)]
    assert [pick.why for pick in picks] == (["unsure"] * 4 + ["random"]) * 10
    gaps = {why: [gap(model, m.content) for m, w in picks if w == why] for why in WHYS}
    every = sorted(gap(model, text) for text in TEXTS[200:])
    assert max(gaps["unsure"]) < every[len(every) // 5]
    assert sum(gaps["random"]) / 10 > 0.4


def test_of_the_unsure_one_is_taken_whose_label_would_settle_other_messages():
    [pick] = take(queue_of([*ONE_OFFS, "refund", *HINTS]), 1, model_of(*FIRST_LABELS))
    assert "refund" in pick.message.content


@pytest.mark.parametrize(
    "settings", [{}, {"preset": "textbook"}, {"starter": "sentiment"}, {"min_confidence": 0.99}]
)
def test_picks_go_on_while_classes_come_and_go(settings):
    model, queue, picks = Model(ModelSettings.of(**settings)), queue_of(TEXTS), []
    examples = list(dict(zip(LABELS, TEXTS, strict=True)).items())
    for change in model.learn_one, model.unlearn_one:
        for label, text in examples:
            change(text, label)
            picks += take(queue, 5, model)
    assert len(set(ids(picks))) == 10 * len(examples)
    assert {pick.why for pick in picks} == set(WHYS)


def test_a_model_that_is_rolled_back_during_a_choice_still_gives_picks(monkeypatch):
    model, empty = model_of(TEXTS[:200], LABELS[:200]), model_of()
    scorers = iter([model.score, empty.score])
    monkeypatch.setattr(model, "score", lambda contents: next(scorers)(contents))
    assert [pick.why for pick in take(queue_of(TEXTS[200:]), 2, model)] == ["unsure"] * 2


def test_the_random_picks_measure_accuracy_fairly_and_the_unsure_ones_would_not():
    model, right = model_of(TEXTS[:200], LABELS[:200]), {"random": [], "unsure": []}
    is_right = [a == b for a, b in zip(model.predict(TEXTS[200:]), LABELS[200:], strict=True)]
    queue = queue_of(TEXTS[200:])
    for _ in range(40):
        queue._held.clear()
        for message, why in take(queue, 50, model):
            right[why].append(is_right[int(message.id)])
    accuracy = sum(is_right) / len(is_right)
    assert sum(right["random"]) / 400 == pytest.approx(accuracy, abs=0.06)
    assert sum(right["unsure"]) / 1600 < accuracy - 0.2


@pytest.mark.parametrize("examples", [0, 1])
def test_until_there_are_two_classes_every_pick_is_random(examples):
    picks = take(queue_of(TEXTS), 12, model_of(TEXTS[:examples], LABELS[:examples]))
    assert Counter(pick.why for pick in picks) == {"random": 12}
    assert len(set(ids(picks))) == 12


def test_only_the_newest_of_near_identical_messages_is_offered():
    texts = [
        "Where is order 17?",
        "RT @shop: where is ORDER 4021 https://a.example/x",
        "where is my order",
        "😀",
        "😡",
        "12",
        "13",
        "送餐太慢了，等了2小时",
        "送餐太慢了！等了3小时。",
    ]
    assert ids(take(queue_of(texts), 20)) == [1, 2, 3, 4, 5, 6, 8]


def test_unsure_messages_that_differ_by_a_word_are_not_asked_about_together():
    model = model_of(["good", "bad"], ["up", "down"])
    alike = [f"the meal on this flight was served by {name * 3}" for name in "qwertyuiop"]
    queue = queue_of(["good", "so bad", "good crew", *alike])
    assert ids(take(queue, 2, model) + take(queue, 2, model))[:3] == [0, 1, 2]
    assert len(take(queue, 20, model)) == 9


def test_labelled_messages_are_passed_over_however_many_they_are():
    labelled = set(map(str, range(3, len(TEXTS))))
    assert ids(take(queue_of(TEXTS), 10, labelled=labelled)) == [0, 1, 2]


def test_a_pick_is_held_from_others_for_a_time(monkeypatch):
    queue = queue_of(TEXTS[:10])
    first, second = ids(take(queue, 6)), ids(take(queue, 6))
    assert sorted(first + second) == list(range(10))
    assert take(queue, 6, model_of(TEXTS, LABELS)) == [] and queue.has_held(list)
    assert not queue.has_held(lambda _: [])
    later = review.time.monotonic() + 601
    monkeypatch.setattr(review.time, "monotonic", lambda: later)
    assert len(take(queue, 20)) == 10


def test_held_messages_come_again_only_after_the_others():
    queue = queue_of(TEXTS[:10])
    first, second = take(queue, 8), take(queue, 5, again=True)
    assert sorted(ids(first) + ids(second[:2])) == list(range(10))
    assert len(set(ids(second))) == 5


def test_the_pool_keeps_the_newest_by_number_and_by_size(monkeypatch):
    monkeypatch.setattr(review, "POOL_SIZE", 5)
    assert ids(take(queue_of(TEXTS[:20]), 20)) == [15, 16, 17, 18, 19]
    monkeypatch.setattr(review, "_POOL_CHARS", 250)
    assert ids(take(queue_of([letter * 100 for letter in "abbbcd"]), 20)) == [4, 5]


def test_discarded_messages_are_gone():
    queue = queue_of(TEXTS[:4])
    queue.discard({"1", "2"}.__contains__)
    assert ids(take(queue, 10, again=True)) == [0, 3]


def test_flipped_labels_head_the_suspects_with_their_true_class():
    chance, given = random.Random(0), LABELS[:800]
    flipped = chance.sample(range(800), 40)
    for at in flipped:
        given[at] = chance.choice(sorted(set(LABELS) - {LABELS[at]}))
    found = suspects(model_of(TEXTS[:800], given), TEXTS[:800], given)
    assert [s.support for s in found] == sorted(s.support for s in found)
    assert sum(s.position in flipped and s.likelier == LABELS[s.position] for s in found[:30]) > 24


def test_an_example_with_no_word_in_common_or_an_unknown_class_is_no_suspect():
    texts, labels = [*TEXTS[:200], "ᚠᚢᚦ"], [*LABELS[:200], min(LABELS, key=LABELS[:200].count)]
    model = model_of(texts, labels)
    assert suspects(model, ["ᚠᚢᚦ", TEXTS[0]], [labels[-1], "unheard of"]) == []
    assert suspects(model_of(), [], []) == suspects(model_of(["a"], ["b"]), ["a"], ["b"]) == []
