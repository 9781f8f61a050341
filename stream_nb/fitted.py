"""The fitted weights, as a model holds them and as files and the journal store them."""

from typing import Annotated, Any

from pydantic import BaseModel, Field, field_validator

from stream_nb.labels import Label
from stream_nb.settings import Probability

_Weight = Annotated[float, Field(ge=-1e6, le=1e6)]
_FORMAT_1_GROUPS = ("word", "pair", "triple", "gram", "header", "lexicon")


class Weights(BaseModel):
    # By the group's name, a weight for each kind of evidence. A group that is missing takes its
    # defaults, and a kind that is missing counts for nothing.
    groups: dict[str, tuple[_Weight, ...]]
    classes: list[tuple[Label, _Weight, _Weight]] = []  # each one's bias and slope
    prior_examples: Annotated[float, Field(ge=0, le=1e6)] = 0  # softens the prior beside evidence
    confidence: Probability | None = None  # the mean over the sample
    encoder: dict[str, _Weight] = {}
    encoder_biases: list[tuple[Label, _Weight]] = []

    @field_validator("groups", mode="before")
    @classmethod
    def _from_format_1(cls, groups: Any) -> Any:
        is_list = isinstance(groups, list)
        return dict(zip(_FORMAT_1_GROUPS, groups, strict=True)) if is_list else groups
