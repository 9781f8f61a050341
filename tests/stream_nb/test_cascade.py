import numpy as np
import pytest

from stream_nb import Cascade, TextClassifier
from stream_nb.cascade import to_ask
from tests.stream_nb.support import noisy, trained


def test_the_models_own_answers_agree_with_the_teacher_as_often_as_asked():
    truth, asked = dict(noisy(5000)), set()
    cascade = Cascade(TextClassifier(), lambda text: asked.add(text) or truth[text])
    answers = dict(zip(truth, cascade.predict_many(list(truth)), strict=True))
    assert cascade.calls == len(asked) == sum(cascade.classifier.class_counts.values()) < 3200
    assert all(answers[text] == truth[text] for text in asked)
    assert 0.888 < np.mean([answers[text] == truth[text] for text in truth.keys() - asked]) < 0.93


@pytest.mark.parametrize("names", ["{}", "tickets.messages:3:{}"])
def test_spot_checks_are_the_share_asked_for(names):
    texts = [text for text, _ in noisy(8000, seed=1)]
    results = trained(noisy(200)).model.score(texts)
    drawn = to_ask(results, list(map(names.format, range(8000))), 0.05)
    assert all(0.035 < part.mean() < 0.065 for part in np.split(drawn, 4))


@pytest.mark.parametrize("answer", [None, "no such class"])
def test_an_answer_that_is_no_class_teaches_nothing(answer):
    cascade = Cascade(TextClassifier(labels=["a", "b"]), lambda text: answer)
    assert cascade.predict_many(["hm", "hm", " "]) == [None] * 3
    assert (cascade.calls, cascade.classifier.class_counts) == (1, {})


def test_a_given_precision_stays_and_a_teachers_error_is_passed_on():
    cascade = Cascade(TextClassifier(precision=0.8), lambda text: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cascade.predict_one("hm")
    cascade.teacher = lambda text: "a"
    assert cascade.predict_one("hm") == "a" and cascade.classifier.precision == 0.8
