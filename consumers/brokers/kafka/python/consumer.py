"""KafkaConsumer, polled only when it has something to do.

Its `poll` is costly even when idle, and throws away a join that finishes between two calls. So the
join runs on the client's own thread, and we wait here for it or for a fetch to come back.
"""

import sys
import threading
import time
from collections.abc import Set as AbstractSet
from contextlib import suppress
from itertools import chain
from typing import Any

from kafka import KafkaConsumer, TopicPartition
from kafka import errors as codes

from consumers.brokers.base import (
    BrokerError,
    Interrupted,
    OutOfRange,
    Partition,
    Positions,
    Record,
)
from consumers.brokers.kafka.client import CLOSE_TIMEOUT_S, Assignment
from consumers.brokers.kafka.errors import explain
from consumers.brokers.kafka.python.unpacking import Unpacker

_NOTHING_IN_FLIGHT_S = 0.25  # how long to rest while there is no partition or broker to fetch from


class PythonConsumer:
    def __init__(self, config: dict[str, Any], group: str | None, topic: str | None) -> None:
        self.assignment: Assignment | None = None
        self._group = group
        self._action = f"read {topic} in group {group}"
        self._reading: list[Any] = []
        self._joining: Any = None
        self._news = threading.Event()
        self._in_flight = False
        self._patience_s = config["bootstrap_timeout_ms"] / 1000
        self._stalled_since: float | None = None
        try:
            self._consumer = _Consumer(group_id=group, **config)
        except codes.KafkaError as error:
            raise Interrupted(f"cannot reach Kafka: {error}") from None
        self._fetcher = self._consumer._fetcher
        self._fetcher.PartitionRecords = Unpacker
        if group is not None:
            self._consumer.subscribe([topic])

    def start(self, positions: Positions) -> None:
        self._reading = [TopicPartition(*partition) for partition in positions]
        if self._group is None and positions:
            self._action = f"read {', '.join(sorted({topic for topic, _ in positions}))}"
            self._consumer.assign(self._reading)
            # Left to itself, a new client waits 100 ms before it asks where the partitions are.
            self._consumer._manager.call_soon(self._consumer._cluster.refresh_metadata)
        for partition in self._reading:
            self._consumer.seek(partition, positions[partition])
        self._news.set()

    def fetch(self, timeout_s: float) -> tuple[list[Record], Positions]:
        # The client never goes back to its bootstrap servers, so once the brokers it last heard of
        # are gone, only a new one can find the cluster.
        if self._stalled_since and time.monotonic() - self._stalled_since > self._patience_s:
            raise Interrupted(f"cannot {self._action}: no broker answers")
        try:
            if self._group is not None and not self._keep_membership(timeout_s):
                return [], {}
            return self._fetch(timeout_s)
        except codes.KafkaError as error:
            raise self._explain(error) from None

    def hold(self, partitions: AbstractSet[Partition]) -> None:
        self._consumer.pause(*(p for p in self._reading if p in partitions))
        self._consumer.resume(*(p for p in self._reading if p not in partitions))
        self._news.set()

    def close(self) -> None:
        with suppress(codes.KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=CLOSE_TIMEOUT_S * 1000)

    def _keep_membership(self, timeout_s: float) -> bool:
        """Whether the current assignment stands."""
        coordinator = self._consumer._coordinator
        if self._joining is None:
            coordinator.poll_heartbeat()
            if not coordinator.need_rejoin():
                return True
            self.assignment, self._reading = None, []
            self._joining = self._consumer._manager.call_soon(self._join)
            self._joining.add_both(lambda _: self._news.set())
        self._news.clear()
        if not self._joining.is_done:
            self._news.wait(timeout_s)
        self._note_stall(coordinator.coordinator_id is None)
        if self._joining.is_done:
            joined, self._joining = self._joining, None
            if joined.failed():
                raise joined.exception
            self.assignment = joined.value
        return False

    async def _join(self) -> Assignment:
        """Runs on the client's thread, so no heartbeat comes between the join and its result."""
        consumer = self._consumer
        # A leader that does not know the topic's partitions yet would assign none of them.
        with suppress(codes.RetriableError):
            await consumer._cluster.request_update()
        await consumer._coordinator.ensure_active_group_async()
        partitions = [(topic, number) for topic, number in sorted(consumer.assignment())]
        return Assignment(partitions, consumer.group_metadata())

    def _fetch(self, timeout_s: float) -> tuple[list[Record], Positions]:
        if self._in_flight and not self._news.wait(timeout_s):
            return [], {}
        records, positions = self._consumer._manager.run(self._take_and_ask_again)
        if not (records or self._in_flight):
            self._note_stall(len(self._consumer.paused()) < len(self._reading))
            # A new reader is stalled only until its metadata comes, so the rests start short.
            stalled_s = time.monotonic() - (self._stalled_since or 0)
            time.sleep(min(timeout_s, _NOTHING_IN_FLIGHT_S, 0.002 + stalled_s / 2))
        return records, positions

    async def _take_and_ask_again(self) -> tuple[list[Record], Positions]:
        """The heart of `poll`, as one step on the client's thread.

        A partition whose records are still untaken is left out of the next fetch, and would then
        wait for as long as the broker keeps that fetch open for the idle ones.
        """
        fetcher = self._fetcher
        self._news.clear()
        fetcher.maybe_validate_positions()
        fetcher.validate_offsets_if_needed()
        fetched, _ = fetcher.fetched_records(sys.maxsize)
        states = self._consumer._subscription.assignment
        positions = {(p.topic, p.partition): states[p].position.offset for p in self._reading}
        for request in await fetcher._send_fetches_async():
            request.add_both(self._fetch_ended)
        self._in_flight = fetcher.in_flight_fetches()
        return list(chain.from_iterable(fetched.values())), positions

    def _fetch_ended(self, outcome: object) -> None:
        self._note_stall(isinstance(outcome, Exception))
        self._news.set()

    def _note_stall(self, stalled: bool) -> None:
        self._stalled_since = (self._stalled_since or time.monotonic()) if stalled else None

    def _explain(self, error: Any) -> BrokerError:
        if isinstance(error, codes.LogTruncationError):
            return OutOfRange(f"cannot {self._action}: the broker has lost records already read")
        if isinstance(error, codes.BrokerResponseError):
            return explain(error.errno, self._action)
        return Interrupted(f"cannot {self._action}: {error}")


class _Consumer(KafkaConsumer):  # type: ignore[misc]
    def __init__(self, **config: Any) -> None:
        try:
            super().__init__(**config)
        except codes.KafkaError:
            if hasattr(self, "_client"):
                self._client.close()  # or its thread would go on trying for ever
            raise
