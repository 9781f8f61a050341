"""Asks Kafka what this principal may do, without doing any of it."""

import secrets
from collections.abc import Iterator

from kafka import errors as codes
from kafka.protocol.admin import DescribeGroupsRequest
from kafka.protocol.producer import EndTxnRequest

from consumers.brokers.access import Acl, Finding
from consumers.brokers.base import BrokerError, Interrupted, TopicSpec
from consumers.brokers.kafka import topics
from consumers.brokers.kafka.cluster import Cluster
from consumers.brokers.kafka.errors import Denied, check

_OPERATIONS = {3: "Read", 4: "Write", 6: "Delete", 8: "Describe", 10: "DescribeConfigs"}
_NOBODY = 2**63 - 1  # a producer id that no broker will have given out
_RECORD_BYTES = 1_000_000  # snapshot chunks and journal entries are made to fit in this


def examine(cluster: Cluster, acl: Acl, *, permanent: bool) -> Iterator[Finding]:
    if acl.resource == "Topic" and _is_missing(cluster, acl.name):
        yield _may_create(cluster, TopicSpec(acl.name, 1, permanent))
        return
    ask = {"Topic": _topic_rights, "Group": _group_rights, "TransactionalId": _id_rights}
    try:
        held = cluster.retrying(lambda: ask[acl.resource](cluster, acl))
    except Denied:
        held = set()
    lacking = [operation for operation in acl.operations if operation not in held]
    if lacking:
        yield Finding(False, f"{acl.subject} lacks {', '.join(lacking)}")
    else:
        yield Finding(True, f"{acl.subject} allows {', '.join(acl.operations)}")
    if acl.resource == "Topic" and permanent and "DescribeConfigs" in held:
        yield _keeps_records(cluster, acl.name)


def _is_missing(cluster: Cluster, topic: str) -> bool:
    try:
        return not topics.partitions(cluster, topic)
    except Denied:
        return False


def _may_create(cluster: Cluster, spec: TopicSpec) -> Finding:
    try:
        topics.create(cluster, spec, dry_run=True)
    except Denied:
        return Finding(False, f"topic {spec.name} is missing, and creating it needs Create")
    return Finding(True, f"topic {spec.name} will be created; check again then for rights on it")


def _keeps_records(cluster: Cluster, topic: str) -> Finding:
    try:
        topics.require_permanent(cluster, topic)
    except Interrupted:
        raise
    except BrokerError as error:
        return Finding(False, str(error))
    limit = int(topics.configuration(cluster, topic)["max.message.bytes"])
    if limit < _RECORD_BYTES:
        return Finding(
            False, f"topic {topic} needs max.message.bytes={_RECORD_BYTES} or more (it has {limit})"
        )
    return Finding(True, f"topic {topic} has one partition and keeps its records")


def _topic_rights(cluster: Cluster, acl: Acl) -> set[str]:
    (topic,) = cluster.metadata([acl.name], rights=True).topics
    check(topic.error_code, f"look up {acl.subject}")
    return _named(topic.authorized_operations)


def _group_rights(cluster: Cluster, acl: Acl) -> set[str]:
    # Later versions do not give the rights on a group that has yet to be formed.
    request = DescribeGroupsRequest(
        groups=[acl.name], include_authorized_operations=True, min_version=3, max_version=5
    )
    (group,) = cluster.ask_group(acl.name, request).groups
    check(group.error_code, f"look up {acl.subject}")
    return _named(group.authorized_operations)


def _id_rights(cluster: Cluster, acl: Acl) -> set[str]:
    """Kafka has no question for this, but it checks the right before refusing a wrong producer."""
    name = acl.name + secrets.token_hex(4) if acl.prefixed else acl.name
    request = EndTxnRequest(
        transactional_id=name, producer_id=_NOBODY, producer_epoch=0, committed=False, max_version=3
    )
    code = cluster.ask_transaction(name, request).error_code
    if code != codes.InvalidProducerIdMappingError.errno:
        check(code, f"look up {acl.subject}")
    return {"Write"}


def _named(operations: set[int] | None) -> set[str]:
    return {name for code, name in _OPERATIONS.items() if code in (operations or ())}
