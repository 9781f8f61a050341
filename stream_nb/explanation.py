"""Why a message got its scores: each feature's share, and how each word of the text pushed."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stream_nb.content import Content
from stream_nb.core import features as f
from stream_nb.core.featurizer import Extracted
from stream_nb.core.jit import Array, as_python
from stream_nb.core.model import Model
from stream_nb.core.scoring import LIKELIHOOD, STRONGEST, evidence_of_each, length_term
from stream_nb.core.steps import RAW, SCORE
from stream_nb.core.tokenizer import CODE_POINT, UNSPACED
from stream_nb.inspection import lexicon_name
from stream_nb.labels import Label


class Feature(NamedTuple):
    name: str
    group: str
    counts: dict[Label, int]
    shares: dict[Label, float]  # its part of each class's score
    push: float  # its share for the label, less that for the rival
    log_ratio: float  # λ: log P(feature | label) / P(feature | rival)


class Span(NamedTuple):
    text: str
    push: float


@dataclass(frozen=True)
class Explanation:
    """For each class, `prior` plus the features' `shares` is its entry in `scores`."""

    label: Label | None  # the answer; None if the model gives none
    favoured: Label | None  # `label`, or else the likeliest class: pushes are towards it
    rival: Label | None  # the likeliest other class
    probabilities: dict[Label, float]
    scores: dict[Label, float]
    prior: dict[Label, float]  # the log prior, and in a weighted model the fitted bias
    features: list[Feature]  # those the model knows, strongest push first
    spans: list[Span]  # the whole text in pieces, with the pushes of the features on each

    @property
    def log_prior_ratio(self) -> float:
        if self.favoured is None or self.rival is None:
            return 0.0
        return self.prior[self.favoured] - self.prior[self.rival]


def explain(model: Model, content: Content) -> Explanation:
    classes, message = model.classes, model.featurizer.extract(content)
    _, choice, probabilities = model.step(content, SCORE)
    if not classes:
        spans = _spans(message, np.zeros(0), message.features[:0])
        return Explanation(None, None, None, {}, {}, {}, [], spans)
    scores = model.step(content, SCORE | RAW)[2]
    ranked = np.argsort(-scores, kind="stable").tolist()
    favoured = choice if choice >= 0 else ranked[0]
    rival = next((c for c in ranked if c != favoured), favoured)

    counts = model.arrays.counts.lookup(message.features["key"])
    known = np.flatnonzero(counts.any(axis=1))
    if message.features["key"][known].tolist() == [f.NO_SENTIMENT]:
        known = known[:0]
    keys = message.features["key"][known]
    likelihoods, shares, prior = _shares(model, keys)
    pushes = shares[:, favoured] - shares[:, rival]

    def by_class(values: Array) -> dict[Label, float]:
        return dict(zip(classes, values.tolist(), strict=True))

    # Without binary counts a word may repeat, and then its shares add up.
    distinct, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    summed = np.zeros((len(distinct), len(classes)))
    np.add.at(summed, which, shares)
    features = [
        Feature(
            _name(message, *message.features[known[row]].item()),
            f.GROUP_NAMES[key >> int(f.GROUP_SHIFT)],
            dict(zip(classes, counts[known[row]].tolist(), strict=True)),
            by_class(share),
            float(share[favoured] - share[rival]),
            float(likelihoods[row, favoured] - likelihoods[row, rival]),
        )
        for key, row, share in zip(distinct.tolist(), firsts, summed, strict=True)
    ]
    return Explanation(
        label=classes[choice] if choice >= 0 else None,
        favoured=classes[favoured],
        rival=classes[rival] if rival != favoured else None,
        probabilities=by_class(probabilities),
        scores=by_class(scores),
        prior=by_class(prior),
        features=sorted(features, key=lambda feature: -abs(feature.push)),
        spans=_spans(message, pushes, message.features[known]),
    )


def _shares(model: Model, keys: Array) -> tuple[Array, Array, Array]:
    """Each known feature's log-likelihood and share of the score, and the rest of the score."""
    scoring, groups = model.arrays.scoring, (keys >> f.GROUP_SHIFT).astype(np.int64)
    evidence = evidence_of_each(model.arrays.counts, scoring, keys)
    weighted = evidence * scoring.weights[groups].T[:, :, None]
    known = np.bincount(groups, minlength=f.GROUPS)
    shares = weighted[:STRONGEST].sum(axis=0)
    if model.settings.weighted:
        shares /= np.sqrt(known[groups])[:, None]
    for group in np.flatnonzero(known):
        rows = np.flatnonzero(groups == group)
        strongest, columns = (
            rows[evidence[STRONGEST, rows].argmax(axis=0)],
            np.arange(shares.shape[1]),
        )
        shares[strongest, columns] += weighted[STRONGEST, strongest, columns]
    prior = scoring.classes["log_prior"].copy()
    if len(keys):
        length = as_python(length_term)(known)
        prior += scoring.classes["bias"] + scoring.classes["slope"] * length
    return evidence[LIKELIHOOD], shares, prior


def _name(message: Extracted, key: int, index: int, place: int) -> str:
    tokens, group = message.work.tokens, key >> int(f.GROUP_SHIFT)

    def spelling(index: int) -> str:
        start, end = tokens[["start", "end"]][index].item()
        return "".join(map(chr, message.work.chars[start:end] & CODE_POINT))

    def word(index: int, edge: str = "") -> str:
        return spelling(tokens["spelling"][index]) if 0 <= index < message.words else edge

    def marked(index: int, edge: str = "") -> str:
        return "NOT_" * int(index >= 0 and tokens["negated"][index]) + word(index, edge)

    if group == f.WORDS:
        return marked(index)
    if group == f.PAIRS:
        return f"{marked(index - 1, '<start>')} {word(index, '<end>')}"
    if group == f.TRIPLES:
        return " ".join(map(word, range(index - 2, index + 1)))
    if group == f.HEADERS:
        return spelling(index)
    if group == f.LEXICON:
        return lexicon_name(key)
    if tokens["kind"][index] == UNSPACED:
        return "".join(map(spelling, range(index - 2, index + 1)))
    edged = f"‹{spelling(index)}›"
    return edged[place : place + f.GRAM_LENGTH]


def _spans(message: Extracted, pushes: Array, features: Array) -> list[Span]:
    """Spread each feature's push evenly over the words that it covers."""
    groups, last = features["key"] >> f.GROUP_SHIFT, features["token"]
    widths = 1 + (groups == f.PAIRS) + 2 * (groups == f.TRIPLES)
    in_text = (last >= 0) & (groups != f.HEADERS)
    on_word = np.zeros(message.words)
    for back in range(3):
        covers = in_text & (back < widths)
        np.add.at(
            on_word, (last[covers] - back).clip(0, message.words - 1), (pushes / widths)[covers]
        )

    text = re.split(rb"[\xfd\xfe]", message.data)[0]
    words, offsets = message.work.tokens[: message.words], message.work.offsets
    pieces, at = [], 0
    for start, end, push in zip(
        offsets[words["start"]], offsets[words["end"]], on_word, strict=True
    ):
        pieces += [(text[at:start], 0.0), (text[start:end], float(push))]
        at = end
    pieces.append((text[at:], 0.0))
    return [Span(piece.decode(), push) for piece, push in pieces if piece]
