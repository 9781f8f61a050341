"""Which example a piece of feedback is about, and what text goes with it."""

import hashlib
from typing import NamedTuple

from consumers.journal import Example, Parts
from consumers.learner.cache import Found
from stream_nb.errors import BadRecord


class Match(NamedTuple):
    source: str  # with the id, the ledger's key
    parts: Parts | None  # None if the message has not come
    joined: bool


def id_from_content(parts: Parts) -> str:
    text, headers = parts
    data = text.encode() + (b"" if headers is None else b"\xff" + headers.encode())
    return "text-" + hashlib.sha256(data).hexdigest()[:32]


def match_with_text(
    source: str | None, parts: Parts, examples: dict[str, Example], found: Found
) -> Match:
    """Another text under a known id replaces the first, unless they are two messages."""
    same_text = _holding(parts, examples)
    if source is not None and source in examples:
        return Match(source, parts, False)
    if same_text:
        return Match(same_text[0], parts, examples[same_text[0]].joined)
    if source is not None or not examples:
        return Match(source or "", parts, False)
    edited = [key for key, e in examples.items() if not _is_another_message(e, parts, found)]
    if len(edited) == 1:
        return Match(edited[0], parts, False)
    sources = (source for source, held in found.held.items() if held == parts)
    return Match(next(sources, id_from_content(parts)), parts, False)


def match_by_id(source: str | None, examples: dict[str, Example], found: Found) -> Match:
    """A correction keeps the text that the ledger has."""
    messages = {*found.held.values(), *(e.parts for e in examples.values() if e.joined)}
    shared = len(messages) > 1 or len(examples) > 1
    if source is None:
        if shared:
            raise BadRecord(
                "ambiguous_id",
                "different messages share this id; add the `source` from the label record",
            )
        return _kept_or(next(iter(examples), ""), examples, next(iter(messages), None))
    parts = found.held.get(source)
    if source in examples or parts is None:
        return _kept_or(source, examples, parts)
    same_text = _holding(parts, examples)
    if same_text:
        return _kept_or(same_text[0], examples, parts)
    return _kept_or("" if "" in examples and not shared else source, examples, parts)


def _is_another_message(example: Example, parts: Parts, found: Found) -> bool:
    """Mail is never edited, though a delivered copy may have gained headers."""
    text, headers = parts
    if example.text in (None, text):
        return False
    held = found.held.values()
    both_came = parts in held and (example.joined or example.parts in held)
    return both_came or None not in (headers, example.headers)


def _holding(parts: Parts, examples: dict[str, Example]) -> list[str]:
    return [source for source, example in examples.items() if example.parts == parts]


def _kept_or(source: str, examples: dict[str, Example], parts: Parts | None) -> Match:
    example = examples.get(source)
    if example and example.text is not None:
        return Match(source, example.parts, example.joined)
    return Match(source, parts, parts is not None)
