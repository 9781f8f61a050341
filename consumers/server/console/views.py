"""What the console's scripts are told about a message, the model's answer, and a stored label."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from consumers.journal import Example
from stream_nb.content import Content, parts_of
from stream_nb.core import Model
from stream_nb.explanation import Explanation
from stream_nb.inputs.mail.headers import first, read_headers
from stream_nb.inputs.mail.message import looks_like_mail

Envelope = Sequence[tuple[str, str]]  # the names and values shown above a message
Pieces = list[tuple[str, str]]  # a text in pieces, each with the style that marks it

_SHADES = 4
_FULL_PUSH = 0.4  # a word's evidence (its `push`) must be this strong to get the darkest shade
_LEAST_PUSH = 0.005  # phrases with weaker evidence are left out, as it would round to 0.00
_PHRASES = 10
_HEADER_CHARS = 300
_MBOX_LINE = re.compile(rb"(?:From .*\n)?")
# A stored mail has only tokens for its headers, such as `to:sales@ to:org to:example.org`. These
# patterns recover what to show. Of a domain's tokens, the last is the whole domain.
_FROM_TOKENS = {
    "From": r"from:address=(\S+)",
    "To": r"to:(\S+@)(?: to:[^\s@=]+(?!\S))*? to:([^\s@=]+)(?! to:[^\s@=]+(?!\S))",
    "Holds": r"type:((?!text/|multipart/)\S+)",
}


def envelope_of(raw: bytes | None) -> Envelope:
    """Return a raw mail's sender, recipients and date, or nothing for any other record."""
    if not (raw and looks_like_mail(raw) and (mbox_line := _MBOX_LINE.match(raw))):
        return ()
    headers, _ = read_headers(raw, mbox_line.end())
    names = [name for name in ("From", "To", "Cc", "Date") if name.lower() in headers]
    return [(name, first(headers, name.lower())[:_HEADER_CHARS]) for name in names]


def message(
    model: Model, content: Content, pieces: Pieces, envelope: Envelope = ()
) -> dict[str, Any]:
    """Describe a message for the console's `message.js` script to show.

    Mail headers come from `envelope`, or else are rebuilt from the header tokens in `content`.
    """
    headers, about = parts_of(content)[1] or "", dict(envelope)
    for name, pattern in _FROM_TOKENS.items():
        if found := ["".join(m.groups()) for m in re.finditer(rf"(?<!\S){pattern}(?!\S)", headers)]:
            about.setdefault(name, ", ".join(found))
    facts = re.findall(r"(?<!\S)([^\s:=]+)=(?![<>]0|~)(\S+)", headers)
    return {
        "about": [*about.items(), *facts],
        "hasSubject": " subject:" in headers,
        "fields": model.settings.text_fields,
        "pieces": pieces,
    }


def unanswered(model: Model, content: Content, envelope: Envelope) -> dict[str, Any]:
    shown = message(model, content, [(parts_of(content)[0], "")], envelope)
    return {"message": shown, "favoured": None, "probabilities": []}


def answer(model: Model, content: Content, envelope: Envelope = ()) -> dict[str, Any]:
    """Describe a message and the model's answer. With under two classes, `favoured` is None."""
    why = model.explain(content)
    if why.rival is None:
        return unanswered(model, content, envelope)
    ranked = sorted(why.probabilities.items(), key=lambda pair: -pair[1])
    return {
        "message": message(model, content, _shaded(why), envelope),
        "favoured": str(why.favoured),
        "rival": str(why.rival),
        "unfamiliar": why.unfamiliar,
        "abstains": why.label is None,
        "probabilities": [(str(label), probability) for label, probability in ranked],
        "phrases": [tuple(p) for p in why.phrases[:_PHRASES] if abs(p.push) >= _LEAST_PUSH],
    }


def _shaded(why: Explanation) -> Pieces:
    full = max([_FULL_PUSH, *(abs(span.push) for span in why.spans)])
    return [
        (
            "".join(span.text for span in spans),
            f"{'for' if shade > 0 else 'against'} s{abs(shade)}" if shade else "",
        )
        for shade, spans in groupby(why.spans, lambda span: round(_SHADES * span.push / full))
    ]


def stored(example: Example | None) -> dict[str, Any]:
    """Describe an example's current label, and its two leading votes (who gave which label)."""
    if example is None:
        return {"label": None, "votes": []}
    votes = [
        {"label": v.label, "by": v.by, "ts": v.ts, "seed": v.seed, "machine": v.machine}
        for v in example.votes[:2]
    ]
    return {"label": example.label, "time": example.vote.time, "votes": votes}
