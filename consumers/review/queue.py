"""Choosing messages worth labelling, and labels that are likely to be wrong, with no I/O."""

import re
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np

from consumers.review.error_reduction import ErrorReduction
from stream_nb.content import Content, text_of
from stream_nb.core import Model
from stream_nb.labels import Label

POOL_SIZE = 20_000
_POOL_CHARS = 50_000_000
_CANDIDATES = 500  # messages drawn and scored at a time; drawing 2,000 gave no better picks
_CANDIDATES_TO_ENCODE = 50  # fewer are drawn if a sentence encoder must spend milliseconds on each
_CANDIDATES_EACH = 20  # candidates for each pick, when many picks are asked for
# This share of the candidates, those that the model is least sure of, is ranked again by how much
# a label would improve the model's other answers.
_SHORTLISTED = 1 / 8
# Limits on the sample that `ErrorReduction` studies: messages, characters, and messages × classes.
_SAMPLE, _SAMPLE_CHARS, _SAMPLE_ANSWERS = 3000, 1_000_000, 300_000
_RESAMPLE_EVERY = 30  # picks between one sample and the next
_RANDOM_EVERY = 5
_HOLD_S = 600
# A message that shares over 60% of its words with one of the last 20 picks is ranked last.
_ALIKE, _RECENT = 0.6, 20

_VARYING = re.compile(r"https?://\S+|www\.\S+|@\w+|^rt\b|\d+")
_SENDER_OR_FACT = re.compile(r"(?<!\S)(?:from:address|[^\s:=]+)=\S+")
_SEPARATORS = re.compile(r"[\s!-/:-@\[-`{-~。，！？、…’]+")


class Candidate(NamedTuple):
    """A recent message that could be shown to a reviewer."""

    id: str
    source: str
    content: Content
    text_hash: int
    envelope: Sequence[tuple[str, str]] = ()  # a mail's headers, for people to read


# A filter that keeps the unlabelled messages.
Unlabelled = Callable[[list[Candidate]], list[Candidate]]


class Pick(NamedTuple):
    message: Candidate
    why: Literal["unsure", "random"]


def text_hash(content: Content) -> int:
    """Hash a message's words, sender and facts. Case, punctuation, numbers and links are ignored.

    >>> text_hash("Where is order 17? http://a.example") == text_hash("where is order 4021")
    True
    """
    words = plain_words(text := text_of(content)) or text
    if not isinstance(content, str):
        words = "\n".join([words, *sorted(_SENDER_OR_FACT.findall(content.headers))])
    return int.from_bytes(blake2b(words.encode(errors="replace"), digest_size=7).digest())


def plain_words(text: str) -> str:
    return _SEPARATORS.sub(" ", _VARYING.sub(" ", text.casefold())).strip()


class ReviewQueue:
    """Holds the newest messages, without near-duplicates, and picks some for people to label.

    Four picks in five are messages that the model is unsure of: of those, the ones whose labels
    should teach it most. The fifth is drawn at random, to measure the model's accuracy fairly.

    A pick is held for ten minutes, so that two people are not given the same message.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._chance = np.random.default_rng(seed)
        self._pool: OrderedDict[int, Candidate] = OrderedDict()  # by text hash, oldest first
        # Each pick's text hash, and the time until which it is not offered to anyone else.
        self._held: dict[int, float] = {}
        self._chars = self._picked = self._resample_at = 0
        self._reduction: ErrorReduction | None = None

    def __len__(self) -> int:
        return len(self._pool)

    def __iter__(self) -> Iterator[Candidate]:
        return iter(self._pool.values())

    def add(self, messages: Iterable[tuple[Any, ...]]) -> None:
        """Add messages, given oldest first as (id, source, content) and optionally mail headers."""
        for id, source, content, *envelope in messages:
            message = Candidate(id, source, content, text_hash(content), *envelope)
            self._remove(message.text_hash)
            self._pool[message.text_hash] = message
            self._chars += len(text_of(content))
            while len(self._pool) > POOL_SIZE or self._chars > _POOL_CHARS:
                self._remove(next(iter(self._pool)))

    def discard(self, is_unwanted: Callable[[str], bool]) -> None:
        """Drop the messages whose ids are unwanted."""
        for message in [message for message in self._pool.values() if is_unwanted(message.id)]:
            self._remove(message.text_hash)

    def take(
        self, model: Model, limit: int, unlabelled: Unlabelled, again: bool = False
    ) -> list[Pick]:
        """Pick up to `limit` unlabelled messages for a person to label.

        Recently picked messages are skipped, unless `again` is set and there are too few others.
        """
        now = time.monotonic()
        self._held = {key: until for key, until in self._held.items() if until > now}
        picks = self._choose(model, limit, unlabelled, self._held)
        if again and len(picks) < limit:
            chosen = {pick.message.text_hash for pick in picks}
            picks += self._choose(model, limit - len(picks), unlabelled, chosen)
        self.hold(pick.message.text_hash for pick in picks)
        return picks

    def hold(self, text_hashes: Iterable[int]) -> None:
        """Keep messages from being picked for the next ten minutes."""
        self._held |= dict.fromkeys(text_hashes, time.monotonic() + _HOLD_S)

    def has_held(self, unlabelled: Unlabelled) -> bool:
        """Tell whether any message that is reserved for a reviewer is still unlabelled."""
        return any(_sifted((self._pool[k] for k in self._held if k in self._pool), unlabelled))

    def _choose(
        self, model: Model, limit: int, unlabelled: Unlabelled, taken: Container[int]
    ) -> list[Pick]:
        free = _sifted((m for m in self._shuffled() if m.text_hash not in taken), unlabelled)
        least = _CANDIDATES_TO_ENCODE if model.settings.encoder else _CANDIDATES
        drawn = list(islice(free, max(least, _CANDIDATES_EACH * limit)))
        turns = range(self._picked + 1, self._picked + 1 + min(limit, len(drawn)))
        self._picked += len(turns)
        randoms = sum(turn % _RANDOM_EVERY == 0 for turn in turns)
        held = islice(reversed(self._held), _RECENT)
        recent = [self._pool[key] for key in held if key in self._pool]
        unsure, at_random = _varied(self._best_first(model, drawn[randoms:]), recent), iter(drawn)
        return [
            Pick(message, "unsure")
            if turn % _RANDOM_EVERY and (message := next(unsure, None))
            else Pick(next(at_random), "random")
            for turn in turns
        ]

    def _best_first(self, model: Model, messages: Sequence[Candidate]) -> list[Candidate]:
        """Rank messages by how useful their labels would be. Return [] with under two classes."""
        results = model.score([message.content for message in messages])
        if len(results.labels) < 2 or not messages:
            return []
        second, first = np.sort(results.probabilities)[:, -2:].T
        order = np.argsort(first - second, kind="stable")
        shortlist = order[: int(_SHORTLISTED * len(order))]
        if len(shortlist) > 1 and (reduction := self._recent_reduction(model, results.labels)):
            contents = [messages[at].content for at in shortlist]
            gains = reduction.gains(model, contents, results.probabilities[shortlist])
            order[: len(shortlist)] = shortlist[np.argsort(-gains, kind="stable")]
        return [messages[at] for at in order]

    def _recent_reduction(self, model: Model, classes: list[Label]) -> ErrorReduction | None:
        if model.settings.encoder:  # encoding a whole sample would take too long
            return None
        last = self._reduction
        if last is None or last.classes != classes or self._picked >= self._resample_at:
            fitting = _SAMPLE_CHARS * len(self._pool) // (self._chars + 1)
            size = min(_SAMPLE, fitting + 1, _SAMPLE_ANSWERS // (len(classes) + 1))
            sample = [message.content for message in islice(self._shuffled(), size)]
            results = model.score(sample)
            if results.labels != classes:  # a class has just been added or removed
                return None
            self._reduction = ErrorReduction(model, sample, results)
            self._resample_at = self._picked + _RESAMPLE_EVERY
        return self._reduction

    def _shuffled(self) -> Iterator[Candidate]:
        pool = list(self._pool.values())
        return map(pool.__getitem__, self._chance.permutation(len(pool)))

    def _remove(self, key: int) -> None:
        if message := self._pool.pop(key, None):
            self._chars -= len(text_of(message.content))


def _sifted(messages: Iterator[Candidate], unlabelled: Unlabelled) -> Iterator[Candidate]:
    while batch := list(islice(messages, _CANDIDATES)):
        yield from unlabelled(batch)


def _varied(messages: list[Candidate], recent: list[Candidate]) -> Iterator[Candidate]:
    """Yield messages in order, but put last any that resemble a recent pick: they teach little."""

    def words(message: Candidate) -> set[str]:
        return set(plain_words(text_of(message.content)[:1000]).split())

    picked, alike = deque(map(words, recent), _RECENT), []
    for message in messages:
        own = words(message)
        if any(len(own & other) > _ALIKE * len(own | other) for other in picked):
            alike.append(message)
        else:
            picked.append(own)
            yield message
    yield from alike


class Suspect(NamedTuple):
    """An example whose label the other examples contradict."""

    position: int  # in the list that was checked
    likelier: str  # the class that the other examples suggest
    probability: float  # of the likelier class
    support: float  # the probability of its own label


def suspects(model: Model, contents: Sequence[Content], labels: Sequence[str]) -> list[Suspect]:
    """Find doubtful labels, worst first, by scoring each example as if it were not learned."""
    results = model.leave_one_out(contents, labels)
    columns = {str(label): column for column, label in enumerate(results.labels)}
    found = []
    for position, (label, row) in enumerate(zip(labels, results.probabilities, strict=True)):
        if label in columns and results.trained[position] and not results.no_evidence[position]:
            best, own = row.argmax(), float(row[columns[label]])
            if row[best] > own:
                found.append(Suspect(position, str(results.labels[best]), float(row[best]), own))
    return sorted(found, key=lambda suspect: suspect.support)
