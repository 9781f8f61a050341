"""What the learner decides: from messages and feedback to changes and dead letters.

Nothing here touches a broker or a model, so the live learner and replay run the same code.
Time is the records' own, so that after an outage or in a replay the same pairs are joined.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from operator import itemgetter

from consumers.brokers.base import Record
from consumers.journal import Change, Example
from consumers.learner.controls import ROLLBACK, SEED, rollback_target
from consumers.learner.matching import id_from_content, match_by_id, match_with_text
from consumers.learner.store import Cache, Found, Index, Ledger, Parts, Row
from consumers.records import Messages, read_messages
from consumers.settings import Settings
from consumers.times import iso, now_ms
from stream_nb.content import parts_of
from stream_nb.errors import BadRecord
from stream_nb.inputs.records.feedback import read_feedback
from stream_nb.labels import Label, check_class_limit, class_for
from stream_nb.settings import ModelSettings

_FUTURE_MS = 86_400_000
_MAX_RECORD_CHARS = 4000  # of a waiting record, kept for its dead letter
_CHUNK = 5000  # changes in a commit, roughly
_CHUNK_CHARS = 16 << 20  # of their texts: feedback of a few bytes may bring a long one
_FORGOTTEN_AT_ONCE = 100

History = Callable[[int], Iterable[Change]]  # the journal's changes after a version


class Decisions:
    """Methods add to `changes` and `refused`, which the caller takes and commits.

    Those that may add very many are generators, and pause wherever it is safe to commit.
    """

    def __init__(
        self,
        settings: Settings,
        cache: Cache,
        model: ModelSettings,
        class_counts: dict[Label, int],
        history: History,
    ) -> None:
        self._settings, self._model, self._history = settings, model, history
        self._grace_ms = int(settings.learner.feedback_grace * 1000)
        self.ledger, self._index = Ledger(cache.db), Index(cache.db, settings.learner)
        self.clock_ms = cache.bookmark.clock_ms
        self.journalled_clock_ms = 0  # ahead of it while a cache is catching up
        self.changes: list[Change] = []
        self._chars = 0
        self.refused: list[tuple[Record, BadRecord]] = []
        self.feedback_offsets: dict[int, int] = {}  # past the feedback that is wholly decided
        self.rolled_back = False

        waiting = self.ledger.waiting_labels()
        self.waiting = sum(waiting.values())
        self._labels: Counter[Label] = Counter(class_counts) + Counter(waiting)
        self._classes: dict[str, str] = {}
        self._oldest_wait_ms = 0  # at most the true value

    @property
    def latest_ms(self) -> int:
        """The time by which feedback waits and is forgotten. No restart turns it back."""
        return max(self.clock_ms, self.journalled_clock_ms)

    def take(self) -> tuple[list[Change], list[tuple[Record, BadRecord]]]:
        taken = self.changes, self.refused
        self.changes, self.refused, self._chars = [], [], 0
        return taken

    def process(self, records: Sequence[Record]) -> Iterator[None]:
        """Messages and feedback, merged by time."""
        for topic, run in groupby(records, itemgetter(0)):
            if topic == self._settings.topics.messages:
                self.see_messages(list(run))
            else:
                yield from self.see_feedback(run)
        yield from self.tidy()

    def see_messages(self, records: Sequence[Record], read: Messages | None = None) -> None:
        """Index messages, and join any feedback that waits for them. Scorers report bad ones."""
        ids, contents, sources, refused = read or read_messages(records, self._settings.input)
        now = now_ms()
        times = [min(record.timestamp_ms, now) for record in records]
        clocks = list(accumulate(times, max, initial=self.clock_ms))[1:]
        last = clocks[-1]
        if refused:
            bad = {record[:3] for record, _ in refused}
            clocks = [c for c, record in zip(clocks, records, strict=True) if record[:3] not in bad]
        parts = list(map(parts_of, contents))
        if ids:
            self._index.add(ids, sources, parts, clocks)
        if self.waiting and (awaited := self.ledger.waiting_among(ids)):
            for id, source, its_parts, clock in zip(ids, sources, parts, clocks, strict=True):
                if id in awaited:
                    self._join(id, source, its_parts, clock)
        self.clock_ms = last

    def see_feedback(self, records: Iterable[Record]) -> Iterator[None]:
        now = now_ms()
        for record in records:
            self.clock_ms = max(self.clock_ms, min(record.timestamp_ms, now))
            if self.waiting:
                yield from self._drop_overdue()
            headers = dict(record.headers) if record.headers else ()
            try:
                if ROLLBACK in headers:
                    yield from self._roll_back(rollback_target(record))
                else:
                    self._feedback(record, SEED in headers, now)
            except BadRecord as error:
                self.refused.append((record, error))
            self.feedback_offsets[record.partition] = record.offset + 1
            if self._is_commit_due():
                yield
            if self.waiting:
                yield from self._drop_overdue()

    def tidy(self) -> Iterator[None]:
        """Apply the limits. Forgetting keeps the `ts`, so the same feedback stays forgotten."""
        self._index.trim(self.clock_ms)
        yield from self._drop_overdue()
        if forget_after := self._settings.learner.forget_after:
            limit_ms = self.latest_ms - int(forget_after * 1000)
            while rows := self.ledger.forgettable(limit_ms, _FORGOTTEN_AT_ONCE):
                for id, source, example in rows:
                    self._change(id, source, example, example._replace(label=None))
                if self._is_commit_due():
                    yield

    def _is_commit_due(self) -> bool:
        return len(self.changes) >= _CHUNK or self._chars >= _CHUNK_CHARS

    def _feedback(self, record: Record, seed: bool, now: int) -> None:
        feedback = read_feedback(record.value, self._settings.input, record.key)
        ts = record.timestamp_ms if feedback.ts_ms is None else feedback.ts_ms
        if ts > now + _FUTURE_MS:
            raise BadRecord("future_ts", f"ts is more than a day ahead of now, {iso(now)}")
        label = None if feedback.label is None else self._class(feedback.label)

        if feedback.content is not None:
            parts = parts_of(feedback.content)
            id = feedback.id or id_from_content(parts)
            examples = self.ledger.of(id)
            found = self._index.find(id, self.clock_ms) if examples else Found({}, False)
            match = match_with_text(feedback.source, parts, examples, found)
        else:
            id = str(feedback.id)
            examples, found = self.ledger.of(id), self._index.find(id, self.clock_ms)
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
            after = after._replace(waiting_since=self.latest_ms, record=value)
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
            for key, example in self.ledger.of(id).items()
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

    def _drop_overdue(self) -> Iterator[None]:
        """Make dead letters of feedback that has waited too long, or of too much of it."""
        learner, limit_ms = self._settings.learner, self.latest_ms - self._grace_ms
        while self.waiting > learner.max_waiting or (
            self.waiting and self._oldest_wait_ms < limit_ms
        ):
            row = self.ledger.longest_waiting()
            assert row and row.example.waiting_since is not None
            self._oldest_wait_ms = row.example.waiting_since
            if self._oldest_wait_ms < limit_ms:
                detail = (
                    f"no message with this id came within {learner.feedback_grace:g} s "
                    "(learner.feedback_grace), and none is remembered from before"
                )
                self._drop(row, BadRecord("message_not_found", detail))
            elif self.waiting > learner.max_waiting:
                detail = f"more than learner.max_waiting = {learner.max_waiting} were waiting"
                self._drop(row, BadRecord("too_many_waiting", detail))
            if self._is_commit_due():
                yield

    def _drop(self, row: Row, error: BadRecord) -> None:
        id, source, example = row
        where = self._settings.topics.feedback, example.partition, example.offset, example.record_ts
        self.refused.append((Record(*where, None, (example.record or "").encode(), None), error))
        self._change(id, source, example, None)

    def _roll_back(self, version: int) -> Iterator[None]:
        """Restore each example as it was at `version`. Doing this twice changes nothing more."""
        yield  # so that the journal holds everything up to here
        seen = set()
        for id, source, then, _ in self._history(version):
            if (id, source) in seen:
                continue
            seen.add((id, source))
            now = self.ledger.of(id).get(source)
            if then and then.waiting_since is not None:
                overdue = then.waiting_since + self._grace_ms < self.latest_ms
                if parts := self._come_since(id, source, now):
                    then = _with_text(then, parts, joined=True)
                elif overdue:  # it was replaced, or has had its dead letter
                    then = None
            if now != then:
                self._change(id, source, now, then)
            if self._is_commit_due():
                yield
        self.rolled_back = True

    def _come_since(self, id: str, source: str, now: Example | None) -> Parts | None:
        """The message that some feedback was waiting for. The ledger outlasts the index."""
        if now and now.joined and now.text is not None:
            return now.text, now.headers
        held = self._index.find(id, self.clock_ms).held
        return held.get(source) if source else next(iter(held.values()), None)

    def _change(self, id: str, source: str, before: Example | None, after: Example | None) -> None:
        change = Change(id, source, before, after)
        self.ledger.write(change)
        self.changes.append(change)
        self._chars += len((before and before.text) or "") + len((after and after.text) or "")
        if after and after.label is not None:
            self._labels[after.label] += 1
            if after.waiting_since is not None:
                self.waiting += 1
                self._oldest_wait_ms = min(self._oldest_wait_ms, after.waiting_since)
        if before and before.label is not None:
            self.waiting -= before.waiting_since is not None
            self._labels[before.label] -= 1
            if not self._labels[before.label]:
                del self._labels[before.label]


def _with_text(example: Example, parts: Parts, joined: bool) -> Example:
    text, headers = parts
    return example._replace(
        text=text, headers=headers, joined=joined, waiting_since=None, record=None
    )
