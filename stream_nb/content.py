"""What gets classified: a text, or a text with header tokens."""

from typing import NamedTuple

MAX_TEXT_BYTES = 128 * 1024
MAX_HEADER_BYTES = 16 * 1024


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
