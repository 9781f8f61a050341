"""The journal: its entries, the model that they add up to, and snapshots of that model."""

from consumers.journal.entries import (
    TAKEOVER,
    Body,
    Change,
    Configured,
    Entry,
    Example,
    JournalError,
    Progress,
    changes_since,
    decode,
    encode,
    identity,
    read,
    version_at,
)

__all__ = [
    "TAKEOVER",
    "Body",
    "Change",
    "Configured",
    "Entry",
    "Example",
    "JournalError",
    "Progress",
    "changes_since",
    "decode",
    "encode",
    "identity",
    "read",
    "version_at",
]
