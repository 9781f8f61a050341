"""`check`: testing a broker's topics and rights, without disturbing a running pipeline."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple, cast

from consumers.brokers import connect
from consumers.brokers.access import PERMANENT, ROLES, Acl, PipelineNames, ProcessRole, least_acls
from consumers.brokers.base import RECORD_BYTES, Broker, BrokerError, Interrupted, TopicSpec
from consumers.brokers.kafka.broker import KafkaBroker
from consumers.brokers.kafka.errors import Denied
from consumers.brokers.kafka.kafka_python import KafkaPythonClient
from consumers.brokers.kafka.producer import KafkaWriter
from consumers.brokers.settings import ClientName, KafkaSettings


class Finding(NamedTuple):
    ok: bool
    text: str


def check(
    address: str,
    client: ClientName | None,
    kafka: KafkaSettings,
    names: PipelineNames,
    roles: Iterable[ProcessRole] = ROLES,
) -> list[Finding]:
    """Check the connection, topics and rights. A `BrokerError` becomes a failed finding."""
    findings = []
    try:
        with ExitStack() as stack:
            broker = stack.enter_context(closing(connect(address, client, kafka)))
            if not isinstance(broker, KafkaBroker):
                return _check_embedded(broker, Path(address).expanduser().absolute(), names)
            findings.append(Finding(True, f"connected to {broker.description}"))
            # Only kafka-python can test the right to a transactional id without taking the id
            # away from a running learner or scorer.
            asker = stack.enter_context(closing(KafkaBroker(address, "kafka-python", kafka)))
            permanent = {names.topics[role] for role in PERMANENT}
            for acl in least_acls(names, roles):
                findings += _examine(broker, asker, acl, permanent=acl.name in permanent)
    except BrokerError as error:
        findings.append(Finding(False, str(error)))
    return findings


def _check_embedded(broker: Broker, folder: Path, names: PipelineNames) -> list[Finding]:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    writable = nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
    findings = [Finding(writable, f"{nearest} is {'' if writable else 'not '}a writable folder")]
    for topic in (*names.topics.values(), *names.routes):
        state = "exists" if broker.ends(topic) else "will be created"
        findings.append(Finding(True, f"topic {topic} {state}"))
    return findings


def _examine(
    broker: KafkaBroker, asker: KafkaBroker, acl: Acl, permanent: bool
) -> Iterator[Finding]:
    lacking = acl.operations
    with suppress(Denied):
        if acl.resource == "Topic" and broker.topic(acl.name) is None:
            yield _may_create(broker, TopicSpec(acl.name, 1, permanent))
            return
        lacking = _lacking(asker, acl)
    if lacking:
        yield Finding(False, f"{acl.subject} lacks {', '.join(lacking)}")
    else:
        yield Finding(True, f"{acl.subject} allows {', '.join(acl.operations)}")
    if "DescribeConfigs" in acl.operations and "DescribeConfigs" not in lacking:
        if permanent:
            yield _keeps_records(broker, acl.name)
        yield _survives_failures(broker, acl.name)


def _lacking(asker: KafkaBroker, acl: Acl) -> tuple[str, ...]:
    """Return the operations of an ACL that this principal may not do.

    Kafka can list the rights on a topic. Rights on a group or transactional id are tested with a
    request that changes nothing, and a missing one raises `Denied`.
    """
    client, action = cast(KafkaPythonClient, asker.client), f"look up {acl.subject}"
    if acl.resource == "Topic":
        held = {
            right.replace("_", "") for right in asker.ask(action, client.topic_rights, acl.name)
        }
        return tuple(operation for operation in acl.operations if operation.upper() not in held)
    if acl.resource == "Group":
        asker.ask(action, client.try_group, acl.name, *acl.operations)
        return ()
    name = acl.name + secrets.token_hex(4) if acl.prefixed else acl.name
    # Test our permission to use this transactional id, without fencing a producer that is using it.
    # Open a writer with an invalid time-out of 0: Kafka checks permission, then the time-out, and
    # only then fences. So an error about the time-out means that we have permission.
    try:
        asker.ask(action, KafkaWriter, asker, name, 0).close()
    except BrokerError as error:
        if "transaction.max.timeout.ms" not in str(error):
            raise
    return ()


def _may_create(broker: KafkaBroker, spec: TopicSpec) -> Finding:
    try:
        broker.create_topic(spec, dry_run=True)
    except Denied:
        return Finding(False, f"topic {spec.name} is missing, and creating it needs Create")
    return Finding(True, f"topic {spec.name} will be created; check again then for rights on it")


def _keeps_records(broker: KafkaBroker, topic: str) -> Finding:
    try:
        broker.require_permanent(topic)
    except Interrupted:
        raise
    except BrokerError as error:
        return Finding(False, str(error))
    if (limit := broker.size_limit(topic)) < RECORD_BYTES:
        return Finding(
            False, f"topic {topic} needs max.message.bytes={RECORD_BYTES} or more (it has {limit})"
        )
    return Finding(True, f"topic {topic} has one partition and keeps its records")


def _survives_failures(broker: KafkaBroker, topic: str) -> Finding:
    """Check that losing one broker would neither lose the topic's records nor stop its writes."""
    wanted, replicas = broker.replication_factor(), broker.existing_topic(topic).replicas
    config, needs = broker.config(topic), []
    if replicas < min(wanted, 2):
        needs.append(f"{wanted} replicas (it has {replicas})")
        replicas = wanted
    fewest, most = 2 if replicas > 2 else 1, max(replicas - 1, 1)
    in_sync = int(config.get("min.insync.replicas", fewest))
    if not fewest <= in_sync <= most:
        needs.append(f"min.insync.replicas={fewest} (it has {in_sync})")
    if config.get("unclean.leader.election.enable") == "true":
        needs.append("unclean.leader.election.enable=false")
    if not needs:
        return Finding(True, f"topic {topic} has replication factor {replicas}")
    harm = "stop taking writes" if in_sync > most else "lose records"
    return Finding(False, f"topic {topic} could {harm} with a broker: it needs {', '.join(needs)}")
