"""Which example a piece of feedback is about, and what text goes with it."""

import hashlib
import re
from typing import NamedTuple

from consumers.journal import Example, Parts
from stream_nb.content import FIELD_BREAK
from stream_nb.errors import BadRecord

GENERATION = "#"  # between a source and how often its topic has been made again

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
    if source is not None:
        is_known = source not in examples and "" in examples and _may_be(examples[""], parts)
        return Match("" if is_known else source, parts, False)
    if not examples:
        return Match("", parts, False)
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
    messages = set(held.values())
    others = [
        key
        for key, example in examples.items()
        if example.text is not None
        and key not in held
        and not any(_is_reading_of(example, message) for message in messages)
    ]
    shared = len(messages) + len(others) > 1 or len(examples) > 1
    if source is None:
        if shared:
            raise BadRecord(
                "ambiguous_id",
                "different texts share this id; add the text, or the label record's `source`",
            )
        return _kept_or(next(iter(examples), ""), examples, next(iter(messages), None))
    parts = held.get(source)
    if source in examples:
        return _kept_or(source, examples, parts)
    if parts is None:  # it may be in a topic that has since been made again
        earlier = (key for key in examples if _place(key) == _place(source))
        return _kept_or(next(earlier, source), examples, None)
    if same := _holding(parts, examples):
        return _kept_or(same[0], examples, parts)
    known = (key for key, example in examples.items() if not key or example.text is not None)
    return _kept_or(source if shared else next(known, source), examples, parts)


def is_same_reading(example: Example, message: Parts) -> bool:
    """Feedback that brings its own text may differ in case and spacing, and lack the facts."""
    if example.joined:
        return example.parts == message
    return _fields(example.text or "") == _fields(message[0])


def _place(key: str) -> str:
    return key.partition(GENERATION)[0]


def _may_be(example: Example, parts: Parts) -> bool:
    """Whether an example that was given no source is about this text, which has one."""
    if example.text is None:
        return True
    return _is_reading_of(example, parts) and (example.joined or example.headers == parts[1])


def _is_reading_of(example: Example, message: Parts) -> bool:
    """Case and spacing may differ, and one of the two may have been read with more fields."""
    if example.parts == message:
        return True
    text, headers = message
    fields, its_fields = _fields(text), _fields(example.text or "")
    if not (fields & its_fields and _is_nested(fields, its_fields)):
        return False
    # The same words from another sender are another message.
    tokens, its_tokens = (set((its or "").split()) for its in (headers, example.headers))
    return not example.joined or _is_nested(tokens, its_tokens)


def _fields(text: str) -> set[str]:
    return {" ".join(field.split()) for field in text.casefold().split(FIELD_BREAK)} - {""}


def _is_nested(one: set[str], other: set[str]) -> bool:
    return one <= other or other <= one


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
