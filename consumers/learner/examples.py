"""`examples`: the ledger as feedback."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice

from consumers.brokers.base import Broker
from consumers.cli.sending import as_json
from consumers.journal import identity
from consumers.learner.starting import fill_ledger
from consumers.learner.store import Cache, Ledger
from consumers.times import iso

_BATCH = 200


def examples(broker: Broker, journal_topic: str) -> Iterator[list[bytes]]:
    """The labelled examples in force, in batches of lines that `send feedback` takes."""
    if identity(broker, journal_topic) is None:
        return
    with closing(Cache()) as cache:
        fill_ledger(broker, journal_topic, cache)
        rows = Ledger(cache.db).learned()
        while batch := list(islice(rows, _BATCH)):
            yield [
                as_json(
                    id=id,
                    label=e.label,
                    text=e.text,
                    headers=e.headers,
                    ts=iso(e.ts),
                    source=source or None,
                    seed=e.seed or None,  # for filtering: only `send --seed` marks a record
                )
                for id, source, e in batch
            ]
