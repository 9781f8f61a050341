"""What gets classified: a text, or a text with header tokens."""

import re
from typing import NamedTuple

MAX_TEXT_BYTES = 128 * 1024
MAX_HEADER_BYTES = 16 * 1024

_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


class Document(NamedTuple):
    """A text with facts about it, such as a mail's sender and link hosts.

    `headers` holds tokens separated by spaces, like `from:example.org link:example.com`.
    Each is one feature, whatever punctuation it holds.
    """

    text: str
    headers: str


Content = str | Document


def text_of(content: Content) -> str:
    return content if isinstance(content, str) else content.text


def cut(text: str, max_bytes: int) -> str:
    """The whole characters that fit in `max_bytes` of UTF-8, less any half of a surrogate pair."""
    return text[:max_bytes].encode(errors="ignore")[:max_bytes].decode(errors="ignore")


def parts_of(content: Content) -> tuple[str, str | None]:
    """The text and headers as they are worth storing: what the model would read of them.

    Control characters, which the tokenizer reads as spaces, become spaces. JSON would make them
    six times as long, and the largest message must fit in a Kafka record.
    """
    if not isinstance(content, str):
        return _storable(content.text, MAX_TEXT_BYTES), _storable(content.headers, MAX_HEADER_BYTES)
    return _storable(content, MAX_TEXT_BYTES), None


def content_of(text: str, headers: str | None) -> Content:
    return text if headers is None else Document(text, headers)


def _storable(text: str, max_bytes: int) -> str:
    if len(text) > max_bytes // 4:
        text = cut(text, max_bytes)
    return text if text.isprintable() else _CONTROL.sub(" ", text)
