"""A sentence encoder by every route: files, the pipeline, replay and the server."""

import json

import pytest

from consumers.scorer import BatchSize
from stream_nb import TextClassifier
from stream_nb.encoder import encoder_of
from tests.consumers.pipeline import json_lines
from tests.consumers.server.support import served
from tests.stream_nb.encoder.tiny import make_encoder, paraphrases, sums_of, watch_encoders
from tests.stream_nb.support import trained

PAIRS = paraphrases(60, words=slice(900))
FEEDBACK = [{"id": str(n), "text": text, "label": label} for n, (text, label) in enumerate(PAIRS)]
# These share no word with those, so counts alone can only guess.
REWORDED = paraphrases(60, seed=1, words=slice(900, None))
MESSAGES = [{"id": f"m{n}", "text": text} for n, (text, _) in enumerate(REWORDED)]


@pytest.fixture
def tiny(tmp_path):
    return make_encoder(tmp_path / "encoder")


def share_right(records):
    labels = {record["id"]: record["label"] for record in records}
    return sum(labels[f"m{n}"] == label for n, (_, label) in enumerate(REWORDED)) / len(REWORDED)


def holds(pipeline, pairs, encoder):
    return sums_of(pipeline.state().model) == sums_of(trained(pairs, encoder=encoder).model)


def test_files(pipeline, tiny):
    path, examples = pipeline.folder / "model.nb", pipeline.file("examples.jsonl", FEEDBACK)
    pipeline.command("train", examples, "-m", path, f"--set=model.encoder={tiny}")
    printed = pipeline.command("predict", "-m", path, pipeline.file("new.jsonl", MESSAGES)).stdout
    assert share_right(json_lines(printed)) > 0.8
    shown = pipeline.command(
        "explain", "--features", "-m", path, "--top=1", PAIRS[0][0] + " ant"
    ).stdout
    assert sum(line.startswith("encoder ") for line in shown.splitlines()) == 1
    pipeline.command("merge", path, path, "-m", both := pipeline.folder / "both.nb")
    pipeline.command("train", examples, "-m", both, "--update")
    assert sums_of(TextClassifier.load(both).model) == sums_of(
        trained(PAIRS * 3, encoder=tiny).model
    )


def test_examples_are_encoded_once_and_corrected_exactly(pipeline, tiny, monkeypatch):
    pipeline.configure(model={"encoder": tiny})
    pipeline.learn(*FEEDBACK)
    encoded = watch_encoders(monkeypatch)
    pipeline.learn({"id": "0", "label": None}, {"id": "1", "label": "other"})
    pipeline.configure(model={"negation": False})
    pipeline.delete_cache()
    pipeline.learn(apply_settings=True)
    pipeline.score(*MESSAGES)
    assert set(encoded) <= {text for text, _ in REWORDED}
    assert share_right(pipeline.read("labels")) > 0.8
    assert holds(pipeline, [(PAIRS[1][0], "other"), *PAIRS[2:]], tiny)


def test_a_scorer_takes_no_more_than_can_be_encoded_in_time(pipeline, tiny):
    model = trained(PAIRS, encoder=tiny).model
    encoder_of(model).batch_limit = 7
    assert BatchSize(pipeline.settings).next(model) == 7


def test_it_can_be_tried_turned_on_changed_and_turned_off(pipeline, tiny):
    pipeline.learn(*FEEDBACK)
    pipeline.score(*MESSAGES)
    pipeline.learn(*({"id": f"m{n}", "label": label} for n, (_, label) in enumerate(REWORDED)))
    (other := pipeline.folder / "other.toml").write_text(f"model.encoder = {json.dumps(tiny)}")
    report = json.loads(pipeline.command("replay", "--against", other, "--json").stdout)
    assert report["against"]["difference"]["accuracy"]["interval"][0] > 0.1

    for encoder in tiny, make_encoder(pipeline.folder / "another", seed=1):
        pipeline.configure(model={"encoder": encoder})
        pipeline.learn(apply_settings=True)
        assert holds(pipeline, PAIRS + REWORDED, encoder)
        assert pipeline.state().model.weights.encoder
    assert sums_of(pipeline.replayed_model()) == sums_of(pipeline.state().model)
    pipeline.configure(model={"encoder": ""})
    pipeline.learn({"id": "0", "label": None}, apply_settings=True)
    assert encoder_of(pipeline.state().model) is None and pipeline.has_learned(
        *PAIRS[1:], *REWORDED
    )


def test_a_server_predicts_explains_and_learns_with_it(pipeline, tiny):
    pipeline.configure(model={"encoder": tiny})
    pipeline.learn(*FEEDBACK[1:])
    with served(pipeline) as http:
        assert http.post("/v1/feedback?wait=true", json=FEEDBACK[0]).status_code == 200
        assert share_right(http.post("/v1/predict", json=MESSAGES).json()) > 0.8
        why = http.post("/v1/predict?explain=true", json=MESSAGES[0]).json()["explanation"]
    assert [
        feature["push"] > 0 for feature in why["features"] if feature["group"] == "encoder"
    ] == [True]
    assert holds(pipeline, PAIRS, tiny)
