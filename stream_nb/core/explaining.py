"""Explain a model to people: why a message got its scores, and which words matter most.

This module only divides up existing scores. A feature's *share* is what it added to a class's
score: its evidence (from `weigh_each`) times the weights that scoring used. Its *push* is its share
for the favoured class (the answer, or else the likeliest) minus that for the best other class.
"""

from typing import NamedTuple

import numpy as np

from stream_nb.content import FIELD_BREAK
from stream_nb.core import features as f
from stream_nb.core.characters import BREAK, CODE_POINT, UNSPACED
from stream_nb.core.featurizer import Extracted
from stream_nb.core.jit import Array, native, pack
from stream_nb.core.names import spelled
from stream_nb.core.phrases import phrases
from stream_nb.core.scoring import EVIDENCE, KINDS, LIKELIHOOD, STRONGEST, Scores
from stream_nb.core.steps import Arrays, weigh_each
from stream_nb.core.weights import weighed_groups
from stream_nb.explanation import Explanation, Feature, Span, Summary, Word
from stream_nb.labels import Label

_CELLS_AT_ONCE = 1 << 18


class Answer(NamedTuple):
    """What the model said of a message."""

    label: Label | None
    probabilities: dict[Label, float]
    scores: dict[Label, float]
    # The parts of each class's score that do not come from features, by source, such as "encoder".
    other_shares: dict[str, dict[Label, float]]


def explain(
    arrays: Arrays, message: Extracted, text_fields: tuple[str, ...], answer: Answer
) -> Explanation:
    """Divide a message's scores among its features. `arrays.scores` must hold those scores."""
    classes = list(answer.scores)
    field_of_token = np.append(0, np.cumsum(message.tokens["kind"][: message.words] == BREAK))
    names = _field_names(text_fields, field_of_token[-1] + 1)
    if not classes:
        spans = _spans(message, np.zeros(0), message.features[:0])
        return Explanation(None, None, None, {}, {}, {}, [], spans, _by_field(spans, names), [])
    ranked = np.argsort(-np.array([*answer.scores.values()]), kind="stable").tolist()
    favoured = ranked[0] if answer.label is None else classes.index(answer.label)
    rival = next((c for c in ranked if c != favoured), favoured)

    counts = arrays.counts.lookup(message.features["key"], arrays.scoring.places)
    is_known = counts.sum(axis=1) > 0
    if message.features["key"][is_known].tolist() == [f.NO_SENTIMENT]:
        is_known &= arrays.scores.known[f.QUOTE] > 0
    is_known &= f.groups_of(message.features["key"]) != f.QUOTED_WORDS
    known, counts = message.features[is_known], counts[is_known]
    likelihoods, shares = _shares(arrays, known["key"])

    def by_class(values: Array) -> dict[Label, float]:
        return dict(zip(classes, values.tolist(), strict=True))

    # With the `binary` setting off, a feature may occur many times. Add up its shares.
    distinct, firsts, which = np.unique(known["key"], return_index=True, return_inverse=True)
    summed = np.zeros((len(distinct), len(classes)))
    np.add.at(summed, which, shares)
    features = []
    for row, group, share in zip(firsts, f.groups_of(distinct), summed, strict=True):
        key, token, place, *_ = known[row].item()
        features.append(
            Feature(
                _name(message, group, key, token, place),
                f.GROUP_NAMES[group],
                dict(zip(classes, counts[row].tolist(), strict=True)),
                by_class(share),
                float(share[favoured] - share[rival]),
                float(likelihoods[row, favoured] - likelihoods[row, rival]),
                names[field_of_token[token]]
                if names and token >= 0 and group not in f.HEADER_GROUPS
                else None,
            )
        )
    others = answer.other_shares
    if rows := [group for group in (f.QUOTED_WORDS, f.QUOTE) if arrays.scores.known[group]]:
        weighed = arrays.scores.evidence[rows, :KINDS] * arrays.scores.factors[rows, :, None]
        others = others | {"quote": by_class(weighed.sum((0, 1))[arrays.scoring.classes["column"]])}
    if arrays.scores.by_starter.any():
        others = others | {"starter": by_class(arrays.scores.by_starter)}
    other_pushes = {name: o[classes[favoured]] - o[classes[rival]] for name, o in others.items()}
    for name, push in other_pushes.items():
        features.append(Feature(name, name, dict.fromkeys(classes, 0), others[name], push, 0.0))
    pushes = shares[:, favoured] - shares[:, rival]
    spans = _spans(message, pushes, known)
    return Explanation(
        label=answer.label,
        favoured=classes[favoured],
        rival=classes[rival] if rival != favoured else None,
        probabilities=answer.probabilities,
        scores=answer.scores,
        prior=by_class(arrays.scores.bases),
        features=sorted(features, key=lambda feature: -abs(feature.push)),
        spans=spans,
        fields=_by_field(spans, names),
        phrases=phrases(message, known, pushes, other_pushes),
    )


def summarise(arrays: Arrays, examples: dict[Label, int], top: int) -> Summary:
    classes, scoring = list(examples), arrays.scoring
    log_priors = scoring.classes["log_prior"]
    priors = np.exp(log_priors) / np.exp(log_priors).sum()
    groups = weighed_groups(arrays.counts)
    return Summary(
        examples=examples,
        priors=dict(zip(classes, priors.tolist(), strict=True)),
        log_prior_ratio=float(log_priors[0] - log_priors[1]) if len(classes) == 2 else None,
        features={f.GROUP_NAMES[g]: int(arrays.counts.vocabulary[g]) for g in groups},
        weights={
            f.GROUP_NAMES[g]: dict(zip(EVIDENCE, scoring.weights[g].tolist(), strict=True))
            for g in groups
        },
        strongest=_strongest_words(arrays, classes, top),
    )


def _evidence(arrays: Arrays, keys: Array) -> Array:
    """Return [feature, measure, class]: the measures in `scoring.EVIDENCE` for a lone feature."""
    evidence = np.zeros((len(keys), KINDS, len(arrays.scoring.classes)))
    own = arrays._replace(scores=Scores.new(arrays.scoring))
    weigh_each.call(pack(own), native(keys, np.uint64), evidence)
    return evidence


def _shares(arrays: Arrays, keys: Array) -> tuple[Array, Array]:
    """Return each feature's log-likelihoods and its shares of the scores, as [feature, class]."""
    scores, groups = arrays.scores, f.groups_of(keys)
    weighed = groups != f.TEXTS
    evidence = np.zeros((len(keys), KINDS, len(scores.bases)))
    evidence[weighed] = _evidence(arrays, keys[weighed])
    for group in np.unique(groups):  # STRONGEST is a maximum: credit only the top feature
        rows = np.flatnonzero(groups == group)
        evidence[rows, STRONGEST] *= rows[:, None] == rows[evidence[rows, STRONGEST].argmax(axis=0)]
    shares = (evidence * scores.factors[groups, :, None]).sum(axis=1)
    unrecalled = scores.bases + scores.weighed[arrays.scoring.classes["column"]]
    unrecalled += scores.by_starter
    shares[~weighed] = scores.log_scores - unrecalled
    return evidence[:, LIKELIHOOD], shares


def _strongest_words(arrays: Arrays, classes: list[Label], top: int) -> dict[Label, list[Word]]:
    strongest: dict[Label, list[Word]] = {label: [] for label in classes}
    if len(classes) < 2:
        return strongest
    counts, places = arrays.counts, arrays.scoring.places
    keys, text = arrays.names.current(counts)
    rated = np.arange(2 * f.TOTAL, dtype=np.uint64) | f.LEXICON_KEY
    rated = rated[counts.lookup(rated, places).any(axis=1)]
    names = spelled(text) + [_lexicon_name(key) for key in rated.tolist()]
    keys = np.concatenate([keys, rated])

    ratios, likeliest = np.zeros(len(keys)), np.zeros(len(keys), np.int64)
    for part in np.array_split(
        np.arange(len(keys)), len(keys) * len(classes) // _CELLS_AT_ONCE + 1
    ):
        likelihoods = _evidence(arrays, keys[part])[:, LIKELIHOOD]
        ratios[part] = np.diff(np.partition(likelihoods, -2, axis=1)[:, -2:], axis=1)[:, 0]
        likeliest[part] = likelihoods.argmax(axis=1)
    order = np.lexsort((keys, -ratios))
    order = order[ratios[order] > 0]
    ordered_classes = likeliest[order]
    for place, label in enumerate(classes):
        rows = order[ordered_classes == place][:top]
        seen, groups = counts.lookup(keys[rows], places).tolist(), f.groups_of(keys[rows])
        strongest[label] = [
            Word(
                names[row],
                f.GROUP_NAMES[group],
                float(ratios[row]),
                dict(zip(classes, own, strict=True)),
            )
            for row, group, own in zip(rows, groups, seen, strict=True)
        ]
    return strongest


def _field_names(known: tuple[str, ...], count: int) -> list[str]:
    """Name a message's fields. A message of one field gets no names."""
    return [*known, *(f"field {n + 1}" for n in range(len(known), count))][: count * (count > 1)]


def _by_field(spans: list[Span], names: list[str]) -> dict[str, list[Span]]:
    parts: list[list[Span]] = [[]]
    for span in spans:
        if span.text.startswith(FIELD_BREAK):
            parts.append([])
        else:
            parts[-1].append(span)
    return dict(zip(names, parts, strict=False))


def _lexicon_name(key: int) -> str:
    sign, size = "positive" if key & f.POSITIVE else "negative", key % f.POSITIVE
    if key == f.NO_SENTIMENT:
        return "<no rated word>"
    if key & f.TOTAL:
        return f"<ratings sum to {sign}, level {size}>"
    sort = "negated " * bool(key & f.NEGATED) + "strong " * bool(key & f.STRONG) + sign
    return f"<{sort} word {size}>" if size else f"<{sort} word>"


def _name(message: Extracted, group: int, key: int, index: int, place: int) -> str:
    tokens = message.tokens

    def spelling(index: int) -> str:
        start, end = tokens[["start", "end"]][index].item()
        return "".join(map(chr, message.chars[start:end] & CODE_POINT))

    def word(index: int, edge: str = "") -> str:
        is_word = 0 <= index < message.words and tokens["kind"][index] != BREAK
        return spelling(tokens["spelling"][index]) if is_word else edge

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
    if group == f.HEADER_PAIRS:
        return f"{spelling(index - 1)} {spelling(index)}"
    if group == f.HEADER_GRAMS:
        return f"‹{spelling(index).partition(':')[2]}›"[place : place + f.GRAM_LENGTH]
    if group == f.LEXICON:
        return _lexicon_name(key)
    if group == f.TEXTS:
        return "<this very text>"
    if group != f.GRAMS:
        return f"<{f.GROUP_NAMES[group]}>"
    if tokens["kind"][index] == UNSPACED:
        return "".join(map(spelling, range(index - 2, index + 1)))
    edged = f"‹{spelling(index)}›"
    return edged[place : place + f.GRAM_LENGTH]


def _spans(message: Extracted, pushes: Array, features: Array) -> list[Span]:
    """Split the text into spans, dividing each feature's effect evenly among its words."""
    words, offsets = message.tokens[: message.words], message.offsets
    groups = f.groups_of(features["key"])
    widths = 1 + (groups == f.PAIRS) + 2 * (groups == f.TRIPLES)
    in_text = (features["token"] >= 0) & ~np.isin(groups, f.HEADER_GROUPS)
    # A word pair such as "<start> hello", at the edge of a field, covers only one word.
    is_word = np.append(words["kind"] != BREAK, False)
    covered = features["token"][in_text, None] - np.arange(3)
    covers = (np.arange(3) < widths[in_text, None]) & is_word[covered.clip(-1)]
    on_word = np.zeros(len(words))
    each = pushes[in_text] / covers.sum(axis=1)
    np.add.at(on_word, covered[covers], each.repeat(covers.sum(axis=1)))

    text, pieces, at = message.text, [], 0
    starts, ends = offsets[words["start"]], offsets[words["end"]]
    for start, end, push in zip(starts, ends, on_word.tolist(), strict=True):
        pieces += [(text[at:start], 0.0), (text[start:end], push)]
        at = end
    pieces.append((text[at:], 0.0))
    return [Span(piece.decode(), push) for piece, push in pieces if piece]
