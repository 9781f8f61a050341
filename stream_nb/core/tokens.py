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
_APOSTROPHE, _AT, _H, _W = map(ord, "'@hw")


@inlined
def mix(state: U64, value: U64) -> U64:
    """Fold a value into a hash."""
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
def _word_end(chars: Array, at: int) -> int:
    while chars[at] >> KIND_SHIFT <= MARK or (
        chars[at] & CODE_POINT == _APOSTROPHE and chars[at + 1] >> KIND_SHIFT == LETTER
    ):
        at += 1
    return at


@inlined
def _host_start(chars: Array, at: int) -> int:
    """Where the host of a link at `at` begins, or -1 if no link is there."""
    first = chars[at] & CODE_POINT
    if first == _H and spells(chars, at, _HTTP):
        return at + len(_HTTP)
    if first == _H and spells(chars, at, _HTTPS):
        return at + len(_HTTPS)
    if first == _W and spells(chars, at, _WWW) and chars[at + len(_WWW)] >> KIND_SHIFT == LETTER:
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
def _add(tokens: Array, count: int, chars: Array, start: int, end: int, kind: int) -> None:
    state = _ODD
    for at in range(u64(start), u64(end)):
        state = mix(state, u64(chars[at]))
    token = tokens[count]
    token.hash, token.start, token.end, token.kind = state, start, end, kind
    token.spelling, token.negated, token.rating = count, False, 0.0


@compiled
def tokenize(chars: Array, length: int, tokens: Array) -> int:
    """Split `chars[:length]` into `tokens`, and return how many there are."""
    count = at = i64(0)
    while at < length:
        kind = chars[at] >> KIND_SHIFT
        if kind == SPACE:
            at += 1
            continue
        start = at
        host = _host_start(chars, at)
        if host >= 0:
            # A link stands for its host: the path is as good as never seen twice.
            kind, start, end = URL, host, host
            while chars[end] >> KIND_SHIFT == LETTER or _among(chars[end], _INSIDE_HOST):
                end += 1
            at = end
            while chars[at] >> KIND_SHIFT != SPACE and chars[at] & CODE_POINT < 0x80:
                at += 1
        elif kind == LETTER:
            at = end = _word_end(chars, at + 1)
        elif chars[at] & CODE_POINT == _AT and chars[at + 1] >> KIND_SHIFT == LETTER:
            kind = HANDLE
            at = end = _word_end(chars, at + 1)
        elif _emoticon_end(chars, at) > at:
            kind = EMOTICON
            at = end = _emoticon_end(chars, at)
        else:
            at += 1
            while kind == UNSPACED and chars[at] >> KIND_SHIFT == MARK:
                at += 1
            end = at
        _add(tokens, count, chars, start, end, kind)
        count += 1
    return count


@compiled
def split_fields(chars: Array, at: int, length: int, tokens: Array, count: int) -> int:
    """Append a token for each run between spaces in `chars[at:length]`; return the new count."""
    while at < length:
        start = at
        while chars[at] >> KIND_SHIFT != SPACE:
            at += 1
        if at > start:
            _add(tokens, count, chars, start, at, FIELD)
            count += 1
        at += 1
    return count
