"""The teacher's server in the fault run: a stand-in that is slow, fails, limits and hangs."""

import random
import time
from collections import Counter
from contextlib import contextmanager
from threading import Timer

from consumers.teacher.settings import NO_CLASS
from tests.consumers.teacher.stand_in import Status, completion, standing_in
from tests.faults.workload import LABELS

MAX_WAIT_S = 1
_MISHAPS = {None: 800, "slow": 140, "fails": 20, "limits": 10, "garbles": 20, "hangs": 7, "down": 3}


def opinion(text):
    """The stand-in's label for a text: mostly its last word if that is a label, or else a guess."""
    rng, word = random.Random(text), text.split()[-1]
    return word if word in LABELS and rng.random() < 0.8 else rng.choice([*LABELS, NO_CLASS])


@contextmanager
def unreliable_server(seed):
    """Yield a `StandIn` whose `mishaps` counts what it has done wrong."""
    rng = random.Random(seed)

    def answer(text):
        [mishap] = rng.choices(list(_MISHAPS), list(_MISHAPS.values()))
        server.mishaps.update([mishap] if mishap else [])
        match mishap:
            case "slow":
                time.sleep(rng.uniform(0, MAX_WAIT_S / 3))
            case "hangs":
                time.sleep(3 * MAX_WAIT_S)
            case "fails":
                return Status(500)
            case "limits":
                return Status(429, {"Retry-After": "1"})
            case "garbles":
                return completion('{"label": "re', "length")
            case "down":  # for long enough that messages go on without the teacher
                server.trial = Status(503)
                Timer(2 * MAX_WAIT_S, setattr, [server, "trial", "praise"]).start()
        return server.trial if isinstance(server.trial, Status) else opinion(text)

    with standing_in(answer) as server:
        server.mishaps = Counter()
        yield server
