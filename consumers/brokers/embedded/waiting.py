"""SQLite cannot announce a write, so an idle consumer looks again at short intervals."""

import time
from collections.abc import Callable

from consumers.brokers.base import Record

_INTERVAL_S = 0.02


def wait_for_records(
    read: Callable[[int], list[Record]], timeout_s: float, max_records: int
) -> list[Record]:
    deadline = time.monotonic() + timeout_s
    while not (records := read(max_records)) and (left_s := deadline - time.monotonic()) > 0:
        time.sleep(min(left_s, _INTERVAL_S))
    return records
