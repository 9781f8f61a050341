"""`output.routes`: copying each message to the topic for its label."""

import logging
from collections import defaultdict

from consumers.brokers.base import Broker, Outgoing, Record, TopicSpec
from consumers.journal.state import JournalState
from consumers.records import Messages
from consumers.settings import Settings
from stream_nb.core import Model, Results
from stream_nb.errors import BadRecord
from stream_nb.label_records import confidences
from stream_nb.labels import fold_label

log = logging.getLogger(__name__)

REST = "*"  # the route for messages whose label has no route, or that have no label
ID_HEADER = "stream-nb.id"
_HEADERS = ID_HEADER, "stream-nb.label", "stream-nb.confidence", "stream-nb.model-version"


class Router:
    """Makes the routed copies of a scorer's batches, and the topics for them."""

    def __init__(self, broker: Broker, settings: Settings) -> None:
        self._routes = {fold_label(label): to for label, to in settings.output.routes.items()}
        topics = sorted(set(self._routes.values()))
        broker.ensure_topics(
            [TopicSpec(name, settings.topics.partitions, False) for name in topics]
        )
        self._max_bytes = {name: broker.max_record_bytes(name) for name in topics}

    def warn_of_unused(self, model: Model) -> None:
        """Warn of routes that match no class. It is no error: the class may be learned later."""
        known = {REST, *map(fold_label, model.classes), *model.settings.renamed}
        for label in self._routes.keys() - known if model.classes else ():
            log.warning("the route for %r matches none of the classes %s", label, model.classes)

    def copies(
        self, records: list[Record], messages: Messages, results: Results, state: JournalState
    ) -> tuple[list[Outgoing], list[tuple[Record, BadRecord]]]:
        """Return each record's copy for its label's topic, and the records too large to copy."""
        if not self._routes:
            return [], []
        routes = state.model.settings.following(self._routes)
        rest, model_version = routes.get(REST), b"%d" % state.version
        topics = [*(routes.get(fold_label(label), rest) for label in results.labels), rest]
        routed: dict[str, list[Record]] = defaultdict(list)
        too_large = []
        for record, id, (choice, label, confidence) in zip(
            records, messages.ids, _answers(results), strict=True
        ):
            if (topic := topics[choice]) is None:
                continue
            added = zip(_HEADERS, (id.encode(), label, confidence, model_version), strict=True)
            copy = Record(*record[:6], [*(record.headers or ()), *added])
            if size_of(copy) <= self._max_bytes[topic]:
                routed[topic].append(copy)
            else:
                detail = f"it was labelled, but {topic} takes {self._max_bytes[topic]:,} bytes"
                too_large.append((record, BadRecord("too_large", f"{detail} at most")))
        return [outgoing_copies(*pair) for pair in routed.items()], too_large


def _answers(results: Results) -> list[tuple[int, bytes, bytes]]:
    """Return each message's class index, and its label and confidence as header values."""
    if len(results.labels) < 2:
        return [(-1, b"", b"")] * len(results.choices)
    names = [*(str(label).encode() for label in results.labels), b""]
    pairs = zip(results.choices.tolist(), confidences(results).tolist(), strict=True)
    return [(choice, names[choice], b"%a" % confidence) for choice, confidence in pairs]


def size_of(record: Record) -> int:
    size = len(record.key or b"") + len(record.value or b"")
    return size + sum([len(name) + len(value or b"") for name, value in record.headers or ()])


def outgoing_copies(topic: str, records: list[Record]) -> Outgoing:
    values, keys = [record.value for record in records], [record.key for record in records]
    return Outgoing(topic, values, keys, record_headers=[record.headers for record in records])
