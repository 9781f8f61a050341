"""The confluent-kafka client, which wraps librdkafka."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from collections.abc import Set as AbstractSet
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from itertools import filterfalse, repeat
from operator import itemgetter
from threading import Lock
from typing import Any

from confluent_kafka import (
    OFFSET_INVALID,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec  # type: ignore[attr-defined]

from consumers.brokers.base import (
    BrokerError,
    Interrupted,
    OutgoingRow,
    Partition,
    Positions,
    Record,
)
from consumers.brokers.kafka.client import (
    CLOSE_TIMEOUT_S,
    CONSUMER_RULES,
    END,
    FIRST,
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
    refuse_reserved,
    result_of,
    shared_options,
    within,
)
from consumers.brokers.kafka.errors import NO_ANSWER, explain, unreachable
from consumers.brokers.kafka.login import Login
from consumers.brokers.settings import (
    KafkaSettings,
    KerberosSettings,
    OAuthSettings,
    PasswordSettings,
)
from stream_nb.errors import SettingsError


class _DebugLog:
    """Logs librdkafka's lines as debug, since it reports every failed attempt as an error."""

    def log(self, level: int, message: str, *arguments: object) -> None:
        logging.getLogger("librdkafka").debug(message, *arguments)


_DEFAULTS = {
    "enable.metrics.push": False,
    "logger": _DebugLog(),
    "socket.nagle.disable": True,
    "topic.metadata.refresh.interval.ms": METADATA_MAX_AGE_MS,
}
_CONSUMER_DEFAULTS = {
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 250,
    "queued.max.messages.kbytes": 16 << 10,
}
_HOPPING = {
    "fetch.queue.backoff.ms": 1,
    "fetch.wait.max.ms": 1,
    "max.partition.fetch.bytes": 1024,
    "queued.min.messages": 1,
}
_CONSUMER_FIXED = CONSUMER_RULES | {
    "auto.offset.reset": "error",
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "group.protocol": "classic",
    "partition.assignment.strategy": "range",
}
_PRODUCER_DEFAULTS = {
    "message.max.bytes": 100_000_000,  # high, so that only the topic's own limit applies
    "queue.buffering.max.kbytes": 100_000,
    "retry.backoff.ms": 5,  # short: a transaction often has to wait for the previous one to end
}
_PRODUCER_FIXED = PRODUCER_RULES | {"partitioner": "murmur2_random"}  # the Java client's hash
_RESERVED = [
    *_CONSUMER_FIXED,
    *_PRODUCER_FIXED,
    *("allow.auto.*", "auto.commit.enable", "bootstrap.servers", "delivery.*", "group.*", "*_cb"),
    *("enable.ssl.certificate.verification", "message.timeout.ms", "metadata.broker.list"),
    *("on_*", "logger", "request.required.acks", "sasl.*", "security.protocol", "transaction*"),
    *("session.timeout.ms", "ssl.ca.*", "ssl.certificate.*", "ssl.endpoint.*", "ssl.key*"),
]

# The library insists on a group id. A reader never joins this group or commits to it.
_NO_GROUP = "stream-nb.no-group"
_AS_BROKER_CODE = {
    KafkaError._AUTO_OFFSET_RESET: KafkaError.OFFSET_OUT_OF_RANGE,
    KafkaError._LOG_TRUNCATION: KafkaError.OFFSET_OUT_OF_RANGE,
    KafkaError._FENCED: KafkaError.PRODUCER_FENCED,
    KafkaError._BAD_COMPRESSION: KafkaError.INVALID_MSG,
    KafkaError._UNSUPPORTED_FEATURE: KafkaError.UNSUPPORTED_VERSION,
}
# librdkafka recovers from these errors by itself.
_PASSING = (KafkaError._TRANSPORT, KafkaError._RESOLVE, KafkaError._ALL_BROKERS_DOWN)
# These errors only say that the producer had already failed for another reason.
_EFFECTS = (
    KafkaError._PURGE_QUEUE,
    KafkaError._PURGE_INFLIGHT,
    KafkaError._STATE,
    KafkaError._FATAL,
)
_GRACE_S = 0.5  # our time-outs are this much later than the library's, whose errors say more


def _check_settings(settings: KafkaSettings) -> None:
    refuse_reserved("confluent", settings.confluent, _RESERVED)
    for name, value in settings.confluent.items():
        if problem := _problem_with(name, value):
            if "No such configuration property" in problem:
                raise SettingsError(f"kafka.confluent: unknown option {name}")
            raise SettingsError(f"kafka.confluent: the value of {name} is not valid")
    if isinstance(settings.sasl, KerberosSettings) and not has_kerberos():
        raise SettingsError(
            "this build of confluent-kafka has no Kerberos: leave `client` unset, or build it"
            " against a librdkafka that has"
        )


def has_kerberos() -> bool:
    """Tell whether this build of librdkafka has Kerberos, which the wheels lack."""
    return not _problem_with("builtin.features", "sasl_gssapi")


class ConfluentClient:
    """The `Client` interface over confluent-kafka."""

    def __init__(
        self, servers: list[str], settings: KafkaSettings, login: Login, timeout_s: float
    ) -> None:
        _check_settings(settings)
        self.errors = _errors
        self._settings, self._login = settings, login
        self._timeout_s = settings.connect_timeout_s
        self._lock = Lock()
        self._last_topic: str | None = None
        self._offset_readers: dict[tuple[str, bool], Consumer] = {}
        self._throttling = ThrottleLog()
        troubles: deque[KafkaError] = deque(maxlen=50)
        with _errors("start a client"):
            self._admin: Any = AdminClient(self._config(servers, {"error_cb": troubles.append}))
        try:
            with _errors("look up the cluster"):
                answer = self._admin.describe_cluster(request_timeout=timeout_s)
                result_of(answer, timeout_s, partial(self._raise_if_refused, troubles))
        except BrokerError as error:
            self.close()
            if not isinstance(error, Interrupted):
                raise
            told = " ".join(trouble.str() for trouble in troubles)
            refused, unknown_host = "refused" in told, "Failed to resolve" in told
            raise unreachable(servers, refused=refused, unknown_host=unknown_host) from None

    def cluster(self) -> ClusterInfo:
        found = self._ask(self._admin.describe_cluster)
        brokers = {node.id: address_of(node.host, node.port) for node in found.nodes}
        return ClusterInfo(found.cluster_id, brokers)

    def topic(self, name: str) -> TopicInfo:
        self._last_topic = name
        found = self._ask(self._admin.describe_topics, TopicCollection([name]))
        high = found.topic_id.get_most_significant_bits()
        low = found.topic_id.get_least_significant_bits()
        return TopicInfo(
            f"{high % 2**64:016x}{low % 2**64:016x}",
            sorted((name, partition.id) for partition in found.partitions),
            min(len(partition.replicas) for partition in found.partitions),
        )

    def config(self, kind: str, name: str) -> dict[str, str]:
        found = self._ask(self._admin.describe_configs, [ConfigResource(kind, name)])
        return {key: entry.value for key, entry in found.items()}

    def create_topic(
        self, name: str, partitions: int, replicas: int, config: dict[str, str], dry_run: bool
    ) -> None:
        topic = NewTopic(name, partitions, replicas, config=config)
        self._ask(self._admin.create_topics, [topic], validate_only=dry_run)

    def delete_topic(self, name: str) -> None:
        self._ask(self._admin.delete_topics, [name])

    def delete_before(self, partition: Partition, offset: int) -> None:
        self._ask(self._admin.delete_records, [TopicPartition(*partition, offset)])

    def offsets_at(self, partitions: list[Partition], timestamp_ms: int, stable: bool) -> Positions:
        ends = {FIRST: OffsetSpec.earliest(), END: OffsetSpec.latest()}  # type: ignore[no-untyped-call]
        spec = ends.get(timestamp_ms) or OffsetSpec.for_timestamp(timestamp_ms)
        level = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED
        asked = {TopicPartition(*partition): spec for partition in partitions}
        answers = self._admin.list_offsets(
            asked, isolation_level=level, request_timeout=self._timeout_s
        )
        found = {(p.topic, p.partition): self._await(at).offset for p, at in answers.items()}
        if OFFSET_INVALID in found.values():  # librdkafka's answer while the brokers are down
            raise TimeoutError
        return found

    def delete_group(self, group: str) -> None:
        self._ask(self._admin.delete_consumer_groups, [group])

    def group_offsets(
        self, group: str, partitions: list[Partition], stable: bool, timeout_s: float
    ) -> Offsets:
        """Read offsets with a consumer. The admin client crashes if the coordinator goes away."""
        with self._lock:
            if (group, stable) not in self._offset_readers:
                level = "read_committed" if stable else "read_uncommitted"
                config = self._consumer_config() | {"group.id": group, "isolation.level": level}
                self._offset_readers[group, stable] = Consumer(config)
            reader = self._offset_readers[group, stable]
            try:
                found = reader.committed([TopicPartition(*p) for p in partitions], timeout_s)
            finally:  # drain the consumer's events, which are the only place a denied group shows
                for error in map(Message.error, reader.consume(100, 0)):
                    if error and error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
                        raise KafkaException(error)
        for error in filter(None, (at.error for at in found)):
            raise KafkaException(error)
        known = (at for at in found if at.offset >= 0)
        return {(at.topic, at.partition): Committed(at.offset, _metadata(at)) for at in known}

    def consumer(self, group: str | None, hopping: bool = False) -> ConfluentConsumer:
        return ConfluentConsumer(self._consumer_config() | (_HOPPING if hopping else {}), group)

    def producer(
        self, transactional_id: str | None, timeout_s: float, *, places: bool
    ) -> ConfluentProducer:
        config = self._config(self.cluster().brokers.values(), _PRODUCER_DEFAULTS) | _PRODUCER_FIXED
        config["delivery.report.only.error"] = not places  # a report on every record is costly
        if transactional_id is not None:
            config["transactional.id"] = transactional_id
            config["transaction.timeout.ms"] = max(int(timeout_s * 1000), 1000)
        return ConfluentProducer(config, self._timeout_s)

    def close(self) -> None:
        for reader in self._offset_readers.values():
            close_soon(reader.close)
        # Dropping the last reference destroys the client, which is slow with the broker down.
        held, self._admin = [self._admin], None
        close_soon(held.clear)

    def _config(self, servers: Iterable[str], defaults: dict[str, Any]) -> dict[str, Any]:
        tls, login, throttling = self._settings.tls, self._login, self._throttling
        config = shared_options(self._settings) | {
            "bootstrap.servers": ",".join(servers),
            "ssl.endpoint.identification.algorithm": "https",
            "ssl.ca.location": tls.ca_file and str(tls.ca_file),
            "ssl.certificate.location": tls.certificate_file and str(tls.certificate_file),
            "ssl.key.location": tls.key_file and str(tls.key_file),
            "ssl.key.password": tls.key_password and tls.key_password.get_secret_value(),
            "throttle_cb": lambda event: throttling.note(event.throttle_time),
        }
        given: dict[str, Any] = {name: value for name, value in config.items() if value is not None}
        match self._settings.sasl:
            case PasswordSettings(username=username, password=password):
                given |= {"sasl.username": username, "sasl.password": password.get_secret_value()}
            case OAuthSettings(extensions=extensions):
                given["oauth_cb"] = lambda _: (*login.token(), "", extensions)
            case KerberosSettings(service_name=service_name):
                given["sasl.kerberos.service.name"] = service_name
                given["sasl.kerberos.min.time.before.relogin"] = 0  # never run kinit
        return _DEFAULTS | defaults | given | self._settings.confluent

    def _consumer_config(self) -> dict[str, Any]:
        config = self._config(self.cluster().brokers.values(), _CONSUMER_DEFAULTS) | _CONSUMER_FIXED
        config.pop("message.max.bytes", None)  # for producers; may clash with fetch.max.bytes
        return config

    def _ask(self, request: Callable[..., Any], *arguments: object, **options: object) -> Any:
        """Make an admin request about a single topic, group or cluster, and return its answer."""
        answer = request(*arguments, request_timeout=self._timeout_s, **options)
        return self._await(*answer.values() if isinstance(answer, dict) else [answer])

    def _await(self, answer: Future[Any]) -> Any:
        """Wait for an answer, asking for metadata meanwhile.

        That makes the library choose another broker if the one that it chose has left the cluster.
        """
        self._admin.poll(0)  # drain the client's events, which would otherwise pile up
        deadline = time.monotonic() + self._timeout_s
        while not wait([answer], _GRACE_S).done and time.monotonic() < deadline:
            with suppress(KafkaException):
                self._admin.list_topics(self._last_topic, _GRACE_S)
        return answer.result(0)

    def _raise_if_refused(self, troubles: Iterable[KafkaError]) -> None:
        """Raise on a wrong password or certificate, which the library would keep retrying."""
        self._admin.poll(0)
        for trouble in troubles:
            code, text = trouble.code(), trouble.str()
            if code == KafkaError._AUTHENTICATION and "Local: " not in text:
                raise self._login.refusal(text)
            if "certificate verify failed" in text:
                raise BrokerError(
                    "TLS with Kafka failed: the broker's certificate is not from a trusted"
                    " authority, has expired, or is a mismatch for its host name"
                )
            if " alert " in text:
                raise BrokerError(f"TLS with Kafka failed: {text}")


class ConfluentConsumer:
    """The `ClientConsumer` interface over confluent-kafka."""

    def __init__(self, config: dict[str, Any], group: str | None) -> None:
        self.assignment: Assignment | None = None
        self._group = group
        self._positions: Positions = {}
        self._paused: set[Partition] = set()
        self._fetching: list[TopicPartition] = []
        self._consumer = Consumer(config | {"group.id": group or _NO_GROUP})

    def subscribe(self, topic: str) -> None:
        def assigned(consumer: Consumer, partitions: list[TopicPartition]) -> None:
            consumer.assign([])  # nothing is read until `start`
            share = [(partition.topic, partition.partition) for partition in partitions]
            self.assignment = Assignment(share, consumer.consumer_group_metadata())

        def revoked(*_: object) -> None:
            self.assignment, self._positions, self._fetching = None, {}, []

        self._consumer.subscribe([topic], on_assign=assigned, on_revoke=revoked)

    def start(self, positions: Positions) -> None:
        self._positions, self._paused = positions, set()
        self._fetching = self._at(positions.keys())
        self._consumer.assign([])
        # The library clears its old positions on another thread. Wait, or they could be read back.
        deadline = time.monotonic() + CLOSE_TIMEOUT_S
        while any(found.offset >= 0 for found in self._consumer.position(self._fetching)):
            if time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(0.0002)
        self._consumer.assign(self._fetching)

    def fetch(self, timeout_s: float, max_records: int) -> tuple[list[Record], Positions]:
        # `consume` would wait for its full count, so only the first message is waited for.
        messages = self._consumer.consume(max_records, 0)
        before = dict(self._positions)
        self._note_positions()
        if not messages and timeout_s > 0 and self._positions == before:
            if (first := self._consumer.poll(timeout_s)) is not None:
                messages = [first, *self._consumer.consume(max_records, 0)]
            self._note_positions()
        if any(map(Message.error, messages)):
            for event in filter(Message.error, messages):
                self._handle(event)
            messages = list(filterfalse(Message.error, messages))
        return _records(messages), self._positions

    def pause(self, partitions: AbstractSet[Partition]) -> None:
        # Partitions are reassigned, because the library's `resume` cannot be given an offset.
        self._consumer.incremental_unassign(self._at(partitions - self._paused))
        self._consumer.incremental_assign(self._at(self._paused - partitions))
        self._paused = set(partitions)
        self._fetching = self._at(self._positions.keys() - partitions)

    def close(self) -> None:
        close_soon(self._consumer.close)

    def _at(self, partitions: AbstractSet[Partition]) -> list[TopicPartition]:
        return [TopicPartition(*partition, self._positions[partition]) for partition in partitions]

    def _note_positions(self) -> None:
        """Copy the library's positions, which advance past transaction markers as well."""
        for found in self._consumer.position(self._fetching):
            self._advance((found.topic, found.partition), found.offset)

    def _advance(self, partition: Partition, offset: int) -> None:
        if offset > self._positions.get(partition, offset):
            self._positions[partition] = offset

    def _handle(self, event: Any) -> None:
        """Deal with a message that holds an error instead of a record."""
        code = event.error().code()
        if code == KafkaError._PARTITION_EOF:  # move to the end, past any compacted offsets
            self._advance((event.topic(), event.partition()), event.offset())
        elif code == KafkaError.GROUP_AUTHORIZATION_FAILED and self._group is None:
            pass  # a reader's group id is only a placeholder, so it needs no access to that group
        elif code not in _PASSING:
            raise KafkaException(event.error())


class ConfluentProducer:
    """The `ClientProducer` interface over confluent-kafka."""

    def __init__(self, config: dict[str, Any], patience_s: float) -> None:
        self._patience_s = patience_s
        self._known_topics: set[str] = set()
        self._in_transaction = False
        self._refusals: list[tuple[KafkaError, str]] = []
        config["on_delivery"] = partial(_report, self._refusals, None, 0)
        self._producer: Any = Producer(config)

    def fence(self) -> None:
        self._step(self._producer.init_transactions)

    def begin(self) -> None:
        with self._first_cause():
            self._producer.begin_transaction()
        self._in_transaction = True

    def send(
        self, topic: str, rows: Iterable[OutgoingRow], places: list[tuple[int, int]] | None
    ) -> None:
        produce, report = self._producer.produce, None
        with self._first_cause():
            # Fetch a new topic's metadata now, or the library may delay the first send by 1 s.
            if topic not in self._known_topics:
                self._producer.list_topics(topic, self._patience_s)
                self._known_topics.add(topic)
            for value, key, headers, timestamp_ms in rows:
                if places is not None:
                    report = partial(_report, self._refusals, places, len(places))
                    places.append((-1, -1))
                pairs = list(headers) if headers else None
                while True:
                    try:  # arguments by position are parsed much faster; a timestamp of 0 means now
                        produce(topic, value, key, -1, report, None, timestamp_ms or 0, pairs)
                        break
                    except BufferError:
                        self.flush()

    def flush(self) -> None:
        with self._first_cause():
            waiting, since = len(self._producer), time.monotonic()
            while (left := self._producer.flush(0.1)) and not self._refusals:
                if left < waiting:
                    waiting, since = left, time.monotonic()
                elif time.monotonic() - since > self._patience_s:
                    raise TimeoutError
            if self._refusals:
                raise KafkaException(self._refusals[0][0])

    def send_offsets(self, offsets: Offsets, generation: Any) -> None:
        positions = [TopicPartition(*partition, *at) for partition, at in offsets.items()]
        self._step(self._producer.send_offsets_to_transaction, positions, generation)

    def commit(self) -> None:
        self._step(self._producer.commit_transaction)
        self._in_transaction = False

    def close(self) -> None:
        def close() -> None:
            # The library closes the producer when the last reference to it is dropped.
            producer, self._producer = self._producer, None
            producer.purge(blocking=False)
            if self._in_transaction:
                with suppress(KafkaException):
                    producer.abort_transaction(CLOSE_TIMEOUT_S)

        close_soon(close)

    def _step(self, step: Callable[..., object], *arguments: object) -> None:
        with self._first_cause():
            within(self._patience_s + _GRACE_S, partial(step, *arguments, self._patience_s))

    @contextmanager
    def _first_cause(self) -> Iterator[None]:
        """Raise the producer's first error, in place of later ones that only follow from it."""
        try:
            yield
        except KafkaException as failure:
            for error, topic in self._refusals:
                if error.code() not in _EFFECTS:
                    raise _translate(error, f"write to {topic}") from None
            if failure.args[0].code() in _EFFECTS:  # the calls below raise the original error
                self._producer.poll(0)
                if self._in_transaction:
                    self._producer.begin_transaction()
            raise


def _metadata(found: TopicPartition) -> str:
    """Return an offset's metadata. Unless it ends in NUL, the library appends stray bytes to it."""
    try:
        return found.metadata or ""
    except UnicodeDecodeError as error:
        return error.object.decode(errors="replace")


def _report(refusals: list[Any], places: Any, row: int, error: Any, message: Any) -> None:
    if error:
        refusals.append((error, message.topic()))
    elif places is not None:
        places[row] = message.partition(), message.offset()


def _records(messages: list[Message]) -> list[Record]:
    """Convert messages a field at a time, which keeps the loops in C."""
    try:
        headers = list(map(Message.headers, messages))
    except UnicodeDecodeError, SystemError:
        headers = list(map(_readable_headers, messages))
    rows = zip(
        map(Message.topic, messages),
        map(Message.partition, messages),
        map(Message.offset, messages),
        map(itemgetter(1), map(Message.timestamp, messages)),
        map(Message.key, messages),
        map(Message.value, messages),
        headers,
        strict=True,
    )
    return list(map(tuple.__new__, repeat(Record), rows))


def _readable_headers(message: Any) -> Any:
    with suppress(UnicodeDecodeError, SystemError):  # raised if a header's name is not UTF-8
        return message.headers()
    return None


@contextmanager
def _errors(action: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise _translate(error.args[0], action) from None
    except TimeoutError:
        raise Interrupted(f"cannot {action}: {NO_ANSWER}") from None


def _translate(error: KafkaError, action: str) -> BrokerError:
    if error.code() == KafkaError._INVALID_ARG:
        return BrokerError(f"cannot {action}: {error.str()}")
    detail = NO_ANSWER if error.code() == KafkaError._TIMED_OUT else error.str()
    return explain(_AS_BROKER_CODE.get(error.code(), error.code()), action, detail)


def _problem_with(option: str, value: object) -> str | None:
    """Return the library's complaint about one option, if it has any."""
    try:
        Producer({option: value, "logger": _DebugLog()})  # with no address, it connects to nothing
    except (KafkaException, TypeError, ValueError) as error:
        return str(error)
    return None
