"""What Kafka's error codes mean for us, whichever client met them."""

from kafka import errors as codes

from consumers.brokers.base import BrokerError, Fenced, Interrupted, OutOfRange, TooLarge


class Retry(Interrupted):
    """The same request may succeed in a moment."""


class Denied(BrokerError):
    """The principal lacks a right."""


_RIGHTS = "`stream-nb check` lists the rights to ask for"
_KNOWN: dict[type, tuple[type[BrokerError], str]] = {
    codes.TopicAuthorizationFailedError: (Denied, f"not authorized for the topic; {_RIGHTS}"),
    codes.GroupAuthorizationFailedError: (Denied, f"not authorized for the group; {_RIGHTS}"),
    codes.ClusterAuthorizationFailedError: (Denied, f"not authorized; {_RIGHTS}"),
    codes.TransactionalIdAuthorizationFailedError: (
        Denied,
        f"not authorized for the transactional id; {_RIGHTS}",
    ),
    codes.SaslAuthenticationFailedError: (BrokerError, "wrong user name or password"),
    codes.UnsupportedSaslMechanismError: (BrokerError, "this SASL mechanism is not offered"),
    codes.IllegalSaslStateError: (BrokerError, "this listener does not use SASL"),
    codes.ProducerFencedError: (Fenced, "another writer has taken over the transactional id"),
    codes.InvalidProducerEpochError: (Fenced, "another writer has taken over the transactional id"),
    codes.OffsetOutOfRangeError: (OutOfRange, "the offset is not in the partition"),
    codes.MessageSizeTooLargeError: (TooLarge, "a record is too large"),
    codes.RecordListTooLargeError: (TooLarge, "a record is too large"),
    codes.InvalidSessionTimeoutError: (
        BrokerError,
        "session_timeout_s is outside the broker's group.min.session.timeout.ms and its maximum",
    ),
    codes.InvalidTransactionTimeoutError: (
        BrokerError,
        "the transaction time-out is above the broker's transaction.max.timeout.ms",
    ),
    codes.InvalidRecordError: (BrokerError, "a record was refused; a compacted topic needs keys"),
    codes.InvalidTimestampError: (BrokerError, "a timestamp is outside what the topic accepts"),
    codes.CorruptRecordError: (BrokerError, "a batch of records is damaged"),
    codes.InvalidTopicError: (BrokerError, "a topic's name has only letters, digits and . _ -"),
    codes.InvalidGroupIdError: (BrokerError, "the group id is not valid"),
    codes.InconsistentGroupProtocolError: (BrokerError, "another application uses this group id"),
    codes.InvalidPartitionsError: (BrokerError, "the number of partitions is not valid"),
    codes.InvalidReplicationFactorError: (
        BrokerError,
        "there are fewer brokers than default.replication.factor",
    ),
    codes.InvalidConfigurationError: (BrokerError, "the topic's configuration was refused"),
    codes.PolicyViolationError: (BrokerError, "the broker's policy forbids it"),
    codes.UnsupportedVersionError: (BrokerError, "the broker is too old"),
}
_BY_CODE = {error.errno: meaning for error, meaning in _KNOWN.items()}  # type: ignore[attr-defined]


def explain(code: int, action: str, detail: str | None = None) -> BrokerError:
    """Anything not known to be lasting is an interruption: starting afresh is always safe."""
    if code in _BY_CODE:
        kind, reason = _BY_CODE[code]
        return kind(f"cannot {action}: {reason}")
    error = codes.for_code(code)
    kind = Retry if issubclass(error, codes.RetriableError) else Interrupted
    return kind(f"cannot {action}: {detail or error.message}")


def check(code: int, action: str) -> None:
    if code:
        raise explain(code, action)
