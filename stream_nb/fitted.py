"""The fitted weights, as a model holds them and as files and the journal store them."""

from typing import Annotated

from pydantic import BaseModel, Field

from stream_nb.labels import Label
from stream_nb.settings import Probability

_Weight = Annotated[float, Field(ge=-1e6, le=1e6)]


class Weights(BaseModel):
    # For words, pairs, triples, grams, headers and lexicon: of each kind of evidence.
    groups: Annotated[
        list[tuple[_Weight, _Weight, _Weight, _Weight]], Field(min_length=6, max_length=6)
    ]
    classes: list[tuple[Label, _Weight, _Weight]] = []  # each one's bias and slope
    confidence: Probability | None = None  # the mean over the sample
