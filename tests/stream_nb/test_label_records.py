import json

import pytest

from stream_nb.label_records import label_records
from tests.stream_nb.support import trained

AWKWARD = ['100% "sure", %b', "back\\slash\n", "好"]


def test_any_text_stays_text_and_every_digit_is_kept():
    clf = trained(list(zip(["ant", "bee", "cat"], AWKWARD, strict=True)), min_confidence=0.4)
    records = label_records(clf.model, 7, AWKWARD, ["bee", "ant", "unheard"], AWKWARD[::-1])
    bee, ant, unheard = map(json.loads, records)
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
    assert label_records(trained([("ant", "a"), ("bee", "b")]).model, 1, [], [], []) == []
