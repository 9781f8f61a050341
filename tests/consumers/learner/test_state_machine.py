"""Random histories, through the real consumers and through a simple reference."""

import json
import os
import random
import time
from contextlib import closing, suppress
from itertools import dropwhile
from threading import Event
from types import SimpleNamespace

import pytest

from consumers import controls, journal, merge
from consumers.brokers.base import Interrupted, Record
from consumers.brokers.embedded import store
from consumers.brokers.embedded.broker import EmbeddedBroker, EmbeddedWriter
from consumers.brokers.embedded.housekeeping import EmbeddedHousekeeping
from consumers.brokers.ranges import read_between
from consumers.controls import SEED
from consumers.journal import Change, entries
from consumers.journal.follower import Follower
from consumers.journal.state import JournalState
from consumers.learner import retention
from consumers.monitor import Monitor
from consumers.rescorer import Rescorer
from stream_nb import terminal
from stream_nb.content import content_of, parts_of
from stream_nb.inputs.records.messages import read_message
from tests.consumers.learner.reference import DAY_MS, Reference, RescoreReference, Vote, differ
from tests.consumers.pipeline import (
    Pipeline,
    counts,
    json_lines,
    not_their_versions_answers,
    trained,
)

WORDS = "good bad not fine late gate crew seat bag lost kind rude tea wifi :) !".split()  # noqa: SIM905
GRACE_S = 25
FOR_EVER_S = 10**8
YEAR_MS = 365 * DAY_MS
LABELLERS = ["team-a", "night-shift"]
# CI sets this from the commit's hash, and prints it, so that each commit tries other histories.
FIRST_SEED = int(os.environ.get("STREAM_NB_TEST_SEED", "0"))


class Machine:
    def __init__(self, pipeline, seed, monkeypatch):
        self.pipeline, self.rng, self.monkeypatch = pipeline, random.Random(seed), monkeypatch
        # A rebuilt index does not know which messages have left it, so a history has one or other.
        self.keep_s = 60 if seed % 3 == 0 else FOR_EVER_S
        forget_s = 150 if seed % 2 else FOR_EVER_S
        self.cap = 150 if seed % 4 == 1 else None
        self.deletes = seed % 4 >= 2  # records and topics, so that it cannot be replayed
        self.changes_fields = self.deletes and self.keep_s == FOR_EVER_S  # which rebuilds the index
        pipeline.configure(
            learner={"feedback_grace": GRACE_S, "keep_messages": self.keep_s},
            model={"max_features": self.cap or 10**6, "weighted": seed % 5 > 0},
        )
        pipeline.configure(learner={"forget_after": forget_s, "snapshots_kept": 2})
        self.reference = Reference(GRACE_S * 1000, self.keep_s * 1000, forget_s * 1000, self._read)
        self.reference.advance(1_700_000_000_000)
        self.change_fields("text", [])
        monkeypatch.setattr(merge, "now_ms", lambda: self.reference.now)
        broker_time = vars(time) | {"time_ns": lambda: self.reference.now * 1_000_000}
        monkeypatch.setattr(store, "time", SimpleNamespace(**broker_time))
        if not (self.deletes and self.keep_s < FOR_EVER_S):  # or the index would hold what it trims
            monkeypatch.setattr(retention, "trims", lambda *_: [])  # as on Kafka
        self.values, self.sources = {}, {}  # by key
        self.messages = []  # all that were sent: id, source and value
        self.topic = []  # those in the present topic: offset, id and true time
        self.misdated = set()  # the items of `topic` that were sent with a wrong clock
        self.offsets = {"messages": 0, "feedback": 0}
        self.sent, self.to_repeat, self.checkpoints = [], [], {0: (0, {})}
        self.oldest_version, self.version_times = 0, {}
        self.scored, self.erased = 0, set()  # as of the consumers' last run
        self.rescoring = None  # the reference of a rescore that has not said that it is over
        # As they were committed, since some are deleted or overwritten later.
        self.entries, self.letters, self.labels, self.rescored = [], [], [], []

    def step(self, but=()):
        rng, reference = self.rng, self.reference
        actions = {
            self.message: 40,
            self.messages_that_share_an_id: 6,
            self.feedback: 80,
            self.feedback_on_a_shared_id: 16,
            self.repeat: 20,
            self.undo: 14,
            self.nonsense: 4,
            self.wrong_clock: 6 * bool(self.entries),
            self.rollback: 4,
            self.undo_a_labeller: 2,
            self.relabel: 3,
            self.erase: 2 * self.deletes,
            self.compact: 2,
        }
        actions |= dict.fromkeys(but, 0)
        reference.advance(reference.now + rng.choice([1, 1000, 2000, 4000]))
        rng.choices(list(actions), list(actions.values()))[0]()
        reference.advance(reference.now)

    def message(self, stamp=None):
        id = self._some_id()
        self._send_message(id, id, self.values.get(id) or self._record(id), stamp)

    def messages_that_share_an_id(self):
        number, are_mails = len(self.messages), self.rng.random() < 0.5
        id = f"<{number}@example.org>" if are_mails else f"shared-{number}"
        for _ in range(2):
            mail = f"From: desk@example.org\nMessage-ID: {id}\n\n{self._text()}\n".encode()
            value = mail if are_mails else self._record(id)
            self._send_message((id, self._next_source()), id, value)

    def feedback(self, stamp=None):
        id, kind, seed = self._some_id(), self.rng.random(), self.rng.random() < 0.4
        known, held = self.reference.known.get(id), self.reference.held(id)
        if kind < 0.1:
            text = f"text without an id {self.rng.randrange(5)}"
            self._send_feedback(text, self._labelled(text=text), stamp=stamp)
        elif kind < 0.15 and known and known.content:
            text = f" {known.content[0].upper()}"
            self._send_feedback(id, self._labelled(id=id, text=text), seed)
        elif (
            kind < 0.3
        ):  # which may well reuse an id, and has a fact that looks like a mail's token
            fields = self._labelled(id=id, text=self._text(), headers="dc:creator=desk")
            self._send_feedback(id, fields, seed, stamp)
        elif kind < 0.4 and held and not (known and differ(held, known.content or ("",))):
            self._send_feedback(id, self._labelled(id=id, source=self.sources[id]), stamp=stamp)
        else:
            self._send_feedback(id, self._labelled(id=id), stamp=stamp)

    def feedback_on_a_shared_id(self):
        keys = [key for key in self.sources if isinstance(key, tuple) and self.reference.held(key)]
        if not keys:
            return self.nonsense()
        id, source = key = self.rng.choice(keys)
        if self.rng.random() < 0.2:
            offset = self._publish({"id": id, "label": None})
            self.reference.dead.append((offset, "ambiguous_id"))
        elif id.startswith("<") and self.rng.random() < 0.5:  # as `spamc -L` reports a mail
            text, headers = self.reference.held(key)
            self._send_feedback(key, self._labelled(id=id, text=text, headers=headers))
        else:
            self._send_feedback(key, self._labelled(id=id, source=source))

    def undo(self):
        shared = [key[0] for key in self.sources if isinstance(key, tuple)]
        id = self.rng.choice([self._some_id(), self._some_id(), *shared[-1:]])
        name = self.rng.choice(LABELLERS)
        fields, known = {"id": id, "by": name, "undo": True}, self.reference.known.get(id)
        if known and self.rng.random() < 0.5:
            fields["ts"] = self.rng.choice(known.votes).ts
        for _ in range(self.rng.choice([1, 1, 2])):
            self.reference.undo(id, name, fields.get("ts"), self._publish(fields))

    def repeat(self):
        self._send_feedback(*self.rng.choice(self.to_repeat)) if self.to_repeat else self.nonsense()

    def nonsense(self):
        self.reference.dead.append((self._publish({"id": "none"}), "no_label"))

    def wrong_clock(self):
        """It takes the time of the records before it, and two are needed to outvote it."""
        stamp = self.reference.now + self.rng.choice([-YEAR_MS, 3 * DAY_MS, YEAR_MS])
        before, act = self.rng.choice([(self.message,) * 2, (self.nonsense, self.feedback)])
        before()
        before()
        act(stamp)

    def rollback(self):
        version = self.rng.choice(list(self.checkpoints)[-4:])
        offset = self._request(controls.Rollback(version=version))
        if version < self.oldest_version:
            self.reference.dead.append((offset, "bad_rollback"))
        else:
            self.reference.roll_back(*self.checkpoints[version])

    def undo_a_labeller(self):
        name = self.rng.choice(LABELLERS)
        self._request(controls.RollbackLabeller(by=name))
        self.reference.undo_all(name)

    def relabel(self):
        old, new = self.rng.choice("abcd"), self.rng.choice([*"abcd", None])
        self._request(controls.Relabel(old=old, new=new))
        self.reference.relabel(old, new)

    def erase(self):
        id = self._some_id()
        self._request(controls.Erase(hashes=[journal.id_hash(id)]))
        self.reference.erase(id)
        self.oldest_version = max(self.checkpoints) + 1

    def compact(self):
        before_ms = self.reference.now - self.rng.choice([70_000, 150_000])
        self._request(controls.Compact(before_ms=before_ms))
        self.reference.shed(before_ms)
        older = [version - 1 for version, at in self.version_times.items() if at < before_ms]
        self.oldest_version = max([self.oldest_version, *older])

    def change_fields(self, text, facts):
        self.text_field, self.facts = text, facts
        self.pipeline.configure(input={"text_path": text, "facts": facts})

    def restore_to(self, other):
        """Go on from a backup, with another pipeline whose topics are new."""
        file = self.pipeline.folder / "backup"
        self.pipeline.command("backup", file)
        other.configure(**self.pipeline.settings.model_dump(include={"model"}))
        limits = {"feedback_grace", "keep_messages", "forget_after"}
        other.configure(learner=self.pipeline.settings.learner.model_dump(include=limits))
        other.command("restore", file)
        assert self.cap or _observed(other.state())[2] == _observed(self.pipeline.state())[2]
        self.pipeline, self.offsets, self.sources = other, dict.fromkeys(self.offsets, 0), {}
        self.change_fields(self.text_field, self.facts)
        self.reference.messages.clear()
        self.reference.dead.clear()
        self.checkpoints = {other.state().version: self.reference.checkpoint()}
        self.oldest_version = 0

    def make_a_topic_again(self):
        role = self.rng.choice(["messages", "feedback"])
        self.pipeline.broker.delete_topic(self.pipeline.topics.by_role[role])
        self.pipeline.broker.ensure_topics(self.pipeline.topics.specs())
        self.offsets[role] = 0
        if role == "messages":
            self.reference.messages.clear()
            self.topic, self.scored, self.rescoring = [], 0, None

    def run_consumers(self, follower):
        """To the end of the backlog, through crashes on either side of any write."""
        pipeline, rng = self.pipeline, self.rng

        def commit(writer, outgoing, commit=EmbeddedWriter.commit):
            commit(writer, outgoing)
            for topic, values, *_ in outgoing:
                if topic == pipeline.topics.journal:
                    records = [Record(topic, 0, 0, 0, None, value, None) for value in values]
                    self.entries += journal.decode(records, len(self.entries))
                elif topic == pipeline.topics.dead_letters:
                    self.letters += map(json.loads, values)

        with self.monkeypatch.context() as patch:
            patch.setattr(EmbeddedWriter, "commit", self._crashing(commit, 0.1))
            for owner, name in (EmbeddedBroker, "delete_before"), (EmbeddedHousekeeping, "erase"):
                patch.setattr(owner, name, self._crashing(getattr(owner, name), 0.1))
            while True:
                patch.setattr(entries, "COMMIT_ENTRIES", rng.choice([1, 3, 30, 5000]))
                sizes = {name: rng.choice([1, 4, 30, 5000]) for name in _SIZES}
                pipeline.configure(learner=sizes, scorer={"batch_size": sizes["batch_size"]})
                if self.keep_s == FOR_EVER_S and rng.random() < 0.3:
                    pipeline.delete_cache()
                with suppress(Interrupted):
                    pipeline.learner(until_idle=True).run(pipeline.broker, Event())
                    break
                if rng.random() < 0.3:
                    follower.poll()
                    assert _observed(follower.state) == self._refolded(follower.state.version)
        self.labels += self._with_contents(self._labels_written_by(pipeline.score))
        self.scored, self.erased = self.offsets["messages"], set(self.reference.erased)

    def rescore(self):
        """Start one again and again, until it says that it is over or is left for a later round."""
        pipeline, rng, reference = self.pipeline, self.rng, self.reference
        if len(pipeline.classes()) < 2:
            return
        [first] = pipeline.broker.starts(pipeline.topics.messages).values()
        if self.rescoring is None:
            since = reference.now - rng.randrange(200_000)
            # With no earlier message to go by, a misdated one's true time cannot be known.
            held = dropwhile(self.misdated.__contains__, self.topic[first:])
            self.rescoring = RescoreReference(since, held, self.scored)
        expected, notes, rescorer = self.rescoring, [], None
        expected.pass_over(first, self.erased)

        def run():
            with suppress(Interrupted):
                rescorer.run(pipeline.broker, Event())

        with self.monkeypatch.context() as patch:
            patch.setattr(EmbeddedWriter, "commit", self._crashing(EmbeddedWriter.commit, 0.25))
            patch.setattr(terminal, "note", self._crashing(notes.append, 0.25))
            while not notes:
                if rescorer is None or rng.random() < 0.7:  # or else it has only reconnected
                    pipeline.configure(scorer={"batch_size": rng.choice([1, 4, 30])})
                    gauges = Monitor().gauges("rescorer")
                    rescorer = Rescorer(pipeline.settings, gauges, str(expected.since), False)
                labels = self._labels_written_by(run)
                written = [(int(label["source"].split(":")[2]), label["id"]) for label in labels]
                assert written == expected.take(len(written))
                self.rescored += self._with_contents(labels)
                if expected.has_begun and not notes and rng.random() < 0.3:
                    return
        assert expected.left == []
        self.rescoring = None

    def check_decisions(self, letters):
        pipeline, reference = self.pipeline, self.reference
        examples = reference.examples()
        in_force = [
            ((row["text"], row.get("headers")), row["label"], row.get("by"), _standing(row))
            for row in json_lines(pipeline.command("examples").stdout)
        ]
        assert sorted(in_force, key=str) == sorted(examples, key=str)
        assert sorted((d["offset"], d["reason"]) for d in letters) == sorted(reference.dead)

        state = pipeline.state()  # from the snapshot, which is the learner's own model
        assert state.progress.waiting == sum(k.is_waiting for k in reference.known.values())
        model = state.model
        uncapped = model.settings.changed({"max_features": 10**6})
        exact = trained(uncapped, [(content_of(*e[0]), e[1]) for e in examples])
        if self.cap is None:
            assert counts(model) == counts(exact)
        else:
            assert model.class_counts == exact.class_counts
            assert model.n_features <= self.cap
            true_counts = counts(exact)[1]
            for feature, row in counts(model)[1].items():  # eviction can only lower a count
                assert all(n <= true_counts[feature][label] for label, n in row.items())
        self.checkpoints[state.version] = reference.checkpoint()
        self.version_times[state.version] = reference.now
        return state

    def check(self, follower):
        learners = self.check_decisions(self.letters)
        follower.catch_up()
        assert _observed(learners) == _observed(follower.state) == self._refolded(len(self.entries))

        # Every label that was sent is among some example's votes, or is a dead letter.
        changes = [body for _, body in self.entries if isinstance(body, Change) and body.after]
        votes = {(v.record_ts, v.offset) for change in changes for v in change.after.votes}
        refused = {letter["offset"] for letter in self.letters}
        lost = [place for place in self.sent if place not in votes and place[1] not in refused]
        assert set(lost) <= self.reference.crowded_out

    def check_labels(self):
        """An erased message that no scorer had reached is a dead letter."""
        sent = iter(self.messages)
        for label, _ in self.labels:
            for id, source, _ in sent:
                if (id, source) == (label["id"], label["source"]):
                    break
                assert id in self.reference.erased
        assert {id for id, _, _ in sent} <= self.reference.erased
        written = self.labels + self.rescored
        contents = {_identity(label): content for label, content in written}
        labels = [label for label, _ in written]
        assert not not_their_versions_answers(
            labels, self.entries, lambda x: contents[_identity(x)]
        )

    def check_a_later_replay(self):
        self.monkeypatch.setattr(merge, "now_ms", lambda: self.reference.now + 2 * YEAR_MS)
        replayed, live = self.pipeline.replayed_model(), self.pipeline.state().model
        assert replayed.class_counts == live.class_counts
        assert self.cap or counts(replayed) == counts(live)

    def _read(self, value):
        """A message's text and headers, under the present fields."""
        if isinstance(value, bytes):
            return parts_of(read_message(value).content)
        return value[self.text_field], f"tier={value['tier']}" if self.facts else None

    def _with_contents(self, labels):
        values = {(id, source): value for id, source, value in self.messages}
        return [(x, content_of(*self._read(values[x["id"], x["source"]]))) for x in labels]

    def _record(self, id):
        tier = self.rng.choice(["gold", "basic"])
        return {"id": id, "text": self._text(), "subject": self._text(), "tier": tier}

    def _crashing(self, write, chance):
        def write_or_crash(*arguments):
            crash = self.rng.random() < chance
            if not crash or self.rng.random() < 0.5:
                write(*arguments)
            if crash:
                raise Interrupted("a crash")

        return write_or_crash

    def _labels_written_by(self, action):
        broker, topic = self.pipeline.broker, self.pipeline.topics.labels
        before = broker.ends(topic)
        action()
        batches = read_between(broker, before, broker.ends(topic))
        return [json.loads(record.value) for records in batches for record in records]

    def _refolded(self, version):
        state = JournalState()
        state.apply(self.entries[:version])
        return _observed(state)

    def _some_id(self):
        return str(len(self.messages) // 2 + self.rng.randint(-8, 3))

    def _text(self):
        return " ".join([*self.rng.choices(WORDS, k=4), f"n{self.rng.getrandbits(24)}"])

    def _labelled(self, **fields):
        rng, now = self.rng, self.reference.now
        if rng.random() < 0.4:
            fields["ts"] = now // 20_000 * 20_000 - rng.randrange(5) * 20_000
        elif rng.random() < 0.03:
            fields["ts"] = now + 2 * DAY_MS
        fields["by"] = rng.choice([None, *LABELLERS])
        fields["machine"] = rng.random() < 0.25
        return fields | {"label": rng.choice(["a", "a", "b", "b", "c", None])}

    def _next_source(self):
        return f"{self.pipeline.topics.messages}:0:{self.offsets['messages']}"

    def _send_message(self, key, id, value, stamp=None):
        self.sources[key], self.values[key] = self._next_source(), value
        self.messages.append((id, self.sources[key], value))
        offset = self._publish(value, stamp=stamp, role="messages")
        self.topic.append((offset, id, self.reference.now))
        self.misdated |= {self.topic[-1]} if stamp else set()
        self.reference.message(key, value)

    def _send_feedback(self, key, fields, seed=False, stamp=None):
        stamp, seed = stamp or self.reference.now, seed and not fields["machine"]
        if stamp > self.reference.now and fields.get("ts", 0) > self.reference.now:
            del fields["ts"]
        offset = self._publish(fields, [(SEED, b"")] if seed else [], stamp)
        said = fields["label"], fields["by"], _standing(fields | {"seed": seed})
        vote = Vote(*said, fields.get("ts", stamp), stamp, offset)
        content = (fields["text"], fields.get("headers")) if "text" in fields else None
        self.reference.feedback(key, vote, content, "ts" in fields)
        self.sent.append((stamp, offset))
        if not isinstance(key, tuple) and "source" not in fields:
            self.to_repeat.append((key, fields, seed))

    def _request(self, control):
        outgoing = controls.request("", control)
        return self._publish(outgoing.values[0], outgoing.headers)

    def _publish(self, value, headers=(), stamp=None, role="feedback"):
        stamps = [stamp or self.reference.now]
        self.pipeline.send(role, [value], headers=headers, timestamps_ms=stamps)
        self.offsets[role] += 1
        return self.offsets[role] - 1


_SIZES = ["batch_size", "snapshot_every_entries"]


def _identity(label):
    return id(label)


def _standing(row):
    return 0 if row.get("machine") else 1 if row.get("seed") else 2


def _observed(state):
    probabilities = state.model.score([*WORDS, " ".join(WORDS)]).probabilities
    return state.version, counts(state.model), probabilities.tolist()


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + 12))
def test_any_history_in_any_batches_ends_as_the_reference_does(pipeline, monkeypatch, seed):
    machine = Machine(pipeline, seed, monkeypatch)
    pipeline.broker.ensure_topics(pipeline.topics.specs())
    with closing(Follower(pipeline.broker, pipeline.topics)) as follower:
        for _ in range(10):
            if machine.deletes and machine.rng.random() < 0.25:
                machine.make_a_topic_again()
            if machine.changes_fields and machine.rng.random() < 0.3:
                text, facts = map(machine.rng.choice, [["text", "subject"], [[], ["tier"]]])
                # A new model would remember its facts, and read them even once they are not named.
                machine.change_fields(text, facts if machine.entries else [])
            for _ in range(machine.rng.choice([1, 10, 25, 50])):
                machine.step()
            if machine.rng.random() < 0.6:
                machine.rescore()
            machine.run_consumers(follower)
            machine.check(follower)
        for _ in range(5):  # by which a replay can tell that an earlier clock was wrong
            machine.reference.advance(machine.reference.now + 1)
            machine.message()
            machine.nonsense()
        machine.run_consumers(follower)
        machine.check(follower)
    machine.check_labels()
    # Where history is gone, a replay has to rebuild the index.
    if not machine.deletes and (machine.keep_s == FOR_EVER_S or not machine.oldest_version):
        machine.check_a_later_replay()


def test_after_a_restore_to_the_other_kind_of_broker_every_decision_is_the_same(
    pipeline, on_kafka, monkeypatch, tmp_path
):
    machine = Machine(pipeline, FIRST_SEED + (on_kafka.settings.client == "confluent"), monkeypatch)
    machine.reference.advance(time.time_ns() // 10**6 - DAY_MS)  # or Kafka's retention would delete
    on_kafka.configure(topics={"partitions": 1})
    on_kafka.topics = on_kafka.settings.topics
    with Pipeline(str(tmp_path / "last"), None, "last", tmp_path) as last:
        for other in on_kafka, last, None:
            for _ in range(2):
                for _ in range(80):  # Kafka stamps the journal with the real time
                    machine.step(but=[machine.compact, machine.erase])
                machine.pipeline.learn()
                machine.check_decisions(machine.pipeline.read("dead_letters"))
            if other:
                machine.restore_to(other)
