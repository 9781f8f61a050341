"""What gets classified: a text, or a text with header tokens."""

import re
from collections.abc import Mapping, Sequence
from math import frexp
from typing import NamedTuple
from unicodedata import normalize

from stream_nb.labels import fold_label

MAX_TEXT_BYTES = 128 * 1024
MAX_HEADER_BYTES = 16 * 1024

# Unicode's paragraph separator, which stands between a message's text fields.
FIELD_BREAK = "\u2029"

_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_DIGIT = re.compile(r"\d(?:\.0)?")
_AMOUNT = re.compile(
    r"(?P<before>[-−+($€£ ]{0,3})(?P<whole>[0-9]{1,15}|[1-9][0-9]{0,2}(?:[,. ][0-9]{3}){1,4})"
    r"(?:(?:\.|,(?![0-9]{3}\b))(?P<part>[0-9]{1,20}))?"
    r"(?:(?P<power>[eE][-+]?[0-9]{1,2})|(?P<after>[-)$€£ ]{0,2}))"
)


class Document(NamedTuple):
    """A text with facts about it, such as a mail's sender and link hosts.

    `headers` holds tokens separated by spaces, like `from:example.org link:example.com`.
    Each is one feature, whatever punctuation it holds.
    """

    text: str
    headers: str


Content = str | Document


def join_fields(texts: Sequence[str], facts: Mapping[str, object] | None = None) -> Content:
    """Join text fields and facts into one message. Give "" for a text that is missing.

    Pairs of words and negation do not cross from one text to the next. Each fact, or each item
    of a list, becomes one header token. One that is None, NaN or blank is left out. A number of
    more than one digit also gives a token for its sign and one for its order of magnitude.

    >>> join_fields(["Lost bag"], {"tier": "Gold Plus", "tags": ["vip", 7.0], "lang": None})
    Document(text='Lost bag', headers='tier=gold_plus tags=vip tags=7')
    """
    if len(texts) > 1:
        texts = [text.replace(FIELD_BREAK, " ") for text in texts]
        if sum(map(len, texts)) > MAX_TEXT_BYTES // 4:
            texts = _cut_evenly(texts)
    tokens = [
        "_".join(f"{name}={token}".split())
        for name, value in (facts or {}).items()
        for item in (value if isinstance(value, list | tuple) else [value])
        if item is not None and (folded := fold_label(item)) not in ("", "nan", "<na>")
        for token in (folded, *_sign_and_size(str(item)))
    ]
    return content_of(FIELD_BREAK.join(texts), " ".join(tokens) or None)


def _sign_and_size(fact: str) -> tuple[str, ...]:
    """Return tokens for a number's sign and rough size, since its exact value may never recur.

    >>> _sign_and_size("-451.25"), _sign_and_size("$1,200"), _sign_and_size("7")
    (('<0', '~-256'), ('>0', '~1024'), ())
    """
    if not (number := _AMOUNT.fullmatch(normalize("NFKC", fact))) or _DIGIT.fullmatch(fact):
        return ()
    before, whole, part, power, after = number.groups("")
    size = float(f"{re.sub('[^0-9]', '', whole)}.{part}{power}")
    sign = "-" if re.search("[-−(]", before + after) else ""
    return ("<0" if sign else ">0", f"~{sign}{2.0 ** (frexp(size)[1] - 1):.10g}") if size else ()


def _cut_evenly(texts: Sequence[str]) -> list[str]:
    """Shorten the longest texts until all fit, so that no field crowds out a later one."""
    kept, room = list(texts), MAX_TEXT_BYTES - len(FIELD_BREAK.encode()) * len(texts)
    for done, index in enumerate(sorted(range(len(texts)), key=lambda at: len(texts[at]))):
        kept[index] = cut(texts[index], max(room, 0) // (len(texts) - done))
        room -= len(kept[index].encode())
    return kept


def text_of(content: Content) -> str:
    return content if isinstance(content, str) else content.text


def cut(text: str, max_bytes: int) -> str:
    """Return the whole characters that fit in `max_bytes` of UTF-8, without lone surrogates."""
    return text[:max_bytes].encode(errors="ignore")[:max_bytes].decode(errors="ignore")


def parts_of(content: Content) -> tuple[str, str | None]:
    """Return the text and the headers to store, cut to what the model would read.

    Control characters become spaces, which is how the tokenizer reads them anyway. Escaped in
    JSON they take six bytes each, which could make a message too large for a Kafka record.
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
