"""Whether a broker is fit for the pipeline. Nothing is changed, and nobody is fenced."""

import os
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from consumers.brokers import connect, is_kafka
from consumers.brokers.access import PERMANENT, ROLES, Finding, Names, Role, least_acls
from consumers.brokers.base import Broker, BrokerError
from consumers.brokers.settings import Client, KafkaSettings


def check(
    address: str,
    client: Client | None,
    kafka: KafkaSettings,
    names: Names,
    roles: Iterable[Role] = ROLES,
) -> list[Finding]:
    """A broker that cannot be used at all is a finding too, not an error."""
    findings = []
    try:
        with closing(connect(address, client, kafka)) as broker:
            if not is_kafka(address):
                return _check_embedded(broker, Path(address).expanduser().absolute(), names)
            from consumers.brokers.kafka.broker import KafkaBroker
            from consumers.brokers.kafka.rights import examine

            assert isinstance(broker, KafkaBroker)
            findings.append(Finding(True, f"connected to {broker.description}"))
            permanent = {names.topics[role] for role in PERMANENT}
            for acl in least_acls(names, roles):
                findings += examine(broker.cluster, acl, permanent=acl.name in permanent)
    except BrokerError as error:
        findings.append(Finding(False, str(error)))
    return findings


def _check_embedded(broker: Broker, folder: Path, names: Names) -> list[Finding]:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    writable = nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
    findings = [Finding(writable, f"{nearest} is {'' if writable else 'not '}a writable folder")]
    for topic in names.topics.values():
        state = "exists" if broker.ends(topic) else "will be created"
        findings.append(Finding(True, f"topic {topic} {state}"))
    return findings
