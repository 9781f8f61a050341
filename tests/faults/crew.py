"""A learner and three scorers as processes, and the things that can happen to them."""

import shutil
import signal
import time

TIMEOUT_S = 4  # of sessions and transactions


class Crew:
    """Each fault is a generator that pauses once, for the rest of a share of the traffic."""

    def __init__(self, pipeline, kafka, scorer_module, rng):
        self._pipeline, self._kafka, self._rng = pipeline, kafka, rng
        self._modules = {"learner": "consumers", "scorer": scorer_module}
        self._state_dir = pipeline.folder / "state"
        self.learner = self._spawn("learner")
        self.scorers = [self._spawn("scorer") for _ in range(3)]

    @property
    def everyone(self):
        return [self.learner, *self.scorers]

    def check_alive(self):
        for process in self.everyone:
            assert process.poll() is None, f"{process.log_file} ended by itself:\n{process.log}"

    def all_started(self):
        for process in self.everyone:
            process.started()

    def kill_scorer(self):
        self.scorers.pop(self._rng.randrange(len(self.scorers))).end()
        self.scorers.append(self._spawn("scorer"))
        yield

    def kill_learner(self):
        self.learner.end()
        self.learner = self._spawn("learner")
        yield

    def kill_learner_and_delete_cache(self):
        self.learner.end()
        shutil.rmtree(self._state_dir)
        self.learner = self._spawn("learner")
        yield

    def scorer_joins_and_another_leaves(self):
        self.scorers.append(self._spawn("scorer").started())
        leaving = self.scorers.pop(0)
        leaving.terminate()
        yield
        assert leaving.wait(60) == 0, leaving.log

    def freeze_scorer_and_learner(self):
        frozen = [self._rng.choice(self.scorers), self.learner]
        for process in frozen:
            process.send_signal(signal.SIGSTOP)
        thaw = time.monotonic() + TIMEOUT_S + 1.5
        yield
        time.sleep(max(0, thaw - time.monotonic()))
        for process in frozen:
            process.send_signal(signal.SIGCONT)

    def second_learner(self):
        first = self._another_learner()
        yield
        self._must_give_way(first)

    def second_learner_while_the_first_is_frozen(self):
        self.learner.send_signal(signal.SIGSTOP)
        first = self._another_learner()
        self.learner.started()
        yield
        first.send_signal(signal.SIGCONT)
        self._must_give_way(first)

    def restart_broker(self):
        self._kafka.kill()
        self._kafka.start()
        yield

    def _another_learner(self):
        self._state_dir = self._state_dir.with_name(f"state-after-{self.learner.pid}")
        first, self.learner = self.learner, self._spawn("learner")
        return first

    def _must_give_way(self, first):
        first.says("stream-nb: ")
        assert first.wait(60) == 1 and "newer learner" in first.log, first.log

    def _spawn(self, role):
        module = self._modules[role]
        return self._pipeline.spawn(role, module=module, state_dir=str(self._state_dir))
