"""The fitted weights, as a model holds them and as files and the journal store them."""

from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, field_validator, model_validator

from stream_nb.labels import Label
from stream_nb.precision import TrackRecord
from stream_nb.settings import Probability

_Weight = Annotated[float, Field(ge=-1e6, le=1e6)]
_Curvature = Annotated[float, Field(ge=-1e15, le=1e15)]
_Amount = Annotated[float, Field(ge=0, le=1e15)]
_FORMAT_1_GROUPS = ("word", "pair", "triple", "gram", "header", "lexicon")
_LEAST_EXAMPLES = 50


def least_familiar(familiarities: NDArray[Any]) -> float | None:
    """Return the first percentile of `familiarities`, or None if there are too few examples.

    An example's familiarity is the share of its words that its likeliest class has seen.
    """
    if len(familiarities) < _LEAST_EXAMPLES:
        return None
    return float(np.quantile(familiarities, 0.01, method="lower"))


class Weights(BaseModel):
    # Maps each group of features, such as "word", to a weight for each kind of evidence. A missing
    # group takes its default weights, and a missing kind has a weight of zero.
    groups: dict[str, tuple[_Weight, ...]]
    classes: list[tuple[Label, _Weight, _Weight]] = []  # (label, bias, weight of message length)
    prior_examples: Annotated[float, Field(ge=0, le=1e6)] = 0  # pseudo-count for class priors
    confidence: Probability | None = None  # mean confidence on the examples used for fitting
    # A message is unfamiliar if its likeliest class has seen less than this share of its words.
    # None means that there were too few examples to fit the share.
    familiar: Probability | None = 0
    left_out: TrackRecord | None = None  # the fit's leave-one-out results, by confidence
    encoder: dict[str, _Weight] = {}
    encoder_biases: list[tuple[Label, _Weight]] = []

    @field_validator("groups", mode="before")
    @classmethod
    def _from_format_1(cls, groups: Any) -> Any:
        is_list = isinstance(groups, list)
        return dict(zip(_FORMAT_1_GROUPS, groups, strict=True)) if is_list else groups


class Precedent(BaseModel):
    """A summary of past fits, which a saved file holds in place of the examples that they used.

    The curvature of the log-loss says how firmly those examples fixed each weight. Later fits are
    pulled towards the earlier weights in proportion to it (Laplace's approximation).
    """

    weights: Weights
    curvature: list[list[_Curvature]]  # among the weights of `weights.groups`, in their order
    # For each of `weights.classes`: the curvature for its bias, the curvature for its slope on
    # message length, and how many examples the class had when the weights were fitted.
    classes: list[tuple[_Amount, _Amount, _Amount]]
    sampled: _Amount  # how many sampled examples the past fits used, with older ones discounted
    recent: list[Label] = []  # the labels of the latest examples, to estimate class frequencies

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        size = sum(map(len, self.weights.groups.values()))
        shape = np.linalg.cholesky(self.curvature).shape  # raises unless positive definite
        if shape != (size, size) or len(self.classes) != len(self.weights.classes):
            raise ValueError("its curvature does not match its weights")
        return self
