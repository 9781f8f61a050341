"""What a server hears from the learner through the journal: receipts, and signs of life."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from consumers.journal import Entry, Receipt

WAIT_S = 15  # for a receipt

_LOOK_EVERY_S = 0.005
_TRUSTED_FOR_S = 30  # an idle learner writes nothing, so after this long we no longer know
_ANSWERS_WITHIN_S = 2


class LearnerWatch:
    """The follower's thread calls `hear` and sets `is_stalled`. The rest is for requests."""

    def __init__(self, feedback_topic: str, is_local: bool) -> None:
        """A local learner runs in this process, which would have stopped without it."""
        self._topic, self._is_local = feedback_topic, is_local
        self._collections: dict[int, dict[str, Receipt]] = {}
        self._heard = float("-inf")
        self.is_stalled = self._is_silent = False

    @property
    def is_running(self) -> bool:
        return self._is_local or not (self.is_stalled or self._is_silent)

    def hear(self, entries: Sequence[Entry]) -> None:
        if entries:
            self._heard, self.is_stalled, self._is_silent = time.monotonic(), False, False
        receipts = {
            f"{self._topic}:{body.partition}:{body.offset}": body
            for _, body in entries
            if isinstance(body, Receipt)
        }
        for collection in list(self._collections.values()):
            collection.update(receipts)

    @contextmanager
    def receipts(self) -> Iterator[dict[str, Receipt]]:
        """Those that come during the block, by source. One may come before its write returns."""
        collection: dict[str, Receipt] = {}
        self._collections[id(collection)] = collection
        try:
            yield collection
        finally:
            del self._collections[id(collection)]

    async def wait_for(self, condition: Callable[[], bool], timeout_s: float = WAIT_S) -> None:
        deadline = time.monotonic() + timeout_s
        while not condition() and self.is_running and time.monotonic() < deadline:
            await asyncio.sleep(_LOOK_EVERY_S)

    async def check_running(self) -> None:
        """Call it after sending feedback. If the learner has long been quiet, see if it stirs."""

        def is_heard() -> bool:
            return self._is_local or time.monotonic() - self._heard < _TRUSTED_FOR_S

        await self.wait_for(is_heard, _ANSWERS_WITHIN_S)
        self._is_silent = not is_heard()
