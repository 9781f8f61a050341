"""Turn settings into a `Recipe`, and messages into the bytes that compiled code reads."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from operator import add
from typing import Any, NamedTuple

import numpy as np

from stream_nb.content import MAX_HEADER_BYTES, MAX_TEXT_BYTES, Content, Document, cut, text_of
from stream_nb.core import tokenizer
from stream_nb.core.characters import (
    CODE_POINT,
    LETTER,
    PUNCTUATION,
    character_table,
    lookalike_table,
)
from stream_nb.core.features import (
    LISTED,
    MAX_STEM_BYTES,
    WORDS,
    Recipe,
    Workspace,
    extract,
    groups_of,
    listed_slot,
    listed_tag,
)
from stream_nb.core.jit import Array, brief_entry, i64
from stream_nb.core.lanes import BYTE_LANES
from stream_nb.core.quotes import split_quotes
from stream_nb.core.tokenizer import (
    HANDLE,
    SEPARATOR,
    URL,
    all_normalised,
    decode,
    fold_lookalikes,
    normalised,
    tokenize,
)
from stream_nb.settings import ModelSettings
from stream_nb.wordlists import ENGLISH_STOP_WORDS

log = logging.getLogger(__name__)

# The negating words, besides those that end in n't, and how many following words each can negate.
_TEXTBOOK_NEGATION = ("no", "not", "never"), MAX_TEXT_BYTES
_WEIGHTED_NEGATION = ("no", "not", "never", *"不没沒未无無"), 3
_LINE_BREAK = ord("\n")
# Warn if over this share of a word list can never match a token. Even the VADER lexicon has a few.
_USUAL_UNUSABLE_SHARE = 0.05

# `fingerprint` hashes this message's features, so it should exercise every rule of the tokenizer.
_PROBE = Document(
    "Don’t go: it's NOT the running generously, happily ｆｒｅｅ fr\u200bee "
    "AT&amp;T cafe\u0301 ΟΔΟΣ "
    "@some_one #Tag https://example.org/a?b www.example.com :-) ;D <3 😀👍🏽 $3.50 "
    "never awful. great great bad 不好吃的饭 すごい อร่อยมาก अच्छा хорошие Häuser"
    + " and so on" * 10
    + " until here",
    "from:example.org",
)
# A second probe for `fingerprint`, with every major script and every general category of character.
# All its characters are from Unicode 6.1 or before, and so mean the same to every Python.
_CHARACTER_PROBE = (
    "Straße ÉTÉ ǅem İı ªʰ ΆΣΣΟΣ ЁЛКА Հայերեն ქართული שָׁלוֹם مَرْحَبًا ﻻ ދިވެހި हिन्दी বাংলা ਪੰਜਾਬੀ "
    "ગુજરાતી ଓଡ଼ିଆ தமிழ் తెలుగు ಕನ್ನಡ മലയാളം සිංහල ที่นี่ ລາວ བོད་སྐད မြန်မာ ខ្មែរ ᠮᠣᠩ አማርኛ ᏣᎳᎩ ᐃᓄᒃ "
    "한국어를 \u1112\u1161\u11ab\u1100\u1173 ㄱㄴ 汉字 㐀㐁 \uf900\ufa0e "
    "々〇 ひらがな カタカナー ｶﾀｶﾅ ㄅㄆ ꆈꌠ 𠀀𠀁 𐐀𐐨 𝐚𝐛 "
    "a1 ١٢ Ⅻ ½² a_b a‿b a-b a—b (a) «a» a!?¿。 a+b €a a^b ©a 🇫🇷 👩\u200d💻 ❤\ufe0f a\u20dd "
    "a\u00a0b\u2028c\u3000d\x85e\x1ff a\u00adb\u2060c\ufeffd\U000e0041e \ue000\ue001 a\ufdd0b"
)
_CHARACTER_DIGEST = 0xD1CF242FDF8C01CD


class Extracted(NamedTuple):
    """One message's features, with what is needed to show where each came from."""

    text: bytes  # the whole text, normalised, in its original order
    features: Array
    words: int  # how many of `tokens` are the writer's own text; stems and headers follow them
    tokens: Array
    chars: Array
    offsets: Array  # for each of `chars`, its byte offset in `text`


class Featurizer:
    """Prepares messages for compiled code, under one model's settings."""

    def __init__(self, settings: ModelSettings) -> None:
        drops = {
            URL: settings.drop_urls,
            HANDLE: settings.drop_handles,
            PUNCTUATION: settings.drop_punctuation,
        }
        negators, reach = _WEIGHTED_NEGATION if settings.weighted else _TEXTBOOK_NEGATION
        ratings = tuple(settings.lexicon.items())
        listed, tags = _word_table(ratings, settings.stop_words, negators, settings.tokenizer)
        self.recipe = Recipe(
            character_table(settings.tokenizer),
            lookalike_table() if settings.tokenizer > 2 else np.zeros((0, 0), np.int32),
            listed,
            tags,
            dropped_kinds=sum(dropped << kind for kind, dropped in drops.items()),
            binary=settings.binary,
            pairs=settings.pairs,
            triples=settings.pairs and settings.weighted,
            grams=settings.char_grams,
            grams_by_word=settings.char_grams and settings.tokenizer > 2,
            header_parts=settings.weighted and settings.tokenizer > 2,
            negation_reach=reach if settings.negation else 0,
            lexicon=bool(settings.lexicon),
            graded=settings.weighted,
            whole_text=settings.weighted and settings.tokenizer > 1,
            exact_text=settings.weighted and settings.tokenizer > 2,
        )
        self._version = settings.tokenizer
        self._finds_quotes = settings.weighted and settings.tokenizer > 2
        self._stem = _stemmer(settings.stemming) if settings.stemming else None
        self._stemming_recipe = self.recipe
        if settings.stemming == "turkish":  # this stemmer tells ı from i, so do not fold them
            characters = self.recipe.characters.copy()
            characters[ord("ı")] = ord("ı")
            self._stemming_recipe = self.recipe._replace(characters=characters)

    def encode(self, content: Any) -> bytes:
        """Return the bytes that `extract` reads: any quoted text, the new text, and any headers."""
        if isinstance(content, str):
            data = normalised(content)
            return self._in_sections(data) if self._stem or _LINE_BREAK in data else data
        if isinstance(content, Document):
            return self.encode(content.text) + _headers(content)
        raise TypeError(f"expected text as a str or a Document, got {type(content).__name__}")

    def encode_many(self, contents: Sequence[Any]) -> bytes:
        if not self._stem:
            with suppress(TypeError):  # raised if any content is not a str
                return self._all_in_sections(contents)
            if set(map(type, contents)) <= {str, Document}:
                texts = self._all_in_sections(list(map(text_of, contents))).split(SEPARATOR)
                return SEPARATOR.join(map(add, texts, map(_headers, contents)))
        return SEPARATOR.join(map(self.encode, contents))

    def extract(self, content: Any) -> Extracted:
        data = self.encode(content)
        with borrowed_workspace() as work:
            count, words = _extract.call(data, self.recipe, work)
            size, start = len(data) + 3 * tokenizer.LOOKAHEAD, data.find(tokenizer.END_OF_QUOTE) + 1
            arrays = (
                work.tokens[:size].copy(),
                work.chars[:size].copy(),
                work.offsets[:size] - start,
            )
            return Extracted(
                normalised(text_of(content)), work.features[:count].copy(), words, *arrays
            )

    def new_text(self, text: str) -> str:
        new, quoted = split_quotes(normalised(text)) if self._finds_quotes else (b"", b"")
        return " ".join(new.decode().split()) if quoted else text

    @cached_property
    def stop_word_keys(self) -> Array:
        """Return the keys of English stop words and of common punctuation, as word features."""
        keys = self.extract(ENGLISH_STOP_WORDS + ". , ? !").features["key"]
        return np.asarray(keys[groups_of(keys) == WORDS])

    @cached_property
    def fingerprint(self) -> str:
        """Hash the features of two fixed messages, to detect a tokenizer that behaves differently.

        The result must still match older model files, which hold the digest of `_PROBE` alone. So
        `_CHARACTER_PROBE` alters the result only if its digest is not the expected one.
        """
        plain = Featurizer(ModelSettings.of("textbook", pairs=True, tokenizer=self._version))
        drift = plain._digest(_CHARACTER_PROBE) ^ _CHARACTER_DIGEST
        return f"{self._digest(_PROBE) ^ drift:016x}"

    def _digest(self, content: Any) -> int:
        keys = np.sort(self.extract(content).features["key"])
        return int.from_bytes(hashlib.sha256(keys.astype("<u8").tobytes()).digest()[:8])

    def _all_in_sections(self, texts: Sequence[str]) -> bytes:
        data = all_normalised(texts)
        if _LINE_BREAK not in data:
            return data
        parts = data.split(SEPARATOR)
        return SEPARATOR.join([self._in_sections(p) if _LINE_BREAK in p else p for p in parts])

    def _in_sections(self, text: bytes) -> bytes:
        """Put a reply's quoted text before its new text. If stemming, add stems after each."""
        if self._finds_quotes and _LINE_BREAK in text:
            new, quoted = split_quotes(text)
            if quoted:
                end = bytes([tokenizer.END_OF_QUOTE])
                return b"".join([quoted, self._stems(quoted), end, new, self._stems(new)])
        return text + self._stems(text) if self._stem else text

    def _stems(self, data: bytes) -> bytes:
        if not (stem := self._stem):
            return b""
        size = len(data) + tokenizer.LOOKAHEAD
        chars, tokens = np.zeros(size, np.int32), np.empty(size, WORKSPACE.tokens.dtype)
        count = _tokenize.call(data, self._stemming_recipe, chars, WORKSPACE.offsets, tokens)
        text = (chars & CODE_POINT).astype("<u4").tobytes().decode("utf-32-le")
        spans = tokens[["start", "end", "kind"]][:count].tolist()
        stems = " ".join([stem(text[start:end]) for start, end, kind in spans if kind == LETTER])
        return bytes([tokenizer.STEMS_FOLLOW]) + cut(stems, MAX_STEM_BYTES).encode()


# Threads can share this workspace, because the compiled functions that use it keep the GIL.
# Those functions are the ones decorated with `@brief_entry`.
WORKSPACE = Workspace.new()
_spare_workspaces: list[Workspace] = []


@contextmanager
def borrowed_workspace() -> Iterator[Workspace]:
    try:
        work = _spare_workspaces.pop()
    except IndexError:
        work = Workspace.new()
    try:
        yield work
    finally:
        _spare_workspaces.append(work)


def _headers(content: Content) -> bytes:
    if isinstance(content, str):
        return b""
    headers = content.headers
    if len(headers) > MAX_HEADER_BYTES // 4:
        headers = cut(headers, MAX_HEADER_BYTES)
    return bytes([tokenizer.HEADERS_FOLLOW]) + headers.encode(errors="ignore")


def _stemmer(language: str) -> Callable[[str], str]:
    import Stemmer

    stem_word = Stemmer.Stemmer(language, 0).stemWord

    @lru_cache(maxsize=100_000)
    def cached(word: str) -> str:
        if language == "french" and word.startswith("z'"):
            # Snowball 3.2 strips "z'", but stems in saved models still have it. To keep it, stem
            # the word with "k'", which is never stripped, and then put the z back.
            return f"z{stem_word(f'k{word[1:]}')[1:]}"
        return str(stem_word(word) or word)

    return lambda word: cached(word) if len(word) <= 64 else word


@lru_cache(maxsize=8)
def _word_table(
    ratings: tuple[tuple[str, float], ...],
    stop_words: tuple[str, ...],
    negators: tuple[str, ...],
    version: int,
) -> tuple[Array, Array]:
    rows = [(0, rating, False, False) for _, rating in ratings]
    rows += [(0, 0.0, True, False)] * len(stop_words) + [(0, 0.0, False, True)] * len(negators)
    words = [*(word for word, _ in ratings), *stop_words, *negators]
    slots = 1 << (2 * len(words) + 1000).bit_length()
    table, tags = np.zeros(slots + 1, LISTED), np.zeros(slots + BYTE_LANES, np.uint8)
    data, entered = all_normalised(words), np.zeros(len(words), np.bool_)
    _list_words.call(
        data,
        np.array(rows, LISTED),
        character_table(version),
        WORKSPACE,
        table,
        tags,
        entered,
    )
    _warn_of_unusable("rated", words[: len(ratings)], entered)
    _warn_of_unusable("stop", stop_words, entered[len(ratings) :])
    return table, tags


def _warn_of_unusable(kind: str, words: Sequence[str], entered: Array) -> None:
    unusable = np.flatnonzero(~entered[: len(words)])
    if len(unusable) > _USUAL_UNUSABLE_SHARE * len(words):
        log.warning(
            "%d of the %s words can never match, such as %r: each must be one word, or one "
            "character of an unspaced script",
            len(unusable),
            kind,
            words[unusable[0]],
        )


@brief_entry
def _list_words(
    data: bytes,
    rows: Array,
    characters: Array,
    work: Workspace,
    table: Array,
    tags: Array,
    entered: Array,
) -> None:
    """Add words to the hash table, and mark them in `entered`. Skip any that is not one token."""
    at = i64(0)
    for index, row in enumerate(rows):
        at, length = decode(data, at, characters, work.chars, work.offsets, i64(0))
        at += 1
        entered[index] = tokenize(work.chars, length, work.tokens) == 1
        if entered[index]:
            hashed = work.tokens[0].hash
            slot = listed_slot(table, tags, hashed)
            listed = table[slot]
            listed.hash, tags[slot] = hashed, listed_tag(hashed)
            listed.rating = row.rating if row.rating else listed.rating
            listed.stop |= row.stop
            listed.negator |= row.negator


@brief_entry
def _tokenize(data: bytes, recipe: Recipe, chars: Array, offsets: Array, tokens: Array) -> int:
    _, length = decode(data, i64(0), recipe.characters, chars, offsets, i64(0))
    if recipe.lookalikes.size:
        fold_lookalikes(data, recipe.lookalikes, chars, offsets, length)
    return tokenize(chars, length, tokens)


@brief_entry
def _extract(data: bytes, recipe: Recipe, work: Workspace) -> tuple[int, int]:
    count, _, words, _ = extract(data, i64(0), recipe, work)
    return count, words
