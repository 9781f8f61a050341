"""Our settings in librdkafka's terms."""

import logging
from typing import Any

from confluent_kafka import KafkaException, Producer

from consumers.brokers.kafka.client import BATCH_BYTES, MAX_POLL_INTERVAL_MS, METADATA_MAX_AGE_MS
from consumers.brokers.kafka.options import refuse_reserved
from consumers.brokers.settings import KafkaSettings
from stream_nb.errors import SettingsError


class _DebugLog:
    """Left alone, librdkafka writes every failed attempt to standard error."""

    def log(self, level: int, message: str, *arguments: object) -> None:
        logging.getLogger("librdkafka").debug(message, *arguments)


_DEFAULTS = {
    "client.id": "stream-nb",
    "enable.metrics.push": False,
    "logger": _DebugLog(),
    "reconnect.backoff.max.ms": 1000,
    "socket.nagle.disable": True,
    "topic.metadata.refresh.interval.ms": METADATA_MAX_AGE_MS,
}
_CONSUMER_DEFAULTS = {
    "fetch.max.bytes": 8 << 20,
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 250,
    "max.poll.interval.ms": MAX_POLL_INTERVAL_MS,
    "queued.max.messages.kbytes": 16 << 10,
}
_CONSUMER_FIXED = {
    "allow.auto.create.topics": False,
    "auto.offset.reset": "error",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "group.protocol": "classic",
    "isolation.level": "read_committed",
    "partition.assignment.strategy": "range",
}
_PRODUCER_DEFAULTS = {
    "batch.size": BATCH_BYTES,
    "compression.type": "lz4",
    "message.max.bytes": 100_000_000,  # the topic's own limit decides
    "queue.buffering.max.kbytes": 100_000,
    "retry.backoff.ms": 5,  # each transaction may have to wait for the one before to end
}
_PRODUCER_FIXED = {
    "acks": "all",
    "allow.auto.create.topics": False,
    "enable.idempotence": True,
    "partitioner": "murmur2_random",  # Java's
}
_RESERVED = [
    *_CONSUMER_FIXED,
    *_PRODUCER_FIXED,
    *("auto.commit.enable", "bootstrap.servers", "delivery.timeout.ms", "group.*", "*_cb"),
    *("enable.ssl.certificate.verification", "message.timeout.ms", "metadata.broker.list"),
    *("on_*", "logger", "request.required.acks", "sasl.*", "security.protocol", "transaction*"),
    *("session.timeout.ms", "ssl.ca.*", "ssl.certificate.*", "ssl.endpoint.*", "ssl.key*"),
]


def check_options(settings: KafkaSettings) -> None:
    refuse_reserved("confluent", settings.confluent, _RESERVED)
    for name, value in settings.confluent.items():
        try:
            Producer(
                {name: value, "logger": _DebugLog()}
            )  # with no address, it connects to nothing
        except (KafkaException, TypeError, ValueError) as error:
            if "No such configuration property" in str(error):
                raise SettingsError(f"kafka.confluent: unknown option {name}") from None
            raise SettingsError(f"kafka.confluent: the value of {name} is not valid") from None


def consumer_config(address: str, settings: KafkaSettings) -> dict[str, Any]:
    session_ms = int(settings.session_timeout_s * 1000)
    timing = {"session.timeout.ms": session_ms, "heartbeat.interval.ms": min(session_ms // 4, 1000)}
    ours = _connection(address, settings) | _CONSUMER_DEFAULTS | timing
    return ours | settings.confluent | _CONSUMER_FIXED


def producer_config(address: str, settings: KafkaSettings) -> dict[str, Any]:
    ours = _connection(address, settings) | _PRODUCER_DEFAULTS
    return ours | settings.confluent | _PRODUCER_FIXED


def _connection(address: str, settings: KafkaSettings) -> dict[str, Any]:
    tls, sasl = settings.tls, settings.sasl
    config = {
        **_DEFAULTS,
        "bootstrap.servers": address,
        "security.protocol": settings.security_protocol,
        "ssl.endpoint.identification.algorithm": "https",
        "ssl.ca.location": tls.ca_file and str(tls.ca_file),
        "ssl.certificate.location": tls.certificate_file and str(tls.certificate_file),
        "ssl.key.location": tls.key_file and str(tls.key_file),
        "ssl.key.password": tls.key_password and tls.key_password.get_secret_value(),
    }
    if sasl:
        config["sasl.mechanism"] = sasl.mechanism
        config["sasl.username"] = sasl.username
        config["sasl.password"] = sasl.password.get_secret_value()
    return {name: value for name, value in config.items() if value is not None}
