"""A sentence encoder small enough to make in a test: a vector for each word, and nothing more."""

import json
import random

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from stream_nb.encoder.sentences import Encoder
from tests.stream_nb.support import WORDS

TOPICS = ["a", "b", "c"]
# Words of one topic have like vectors, and no letters in common by which counts could tell.
SYNONYMS = {
    topic: [format(random.Random(f"{topic}{n}").getrandbits(40), "x") for n in range(1000)]
    for topic in TOPICS
}


def make_encoder(folder, seed=0, graph="model.onnx", configs=None):
    words = ["[UNK]", *WORDS, *(word for topic in TOPICS for word in SYNONYMS[topic])]
    table = np.random.default_rng(seed).normal(size=(len(words), 16)).astype(np.float32)
    table[-3000:, :3] += np.eye(3).repeat(1000, axis=0)
    lookup = helper.make_graph(
        [helper.make_node("Gather", ["table", "input_ids"], ["last_hidden_state"])],
        "tiny",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, None])],
        [helper.make_tensor_value_info("last_hidden_state", TensorProto.FLOAT, [1, None, 16])],
        [numpy_helper.from_array(table, "table")],
    )
    model = helper.make_model(lookup, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    vocabulary = {word: number for number, word in enumerate(words)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    }
    for name, config in {"tokenizer.json": tokenizer, graph: None, **(configs or {})}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(config))
    onnx.save(model, folder / graph)
    return str(folder)


def paraphrases(size, seed=0, words=slice(None)):
    """Texts that share few words, but whose vectors show their topic."""
    chance = random.Random(seed)
    topics = chance.choices(TOPICS, k=size)
    return [(" ".join(chance.choices(SYNONYMS[topic][words], k=8)), topic) for topic in topics]


def watch_encoders(monkeypatch):
    """A list of the texts that any encoder is asked for from now on."""
    texts, vectors = [], Encoder.vectors
    monkeypatch.setattr(
        Encoder, "vectors", lambda self, some: texts.extend(some) or vectors(self, some)
    )
    return texts


def sums_of(model):
    """All that a model has learned from vectors."""
    return [
        (g.sizes, {label: g.sums[label].tolist() for label in g.sizes}, g.products.tolist())
        for g in model.gaussians
    ]
