"""The consumer of the deferred topic, which labels its messages with the teacher's help."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from hashlib import blake2b
from threading import Event

import numpy as np
import orjson
from msgspec.structs import asdict

from consumers import journal
from consumers.brokers.base import Broker, Member, Outgoing, Positions, Record, TopicSpec
from consumers.brokers.ranges import reached
from consumers.erasure import is_about
from consumers.heartbeat import learner_running
from consumers.journal.follower import Follower
from consumers.monitor import Gauges
from consumers.output import Output, Scored, ToCommit
from consumers.scorer import Scorer
from consumers.settings import Settings
from consumers.teacher import deferred
from consumers.teacher.asking import Asker
from consumers.teacher.settings import NAME, NO_CLASS, TeacherSettings
from consumers.teacher.usage import Usage
from stream_nb.cascade import REMEMBERED, to_ask
from stream_nb.content import text_of
from stream_nb.core import Model, Results, in_order
from stream_nb.errors import BadRecord, SettingsError
from stream_nb.labels import class_for, fold_label

log = logging.getLogger(__name__)

_MOST_ROUNDS = 16  # a batch has at most this many times `teacher.concurrency` messages
_LEARNED_WITHIN_S = 5


class Teacher(Scorer):
    """Labels the messages that scorers pass on, asking an LLM if the newest model is still unsure.

    Once the LLM (the "teacher") has replied, one transaction writes the labels and sends the LLM's
    answers as feedback. The next small batch waits until those are learned, which can save calls.
    """

    def __init__(self, settings: Settings, gauges: Gauges, until_idle: bool = False) -> None:
        super().__init__(settings, gauges, until_idle)
        self._teacher = teacher = settings.teacher
        if not teacher.url:
            raise SettingsError("there is no teacher: set teacher.url and teacher.model")
        self._topic, self._group = teacher.topic, teacher.group
        self._asker, self._size = Asker(teacher), teacher.concurrency
        self._answers: dict[bytes, str | None] = {}  # by the text's hash, oldest first
        self._classes: dict[str, str] = {}  # the classes that `_answers` were chosen from
        self._has_taught = False

    def run(self, broker: Broker, stop: Event) -> None:
        self._broker = broker
        broker.ensure_topics([TopicSpec(self._topic, self._settings.topics.partitions, False)])
        with self._asker.connected(broker, stop):
            self._asker.start()
            super().run(broker, stop)

    def _start_of_new_group(self, broker: Broker) -> Positions | None:
        return None  # read from the start of the topic

    def _prepare(self, broker: Broker, model: Model) -> None:
        if len(offered_classes(self._teacher, model)) < 2:
            log.warning("nothing is asked until there are two classes; set teacher.classes")

    def _most_records(self, model: Model) -> int:
        most, cap = super()._most_records(model), self._teacher.calls_per_day
        self.gauges.teacher_used(**asdict(self._asker.usage.today), calls_per_day=cap)
        return min(most, self._size) if self._asker.is_available() else most

    def _commit(
        self, records: list[Record], member: Member, follower: Follower, output: Output, stop: Event
    ) -> ToCommit:
        self._state = None  # if an error leaves the model half updated, `run` will load a new one
        self._await_learner(follower, stop)
        state = copy(follower.state)  # copied, since `not_erased` below advances `follower.state`
        scored = output.score(list(map(deferred.original, records)), state)

        def not_erased(rows: Iterable[int]) -> list[int]:
            """Catch up with the journal, and drop the rows whose messages have been erased."""
            follower.catch_up(stable=True)
            self.gauges.working()
            now, reading = follower.state, self._settings.input.for_model(state.model.settings)
            hashes = now.erased | output.erased_at(now.progress.base)
            return [row for row in rows if not is_about(scored.records[row], reading, hashes)]

        answers = self._answers_to(scored, state.model, not_erased)
        is_taught = np.isin(np.arange(len(scored.records)), list(answers))
        own, taught = scored.only(~is_taught, with_refused=True), scored.only(is_taught)
        labels = list(answers.values())
        self._count_spot_checks(taught.results, labels)
        taught = taught._replace(results=_overruled(taught.results, labels, self._classes), by=NAME)
        batch = output.batch([own, taught], state)
        feedback = _feedback(self._settings.topics.feedback, taught, labels)
        self._state, self._has_taught = follower.state, bool(feedback.values)
        with self._batch_size.timing(len(records)):
            member.commit([*batch.outgoing, feedback])
        return batch

    def _await_learner(self, follower: Follower, stop: Event) -> None:
        """Give a running learner a moment to learn the last batch's answers."""
        broker, topics = self._broker, self._settings.topics
        if not self._has_taught or learner_running(broker, topics) is False:
            return
        sent = broker.ends(topics.feedback, stable=True)
        deadline = time.monotonic() + _LEARNED_WITHIN_S
        while not stop.is_set() and time.monotonic() < deadline:
            read = journal.feedback_read(broker, topics.feedback, follower.state.progress)
            if reached(read, sent):
                return
            follower.poll(0.02)

    def _answers_to(
        self, scored: Scored, model: Model, not_erased: Callable[[Iterable[int]], list[int]]
    ) -> dict[int, str]:
        """Ask the teacher (a language model) to label the messages that `to_ask` chooses.

        Return the teacher's labels, keyed and ordered by each message's row in `scored`.
        """
        teacher, usage = self._teacher, self._asker.usage
        if (classes := offered_classes(teacher, model)) != self._classes:
            self._classes, self._answers = classes, {}
        # Stop checking the model's confident answers once half of the day's calls are spent.
        spot_checks = teacher.spot_checks * (2 * usage.calls_left > teacher.calls_per_day)
        wanted = to_ask(scored.results, scored.messages.sources, spot_checks) & (len(classes) > 1)
        rows = not_erased(np.flatnonzero(wanted).tolist())
        texts = {
            row: text for row in rows if (text := text_of(scored.messages.contents[row]).strip())
        }
        new = {text: row for row, text in texts.items() if _hash(text) not in self._answers}

        def still_wanted(some: list[str]) -> list[str]:
            return [texts[row] for row in not_erased(new[text] for text in some)]

        replies = self._asker.ask(new, classes, still_wanted)
        self._answers |= {_hash(text): label for text, label in replies.items()}
        labels = {row: self._answers.get(_hash(text)) for row, text in texts.items()}
        while len(self._answers) > REMEMBERED:
            del self._answers[next(iter(self._answers))]
        # Size the next batch so that it is likely to need about `concurrency` calls.
        fitting = min(len(wanted) / max(len(new), 1), _MOST_ROUNDS) * teacher.concurrency
        self._size = max(teacher.concurrency, min(int(fitting), 2 * self._size))
        return {row: label for row, label in labels.items() if label}

    def _count_spot_checks(self, results: Results, labels: Sequence[str]) -> None:
        """Record how often the teacher agreed with the model, where both gave a label."""
        answers = zip(labels, results.answers, results.trained, strict=True)
        if agreed := [theirs == ours for theirs, ours, trained in answers if trained and ours]:
            self._asker.usage.add(Usage(spot_checks=len(agreed), agreed=sum(agreed)))


def offered_classes(teacher: TeacherSettings, model: Model) -> dict[str, str]:
    """Return {class: description} for the LLM to choose from, named as the classifier has them."""
    settings, offered = model.settings, {}
    given = teacher.classes or dict.fromkeys(map(str, settings.labels or model.classes), "")
    for name, description in given.items():
        # Skip a class that the `relabel --drop` command removed: its new name is empty.
        if meant := settings.renamed.get(fold_label(name), name):
            try:
                offered[str(class_for(meant, settings, model.classes))] = description
            except BadRecord as error:
                raise SettingsError(f"teacher.classes: {error.detail}") from None
    return offered


def _overruled(results: Results, answers: Sequence[str], classes: Mapping[str, str]) -> Results:
    """Put the teacher's answers in place of the model's.

    `NO_CLASS` gives a message no label, and the reason `unfamiliar`.
    """
    new = Results.blank(in_order({*results.labels, *classes}), len(answers))
    new.put(range(len(answers)), results)
    number = {label: column for column, label in enumerate(new.labels)}
    new.choices[:] = [number.get(answer, -1) for answer in answers]
    new.probabilities[~results.trained] = 0
    new.unfamiliar[new.choices < 0] = True
    new.no_evidence[~results.trained | (new.choices < 0)] = False
    new.trained[:], new.too_few_labels[:] = True, False
    return new


def _feedback(topic: str, taught: Scored, answers: Sequence[str]) -> Outgoing:
    ids, _, sources, _ = taught.messages
    rows = [row for row in zip(ids, answers, sources, strict=True) if row[1] != NO_CLASS]
    values = [
        orjson.dumps({"id": id, "label": label, "source": source, "by": NAME, "machine": True})
        for id, label, source in rows
    ]
    return Outgoing(topic, values, [id.encode() for id, _, _ in rows])


def _hash(text: str) -> bytes:
    return blake2b(text.encode(errors="replace"), digest_size=16).digest()
