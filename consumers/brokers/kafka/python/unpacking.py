"""Replaces the step in which KafkaConsumer turns fetched bytes into records.

The original is several times slower. It also stops for good at an empty control batch, which
compaction leaves behind, and at a header whose name is not UTF-8.
"""

from collections.abc import Iterator
from typing import Any

from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.record.util import decode_varint

from consumers.brokers.base import Headers, Record


class Unpacker(Fetcher.PartitionRecords):  # type: ignore[misc]
    """It moves its position a batch at a time, so a poll must take all that was fetched."""

    def _unpack_records(self, partition: Any, batches: Any, *_: object) -> Iterator[Record]:
        topic, number = partition
        for batch in batches:
            if self.check_crcs and not batch.validate_crc():
                raise CorruptRecordError(partition)
            if batch.magic < 2:  # written before Kafka 0.11
                for old in batch:
                    self.next_fetch_offset = max(old.offset + 1, self.fetch_offset)
                    yield Record(
                        topic, number, old.offset, old.timestamp or -1, old.key, old.value, None
                    )
                continue
            if self._is_visible(batch):
                yield from _records(topic, number, batch)
            self.leader_epoch = batch.leader_epoch
            self.next_fetch_offset = batch.next_offset
        self.bytes_read = batches.size_in_bytes()
        self.drain()

    def _is_visible(self, batch: Any) -> bool:
        if not batch.has_producer_id():
            return not batch.is_control_batch
        self._consume_aborted_transactions_up_to(batch.last_offset)
        if not batch.is_control_batch:
            return not self._is_batch_aborted(batch)
        if batch.records_count and self._contains_abort_marker(batch):
            self.aborted_producer_ids.discard(batch.producer_id)
        return False


def _records(topic: str, partition: int, batch: Any) -> list[Record]:
    batch._maybe_uncompress()
    data, at = bytes(batch._buffer), batch._pos
    base_offset, base_ms = batch.base_offset, batch.first_timestamp
    append_ms = batch.max_timestamp if batch.timestamp_type == batch.LOG_APPEND_TIME else None
    records = []
    for _ in range(batch.records_count):
        _, at = decode_varint(data, at)  # the record's length; a byte of attributes follows
        delta_ms, at = decode_varint(data, at + 1)
        delta, at = decode_varint(data, at)
        key, at = _field(data, at)
        value, at = _field(data, at)
        headers, at = _headers(data, at) if data[at] else (None, at + 1)
        timestamp_ms = append_ms or base_ms + delta_ms
        fields = (topic, partition, base_offset + delta, timestamp_ms, key, value, headers)
        records.append(tuple.__new__(Record, fields))  # twice as fast as Record(...)
    return records


def _field(data: bytes, at: int) -> tuple[bytes | None, int]:
    size, at = decode_varint(data, at)
    return (None, at) if size < 0 else (data[at : at + size], at + size)


def _headers(data: bytes, at: int) -> tuple[Headers, int]:
    count, at = decode_varint(data, at)
    headers = []
    for _ in range(count):
        name, at = _field(data, at)
        value, at = _field(data, at)
        headers.append(((name or b"").decode(errors="replace"), value))
    return headers, at
