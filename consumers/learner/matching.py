"""Which example a piece of feedback is about, and what text goes with it."""

import hashlib
import re
from typing import NamedTuple

from consumers.journal import Example, Parts
from stream_nb.errors import BadRecord

_MAIL_TOKEN = re.compile(r"(?:^| )[^ =:]+:")  # as in `from:example.org`; a fact is `tier=gold`

Examples = dict[str, Example]  # an id's, by source
Held = dict[str, Parts]  # its messages, by source


class Match(NamedTuple):
    source: str  # with the id, the ledger's key
    parts: Parts | None  # None if the message has not come
    joined: bool


def id_from_content(parts: Parts) -> str:
    text, headers = parts
    data = text.encode() + (b"" if headers is None else b"\xff" + headers.encode())
    return "text-" + hashlib.sha256(data).hexdigest()[:32]


def match_with_text(source: str | None, parts: Parts, examples: Examples) -> Match:
    """Other words under a known id are another message, which only a source or a mail may be."""
    if same := _holding(parts, examples):
        key = source if source in same else same[0]
        return Match(key, parts, examples[key].joined)
    if source is not None or not examples:
        return Match(source or "", parts, False)
    textless = [key for key, example in examples.items() if example.text is None]
    if alike := _worded_alike(parts, examples) or textless:
        return Match(alike[0], parts, False)
    if _MAIL_TOKEN.search(parts[1] or ""):  # whose id its sender chose
        return Match(id_from_content(parts), parts, False)
    raise BadRecord(
        "id_in_use",
        "this id is already that of another text; send this one with another id, or with none",
    )


def match_by_id(source: str | None, examples: Examples, held: Held) -> Match:
    """A correction keeps the text that the ledger has."""
    messages: set[Parts | None] = set(held.values())
    if examples:
        messages.update(example.parts for example in examples.values() if example.joined)
    shared = len(messages) > 1 or len(examples) > 1
    if source is None:
        if shared:
            raise BadRecord(
                "ambiguous_id",
                "different messages share this id; add the `source` from the label record",
            )
        return _kept_or(next(iter(examples), ""), examples, next(iter(messages), None))
    parts = held.get(source)
    if source in examples or parts is None:
        return _kept_or(source, examples, parts)
    if same := _holding(parts, examples) or (not shared and _worded_alike(parts, examples)):
        return _kept_or(same[0], examples, parts)
    return _kept_or("" if "" in examples and not shared else source, examples, parts)


def _worded_alike(parts: Parts, examples: Examples) -> list[str]:
    words = parts[0].casefold().split()
    return [key for key, e in examples.items() if e.text and e.text.casefold().split() == words]


def _holding(parts: Parts, examples: Examples) -> list[str]:
    return [source for source, example in examples.items() if example.parts == parts]


def _kept_or(source: str, examples: Examples, parts: Parts | None) -> Match:
    example = examples.get(source)
    if example and example.text is not None:
        return Match(source, example.parts, example.joined)
    return Match(source, parts, parts is not None)
