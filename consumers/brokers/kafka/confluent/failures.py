"""librdkafka's errors as ours, and a limit on its calls that have none."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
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


def within(timeout_s: float, call: Callable[..., object], *arguments: object) -> None:
    """Make a call on a thread that can be left behind.

    With the broker down, closing takes minutes, and sending offsets can ignore its time-out.
    """
    result: Future[object] = Future()

    def run() -> None:
        try:
            result.set_result(call(*arguments))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="kafka-call", daemon=True).start()
    try:
        result.result(timeout_s)
    except TimeoutError:
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "no answer in time")) from None


def close_soon(close: Callable[[], object]) -> None:
    with suppress(KafkaException, RuntimeError):  # the second means closed already
        within(CLOSE_TIMEOUT_S, close)
