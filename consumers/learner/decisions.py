"""What the learner decides: from messages and feedback to changes and dead letters.

Nothing here touches a broker or a model, so the live learner and replay run the same code.
Time is the records' own, so that after an outage or in a replay the same pairs are joined.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from consumers.brokers.base import Positions, Record
from consumers.journal import Change, Example, Kept, Parts
from consumers.learner.cache import Cache, Found
from consumers.learner.controls import ROLLBACK, SEED, rollback_target
from consumers.learner.lookups import Lookups
from consumers.learner.matching import id_from_content, match_by_id, match_with_text
from consumers.learner.merge import Merged
from consumers.records import Messages, read_messages
from consumers.settings import Settings
from consumers.times import iso, now_ms
from stream_nb.content import parts_of
from stream_nb.errors import BadRecord
from stream_nb.inputs.records.feedback import read_feedback
from stream_nb.labels import check_class_limit, class_for
from stream_nb.settings import ModelSettings

_FUTURE_MS = 86_400_000
_MAX_RECORD_CHARS = 4000  # of a waiting record, kept for its dead letter
_CHUNK = 5000  # changes in a commit, roughly
_CHUNK_CHARS = 16 << 20  # of their texts: feedback of a few bytes may bring a long one
_FORGOTTEN_AT_ONCE = 100


class Decided(NamedTuple):
    """What one commit holds."""

    changes: list[Change]
    refused: list[tuple[Record, BadRecord]]
    refit: bool  # so much may have changed that the weights must be fitted again
    positions: Positions  # past the records that are wholly decided
    clock_ms: int
    waiting: int


class Decisions:
    """It writes its changes to the cache as it goes, and leaves committing to the caller."""

    def __init__(
        self, settings: Settings, cache: Cache, model: ModelSettings, lookups: Lookups
    ) -> None:
        self._settings, self._lookups = settings, lookups
        self._ledger, self._index = cache.ledger, cache.index
        self._grace_ms = int(settings.learner.feedback_grace * 1000)
        self._clock_ms = cache.bookmark.clock_ms
        self._positions: Positions = {}
        self._labels = Counter(self._ledger.label_counts())
        self._waiting = self._ledger.waiting_count()
        self._oldest_wait_ms = 0  # at most the true value
        self._changes: list[Change] = []
        self._refused: list[tuple[Record, BadRecord]] = []
        self._chars = 0
        self.configure(model)

    def configure(self, model: ModelSettings) -> None:
        self._model = model
        self._classes: dict[str, str] = {}  # by label, as it was sent

    def decide(
        self, merged: Merged, read: Messages | None = None, positions: Positions | None = None
    ) -> Iterator[Decided]:
        """At least one commit, of which the last reaches `positions`, past any markers.

        `read` spares reading the records again, if all are messages.
        """
        done = 0
        for topic, alike in groupby(merged.records, itemgetter(0)):
            records = list(alike)
            times = merged.times[done : (done := done + len(records))]
            if topic == self._settings.topics.messages:
                self._see_messages(records, times, read)
            else:
                yield from self._see_feedback(records, times)
        self._positions |= positions or {}
        yield from self._apply_limits()
        yield self._taken()

    def _taken(self, refit: bool = False) -> Decided:
        where = dict(self._positions), self._clock_ms, self._waiting
        decided = Decided(self._changes, self._refused, refit, *where)
        self._changes, self._refused, self._chars = [], [], 0
        return decided

    def _see_messages(self, records: list[Record], times: list[int], read: Messages | None) -> None:
        """Index messages, and join any feedback that waits for them. Scorers report bad ones."""
        ids, contents, sources, refused = read or read_messages(records, self._settings.input)
        self._clock_ms = times[-1]
        self._positions |= {record[:2]: record[2] + 1 for record in records}
        if refused:
            bad = {record[:3] for record, _ in refused}
            times = [t for t, record in zip(times, records, strict=True) if record[:3] not in bad]
        parts = list(map(parts_of, contents))
        if ids:
            self._index.add(ids, sources, parts, times)
        if self._waiting and (awaited := self._ledger.waiting_among(ids)):
            for id, source, its_parts, time in zip(ids, sources, parts, times, strict=True):
                if id in awaited:
                    self._join(id, source, its_parts, time)

    def _see_feedback(self, records: list[Record], times: list[int]) -> Iterator[Decided]:
        now = now_ms()
        for record, self._clock_ms in zip(records, times, strict=True):
            yield from self._drop_overdue()
            headers = dict(record.headers) if record.headers else ()
            try:
                if ROLLBACK in headers:
                    yield from self._roll_back(rollback_target(record))
                else:
                    self._feedback(record, SEED in headers, now)
            except BadRecord as error:
                self._refused.append((record, error))
            self._positions[record[:2]] = record.offset + 1
            if self._is_commit_due():
                yield self._taken()
            yield from self._drop_overdue()

    def _apply_limits(self) -> Iterator[Decided]:
        """Forgetting keeps the `ts`, so the same feedback stays forgotten."""
        self._index.trim(self._clock_ms, self._settings.learner)
        yield from self._drop_overdue()
        if forget_after := self._settings.learner.forget_after:
            limit_ms = self._clock_ms - int(forget_after * 1000)
            while rows := self._ledger.forgettable(limit_ms, _FORGOTTEN_AT_ONCE):
                for id, source, example in rows:
                    self._change(id, source, example, example._replace(label=None))
                if self._is_commit_due():
                    yield self._taken()

    def _indexed(self, id: str) -> Found:
        return self._index.find(id, self._clock_ms, self._settings.learner)

    def _is_commit_due(self) -> bool:
        return len(self._changes) >= _CHUNK or self._chars >= _CHUNK_CHARS

    def _feedback(self, record: Record, seed: bool, now: int) -> None:
        feedback = read_feedback(record.value, self._settings.input, record.key)
        ts = record.timestamp_ms if feedback.ts_ms is None else feedback.ts_ms
        if ts > now + _FUTURE_MS:
            raise BadRecord("future_ts", f"ts is more than a day ahead of now, {iso(now)}")
        label = None if feedback.label is None else self._class(feedback.label)

        if feedback.content is not None:
            parts = parts_of(feedback.content)
            id = feedback.id or id_from_content(parts)
            examples = self._ledger.of(id)
            found = self._indexed(id) if examples else Found({}, False)
            match = match_with_text(feedback.source, parts, examples, found)
        else:
            id = str(feedback.id)
            examples, found = self._ledger.of(id), self._indexed(id)
            match = match_by_id(feedback.source, examples, found)

        text, headers = match.parts or (None, None)
        where = record.timestamp_ms, record.partition, record.offset
        after = Example(label, text, headers, match.joined, seed, ts, *where)
        before = examples.get(match.source)
        if before and after.rank <= before.rank:
            if before.text is None and match.parts:  # outranked, but it brings the missing text
                whole = _with_text(before, match.parts, match.joined)
                self._change(id, match.source, before, whole)
            return
        if label is not None and text is None:
            if found.left:
                raise BadRecord(
                    "message_expired",
                    "its message has left the index (learner.keep_messages, learner.max_index_mb); "
                    "send the feedback again with the text",
                )
            value = (record.value or b"").decode(errors="replace")[:_MAX_RECORD_CHARS]
            after = after._replace(waiting_since=self._clock_ms, record=value)
        if label is not None and label not in self._labels:
            check_class_limit([label, *self._labels], self._model)
        self._change(id, match.source, before, after)

    def _class(self, label: str) -> str:
        if label not in self._classes:
            if len(self._classes) > 10_000:
                self._classes.clear()
            self._classes[label] = str(class_for(label, self._model, self._labels))
        return self._classes[label]

    def _join(self, id: str, source: str, parts: Parts, clock_ms: int) -> None:
        waiting = [
            (key, example)
            for key, example in self._ledger.of(id).items()
            if key in ("", source)
            and example.waiting_since is not None
            and example.waiting_since + self._grace_ms >= clock_ms
        ]
        # Feedback may have named this one message in both ways, and then the later is in force.
        waiting.sort(key=lambda pair: pair[1].rank)
        for key, example in waiting[:-1]:
            self._change(id, key, example, None)
        for key, example in waiting[-1:]:
            self._change(id, key, example, _with_text(example, parts, joined=True))

    def _drop_overdue(self) -> Iterator[Decided]:
        """Make dead letters of feedback that has waited too long, or of too much of it."""
        learner, limit_ms = self._settings.learner, self._clock_ms - self._grace_ms
        while self._waiting > learner.max_waiting or (
            self._waiting and self._oldest_wait_ms < limit_ms
        ):
            row = self._ledger.longest_waiting()
            assert row and row.example.waiting_since is not None
            self._oldest_wait_ms = row.example.waiting_since
            if self._oldest_wait_ms < limit_ms:
                detail = (
                    f"no message with this id came within {learner.feedback_grace:g} s "
                    "(learner.feedback_grace), and none is remembered from before"
                )
                self._drop(row, BadRecord("message_not_found", detail))
            elif self._waiting > learner.max_waiting:
                detail = f"more than learner.max_waiting = {learner.max_waiting} were waiting"
                self._drop(row, BadRecord("too_many_waiting", detail))
            if self._is_commit_due():
                yield self._taken()

    def _drop(self, row: Kept, error: BadRecord) -> None:
        id, source, example = row
        where = self._settings.topics.feedback, example.partition, example.offset, example.record_ts
        self._refused.append((Record(*where, None, (example.record or "").encode(), None), error))
        self._change(id, source, example, None)

    def _roll_back(self, version: int) -> Iterator[Decided]:
        """Restore each example as it was at `version`. Doing this twice changes nothing more."""
        yield self._taken()  # so that the journal holds everything up to here
        seen = set()
        for id, source, then, _ in self._lookups.changes_since(version):
            if (id, source) in seen:
                continue
            seen.add((id, source))
            now = self._ledger.of(id).get(source)
            if then and then.waiting_since is not None:
                overdue = then.waiting_since + self._grace_ms < self._clock_ms
                if parts := self._come_since(id, source, now):
                    then = _with_text(then, parts, joined=True)
                elif overdue:  # it was replaced, or has had its dead letter
                    then = None
            if now != then:
                self._change(id, source, now, then)
            if self._is_commit_due():
                yield self._taken()
        yield self._taken(refit=True)

    def _come_since(self, id: str, source: str, now: Example | None) -> Parts | None:
        """The message that some feedback was waiting for. The ledger outlasts the index."""
        if now and now.joined and now.text is not None:
            return now.parts
        held = self._indexed(id).held
        return held.get(source) if source else next(iter(held.values()), None)

    def _change(self, id: str, source: str, before: Example | None, after: Example | None) -> None:
        change = Change(id, source, before, after)
        self._ledger.write(change)
        self._changes.append(change)
        self._chars += len((before and before.text) or "") + len((after and after.text) or "")
        if after and after.label is not None:
            self._labels[after.label] += 1
            if after.waiting_since is not None:
                self._waiting += 1
                self._oldest_wait_ms = min(self._oldest_wait_ms, after.waiting_since)
        if before and before.label is not None:
            self._waiting -= before.waiting_since is not None
            self._labels[before.label] -= 1
            if not self._labels[before.label]:
                del self._labels[before.label]


def _with_text(example: Example, parts: Parts, joined: bool) -> Example:
    text, headers = parts
    return example._replace(
        text=text, headers=headers, joined=joined, waiting_since=None, record=None
    )
