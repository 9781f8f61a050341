"""Tell one message from a wrapper around many, such as a page of an API.

An object with no text can only be a wrapper. One that has both a text and a list is judged by
three signs: it has no id, the list is under a key such as `results`, and its items have texts.
With all three it is a wrapper, and with two it could be either.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from stream_nb.errors import BadRecord
from stream_nb.inputs.columns import WRAPPER_NAMES, Wanted, plain
from stream_nb.inputs.records.json_objects import JsonObject, without_envelope
from stream_nb.inputs.records.keys import named_value, stand_in_key
from stream_nb.inputs.records.posts import POST_KEYS, read_post

_BESIDE_THE_RECORDS = ("errors", "includes")
_MAX_DEPTH = 3
_ITEMS_LOOKED_AT = 20


class Unclear(BadRecord):
    """A JSON object could be one message, or a wrapper around a list of them."""


class InnerList(NamedTuple):
    is_named: bool  # whether its key is a usual one for a wrapper, such as `results`
    has_texts: bool
    path: str
    items: list[Any]


def check_is_message(record: JsonObject, has_id: bool, text: Wanted, doubts: bool) -> None:
    """Raise if an object wraps a list of messages. With `doubts`, also if it only might."""
    record = without_envelope(record)
    if not POST_KEYS.isdisjoint(record) and read_post(record)[1] is not None:
        return
    if _has_named(record, text):
        text, key = Wanted(text.names, "nothing"), None
    elif plain(key := stand_in_key(record, "text", text) or "text") == "text":
        return
    for is_named, has_texts, path, _ in sorted(inner_lists(record, text), key=_rank, reverse=True):
        signs = (not has_id) + is_named + has_texts
        if signs == 3:
            raise BadRecord("no_text", f"the record holds several messages, in {path!r}")
        if signs == 2 and doubts and key:
            raise Unclear(
                "no_text",
                f"the message could be {key!r} (give --text-column {key}), "
                f"or each item of {path!r} (pipe the file through jq '.{path}[]')",
            )


def records_within(wrapper: JsonObject, text: Wanted) -> list[Any]:
    """Return the items of the list most likely to hold a wrapper's messages, or [] on a tie.

    A list in a nested object may be just a post's hashtags, so it is considered only if its
    outermost key is a usual one for messages, such as `data`. The wrapper's `includes` field is
    copied into each item, because X (Twitter) puts the originals of retweets there.
    """
    wrapper = without_envelope(wrapper)
    if "id" in wrapper or "text" in wrapper:
        return []
    lists = [
        each
        for each in inner_lists(wrapper, text)
        if dict in map(type, each.items) and (each.is_named or each.path in wrapper)
    ]
    best = max(map(_rank, lists), default=None)
    likeliest = [each.items for each in lists if _rank(each) == best]
    if len(likeliest) != 1:
        return []
    shared = {"includes": wrapper["includes"]} if "includes" in wrapper else {}
    return [shared | item if type(item) is dict else item for item in likeliest[0]]


def inner_lists(record: JsonObject, text: Wanted, *above: str) -> Iterator[InnerList]:
    """Yield the lists of an object, nested ones too. `above` holds the keys that lead to it."""
    for key, value in record.items():
        if type(value) is list and key not in _BESIDE_THE_RECORDS:
            path = *above, key
            has_texts = any(_has_text(item, text) for item in value[:_ITEMS_LOOKED_AT])
            yield InnerList(plain(path[0]) in WRAPPER_NAMES, has_texts, ".".join(path), value)
        elif type(value) is dict and key not in _BESIDE_THE_RECORDS and len(above) < _MAX_DEPTH - 1:
            yield from inner_lists(value, text, *above, key)


def _rank(inner: InnerList) -> tuple[bool, bool]:
    return inner.is_named, inner.has_texts


def _has_named(record: JsonObject, text: Wanted) -> bool:
    return any(isinstance(named_value(record, record, name), str | dict) for name in text.names)


def _has_text(item: Any, text: Wanted) -> bool:
    try:
        return type(item) is dict and bool(
            _has_named(item, text) or stand_in_key(item, "text", text)
        )
    except BadRecord:  # several of its keys could be the text
        return True
