"""Consumers as real processes, forked from one that has loaded the code, to start fast."""

import faulthandler
import multiprocessing
import os
import sys
from contextlib import suppress

from tests.consumers.brokers.support import until

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.faults.preload"])


class Process:
    def __init__(self, command, environment, log_file, transactions):
        self.log_file = log_file
        log_file.touch()
        arguments = command, environment, log_file, transactions
        self._process = _FORKS.Process(target=_main, args=arguments, daemon=True)
        self._process.start()

    @property
    def log(self):
        return self.log_file.read_text()

    @property
    def exit_code(self):
        return self._process.exitcode

    def signal(self, number):
        if self.exit_code is None:
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, number)

    def wait(self):
        self._process.join(60)
        return self.exit_code

    def started(self):
        until(lambda: self.exit_code is not None or "model version" in self.log, 180, pause_s=0.05)
        return self

    def kill(self):
        self._process.kill()
        self._process.join()


def _main(command, environment, log_file, transactions):
    from consumers.cli import main
    from tests.faults import untransacted

    with log_file.open("a") as log:
        for stream in 1, 2:
            os.dup2(log.fileno(), stream)
    faulthandler.enable(2)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["stream-nb", *command]
    if not transactions:
        untransacted.install()
    main()
