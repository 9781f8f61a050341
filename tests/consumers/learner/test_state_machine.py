"""Random histories, through the real learner and scorer and through a simple reference."""

import random
from contextlib import closing, suppress
from threading import Event

import pytest

from consumers.brokers.base import Interrupted
from consumers.brokers.embedded.broker import EmbeddedWriter
from consumers.journal.follower import Follower
from consumers.journal.state import JournalState
from consumers.learner import decisions
from consumers.learner.controls import ROLLBACK, SEED
from tests.consumers.learner.reference import Reference, Said
from tests.consumers.pipeline import counts, json_lines, not_their_versions_answers, trained

WORDS = "good bad not fine late gate crew seat bag lost kind rude tea wifi :) !".split()  # noqa: SIM905
GRACE_S = 25
FOR_EVER_S = 10**8


class Machine:
    def __init__(self, pipeline, seed):
        self.pipeline, self.rng = pipeline, random.Random(seed)
        # A rebuilt index does not know which messages have left it, so a history has one or other.
        self.keep_s = 60 if seed % 3 == 0 else FOR_EVER_S
        forget_s = 150 if seed % 2 else FOR_EVER_S
        self.cap = 150 if seed % 4 == 1 else None
        pipeline.configure(
            learner={"feedback_grace": GRACE_S, "keep_messages": self.keep_s},
            model={"max_features": self.cap or 10**6, "weighted": seed % 5 > 0},
        )
        pipeline.configure(learner={"forget_after": forget_s, "snapshots_kept": 2})
        self.reference = Reference(GRACE_S * 1000, self.keep_s * 1000, forget_s * 1000)
        self.reference.advance(1_700_000_000_000)
        self.sources, self.texts = {}, {}  # of each key, and of each source
        self.sent, self.checkpoints, self.feedback_offset = [], {0: {}}, 0

    def step(self):
        rng, reference = self.rng, self.reference
        actions = {
            self.message: 20,
            self.messages_that_share_an_id: 3,
            self.feedback: 40,
            self.feedback_on_a_shared_id: 8,
            self.repeat: 10,
            self.nonsense: 2,
            self.rollback: 2,
        }
        reference.advance(reference.now + rng.choice([1, 1000, 2000, 4000]))
        rng.choices(list(actions), list(actions.values()))[0]()
        reference.advance(reference.now)

    def message(self):
        id = self._some_id()
        self._send_message(id, id, self.reference.messages.get(id, [self._text()])[0])

    def messages_that_share_an_id(self):
        id = f"shared-{len(self.texts)}"
        for _ in range(2):
            self._send_message((id, self._next_source()), id, self._text())

    def feedback(self):
        id, kind = self._some_id(), self.rng.random()
        if kind < 0.1:
            text = f"text without an id {self.rng.randrange(5)}"
            self._send_feedback(text, self._labelled(text=text))
        elif kind < 0.3:
            self._send_feedback(
                id, self._labelled(id=id, text=self._text()), self.rng.random() < 0.4
            )
        elif kind < 0.4 and self.reference.held(id):
            self._send_feedback(id, self._labelled(id=id, source=self.sources[id]))
        else:
            self._send_feedback(id, self._labelled(id=id))

    def feedback_on_a_shared_id(self):
        keys = [key for key in self.sources if isinstance(key, tuple) and self.reference.held(key)]
        if not keys:
            return self.nonsense()
        id, source = key = self.rng.choice(keys)
        if self.rng.random() < 0.8:
            return self._send_feedback(key, self._labelled(id=id, source=source))
        self.reference.dead.append((self._publish(self._labelled(id=id)), "ambiguous_id"))

    def repeat(self):
        self._send_feedback(*self.rng.choice(self.sent)) if self.sent else self.nonsense()

    def nonsense(self):
        self.reference.dead.append((self._publish({"id": "1"}), "no_label"))

    def rollback(self):
        version = self.rng.choice(list(self.checkpoints)[-4:])
        self._publish(b"{}", [(ROLLBACK, b"%d" % version)])
        self.reference.roll_back(self.checkpoints[version])

    def run_consumers(self, monkeypatch):
        """To the end of the backlog, through crashes on either side of any commit."""
        pipeline, rng, commit = self.pipeline, self.rng, EmbeddedWriter.commit

        def commit_or_crash(writer, outgoing):
            crash = rng.random() < 0.1
            if not crash or rng.random() < 0.5:
                commit(writer, outgoing)
            if crash:
                raise Interrupted("a crash")

        with monkeypatch.context() as patch:
            patch.setattr(EmbeddedWriter, "commit", commit_or_crash)
            patch.setattr(decisions, "CHUNK", rng.choice([1, 3, 5000]))
            while True:
                sizes = {name: rng.choice([1, 4, 30, 5000]) for name in _SIZES}
                pipeline.configure(learner=sizes, scorer={"batch_size": sizes["batch_size"]})
                if self.keep_s == FOR_EVER_S and rng.random() < 0.3:
                    pipeline.delete_cache()
                with suppress(Interrupted):
                    pipeline.learner(until_idle=True).run(pipeline.broker, Event())
                    break
        pipeline.score()

    def check(self, follower):
        pipeline, reference = self.pipeline, self.reference
        examples = reference.examples().values()
        exported = json_lines(pipeline.command("examples").stdout)
        assert sorted((row["text"], row["label"]) for row in exported) == sorted(examples)
        letters = [(letter["offset"], letter["reason"]) for letter in pipeline.read("dead_letters")]
        assert sorted(letters) == sorted(reference.dead)

        follower.poll()
        learners, refolded = (
            pipeline.state(),
            JournalState(),
        )  # the snapshot is the learner's own model
        for entry in pipeline.entries():
            refolded.apply([entry])
        assert _observed(learners) == _observed(follower.state) == _observed(refolded)
        assert learners.progress.waiting == sum(s.is_waiting for s in reference.said.values())

        model, exact = learners.model, trained(learners.model.settings, examples)
        if self.cap is None:
            assert counts(model) == counts(exact)
        else:
            assert model.class_counts == exact.class_counts
            assert model.n_features <= self.cap
            assert model.arrays.counts.occupied()[:, 2:].max(initial=0) <= len(examples)
        self.checkpoints[learners.version] = dict(reference.said)

    def _some_id(self):
        return str(len(self.texts) // 2 + self.rng.randint(-8, 3))

    def _text(self):
        return " ".join([*self.rng.choices(WORDS, k=4), f"n{self.rng.getrandbits(24)}"])

    def _labelled(self, **fields):
        if self.rng.random() < 0.4:
            fields["ts"] = self.reference.now // 20_000 * 20_000 - self.rng.randrange(5) * 20_000
        return fields | {"label": self.rng.choice(["a", "a", "b", "b", "c", None])}

    def _next_source(self):
        return f"{self.pipeline.topics.messages}:0:{len(self.texts)}"

    def _send_message(self, key, id, text):
        source = self.sources[key] = self._next_source()
        self.texts[source] = text
        now = [self.reference.now]
        self.pipeline.send("messages", [{"id": id, "text": text}], timestamps_ms=now)
        self.reference.message(key, text)

    def _send_feedback(self, key, fields, seed=False):
        now, offset = self.reference.now, self._publish(fields, [(SEED, b"")] if seed else [])
        said = Said(fields["label"], fields.get("text"), seed, fields.get("ts", now), offset, now)
        self.reference.feedback(key, said)
        if "source" not in fields:
            self.sent.append((key, fields, seed))

    def _publish(self, value, headers=()):
        now = [self.reference.now]
        self.pipeline.send("feedback", [value], headers=headers, timestamps_ms=now)
        self.feedback_offset += 1
        return self.feedback_offset - 1


_SIZES = ["batch_size", "snapshot_every_entries"]


def _observed(state):
    probabilities = state.model.score([*WORDS, " ".join(WORDS)]).probabilities
    return state.version, counts(state.model), probabilities.tolist()


@pytest.mark.parametrize("seed", range(12))
def test_any_history_in_any_batches_ends_as_the_reference_does(pipeline, monkeypatch, seed):
    machine = Machine(pipeline, seed)
    pipeline.broker.ensure_topics(pipeline.topics.specs())
    with closing(Follower(pipeline.broker, pipeline.topics)) as follower:
        for _ in range(10):
            for _ in range(machine.rng.choice([1, 10, 25, 50])):
                machine.step()
            machine.run_consumers(monkeypatch)
            machine.check(follower)
    labels, texts = pipeline.read("labels"), machine.texts
    assert [label["source"] for label in labels] == list(texts)
    assert not not_their_versions_answers(labels, pipeline.entries(), lambda r: texts[r["source"]])
