"""Our settings in kafka-python's terms."""

import ssl
from typing import Any

from kafka import KafkaConsumer
from pydantic import TypeAdapter, ValidationError

from consumers.brokers.kafka.client import BATCH_BYTES, MAX_POLL_INTERVAL_MS, METADATA_MAX_AGE_MS
from consumers.brokers.kafka.options import refuse_reserved
from consumers.brokers.settings import KafkaSettings, TlsSettings
from stream_nb.errors import SettingsError

_CONSUMER_FIXED = {
    "allow_auto_create_topics": False,
    "auto_offset_reset": "none",
    "enable_auto_commit": False,
    "isolation_level": "read_committed",
}
_CONSUMER_DEFAULTS = {
    "client_id": "stream-nb",
    "fetch_max_bytes": 8 << 20,
    "max_poll_interval_ms": MAX_POLL_INTERVAL_MS,
    "metadata_max_age_ms": METADATA_MAX_AGE_MS,
    "metrics_enabled": False,
    "reconnect_backoff_max_ms": 1000,
}
_PRODUCER_DEFAULTS = {"batch_size": BATCH_BYTES, "compression_type": "lz4"}
_RESERVED = [
    *_CONSUMER_FIXED,
    *("acks", "api_version", "bootstrap_*", "enable_idempotence", "group_*", "kafka_client"),
    *("partition_assignment_strategy", "partitioner", "sasl_*", "security_protocol", "selector"),
    *("session_timeout_ms", "ssl_*", "transaction*", "*serializer", "*callback"),
]


def options(settings: KafkaSettings) -> dict[str, Any]:
    """The user's options, as the types that their defaults have: variables give only strings."""
    refuse_reserved("kafka_python", settings.kafka_python, _RESERVED)
    defaults = KafkaConsumer.DEFAULT_CONFIG | _PRODUCER_DEFAULTS
    checked: dict[str, Any] = {}
    for name, value in settings.kafka_python.items():
        if name not in defaults:
            raise SettingsError(
                f"kafka.kafka_python: unknown option {name}; it takes KafkaConsumer's options,"
                " batch_size and compression_type"
            )
        kind: type = (
            int
            if name.endswith("_bytes")
            else str
            if defaults[name] is None
            else type(defaults[name])
        )
        try:
            checked[name] = TypeAdapter(kind).validate_python(value)
        except ValidationError:
            raise SettingsError(f"kafka.kafka_python: {name} must be {kind.__name__}") from None
    return checked


def connection_config(settings: KafkaSettings) -> dict[str, Any]:
    config = {
        "client_id": "stream-nb",
        "receive_message_max_bytes": 100_000_000,
        "security_protocol": settings.security_protocol,
        "ssl_context": _tls_context(settings.tls) if settings.tls.enabled else None,
    }
    if settings.sasl:
        config["sasl_mechanism"] = settings.sasl.mechanism
        config["sasl_plain_username"] = settings.sasl.username
        config["sasl_plain_password"] = settings.sasl.password.get_secret_value()
    return config | {k: v for k, v in options(settings).items() if k not in _PRODUCER_DEFAULTS}


def consumer_config(address: str, settings: KafkaSettings) -> dict[str, Any]:
    session_ms = int(settings.session_timeout_s * 1000)
    return {
        "bootstrap_servers": address.split(","),
        "bootstrap_timeout_ms": int(settings.connect_timeout_s * 1000),
        "session_timeout_ms": session_ms,
        "heartbeat_interval_ms": min(session_ms // 4, 1000),
        **_CONSUMER_DEFAULTS,
        **connection_config(settings),
        **_CONSUMER_FIXED,
    }


def producer_config(settings: KafkaSettings) -> dict[str, Any]:
    return _PRODUCER_DEFAULTS | options(settings)


def _tls_context(tls: TlsSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
    except OSError as error:
        raise SettingsError(f"cannot load the CA file {tls.ca_file}: {error.strerror}") from None
    if tls.certificate_file:
        # Given no password at all, OpenSSL would ask for one on the terminal.
        password = tls.key_password.get_secret_value() if tls.key_password else ""
        try:
            context.load_cert_chain(tls.certificate_file, tls.key_file, password)
        except OSError:
            raise SettingsError(
                f"cannot load {tls.certificate_file} with its key {tls.key_file}:"
                " check that both are readable PEM files, and key_password"
            ) from None
    return context
