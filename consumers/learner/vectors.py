"""Adding sentence vectors to examples before they are journalled, so readers need not encode."""

import logging
import time
from collections.abc import Callable, Sequence
from itertools import batched

from msgspec.structs import replace

from consumers.journal import Body, Change, Example, Kept
from consumers.journal.ledger import Ledger
from stream_nb.core import Model
from stream_nb.encoder import encoder_of

log = logging.getLogger(__name__)

_REPORT_EVERY_S = 10


def with_vectors(
    model: Model, bodies: Sequence[Body], ledger: Ledger, working: Callable[[], None]
) -> Sequence[Body]:
    """Return the entries with a vector from the model's encoder in each learned example.

    The entries were already written to the ledger, so they are written again with their vectors.
    """
    encoder = encoder_of(model)
    if encoder is None:
        return bodies

    def lacks(example: Example) -> bool:
        return bool(example.learned) and not (example.vector or "").startswith(encoder.prefix)

    examples = (body[-1] for body in bodies if isinstance(body, Change | Kept))
    texts = list(dict.fromkeys(str(e.text) for e in examples if e and lacks(e)))
    vectors: dict[str | None, str] = {}
    reported = time.monotonic()
    for some in batched(texts, encoder.batch_limit):
        vectors.update(zip(some, encoder.vectors(list(map(model.new_text, some))), strict=True))
        working()
        if time.monotonic() - reported > _REPORT_EVERY_S:
            log.info("encoded %d of a batch of %d examples", len(vectors), len(texts))
            reported = time.monotonic()

    def filled(example: Example) -> Example:
        return replace(example, vector=vectors[example.text]) if lacks(example) else example

    # The latest state of each example. If one changes twice, the second change's `before` must
    # include the vector that was added to the first.
    latest: dict[tuple[str, str], Example | None] = {}

    def corrected(body: Body) -> Body:
        if isinstance(body, Change):
            key = body.id, body.variant
            body = Change(*key, latest.get(key, body.before), body.after and filled(body.after))
            latest[key] = body.after
        elif isinstance(body, Kept):
            body = body._replace(example=filled(body.example))
        return body

    if vectors:
        ledger.write(bodies := list(map(corrected, bodies)))
    return bodies
