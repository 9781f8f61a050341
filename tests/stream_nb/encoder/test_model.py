import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_nb import TextClassifier, model_file
from stream_nb.core import Model, Steps
from stream_nb.encoder import encoder_of, new_model
from stream_nb.encoder.fitting import EncodedExample, EncodedSample
from stream_nb.encoder.gaussian import Gaussian
from stream_nb.errors import ModelFileError
from stream_nb.settings import ModelSettings
from tests.stream_nb.encoder.tiny import paraphrases, sums_of, watch_encoders
from tests.stream_nb.support import (
    WORDS,
    accuracy,
    corpora,
    counts_of,
    noisy_stream,
    rich_texts,
    trained,
)

FEW = settings(max_examples=30)
UNSEEN = paraphrases(300, seed=1)


@pytest.fixture(scope="session")
def taught(tiny):
    return lambda pairs, **overrides: trained(pairs, encoder=tiny, lexicon=False, **overrides)


@pytest.fixture
def asked(monkeypatch):
    return watch_encoders(monkeypatch)


def state_of(clf):
    return counts_of(clf), sums_of(clf.model)


@FEW
@given(corpora(), corpora(), rich_texts)
def test_learning_then_unlearning_changes_nothing(taught, pairs, extra, query):
    clf, untouched = taught(extra + pairs), taught(pairs)
    assert all(clf.unlearn_one(*pair) for pair in extra)
    assert state_of(clf) == state_of(untouched)
    assert clf.joint_log_likelihood(query) == pytest.approx(untouched.joint_log_likelihood(query))


@FEW
@given(corpora(), rich_texts, st.randoms())
def test_order_and_batching_do_not_matter(taught, pairs, query, chance):
    batch, single = taught(pairs), taught([])
    for pair in chance.sample(pairs, len(pairs)):
        single.learn_one(*pair)
    assert state_of(single) == state_of(batch)
    expected = batch.predict_proba_many(["ant bee", query])[1].tolist()
    assert list(single.predict_proba_one(query).values()) == pytest.approx(expected)


@FEW
@given(corpora(), corpora(), rich_texts)
def test_merging_equals_learning_both(taught, first, second, query):
    other = taught(second)
    merged, whole = taught(first).merge(other), taught(first + second)
    assert state_of(merged) == state_of(whole) and state_of(other) == state_of(taught(second))
    assert merged.joint_log_likelihood(query) == pytest.approx(whole.joint_log_likelihood(query))


def test_the_fitted_weights_are_the_same_after_any_order_a_merge_or_an_unlearning(taught):
    pairs = paraphrases(2800)
    whole = taught(pairs)
    merged = taught(pairs[:100:-1]).merge(taught(pairs[:101]))
    undone = taught(pairs[:300] + UNSEEN)
    assert all(undone.unlearn_one(*pair) for pair in UNSEEN)
    for clf, same in (merged, whole), (undone, taught(pairs[:300])):
        assert clf.model.fit().encoder == pytest.approx(same.model.fit().encoder) != {}


def test_a_run_of_steps_equals_one_call_at_a_time(taught):
    pairs, steps, single, expected = paraphrases(60), Steps(), taught([]), []
    for number, (text, label) in enumerate(pairs):
        steps.learn(text, label, scored=True)
        expected.append(single.predict_proba_one(text))
        single.learn_one(text, label)
        if number % 7 == 6:
            steps.unlearn(*pairs[number - 3])
            assert single.unlearn_one(*pairs[number - 3])
    steps.unlearn("never learned", "a")
    results = taught([]).model.run(steps)
    for row, probabilities in zip(steps.scored, expected, strict=True):
        assert results.probabilities[row].tolist() == [probabilities.get(c, 0) for c in "abc"]
    assert np.flatnonzero(results.not_unlearned).tolist() == [len(steps) - 1]


def test_meaning_helps_where_words_cannot_and_does_no_harm_where_it_is_noise(taught):
    pairs, reworded = paraphrases(40, words=slice(900)), paraphrases(300, words=slice(900, None))
    assert accuracy(taught(pairs), reworded) > 0.8 > 0.6 > accuracy(trained(pairs), reworded)
    noisy = noisy_stream(2000)
    alone = accuracy(trained(noisy[:1000], lexicon=False), noisy[1000:])
    assert accuracy(taught(noisy[:1000]), noisy[1000:]) > alone - 0.01


def test_leaving_one_out_equals_unlearning_it():
    vectors = np.random.default_rng(0).integers(-99, 99, (200, 6)).astype(float)
    columns, gaussian = np.arange(200) % 3, Gaussian()
    gaussian.add(vectors, columns.tolist())
    quick = gaussian.solved().left_out(vectors[:1], columns[:1])
    seen = gaussian.solved().evidence(vectors[:1])
    gaussian.add(vectors[:1], [0], -1)
    slow = gaussian.solved().evidence(vectors[:1])
    quick, seen, slow = (scores - scores.max() for scores in (quick, seen, slow))
    assert quick == pytest.approx(slow, abs=0.003) and seen != pytest.approx(slow, abs=0.03)


def test_unlearning_vectors_that_were_never_learned_still_gives_an_answer():
    gaussian = Gaussian()
    gaussian.add(np.eye(4).repeat(3, axis=0), list("ab") * 6)
    gaussian.add(np.array([[900.0, -900, 0, 0]]), ["a"], -1)
    assert np.isfinite(gaussian.solved().evidence(np.eye(4))).all()


def test_the_encoder_is_asked_only_when_the_counts_are_unsure(taught, asked):
    pairs = noisy_stream(2000)
    clf, texts = taught(pairs[:1000]), [text for text, _ in pairs[1000:]]
    asked.clear()
    confidence = Model._answer(clf.model, texts).probabilities.max(axis=1)
    clf.predict_many(texts)
    assert len(asked) < 500
    for below in 0, 0.7, 1:
        asked.clear()
        clf.encode_below = below
        clf.predict_many(texts)
        assert asked == np.array(texts)[confidence <= below].tolist()


def test_with_few_examples_the_encoder_is_asked_about_every_message(taught, asked):
    clf, texts = taught(paraphrases(29)), [text for text, _ in UNSEEN]
    assert "encode_below" not in clf.model.fit().encoder
    asked.clear()
    clf.predict_many(texts)
    assert asked == texts


@pytest.mark.parametrize(("fitted", "odds"), [({"prior_examples": 20}, 29 / 23), ({}, 9 / 3)])
def test_priors_are_softened_unless_the_stored_weights_were_fitted_without(taught, fitted, odds):
    texts = [text for text, _ in paraphrases(12)]
    clf = taught(list(zip(texts, "a" * 9 + "b" * 3, strict=True)))
    priors_alone = fitted | {"counts": 0, "values": 0, "magnitudes": 0}
    clf.model.set_weights(clf.model.fit().model_copy(update={"encoder": priors_alone}))
    found = clf.predict_proba_one(UNSEEN[0][0])
    assert found["a"] / found["b"] == pytest.approx(odds)


def test_a_fit_softens_the_priors_only_under_ten_examples_a_class(taught):
    few, more = (taught(paraphrases(size)).model.fit().encoder for size in (29, 30))
    assert few["prior_examples"] == 20 and "prior_examples" not in more


def test_an_example_that_is_scored_and_then_learned_is_encoded_once(taught, asked):
    texts, labels = zip(*paraphrases(30), strict=True)
    taught([]).model.run(Steps.learning(texts, labels, scored=True))
    assert tuple(asked) == texts


def test_the_first_few_vectors_do_not_drown_out_a_starter(tiny):
    pairs = [("ant", "negative"), ("bee", "positive")]
    both, alone = (trained(pairs, starter="sentiment", encoder=name) for name in (tiny, None))
    expected = alone.predict_proba_one("awful bee bee")
    assert expected != both.predict_proba_one("awful bee bee") == pytest.approx(expected, abs=0.02)


def test_a_correction_sticks_whatever_the_encoder_thinks(taught):
    clf, (text, label) = taught(paraphrases(300), encode_below=1), UNSEEN[0]
    other = "a" if label != "a" else "b"
    assert clf.predict_one(text) == label
    clf.learn_one(text, other)
    assert clf.predict_one(text) == other


def test_decisions_apply_to_the_joint_answer(taught):
    clf, (text, label) = taught(paraphrases(300)), UNSEEN[0]
    sure = clf.predict_proba_one(text)[label]
    clf.min_confidence = sure - 1e-6
    assert clf.predict_one(text) == label
    clf.priors = {label: 0.001}
    assert clf.predict_proba_one(text)[label] < sure and clf.predict_one(text) != label
    assert clf.model.score(["", "unheard"]).no_evidence.tolist() == [True, False]


def test_feedback_on_mistakes_alone_does_not_spoil_the_weights(taught):
    clf = taught(paraphrases(300))
    before = accuracy(clf, UNSEEN)
    for text, label in paraphrases(4000, seed=2):
        if clf.predict_one(text) != label:
            clf.learn_one(text, label)
    assert accuracy(clf, UNSEEN) > before - 0.03


def test_an_explanation_has_one_line_for_the_encoder_and_sums_to_the_score(taught):
    clf, text = taught(paraphrases(300), encode_below=1), UNSEEN[0][0]
    why = clf.explain(text)
    (line,) = [feature for feature in why.features if feature.group == "encoder"]
    summed = {c: why.prior[c] + sum(f.shares[c] for f in why.features) for c in clf.classes}
    assert summed == pytest.approx(clf.joint_log_likelihood(text)) and line.push > 0
    odds = np.exp(list(summed.values()))
    assert odds / odds.sum() == pytest.approx(clf.predict_proba_many([text])[0])
    clf.encode_below = 0
    assert [f.push for f in clf.explain(text).features if f.group == "encoder"] == [0]
    assert taught([]).explain(text).label is None


def test_a_saved_file_answers_alike_holds_no_example_and_keeps_its_weights(taught, tmp_path):
    pairs, texts = paraphrases(200), [text for text, _ in UNSEEN]
    clf = taught(pairs)
    clf.save(path := tmp_path / "model")
    loaded, copied = TextClassifier.load(path), pickle.loads(pickle.dumps(clf))
    for same in loaded, copied:
        assert state_of(same) == state_of(clf)
        assert (same.predict_proba_many(texts) == clf.predict_proba_many(texts)).all()
    for secret in pairs[0][0], *encoder_of(clf.model).vectors([pairs[0][0]]):
        assert secret.encode() not in path.read_bytes()
    assert copied.model.fit().encoder == clf.model.weights.encoder
    loaded.learn_many(*zip(*UNSEEN[:100], strict=True))
    assert loaded.model.fit().encoder == clf.model.weights.encoder
    loaded.learn_many(*zip(*UNSEEN[100:], strict=True))
    assert loaded.model.fit().encoder != clf.model.weights.encoder
    assert pickle.loads(pickle.dumps(taught([]))).classes == []


def test_a_damaged_section_is_refused(taught, monkeypatch):
    model = taught(paraphrases(30)).model
    whole = model.extra_bytes(True)
    for damaged in (
        b"",
        whole[:-8],
        whole.replace(b'"dimensions":16', b'"dimensions":9999999'),
        whole.replace(b'["a",', b'["z",'),
    ):
        monkeypatch.setattr(model, "extra_bytes", lambda _, data=damaged: data)
        with pytest.raises(ModelFileError, match="damaged"):
            model_file.from_bytes(model_file.to_bytes(model), "it")


def test_a_follower_takes_stored_vectors_and_only_counts_examples_without_one(taught, tiny):
    pairs, steps = paraphrases(30), Steps()
    follower = new_model(ModelSettings.of(encoder=tiny, lexicon=False), fits_itself=False)
    vectors = encoder_of(follower).vectors([text for text, _ in pairs])
    for (text, label), vector in zip(pairs, vectors, strict=True):
        steps.learn(text, label, vector=vector if label != "c" else "0" * 8 + vector[8:])
    follower.run(steps)
    assert follower.gaussians[0].classes == ["a", "b"]
    joint, counted = (
        score(follower, ["ant"]).probabilities[0] for score in (Model.score, Model._answer)
    )
    assert joint[2] == counted[2] and joint[0] != counted[0] and joint.sum() == pytest.approx(1)


def test_threads_lose_nothing(taught):
    pairs, clf = paraphrases(200), taught([])

    def work(pair):
        clf.predict_many([pair[0], "ant"])
        clf.learn_one(pair[0], passing := str(random.random()))
        clf.learn_one(*pair)
        assert clf.unlearn_one(pair[0], passing)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, pairs))
    assert state_of(clf) == state_of(taught(pairs))


def test_a_huge_example_does_not_push_the_others_out_of_the_sample():
    sample = EncodedSample()
    for text in [*(f"{n} " + "x" * 4_000_000 for n in range(3)), *map(str, range(100))]:
        sample.add(EncodedExample(text, "a", "vector"), 1)
    assert len(sample.chosen()) == 103
    sample.add(EncodedExample("0 " + "x" * 4_000_000, "a", "vector"), -1)
    assert len(sample.chosen()) == 102


def test_precision_holds_on_the_joint_answers_and_the_file_keeps_the_cut(taught, tmp_path):
    pairs = [(text[:21], topic) for text, topic in paraphrases(3000)]
    clf, right = taught(pairs[:800], precision=0.98), []
    for text, label in pairs[800:]:
        right += [answer == label] if (answer := clf.predict_one(text)) else []
        clf.learn_one(text, label)
    assert 0.968 < np.mean(right) < 0.995 and 0.3 * 2200 < len(right) < 0.99 * 2200
    clf.save(tmp_path / "model.nb")
    texts = [text[:21] for text, _ in UNSEEN]
    loaded = TextClassifier.load(tmp_path / "model.nb")
    assert loaded.model.tracker.cut == clf.model.tracker.cut
    assert loaded.predict_many(texts) == clf.predict_many(texts)


def test_new_words_are_familiar_if_their_vector_is(taught):
    clf = taught(paraphrases(600, words=slice(50)))
    texts = [text for text, _ in paraphrases(200, seed=1, words=slice(50, None))]
    assert clf.model.score(texts).unfamiliar.mean() < 0.3
    assert clf.model.score(WORDS).unfamiliar.mean() > 0.6
