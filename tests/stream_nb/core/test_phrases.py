import pytest

from consumers.cli.demo.sample import sample
from stream_nb import TextClassifier
from stream_nb.inputs.mail.message import read_mail

MAIL = b"From: Ann <ann@example.org>\nMessage-ID: <a1.b2@example.org>\nSubject: Deposit\n\nhello"
TEXTS = [
    "My Deposit is missing, and I am not very happy. My deposit!",
    "don't want\u2029another field https://a.example/x @shop 😡",
    "送餐太慢了，等了两小时",
    "thanks\n\n> my parcel is late\n> again",
    "",
]


def taught(**settings):
    classifier = TextClassifier(**settings)
    classifier.learn_many(*zip(*sample(200), strict=True))
    classifier.learn_many([*TEXTS[:-1], read_mail(MAIL)[1]], ["billing"] * len(TEXTS))
    return classifier


@pytest.mark.parametrize("settings", [{}, {"preset": "textbook"}])
def test_phrases_are_in_the_text_and_add_up_to_the_features(settings):
    classifier = taught(**settings)
    for text in TEXTS:
        why = classifier.explain(f"so {text}")
        assert sum(p.push for p in why.phrases) == pytest.approx(sum(f.push for f in why.features))
        quoted = [part for p in why.phrases if p.in_text for part in p.text.split(" … ")]
        assert all(part in f"so {text}" for part in quoted)


def test_grams_add_up_to_their_word():
    classifier = TextClassifier()
    classifier.learn_many(["deposits", "luggage"], ["billing", "delivery"])
    why = classifier.explain("a Deposit then")
    grams = [feature.push for feature in why.features if feature.group == "gram"]
    assert len(grams) > 3
    assert [p for p in why.phrases if p.in_text] == [("Deposit", True, pytest.approx(sum(grams)))]


def test_a_negated_word_is_shown_with_its_negator_and_a_header_by_what_it_is():
    classifier = taught()
    named = {phrase.text for phrase in classifier.explain(TEXTS[0]).phrases}
    assert {"Deposit", "not very", "not … happy", "is missing"} <= named and "happy" not in named
    named = {phrase.text for phrase in classifier.explain(read_mail(MAIL)[1]).phrases}
    assert {"the sender", "the subject", "how the mail was put together"} <= named
    assert not any(":" in name for name in named)
