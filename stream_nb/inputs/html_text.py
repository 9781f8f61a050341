"""The text that a reader of some HTML sees.

Tags are scanned, and no tree is built. HTML5 tree construction takes quadratic time and memory
on unclosed tags, and the sender of a mail chooses the tags. Every pattern here runs to the end
of the input when its closing mark is missing, so nothing is scanned twice.
"""

import html
import re
from collections.abc import Iterator
from typing import Any

from stream_nb.content import MAX_TEXT_BYTES

_TAG_REST = r"""[^>=]*+(?:=\s*+(?:"[^"]*+"|'[^']*+')?[^>=]*+)*+>?"""
_BREAKING_TAGS = "t[dhr]|br|p|div|table|li|h[1-6r]|d[dt]|blockquote|pre|option|center|section"
_SHOWN_AS_TYPED = "textarea|xmp|plaintext"
_NAME_END = r"(?![^\s/>])"  # so `<script-x>` is not a script
_MARKUP = (
    r"!--(?:-?>|.*?(?:--!?>|\Z))"
    rf"|style{_NAME_END}.*?(?:</style{_NAME_END}[^>]*+>?|\Z)"
    rf"|script{_NAME_END}.*?(?:</script{_NAME_END}[^>]*+>?|\Z)"
    rf"|(?:/?(?:{_BREAKING_TAGS}){_NAME_END}()|[a-z/!?]){_TAG_REST}"
)
# These end at their own end tag whatever they hold, so a `<!--` inside hides nothing after them.
_ISLAND = (
    rf"({_SHOWN_AS_TYPED}|title|iframe|noembed|noframes){_NAME_END}{_TAG_REST}"
    rf"(.*?)(?=</\1{_NAME_END}|\Z)"
)
_FLAGS = re.IGNORECASE | re.DOTALL | re.ASCII
_IN_PAGE = re.compile(f"<(?:{_ISLAND}|{_MARKUP})", _FLAGS)
_IN_ISLAND = re.compile(f"<(?:{_MARKUP})", _FLAGS)
_LONG_NUMERIC_REFERENCE = re.compile(r"&#0*+(\d{0,8})\d*+(?<=\d{9})")
_REFERENCE_START = re.compile(r"&(?=#?\w+;)")


def html_to_text(markup: str) -> str:
    """Inline tags and comments leave no gap, so `fr<b></b>ee` is one word.

    The tokenizer unescapes references, so text that looks like one is returned escaped.
    """
    # After each text come an island's name and inside, then "" for a tag that breaks the line.
    pieces: Iterator[Any] = iter([*_IN_PAGE.split(markup), None, None, None])
    shown = [
        text + _island_text(name, inside) if name else text if breaks is None else text + " "
        for text, name, inside, breaks in zip(pieces, pieces, pieces, pieces, strict=True)
    ]
    text = " ".join("".join(shown).split())[:MAX_TEXT_BYTES]
    if "&" not in text:
        return text
    # html.unescape raises on a number of thousands of digits.
    text = _LONG_NUMERIC_REFERENCE.sub(lambda match: f"&#{match[1] or 0}", text)
    return _REFERENCE_START.sub("&amp;", html.unescape(text))


def _island_text(name: str, inside: str) -> str:
    if name.lower() not in _SHOWN_AS_TYPED.split("|"):
        inside = _IN_ISLAND.sub(lambda tag: " " if tag.lastindex else "", inside)
    return f" {inside} "
