"""The journal: the topic where the learner writes every change, and from which models are built.

Some terms: an *example* is a labelled message. The *ledger* is a SQLite store of all examples. A
*base* is a stretch of the journal that lists all examples afresh, so that older entries can go.
"""

from consumers.journal.entries import (
    DROPPED,
    TAKEOVER,
    Base,
    Body,
    Change,
    Configured,
    Entry,
    Erased,
    Progress,
    Receipt,
    Renamed,
    TopicPosition,
    decode,
    encode,
)
from consumers.journal.examples import Example, Kept, Parts, Vote, id_hash
from consumers.journal.reader import (
    Compacted,
    JournalReader,
    Position,
    backwards,
    current_ledger,
    entry_before,
    erased_hashes,
    feedback_read,
    fill,
    first_offset,
    history,
    identity,
    last_progress,
    oldest_version,
    scan,
    start_of,
)
