import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pandas
import polars
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import compose, evaluate, metrics

from stream_nb import Document, TextClassifier
from stream_nb.errors import BadRecord, SettingsError
from tests.stream_nb.support import corpora, counts_of, noisy_stream, presets, rich_texts, trained

PAIRS = [("great flight", "good"), ("lost my bag", "bad"), ("late again", "bad")]
caps = st.sampled_from([10, 40, 5_000_000])


def test_before_anything_is_learned():
    clf = TextClassifier()
    assert (clf.predict_one("a"), clf.predict_proba_one("a"), clf.classes) == (None, {}, [])
    assert clf.predict_many(["a", "b"]) == [None, None]
    assert clf.predict_proba_many(["a", "b"]).shape == (2, 0)
    assert clf.explain("a").label is None and clf.inspect().examples == {}
    assert not clf.unlearn_one("a", "x")


@given(corpora(), rich_texts, presets, caps)
def test_one_by_one_equals_a_batch(pairs, query, preset, cap):
    batch, single = trained(pairs, preset, max_features=cap), trained([], preset, max_features=cap)
    for pair in pairs:
        single.learn_one(*pair)
    assert counts_of(single) == counts_of(batch)
    assert (
        list(single.predict_proba_one(query).values())
        == batch.predict_proba_many([query])[0].tolist()
    )
    assert [single.predict_one(query)] == batch.predict_many([query])


@given(corpora(), corpora(), rich_texts, presets, st.booleans())
def test_learning_then_unlearning_changes_nothing(pairs, extra, query, preset, binary):
    clf, untouched = (
        trained(extra + pairs, preset, binary=binary),
        trained(pairs, preset, binary=binary),
    )
    for pair in extra:
        assert clf.unlearn_one(*pair)
    assert counts_of(clf) == counts_of(untouched)
    assert clf.joint_log_likelihood(query) == pytest.approx(untouched.joint_log_likelihood(query))
    assert clf.inspect() == untouched.inspect()


def test_unlearning_from_a_crowded_table_loses_no_other_feature():
    pairs = noisy_stream(3000)
    clf = trained(pairs)
    assert all(clf.unlearn_one(*pair) for pair in pairs[::2])
    assert counts_of(clf) == counts_of(trained(pairs[1::2]))


def test_unlearning_what_was_never_learned_changes_nothing():
    clf = trained(PAIRS)
    for pair in ("lost my hat", "bad"), ("lost my bag", "good"), ("lost my bag", "other"):
        assert not clf.unlearn_one(*pair)
    assert counts_of(clf) == counts_of(trained(PAIRS))


@given(corpora(), corpora(), rich_texts, presets)
def test_merging_equals_learning_both(first, second, query, preset):
    other = trained(second, preset)
    merged, whole = trained(first, preset).merge(other), trained(first + second, preset)
    assert counts_of(merged) == counts_of(whole)
    assert merged.joint_log_likelihood(query) == pytest.approx(whole.joint_log_likelihood(query))
    assert merged.inspect().strongest == whole.inspect().strongest
    assert counts_of(other) == counts_of(trained(second, preset))


def test_merging_needs_the_same_settings():
    with pytest.raises(SettingsError, match=r"alpha 1\.0 -> 2\.0"):
        TextClassifier().merge(TextClassifier(alpha=2))


@given(corpora(), rich_texts, presets, st.booleans(), st.booleans())
def test_an_explanation_sums_to_the_score_and_keeps_the_text(
    pairs, query, preset, binary, stemming
):
    clf = trained(pairs, preset, binary=binary, stemming=stemming)
    why = clf.explain(query)
    summed = {c: why.prior[c] + sum(f.shares[c] for f in why.features) for c in clf.classes}
    assert summed == pytest.approx(clf.joint_log_likelihood(query), abs=1e-9)
    assert why.label == clf.predict_one(query)
    assert "".join(span.text for span in why.spans) == query


def test_a_long_mail_is_explained_in_full():
    mails = [
        (Document(f"{text} " * 10, f"from:{text[:2]}"), label) for text, label in noisy_stream(200)
    ]
    clf = trained(mails)
    why = clf.explain(mails[0][0])
    assert {feature.group for feature in why.features} >= {"triple", "header"}
    summed = {c: why.prior[c] + sum(f.shares[c] for f in why.features) for c in clf.classes}
    assert summed == pytest.approx(why.scores, abs=1e-9)
    in_text = sum(f.push for f in why.features if f.group not in ("header", "lexicon", "text"))
    assert sum(span.push for span in why.spans) == pytest.approx(in_text)


def test_an_explanation_shades_the_words_that_pushed():
    why = trained(PAIRS).explain("LOST bag, great")
    pushes = {span.text: span.push for span in why.spans}
    assert why.label == "bad" and pushes["LOST"] > 0 > pushes["great"] and pushes[","] == 0


@pytest.mark.parametrize(
    "column", [list, tuple, np.array, pandas.Series, pandas.Index, polars.Series]
)
def test_columns_of_any_library(column):
    texts, labels = ["great flight", "lost my bag"], [1, 0]
    clf = TextClassifier()
    clf.learn_many(column(texts), column(labels))
    assert clf.predict_many(column(texts)) == labels
    assert [type(label) for label in clf.classes] == [int, int]
    assert np.asarray(clf.predict_proba_many(column(texts))).argmax(axis=1).tolist() == labels


def test_a_pandas_series_keeps_its_index():
    table = trained(PAIRS).predict_proba_many(pandas.Series(["late"], index=[7]))
    assert table.loc[7, "bad"] > table.loc[7, "good"]


@pytest.mark.parametrize(
    ("texts", "labels", "error"),
    [
        (["a", None], ["x", "y"], "text in row 1 is missing"),
        (["a", float("nan")], ["x", "y"], "text in row 1 is missing"),
        (["a", 5], ["x", "y"], "got int"),
        (["a", "b"], pandas.Series([1, None]), "label in row 1 is missing"),
        (["a", "b"], ["x", 0.5], "expected a label"),
        (["a", "b"], ["x", "\ud83d"], "label"),
        (["a", "b"], ["x"], "2 texts but 1 labels"),
        ("ab", ["x", "y"], "expected a list"),
        (["a"] * 1001, range(1001), "max_classes"),
    ],
)
def test_a_bad_batch_teaches_nothing(texts, labels, error):
    clf = TextClassifier()
    with pytest.raises((TypeError, ValueError), match=error):
        clf.learn_many(texts, labels)
    assert clf.classes == []


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"alhpa": 1}, "unknown setting 'alhpa'"),
        ({"alpha": 0}, "alpha"),
        ({"preset": "other"}, "unknown preset"),
        ({"stemming": "klingon"}, "one of"),
        ({"lexicon": "no-such-file"}, "cannot read no-such-file"),
        ({"labels": ["ham"], "thresholds": {"spam": 0.9}}, "'spam' is not one of"),
    ],
)
def test_bad_settings_are_named(settings, error):
    with pytest.raises(SettingsError, match=error):
        TextClassifier(**settings)


def test_min_confidence_and_thresholds():
    sure = trained(PAIRS).predict_proba_one("bag")["bad"]
    assert trained(PAIRS, min_confidence=sure - 0.01).predict_one("bag") == "bad"
    assert trained(PAIRS, min_confidence=sure + 0.01).predict_many(["bag"]) == [None]
    assert trained(PAIRS, thresholds={"bad": sure - 0.01}).predict_one("bag") == "bad"
    assert trained(PAIRS, thresholds={"BAD": sure + 0.01}).predict_one("bag") == "good"


def test_priors():
    assert trained(PAIRS, priors="equal").predict_proba_one("") == {"bad": 0.5, "good": 0.5}
    fixed = trained(PAIRS, priors={"bad": 1, "good": 4})
    assert fixed.predict_proba_one("") == pytest.approx({"bad": 0.2, "good": 0.8})


def test_classes_without_a_fixed_prior_divide_the_rest():
    clf = trained([*PAIRS, ("hm", "other")], priors={"good": 0.1})
    expected = pytest.approx({"bad": 0.6, "good": 0.1, "other": 0.3})
    assert clf.predict_proba_one("") == expected and clf.inspect().priors == expected


def test_label_settings_leave_labels_their_type_and_spelling():
    pairs = [("yes", True), ("no", False)]
    clf = trained(pairs, labels=[True, False], thresholds={True: 0.1}, priors={True: 1, False: 1})
    assert clf.predict_one("no") is False
    aliased = trained([("a", "Spam"), ("b", "junk"), ("c", "Ham")], aliases={"junk": "spam"})
    assert aliased.class_counts == {"Ham": 1, "Spam": 2}


def test_allowed_labels_and_aliases():
    pairs = [("a", "SPAM "), ("b", "Not  spam"), ("c", "ham"), ("d", 1)]
    clf = trained(pairs, labels=["Spam", "ham"], aliases={"not spam": "ham", "1": "spam"})
    assert clf.class_counts == {"Spam": 2, "ham": 2}
    with pytest.raises(BadRecord, match="'eggs' is not one of"):
        clf.learn_one("e", "eggs")


def test_works_inside_river():
    stream = [({"body": text}, label) for text, label in noisy_stream(1500)]
    assert evaluate.progressive_val_score(stream, TextClassifier(), metrics.Accuracy()).get() > 0.6
    loss = evaluate.progressive_val_score(stream, TextClassifier(), metrics.CrossEntropy())
    assert loss.get() < 0.95


def test_clones_are_untrained_and_copies_are_independent(tmp_path):
    clf = trained(PAIRS, "textbook", alpha=2)
    clf.save(tmp_path / "model")
    for clone in clf.clone(), TextClassifier.load(tmp_path / "model").clone():
        assert (clone.settings, clone.classes) == (clf.settings, [])
    for twin in (
        copy.deepcopy(clf),
        pickle.loads(pickle.dumps(clf)),
        clf.clone(include_attributes=True),
    ):
        assert counts_of(twin) == counts_of(clf)
        twin.learn_one("more", "good")
        assert counts_of(twin) != counts_of(clf)


@pytest.fixture
def threads():
    """Four, which Python switches between as often as it can."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as pool:
        yield pool
    sys.setswitchinterval(usual)


def test_threads_that_predict_and_learn_lose_nothing(threads):
    pairs, clf = noisy_stream(4000), TextClassifier()

    def work(part):
        for text, label in pairs[part::4]:
            clf.predict_one(text)
            clf.learn_one(text, label)

    list(threads.map(work, range(4)))
    assert counts_of(clf) == counts_of(trained(pairs))


def test_threads_may_make_any_mix_of_calls_while_classes_come_and_go(threads, tmp_path):
    pairs = noisy_stream(400)
    clf, other = trained(pairs[:100]), trained(pairs[:5])

    def work(part):
        for text, label in pairs[100 + part * 20 :][:20]:
            clf.learn_one(text, f"only {part}")
            assert sum(clf.predict_proba_one(text).values()) == pytest.approx(1)
            assert clf.predict_proba_many(pandas.Series([text])).sum().sum() == pytest.approx(1)
            why = clf.explain(text)
            summed = {c: why.prior[c] + sum(f.shares[c] for f in why.features) for c in why.scores}
            assert summed == pytest.approx(why.scores)
            assert clf.unlearn_one(text, f"only {part}")
            clf.learn_many([text], [label])
            clf.min_confidence = 0
        clf.merge(other)
        assert set(clf.inspect().examples) >= set("abc")
        clf.save(tmp_path / "model")
        assert set(TextClassifier.load(tmp_path / "model").classes) >= set("abc")

    list(threads.map(work, range(4)))
    assert counts_of(clf) == counts_of(trained(pairs[:180] + pairs[:5] * 4))


def test_threads_agree_on_a_new_class_and_keep_to_the_limit(threads):
    def teach(clf, label):
        with suppress(BadRecord):
            clf.learn_many(["a"], [label])

    for _ in range(20):
        spelled, full = TextClassifier(aliases={"junk": "spam"}), TextClassifier(max_classes=2)
        list(threads.map(teach, [spelled] * 4, ["Spam", "SPAM", "spam", "sPam"]))
        list(threads.map(teach, [full] * 4, "abcd"))
        assert (list(spelled.class_counts.values()), len(full.classes)) == ([4], 2)


def test_updates_of_one_file_take_turns_and_a_failed_one_changes_nothing(threads, tmp_path):
    trained(PAIRS).save(path := tmp_path / "model")

    def update(label):
        with suppress(KeyError), TextClassifier.updating(path) as clf:
            clf.learn_one("more", label)
            if label == "failed":
                raise KeyError

    list(threads.map(update, ["good"] * 7 + ["failed"]))
    assert TextClassifier.load(path).class_counts == {"bad": 2, "good": 8}


def test_assigning_a_setting_takes_effect_or_is_an_error(tmp_path):
    clf = trained(PAIRS)
    clf.min_confidence = 0.99
    clf.mutate({"priors": "equal"})
    clf.save(tmp_path / "model")
    for same in clf, TextClassifier.load(tmp_path / "model"):
        assert same.predict_one("") is None and same.predict_proba_one("")["bad"] == 0.5
    assert clf.clone().min_confidence == 0.99
    for name, value in ("min_confidence", 2), ("alpha", 2), ("preset", "textbook"):
        with pytest.raises((SettingsError, AttributeError), match=name):
            setattr(clf, name, value)
    with pytest.raises(TypeError):
        clf.thresholds["bad"] = 0.9


@pytest.mark.parametrize("library", [pandas, polars])
def test_works_in_rivers_batches(library):
    texts, labels = zip(*PAIRS, strict=True)
    frame = library.DataFrame({"id": [1, 2, 3], "text": texts})
    if library is pandas:
        frame.index = [7, 8, 9]
    model = compose.Select("text") | TextClassifier()
    model.learn_many(X=frame, y=library.Series(labels))
    answers, table = model.predict_many(frame), model.predict_proba_many(frame)
    assert isinstance(answers, library.Series) and answers.to_list() == list(labels)
    assert table["bad"].to_list() == [model.predict_proba_one({"text": t})["bad"] for t in texts]
    if library is pandas:
        assert list(answers.index) == list(table.index) == [7, 8, 9]
    assert len(TextClassifier().predict_proba_many(frame).columns) == 0


def test_threads_may_predict_at_once():
    pairs = noisy_stream(2000)
    clf, texts = trained(pairs), [text for text, _ in pairs]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(clf.predict_proba_one, texts)) == list(
            map(clf.predict_proba_one, texts)
        )


def test_fields_are_matched_as_a_files_columns_are():
    clf = TextClassifier(on=["subject", "body"], facts=["customer_tier"])
    record = {"Subject": "Lost bag", "body": "Help", "Customer Tier": "gold"}
    clf.learn_many(pandas.DataFrame([record]), ["urgent"])
    clf.learn_one(record, "urgent")
    as_named = {"subject": "Lost bag", "body": "Help", "customer_tier": "gold"}
    assert [clf.unlearn_one(as_named, "urgent") for _ in range(2)] == [True, True]


def test_models_merge_whatever_their_text_was_called():
    first, second = TextClassifier(on="body"), TextClassifier(on="message")
    first.learn_one({"body": "win a prize"}, "spam")
    second.learn_one({"message": "see you"}, "ham")
    assert first.merge(second).class_counts == {"ham": 1, "spam": 1}
    assert first.on == ["body"]


def test_an_alias_for_an_existing_class_applies_in_every_method():
    clf = trained([("old offer", "junk"), ("lunch", "ham")])
    clf.learn_one("older offer", "junk")
    clf.aliases = {"junk": "spam"}
    clf.learn_one("win a prize", "junk")
    clf.learn_many(["free cash"], ["junk"])
    assert clf.class_counts == {"ham": 1, "junk": 2, "spam": 2}
    assert clf.unlearn_one("win a prize", "junk")
    clf.labels = ["ham", "spam"]
    clf.aliases = {}
    with pytest.raises(BadRecord, match="not one of"):
        clf.learn_one("more", "junk")


@pytest.mark.parametrize(
    ("probabilities", "answer"),
    [
        ([0.99, 0.006, 0.004], None),
        ([0.7, 0.2, 0.1], 1),
        ([0.99, 0.01], 1),  # of two classes, a message that is not one is the other
        ([0.08, 0.09, *[0.083] * 10], 1),  # the likeliest class needs no such minimum
    ],
)
def test_a_runner_up_is_given_only_if_it_is_plausible(probabilities, answer):
    clf = trained([(f"w{c}", c) for c in range(len(probabilities))], thresholds={0: 0.995})
    assert clf.model.decide([probabilities], [False])[0] == (-1 if answer is None else answer)
