"""librdkafka's errors as ours, and a limit on its calls that have none."""

import threading
from collections.abc import Callable
from contextlib import suppress

from confluent_kafka import KafkaError, KafkaException
from kafka import errors as codes

from consumers.brokers.base import BrokerError, Interrupted
from consumers.brokers.kafka.client import CLOSE_TIMEOUT_S
from consumers.brokers.kafka.errors import explain

_AS_BROKER_CODE = {
    KafkaError._AUTO_OFFSET_RESET: codes.OffsetOutOfRangeError.errno,
    KafkaError._LOG_TRUNCATION: codes.OffsetOutOfRangeError.errno,
    KafkaError._FENCED: codes.ProducerFencedError.errno,
    KafkaError._BAD_COMPRESSION: codes.CorruptRecordError.errno,
}


def translate(error: KafkaError, action: str) -> BrokerError:
    code = _AS_BROKER_CODE.get(error.code(), error.code())
    if code > 0:
        return explain(code, action, error.str())
    if code in (KafkaError._INVALID_ARG, KafkaError._UNSUPPORTED_FEATURE):
        return BrokerError(f"cannot {action}: {error.str()}")
    return Interrupted(f"cannot {action}: {error.str()}")


def close_soon(close: Callable[[], object]) -> None:
    """With the broker down, closing can take minutes. It is then left to finish by itself."""

    def run() -> None:
        with suppress(KafkaException, RuntimeError):  # the second means closed already
            close()

    thread = threading.Thread(target=run, name="kafka-close", daemon=True)
    thread.start()
    thread.join(CLOSE_TIMEOUT_S)
