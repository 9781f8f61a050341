"""From a `str` to characters that compiled code can read: each folded, and tagged with its kind."""

import html
import re
import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np

from stream_nb.content import MAX_TEXT_BYTES, cut
from stream_nb.core.jit import Array, compiled, u64

# A character is `kind << 24 | code point`. Kinds up to MARK continue a word.
LETTER, MARK, UNSPACED, PUNCTUATION, SYMBOL, SPACE, INVISIBLE = range(7)
KIND_SHIFT = 24
CODE_POINT = (1 << KIND_SHIFT) - 1
BLANK = SPACE << KIND_SHIFT | ord(" ")
LOOKAHEAD = 8  # blanks after each section, so that the tokenizer may look ahead unchecked

# Bytes that UTF-8 never uses part a message's sections, so no text can pose as another section.
STEMS_FOLLOW, HEADERS_FOLLOW, END_OF_MESSAGE = 0xFD, 0xFE, 0xFF

_TABLE_SIZE = 0x20000
_KINDS = {"L": LETTER, "N": LETTER, "M": MARK, "P": PUNCTUATION, "S": SYMBOL, "Z": SPACE}
_KINDS |= {"Cc": SPACE, "Cf": INVISIBLE, "Pc": LETTER, "C": SYMBOL}
_UNSPACED_SCRIPTS = [
    (0x0E00, 0x0EFF),  # Thai, Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3005, 0x30FF),  # kana
    (0x3400, 0x9FFF),  # Han
    (0xF900, 0xFAFF),
]
# Fillers, joiners and selectors that show nothing, and the mark left by undecodable bytes.
_INVISIBLE = [0x034F, 0x115F, 0x1160, 0xFFFD, *range(0x180B, 0x1810), *range(0xFE00, 0xFE10)]
_REFERENCE = re.compile(r"&#?\w{1,32};")
_unescaped = lru_cache(1024)(html.unescape)
# Chinese nearly always has full-width punctuation, which would send NFKC down its slow path.
_FOLDED_BY_TABLE = re.compile("[\0-\x7f‘’“”\u3000-\u3011\u4e00-\u9fff！-～]*+").fullmatch
_PIECE = re.compile(r".{1,512}(?=\s|\Z)|.{1,512}", re.DOTALL)


def normalised(text: str) -> bytes:
    """The text as UTF-8, cut to size, unescaped once, and with look-alike forms unified."""
    if text.isascii() and "&" not in text:
        return text[:MAX_TEXT_BYTES].encode()
    if len(text) > MAX_TEXT_BYTES // 4:
        text = cut(text, MAX_TEXT_BYTES)
    if "&" in text:
        text = _REFERENCE.sub(lambda match: _unescaped(match[0]), text)
    if not (text.isascii() or _FOLDED_BY_TABLE(text)):
        # Sorting combining marks takes quadratic time, so a long text is done piece by piece.
        pieces = [text] if len(text) <= 512 else _PIECE.findall(text)
        text = "".join([unicodedata.normalize("NFKC", piece) for piece in pieces])
    data = text.encode(errors="ignore")
    return data if len(data) <= MAX_TEXT_BYTES else cut(text, MAX_TEXT_BYTES).encode()


def all_normalised(texts: Sequence[str]) -> bytes:
    """`normalised` for each, with END_OF_MESSAGE between them.

    Most texts need nothing done, so they are joined as they are and encoded together. Latin-1
    carries the others' bytes through unchanged.
    """
    isascii = str.isascii
    parts = [
        text
        if isascii(text) and "&" not in text and len(text) <= MAX_TEXT_BYTES
        else normalised(text).decode("latin-1")
        for text in texts
    ]
    return chr(END_OF_MESSAGE).join(parts).encode("latin-1")


@cache
def character_table() -> Array:
    """The character for each code point of Unicode's first two planes."""
    points = np.arange(_TABLE_SIZE, dtype=np.int32)
    every = points.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")
    categories = list(map(unicodedata.category, every))
    kind_of = {name: _KINDS.get(name, _KINDS[name[0]]) for name in set(categories)}
    kinds = np.fromiter(map(kind_of.__getitem__, categories), np.int32)
    for point, category in enumerate(categories):
        if category in ("Lu", "Lt"):
            points[point] = ord(every[point].lower()[0])
    points[ord("ς")] = ord("σ")
    for first, last in _UNSPACED_SCRIPTS:
        script = kinds[first : last + 1]
        script[script == LETTER] = UNSPACED
    kinds[_INVISIBLE] = INVISIBLE
    table = kinds << KIND_SHIFT | points
    table[[ord("’"), ord("‘"), ord("ʼ")]] = table[ord("'")]
    table[ord("！") : ord("～") + 1] = table[ord("!") : ord("~") + 1]
    return table


@compiled
def decode(
    data: bytes, at: int, table: Array, chars: Array, offsets: Array, count: int
) -> tuple[int, int]:
    """Append one section of valid UTF-8 to `chars`, and where each began to `offsets`.

    Returns the position of the byte that ends the section, and the new number of characters.
    """
    while at < len(data) and data[u64(at)] < STEMS_FOLLOW:
        offsets[u64(count)] = at
        point = data[u64(at)] + 0
        at += 1
        if point < 0x80:
            chars[u64(count)] = table[u64(point)]
            count += 1
            continue
        tail = 1 if point < 0xE0 else 2 if point < 0xF0 else 3
        point &= 0x3F >> tail
        for _ in range(tail):
            point = point << 6 | data[u64(at)] & 0x3F
            at += 1
        if point < _TABLE_SIZE:
            char = table[u64(point)]
        else:  # the further planes hold Han, then tags and selectors, then private use
            char = (UNSPACED if point < 0x40000 else INVISIBLE) << KIND_SHIFT | point
        chars[u64(count)] = char
        count += char >> KIND_SHIFT != INVISIBLE
    for ahead in range(u64(count), u64(count + LOOKAHEAD)):
        chars[ahead] = BLANK
        offsets[ahead] = at
    return at, count
