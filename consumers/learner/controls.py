"""Marks on feedback records. They are headers, so that no payload can pose as one."""

import orjson

from consumers.brokers.base import Outgoing, Record
from stream_nb.errors import BadRecord

SEED = "stream-nb.seed"
ROLLBACK = "stream-nb.rollback"


def rollback_request(topic: str, version: int) -> Outgoing:
    note = orjson.dumps({"rollback_to": version})  # for people who read the topic
    return Outgoing(topic, [note], headers=[(ROLLBACK, b"%d" % version)])


def rollback_target(record: Record) -> int:
    digits = dict(record.headers or ())[ROLLBACK] or b""
    if not digits.isdigit() or len(digits) > 18:
        raise BadRecord("bad_rollback", f"the header {ROLLBACK} must hold a model version")
    return int(digits)
