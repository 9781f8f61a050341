"""The kafka-python client, which is pure Python."""

import logging
import re
import time
from collections.abc import Iterable, Iterator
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
    OutgoingRow,
    OutOfRange,
    Partition,
    Positions,
    Record,
)
from consumers.brokers.kafka.client import (
    CLOSE_TIMEOUT_S,
    CONSUMER_RULES,
    METADATA_MAX_AGE_MS,
    PRODUCER_RULES,
    Assignment,
    ClusterInfo,
    Committed,
    Offsets,
    ThrottleLog,
    TopicInfo,
    address_of,
    close_soon,
    on_daemon_thread,
    refuse_reserved,
    result_of,
    shared_options,
    within,
)
from consumers.brokers.kafka.errors import NO_ANSWER, explain, unreachable
from consumers.brokers.kafka.kafka_python_patches import NULL_HEADER, NULL_VALUE
from consumers.brokers.kafka.login import Login
from consumers.brokers.settings import (
    KafkaSettings,
    KerberosSettings,
    OAuthSettings,
    PasswordSettings,
)
from stream_nb.errors import SettingsError, needs_extra

# The admin client, consumers and producers each take from these the options that they know.
_DEFAULTS = {
    "auto_offset_reset": "none",
    "fetch_max_wait_ms": 100,  # short, as a pending fetch delays partitions that are not in it
    "linger_ms": 5,
    "max_request_size": 100_000_000,  # high, so that only the topic's own limit applies
    "metadata_max_age_ms": METADATA_MAX_AGE_MS,
    "metrics_enabled": False,
    "retry_backoff_ms": 10,  # short: a transaction often has to wait for the previous one to end
}
_HOPPING = {"fetch_max_wait_ms": 1, "max_partition_fetch_bytes": 1024}
_RESERVED = [
    *(name.replace(".", "_") for name in CONSUMER_RULES | PRODUCER_RULES),
    *("api_version", "bootstrap_*", "group_*", "kafka_client", "partition_assignment_strategy"),
    *("partitioner", "sasl_*", "security_protocol", "selector", "session_timeout_ms", "ssl_*"),
    *("allow_auto_*", "auto_offset_reset", "transaction*", "*serializer", "*callback"),
]
_CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
_JOIN_WAIT_S = 3.0


class KafkaPythonClient:
    """The `Client` interface over kafka-python. It can also ask about rights, for `check`."""

    def __init__(
        self, servers: list[str], settings: KafkaSettings, login: Login, timeout_s: float
    ) -> None:
        self.errors = _errors
        self._servers, self._login = list(servers), login
        self._timeout_s = timeout_s
        self._config = _config(settings, login)
        self._lock = Lock()
        self._offset_readers: dict[str, Any] = {}
        self._timed_out: set[tuple[str, Partition]] = set()
        # After one successful login, a refusal may only mean an expired token, so it is retried.
        self._has_logged_in = False
        self._admin = self._open(KafkaAdminClient)
        self._has_logged_in = True
        self._timeout_s = settings.connect_timeout_s

    def cluster(self) -> ClusterInfo:
        found = self._ask("describe_cluster")
        brokers = {b["broker_id"]: address_of(b["host"], b["port"]) for b in found["brokers"]}
        known = [server for server in self._servers if server in brokers.values()]
        self._servers = list(dict.fromkeys([*known, *brokers.values()]))
        return ClusterInfo(found["cluster_id"], brokers)

    def topic(self, name: str) -> TopicInfo:
        found = self._describe(name)
        return TopicInfo(
            UUID(str(found["topic_id"] or UUID(int=0))).hex,
            sorted((name, partition["partition_index"]) for partition in found["partitions"]),
            min(len(partition["replica_nodes"]) for partition in found["partitions"]),
        )

    def config(self, kind: str, name: str) -> dict[str, str]:
        wanted = [ConfigResource(kind, name)]
        if not (found := self._ask("describe_configs", wanted, config_filter="all")[kind][name]):
            # The library drops the broker's error, so work out what it was.
            if kind == "topic" and "DESCRIBE_CONFIGS" in self.topic_rights(name):
                raise codes.UnknownTopicOrPartitionError
            raise codes.ClusterAuthorizationFailedError
        return {key: entry["value"] for key, entry in found.items()}

    def create_topic(
        self, name: str, partitions: int, replicas: int, config: dict[str, str], dry_run: bool
    ) -> None:
        spec = {"num_partitions": partitions, "replication_factor": replicas, "configs": config}
        found = self._ask("create_topics", {name: spec}, validate_only=dry_run, raise_errors=False)
        _only(found["topics"])

    def delete_topic(self, name: str) -> None:
        self._ask("delete_topics", [name])

    def delete_before(self, partition: Partition, offset: int) -> None:
        self._ask("delete_records", {TopicPartition(*partition): offset})

    def offsets_at(self, partitions: list[Partition], timestamp_ms: int, stable: bool) -> Positions:
        asked = {TopicPartition(*partition): timestamp_ms for partition in partitions}
        level = "read_committed" if stable else "read_uncommitted"
        found = self._ask("list_partition_offsets", asked, level)
        return {(topic, number): at.offset for (topic, number), at in found.items()}

    def delete_group(self, group: str) -> None:
        if (outcome := dict(self._ask("delete_groups", [group]))[group]) != "OK":
            raise getattr(codes, outcome)

    def group_offsets(
        self, group: str, partitions: list[Partition], stable: bool, timeout_s: float
    ) -> Offsets:
        wanted = [TopicPartition(*partition) for partition in partitions]
        if not stable:
            return _offsets(self._ask("list_group_offsets", {group: wanted})[group])
        with self._lock:  # only a consumer can ask for stable offsets; it does not join the group
            if group not in self._offset_readers:
                self._offset_readers[group] = self._open(KafkaConsumer, group_id=group)
            committed, found = self._offset_readers[group].committed, {}
            for partition in wanted:
                # After a time-out, the next call returns the old call's answer, so call twice.
                if (group, partition) in self._timed_out:
                    committed(partition, True, timeout_s * 1000)
                self._timed_out.add((group, partition))
                found[partition] = committed(partition, True, timeout_s * 1000)
                self._timed_out.remove((group, partition))
        return _offsets(found)

    def consumer(self, group: str | None, hopping: bool = False) -> KafkaPythonConsumer:
        consumer = self._open(KafkaConsumer, group_id=group, **(_HOPPING if hopping else {}))
        return KafkaPythonConsumer(consumer, group, self._timeout_s)

    def producer(
        self, transactional_id: str | None, timeout_s: float, *, places: bool
    ) -> KafkaPythonProducer:
        producer = self._open(
            KafkaProducer,
            transactional_id=transactional_id,
            transaction_timeout_ms=int(timeout_s * 1000),
            max_block_ms=int(self._timeout_s * 1000),
        )
        return KafkaPythonProducer(producer, self._timeout_s)

    def close(self) -> None:
        for client in filter(None, [self._admin, *self._offset_readers.values()]):
            close_soon(client.close)

    def topic_rights(self, name: str) -> list[str]:
        return list(self._describe(name)["authorized_operations"] or ())

    def try_group(self, group: str, operation: str) -> None:
        """Raise if the right to Describe or Read a group is lacking, and change nothing."""
        if operation == "Describe":
            self._ask("list_group_offsets", group)
            return
        # Test the right by committing an offset for a topic that cannot exist, so nothing changes.
        nowhere = {TopicPartition(" ", 0): OffsetAndMetadata(0, "", -1)}
        refused = codes.GroupAuthorizationFailedError
        if refused in self._ask("alter_group_offsets", group, nowhere).values():
            raise refused

    def _describe(self, topic: str) -> Any:
        return _only(self._ask("describe_topics", [topic]))

    def _ask(self, method: str, *arguments: object, **options: object) -> Any:
        with self._lock:
            admin = self._admin = self._admin or self._open(KafkaAdminClient)
        try:
            return within(self._timeout_s, partial(getattr(admin, method), *arguments, **options))
        except Exception:  # reopen on the next call, as the library never finds a moved coordinator
            self._admin = None
            close_soon(admin.close)
            raise

    def _open(self, kind: Any, **options: object) -> Any:
        """Open a client. Try one address at a time, as the library may hang on a dead one."""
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
            """Raise on a wrong password or certificate, which the library would keep retrying."""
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
    """The `ClientConsumer` interface over kafka-python."""

    def __init__(self, consumer: Any, group: str | None, patience_s: float) -> None:
        self.assignment: Assignment | None = None
        self._consumer, self._group, self._patience_s = consumer, group, patience_s
        self._reading: list[Any] = []

    def subscribe(self, topic: str) -> None:
        self._consumer.subscribe([topic], listener=self)
        # Fetch the partitions now: a group leader that does not know them yet assigns none.
        within(self._patience_s, partial(self._consumer.partitions_for_topic, topic))

    def on_partitions_revoked(self, revoked: object) -> None:
        self.assignment, self._reading = None, []

    def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        # Pause each partition until `start` is called. Even a paused partition needs an offset.
        for partition in assigned:
            self._consumer.pause(partition)
            self._consumer.seek(partition, 0)
        share = [(topic, number) for topic, number in sorted(assigned)]
        self.assignment = Assignment(share, self._consumer.group_metadata())

    def start(self, positions: Positions) -> None:
        self._reading = [TopicPartition(*partition) for partition in positions]
        if self._group is None:
            self._consumer.assign(self._reading)
        for partition in self._reading:
            self._consumer.seek(partition, positions[partition])
        self._consumer.resume(*self._reading)

    def fetch(self, timeout_s: float, max_records: int) -> tuple[list[Record], Positions]:
        consumer = self._consumer
        fetched = consumer.poll(timeout_s * 1000, max_records)
        # The library discards a group join that ends between polls, so keep polling until joined.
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
    """The `ClientProducer` interface over kafka-python."""

    def __init__(self, producer: Any, patience_s: float) -> None:
        self._producer, self._patience_s = producer, patience_s
        self._in_transaction = False
        self._sent: list[tuple[str, list[Any], list[tuple[int, int]] | None]] = []

    def fence(self) -> None:
        within(self._patience_s, self._producer.init_transactions)

    def begin(self) -> None:
        self._producer.begin_transaction()
        self._in_transaction = True

    def send(
        self, topic: str, rows: Iterable[OutgoingRow], places: list[tuple[int, int]] | None
    ) -> None:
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
        """Wait for every send, and raise if one failed. kafka-python would commit regardless."""
        with suppress(codes.KafkaTimeoutError):
            self._producer.flush(0.1)  # send at once, without waiting for linger_ms
        sent, self._sent = self._sent, []
        for topic, futures, places in sent:
            with _errors(f"write to {topic}"):
                stored = [future.get(self._patience_s) for future in futures]
            if places is not None:
                places += [(record.partition, record.offset) for record in stored]

    def send_offsets(self, offsets: Offsets, generation: Any) -> None:
        wanted = {  # confluent-kafka can read the metadata only if it ends with a NUL
            TopicPartition(*partition): OffsetAndMetadata(offset, f"{metadata}\0", -1)
            for partition, (offset, metadata) in offsets.items()
        }
        send = partial(self._producer.send_offsets_to_transaction, wanted, generation)
        within(self._patience_s, send)

    def commit(self) -> None:
        within(self._patience_s, self._producer.commit_transaction)
        self._in_transaction = False

    def close(self) -> None:
        if self._in_transaction:
            self._in_transaction = False
            close_soon(self._producer.abort_transaction)
        close_soon(partial(self._producer.close, 0))


class _LibraryLog(logging.Filter):
    """Watches the library's log, the only place that says why a connection failed or is throttled.

    The library also logs every failed attempt as an error, and this filter hides those lines.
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
    shared = shared_options(settings) | CONSUMER_RULES | PRODUCER_RULES
    config = {name.replace(".", "_"): value for name, value in shared.items()}
    config["ssl_context"] = login.tls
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
    return _DEFAULTS | config | _options(settings)


def _options(settings: KafkaSettings) -> dict[str, Any]:
    """Check the user's options and convert their types, as environment variables are strings."""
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


def _only(answers: list[dict[str, Any]]) -> Any:
    """Return the answer about one topic, or raise the error that it holds."""
    (answer,) = answers
    if code := answer["error_code"]:
        raise codes.for_code(code)(answer.get("error_message") or "")
    return answer


@contextmanager
def _errors(action: str) -> Iterator[None]:
    try:
        yield
    except TimeoutError, codes.KafkaTimeoutError:
        raise Interrupted(f"cannot {action}: {NO_ANSWER}") from None
    except codes.LogTruncationError:
        raise OutOfRange(f"cannot {action}: the broker has lost records already read") from None
    except (codes.KafkaError, RuntimeError) as error:  # RuntimeError means a closed client
        wrapped = re.search(r"\[Error (\d+)\]", str(error))  # some errors only quote the code
        code = getattr(error, "errno", None) or (int(wrapped[1]) if wrapped else 0)
        raise explain(code, action, str(error)) from None
