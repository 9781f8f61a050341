"""Quoted history and signatures: finding them, and weighing them apart from the new text."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_nb import Document, TextClassifier, model_file
from stream_nb.content import FIELD_BREAK, MAX_TEXT_BYTES, content_of, join_fields, parts_of
from stream_nb.core.quotes import split_quotes
from tests.stream_nb.support import accuracy, counts_of, intents, trained

NEW = "The box is late"
EARLIER = "We sent a refund"
FILTERED = [(f"win cash prize {n} claim now", "spam") for n in range(30)]
FILTERED += [(f"see you at lunch {n} thanks", "ham") for n in range(90)]


def new_text(text):
    return " ".join(split_quotes(text.encode())[0].decode().split())


def quoting(new, earlier):
    return f"{new}\n\nOn 3 May, Help <help@example.com> wrote:\n> {earlier}"


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "tail",
    [
        f"> {EARLIER}\n>\n>> and more",
        f"On Mon, 3 May 2021 at 10:04, Help <\nhelp@example.com> wrote:\n\n> {EARLIER}",
        f"On Monday, Help wrote:\n{EARLIER}",
        f"Am 03.05.2021 um 10:04 schrieb Hilfe <h@example.de>:\n{EARLIER}",
        f"Le 3 mai 2021 à 10:04, Aide a écrit :\n> {EARLIER}",
        f"El lun, 3 may 2021, Ayuda escribió:\n{EARLIER}",
        f"пн, 3 мая 2021 г. в 10:04, Помощь <h@example.ru>:\n{EARLIER}",
        f"在 2021年5月3日，客服 写道：\n{EARLIER}",
        f"-----Original Message-----\n{EARLIER}",
        f"---------- Forwarded message ---------\nFrom: h@example.com\n\n{EARLIER}",
        f"Begin forwarded message:\n\n> From: Help\n> {EARLIER}",
        f"##- Please type your reply above this line -##\n{EARLIER}",
        f"{'_' * 32}\nFrom: Help\nSent: 3 May 2021 10:04\nTo: Sam\nSubject: Hi\n\n{EARLIER}",
        f"*Von:* Hilfe <h@example.de>\n*Gesendet:* Montag\n*An:* Sam\n\n{EARLIER}",
        f"发件人：客服 <h@example.cn>\n发送时间：星期一\n主题：你好\n{EARLIER}",
        "-- \nSam, Accounts",
        "--\nSam, Accounts",
        "Kind regards,\nSam, Accounts",
        "Mit freundlichen Grüßen\nSam",
        "Sent from my phone",
        "This e-mail is confidential, and\nonly for its intended recipient.",
        "CONFIDENTIALITY NOTICE: if you are not the addressee, delete this.",
    ],
)
def test_the_forms_of_many_clients_are_found(tail, line_end):
    assert new_text(f"{NEW}\n\n{tail}".replace("\n", line_end)) == NEW


@pytest.mark.parametrize(
    "text",
    [
        "My trip was\nFrom: Oslo\nTo: Rome\nSeat: 4",
        "I tried this:\nplug it in",
        "Hello\n--- Error message ---\nno space left",
        "Hello\nThis email is to say that my box is late",
        "Hello\nThanks, but 3 > 2\n-- or so",
        f"On Monday, Help wrote:\n> {EARLIER}",
        f"Fwd: late\n> {EARLIER}",
    ],
)
def test_other_text_and_a_bare_quote_are_all_new(text):
    assert split_quotes(text.encode()) == (text.encode(), b"")


def test_an_answer_between_or_below_marked_lines_is_new():
    assert new_text("Help wrote:\n> one?\nyes\n> two?\n\nno\n-- \nSam") == "yes no"


def test_a_bare_forward_is_its_quoted_text_without_its_own_signature():
    forward = "Fwd: Hi\n--- Forwarded message ---\nFrom: a@example.com\nDate: May\nTo: Sam\n\n"
    assert new_text(f"{forward}{NEW}\n-- \nSam") == f"Fwd: Hi {NEW}"


def test_a_quote_ends_with_its_field():
    text = join_fields([f"{NEW}\n-- \nSam", "next"])
    assert split_quotes(text.encode())[0].decode().split(FIELD_BREAK)[1] == "next"


@pytest.mark.parametrize(
    "unit", ["\n", "\n ", "\n>", "\n--", "\nFrom: :", "\nx wrote:", "\nnotice", "\n____", "wrote "]
)
def test_the_densest_quotes_are_learned_and_unlearned(unit):
    text = f"hello\n{unit * MAX_TEXT_BYTES}"
    assert trained([(text, "a")]).unlearn_one(text, "a")


def replies(pairs, earlier):
    return [(quoting(text, other), label) for (text, label), other in zip(pairs, earlier)]  # noqa: B905


@pytest.mark.parametrize("learned_with_quotes", [False, True])
def test_an_unrelated_quote_hardly_changes_the_accuracy(learned_with_quotes):
    pairs, others = intents(1500, 20), intents(1000, 20, seed=1)
    earlier = [text for text, _ in intents(1500, 20, seed=2)]
    clf = trained(replies(pairs, earlier) if learned_with_quotes else pairs)
    assert accuracy(clf, replies(others, earlier[::-1])) > accuracy(trained(pairs), others) - 0.03


def test_the_weight_of_quotes_follows_what_they_are_worth():
    pairs = intents(1200, 6)
    same = [random.Random(n).choice([t for t, c in pairs if c == pairs[n][1]]) for n in range(600)]
    weights = [
        trained(replies(pairs, earlier) + pairs[600:]).inspect().weights["quote"]["likelihood"]
        for earlier in ([text for text, _ in intents(600, 6, seed=2)], same)
    ]
    assert weights[0] < 0.15 and weights[1] > 0.4


@pytest.mark.parametrize("form", ["{}\n> {}", "{}\n-- \n{}"])
def test_spam_cannot_hide_in_a_quote_or_a_signature(form):
    clf, hidden = trained(FILTERED), form.format("see you", "win a cash prize, claim it now")
    assert clf.predict_one(hidden) == "spam"
    assert clf.predict_one(form.format("win a cash prize now", "see you at lunch")) == "spam"
    clf.spam_classes = []
    assert clf.predict_one(hidden) == "ham"


def as_mail(text, token=""):
    return Document(text, " ".join([f"has:{n}" for n in range(16)]) + f" {token}")


def test_a_mail_is_spam_if_either_alternative_that_clients_show_is():
    clf = trained([(as_mail(text), label) for text, label in FILTERED])
    good, spam = "see you at lunch thanks", "claim now"
    for text in f"{good}\n> {spam}", f"{spam}\n> {good}":
        assert clf.predict_one(as_mail(text, "alternatives:reversed")) == "spam"
    assert clf.predict_one(as_mail(f"{good}\n> {spam}")) == "ham"
    assert clf.predict_one(as_mail(f"{good}\n> {good}", "alternatives:reversed")) == "ham"


def test_a_mails_short_footer_does_not_outweigh_its_body():
    clf = trained([(as_mail(text), label) for text, label in FILTERED])
    footer = "\n-- \nwin cash prize"
    assert clf.predict_one(as_mail("thanks" + footer)) == "spam"
    numbers = " ".join(map(str, range(15, 45)))  # half lean to spam, and half to ham
    assert clf.predict_one(as_mail(f"thanks {numbers}{footer}")) == "ham"


def test_a_quote_counts_in_full_when_no_new_word_is_known():
    clf = trained([(text, label.upper() + "!") for text, label in FILTERED])
    text = "win cash prize"
    assert clf.predict_proba_one(f"fyi\n> {text}") == pytest.approx(
        clf.predict_proba_one(text), abs=0.01
    )


def test_what_only_ever_comes_in_a_quote_is_still_learned():
    pairs, others = intents(800, 4), intents(300, 4, seed=1)
    pairs, others = ([(quoting("see below", t), c) for t, c in some] for some in (pairs, others))
    assert accuracy(trained(pairs), others) > 0.5


def test_a_label_sticks_only_to_the_same_quote():
    clf = trained([(quoting("thanks", "one"), "a"), ("other", "b")])
    asked = [quoting("thanks", "one"), quoting("thanks", "two"), "thanks"]
    assert clf.model.score(asked).recalled.tolist() == [True, False, False]


@pytest.mark.parametrize("new", ["see you", "fyi", "see you at lunch thanks"])
@pytest.mark.parametrize("stemming", [False, True])
def test_an_explanation_sums_to_the_score_and_keeps_the_text_in_order(new, stemming):
    clf = trained([*FILTERED, (quoting("lunch", "cash"), "ham")], stemming=stemming)
    text = f"> win cash\n{new}\n-- \nclaim your prize"
    why = clf.explain(text)
    for label, score in why.scores.items():
        shares = sum(feature.shares[label] for feature in why.features)
        assert why.prior[label] + shares == pytest.approx(score)
    assert "".join(span.text for span in why.spans) == text
    assert {span.text for span in why.spans if span.push} <= set(new.split())
    assert [feature.group for feature in why.features].count("quote") == 1


def test_a_snapshot_fits_as_its_model_does_and_a_file_goes_on_learning(tmp_path):
    pairs = replies(intents(300, 6), [text for text, _ in intents(300, 6, seed=2)])
    clf = trained(pairs)
    assert model_file.from_bytes(model_file.to_bytes(clf.model), "x").fit() == clf.model.fit()
    clf.save(tmp_path / "model")
    loaded = TextClassifier.load(tmp_path / "model")
    loaded.learn_many(*zip(*pairs, strict=True))
    assert loaded.inspect().weights["quoted_word"] != clf.inspect().weights["quoted_word"]


@pytest.mark.parametrize("settings", [{"tokenizer": 2}, {"weighted": False}])
def test_stored_and_textbook_models_read_a_quote_as_any_text(settings):
    clf = trained(FILTERED, **settings)
    assert clf.predict_proba_one("see\n> win cash") == clf.predict_proba_one("see > win cash")


PIECES = [
    "\n",
    "\r",
    "\x0b",
    "\0",
    " ",
    "\u3000",
    ">",
    "＞",
    "&gt;",
    "--",
    "…",
    "win",
    "wrote",
    "：",
]
MESSAGES = st.lists(st.sampled_from([*PIECES, FIELD_BREAK, "cаsh"]), max_size=14).map("".join)


@given(st.lists(MESSAGES | st.builds(Document, MESSAGES, st.just("a:b")), max_size=4))
def test_what_a_batch_learned_is_unlearned_singly_from_its_stored_form(contents):
    clf = trained(FILTERED[28:32])
    before, singly = counts_of(clf), [list(clf.predict_proba_one(c).values()) for c in contents]
    np.testing.assert_array_equal(clf.predict_proba_many(contents).tolist(), singly)
    clf.learn_many(contents, ["ham"] * len(contents))
    assert all(clf.unlearn_one(content_of(*parts_of(content)), "ham") for content in contents)
    assert counts_of(clf) == before
