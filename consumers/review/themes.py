"""Themes: groups of recent messages that no class seems to cover.

A new kind of message makes the model unsure, and brings words of its own. Rare words alone prove
little, as any hard message has some. So the unsure messages are compared with the "hard examples":
labelled texts that leave the model equally unsure, when each is scored as if it were not learned.
A binomial test finds the terms (words and pairs of words) that are too common in the messages.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, islice, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import bdtrc

from consumers import journal
from consumers.brokers.base import Broker
from consumers.brokers.ranges import newest, read_between
from consumers.journal.follower import current_state
from consumers.journal.ledger import LEARNED
from consumers.records import read_messages
from consumers.review.queue import POOL_SIZE, plain_words, text_hash
from consumers.settings import Settings
from stream_nb.content import Content, text_of
from stream_nb.core import Model
from stream_nb.settings import ModelSettings

MAX_EXAMPLES = 20_000
MAX_CHARS = 2000  # how much of each text is read
# A message is "unsure" if its confidence is at most this quantile of the examples' confidences.
_UNSURE_SHARE = 0.2
_SURE = 0.99  # a message above this confidence is never unsure
# This pseudo-count is added to the number of labelled examples that the model is unsure of. It
# steadies the ratio of unsure unlabelled messages to those examples.
_PRIOR_EXAMPLES = 20
# A term is surprising if its p-value times the number of terms (Bonferroni's correction) is below
# this. The correction is very cautious with small counts, so false alarms are much rarer than 30%.
_SIGNIFICANCE = 0.3
_FEWEST = 5  # the fewest messages in a theme
_MAX_TERMS = 50  # the search for themes stops after this many terms (words or pairs of words)
_OVERLAP = 1 / 3  # a term joins an earlier theme if this share of the term's messages are in it
_WORDS_SHOWN = 5
# A word is shown only if this share of the theme's messages have it, and its p-value is below this.
_SHARE_SHOWN, _CHANCE_SHOWN = 1 / 4, 0.1

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\s\u3040-\u9fff]+")

Mask = NDArray[np.bool_]


@dataclass
class Theme:
    """Messages that share words, and that the model is unsure of."""

    words: list[str]  # words and pairs of words, the most telling first
    count: int
    ids: list[str]


def recent_themes(broker: Broker, settings: Settings) -> list[Theme]:
    """Find the themes among a pipeline's newest messages."""
    topics = settings.topics
    if not journal.identity(broker, topics.journal):
        return []
    reading = settings.input.for_model(current_state(broker, topics).model.settings)
    starts, ends = broker.starts(topics.messages), broker.ends(topics.messages, stable=True)
    messages: list[tuple[str, str]] = []
    for records in read_between(broker, newest(starts, ends, POOL_SIZE), ends):
        found = read_messages(records, reading)
        messages += zip(found.ids, map(_opening, found.contents), strict=True)
    with journal.current_ledger(broker, topics.journal) as ledger:
        step = ledger.count(LEARNED) // (MAX_EXAMPLES + 1) + 1
        sample = (kept.example for kept in islice(ledger.all(LEARNED), 0, None, step))
        examples = [(_opening(example.text or ""), example.label or "") for example in sample]
        return find_themes(examples, [pair for pair in messages if not ledger.is_erased(pair[0])])


def find_themes(
    examples: Iterable[tuple[Content, str]], messages: Iterable[tuple[str, Content]]
) -> list[Theme]:
    """Return the themes, strongest first, given (text, label) examples and (id, text) messages.

    Copies of a text count once, and not at all if the text is among the examples. The texts are
    scored by a throwaway model, so that a server's own model stays free to answer requests.
    """
    model = Model(ModelSettings.of())
    labelled = _distinct(model, examples)
    recent = _distinct(model, ((content, id) for id, content in messages))
    unlabelled = [message for key, message in recent.items() if key not in labelled]
    if not labelled or not unlabelled:
        return []
    known, labels = zip(*labelled.values(), strict=True)
    texts, ids = zip(*unlabelled, strict=True)
    model.learn(known, labels)
    if len(model.classes) < 2:
        return []
    usual = model.leave_one_out(known, labels).probabilities.max(axis=1)
    cut = min(np.quantile(usual, _UNSURE_SHARE), _SURE)
    is_unsure = model.score(texts).probabilities.max(axis=1) <= cut
    unsure, hard = list(compress(texts, is_unsure)), list(compress(known, usual <= cut))
    prior = _PRIOR_EXAMPLES * len(texts) / len(known)
    terms = _Terms(unsure, hard, (len(unsure) + prior) / (len(hard) + _PRIOR_EXAMPLES))
    unsure_ids = list(compress(ids, is_unsure))
    return [
        Theme(terms.describe(group), int(group.sum()), list(compress(unsure_ids, group)))
        for group in terms.groups()
    ]


def _opening(content: Content) -> str:
    return text_of(content)[:MAX_CHARS]


def _distinct(model: Model, pairs: Iterable[tuple[Content, str]]) -> dict[int, tuple[str, str]]:
    """Strip quotes and signatures from each pair's text, and keep one pair per `text_hash`."""
    texts = ((model.new_text(_opening(content)), other) for content, other in pairs)
    return {text_hash(text): (text, other) for text, other in texts}


class _Terms:
    """Words and word pairs in messages that the model is unsure of, and how unexpected each is."""

    def __init__(self, messages: Sequence[str], examples: Sequence[str], ratio: float) -> None:
        """A term is expected to occur `ratio` times as often in the messages as in the examples."""
        columns: dict[str, int] = {}
        cells, starts = [], [0]
        for text in [*messages, *examples]:
            words = _WORD.findall(plain_words(text))
            terms = dict.fromkeys([*words, *map(" ".join, pairwise(words))])
            cells += [columns.setdefault(term, len(columns)) for term in terms]
            starts.append(len(cells))
        table = csr_array(
            (np.ones(len(cells), int), cells, starts), (len(starts) - 1, len(columns))
        )
        is_common = table.sum(axis=0) >= _FEWEST
        table = table[:, np.flatnonzero(is_common)]
        self._names, self._share = list(compress(columns, is_common)), ratio / (1 + ratio)
        self._table = table[: len(messages)].tocsc()  # [message, term]
        self._in_examples = table[len(messages) :].sum(axis=0)

    def groups(self) -> list[Mask]:
        """Group the messages that share the most over-represented term, then repeat on the rest."""
        groups: list[Mask] = []
        free = np.ones(self._table.shape[0], bool)
        for _ in range(_MAX_TERMS if self._names else 0):
            counts = free @ self._table
            chances = np.where(counts >= _FEWEST, self._chances(counts), 1)
            if chances.min() > _SIGNIFICANCE / len(self._names):
                break
            has_term = self._table[:, [chances.argmin()]].toarray()[:, 0] > 0
            alike = (g for g in groups if (g & has_term).sum() >= _OVERLAP * has_term.sum())
            if (group := next(alike, None)) is None:
                groups.append(has_term & free)
            else:
                group |= has_term & free
            free &= ~has_term
        return groups

    def describe(self, group: Mask) -> list[str]:
        """Return the terms that most set a group apart, with no word shown twice."""
        counts = group @ self._table
        chances = self._chances(counts)
        is_telling = (counts >= _SHARE_SHOWN * group.sum()) & (chances < _CHANCE_SHOWN)
        shown: list[str] = []
        for column in np.argsort(chances, kind="stable"):
            is_new = set(self._names[column].split()).isdisjoint(" ".join(shown).split())
            if not shown or (is_new and is_telling[column]):
                shown.append(self._names[column])
        return shown[:_WORDS_SHOWN]

    def _chances(self, counts: NDArray[Any]) -> NDArray[Any]:
        """Return each term's p-value: the chance that at least `counts` unsure messages have it."""
        return np.asarray(bdtrc(counts - 1, counts + self._in_examples, self._share))
