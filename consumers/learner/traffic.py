"""Sampling the model's recent confidences from the labels topic, to help meet `model.precision`."""

from contextlib import suppress

import numpy as np
import orjson

from consumers.brokers.base import Broker, Positions
from consumers.brokers.ranges import newest, read_between
from consumers.monitor import lag
from stream_nb.precision import Tracker

_SAMPLE = 1000  # the most label records that are read at a time, over all partitions


class LabelSampler:
    """Reads the newest of the label records that were written since it last looked."""

    def __init__(self, broker: Broker, topic: str) -> None:
        self._broker, self._topic = broker, topic
        self._seen: Positions = {}

    def show_to(self, tracker: Tracker) -> None:
        starts, ends = self._broker.starts(self._topic), self._broker.ends(self._topic, stable=True)
        seen = self._seen or newest(starts, ends, _SAMPLE)
        since = {p: max(starts[p], seen.get(p, 0)) for p in ends}
        sampled = newest(since, ends, _SAMPLE)
        sureness = []
        for records in read_between(self._broker, sampled, ends):
            for record in records:
                # Skip records that were erased, or that another program wrote.
                with suppress(ValueError, TypeError, KeyError):
                    sureness.append(_sureness(record.value or b""))
        if sureness:
            tracker.saw(np.array(sureness), lag(since, ends) / lag(sampled, ends))
        self._seen = ends


def _sureness(label_record: bytes) -> float:
    """Return the top probability, or 0 if unreliable. `Results.sureness` follows the same rule."""
    fields = orjson.loads(label_record)
    top = float(max(dict(fields["probabilities"]).values(), default=0))
    return 0 if fields.get("reason") in ("unfamiliar", "no_evidence") else top
