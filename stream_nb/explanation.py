"""What a model shows people: an `Explanation` of one message, or a `Summary` of all it learned."""

from dataclasses import dataclass
from typing import NamedTuple

from stream_nb.labels import Label


class Feature(NamedTuple):
    name: str
    group: str
    counts: dict[Label, int]
    shares: dict[Label, float]  # its part of each class's score
    push: float  # how much this feature adds to the favoured class's lead over its rival class
    log_ratio: float  # λ: log P(feature | favoured) / P(feature | rival)
    field: str | None = None  # the text field where it first occurs, if the message has several


class Phrase(NamedTuple):
    """A word or phrase. `push` is how much it favours the predicted class over the rival class.

    That is the sum over all its features, including character n-grams.
    """

    text: str
    in_text: bool  # False if `text` describes other evidence, such as "the sender"
    push: float


class Span(NamedTuple):
    text: str
    push: float


@dataclass(frozen=True)
class Explanation:
    """For each class, `prior` plus the features' `shares` is its entry in `scores`."""

    label: Label | None  # the answer; None if the model gives none
    # `label`, or else the likeliest class. A feature with a positive `push` is evidence for it.
    favoured: Label | None
    rival: Label | None  # the likeliest other class
    probabilities: dict[Label, float]
    scores: dict[Label, float]
    prior: dict[Label, float]  # the log prior, and in a weighted model the fitted bias
    features: list[Feature]  # the features that the model knows, most influential first
    spans: list[Span]  # the whole text in pieces, each with its effect in favour of `favoured`
    fields: dict[str, list[Span]]  # `spans` grouped by text field, if the message has several
    phrases: list[Phrase]  # words and phrases, each with its features' total effect, largest first
    unfamiliar: bool = False  # the message is unlike the examples of its likeliest class

    @property
    def log_prior_ratio(self) -> float:
        if self.favoured is None or self.rival is None:
            return 0.0
        return self.prior[self.favoured] - self.prior[self.rival]


class Word(NamedTuple):
    name: str
    group: str
    log_ratio: float  # λ: log of P(word | class) / the highest P(word | another class)
    counts: dict[Label, int]


class Summary(NamedTuple):
    """What a model has learned: its classes, priors and strongest words."""

    examples: dict[Label, int]
    priors: dict[Label, float]
    log_prior_ratio: float | None  # of the first class to the second, when there are two
    features: dict[str, int]  # the number of distinct features in each group, such as "word"
    weights: dict[str, dict[str, float]]  # feature group -> kind of evidence, like "rare" -> weight
    strongest: dict[Label, list[Word]]
