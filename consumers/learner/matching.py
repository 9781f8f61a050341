"""Which example (stored labelled message) a piece of feedback is about. Three rules decide:

1. The example has the same id, and the same words or the same source (`topic:partition:offset`).
2. If none does, a new example is made. To reuse an id, the feedback must have a source or a mail.
3. Feedback with only an id is refused if examples or recent messages with that id differ in text.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from consumers.journal import Example, Parts
from consumers.journal.examples import UNRECORDED, place_of
from consumers.learner.index import Sighting
from stream_nb.content import FIELD_BREAK
from stream_nb.errors import BadRecord
from stream_nb.inputs.html_text import field_text

_WORD = re.compile(r"\w+")


class Subject(NamedTuple):
    """The message that feedback is about, as far as it is known."""

    parts: Parts | None
    source: str | None


def find_example(
    given: Subject, examples: Mapping[str, Example], messages: Sequence[Sighting]
) -> tuple[str, Subject]:
    """Find the example that some feedback is about, and return its key in `examples` and message.

    The key, or variant, tells apart examples that share an id. A new example gets an unused key.
    `given` is the text and source that the feedback itself gives. `examples` and `messages` all
    have the id that the feedback names.
    """
    subject = _completed(given, examples, messages)
    return _variant(subject if any(given) else Subject(subject.parts, None), examples), subject


def _completed(
    given: Subject, examples: Mapping[str, Example], messages: Sequence[Sighting]
) -> Subject:
    """Fill in the text or the source that feedback lacks."""
    if given.parts and given.source:
        return given
    seen = [Subject(message.parts, message.source) for message in messages]
    if given.parts or given.source:
        found = next((message for message in seen if _is_same(given, message)), given)
        return Subject(given.parts or found.parts, given.source or found.source)
    known = [Subject(e.parts, e.source) for e in examples.values() if e.parts]
    # The id is unambiguous if every item of `known` after the first matches an earlier item. A
    # message matches the example with the same source, even if their texts differ because the
    # `input.text_path` setting changed. Sort such messages first, so their copies can match them.
    sources = {example.source for example in known}
    known += sorted(seen, key=lambda message: message.source not in sources)
    repeats = (any(_is_same(known[n], a) for a in known[:n]) for n in range(1, len(known)))
    if len(known) - len(seen) > 1 or not all(repeats):
        raise BadRecord(
            "ambiguous_id",
            "different texts share this id; add the text, or the label record's `source`",
        )
    return Subject(known[0].parts, seen[0].source if seen else None) if known else given


def _variant(subject: Subject, examples: Mapping[str, Example]) -> str:
    if not examples:
        return ""
    closeness = {variant: _closeness(subject, example) for variant, example in examples.items()}
    if any(closeness.values()):
        return max(closeness, key=closeness.__getitem__)
    if subject.parts is None:
        raise BadRecord(
            "message_not_found",
            "no message with this id is at its source, and the labelled one is not known to be "
            "from there; send the feedback with its text, or without its source",
        )
    if not (subject.source or _is_mail(subject.parts)):
        raise BadRecord(
            "id_in_use",
            "this id is already that of another text; send this one with another id, or with none",
        )
    return next(variant for variant in map(str, count(2)) if variant not in examples)


def with_source(example: Example, messages: Sequence[Sighting], grace_ms: int) -> Example:
    """Fill in an example's source if it was written in journal format 1 or 2, which kept none.

    Use the first message with its id, unless that came more than `grace_ms` after the label.
    """
    if example.source != UNRECORDED or not messages:
        return example
    first = min(messages, key=lambda message: message.time_ms)
    is_in_time = first.time_ms <= example.votes[-1].record_ts + grace_ms
    return replace(example, source=first.source) if is_in_time else example


def has_same_words(one: Parts, other: Parts) -> bool:
    return one[0].casefold().split() == other[0].casefold().split()


def _closeness(subject: Subject, example: Example) -> int:
    """Rate how well an example matches a message, from 3 (identical) to 0 (another message)."""
    if subject.parts and subject.parts == example.parts:
        return 3
    if _is_same(subject, Subject(example.parts, example.source)):
        return 2
    if (
        subject.source
        and not subject.parts
        and place_of(subject.source) == place_of(example.source)
    ):
        return 1  # the offsets match, but the topic was recreated after the example was stored
    sources_differ = subject.source and example.source not in (None, UNRECORDED)
    return int(example.text is None and not sources_differ)


def _is_same(new: Subject, old: Subject) -> bool:
    if new.source and new.source == old.source:
        return True
    if not (new.parts and old.parts):
        return False
    tokens, old_tokens = (set((parts[1] or "").split()) for parts in (new.parts, old.parts))
    if _is_mail(old.parts) and "from:address=" not in str(old.parts[1]):
        # A mail with no `from:address=` token was stored before version 0.4.0, so its text may
        # include hidden text and other MIME alternatives. Count it as the same mail if the sender
        # matches and the stored text has at least 90% of the new text's words.
        words, known = (set(_WORD.findall(text.casefold())) for text, _ in (new.parts, old.parts))
        is_from_there = {token for token in old_tokens if token.startswith("from:")} <= tokens
        return is_from_there and len(words & known) >= 0.9 * len(words)
    if new.source and old.source and not (tokens <= old_tokens or old_tokens <= tokens):
        return False  # conflicting header tokens mean different messages, even if the words match
    fewer, more = sorted([_fields(new.parts[0]), _fields(old.parts[0])], key=len)
    return new.parts[0] == old.parts[0] or (bool(fewer) and fewer <= more)


def _fields(text: str) -> set[str]:
    """Split a text into its fields, each without its case, spacing and markup."""
    fields = map(field_text, text.split(FIELD_BREAK))
    return {" ".join(field.casefold().split()) for field in fields} - {""}


def _is_mail(parts: Parts) -> bool:
    """Tell a mail by a header token like `from:org`. Other records' tokens are all `name=value`."""
    return any(":" in token and "=" not in token for token in (parts[1] or "").split())
