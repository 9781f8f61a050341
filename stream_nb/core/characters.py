"""Tables of what each character means to the tokenizer.

An example can only be unlearned with the features that it was learned with. So the tables follow
Unicode 14 on every Python, and a tokenizer version's table never changes once it is released.
"""

import re
import tomllib
import unicodedata
from functools import cache
from importlib.resources import files
from string import ascii_lowercase

import numpy as np

from stream_nb.content import FIELD_BREAK
from stream_nb.core.jit import Array

# A table entry is `kind << 24 | code point`. Words are made of the kinds LETTER and MARK.
LETTER, MARK, UNSPACED, PUNCTUATION, SYMBOL, SPACE, INVISIBLE, BREAK = range(8)
KIND_SHIFT = 24
CODE_POINT = (1 << KIND_SHIFT) - 1
TABLE_SIZE = 0x20000  # Unicode's first two planes

LATIN, CYRILLIC, GREEK, SCRIPT_BIT = range(4)  # the rows of `lookalike_table`
PAST_LATIN = 0x250

_DATA = tomllib.loads(files(__package__).joinpath("unicode.toml").read_text("utf-8"))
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
# Combining marks to drop, by Unicode name prefix. Writers usually omit Arabic, Hebrew and Syriac
# vowel marks. NFKC merges real accents into their letters, so any COMBINING mark that is left
# only shows stress or is decoration.
_OPTIONAL_MARKS = ("ARABIC", "HEBREW", "SYRIAC", "COMBINING")
_TATWEEL = 0x0640  # stretches an Arabic word


@cache
def character_table(version: int) -> Array:
    """Return each code point's kind and lower-case form, as one tokenizer version reads it."""
    table = _first_table().copy()
    if version >= 2:
        table[ord(FIELD_BREAK)] = BREAK << KIND_SHIFT | ord(FIELD_BREAK)
    if version >= 3:
        marks = np.flatnonzero(table >> KIND_SHIFT == MARK).tolist()
        optional = [m for m in marks if unicodedata.name(chr(m)).startswith(_OPTIONAL_MARKS)]
        table[[*optional, _TATWEEL]] = INVISIBLE << KIND_SHIFT
        table[[*map(ord, "آأإٱ")]] = ord("ا")  # alef with a built-in mark becomes plain alef
        table[ord("ı")] = ord("i")  # the capital of Turkish ı is I, which folds to i
        for letter in ascii_lowercase.replace("x", ""):
            table[ord(unicodedata.lookup(f"LATIN LETTER SMALL CAPITAL {letter}"))] = ord(letter)
    return table


@cache
def lookalike_table() -> Array:
    """Return a table of look-alike letters, such as Latin "a" and Cyrillic "а".

    `table[script, code point]` is the letter of that script that looks the same, or zero. The row
    `SCRIPT_BIT` instead has `1 << script` for the letter's own script, and zero for a digit.
    """
    table = character_table(3)
    twins = np.zeros((SCRIPT_BIT + 1, TABLE_SIZE), np.int32)
    scripts = np.select(
        [
            (table < PAST_LATIN) | (table >> 8 == 0x1E),
            (table >= 0x400) & (table < 0x530),
            (table >= 0x370) & (table < 0x400) | (table >> 8 == 0x1F),
        ],
        [LATIN, CYRILLIC, GREEK],
        SCRIPT_BIT,
    )
    twins[scripts, np.arange(TABLE_SIZE)] = table
    twins[SCRIPT_BIT] = 1 << scripts
    digits = [*map(ord, "0123456789_")]
    twins[:SCRIPT_BIT, digits], twins[SCRIPT_BIT, digits] = digits, 0
    for latin, others in _DATA["lookalikes"].items():
        for other in reversed(others):
            twins[LATIN, ord(other)] = table[ord(latin)]
            if "А" <= other <= "я" or "Α" <= other <= "ω":
                twins[scripts[ord(other)], ord(latin)] = table[ord(other)]
    return twins


def nfkc(text: str) -> str:
    """Normalise a text as Unicode 14 does, which leaves the characters of later versions alone."""
    normal = unicodedata.normalize("NFKC", text)
    if normal == text or len(pieces := _later_characters().split(text)) == 1:
        return normal
    pieces[::2] = [unicodedata.normalize("NFKC", piece) for piece in pieces[::2]]
    return "".join(pieces)


@cache
def _later_characters() -> re.Pattern[str]:
    """Match the characters added since Unicode 14 that this Python's NFKC would change or move."""
    later = set(map(chr, np.flatnonzero(_unassigned()).tolist()))
    changed = [c for c in later if unicodedata.decomposition(c) or unicodedata.combining(c)]
    points = set(map(ord, later & {*changed, *unicodedata.normalize("NFD", "".join(changed))}))
    firsts, lasts = (sorted(p for p in points if p + step not in points) for step in (-1, 1))
    ranges = "".join(f"{a:c}-{b:c}" for a, b in zip(firsts, lasts, strict=True))
    return re.compile(f"([{ranges}])")


def _unassigned() -> Array:
    edges = [int(edge, 16) for edge in _DATA["unassigned"].split()]
    return np.repeat(np.arange(len(edges)) % 2 == 1, np.diff([0, *edges]))


@cache
def _first_table() -> Array:
    points = np.arange(TABLE_SIZE, dtype=np.int32)
    known = np.where(_unassigned(), 0xFFFF, points)  # U+FFFF is unassigned in every version
    every = known.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")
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
