"""Turns outgoing records into Kafka's record batches, partition by partition."""

import random
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from kafka.partitioner.default import murmur2
from kafka.record.default_records import DefaultRecordBatchBuilder

from consumers.brokers.base import Outgoing
from stream_nb.errors import SettingsError

_CODECS = ("none", "gzip", "snappy", "lz4", "zstd")  # in the order of their numbers
_STRIPE = 500  # records without a key go to one partition for this long


class Batcher:
    def __init__(self, batch_bytes: int, codec: str) -> None:
        if codec not in _CODECS:
            raise SettingsError(
                f"kafka.kafka_python: compression_type must be one of {', '.join(_CODECS)}"
            )
        self._batch_bytes = batch_bytes
        self._codec = _CODECS.index(codec)

    def split(
        self, outgoing: Outgoing, partitions: int
    ) -> dict[int, Iterator[tuple[Any, list[int]]]]:
        """Each partition's batches and their lengths. They are built only as they are asked for."""
        rows = _partition(outgoing, partitions)
        return {number: self._batches(outgoing, indices) for number, indices in rows.items()}

    def _batches(self, outgoing: Outgoing, indices: list[int]) -> Iterator[tuple[Any, list[int]]]:
        _, values, keys, headers, timestamps, own = outgoing
        now_ms = time.time_ns() // 1_000_000
        batch, rows = self._new_batch(), list[int]()
        for i in indices:
            timestamp_ms, key = timestamps[i] if timestamps else now_ms, keys[i] if keys else None
            fields = (timestamp_ms, key, values[i], (own[i] if own else headers) or [])
            while batch.append(len(rows), *fields) is None:  # it is full
                yield batch, rows
                batch, rows = self._new_batch(), []
            rows.append(i)
        yield batch, rows

    def _new_batch(self) -> Any:
        return DefaultRecordBatchBuilder(2, self._codec, False, -1, -1, -1, self._batch_bytes)


def _partition(outgoing: Outgoing, partitions: int) -> dict[int, list[int]]:
    if partitions == 1:
        return {0: list(range(len(outgoing.values)))}
    rows = defaultdict(list)
    first = random.randrange(partitions)
    for i, key in enumerate(outgoing.keys or [None] * len(outgoing.values)):
        spread = first + i // _STRIPE if key is None else murmur2(key) & 0x7FFFFFFF
        rows[spread % partitions].append(i)
    return rows
