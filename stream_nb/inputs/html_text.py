"""The text that a reader of some HTML sees.

Tags are scanned, and no tree is built. HTML5 tree construction takes quadratic time and memory
on unclosed tags, and the sender of a mail chooses the tags. Every pattern here runs to the end
of the input when its closing mark is missing, so nothing is scanned twice.
"""

import html
import re
from functools import lru_cache
from itertools import compress

from stream_nb.content import MAX_TEXT_BYTES

_BREAKING_TAG = re.compile(
    r"/?(?:t[dhr]|br|p|div|table|li|h[1-6r]|d[dt]|blockquote|pre|option|center|section)", re.I
)
# These end at their own end tag whatever they hold, so a `<!--` inside hides nothing after them.
_HIDDEN = ("script", "style")
_SHOWN_AS_TYPED = ("textarea", "xmp", "plaintext")
_RAW_TEXT = (*_HIDDEN, *_SHOWN_AS_TYPED, "title", "iframe", "noembed", "noframes")

_NAME_END = r"(?![^\s/>])"  # so `<script-x>` is not a script
_TAG_REST = r"""(?:>|[^>=]*+(?:=\s*+(?:"[^"]*+"|'[^']*+')?[^>=]*+)*+>?)"""
_COMMENT = r"!--(?:-?>|.*?(?:--!?>|\Z))"
_TAG = rf"([a-zA-Z/!?][^\s/>]{{0,20}}+){_TAG_REST}"
_RAW_TEXT_ELEMENT = (
    # The lookahead spares most tags the slow search that ignores case.
    rf"(?=[sStTxXpPiInN][cteimlfoCTEIMLFO])(?i:({'|'.join(_RAW_TEXT)}){_NAME_END}{_TAG_REST}"
    rf"((?:[^<]++|<(?!/\1{_NAME_END}))*+))"
)
_MARKUP = re.compile(f"<(?:{_COMMENT}|{_RAW_TEXT_ELEMENT}|{_TAG})", re.DOTALL | re.ASCII)
_ANY_TAG = re.compile(f"<{_TAG}", re.ASCII)
_LONG_NUMERIC_REFERENCE = re.compile(r"&#0*+(\d{0,8})\d*+(?<=\d{9})")
_REFERENCE_START = re.compile(r"&(?=#?\w+;)")


def html_to_text(markup: str) -> str:
    """Inline tags and comments leave no gap, so `fr<b></b>ee` is one word.

    The tokenizer unescapes references, so text that looks like one is returned escaped.
    """
    # After each text come a raw-text element's name and inside, or else a tag's name.
    pieces = _MARKUP.split(markup)
    pieces[3::4] = map(_gap, pieces[3::4])
    for at in compress(range(1, len(pieces), 4), pieces[1::4]):
        pieces[at : at + 2] = None, _raw_text(pieces[at].lower(), pieces[at + 1])
    text = "".join(filter(None, pieces))
    if "&" in text:
        text = text.replace("&nbsp;", " ")  # by far the commonest reference
    text = " ".join(text.split())[:MAX_TEXT_BYTES]
    if "&" not in text:
        return text
    if "#" in text:  # html.unescape raises on a number of thousands of digits
        text = _LONG_NUMERIC_REFERENCE.sub(lambda match: f"&#{match[1] or 0}", text)
    return _REFERENCE_START.sub("&amp;", html.unescape(text))


@lru_cache(maxsize=256)
def _gap(tag: str | None) -> str:
    return " " if tag and _BREAKING_TAG.fullmatch(tag) else ""


def _raw_text(name: str, inside: str) -> str:
    if name in _HIDDEN:
        return ""
    return f" {inside if name in _SHOWN_AS_TYPED else _ANY_TAG.sub(' ', inside)} "
