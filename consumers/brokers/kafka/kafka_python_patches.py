"""Patches for six defects of kafka-python 3.0, which its public interface cannot avoid.

This is the only file that touches the library's insides. The broker tests cover each patch.
The library is pinned, and a missing target fails this import.
"""

import pkgutil
from collections.abc import Callable
from contextlib import suppress
from functools import partialmethod
from typing import Any

_RECORDS = "kafka.record.default_records"
_Wrapper = Callable[..., Any]  # takes the instance, the original method and its arguments


class _Null(bytes):
    """Stands in for None, which kafka-python refuses as a header's or a keyless record's value."""


NULL_HEADER, NULL_VALUE = _Null(), bytearray()


def _patch(owner: str, method: str) -> Callable[[_Wrapper], _Wrapper]:
    def apply(wrapper: _Wrapper) -> _Wrapper:
        kind = pkgutil.resolve_name(owner)
        setattr(kind, method, partialmethod(wrapper, getattr(kind, method)))
        return wrapper

    return apply


@_patch(f"{_RECORDS}:DefaultRecordBatchBuilder", "append")
def _write_nulls(
    builder: Any, append: Any, offset: int, timestamp: Any, key: Any, value: Any, headers: Any
) -> Any:
    """Write `NULL_HEADER` and `NULL_VALUE` as None, so that a copied record keeps its nulls."""
    headers = headers and [(name, None if v is NULL_HEADER else v) for name, v in headers]
    return append(builder, offset, timestamp, key, None if value is NULL_VALUE else value, headers)


@_patch("kafka.consumer.fetcher:Fetcher.PartitionRecords", "_contains_abort_marker")
def _pass_emptied_markers(records: Any, contains_abort_marker: Any, batch: Any) -> Any:
    """Skip a transaction marker that compaction has emptied. The library would get stuck on it."""
    with suppress(StopIteration):
        return contains_abort_marker(records, batch)
    return False


class _Lenient(bytearray):
    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        return _Lenient(part) if isinstance(index, slice) else part

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


@_patch(f"{_RECORDS}:DefaultRecordBatch", "_read_msg")
def _read_any_header_name(batch: Any, read: Any) -> Any:
    """Replace invalid UTF-8 in a header's name. The library would get stuck on the record."""
    try:
        return read(batch)
    except UnicodeDecodeError:
        batch._buffer = _Lenient(batch._buffer)
        return read(batch)


@_patch("kafka.net.transport:KafkaTCPTransport", "_sock_recv")
@_patch("kafka.net.transport:KafkaSSLTransport", "_sock_recv")
def _keep_last_answer(transport: Any, receive: Any) -> Any:
    """Keep the bytes that arrive just before a disconnect, such as the refusal of a password."""
    data, error = receive(transport)
    return data, None if data else error


@_patch("kafka.coordinator.consumer:ConsumerCoordinator", "need_rejoin")
def _finish_every_join(coordinator: Any, need_rejoin: Any) -> Any:
    """Keep joining the group until the join is complete.

    When a topic's partitions change and the join outlasts one poll, the library would forget the
    join, and the consumer would never read again.
    """
    return coordinator.rejoining or need_rejoin(coordinator)


@_patch("kafka:KafkaAdminClient", "describe_cluster")
def _describe_any_cluster(admin: Any, _original: Any) -> Any:
    """List the live brokers by a metadata request, as the original fails on Kafka before 3.7."""
    found = admin._manager.run(admin._get_cluster_metadata, [])
    return found | {"brokers": [each | {"broker_id": each["node_id"]} for each in found["brokers"]]}
