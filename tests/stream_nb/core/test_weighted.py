"""What the fitted weights are for, and the vocabulary cap."""

import tracemalloc

import numpy as np
import pytest

from stream_nb.content import Document
from stream_nb.core import weights
from tests.stream_nb.support import accuracy, counts_of, intents, noisy_stream, trained

STREAM, HELD_OUT = noisy_stream(5000), noisy_stream(3000, seed=1)


def confidence(clf):
    return clf.predict_proba_many([text for text, _ in HELD_OUT]).max(axis=1).mean()


def test_it_is_as_sure_as_it_is_right_where_plain_counts_are_not():
    weighted, plain = trained(STREAM), trained(STREAM, weighted=False)
    assert confidence(weighted) == pytest.approx(accuracy(weighted, HELD_OUT), abs=0.03)
    assert confidence(plain) > accuracy(plain, HELD_OUT) + 0.1


def test_order_makes_no_difference():
    texts = [text for text, _ in HELD_OUT]
    by_label = trained(sorted(STREAM, key=lambda pair: pair[1]))
    np.testing.assert_array_equal(
        by_label.predict_proba_many(texts), trained(STREAM).predict_proba_many(texts)
    )


def test_a_sorted_stream_with_predictions_on_the_way_ends_as_well():
    clf = trained([])
    for text, label in sorted(STREAM, key=lambda pair: pair[1]):
        clf.predict_one(text)
        clf.learn_one(text, label)
    assert accuracy(clf, HELD_OUT) == pytest.approx(accuracy(trained(STREAM), HELD_OUT), abs=0.01)


def test_feedback_on_mistakes_alone_helps_and_leaves_it_calibrated():
    clf = trained(STREAM[:500])
    start = accuracy(clf, HELD_OUT)
    for text, label in STREAM[500:]:
        if clf.predict_one(text) != label:
            clf.learn_one(text, label)
    assert accuracy(clf, HELD_OUT) > start
    assert confidence(clf) == pytest.approx(accuracy(clf, HELD_OUT), abs=0.08)


def test_fitting_leaves_the_counts_alone():
    clf = trained(STREAM, max_features=3000)
    before = counts_of(clf)
    clf.predict_one("")
    assert clf.model.weights.classes and counts_of(clf) == before


def test_unlearning_restores_the_weights_too():
    clf = trained(STREAM[:700] + STREAM[:1000])
    assert all(clf.unlearn_one(*pair) for pair in STREAM[:1000])
    assert (
        clf.inspect().weights
        == trained(STREAM[:700]).inspect().weights
        != trained(STREAM[:1000]).inspect().weights
    )


def test_one_example_is_enough_for_a_new_class():
    clf = trained(STREAM[:300])
    clf.predict_one("")
    clf.learn_one("quarterly zoning variance hearing postponed until further notice", "new")
    assert (
        clf.predict_one("quarterly zoning variance hearing postponed until further notice") == "new"
    )


def test_a_lists_footer_does_not_drown_a_mails_rare_words():
    footer = " ".join(f"footer{n}" for n in range(100))

    def mail(text):
        return Document(text, " ".join(f"has:{n}" for n in range(16)))

    good = [(mail(f"note{n} {footer}"), "ham") for n in range(600)]
    spam = [(mail(f"offer{n} {footer * (n % 2)}"), "spam") for n in range(600)]
    clf = trained([*good, *spam])
    clf.model.set_weights(weights.Weights(groups={"word": (0.0, 1.0)}))

    def push(text):
        return next(f.push for f in clf.explain(mail(text)).features if f.name == "offer1")

    assert abs(push(f"offer1 {footer}")) > 0.8 * abs(push("offer1")) > 0


def log_loss(clf, pairs):
    return -np.mean([np.log(clf.predict_proba_one(text)[label]) for text, label in pairs])


def test_a_few_candidates_fit_as_well_as_all_the_classes(monkeypatch):
    pairs, others = intents(1500, 60), intents(1000, 60, seed=1)
    sampled = log_loss(trained(pairs), others)
    monkeypatch.setattr(weights, "_CANDIDATES", 60)
    assert sampled == pytest.approx(log_loss(trained(pairs), others), rel=0.03)


def test_with_many_classes_order_merging_and_earlier_fits_make_no_difference():
    pairs = intents(900, 40)
    early, late = trained(pairs[:300]), trained(pairs[:299:-1])
    late.predict_one("")
    assert late.merge(early).model.fit() == trained(pairs).model.fit()


def test_features_that_few_classes_share_are_evidence_of_their_own():
    pairs, others = intents(1500, 60), intents(1000, 60, seed=1)
    assert log_loss(trained(pairs), others) < 0.98 * log_loss(trained(pairs, tokenizer=1), others)


def test_fitting_a_thousand_classes_takes_little_memory():
    clf = trained(intents(6000, 1000))
    tracemalloc.start()
    fitted = clf.model.fit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(fitted.classes) == len(clf.classes) > 990 and peak < 40e6


def test_a_handful_of_labels_does_not_settle_how_common_a_class_is():
    clf = trained([(f"note {n}", "usual") for n in range(9)] + [("note x", "rare")])
    assert clf.predict_proba_one("unheard")["rare"] == pytest.approx(0.1)
    prior = clf.explain("note").prior
    assert np.exp(prior["rare"]) == pytest.approx((1 + 20) / (10 + 2 * 20))


def test_the_cap_evicts_the_rarest_and_bounds_every_array():
    clf = trained([("common", "a")] * 3, "textbook", max_features=1000)

    def flood(first):
        for start in range(first, first + 20_000, 1000):
            clf.learn_many([f"u{n}a u{n}b" for n in range(start, start + 1000)], ["b"] * 1000)
            assert clf.n_features <= 1000
        return clf.model._arrays.counts.rows.nbytes, clf.model._arrays.names.text.nbytes

    assert flood(0) == pytest.approx(flood(20_000), rel=0.2)
    assert clf.explain("common").features[0].counts == {"a": 3, "b": 0}
    _, rows, totals, _ = counts_of(clf)
    assert np.sum(totals, axis=0).tolist() == [
        sum(row.get(c, 0) for row in rows.values()) for c in "ab"
    ]


def test_after_eviction_unlearning_stops_at_zero():
    clf = trained(STREAM[:500], max_features=500)
    assert all(clf.unlearn_one(*pair) for pair in STREAM[:499])
    examples, rows, totals, _ = counts_of(clf)
    assert sum(examples.values()) == 1 and np.min(totals) >= 0
    assert all(list(row.values()) == [1] for row in rows.values())
