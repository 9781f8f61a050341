"""Split a text into tokens: words, links, handles, emoticons, punctuation, symbols and ideographs.

Python normalises the text to UTF-8. `decode` then lower-cases each character and tags it with its
kind (letter, space…), and `tokenize` groups the characters into tokens.
"""

import html
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from stream_nb.content import FIELD_BREAK, MAX_TEXT_BYTES, cut
from stream_nb.core.characters import (
    CODE_POINT,
    INVISIBLE,
    KIND_SHIFT,
    LATIN,
    LETTER,
    MARK,
    PAST_LATIN,
    SCRIPT_BIT,
    SPACE,
    TABLE_SIZE,
    UNSPACED,
    nfkc,
)
from stream_nb.core.jit import U64, Array, brief_entry, compiled, i64, inlined, u64
from stream_nb.core.lanes import BYTE_LANES, bytes_before

BLANK = SPACE << KIND_SHIFT | ord(" ")
LOOKAHEAD = 8  # spaces added after decoded text, so that reading ahead needs no bounds check

# These bytes separate a message's sections. UTF-8 never uses them, so no text can forge one.
END_OF_QUOTE, STEMS_FOLLOW, HEADERS_FOLLOW, END_OF_MESSAGE = range(0xFC, 0x100)
SEPARATOR, _PADDING = bytes([END_OF_MESSAGE]), bytes(BYTE_LANES)
_AMPERSAND, _ELLIPSIS = map(ord, "&…")

_REFERENCE = re.compile(r"&#?\w{1,32};")
_unescaped = lru_cache(1024)(html.unescape)
# "Settled" characters: NFKC never changes them, or `character_table` makes the same change anyway.
# Most text holds only these, and so skips NFKC.
_SETTLED_RANGES = [
    "……",  # the range from … to …; NFKC makes it "...", but it is so common that we do so ourselves
    *("\0\x7f", "Àı", "Ĵľ", "Łň", "Ŋž", "Αώ", "Ѐ҂"),
    *("\u200d\u200d", "‒‖", "‘‣", FIELD_BREAK * 2, "€€"),
    *("\u3000】", "ぁゖ", "ァー", "一\u9fff", "가힣", "！～"),
    *("☀➿", "\ufe0f\ufe0f", "🇦🇿", "🌀\U0001faff"),
]
_is_settled = re.compile(f"[{''.join(map('-'.join, _SETTLED_RANGES))}]*+").fullmatch
_SETTLED = np.zeros(TABLE_SIZE, np.bool_)
for _ends in _SETTLED_RANGES:
    _SETTLED[ord(_ends[0]) : ord(_ends[1]) + 1] = True
_PIECE = re.compile(r".{1,512}(?=\s|\Z)|.{1,512}", re.DOTALL)


def normalised(text: str) -> bytes:
    """Return the text as UTF-8: cut to size, unescaped once, and normalised to NFKC."""
    if text.isascii() and "&" not in text:
        return text[:MAX_TEXT_BYTES].encode()
    if len(text) > MAX_TEXT_BYTES // 4:
        text = cut(text, MAX_TEXT_BYTES)
    if "&" in text:
        text = _REFERENCE.sub(lambda match: _unescaped(match[0]), text)
    if not (text.isascii() or _is_settled(text)):
        # NFKC sorts combining marks in quadratic time, so a long text is normalised in pieces.
        pieces = [text] if len(text) <= 512 else _PIECE.findall(text)
        text = "".join(map(nfkc, pieces))
    data = text.replace("…", "...").encode(errors="ignore")
    return data if len(data) <= MAX_TEXT_BYTES else cut(text, MAX_TEXT_BYTES).encode()


def all_normalised(texts: Sequence[str]) -> bytes:
    """Return each text as `normalised` would, with END_OF_MESSAGE between them.

    Most texts need no change, so all are encoded as they are, and only the exceptions are redone.
    """
    try:
        parts = list(map(str.encode, texts))
    except UnicodeEncodeError:
        return SEPARATOR.join(map(normalised, texts))
    data, unsettled = SEPARATOR.join([*parts, _PADDING]), np.empty(len(parts), np.int64)
    count, has_ellipsis = _find_unsettled.call(np.frombuffer(data, np.int8), _SETTLED, unsettled)
    for index in unsettled[:count].tolist():
        parts[index] = normalised(texts[index])
    data = SEPARATOR.join(parts) if count else data
    return data.replace("…".encode(), b"...") if has_ellipsis else data


@brief_entry
def _find_unsettled(data: Array, settled: Array, unsettled: Array) -> tuple[int, bool]:
    count, at, has_ellipsis = 0, i64(0), False
    for index in range(len(unsettled)):
        start, fine = at, True
        while True:
            plain = i64(bytes_before(data, at, _AMPERSAND))
            at += plain
            if plain == BYTE_LANES:
                continue
            while -64 <= data[u64(at)] < -1:  # in UTF-8, the first of several bytes
                point, at = _code_point(data, at)
                fine &= point < TABLE_SIZE and settled[u64(point)]
                has_ellipsis |= point == _ELLIPSIS
            byte = data[u64(at)] & 0xFF
            at += 1
            if byte == END_OF_MESSAGE:
                break
            fine &= byte != _AMPERSAND or data[u64(at)] == ord(" ")
        unsettled[count] = index
        count += not fine or at - start > MAX_TEXT_BYTES // 4
    return count, has_ellipsis


@inlined
def _code_point(data: Any, at: int) -> tuple[int, int]:
    """Decode the multi-byte character at `at`, and return it and where the next begins."""
    first = i64(data[u64(at)]) & 0xFF
    tail = 1 if first < 0xE0 else 2 if first < 0xF0 else 3
    point = first & 0x3F >> tail
    for next_byte in range(at + 1, at + 1 + tail):
        point = point << 6 | i64(data[u64(next_byte)]) & 0x3F
    return point, at + 1 + tail


@compiled
def decode(
    data: bytes, at: int, table: Array, chars: Array, offsets: Array, count: int
) -> tuple[int, int]:
    """Decode valid UTF-8 from `data[at:]`, up to the next separator byte such as `END_OF_QUOTE`.

    Appends each character to `chars`, and its byte position to `offsets`. Returns the position at
    which decoding stopped, and the new number of characters.
    """
    while at < len(data) and data[u64(at)] < END_OF_QUOTE:
        offsets[u64(count)] = at
        if data[u64(at)] < 0x80:
            chars[u64(count)] = table[u64(data[u64(at)])]
            at, count = at + 1, count + 1
            continue
        point, at = _code_point(data, at)
        if point < TABLE_SIZE:
            char = table[u64(point)]
        else:  # Unicode planes 2 and 3 are Han; higher ones hold tags, selectors and private use
            char = (UNSPACED if point < 0x40000 else INVISIBLE) << KIND_SHIFT | point
        chars[u64(count)] = char
        count += char >> KIND_SHIFT != INVISIBLE
    for ahead in range(u64(count), u64(count + LOOKAHEAD)):
        chars[ahead] = BLANK
        offsets[ahead] = at
    return at, count


@compiled
def fold_lookalikes(data: bytes, twins: Array, chars: Array, offsets: Array, length: int) -> None:
    """Rewrite each mixed-script word in a single script, if its letters have look-alikes there."""
    has_other_script = is_disguised = False
    for at in range(u64(length)):
        has_other_script |= PAST_LATIN <= chars[at] <= CODE_POINT
    start = scripts = i64(0)
    for end in range(length + 1 if has_other_script else 0):
        if chars[end] >> KIND_SHIFT == LETTER:
            scripts |= twins[SCRIPT_BIT, u64(chars[end])]
            continue
        for script in range(SCRIPT_BIT if scripts & scripts - 1 else 0):
            if scripts >> script & 1 and _respell(data, twins[script], chars, offsets, start, end):
                is_disguised |= script == LATIN
                break
        start, scripts = end + 1, 0
    # A Latin word was disguised with look-alike letters. Other words may consist wholly of
    # look-alikes, which the loop above misses, so try to respell the whole text as Latin.
    if is_disguised:
        _respell(data, twins[LATIN], chars, offsets, i64(0), length)


@compiled
def _respell(data: bytes, twins: Array, chars: Array, offsets: Array, start: int, end: int) -> bool:
    """Replace each letter by its look-alike in `twins`. If any has none, change nothing.

    Returns whether it replaced them. Case matters: Greek "Ν" looks like "N", but "ν" like "v".
    """
    for is_checked in (False, True):
        for at in range(start, end):
            if chars[at] >> KIND_SHIFT == LETTER:
                byte = i64(data[offsets[at]])
                twin = twins[byte if byte < 0x80 else _code_point(data, offsets[at])[0]]
                if not twin:
                    return False
                if is_checked:
                    chars[at] = twin
    return True


# A token's kind is that of its first character, or one of these.
URL, HANDLE, EMOTICON, HEADER = range(8, 12)

TOKEN = np.dtype(
    [
        ("hash", np.uint64),
        ("start", np.int32),  # its characters are chars[start:end]
        ("end", np.int32),
        ("kind", np.int32),
        ("spelling", np.int32),  # index of the token to display for this one: itself or its stem
        ("negated", np.bool_),
        ("rating", np.float32),
    ],
    align=True,
)

ODD = u64(0x9FB21C651E98DF25)


def ascii_codes(chars: str) -> Array:
    return np.frombuffer(chars.encode(), np.uint8)


_HTTP, _HTTPS, _WWW, _HEART = (
    ascii_codes("http://"),
    ascii_codes("https://"),
    ascii_codes("www."),
    ascii_codes("<3"),
)
_EYES, _NOSES, _MOUTHS, _LETTER_MOUTHS = (
    ascii_codes(":;="),
    ascii_codes("-'"),
    ascii_codes("()[]/\\|*"),
    ascii_codes("dpo"),
)
_INSIDE_HOST = ascii_codes(".-")
_APOSTROPHE, _AT = map(ord, "'@")
_HTT, _THREE_W = map(int.from_bytes, (b"htt", b"www"))


@inlined
def mix(state: U64, value: U64) -> U64:
    """Fold a value into a hash."""
    state = (state ^ value) * ODD
    return state ^ state >> u64(29)


@inlined
def spells(chars: Array, at: int, word: Array) -> bool:
    matched = 0
    while matched < len(word) and chars[at + matched] & CODE_POINT == word[matched]:
        matched += 1
    return matched == len(word)


@inlined
def _among(char: int, choices: Array) -> bool:
    found = False
    for choice in choices:
        found |= char & CODE_POINT == choice
    return found


@inlined
def _word(chars: Array, at: int) -> tuple[int, U64]:
    """Return the end and the hash of the word whose first character is at `at`."""
    place, state = u64(at + 1), _hash_on(ODD, chars[u64(at)])
    while chars[place] >> KIND_SHIFT <= MARK or (
        chars[place] & CODE_POINT == _APOSTROPHE and chars[place + u64(1)] >> KIND_SHIFT == LETTER
    ):
        state = _hash_on(state, chars[place])
        place += u64(1)
    return i64(place), state


@inlined
def _host_start(chars: Array, at: int) -> int:
    """Return where the host of a link at `at` begins, or -1 if no link is there."""
    # Compare three letters at once, since a branch on the first would often be mispredicted.
    first = u64(at)
    three = chars[first] << 16 ^ chars[first + u64(1)] << 8 ^ chars[first + u64(2)]
    if three == _HTT and spells(chars, at, _HTTP):
        return at + len(_HTTP)
    if three == _HTT and spells(chars, at, _HTTPS):
        return at + len(_HTTPS)
    if three == _THREE_W and spells(chars, at, _WWW) and chars[at + 4] >> KIND_SHIFT == LETTER:
        return at
    return -1


@inlined
def in_link(char: int) -> bool:
    return char >> KIND_SHIFT != SPACE and char & CODE_POINT < 0x80


@inlined
def _emoticon_end(chars: Array, at: int) -> int:
    """Return where an emoticon at `at` ends, or `at` if none is there."""
    if spells(chars, at, _HEART) and chars[at + 2] >> KIND_SHIFT != LETTER:
        return at + 2
    if not _among(chars[at], _EYES):
        return at
    mouth = at + 1 + _among(chars[at + 1], _NOSES)
    if _among(chars[mouth], _MOUTHS):
        return mouth + 1
    if _among(chars[mouth], _LETTER_MOUTHS) and chars[mouth + 1] >> KIND_SHIFT != LETTER:
        return mouth + 1
    return at


@inlined
def _hash_on(state: U64, char: int) -> U64:
    return (state ^ u64(char)) * ODD


@inlined
def _hash(chars: Array, start: int, end: int) -> U64:
    state = ODD
    for at in range(u64(start), u64(end)):
        state = _hash_on(state, chars[at])
    return state


@inlined
def _add(tokens: Array, count: int, state: U64, start: int, end: int, kind: int) -> None:
    token = tokens[u64(count)]
    token.hash, token.start, token.end, token.kind = mix(state, state >> u64(32)), start, end, kind
    token.spelling, token.negated, token.rating = count, False, 0.0


@compiled
def tokenize(chars: Array, length: int, tokens: Array) -> int:
    """Split `chars[:length]` into `tokens`, and return how many there are."""
    count = at = i64(0)
    while at < length:
        start, kind = at, chars[u64(at)] >> KIND_SHIFT
        if kind == LETTER and _host_start(chars, at) < 0:
            end, state = _word(chars, at)
            at = end
        elif kind == SPACE:
            at += 1
            continue
        else:
            kind, start, end, at = _other_token(chars, at, kind)
            state = _hash(chars, start, end)
        _add(tokens, count, state, start, end, kind)
        count += 1
        at += chars[u64(at)] >> KIND_SHIFT == SPACE  # skip a following space, without a branch
    return count


@inlined
def _other_token(chars: Array, at: int, kind: int) -> tuple[int, int, int, int]:
    """Return the kind, start and end of a token that is not a word, and where to resume."""
    end = at + 1
    if kind == UNSPACED:
        while chars[u64(end)] >> KIND_SHIFT == MARK:
            end += 1
    elif kind == LETTER:  # a link: keep only its host, as a path is hardly ever seen twice
        host = end = _host_start(chars, at)
        while chars[end] >> KIND_SHIFT == LETTER or _among(chars[end], _INSIDE_HOST):
            end += 1
        after = end
        while in_link(chars[after]):
            after += 1
        return URL, host, end, after
    elif chars[at] & CODE_POINT == _AT and chars[end] >> KIND_SHIFT == LETTER:
        kind, end = HANDLE, _word(chars, at)[0]
    elif _emoticon_end(chars, at) > at:
        kind, end = EMOTICON, _emoticon_end(chars, at)
    return kind, at, end, end


@compiled
def split_headers(chars: Array, at: int, length: int, tokens: Array, count: int) -> int:
    """Append each space-separated word of `chars[at:length]` to `tokens`; return the new count."""
    while at < length:
        start = at
        while chars[at] >> KIND_SHIFT != SPACE:
            at += 1
        if at > start:
            _add(tokens, count, _hash(chars, start, at), start, at, i64(HEADER))
            count += 1
        at += 1
    return count
