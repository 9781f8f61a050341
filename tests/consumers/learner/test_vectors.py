"""An encoder's vectors are made once, by the learner, and journalled."""

import pytest

from consumers import journal
from consumers.journal.state import JournalState
from stream_nb.encoder import new_model
from stream_nb.encoder.sentences import Encoder
from tests.stream_nb.encoder.tiny import make_encoder, paraphrases

ROWS = [{"id": n, "text": text, "label": y} for n, (text, y) in enumerate(paraphrases(20))]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return str(make_encoder(tmp_path_factory.mktemp("encoder")))


@pytest.fixture
def encoded(monkeypatch):
    """Every text that is given to an encoder."""
    texts, vectors = [], Encoder.vectors
    monkeypatch.setattr(Encoder, "vectors", lambda e, some: texts.extend(some) or vectors(e, some))
    return texts


def assert_holds_just(pipeline, rows):
    model, refolded = pipeline.state().model, JournalState()
    refolded.apply(pipeline.entries())
    exact = new_model(model.settings)
    exact.learn([row["text"] for row in rows], [row["label"] for row in rows])
    sums = [each.extra_bytes(with_sample=False) for each in (model, refolded.model, exact)]
    assert sums[0] == sums[1] == sums[2]


def test_corrections_and_rollbacks_in_one_batch_leave_exact_sums(pipeline, encoder):
    pipeline.configure(model={"encoder": encoder})
    pipeline.learn(*ROWS, {"id": 0, "label": "d"}, {"id": 1, "label": None})
    version, rows = pipeline.state().version, [ROWS[0] | {"label": "d"}, *ROWS[2:]]
    assert_holds_just(pipeline, rows)
    pipeline.learn({"id": 1, "label": "a"}, {"id": 2, "label": None}, {"id": 0, "label": "a"})
    pipeline.command("rollback", "--to", version)
    pipeline.learn()
    assert_holds_just(pipeline, rows)


def test_turned_on_later_it_encodes_each_example_once(pipeline, encoder, encoded):
    pipeline.learn(*ROWS)
    before = pipeline.state().version
    pipeline.configure(model={"encoder": encoder})
    pipeline.learn(apply_settings=True)
    assert sorted(encoded) == sorted(row["text"] for row in ROWS)

    encoded.clear()
    pipeline.delete_cache()
    pipeline.configure(model={"pairs": False})
    pipeline.learn({"id": 0, "label": "b"}, apply_settings=True)
    JournalState().apply(pipeline.entries())
    assert encoded == []

    pipeline.command("rollback", "--to", before)  # to an example that had no vector
    pipeline.learn()
    assert_holds_just(pipeline, ROWS)


def test_erasing_removes_the_vector_too(pipeline, encoder):
    pipeline.configure(model={"encoder": encoder})
    pipeline.learn(*ROWS)
    change = next(body for _, body in pipeline.entries() if isinstance(body, journal.Change))
    pipeline.command("erase", change.id, "--yes")
    pipeline.learn()
    assert_holds_just(pipeline, ROWS[1:])
    for record in pipeline.records("journal") + pipeline.records("snapshots"):
        assert change.after.vector.encode() not in record.value
