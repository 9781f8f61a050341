"""A learner, three scorers and any teachers under traffic, and what can happen to them."""

import random
import shutil
import signal
import time
import uuid
from collections import Counter
from contextlib import ExitStack, closing, suppress
from itertools import count
from typing import NamedTuple

from consumers import controls, journal
from consumers.brokers.base import Interrupted, Outgoing, OutOfRange
from consumers.brokers.ranges import reached
from consumers.teacher import deferred
from consumers.teacher.usage import usage_today
from consumers.times import now_ms
from tests.consumers.brokers.support import until
from tests.consumers.pipeline import Pipeline
from tests.faults.processes import Process
from tests.faults.unreliable import MAX_WAIT_S, unreliable_server
from tests.faults.workload import LABELS, Workload

_TIMEOUTS = {"session_timeout_s": 2, "transaction_timeout_s": 3, "writer_transaction_timeout_s": 3}
_FREEZE_S = 3.5  # past all of those

KILLS = ["kill_scorer", "kill_learner", "kill_learner_and_delete_cache"]
COMMANDS = ["relabel", "rollback_by", "erase", "compact"]
OTHERS = [
    "scorer_joins_and_another_leaves",
    "freeze_scorer_and_learner",
    "second_learner",
    "second_learner_while_the_first_is_frozen",
]
OF_TEACHERS = ["kill_teacher", "freeze_teacher", "teacher_joins_and_another_leaves"]


class Rescore(NamedTuple):
    since_ms: int
    ends: dict  # how far the scorers had come
    processes: list

    @property
    def is_over(self):
        return any("new labels" in process.log for process in self.processes)

    @property
    def is_running(self):
        return any(process.exit_code is None for process in self.processes)


class Deployment(ExitStack):
    """Its own topics, and consumers that all use one client. The traffic comes from confluent.

    With a `cap`, there are two teachers too, which share that many calls.
    """

    def __init__(self, address, client, folder, seed, transactions, cap):
        super().__init__()
        self.client, self._transactions = client, transactions
        self.problems, self.load, self._rng = [], Workload(seed), random.Random(seed)
        self.journals = []  # what the journal held before each deletion from it
        self.rescores = []
        self.struck = Counter()  # the moments at which faults are known to have come
        prefix = f"faults-{uuid.uuid4().hex[:8]}"
        folder.mkdir()
        self.pipeline = self.enter_context(
            Pipeline(
                address,
                None,
                prefix,
                folder,
                topics={"partitions": 3},
                output={"routes": {"red": f"{prefix}.red", "*": f"{prefix}.rest"}},
                kafka=_TIMEOUTS | {"connect_timeout_s": 4},
                scorer={"batch_size": 8},  # so that commits overlap the next batch
                learner={"batch_size": 20, "snapshot_every_entries": 300},
            )
        )
        self.stand_in = self.enter_context(unreliable_server(seed)) if cap else None
        if cap:
            limits = {"calls_per_day": cap, "max_wait": MAX_WAIT_S, "spot_checks": 0.2}
            classes = {"classes": dict.fromkeys(LABELS, "a colour")}
            self.pipeline.configure(teacher=self.stand_in.settings | limits | classes)
            self.load.vague = 0.3
        self._broker, self._topics = self.pipeline.broker, self.pipeline.topics
        patiently(lambda: self._broker.ensure_topics(self._topics.specs()))
        self._writer, self._numbers, self._state_dir = None, count(), folder / "state"
        self.callback(self._close_writer)
        self.learner = self._spawn("learner")
        self.scorers = [self._spawn("scorer") for _ in range(3)]
        self.teachers = [self._spawn("teacher") for _ in range(2 if cap else 0)]
        self._spared = 0  # the first so many have been at work since the last recovery

    def send(self):
        messages, feedback = self.load.messages(40), self.load.feedback(6)
        self._write(
            Outgoing(self._topics.messages, messages, messages),
            Outgoing(self._topics.feedback, feedback),
        )

    def await_a_bad_moment(self, role):
        """Mostly the one when records have just been written, and are not yet committed."""
        topic, deadline = self._topics.by_role[role], time.monotonic() + self._rng.uniform(0, 0.6)
        with suppress(Interrupted):
            while time.monotonic() < deadline:
                if self._broker.ends(topic) != self._broker.ends(topic, stable=True):
                    self.struck["in a transaction"] += 1
                    return
                time.sleep(0.003)

    def recover(self):
        """Wait until the scorers have answered everything, and the others have started."""
        self._await(self._has_scored, "the scorers stopped answering")
        for process in self.learner, *self.teachers:
            process.started()
        self._spared = 3

    def suffer(self, fault):
        if "scorer" in fault and not (fault in KILLS and self._spared):
            self.recover()
        elif "learner" in fault and (fault not in KILLS or self._rng.random() < 0.8):
            self.learner.started()  # otherwise the victim may be just starting
        if fault in COMMANDS:
            self._command_and_kill_learner(fault)
        elif fault == "rescore":
            self._rescore_and_kill_it()
        elif fault in OF_TEACHERS:
            self._await_a_teacher_at_work()
            getattr(self, fault)()
        else:
            self.send()
            self.await_a_bad_moment("journal" if "learner" in fault else "labels")
            getattr(self, fault)()
        self._restart_the_dead()

    def finish(self):
        if self.teachers:
            self._spend_the_calls()
        self._write(Outgoing(self._topics.messages, self.load.last_messages()))
        self.recover()
        self._await(self._has_taught, "the teachers stopped answering")
        self._await_rescore()
        self._await(self._has_learned, "the learner did not finish")
        self._await(lambda: not self._progress().waiting, "some feedback never met its message")
        for process in self.learner, *self.scorers, *self.teachers:
            process.started().signal(signal.SIGTERM)
        for process in self.learner, *self.scorers, *self.teachers:
            self._expect(process.wait() == 0, process, "did not stop cleanly")

    def kill_scorer(self):
        self.scorers.pop(self._rng.randrange(self._spared)).kill()
        self._spared -= 1
        self.scorers.append(self._spawn("scorer"))

    def kill_learner(self):
        self.learner.kill()
        self.learner = self._spawn("learner")

    def kill_learner_and_delete_cache(self):
        self.learner.kill()
        shutil.rmtree(self._state_dir, ignore_errors=True)
        self.learner = self._spawn("learner")

    def scorer_joins_and_another_leaves(self):
        leaving = self.scorers.pop(0).started()
        self._spared -= 1
        self.scorers.append(self._spawn("scorer"))
        self.send()
        leaving.signal(signal.SIGTERM)
        self._expect(leaving.wait() == 0, leaving, "did not stop cleanly")

    def freeze_scorer_and_learner(self):
        frozen = [self._rng.choice(self.scorers), self.learner]
        for process in frozen:
            process.signal(signal.SIGSTOP)
        self.send()
        time.sleep(_FREEZE_S)
        for process in frozen:
            process.signal(signal.SIGCONT)

    def second_learner(self):
        self._keep_one_of(self.learner, self._another_learner())

    def second_learner_while_the_first_is_frozen(self):
        self.learner.signal(signal.SIGSTOP)
        second = self._another_learner().started()
        self.learner.signal(signal.SIGCONT)
        self._keep_one_of(self.learner, second)

    def kill_teacher(self):
        self.teachers.pop(self._rng.randrange(2)).kill()
        self.teachers.append(self._spawn("teacher"))

    def freeze_teacher(self):
        """The other teacher takes over the messages that the frozen one is asking about."""
        frozen = self._rng.choice(self.teachers)
        frozen.signal(signal.SIGSTOP)
        self.send()
        time.sleep(_FREEZE_S)
        frozen.signal(signal.SIGCONT)

    def teacher_joins_and_another_leaves(self):
        leaving = self.teachers.pop(0).started()
        self.teachers.append(self._spawn("teacher"))
        leaving.signal(signal.SIGTERM)
        self._expect(leaving.wait() == 0, leaving, "did not stop cleanly")

    def _await_a_teacher_at_work(self):
        """Return just as a call comes, or in the transaction after it, or else soon."""
        self.recover()
        self.send()
        calls, deadline = len(self.stand_in.calls), time.monotonic() + 2 * _FREEZE_S
        while len(self.stand_in.calls) == calls:
            if time.monotonic() > deadline or not patiently(self._calls_left):
                return self.await_a_bad_moment("labels")
            time.sleep(0.01)
        self.struck["after a call"] += 1
        if self._rng.random() < 0.6:
            self.await_a_bad_moment("feedback")

    def _spend_the_calls(self):
        """Send traffic until the teachers have reached their cap, and then some more."""
        self.load.vague = 1
        while patiently(self._calls_left):
            self.send()
            self._await(self._has_taught, "the teachers stopped answering")
        self.send()

    def _command_and_kill_learner(self, command):
        """The scorers must go on answering while the command is half done."""
        feedback, request = self.load.cohort(command, now_ms())
        self._write(Outgoing(self._topics.feedback, feedback))
        self._await(self._has_learned, "the learner stopped learning")
        written = ["journal", "journal"]
        if command in ("erase", "compact"):
            written.append("snapshots")
            self.journals.append(patiently(self.pipeline.entries))
        self._write(controls.request(self._topics.feedback, request))
        before = patiently(lambda: self._broker.ends(self._topics.journal))
        for _ in range(self._rng.randint(1, 3)):
            self.await_a_bad_moment(self._rng.choice(written))
        self.learner.kill()
        has_begun = before != patiently(lambda: self._broker.ends(self._topics.journal))
        if has_begun and not patiently(self._has_learned):
            self.struck[f"during {command}"] += 1
        self.send()
        self._await(self._has_scored, f"the scorers stopped answering during {command}", False)
        self.learner = self._spawn("learner")

    def _rescore_and_kill_it(self):
        """Its last process is left at work, to meet the faults that come next."""
        self._await_rescore()
        while len(patiently(self.pipeline.classes)) < 2:
            self.send()
            self._await(self._has_learned, "the learner stopped learning")
        for _ in range(3):
            self.send()
        self.recover()  # and nothing is sent until it has started, so its range is known
        ends = patiently(lambda: self._broker.ends(self._topics.messages))
        rescore = Rescore(now_ms() - self._rng.randrange(10_000, 30_000), ends, [])
        self.rescores.append(rescore)
        self._start_rescore()
        time.sleep(self._rng.uniform(0, 0.5))
        rescore.processes[-1].kill()
        for _ in range(self._rng.randint(2, 4)):
            self._await(
                lambda: rescore.is_over or "model version" in rescore.processes[-1].log,
                "a rescore did not start",
            )
            if rescore.is_over:
                return
            self.send()
            time.sleep(self._rng.uniform(0, 0.2))
            self.await_a_bad_moment("labels")
            victim = rescore.processes[-1]
            victim.signal(signal.SIGSTOP) if self._rng.random() < 0.25 else victim.kill()
            if not rescore.is_over:
                self.struck["during rescore"] += 1
                self._start_rescore().started()
            victim.signal(signal.SIGCONT)

    def _start_rescore(self):
        rescore = self.rescores[-1]
        rescore.processes.append(self._spawn("rescore", "--since", str(rescore.since_ms)))
        return rescore.processes[-1]

    def _await_rescore(self):
        self._await(
            lambda: all(last.is_over and not last.is_running for last in self.rescores[-1:]),
            "a rescore did not end",
        )

    def _another_learner(self):
        self._state_dir = self._state_dir.with_name(f"state-{next(self._numbers)}")
        return self._spawn("learner")

    def _keep_one_of(self, *learners):
        self.send()
        until(lambda: any(learner.exit_code is not None for learner in learners), 120, pause_s=0.05)
        loser, self.learner = sorted(learners, key=lambda learner: learner.exit_code is None)
        self._expect("newer learner" in loser.log, loser, "ended, but not for another learner")
        self._state_dir = self.learner.state_dir

    def _restart_the_dead(self, learner=True):
        for process in *self.scorers, *self.teachers, *[self.learner] * learner:
            self._expect(process.exit_code is None, process, "ended by itself")
        self.scorers = [s if s.exit_code is None else self._spawn("scorer") for s in self.scorers]
        self.teachers = [
            t if t.exit_code is None else self._spawn("teacher") for t in self.teachers
        ]
        if learner and self.learner.exit_code is not None:
            self.learner = self._spawn("learner")
        if self.rescores and not (self.rescores[-1].is_running or self.rescores[-1].is_over):
            self._start_rescore()  # like any command, it gives up on a long outage

    def _expect(self, is_so, process, otherwise):
        if not is_so:
            self.problems.append(
                f"{process.log_file} {otherwise} ({process.exit_code}): {process.log[-300:]}"
            )
            print(self.problems[-1], flush=True)

    def _await(self, condition, otherwise, learner=True):
        deadline = time.monotonic() + 180
        while not patiently(condition):
            assert time.monotonic() < deadline, f"{self.client}: {otherwise}"
            self._restart_the_dead(learner)
            time.sleep(0.1)

    def _has_scored(self):
        scored = self._broker.committed(self.pipeline.settings.scorer.group, self._topics.messages)
        return reached(scored, self._broker.ends(self._topics.messages))

    def _has_taught(self):
        return self._has_scored() and not deferred.waiting(self._broker, self.pipeline.settings)

    def _calls_left(self):
        teacher = self.pipeline.settings.teacher
        return max(0, teacher.calls_per_day - usage_today(self._broker, teacher).calls)

    def _has_learned(self):
        return reached(self._progress().positions, self._broker.ends(self._topics.feedback))

    def _progress(self):
        return journal.last_progress(self._broker, self._topics.journal)

    def _write(self, *outgoing):
        """After a failure it may write a record twice. The verdict goes by what the topics hold."""

        def attempt():
            try:
                self._writer = self._writer or self._broker.writer()
                self._writer.commit(outgoing)
            except Interrupted:
                self._close_writer()
                raise

        patiently(attempt)

    def _close_writer(self):
        if self._writer is not None:
            with closing(self._writer):
                self._writer = None

    def _spawn(self, role, *flags):
        environment = self.pipeline.environment(client=self.client, state_dir=str(self._state_dir))
        log_file = self.pipeline.folder / f"{next(self._numbers)}-{role}.log"
        process = Process([role, *flags], environment, log_file, self._transactions)
        process.state_dir = self._state_dir
        self.callback(process.kill)
        return process


def patiently(call):
    """The run's own calls meet the faults too."""
    deadline = time.monotonic() + 180
    while time.monotonic() < deadline:
        with suppress(Interrupted, OutOfRange, journal.Compacted):
            return call()
        time.sleep(0.2)
    return call()
