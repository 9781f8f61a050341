import json

import pytest

from stream_nb.label_records import labelled
from tests.stream_nb.support import noisy_stream, trained

AWKWARD = ['100% "sure", %b",\n  "', "back\\slash\n", "好"]


def records(clf, texts, **options):
    ids = list(map(str, range(len(texts))))
    return list(map(json.loads, labelled(clf.model.score(texts), ids, ids, 1, **options)))


@pytest.mark.parametrize("top", [None, 3, 4])
def test_any_text_stays_text_and_every_digit_is_kept(top):
    clf = trained(list(zip(["ant", "bee", "cat"], AWKWARD, strict=True)), min_confidence=0.4)
    results = clf.model.score(["bee", "ant", "unheard"])
    bee, ant, unheard = map(json.loads, labelled(results, AWKWARD, AWKWARD[::-1], 7, top))
    probabilities = clf.predict_proba_one("bee")
    assert bee == {
        "id": AWKWARD[0],
        "label": AWKWARD[1],
        "confidence": probabilities[AWKWARD[1]],
        "probabilities": probabilities,
        "model_version": 7,
        "source": AWKWARD[2],
    }
    assert ant["label"] == AWKWARD[0]
    assert (unheard["label"], unheard["reason"]) == (None, "low_confidence")
    assert unheard["confidence"] == pytest.approx(1 / 3)


def test_a_batch_may_be_empty():
    assert records(trained([("ant", "a"), ("bee", "b")]), []) == []


def test_a_text_with_no_known_feature_gets_the_priors_label_and_says_so():
    clf = trained([("ant", "a"), ("bee", "b"), ("wasp", "b")])
    unheard, ant = records(clf, ["unheard", "ant"])
    assert (unheard["label"], unheard["reason"]) == ("b", "no_evidence")
    assert "reason" not in ant


def test_top_keeps_the_likeliest_classes_in_order_through_a_long_batch():
    pairs = noisy_stream(3000)
    clf, texts = trained(pairs[:300]), [text for text, _ in pairs]
    both = zip(records(clf, texts), records(clf, texts, top=2), texts, strict=True)
    for number, (whole, short, text) in enumerate(both):
        assert (whole["id"], whole["probabilities"]) == (str(number), clf.predict_proba_one(text))
        ranked = sorted(whole.pop("probabilities").items(), key=lambda item: -item[1])
        assert list(short.pop("probabilities").items()) == ranked[:2]
        assert short == whole
