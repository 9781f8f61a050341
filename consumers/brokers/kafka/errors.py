"""Kafka's error codes as our own errors, which say whether trying again can help."""

from consumers.brokers.base import BrokerError, Fenced, Interrupted, OutOfRange, TooLarge


class Denied(BrokerError):
    """The principal lacks a right."""


class Missing(Interrupted):
    """The broker that was asked knows no such topic or group."""


class Exists(BrokerError):
    """A topic of that name is there already."""


class TopicRefused(BrokerError):
    """The cluster will not create the topic as it was described."""


class SettingRefused(TopicRefused):
    """The cluster refused a new topic's settings. It may accept the topic with fewer of them."""


_RIGHTS = "`stream-nb check` lists the rights to ask for"
_TAKEN_OVER = "another writer has taken over the transactional id"
# The keys are the codes of Kafka's protocol. Where there is no text, the broker's own is shown.
_ERRORS: dict[int, tuple[type[BrokerError], str]] = {
    1: (OutOfRange, "the offset is not in the partition"),
    2: (BrokerError, "a batch of records is damaged"),
    3: (Missing, "there is no such topic"),
    10: (TooLarge, "a record is too large"),
    17: (BrokerError, "a topic's name has only letters, digits and . _ -"),
    18: (TooLarge, "a record is too large"),
    23: (BrokerError, "another application uses this group id"),
    24: (BrokerError, "the group id is not valid"),
    26: (BrokerError, "session_timeout_s is outside the broker's group.*.session.timeout.ms"),
    29: (Denied, f"not authorized for the topic; {_RIGHTS}"),
    30: (Denied, f"not authorized for the group; {_RIGHTS}"),
    31: (Denied, f"not authorized; {_RIGHTS}"),
    32: (BrokerError, "a timestamp is outside what the topic accepts"),
    35: (BrokerError, "the broker is too old"),
    36: (Exists, ""),
    37: (BrokerError, ""),  # invalid number of partitions
    38: (TopicRefused, ""),  # invalid replication factor
    40: (SettingRefused, ""),  # invalid topic configuration
    44: (SettingRefused, ""),  # against the cluster's policy
    47: (Fenced, _TAKEN_OVER),
    50: (BrokerError, "the transaction time-out is above the broker's transaction.max.timeout.ms"),
    53: (Denied, f"not authorized for the transactional id; {_RIGHTS}"),
    69: (Missing, "there is no such group"),
    73: (BrokerError, "the broker does not let topics be deleted"),
    87: (BrokerError, "a record was refused; a compacted topic needs keys"),
    90: (Fenced, _TAKEN_OVER),
}
NO_ANSWER = "no broker answers in time"


def explain(code: int, action: str, detail: str) -> BrokerError:
    """Make the error for a code. An unknown code gives `Interrupted`, so callers retry."""
    kind, reason = _ERRORS.get(code, (Interrupted, ""))
    return kind(f"cannot {action}: {reason or detail}")


def unreachable(servers: list[str], *, refused: bool, unknown_host: bool) -> Interrupted:
    why = f"{NO_ANSWER}; if one is up, check that the TLS and SASL settings match its listener"
    if refused or unknown_host:
        why = "nothing is listening there" if refused else "the host name is not known"
    return Interrupted(f"cannot reach Kafka at {','.join(servers)}: {why}")
