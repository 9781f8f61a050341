"""The kafka-python client, which is pure Python."""

import logging
import re
import time
from collections.abc import Callable, Iterable, Iterator
from collections.abc import Set as AbstractSet
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from threading import Lock
from typing import Any
from uuid import UUID

from kafka import (
    ConsumerRebalanceListener,
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    TopicPartition,
)
from kafka import errors as codes
from kafka.admin import ConfigResource
from kafka.net.sasl.oauth import AbstractTokenProvider  # the documented base of a token provider
from pydantic import TypeAdapter, ValidationError

from consumers.brokers.base import (
    BrokerError,
    Interrupted,
    OutOfRange,
    Partition,
    Positions,
    Record,
    Row,
)
from consumers.brokers.kafka.client import (
    BATCH_BYTES,
    CLOSE_TIMEOUT_S,
    METADATA_MAX_AGE_MS,
    NO_ANSWER,
    Assignment,
    Client,
    Cluster,
    Committed,
    Denied,
    Missing,
    Offsets,
    ThrottleLog,
    Topic,
    address_of,
    close_soon,
    explain,
    on_daemon_thread,
    refuse_reserved,
    result_of,
    unreachable,
    within,
)
from consumers.brokers.kafka.kafka_python_patches import NULL_HEADER, NULL_VALUE
from consumers.brokers.kafka.login import Login
from consumers.brokers.settings import (
    KafkaSettings,
    KerberosSettings,
    OAuthSettings,
    PasswordSettings,
)
from stream_nb.errors import SettingsError, needs_extra

# Each kind of client is given the options that it knows.
_DEFAULTS = {
    "batch_size": BATCH_BYTES,
    "client_id": "stream-nb",
    "compression_type": "lz4",
    "fetch_max_bytes": 8 << 20,
    "fetch_max_wait_ms": 100,  # a partition left out of a fetch waits this long for the next
    "linger_ms": 5,
    "max_request_size": 100_000_000,  # the topic's own limit decides
    "metadata_max_age_ms": METADATA_MAX_AGE_MS,
    "metrics_enabled": False,
    "reconnect_backoff_max_ms": 1000,
    "retry_backoff_ms": 10,  # each transaction may have to wait for the one before to end
}
_HOPPING = {"fetch_max_wait_ms": 1, "max_partition_fetch_bytes": 1024}
_FIXED = {
    "acks": "all",
    "allow_auto_create_topics": False,
    "auto_offset_reset": "none",
    "enable_auto_commit": False,
    "enable_idempotence": True,
    "isolation_level": "read_committed",
}
_RESERVED = [
    *_FIXED,
    *("api_version", "bootstrap_*", "group_*", "kafka_client", "partition_assignment_strategy"),
    *("partitioner", "sasl_*", "security_protocol", "selector", "session_timeout_ms", "ssl_*"),
    *("transaction*", "*serializer", "*callback"),
]
_CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
_JOIN_WAIT_S = 3.0


def connect(servers: list[str], settings: KafkaSettings, login: Login, timeout_s: float) -> Client:
    return KafkaPythonClient(servers, settings, login, timeout_s)


class KafkaPythonClient:
    def __init__(
        self, servers: list[str], settings: KafkaSettings, login: Login, timeout_s: float
    ) -> None:
        self._servers, self._login = list(servers), login
        self._timeout_s = timeout_s
        self._config = _config(settings, login)
        self._lock = Lock()
        self._offset_readers: dict[str, Any] = {}
        self._timed_out: set[tuple[str, Partition]] = set()
        self._has_logged_in = False  # a later refusal may only be of a token that has just expired
        self._admin = self._open(KafkaAdminClient)
        self._has_logged_in = True
        self._timeout_s = settings.connect_timeout_s

    def cluster(self) -> Cluster:
        found = self._ask("look up the cluster", "describe_cluster")
        up = [broker for broker in found["brokers"] if not broker.get("is_fenced")]
        brokers = {b["broker_id"]: address_of(b["host"], b["port"]) for b in up}
        known = [server for server in self._servers if server in brokers.values()]
        self._servers = list(dict.fromkeys([*known, *brokers.values()]))
        return Cluster(found["cluster_id"], brokers)

    def topic(self, name: str) -> Topic | None:
        try:
            found = self._describe(name)
        except Missing:
            return None
        return Topic(
            UUID(str(found["topic_id"] or UUID(int=0))).hex,
            sorted((name, partition["partition_index"]) for partition in found["partitions"]),
            min(len(partition["replica_nodes"]) for partition in found["partitions"]),
        )

    def config(self, kind: str, name: str) -> dict[str, str]:
        action, wanted = f"read the configuration of {kind} {name}", [ConfigResource(kind, name)]
        found = self._ask(action, "describe_configs", wanted, config_filter="all")[kind][name]
        if not found:  # the library drops the broker's error
            if kind == "topic" and "DESCRIBE_CONFIGS" in self.topic_rights(name):
                raise Interrupted(f"cannot {action}: it is not known yet")
            raise explain(codes.ClusterAuthorizationFailedError.errno, action, "")
        return {key: entry["value"] for key, entry in found.items()}

    def create_topic(
        self, name: str, partitions: int, replicas: int, config: dict[str, str], dry_run: bool
    ) -> None:
        action = f"create topic {name}"
        spec = {"num_partitions": partitions, "replication_factor": replicas, "configs": config}
        options = {"validate_only": dry_run, "raise_errors": False}
        (found,) = self._ask(action, "create_topics", {name: spec}, **options)["topics"]
        _check(found["error_code"], action, found["error_message"])

    def delete_topic(self, name: str) -> None:
        self._ask(f"delete topic {name}", "delete_topics", [name])

    def delete_before(self, partition: Partition, offset: int) -> None:
        action = f"delete records from {partition[0]}"
        self._ask(action, "delete_records", {TopicPartition(*partition): offset})

    def offsets_at(self, partitions: list[Partition], timestamp_ms: int, stable: bool) -> Positions:
        found = self._ask(
            f"look up the offsets of {partitions[0][0]}",
            "list_partition_offsets",
            {TopicPartition(*partition): timestamp_ms for partition in partitions},
            "read_committed" if stable else "read_uncommitted",
        )
        return {(topic, number): at.offset for (topic, number), at in found.items()}

    def delete_group(self, group: str) -> None:
        outcome = dict(self._ask(f"delete group {group}", "delete_groups", [group]))[group]
        _check(0 if outcome == "OK" else getattr(codes, outcome).errno, f"delete group {group}")

    def group_offsets(
        self, group: str, partitions: list[Partition], stable: bool, timeout_s: float
    ) -> Offsets:
        action, wanted = (
            f"read the offsets of group {group}",
            [TopicPartition(*p) for p in partitions],
        )
        if not stable:
            return _offsets(self._ask(action, "list_group_offsets", {group: wanted})[group])
        with (
            self._lock,
            _errors(action),
        ):  # only a consumer can ask this; it need not join the group
            if group not in self._offset_readers:
                self._offset_readers[group] = self._open(KafkaConsumer, group_id=group)
            committed, found = self._offset_readers[group].committed, {}
            for partition in wanted:
                # After a time-out, the library gives that request's late answer to the next.
                if (group, partition) in self._timed_out:
                    committed(partition, True, timeout_s * 1000)
                self._timed_out.add((group, partition))
                found[partition] = committed(partition, True, timeout_s * 1000)
                self._timed_out.remove((group, partition))
        return _offsets(found)

    def consumer(self, group: str | None, hopping: bool = False) -> "KafkaPythonConsumer":
        consumer = self._open(KafkaConsumer, group_id=group, **(_HOPPING if hopping else {}))
        return KafkaPythonConsumer(consumer, group, self._timeout_s)

    def producer(
        self, transactional_id: str | None, timeout_s: float, *, places: bool
    ) -> "KafkaPythonProducer":
        producer = self._open(
            KafkaProducer,
            transactional_id=transactional_id,
            transaction_timeout_ms=int(timeout_s * 1000),
            max_block_ms=int(self._timeout_s * 1000),
        )
        return KafkaPythonProducer(producer, transactional_id, self._timeout_s)

    def close(self) -> None:
        for client in filter(None, [self._admin, *self._offset_readers.values()]):
            close_soon(client.close)

    # Kafka has no question about most rights, but it checks them before it refuses nonsense.

    def topic_rights(self, name: str) -> list[str]:
        return list(self._describe(name)["authorized_operations"] or ())

    def may_describe_group(self, group: str) -> bool:
        with suppress(Denied):
            self._ask(f"look up group {group}", "list_group_offsets", group)
            return True
        return False

    def may_read_group(self, group: str) -> bool:
        """It commits an offset for a partition that cannot exist."""
        nowhere = {TopicPartition(" ", 0): OffsetAndMetadata(0, "", -1)}
        with suppress(Denied):
            found = self._ask(f"look up group {group}", "alter_group_offsets", group, nowhere)
            return codes.GroupAuthorizationFailedError not in found.values()
        return False

    def may_write_as(self, transactional_id: str) -> bool:
        """It asks for transactions that may last no time, which is refused before any fencing."""
        try:
            self.producer(transactional_id, 0, places=False).close()
        except Denied:
            return False
        except BrokerError as error:
            if "transaction.max.timeout.ms" not in str(error):
                raise
        return True

    def _describe(self, topic: str) -> Any:
        (found,) = self._ask(f"look up topic {topic}", "describe_topics", [topic])
        _check(found["error_code"], f"look up topic {topic}")
        return found

    def _ask(self, action: str, method: str, *arguments: object, **options: object) -> Any:
        with self._lock:
            admin = self._admin = self._admin or self._open(KafkaAdminClient)
        try:
            with _errors(action):
                return within(
                    self._timeout_s, partial(getattr(admin, method), *arguments, **options)
                )
        except Interrupted:  # it never looks again for a coordinator or controller that has moved
            self._admin = None
            close_soon(admin.close)
            raise

    def _open(self, kind: Any, **options: object) -> Any:
        """One address at a time, or the library may spend its whole wait on a silent one."""
        config = {k: v for k, v in (self._config | options).items() if k in kind.DEFAULT_CONFIG}
        servers, began = list(self._servers), time.monotonic()
        for server in servers:
            with suppress(TimeoutError, codes.KafkaError):
                client = self._bootstrap(
                    kind, config, server, self._timeout_s / min(len(servers), 3)
                )
                self._servers = [server, *(other for other in servers if other != server)]
                return client
        told = " ".join(map(str, _LOG.errors_since(began)))
        raise unreachable(servers, refused="ECONNREFUSED" in told, unknown_host="DNS" in told)

    def _bootstrap(self, kind: Any, config: dict[str, Any], server: str, timeout_s: float) -> Any:
        began, network = time.monotonic(), []

        def start_network(**config: object) -> Any:
            network.append(kind.DEFAULT_CONFIG["kafka_client"](**config))
            return network[0]

        def raise_if_refused() -> None:
            """The library would go on trying with a wrong password or certificate."""
            for error in [] if self._has_logged_in else _LOG.errors_since(began):
                if re.search("SSL: .*(CERTIFICATE|ALERT)", str(error)):
                    raise BrokerError(f"TLS with Kafka failed: {error.args[0]}")
                if isinstance(error, codes.SaslAuthenticationFailedError):
                    raise self._login.refusal(f"authentication failed: {error}")
                if re.search("Sasl|GSSError", str(type(error).__mro__)):
                    raise self._login.refusal(str(error))

        where = {"bootstrap_servers": server, "bootstrap_timeout_ms": timeout_s * 1000}
        opening = on_daemon_thread(partial(kind, **config, **where, kafka_client=start_network))
        try:
            return result_of(opening, timeout_s + 1, raise_if_refused)
        except BaseException:
            for started in network:  # a constructor that fails leaves its thread and sockets
                close_soon(started.close)
            raise


class KafkaPythonConsumer(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, consumer: Any, group: str | None, patience_s: float) -> None:
        self.assignment: Assignment | None = None
        self._consumer, self._group, self._patience_s = consumer, group, patience_s
        self._action = "read"
        self._reading: list[Any] = []

    def subscribe(self, topic: str) -> None:
        self._action = f"read {topic} in group {self._group}"
        with _errors(self._action):
            self._consumer.subscribe([topic], listener=self)
            # A leader that does not know the topic's partitions yet would assign none of them.
            within(self._patience_s, partial(self._consumer.partitions_for_topic, topic))

    def on_partitions_revoked(self, revoked: object) -> None:
        self.assignment, self._reading = None, []

    def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        for partition in assigned:  # until `start`; one with no position would be an error
            self._consumer.pause(partition)
            self._consumer.seek(partition, 0)
        share = [(topic, number) for topic, number in sorted(assigned)]
        self.assignment = Assignment(share, self._consumer.group_metadata())

    def start(self, positions: Positions) -> None:
        self._reading = [TopicPartition(*partition) for partition in positions]
        if self._group is None:
            self._action = f"read {', '.join(sorted({topic for topic, _ in positions}))}"
            self._consumer.assign(self._reading)
        for partition in self._reading:
            self._consumer.seek(partition, positions[partition])
        self._consumer.resume(*self._reading)

    def fetch(self, timeout_s: float, max_records: int) -> tuple[list[Record], Positions]:
        consumer = self._consumer
        with _errors(self._action):
            fetched = consumer.poll(timeout_s * 1000, max_records)
            # A join that finishes between two polls is thrown away, so they follow back to back.
            deadline = time.monotonic() + _JOIN_WAIT_S
            while self._group and self.assignment is None and time.monotonic() < deadline:
                consumer.poll(200)
            positions = {(p.topic, p.partition): consumer.position(p, 0) for p in self._reading}
        records = [
            Record(r.topic, r.partition, r.offset, r.timestamp, r.key, r.value, r.headers or None)
            for run in fetched.values()
            for r in run
        ]
        return records, positions

    def pause(self, partitions: AbstractSet[Partition]) -> None:
        self._consumer.pause(*(p for p in self._reading if p in partitions))
        self._consumer.resume(*(p for p in self._reading if p not in partitions))

    def close(self) -> None:
        close_soon(partial(self._consumer.close, False, CLOSE_TIMEOUT_S * 1000))


class KafkaPythonProducer:
    def __init__(self, producer: Any, transactional_id: str | None, patience_s: float) -> None:
        self._producer, self._patience_s = producer, patience_s
        self._in_transaction = False
        self._sent: list[tuple[str, list[Any], list[tuple[int, int]] | None]] = []
        if transactional_id is not None:
            try:
                self._step(f"write as {transactional_id}", producer.init_transactions)
            except BrokerError:
                self.close()
                raise

    def begin(self) -> None:
        with _errors("begin a transaction"):
            self._producer.begin_transaction()
        self._in_transaction = True

    def send(self, topic: str, rows: Iterable[Row], places: list[tuple[int, int]] | None) -> None:
        futures: list[Any] = []
        self._sent.append((topic, futures, places))
        try:
            with _errors(f"write to {topic}"):
                for value, key, headers, timestamp_ms in rows:
                    pairs = [(name, NULL_HEADER if v is None else v) for name, v in headers or ()]
                    data = NULL_VALUE if value is None and key is None else value
                    futures.append(self._producer.send(topic, data, key, pairs, None, timestamp_ms))
        except Interrupted:
            self.flush()  # the failure of an earlier record is the likely cause
            raise

    def flush(self) -> None:
        """Every record is looked at, since the library would commit although a batch had failed."""
        with suppress(codes.KafkaTimeoutError):
            self._producer.flush(0.1)  # so that no batch lingers
        sent, self._sent = self._sent, []
        for topic, futures, places in sent:
            with _errors(f"write to {topic}"):
                stored = [future.get(self._patience_s) for future in futures]
            if places is not None:
                places += [(record.partition, record.offset) for record in stored]

    def send_offsets(self, offsets: Offsets, generation: Any) -> None:
        wanted = {  # with a NUL, as confluent-kafka writes it and needs to read it
            TopicPartition(*partition): OffsetAndMetadata(offset, f"{metadata}\0", -1)
            for partition, (offset, metadata) in offsets.items()
        }
        send = partial(self._producer.send_offsets_to_transaction, wanted, generation)
        self._step("commit the group's offsets", send)

    def commit(self) -> None:
        self._step("commit a transaction", self._producer.commit_transaction)
        self._in_transaction = False

    def close(self) -> None:
        if self._in_transaction:
            self._in_transaction = False
            close_soon(self._producer.abort_transaction)
        close_soon(partial(self._producer.close, 0))

    def _step(self, action: str, step: Callable[[], object]) -> None:
        with _errors(action):
            within(self._patience_s, step)


class _LibraryLog(logging.Filter):
    """The library tells only its log why a connection failed, or that it is being throttled.

    It also logs every failed attempt as an error. Those are dropped: we raise one that matters.
    """

    def __init__(self) -> None:
        self._errors: list[tuple[float, Exception]] = []
        self._throttling = ThrottleLog()
        self._library = logging.getLogger("kafka")
        self._library.setLevel(self._library.level or logging.CRITICAL)
        for logger in map(logging.getLogger, ["kafka.net.manager", "kafka.net.connection"]):
            logger.setLevel(min(self._library.level, logging.WARNING))
            logger.addFilter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        arguments: list[Any] = list(record.args or ())
        if "throttled by broker" in str(record.msg):
            self._throttling.note(arguments[-1] / 1000)
        errors = [(time.monotonic(), each) for each in arguments if isinstance(each, Exception)]
        self._errors = self._errors[-50:] + errors
        return record.levelno >= self._library.level

    def errors_since(self, moment: float) -> list[Exception]:
        return [error for at, error in self._errors if at >= moment]


_LOG = _LibraryLog()


class _TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, login: Login, extensions: dict[str, str]) -> None:
        self._login, self._extensions = login, extensions

    def token(self) -> str:
        return self._login.token()[0]

    def extensions(self) -> dict[str, str]:
        return self._extensions


def _config(settings: KafkaSettings, login: Login) -> dict[str, Any]:
    session_ms = int(settings.session_timeout_s * 1000)
    config: dict[str, Any] = {
        "heartbeat_interval_ms": min(session_ms // 4, 1000),
        "sasl_mechanism": settings.sasl and settings.sasl.mechanism,
        "security_protocol": settings.security_protocol,
        "session_timeout_ms": session_ms,
        "ssl_context": login.tls,
    }
    match settings.sasl:
        case PasswordSettings(username=username, password=password):
            config["sasl_plain_username"] = username
            config["sasl_plain_password"] = password.get_secret_value()
        case OAuthSettings(extensions=extensions):
            config["sasl_oauth_token_provider"] = _TokenProvider(login, extensions)
        case KerberosSettings(service_name=service_name):
            if not (find_spec("gssapi") or find_spec("sspi")):
                raise SettingsError(needs_extra("Kerberos", "kerberos"))
            config["sasl_kerberos_service_name"] = service_name
    return _DEFAULTS | config | _options(settings) | _FIXED


def _options(settings: KafkaSettings) -> dict[str, Any]:
    """The user's options, as the types that their defaults have: variables give only strings."""
    refuse_reserved("kafka_python", settings.kafka_python, _RESERVED)
    defaults = KafkaProducer.DEFAULT_CONFIG | KafkaConsumer.DEFAULT_CONFIG
    checked: dict[str, Any] = {}
    for name, value in settings.kafka_python.items():
        if name not in defaults:
            raise SettingsError(f"kafka.kafka_python: unknown option {name}")
        kind: type = str if defaults[name] is None else type(defaults[name])
        kind = int if name.endswith("_bytes") else kind
        try:
            checked[name] = TypeAdapter(kind).validate_python(value)
        except ValidationError:
            raise SettingsError(f"kafka.kafka_python: {name} must be {kind.__name__}") from None
    codec = checked.get("compression_type", "lz4")
    if codec not in _CODECS:
        raise SettingsError(
            f"kafka.kafka_python: compression_type must be one of {', '.join(_CODECS)}"
        )
    return checked | {"compression_type": None if codec == "none" else codec}


def _offsets(found: dict[Any, Any]) -> Offsets:
    return {
        (topic, number): Committed(at.offset, at.metadata or "")
        for (topic, number), at in found.items()
        if at is not None and at.offset >= 0
    }


def _check(code: int, action: str, detail: str | None = None) -> None:
    if code:
        raise explain(code, action, detail or codes.for_code(code).message)


@contextmanager
def _errors(action: str) -> Iterator[None]:
    try:
        yield
    except (TimeoutError, codes.KafkaTimeoutError):
        raise Interrupted(f"cannot {action}: {NO_ANSWER}") from None
    except codes.LogTruncationError:
        raise OutOfRange(f"cannot {action}: the broker has lost records already read") from None
    except (codes.KafkaError, RuntimeError) as error:  # the second: another thread has closed it
        wrapped = re.search(r"\[Error (\d+)\]", str(error))  # some only quote the broker's code
        code = getattr(error, "errno", None) or (int(wrapped[1]) if wrapped else 0)
        raise explain(code, action, str(error)) from None
