"""Compiling everything at once, so that no later command or running consumer stops to do it."""

from stream_nb.core.model import Model
from stream_nb.core.scoring import evidence_of_each
from stream_nb.core.steps import LEARN, SCORE
from stream_nb.settings import ModelSettings


def compile_everything() -> None:
    """Take a tiny model through every `entry`."""
    model = Model(ModelSettings.of(stemming=True, max_features=10))
    model.run(["one example", "and another"], LEARN, ["a", "b"])
    model.step("a third", SCORE)
    keys = model.featurizer.extract("one").features["key"]
    model.arrays.counts.lookup(keys)
    model.arrays.names.tidied(model.arrays.counts)
    evidence_of_each(model.arrays.counts, model.arrays.scoring, keys)
