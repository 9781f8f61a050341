"""The tokenizer: words, links, handles, emoticons, and single marks and ideographs."""

import numpy as np

from stream_nb.core.alphabet import (
    CODE_POINT,
    KIND_SHIFT,
    LETTER,
    MARK,
    SPACE,
    UNSPACED,
)
from stream_nb.core.jit import U64, Array, compiled, i64, inlined, u64

# A token's kind is that of its first character, or one of these.
URL, HANDLE, EMOTICON, FIELD = range(8, 12)

TOKEN = np.dtype(
    [
        ("hash", np.uint64),
        ("start", np.int32),  # its characters are chars[start:end]
        ("end", np.int32),
        ("kind", np.int32),
        ("spelling", np.int32),  # the token that names it: itself, or its stem
        ("negated", np.bool_),
        ("rating", np.float32),
    ],
    align=True,
)

_ODD = u64(0x9FB21C651E98DF25)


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
    """JournalState a value into a hash."""
    state = (state ^ value) * _ODD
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
    """The end and the hash of the word whose first character is at `at`."""
    place, state = u64(at + 1), _hash_on(_ODD, chars[u64(at)])
    while chars[place] >> KIND_SHIFT <= MARK or (
        chars[place] & CODE_POINT == _APOSTROPHE and chars[place + u64(1)] >> KIND_SHIFT == LETTER
    ):
        state = _hash_on(state, chars[place])
        place += u64(1)
    return i64(place), state


@inlined
def _host_start(chars: Array, at: int) -> int:
    """Where the host of a link at `at` begins, or -1 if no link is there."""
    # Three letters at once, since a branch on the first alone would often be mispredicted.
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
def _emoticon_end(chars: Array, at: int) -> int:
    """Where an emoticon at `at` ends, or `at` if none is there."""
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
    return (state ^ u64(char)) * _ODD


@inlined
def _hash(chars: Array, start: int, end: int) -> U64:
    state = _ODD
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
        at += chars[u64(at)] >> KIND_SHIFT == SPACE  # the usual space, without a branch
    return count


@inlined
def _other_token(chars: Array, at: int, kind: int) -> tuple[int, int, int, int]:
    """The kind, start and end of a token that is no plain word, and where to go on."""
    end = at + 1
    if kind == UNSPACED:
        while chars[u64(end)] >> KIND_SHIFT == MARK:
            end += 1
    elif kind == LETTER:  # a link stands for its host: the path is as good as never seen twice
        host = end = _host_start(chars, at)
        while chars[end] >> KIND_SHIFT == LETTER or _among(chars[end], _INSIDE_HOST):
            end += 1
        after = end
        while chars[after] >> KIND_SHIFT != SPACE and chars[after] & CODE_POINT < 0x80:
            after += 1
        return URL, host, end, after
    elif chars[at] & CODE_POINT == _AT and chars[end] >> KIND_SHIFT == LETTER:
        kind, end = HANDLE, _word(chars, at)[0]
    elif _emoticon_end(chars, at) > at:
        kind, end = EMOTICON, _emoticon_end(chars, at)
    return kind, at, end, end


@compiled
def split_fields(chars: Array, at: int, length: int, tokens: Array, count: int) -> int:
    """Append a token for each run between spaces in `chars[at:length]`; return the new count."""
    while at < length:
        start = at
        while chars[at] >> KIND_SHIFT != SPACE:
            at += 1
        if at > start:
            _add(tokens, count, _hash(chars, start, at), start, at, i64(FIELD))
            count += 1
        at += 1
    return count
