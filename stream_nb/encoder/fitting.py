"""Weighing the encoder's evidence against the Naive Bayes counts, and choosing when to encode.

As with the counts' own weights, a sample of the examples is scored leave-one-out, and the weights
minimise those scores' log-loss, with a weak penalty for straying from their defaults.

The weights are for three kinds of evidence: the counts, a `Gaussian` of the vector's components
("values"), and another of their absolute values ("magnitudes").
"""

from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.content import Content, content_of, parts_of, text_of
from stream_nb.core.regression import Problem, Pull, minimise
from stream_nb.encoder.gaussian import Table
from stream_nb.labels import Label

DEFAULT_WEIGHTS = {"counts": 0.6, "values": 0.05, "magnitudes": 0.01}
MIN_EXAMPLES = 20  # with fewer examples, the default weights are used
SAMPLE_SIZE = 2000

_SAMPLE_CHARS = 4_000_000  # limits the sample's total text, so it holds fewer messages if long
_PULL, _BIAS_PULL = 10.0, 3.0  # the penalty's strength, for the weights and the classes' biases
# The slow encoder is skipped where Naive Bayes alone is surest. This much accuracy may be lost.
_ACCURACY_GIVEN_UP = 0.0015


class EncodedExample(NamedTuple):
    content: Content
    label: Label
    vector: str

    def hash(self) -> int:
        whole = ascii([parts_of(self.content), self.label]).encode()
        return int.from_bytes(blake2b(whole, digest_size=7).digest())


class EncodedSample:
    """A sample for fitting: the examples with the smallest hashes, whatever order they came in."""

    NO_LIMIT = 2**56

    def __init__(self) -> None:
        self.members: dict[int, tuple[EncodedExample, int]] = {}  # hash: (example, times learned)
        self.limit = self.NO_LIMIT  # only examples with a smaller hash may join the sample
        # If a model file was saved without its sample, the file's weights are not refitted until
        # the new sample has this many examples.
        self.awaited = 0

    def add(self, example: EncodedExample, copies: int) -> None:
        """Add copies of an example, or remove them if `copies` is negative."""
        if (hashed := example.hash()) >= self.limit and hashed not in self.members:
            return
        copies += self.members.pop(hashed, (example, 0))[1]
        if copies > 0:
            stored = content_of(*parts_of(example.content))  # truncates a very long text
            self.members[hashed] = example._replace(content=stored), copies
        elif len(self.members) < SAMPLE_SIZE // 2:  # too few are left: admit any hash again
            self.limit = self.NO_LIMIT
        if len(self.members) > SAMPLE_SIZE * 1.25:
            self.chosen()

    def emptied(self) -> EncodedSample:
        """Return an empty sample, to save in a model file that must hold no texts."""
        sample = EncodedSample()
        if len(self.members) >= MIN_EXAMPLES:
            sample.awaited = min(len(self.members), SAMPLE_SIZE // 2)
        sample.awaited = max(sample.awaited, self.awaited)
        return sample

    def is_awaited(self) -> bool:
        """Tell whether a refit must wait for more examples, and keep the model file's weights."""
        if len(self.members) >= self.awaited:
            self.awaited = 0
        return self.awaited > 0

    def merge(self, other: EncodedSample) -> None:
        self.awaited = max(self.awaited, other.awaited)
        for example, copies in list(other.members.values()):
            self.add(example, copies)
        self.limit = min(self.limit, other.limit)

    def chosen(self) -> list[EncodedExample]:
        """Drop the members beyond the size limits, and return the rest in order of hash."""
        hashes = sorted(self.members)
        chars = np.cumsum([len(text_of(self.members[key][0].content)) for key in hashes])
        fit = min(SAMPLE_SIZE, int(np.searchsorted(chars, _SAMPLE_CHARS)))
        if fit < len(hashes):
            self.limit = hashes[fit]
        self.members = {key: self.members[key] for key in hashes[:fit]}
        return [example for example, _ in self.members.values()]


def fit(evidence: Table, log_priors: Table, columns: NDArray[Any]) -> tuple[Table, Table]:
    """Fit a weight per kind of evidence and a bias per class, given [example, class, kind]."""
    examples, classes, kinds = evidence.shape
    candidates = (columns + np.arange(classes)[:, None]) % classes  # the true class first
    table = evidence[np.arange(examples), candidates]
    no_slopes = np.zeros(examples)
    problem = Problem(table - table[0], candidates, log_priors[candidates], no_slopes, classes)
    defaults = np.append(list(DEFAULT_WEIGHTS.values()), np.zeros(2 * classes))
    pull = Pull(_PULL * np.eye(kinds), np.full(2 * classes, _BIAS_PULL))
    floors = np.repeat([0, -np.inf], [kinds, 2 * classes])
    return problem.split(minimise(problem, defaults, pull, floors))[:2]


def confidence_to_ask_below(of_counts: Table, of_both: Table) -> float:
    """Find the confidence above which the Naive Bayes answer is good enough to skip the encoder.

    `of_counts` and `of_both` are a sample's probabilities without and with the encoder. The loss of
    accuracy is estimated from `of_both`, as the sample has too few mistakes to measure it.
    """
    answers, confidence = of_counts.argmax(axis=1), of_counts.max(axis=1)
    gains = of_both.max(axis=1) - of_both[np.arange(len(answers)), answers]
    surest_first = np.argsort(-confidence, kind="stable")
    skipped = int((gains[surest_first].cumsum() <= _ACCURACY_GIVEN_UP * len(gains)).sum())
    return float(np.append(1.0, confidence[surest_first])[max(skipped - MIN_EXAMPLES, 0)])
