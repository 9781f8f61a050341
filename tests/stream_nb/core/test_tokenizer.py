import hashlib
import math
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_nb import Document, TextClassifier
from stream_nb.content import MAX_TEXT_BYTES, content_of, join_fields, parts_of
from stream_nb.core import Model, characters, quotes, tokenizer
from stream_nb.core.features import MAX_FEATURES
from stream_nb.core.featurizer import Featurizer
from stream_nb.settings import ModelSettings
from tests.stream_nb.support import noisy_stream, trained

FEATURIZER = Featurizer(ModelSettings.of())
STEMMING = Featurizer(ModelSettings.of(stemming=True, binary=False))


def keys(content, featurizer=FEATURIZER):
    return featurizer.extract(content).features["key"].tolist()


def names(content, group="word"):
    features = trained([(content, "a")]).explain(content).features
    return {feature.name for feature in features if feature.group == group}


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("free", "FREE"),
        ("free", "ｆｒｅｅ"),
        ("好，Ａ１！：）“ｘ”", "好，Ａ１！：）“ｘ”\u200b"),
        ("free", "𝐟𝐫𝐞𝐞"),
        ("free", "fr\u200be\u00ade"),
        ("café", "CAFE\u0301"),
        ("οδος", "ΟΔΟΣ"),
        ("don't go", "don’t go"),
        ("AT&T a -> b", "AT&amp;T a -&gt; b"),
        ("hi", "hi \ud83d"),
        ("hi", "hi \ufffd"),
        ("❤", "❤\ufe0f"),
        ("a b", " a\t\r\n\x00\u3000b "),
        ("http://example.org/a?b", "https://EXAMPLE.org/a?b"),
        ("é " * 600, "e\u0301 " * 600),
        ("win a big prize", "wіn а bіg рrіzе"),  # Cyrillic letters
        ("win a bonus, Ж", "WΙΝ a bοnus, Ж"),  # Greek ones
        ("привет мир", "пpивeт мир"),  # Latin ones
        ("big prize", "ʙɪɢ ᴘʀɪᴢᴇ"),
        ("big prize", "b\u0336ig priz\u0365e"),
        ("замок", "за\u0301мок"),
        ("احسن خدمة", "أَحْسَن خدمـــة"),
        ("שלום", "שָׁלוֹם"),
        ("ışık için", "IŞIK İÇİN"),
    ],
)
def test_the_same_features(text, same):
    assert keys(text) == keys(same) != []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("😀😀🎉", {"😀", "🎉"}),
        ("ok :) :-( ;D <3 a:b", {"ok", ":)", ":-(", ";d", "<3", "a", ":", "b"}),
        ("यह अच्छा है", {"यह", "अच्छा", "है"}),
        ("很好吃ok", {"很", "好", "吃", "ok"}),
        ("ที่นี่", {"ที่", "นี่"}),
        ("don’t like. it", {"don't", "NOT_like", ".", "it"}),
        ("'quoted' @some_one #tag", {"'", "quoted", "@some_one", "#", "tag"}),
        ("&amp;amp; &notit", {"&", "amp", ";", "notit"}),
        ("сор на ухо, cop", {"сор", "на", "ухо", ",", "cop"}),
        ("мой мои все всё smsки", {"мой", "мои", "все", "всё", "smsки"}),
        ("πότε ποτέ ΚΑΙ kai", {"πότε", "ποτέ", "και", "kai"}),
        ("ma má mà mả mã mạ được", {"ma", "má", "mà", "mả", "mã", "mạ", "được"}),
        ("看http://a.example/x好", {"看", "a.example", "好"}),
    ],
)
def test_words(text, words):
    assert names(text) == words


def test_unspaced_scripts_give_pairs_and_triples():
    assert "すご" not in names("すごい") and "す ご" in names("すごい", "pair")
    assert names("很好吃啊", "gram") == {"很好吃", "好吃啊"}


def test_negation_reaches_three_words_and_marks_their_pairs():
    assert names("not a b c d") == {"not", "NOT_a", "NOT_b", "NOT_c", "d"}
    assert names("不好吃，快") == {"不", "NOT_好", "NOT_吃", ",", "快"}
    assert names("no a b", "pair") == {"<start> no", "no a", "NOT_a b", "NOT_b <end>"}
    assert len(set(keys("very good")) & set(keys("not very good"))) == 6  # grams alone


def test_the_textbook_negation_runs_to_the_punctuation():
    clf = trained([("not a b c d, 不好", "x")], "textbook", negation=True)
    found = {feature.name for feature in clf.explain("not d, 不好").features}
    assert found == {"not", "NOT_d", ",", "不", "好"}


def test_a_long_text_gives_grams_from_its_ends_alone():
    def grams(filler):
        return names(f"ab {'. ' * filler} cd {'. ' * filler} ef", "gram")

    assert grams(31) == {"‹ab›", "‹ef›"} and grams(30) == {"‹ab›", "‹cd›", "‹ef›"}


def test_only_long_texts_give_triples_of_words():
    assert names("a b c d", "triple") == set()
    assert names("a b c d " * 16, "triple") == {"a b c", "b c d", "c d a", "d a b"}


def test_listed_words_that_can_never_match_are_pointed_out(caplog):
    TextClassifier(stop_words=True, lexicon=True, negation=False)
    assert "never match" not in caplog.text
    TextClassifier(lexicon={"好吃": 3, "not bad": 1, "好": 2})
    TextClassifier(stop_words=["the", "我们"])
    assert "2 of the rated words can never match, such as '好吃'" in caplog.text
    assert "1 of the stop words can never match, such as '我们'" in caplog.text


def test_headers_are_a_group_of_their_own():
    mail = Document("hello", "from:example.org x-a")
    assert names(mail, "header") == {"from:example.org", "x-a"}
    assert names(mail) == {"hello"}
    assert not set(keys(Document("", "hello"))) & set(keys("hello"))


def test_text_past_the_limit_is_not_read():
    for unit in "ab ", "é ", "ﷺ":
        filler = unit * MAX_TEXT_BYTES
        assert keys(filler + " extra") == keys(filler)


@pytest.mark.parametrize("featurizer", [FEATURIZER, STEMMING])
@pytest.mark.parametrize(
    "unit", ["a ", "!", "ab ", "ok ", "a" * 32 + " ", "好", "\u0316\u0301", "İ ", "ȺȺ "]
)
def test_the_densest_messages_fit_the_workspace(featurizer, unit):
    message = featurizer.extract(Document(unit * MAX_TEXT_BYTES, "a " * MAX_TEXT_BYTES))
    assert 0 < len(message.features) < MAX_FEATURES


@given(st.text(st.characters(), max_size=60), st.none() | st.text(max_size=10))
def test_what_is_stored_has_the_features_of_what_came(text, headers):
    content = content_of(text, headers)
    assert keys(content_of(*parts_of(content))) == keys(content)


@pytest.mark.parametrize("preset", ["default", "textbook"])
def test_odd_messages_get_probabilities_and_unknown_words_only_the_prior(preset):
    pairs = noisy_stream(600)
    clf = trained(pairs, preset)
    word = pairs[0][0].split()[0]
    for text in "", "zzzz qqqq", " ".join(t for t, _ in pairs) * 25, f"{word} " * 10_000:
        probabilities = clf.predict_proba_one(text).values()
        assert all(map(math.isfinite, probabilities)) and sum(probabilities) == pytest.approx(1)
    priors = {label: count / 600 for label, count in clf.class_counts.items()}
    assert clf.predict_proba_one("") == pytest.approx(priors)
    assert clf.predict_proba_one("zzzz qqqq " * 50) == pytest.approx(priors)


@pytest.mark.parametrize(
    ("settings", "fingerprint"),
    [
        ({"tokenizer": 1}, "19fa394723a1e027"),
        ({"tokenizer": 1, "stemming": True, "binary": False}, "1232df861bc861a2"),
        ({"tokenizer": 1, "preset": "textbook"}, "7f76f7a901685ea8"),
        ({"tokenizer": 2}, "1431270b24713ff9"),
    ],
)
def test_fingerprints_are_those_of_released_models(settings, fingerprint):
    """If this fails, stored models no longer open: the change needs a new tokenizer version."""
    assert Model(ModelSettings.of(**settings)).fingerprint == fingerprint


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("character", "한々ㄅカລខမབحלქ𐐀٢‿«€\u20dd\u2060\ue000")
def test_the_fingerprint_notices_a_change_to_any_class_of_character(
    monkeypatch, version, character
):
    settings = ModelSettings.of(tokenizer=version)
    before, table = Model(settings).fingerprint, characters.character_table(version).copy()
    was_letter = table[ord(character)] >> characters.KIND_SHIFT == characters.LETTER
    kind = characters.UNSPACED if was_letter else characters.LETTER
    table[ord(character)] = kind << characters.KIND_SHIFT | ord(character)
    monkeypatch.setattr("stream_nb.core.featurizer.character_table", lambda _: table)
    assert Model(settings).fingerprint != before


AWKWARD = st.text(
    st.sampled_from("a &amp;#1…é\u0301好，ｶﾞ가\u11a8😀\ufe0f\0\ud83d\U000e0041"), max_size=40
)


@given(st.lists(AWKWARD | st.text(max_size=5), max_size=6))
def test_a_batch_is_read_as_its_texts_are_one_by_one(texts):
    together = tokenizer.all_normalised(texts).split(tokenizer.SEPARATOR)
    assert len(together) >= len(texts)
    for text, data in zip(texts, together, strict=False):
        assert data == tokenizer.normalised(text)


def test_text_that_is_not_normalised_would_read_the_same_if_it_were():
    table = characters.character_table(2)
    for first, last in tokenizer._SETTLED_RANGES:
        for point in range(ord(first), ord(last) + 1):
            if chr(point) == "…":  # which is replaced
                continue
            normal = unicodedata.normalize("NFKC", chr(point))
            assert table[ord(normal)] == table[point] or normal.isspace(), hex(point)
            assert not unicodedata.combining(normal)
            for before in "eα가か":
                assert unicodedata.normalize("NFKC", before + chr(point)) == before + normal


def test_pairs_and_negation_stop_at_the_end_of_a_field():
    ticket = join_fields(["a not", "", "b c"])
    assert names(ticket) == {"a", "not", "b", "c"}
    assert names(ticket, "pair") == {
        "<start> a",
        "a not",
        "not <end>",
        "<start> b",
        "b c",
        "c <end>",
    }
    assert names(join_fields(["很好", "吃啊"]), "gram") == set()
    assert names(join_fields(["a " * 40, "b " * 40]), "triple") == {"a a a", "b b b"}
    assert keys(content_of(*parts_of(ticket))) == keys(ticket)


def test_the_first_tokenizer_reads_a_field_break_as_a_space():
    first = Featurizer(ModelSettings.of(tokenizer=1))
    assert keys(join_fields(["a not", "b"]), first) == keys("a not b", first)


def test_a_long_field_does_not_crowd_out_the_next():
    assert names(join_fields(["é " * MAX_TEXT_BYTES, "last"])) == {"é", "last"}


def test_an_explanation_names_the_field():
    ticket = join_fields(["late bag", "", "refund"], {"tier": "Gold"})
    clf = trained([(ticket, "a"), ("other", "b")], text_fields=["subject", "note", "body"])
    why = clf.explain(ticket)
    fields = {feature.name: feature.field for feature in why.features}
    assert (fields["bag <end>"], fields["<start> refund"]) == ("subject", "body")
    assert fields["tier=gold"] is None
    texts = {name: "".join(span.text for span in spans) for name, spans in why.fields.items()}
    assert texts == {"subject": "late bag", "note": "", "body": "refund"}
    in_text = sum(f.push for f in why.features if f.field)
    assert sum(s.push for spans in why.fields.values() for s in spans) == pytest.approx(in_text)
    assert clf.explain("late").fields == {}


def test_french_stems_are_those_that_stored_models_counted():
    clf = trained([("z'enfants l'amours", "a")], stemming="french")
    words = {f.name for f in clf.explain("z'enfants l'amours").features if f.group == "word"}
    assert words == {"z'enf", "amour"}


def test_stemmers_see_through_lookalikes_and_the_turkish_one_keeps_its_letters():
    assert keys("wіnning", STEMMING)[0] == keys("win", STEMMING)[0]
    turkish = Featurizer(ModelSettings.of(stemming="turkish"))
    assert keys("kırıklar", turkish)[0] == keys("kırık", turkish)[0]


def test_each_distinct_word_gives_all_its_grams():
    def grams(text):
        return sorted(key for key in keys(text) if key >> 61 == 4)

    assert grams("sing ring sing") == sorted(grams("sing") + grams("ring"))


def test_many_header_tokens_give_pairs_and_grams_in_place_of_triples():
    mail = Document("a b c d " * 16, " ".join(["from:shop", *"abcdefghijklmno"]))
    assert names(mail, "header_gram") == {"‹sho", "shop", "hop›"}
    assert {"from:shop a", "n o"} < names(mail, "header_pair") and not names(mail, "triple")
    assert not names(Document("", "from:shop a"), "header_pair")


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("later", "\U0001fae8\ua7cb\u0897\U0001ccd6\U0001e030\U00011f04")
def test_characters_added_after_unicode_14_read_as_they_did_on_python_3_11(version, later):
    text = f"a{later}\u0316ﬁ"
    why = trained([(text, "a")], tokenizer=version).explain(text)
    assert [span.text for span in why.spans][:2] in (["a", later], ["a", f"{later}\u0316"])


def test_tables_and_patterns_are_those_that_stored_models_were_counted_with():
    """If this fails, stored examples cannot be unlearned: the change needs a new version."""
    parts = [*map(characters.character_table, (1, 2, 3)), characters.lookalike_table()]
    digest = hashlib.sha256(b"".join([*parts, quotes._QUOTE.pattern]))
    assert digest.hexdigest()[:16] == "2b622f70cc8fc3ac"
