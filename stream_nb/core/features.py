"""Turn tokens into features. A feature is a 64-bit key whose top bits give its group.

A group is one type of feature, such as words, word pairs or grams (runs of a few characters).

To add a group, put its name at the end of GROUP_NAMES. Emit its features consecutively in
`_extract_text`, for a new tokenizer version only. Counting, scoring, fitting and storing need no
change. `weights` can give the group its own defaults, and `explaining` can name its features.

A text is reported as having no evidence only if the model knows none of its features. A new group
whose features occur in nearly every text would prevent that, so leave such a group out of
`informed` in `scoring.weigh`, and out of `is_known` in `explaining.explain`.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_nb.content import MAX_HEADER_BYTES, MAX_TEXT_BYTES
from stream_nb.core.characters import BREAK, CODE_POINT, LETTER, PUNCTUATION, UNSPACED
from stream_nb.core.jit import U64, Array, compiled, i64, inlined, u64
from stream_nb.core.lanes import BYTE_LANES, bytes_before
from stream_nb.core.tokenizer import (
    EMOTICON,
    END_OF_QUOTE,
    HEADERS_FOLLOW,
    LOOKAHEAD,
    ODD,
    STEMS_FOLLOW,
    TOKEN,
    URL,
    ascii_codes,
    decode,
    fold_lookalikes,
    in_link,
    mix,
    spells,
    split_headers,
    tokenize,
)

# Saved keys hold a group's index, so a new group goes at the end. Index 0 is unused: no key is 0.
GROUP_NAMES: tuple[str, ...] = ("", "word", "pair", "triple", "gram", "header", "lexicon", "text")
# The group "quote" has no features. It holds the score that a reply's quoted text gets on its own.
GROUP_NAMES += ("header_pair", "header_gram", "quoted_word", "quote")
GROUPS = len(GROUP_NAMES)
WORDS, PAIRS, TRIPLES, GRAMS, HEADERS, LEXICON, TEXTS = range(1, 8)
HEADER_PAIRS, HEADER_GRAMS, QUOTED_WORDS, QUOTE = range(8, 12)
HEADER_GROUPS = HEADERS, HEADER_PAIRS, HEADER_GRAMS
# A group's index fills a key's top three bits if it is below 8, and otherwise its top eight bits.
_SHORT_SHIFT, _LONG_SHIFT = u64(61), u64(56)

# The key of a sentiment feature is some of these flags plus a number. POSITIVE + 2 stands for "the
# text's second positive word", and TOTAL + POSITIVE + 3 for "its ratings add up to level +3".
POSITIVE, NEGATED, STRONG, TOTAL = 16, 32, 64, 128
LEXICON_KEY = u64(LEXICON) << _SHORT_SHIFT
NO_SENTIMENT = LEXICON_KEY | u64(TOTAL | 15)
_MAX_ORDINAL = 8
_STRONG_RATING = 2.0

# The hash of the header token "alternatives:reversed". A mail gets that token if the richest part
# of a multipart/alternative, such as HTML, is not the last. Some mail clients show only the last
# part, so the last part is scored too, as if it were quoted text.
REVERSED_ALTERNATIVES = u64(0xAC9DA2E703E9232B)

GRAM_LENGTH = 4
_LONG_TEXT = 64  # tokens. In shorter texts, triples of words cost time and add nothing
_GRAM_TOKENS = _LONG_TEXT // 2  # only this many tokens at each end of a text give character grams
# With at least this many header tokens, add their pairs and character n-grams; omit word triples.
_MANY_HEADERS = 16
# To save a branch, every word gets at least this many character grams, and any that run past the
# word's end are then discarded. Keep this below `tokenizer.LOOKAHEAD`, the padding after a text.
_USUAL_GRAMS = 6
_MAX_GRAM_WORD = 32  # longer words are encoded data, whose grams are noise

LISTED = np.dtype(
    [("hash", np.uint64), ("rating", np.float32), ("stop", np.bool_), ("negator", np.bool_)],
    align=True,
)
FEATURE = np.dtype(
    [
        ("key", np.uint64),
        ("token", np.int32),  # the index of the feature's last token, or -1 if it has none
        ("place", np.uint16),  # for a character n-gram, where it begins in its token
        ("counted", np.bool_),  # whether the last learn or unlearn changed this feature's count
        ("is_new", np.bool_),  # whether that step added the feature to the model
    ]
)
FOUND = np.dtype([("key", np.uint64), ("slot", np.uint64), ("tally", np.uint64)])

MAX_STEM_BYTES = 3 * MAX_TEXT_BYTES
_MAX_CHARS = MAX_TEXT_BYTES + MAX_STEM_BYTES + MAX_HEADER_BYTES + 3 * LOOKAHEAD
MAX_FEATURES = 6 * MAX_TEXT_BYTES + 2 * MAX_HEADER_BYTES
_COLON = ord(":")
_NT = ascii_codes("n't")
_WORD_KINDS = 1 << LETTER | 1 << UNSPACED
_STOP_KINDS = 1 << PUNCTUATION | 1 << EMOTICON | 1 << BREAK
_EDGE, _NOT = u64(1), u64(2)


class Recipe(NamedTuple):
    """The settings that decide a message's features."""

    characters: Array
    lookalikes: Array  # `lookalike_table`, or empty if look-alike letters are left as they are
    listed: Array  # a hash table of the stop words, negators and rated words; dtype LISTED
    listed_tags: Array  # one hash byte per slot of `listed`, so that 16 slots are searched at once
    dropped_kinds: int  # a bit mask of the kinds of token to leave out
    binary: bool
    pairs: bool
    triples: bool
    grams: bool
    grams_by_word: bool  # count a gram once for each distinct word that has it, not once per text
    header_parts: bool  # with _MANY_HEADERS or more header tokens, add their pairs and n-grams
    negation_reach: int  # in words; zero for no negation
    lexicon: bool
    # Whether sentiment features give a word's strength and order, as in "2nd strong positive word".
    # If so, one more feature gives the sum of the words' sentiment ratings.
    graded: bool
    whole_text: bool
    exact_text: bool  # the whole text's hash covers link paths, stop words and unstemmed words


class Workspace(NamedTuple):
    """Room for the largest message. Pages that are never touched cost no memory."""

    chars: Array
    offsets: Array
    tokens: Array
    features: Array
    found: Array  # where `counts.locate` lists the features that the model may have counts for
    firsts: Array  # for `_drop_repeats`
    undecided: Array

    @classmethod
    def new(cls) -> Workspace:
        return cls(
            np.zeros(_MAX_CHARS, np.int32),
            np.zeros(_MAX_CHARS, np.int64),
            np.zeros(_MAX_CHARS, TOKEN),
            np.zeros(2 * MAX_FEATURES, FEATURE),
            np.zeros(MAX_FEATURES, FOUND),
            np.zeros(1 << (4 * MAX_FEATURES).bit_length(), np.uint32),
            np.zeros(MAX_FEATURES, np.uint32),
        )


@inlined
def group_of(key: U64) -> U64:
    return key >> _SHORT_SHIFT or key >> _LONG_SHIFT


def groups_of(keys: Array) -> Array:
    short = keys >> _SHORT_SHIFT
    return np.where(short, short, keys >> _LONG_SHIFT).astype(np.int64)


@inlined
def key_of(group: int, hashed: U64) -> U64:
    shift = _SHORT_SHIFT if group < 8 else _LONG_SHIFT
    return u64(group) << shift | hashed >> u64(64) - shift


@inlined
def _emit(features: Array, count: int, group: int, hashed: U64, token: int) -> int:
    feature = features[u64(count)]
    feature.key = key_of(group, hashed)
    feature.token = token
    return count + 1


@inlined
def listed_tag(hashed: U64) -> U64:
    return max(hashed >> u64(56), u64(1))


@inlined
def listed_slot(listed: Array, tags: Array, hashed: U64) -> U64:
    """Return the slot that holds a word, or the empty one where it would go."""
    mask = u64(len(tags) - BYTE_LANES - 1)
    slot = u64((hashed & mask) + bytes_before(tags, hashed & mask, listed_tag(hashed))) & mask
    # Keep probing while the slot is in use and holds another word. `min` tests both in one branch.
    while min(u64(tags[slot]), listed[_row(tags, slot)].hash ^ hashed):
        slot = (slot + u64(1)) & mask
    return slot


@inlined
def _row(tags: Array, slot: U64) -> U64:
    """Return where to read a slot of the hash table `Recipe.listed`.

    Every empty slot is read from one blank row at the table's end, which stays in the CPU cache.
    """
    return slot if tags[slot] else u64(len(tags) - BYTE_LANES)


@inlined
def _ends_in_nt(chars: Array, start: int, end: int) -> bool:
    # Test for the apostrophe first. It is rare, so the branch is easy to predict.
    has_apostrophe = chars[u64(max(end - 2, start))] & CODE_POINT == _NT[1]
    return bool(has_apostrophe and spells(chars, end - len(_NT), _NT))


@compiled
def _select(recipe: Recipe, chars: Array, tokens: Array, length: int, stem: int) -> int:
    """Note each token's negation, sentiment rating and stem, and remove stop words in place."""
    kept = to_negate = 0
    for index in range(length):
        token = tokens[index]
        slot = listed_slot(recipe.listed, recipe.listed_tags, token.hash)
        listed = recipe.listed[_row(recipe.listed_tags, slot)]
        # Use arithmetic, since a branch on word or punctuation would often be mispredicted.
        is_word, ends_negation = _WORD_KINDS >> token.kind & 1, _STOP_KINDS >> token.kind & 1
        token.rating, token.spelling, token.negated = listed.rating, kept, to_negate * is_word > 0
        to_negate = (to_negate - is_word) * (1 - ends_negation)
        if (listed.negator or _ends_in_nt(chars, token.start, token.end)) and is_word:
            to_negate = recipe.negation_reach
        if stem and token.kind == LETTER:
            token.hash, token.spelling = tokens[stem].hash, stem
            stem += 1
        if token.kind == BREAK:  # a break stands for the end of one field and the start of the next
            token.hash = _EDGE
        if not listed.stop and not recipe.dropped_kinds >> token.kind & 1:
            if kept < index:
                tokens[kept] = token
            kept += 1
    return kept


@inlined
def _marked(tokens: Array, index: int) -> U64:
    token = tokens[u64(index)]
    return mix(token.hash, _NOT) if token.negated else u64(token.hash)


@compiled
def _words_and_pairs(tokens: Array, length: int, pairs: bool, features: Array) -> int:
    count = i64(0)
    for index in range(length):
        if tokens[u64(index)].kind != BREAK:
            count = _emit(features, count, i64(WORDS), _marked(tokens, index), index)
    if pairs and length:
        for index in range(length + 1):
            before = _marked(tokens, index - 1) if index else _EDGE
            hashed = tokens[index].hash if index < length else _EDGE
            if before != _EDGE or hashed != _EDGE:  # an empty field has no pair
                count = _emit(features, count, i64(PAIRS), mix(mix(before, _EDGE), hashed), index)
    return count


@inlined
def _triple(tokens: Array, last: int) -> U64:
    return mix(mix(mix(tokens[last - 2].hash, _EDGE), tokens[last - 1].hash), tokens[last].hash)


@compiled
def _grams(
    chars: Array, tokens: Array, length: int, features: Array, count: int, of_words: bool
) -> int:
    """Emit character trigrams for scripts written without spaces, such as Chinese.

    If `of_words` is true, also emit the character 4-grams of words in other scripts.
    """
    run = 0
    for index in range(length):
        if _GRAM_TOKENS <= index < length - _GRAM_TOKENS:
            run = 0
            continue
        token = tokens[index]
        run = run + 1 if token.kind == UNSPACED else 0
        if run >= 3:
            count = _emit(features, count, i64(GRAMS), _triple(tokens, index), index)
        elif of_words and not run:
            count = _word_grams(chars, token.start, token.end, index, features, count)
    return count


@inlined
def _word_grams(chars: Array, start: int, end: int, token: int, features: Array, count: int) -> int:
    """Emit a word's character 4-grams, counting its start and its end as characters.

    At least `_USUAL_GRAMS` grams are written, because stopping exactly at each word's end would
    cost a mispredicted branch. The count returned leaves out a short word's surplus grams.
    """
    grams = end - start - 1 if end - start <= _MAX_GRAM_WORD else 0
    grams = max(grams, 0)
    window = _slide(_slide(_EDGE, chars[u64(start)]), chars[u64(start + 1)])
    for place in range(_USUAL_GRAMS):
        window = _gram(chars, start, end, place, window, token, features, count)
    for place in range(_USUAL_GRAMS, grams):
        window = _gram(chars, start, end, place, window, token, features, count)
    return count + grams


@inlined
def _slide(window: U64, char: int) -> U64:
    """Shift a character into `window`, which holds the last four characters at 16 bits each."""
    return window << u64(16) ^ u64(char & CODE_POINT)


@inlined
def _gram(
    chars: Array,
    start: int,
    end: int,
    place: int,
    window: U64,
    token: int,
    features: Array,
    count: int,
) -> U64:
    at = start + 2 + place
    char = chars[u64(at)]
    window = _slide(window, char if at < end else i64(_EDGE))
    _emit(features, count + place, i64(GRAMS), mix(window, _EDGE), token)
    features[u64(count + place)].place = place
    return window


@compiled
def _header_parts(
    chars: Array, tokens: Array, first: int, last: int, features: Array, count: int
) -> int:
    """Emit each pair of adjacent header tokens, and the grams of each token's value after ":"."""
    for index in range(first + 1, last):
        hashed = mix(mix(tokens[index - 1].hash, _EDGE), tokens[index].hash)
        count = _emit(features, count, i64(HEADER_PAIRS), hashed, index)
    first_gram = count
    for index in range(first, last):
        colon, end = tokens[index].start, tokens[index].end
        while colon < end - 1 and chars[colon] & CODE_POINT != _COLON:
            colon += 1
        count = _word_grams(chars, colon + 1, end, index, features, count)
    for feature in features[first_gram:count]:
        feature.key = key_of(HEADER_GRAMS, feature.key << u64(3))
    return count


@compiled
def _sentiment(tokens: Array, length: int, graded: bool, features: Array, count: int) -> int:
    """Emit a feature for each rated word.

    If `graded`, the feature is of the form "the second strong positive word", and one more feature
    gives the size of the sum of the ratings.
    """
    total = 0.0
    ordinals = 0  # a 4-bit counter for each combination of POSITIVE, NEGATED and STRONG
    for index in range(length):
        token = tokens[index]
        if token.rating == 0:
            continue
        code = POSITIVE * (token.rating > 0) | NEGATED * token.negated
        if graded:
            code |= STRONG * (abs(token.rating) >= _STRONG_RATING)
            total += -0.5 * token.rating if token.negated else token.rating
            ordinal = (ordinals >> code // 4 & 15) + 1
            if ordinal > _MAX_ORDINAL:
                continue
            ordinals += 1 << code // 4
            code |= ordinal
        count = _emit(features, count, i64(LEXICON), u64(code << 3), index)
    if graded and length:
        size = min(_MAX_ORDINAL, int(1.5 * math.sqrt(abs(total)) + 0.5)) if ordinals else 15
        code = TOTAL | POSITIVE * (total > 0) | size
        count = _emit(features, count, i64(LEXICON), u64(code << 3), i64(-1))
    return count


@compiled
def _drop_repeats(work: Workspace, features: Array, count: int) -> int:
    """Remove repeated features in place, without a hash set, whose branches the CPU mispredicts.

    Instead each feature writes its index into a table, at the hash of its key. They write from the
    last to the first, so the earliest index remains. A feature is a repeat if the index there is
    that of an earlier, equal key. The few that collide with another key retry with a new hash.
    """
    firsts, undecided = work.firsts, work.undecided
    shift, factor, left = u64(64 - 12), ODD, u64(count)
    while 1 << 64 - i64(shift) < 4 * count:
        shift -= u64(1)
    for index in range(left):
        undecided[index] = index
    while left:
        for back in range(left):
            index = undecided[left - back - u64(1)]
            firsts[features[index].key * factor >> shift] = index
        tried, left = left, u64(0)
        for at in range(tried):
            index = undecided[at]
            key = features[index].key
            first = firsts[key * factor >> shift]
            differs = features[first].key != key
            features[index].key = key * u64(differs | (first == index))
            undecided[left] = index
            left += u64(differs)
        factor *= ODD
    kept = u64(0)
    for index in range(u64(count)):
        is_first = features[index].key != 0
        features[kept] = features[index]
        kept += u64(is_first)
    return i64(kept)


@inlined
def _hash_all(state: U64, tokens: Array) -> U64:
    for token in tokens:
        state = mix(state, token.hash)
    return mix(state, _EDGE)


@inlined
def _exact_hash(data: bytes, work: Workspace, length: int) -> U64:
    """Hash a text's tokens and the path of each link. A path keeps its case, which matters."""
    state = _NOT
    for token in work.tokens[:length]:
        state, at = mix(state, token.hash), token.end
        while token.kind == URL and in_link(work.chars[u64(at)]):
            state, at = mix(state, u64(data[work.offsets[u64(at)]])), at + 1
    return mix(state, _EDGE)


@compiled
def _extract_text(
    data: bytes, at: int, recipe: Recipe, work: Workspace, features: Array
) -> tuple[int, int, int, U64]:
    """Put one text's features, and those of any headers, into `features`, group by group.

    Returns their number, the number of the text's tokens, where its data ends, and its hash.
    """
    chars, tokens, first = work.chars, work.tokens, at
    at, end = decode(data, at, recipe.characters, chars, work.offsets, i64(0))
    if recipe.lookalikes.size and end < at - first:
        fold_lookalikes(data, recipe.lookalikes, chars, work.offsets, end)
    words = fields = tokenize(chars, end, tokens)
    first_stem = first_header = i64(0)
    for section in (STEMS_FOLLOW, HEADERS_FOLLOW):
        first_header = fields
        if at < len(data) and data[at] == section:
            first_stem = words if section == STEMS_FOLLOW else first_stem
            start = end + LOOKAHEAD
            at, end = decode(data, at + 1, recipe.characters, chars, work.offsets, start)
            fields = split_headers(chars, start, end, tokens, fields)

    whole = _exact_hash(data, work, words) if recipe.exact_text else u64(0)
    words = _select(recipe, chars, tokens, words, first_stem)
    whole = whole if recipe.exact_text else _hash_all(_NOT, tokens[:words])
    count = _words_and_pairs(tokens, words, recipe.pairs, features)
    has_many_headers = recipe.header_parts and fields - first_header >= _MANY_HEADERS
    if recipe.triples and words >= _LONG_TEXT and not has_many_headers:
        for index in range(2, words):
            if BREAK not in (tokens[index - 2].kind, tokens[index - 1].kind, tokens[index].kind):
                count = _emit(features, count, i64(TRIPLES), _triple(tokens, index), index)
    if recipe.grams and not recipe.grams_by_word:
        count = _grams(chars, tokens, words, features, count, bool(1))
    for index in range(first_header, fields):
        count = _emit(features, count, i64(HEADERS), tokens[index].hash, index)
    if has_many_headers:
        count = _header_parts(chars, tokens, first_header, fields, features, count)
    if recipe.lexicon:
        count = _sentiment(tokens, words, recipe.graded, features, count)
    if recipe.grams_by_word:
        count = _grams(chars, tokens, words, features, count, bool(0))
    if recipe.binary:
        count = _drop_repeats(work, features, count)
    for feature in features[: count if recipe.grams_by_word else 0]:
        if group_of(feature.key) != WORDS:
            break
        token = tokens[u64(feature.token)]
        if not _GRAM_TOKENS <= feature.token < words - _GRAM_TOKENS and token.kind != UNSPACED:
            count = _word_grams(chars, token.start, token.end, feature.token, features, count)
    return count, words, at, _hash_all(whole, tokens[first_header:fields])


@compiled
def extract(data: bytes, at: int, recipe: Recipe, work: Workspace) -> tuple[int, int, int, int]:
    """Put the features of the message at `data[at]` into `work.features`.

    The features to be learned come first, group by group, ending with the whole-text feature. Any
    quoted text's features follow, and are only scored. Returns (count of features to learn, count
    of quoted features, count of tokens in the unquoted text, where the next message begins).
    """
    features, quote = work.features, work.features[MAX_FEATURES:]
    count, words, at, whole = _extract_text(data, at, recipe, work, features)
    quoted = i64(0)
    if at < len(data) and data[at] == END_OF_QUOTE:
        quoted, quote_hash = count, whole
        for index in range(quoted):
            quote[index] = features[index]
        count, words, at, whole = _extract_text(data, at + 1, recipe, work, features)
        whole = mix(whole, quote_hash)
        for feature in quote[:quoted]:
            if group_of(feature.key) == WORDS:
                count = _emit(features, count, i64(QUOTED_WORDS), feature.key << u64(3), i64(-1))
    if recipe.whole_text and (quoted or (count and group_of(features[0].key) != LEXICON)):
        count = _emit(features, count, i64(TEXTS), whole, i64(-1))
    for index in range(quoted):
        features[count + index] = quote[index]
    return count, quoted, words, at + 1
