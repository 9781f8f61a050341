"""Explain a prediction to a person, by summing the features' effects for each word or phrase."""

from stream_nb.core import features as f
from stream_nb.core.characters import BREAK, CODE_POINT, UNSPACED
from stream_nb.core.featurizer import Extracted
from stream_nb.core.jit import Array
from stream_nb.explanation import Phrase

_WIDTHS = {f.PAIRS: 2, f.TRIPLES: 3}  # how many tokens a feature covers, if more than one
# Plain names for evidence that is not a word of the text: by feature group, and by mail header.
_GROUPS = {
    "lexicon": "the overall tone",
    "starter": "the starter's guess",
    "encoder": "the overall meaning",
    "text": "an example with this very text",
    "quote": "the quoted text",
}
_MAIL_TOKENS = {
    "from": "the sender",
    "reply-to": "the reply address",
    "to": "the recipients",
    "cc": "the recipients",
    "subject": "the subject",
    "link": "the links",
    "attachment": "the attachments",
    "list-id": "the mailing list",
    "received": "the sending server",
    "hidden": "hidden text",
}


def phrases(
    message: Extracted, features: Array, pushes: Array, others: dict[str, float]
) -> list[Phrase]:
    """Add up the features' pushes by word or phrase, and return the strongest first.

    A push is how much a feature favours the chosen class over the best other class. `others` has
    the pushes that come from no feature, keyed by their source, such as "encoder".
    """
    found = [
        Phrase(*_described(message, group, token), push)
        for group, token, push in zip(
            f.groups_of(features["key"]).tolist(),
            features["token"].tolist(),
            pushes.tolist(),
            strict=True,
        )
    ]
    found += [Phrase(_GROUPS.get(name, name), False, push) for name, push in others.items()]
    totals: dict[tuple[str, bool], Phrase] = {}
    for text, in_text, push in found:
        first = totals.get(key := (text.casefold(), in_text), Phrase(text, in_text, 0))
        totals[key] = first._replace(push=first.push + push)
    return sorted(totals.values(), key=lambda phrase: -abs(phrase.push))


def _described(message: Extracted, group: int, last: int) -> tuple[str, bool]:
    """Describe the feature that ends at token `last`, and tell if that quotes the message."""
    tokens = message.tokens
    if last < 0:
        return _GROUPS.get(f.GROUP_NAMES[group], "the whole text"), False
    if group in f.HEADER_GROUPS:
        start, end = tokens[["start", "end"]][last].item()
        return _header_name("".join(map(chr, message.chars[start:end] & CODE_POINT))), False

    def written(first: int, last: int) -> str:
        start, end = message.offsets[[tokens["start"][first], tokens["end"][last]]]
        return " ".join(message.text[start:end].decode().split())

    width = 3 if group == f.GRAMS and tokens["kind"][last] == UNSPACED else _WIDTHS.get(group, 1)
    covered = range(max(last + 1 - width, 0), min(last + 1, message.words))
    words = [at for at in covered if tokens["kind"][at] != BREAK]
    if not words:
        return "the whole text", False
    first = negator = words[0]
    while negator and tokens["negated"][negator]:
        negator -= 1
    if negator < first - 1:
        return f"{written(negator, negator)} … {written(first, words[-1])}", True
    return written(negator, words[-1]), True


def _header_name(token: str) -> str:
    """
    >>> [_header_name(token) for token in ["from:name=ann", "message-id:shape=14.11", "tier=gold"]]
    ['the sender', 'how the mail was put together', 'tier: gold']
    """
    name, is_fact, value = token.partition("=")
    if is_fact and ":" not in name:
        return f"the size of {name}" if value.startswith(("<0", ">0", "~")) else f"{name}: {value}"
    return _MAIL_TOKENS.get(token.partition(":")[0], "how the mail was put together")
