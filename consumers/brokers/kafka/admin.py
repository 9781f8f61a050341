"""Questions to Kafka about offsets and transactions."""

from typing import NamedTuple

from kafka import errors as codes
from kafka.protocol.admin import DeleteRecordsRequest, DescribeTransactionsRequest
from kafka.protocol.consumer import ListOffsetsRequest, OffsetFetchRequest

from consumers.brokers.base import Partition, Positions
from consumers.brokers.kafka.cluster import Cluster, by_topic
from consumers.brokers.kafka.errors import check

_FIRST, _END = -2, -1  # the timestamps that stand for these


class Holder(NamedTuple):
    """Who holds a transactional id, as its coordinator sees it."""

    producer_id: int
    epoch: int
    aborted: bool  # its latest transaction


def starts(cluster: Cluster, topic: str) -> Positions:
    return _offsets(cluster, topic, _FIRST, stable=False)


def ends(cluster: Cluster, topic: str, *, stable: bool = False) -> Positions:
    return _offsets(cluster, topic, _END, stable=stable)


def offsets_at(cluster: Cluster, topic: str, timestamp_ms: int) -> Positions:
    last = ends(cluster, topic)  # first, so that a record arriving meanwhile is not passed over
    found = _offsets(cluster, topic, max(timestamp_ms, 0), stable=False)
    return last | {partition: offset for partition, offset in found.items() if offset >= 0}


def committed(
    cluster: Cluster, group: str, partitions: list[Partition], *, stable: bool
) -> Positions | None:
    """With `stable`, None while an open transaction may yet change one of the offsets."""

    def attempt() -> Positions | None:
        request = OffsetFetchRequest(
            group_id=group,
            topics=by_topic((partition, partition[1]) for partition in partitions),
            require_stable=stable,
            min_version=7,
            max_version=7,
        )
        answer, action = cluster.ask_group(group, request), f"read the offsets of group {group}"
        check(answer.error_code, action)
        offsets = {}
        for topic in answer.topics:
            for found in topic.partitions:
                if found.error_code == codes.UnstableOffsetCommitError.errno:
                    return None
                check(found.error_code, action)
                if found.committed_offset >= 0:
                    offsets[topic.name, found.partition_index] = found.committed_offset
        return offsets

    return cluster.retrying(attempt) if partitions else {}


def delete_before(cluster: Cluster, partition: Partition, offset: int) -> None:
    topic, number = partition

    def attempt() -> None:
        (leader,) = cluster.by_leader([partition])
        request = DeleteRecordsRequest(
            topics=[(topic, [(number, offset)])], timeout_ms=int(cluster.timeout_s * 1000)
        )
        answer = cluster.ask(leader, request)
        check(answer.topics[0].partitions[0].error_code, f"delete records from {topic}")

    cluster.retrying(attempt)


def holder(cluster: Cluster, transactional_id: str, timeout_s: float | None = None) -> Holder:
    def attempt() -> Holder:
        request = DescribeTransactionsRequest(transactional_ids=[transactional_id])
        (found,) = cluster.ask_transaction(transactional_id, request).transaction_states
        check(found.error_code, f"look up transactional id {transactional_id}")
        aborted = found.transaction_state in ("PrepareAbort", "CompleteAbort")
        return Holder(found.producer_id, found.producer_epoch, aborted)

    return cluster.retrying(attempt, timeout_s)


def _offsets(cluster: Cluster, topic: str, timestamp_ms: int, *, stable: bool) -> Positions:
    wanted = ListOffsetsRequest.ListOffsetsTopic.ListOffsetsPartition

    def attempt() -> Positions:
        offsets = {}
        for leader, share in cluster.by_leader(cluster.partitions(topic)).items():
            request = ListOffsetsRequest(
                replica_id=-1,
                isolation_level=int(stable),
                topics=[
                    (topic, [wanted(partition_index=n, timestamp=timestamp_ms) for _, n in share])
                ],
                min_version=2,
                max_version=7,
            )
            for found in cluster.ask(leader, request).topics[0].partitions:
                check(found.error_code, f"look up the offsets of {topic}")
                offsets[topic, found.partition_index] = found.offset
        return dict(sorted(offsets.items()))

    return cluster.retrying(attempt)
