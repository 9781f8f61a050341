"""What the learner decides: from messages and feedback to journal entries and dead letters.

Nothing here writes to a broker, touches a model or asks the time, so the live learner and replay
run the same code and decide alike.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter

from msgspec.structs import replace

from consumers import controls
from consumers.brokers.base import Positions, Record
from consumers.controls import RECEIPT, SEED, Control, has_mark, read_control
from consumers.erasure import ERASED, ERASED_RECORD, quotable
from consumers.journal import DROPPED, Change, Example, Kept, Receipt, Vote, entries
from consumers.journal.examples import GENERATION, UNRECORDED, id_from_content
from consumers.learner import curation
from consumers.learner.cache import Cache
from consumers.learner.curation import Edit
from consumers.learner.index import Found, Sighting
from consumers.learner.lookups import Lookups
from consumers.learner.matching import Subject, find_example, has_same_words, with_source
from consumers.merge import Merged
from consumers.records import Messages, read_messages, value_of
from consumers.settings import Settings
from consumers.times import DAY_MS, iso
from stream_nb.content import parts_of
from stream_nb.errors import BadRecord
from stream_nb.inputs.records.feedback import Feedback, read_feedback
from stream_nb.labels import check_class_limit, class_for, fold_label
from stream_nb.settings import ModelSettings

# While feedback waits for its message, this much of the record is kept to quote in a dead letter.
_MAX_RECORD_CHARS = 4000
_READ_AHEAD = 1000  # feedback records per chunk; each chunk's messages are fetched together
_RETRY_MS = 600_000  # feedback with no `ts` that is repeated within this time counts as a retry
_CLOCK_SKEW_MS = 60_000  # feedback dated more than this far in the future came from a wrong clock

_AtSources = dict[tuple[str, str], Sighting]  # messages by id and source


@dataclass
class Decided:
    """Everything that goes into one commit."""

    entries: list[Edit] = field(default_factory=list)
    refused: list[tuple[Record, BadRecord]] = field(default_factory=list)
    receipts: list[Receipt] = field(default_factory=list)
    positions: Positions = field(default_factory=dict)  # each partition's next offset to read
    clock_ms: int = 0
    waiting: int = 0  # how many labels wait for their messages
    chars: int = 0  # the total length of the texts in `entries`
    partial: bool = False  # more commits follow for the same request, such as a `relabel`
    # A request, such as `erase`, whose last entries are in this commit. The request is marked as
    # read only in the next commit, so it is redone if the learner dies before it has finished the
    # refitting, compacting or erasing that the request calls for.
    request: tuple[Record, Control] | None = None


class Decisions:
    """Decides what to write to the journal, given messages and feedback.

    It also updates the SQLite `cache`, but leaves the caller to commit that transaction.
    """

    def __init__(
        self, settings: Settings, cache: Cache, model: ModelSettings, lookups: Lookups
    ) -> None:
        self._settings, self._lookups = settings, lookups
        self._ledger, self._index = cache.ledger, cache.index
        self._grace_ms = int(settings.learner.feedback_grace * 1000)
        generation = cache.bookmark.messages.generation
        self._generation = f"{GENERATION}{generation}" if generation else ""
        self._clock_ms, self._next = cache.bookmark.clock_ms, Decided()
        self._labels = Counter(cache.ledger.label_counts())
        self._waiting = cache.ledger.waiting_count()
        self._waited_since_ms = 0  # a lower bound on when any waiting label began to wait
        self.configure(model)

    def configure(self, model: ModelSettings) -> None:
        self._model, self._input = model, self._settings.input.for_model(model)
        self._classes: dict[str, str] = {}  # caches the class that each label in feedback means

    def decide(
        self, merged: Merged, read: Messages | None = None, positions: Positions | None = None
    ) -> Iterator[Decided]:
        """Yield what to commit for the records in `merged`, in one or more parts.

        The last part also saves `positions`, the offsets up to which the topics have been read.

        If all the records are messages and have been read already, pass them as `read`.
        """
        done = 0
        for topic, alike in groupby(merged.records, itemgetter(0)):
            records = list(alike)
            times = merged.times[done : (done := done + len(records))]
            if topic == self._settings.topics.messages:
                self._see_messages(Merged(records, times), read)
                continue
            for at in range(0, len(records), _READ_AHEAD):
                some = slice(at, at + _READ_AHEAD)
                yield from self._see_feedback(records[some], times[some])
        self._next.positions |= positions or {}
        self._index.trim(self._clock_ms, self._settings.learner)
        yield from self._drop_overdue()
        yield from self._forget()
        yield self._take()

    # Building the next commit

    def _write(self, entry: Edit) -> None:
        """Add an entry to the next commit, followed by any changes that enforce the cap on reports.

        A report is a user's label on their own mail. `Ledger.holding` describes the cap.
        """
        if not isinstance(entry, Change) or not any(e and e.reports for e in entry[2:]):
            return self._add(entry)
        # Reread the example: `Ledger.holding` may have changed it since `entry` was made.
        entry = entry._replace(before=self._ledger.of(entry.id).get(entry.variant))
        self._add(entry)
        for change in self._ledger.holding(entry):
            self._add(change)

    def _add(self, entry: Edit) -> None:
        """Add an entry to the next commit, and apply it to the ledger and to the running counts."""
        self._ledger.write([entry])
        self._next.entries.append(entry)
        if not isinstance(entry, Change):
            self._classes.clear()
            return
        for example, sign in (entry.after, 1), (entry.before, -1):
            if example is None:
                continue
            self._next.chars += len(example.text or "")
            if example.waiting_since is not None:
                self._waiting += sign
                self._waited_since_ms = min(self._waited_since_ms, example.waiting_since)
            if (label := example.label) is not None:
                self._labels[label] += sign
                if not self._labels[label]:
                    del self._labels[label]

    def _take(self, partial: bool = False) -> Decided:
        decided, self._next = self._next, Decided()
        decided.clock_ms, decided.waiting, decided.partial = self._clock_ms, self._waiting, partial
        return decided

    def _take_if_full(self, partial: bool = False) -> list[Decided]:
        is_full = entries.fills_a_commit(len(self._next.entries), self._next.chars)
        return [self._take(partial)] if is_full else []

    # Messages

    def _see_messages(self, merged: Merged, read: Messages | None) -> None:
        """Index messages, and attach each to any label that came before it and is waiting."""
        self._clock_ms = merged.times[-1]
        if not self._settings.learner.index:
            return
        self._next.positions |= {record[:2]: record[2] + 1 for record in merged.records}
        new = self._index.add(merged, read or read_messages(merged.records, self._input))
        if self._waiting and (awaited := self._ledger.waiting_among(new.ids)):
            for id, source, parts, time_ms in zip(*new, strict=True):
                if id in awaited:
                    self._join(id, Sighting(source + self._generation, parts, time_ms))

    def _join(self, id: str, message: Sighting) -> None:
        for variant, example in self._ledger.of(id).items():
            since = example.waiting_since
            is_in_time = since is not None and since + self._grace_ms >= message.time_ms
            if is_in_time and example.source in (None, UNRECORDED, message.source):
                joined = example.with_text(message.parts, message.source)
                return self._write(Change(id, variant, example, joined))

    def _indexed(self, id: str) -> Found:
        return self._index.find(id, self._clock_ms, self._settings.learner, self._generation)

    def _read_at_sources(self, feedback: list[Feedback], clock_ms: int) -> _AtSources:
        """Read from the topic the messages that feedback points to, unless the index has them."""
        sources = []
        for one in feedback:
            source = one.source or one.id  # a message with no id has its source as its id
            if one.id and source and one.content is None and self._lookups.is_message(source):
                indexed = self._index.find(one.id, clock_ms, self._settings.learner).messages
                if all(message.source != source for message in indexed):
                    sources.append(source)
        records = self._lookups.messages(sources) if sources else []
        times = {record.source: record.timestamp_ms for record in records}
        ids, contents, sources, _ = read_messages(records, self._input)
        return {
            (id, source): Sighting(source + self._generation, parts_of(content), times[source])
            for id, content, source in zip(ids, contents, sources, strict=True)
        }

    # Feedback

    def _see_feedback(self, records: list[Record], times: list[int]) -> Iterator[Decided]:
        read = list(map(self._read, records))
        at_sources = self._read_at_sources([f for f in read if isinstance(f, Feedback)], times[-1])
        for record, self._clock_ms, parsed in zip(records, times, read, strict=True):
            if self._waiting:
                yield from self._drop_overdue()
            outcome, detail = "learned", ""
            try:
                if isinstance(parsed, BadRecord):
                    raise parsed
                if isinstance(parsed, Feedback):
                    outcome = self._apply(record, parsed, at_sources)
                else:
                    yield from self._carry_out(record, parsed)
            except BadRecord as error:
                quoted, cause = quotable(record, error, self._input, self._ledger.erased)
                self._next.refused.append((quoted, cause))
                outcome, detail = cause.reason, cause.detail[:1000]
            if has_mark(record, RECEIPT):
                place = {"partition": record.partition, "offset": record.offset}
                self._next.receipts.append(Receipt(**place, outcome=outcome, detail=detail))
            self._next.positions[record[:2]] = record.offset + 1
            yield from self._take_if_full()
            if self._waiting:
                yield from self._drop_overdue()

    def _read(self, record: Record) -> Feedback | Control | BadRecord:
        if record.value == ERASED_RECORD:
            return BadRecord(*ERASED)
        try:
            return read_control(record) or read_feedback(value_of(record), self._input, record.key)
        except BadRecord as error:
            return error

    def _apply(self, record: Record, feedback: Feedback, at_sources: _AtSources) -> str:
        """Cast or withdraw one vote, and return the outcome for the record's receipt."""
        own_text = None if feedback.content is None else parts_of(feedback.content)
        id = feedback.id or id_from_content(own_text or ("", None))
        if self._ledger.is_erased(id):
            raise BadRecord(*ERASED)
        vote = self._vote(record, feedback)
        examples, given = self._ledger.of(id), Subject(own_text, None)
        if feedback.source:
            given = Subject(own_text, feedback.source + self._generation)
        elif feedback.undo and not own_text:
            return self._undo(id, examples, vote.by, feedback.ts_ms)

        messages, has_expired = self._indexed(id) if feedback.id else Found([], False)
        if at_source := at_sources.get((id, feedback.source or id)):
            messages.append(at_source)
        located = {key: with_source(old, messages, self._grace_ms) for key, old in examples.items()}
        variant, subject = find_example(given, located, messages)
        before = examples.get(variant)
        if feedback.undo:
            return self._undo(id, {variant: before} if before else {}, vote.by, feedback.ts_ms)
        if vote.reporter and vote.label is None and before and before.reports:
            others = (old for old in before.votes if old.reporter != vote.reporter)
            self._write(Change(id, variant, before, before.with_votes(others)))
            return "undone"  # a user retracts only their own reports

        votes, is_repeat = self._ranked(vote, before.votes if before else (), feedback.ts_ms)
        after = before.with_votes(votes) if before else Example((vote,))
        assert after
        wins = votes[0] is vote
        # A winning vote's text replaces the stored one only if the words are the same (header
        # tokens may differ), because an undo could not bring the old words back.
        is_update = wins and own_text and after.parts and has_same_words(own_text, after.parts)
        if parts := (is_update and own_text) or after.parts or subject.parts:
            after = after.with_text(parts, subject.source)
        elif wins and vote.label is not None:
            self._check_worth_waiting(feedback, has_expired)
            quoted = (record.value or b"").decode(errors="replace")[:_MAX_RECORD_CHARS]
            since, source = max(self._clock_ms, record.timestamp_ms), given.source or after.source
            after = replace(after, source=source, waiting_since=since, record=quoted)
        if vote.label is not None and vote.label not in self._labels:
            check_class_limit([vote.label, *self._labels], self._model)
        if after != before:
            self._write(Change(id, variant, before, after))
        return self._outcome(vote, after, is_repeat)

    def _vote(self, record: Record, feedback: Feedback) -> Vote:
        stamp = record.timestamp_ms
        ts = stamp if feedback.ts_ms is None else feedback.ts_ms
        if ts > (sent := max(self._clock_ms, stamp)) + DAY_MS:
            raise BadRecord("future_ts", f"ts is more than a day after it was sent, at {iso(sent)}")
        predicted = feedback.predicted if feedback.random else None
        return Vote(
            label=None if feedback.label is None or feedback.undo else self._class(feedback.label),
            ts=ts,
            record_ts=stamp,
            partition=record.partition,
            offset=record.offset,
            by=feedback.by,
            seed=feedback.seed or has_mark(record, SEED),
            machine=feedback.machine,
            random=feedback.random,
            own_mail=feedback.own_mail,
            predicted=predicted and (self._ledger.renamed.get(fold_label(predicted)) or predicted),
        )

    def _class(self, label: str) -> str:
        """Return the class that a label means, after aliases and `relabel`."""
        if label not in self._classes:
            if len(self._classes) > 10_000:
                self._classes.clear()
            meant = self._ledger.renamed.get(fold_label(label))
            if meant is None:
                named = str(class_for(label, self._model, self._labels))
                meant = self._ledger.renamed.get(fold_label(named), named)
            if meant == DROPPED:
                advice = "to allow it again, `relabel` it to its own name"
                raise BadRecord("class_dropped", f"the class {label!r} was dropped; {advice}")
            self._classes[label] = meant
        return self._classes[label]

    def _ranked(
        self, new: Vote, votes: tuple[Vote, ...], given_ts: int | None
    ) -> tuple[list[Vote], bool]:
        """Put a new vote in its place among others, and tell whether it repeats one of them.

        A resent vote replaces its earlier copy, which has the same label, labeller and `ts`. If no
        `ts` was given, only the top-ranked vote can be a copy, and only within `_RETRY_MS`.
        An existing vote that is dated in the future came from a wrong clock, so it is ranked as if
        it had been sent just before `new`.
        """
        horizon = max(self._clock_ms, new.record_ts) + _CLOCK_SKEW_MS

        def is_copy(old: Vote) -> bool:
            is_retry = old is votes[0] and 0 <= new.record_ts - old.record_ts <= _RETRY_MS
            is_alike = (old.label, old.by, old.rank[0]) == (new.label, new.by, new.rank[0])
            return is_alike and (is_retry if given_ts is None else old.ts == new.ts)

        def is_outranked(old: Vote) -> bool:
            if old.record_ts > horizon:
                old = replace(old, record_ts=new.record_ts, partition=-1)
            return new.rank > old.rank

        if given_ts is not None and any(is_copy(old) and old.ts > old.time for old in votes):
            # A vote whose `ts` is in the future is ranked by when it was sent. Ignore a resent
            # copy of such a vote, or resending would raise its rank.
            return list(votes), True
        others = [vote for vote in votes if not is_copy(vote)]
        at = next((at for at, old in enumerate(others) if is_outranked(old)), len(others))
        return [*others[:at], new, *others[at:]], len(others) < len(votes)

    def _outcome(self, vote: Vote, example: Example, is_repeat: bool) -> str:
        """Say what became of a vote. Raise if a person's new label lost to a later one."""
        if vote.label == example.vote.label:
            if example.waiting_since is not None:
                return "waiting"
            is_old = not example.vote.seed and example.vote.time < self._forget_before_ms()
            return "forgotten" if vote.label and (example.forgotten or is_old) else "learned"
        if vote.is_persons and not is_repeat:
            raise BadRecord(
                "outranked",
                f"its time, {iso(vote.time)}, is not after that of the label in force, "
                f"{iso(example.vote.time)}; to make it count, send it again with no ts",
            )
        return "superseded"

    def _undo(self, id: str, examples: dict[str, Example], by: str | None, ts: int | None) -> str:
        """Withdraw a labeller's votes that have the given `ts`, or else the one they sent last."""
        if not by:
            raise BadRecord("nothing_to_undo", "an undo must say who it is `by`")
        theirs = [
            vote
            for example in examples.values()
            for vote in example.votes
            if curation.is_by(vote, by) and ts in (None, vote.ts)
        ]
        if not theirs:
            dated = "" if ts is None else " with that ts"
            raise BadRecord("nothing_to_undo", f"{by!r} has no label{dated} on this id")
        if ts is None:
            theirs = [max(theirs, key=lambda vote: (vote.record_ts, vote.partition, vote.offset))]
        for variant, before in examples.items():
            others = [vote for vote in before.votes if vote not in theirs]
            if len(others) < len(before.votes):
                after = before.with_votes(others)
                self._write(self._with_text_found(Change(id, variant, before, after)))
        return "undone"

    def _check_worth_waiting(self, feedback: Feedback, has_expired: bool) -> None:
        if has_expired:
            raise BadRecord(
                "message_expired",
                "its message has left the index (learner.keep_messages, learner.max_index_mb); "
                "send the feedback again with the text",
            )
        if self._settings.learner.index:
            return
        if feedback.source:
            raise BadRecord("message_not_found", f"no message with this id is at {feedback.source}")
        raise BadRecord(
            "source_needed", "learner.index is off, so feedback needs its message's source or text"
        )

    # Forgetting old examples, and giving up on labels whose messages never came

    def _forget_before_ms(self) -> float:
        return self._clock_ms - 1000 * (self._settings.learner.forget_after or float("inf"))

    def _forget(self) -> Iterator[Decided]:
        while self._settings.learner.forget_after and (
            old := self._ledger.forgettable(int(self._forget_before_ms()))
        ):
            for id, variant, example in old:
                self._write(Change(id, variant, example, replace(example, forgotten=True)))
            yield from self._take_if_full()

    def _drop_overdue(self) -> Iterator[Decided]:
        """Give up on feedback that has waited too long for its message, or if too much waits."""
        learner, limit_ms = self._settings.learner, self._clock_ms - self._grace_ms
        while self._waiting > learner.max_waiting or (
            self._waiting and self._waited_since_ms < limit_ms
        ):
            kept = self._ledger.longest_waiting()
            self._waited_since_ms = kept.example.waiting_since or 0
            if self._waited_since_ms < limit_ms:
                detail = (
                    f"no message with this id came within {learner.feedback_grace:g} s "
                    "(learner.feedback_grace), and none is remembered from before"
                )
                self._drop(kept, BadRecord("message_not_found", detail))
            elif self._waiting > learner.max_waiting:
                detail = f"more than learner.max_waiting = {learner.max_waiting} were waiting"
                self._drop(kept, BadRecord("too_many_waiting", detail))
            yield from self._take_if_full()

    def _drop(self, kept: Kept, error: BadRecord) -> None:
        example, vote = kept.example, kept.example.vote
        place = self._settings.topics.feedback, vote.partition, vote.offset, vote.record_ts
        value = example.record.encode() if example.record else kept.as_feedback(self._clock_ms)
        self._next.refused.append((Record(*place, None, value, None), error))
        self._write(Change(kept.id, kept.variant, example, _given_up(example)))

    # Requests: rollback, relabel, erase and compact

    def _carry_out(self, record: Record, control: Control) -> Iterator[Decided]:
        # Forget expired examples first, so a request has the same effect at any batch size.
        yield from self._forget()
        yield self._take()  # so that the journal holds everything up to here
        for edit in self._edits(record, control):
            if isinstance(edit, Change):
                edit = self._with_text_found(edit)
            if not isinstance(edit, Change) or edit.after != edit.before:
                self._write(edit)
            yield from self._take_if_full(partial=True)
        if isinstance(control, controls.Erase):
            self._index.remove_erased()
        self._next.request = record, control
        yield self._take()

    def _edits(self, record: Record, control: Control) -> Iterator[Edit]:
        match control:
            case controls.Rollback():
                return curation.rolled_back(self._ledger, self._lookups.history(control, record))
            case controls.RollbackLabeller(by=name):
                return curation.without_labeller(self._ledger, name)
            case controls.Relabel(old=old, new=new):
                new = new and str(class_for(new, self._model, self._labels))
                return curation.relabelled(self._ledger, old, new)
            case controls.Erase(hashes=hashes):
                return curation.erased(self._ledger, hashes)
        return iter(())

    def _with_text_found(self, change: Change) -> Change:
        """If a change restores a label but lacks the message's text, fill in the text.

        If the text is not found, the label waits for its message, and is dropped once overdue.
        """
        id, _, now, after = change
        if after is None or after.label is None or after.text is not None:
            return change
        fitting = (m for m in self._indexed(id).messages if after.source in (None, m.source))
        # Prefer the example's present text, since the message may have expired from the index.
        if now and now.parts and now.source:
            after = after.with_text(now.parts, now.source)
        elif message := next(fitting, None):
            after = after.with_text(message.parts, message.source)
        elif after.waiting_since is None:
            after = replace(after, waiting_since=self._clock_ms)
        elif after.waiting_since + self._grace_ms < self._clock_ms:
            after = _given_up(after)  # a dead letter was written when this label first timed out
        return change._replace(after=after)


def _given_up(example: Example) -> Example | None:
    """Drop the labels of an example whose message never came, and keep only its retractions."""
    return example.with_votes(vote for vote in example.votes if vote.label is None)
