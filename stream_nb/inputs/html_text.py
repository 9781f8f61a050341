"""The text that a reader of some HTML sees.

Tags are scanned, and no tree is built. HTML5 tree construction takes quadratic time and memory
on unclosed tags, and the sender of a mail chooses the tags. Every pattern here runs to the end
of the input when its closing mark is missing, so nothing is scanned twice.
"""

import html
import re

from stream_nb.content import MAX_TEXT_BYTES

_TAG_REST = r"""[^>=]*+(?:=\s*+(?:"[^"]*+"|'[^']*+')?[^>=]*+)*+>?"""
_BREAKING_TAGS = "t[dhr]|br|p|div|table|li|h[1-6r]|d[dt]|blockquote|pre|title|option|center|section"
_MARKUP = re.compile(
    r"<(?:!--(?:-?>|.*?(?:--!?>|\Z))"
    r"|style\b.*?(?:</style[^>]*+>?|\Z)"
    r"|script\b.*?(?:</script[^>]*+>?|\Z)"
    rf"|(?:/?(?:{_BREAKING_TAGS})\b()|[a-z/!?]){_TAG_REST})",
    re.IGNORECASE | re.DOTALL | re.ASCII,
)
_LONG_NUMERIC_REFERENCE = re.compile(r"&#0*+(\d{0,8})\d*+(?<=\d{9})")
_REFERENCE_START = re.compile(r"&(?=#?\w+;)")


def html_to_text(markup: str) -> str:
    """Inline tags and comments leave no gap, so `fr<b></b>ee` is one word.

    The tokenizer unescapes references, so text that looks like one is returned escaped.
    """
    # Between two texts comes "" for a tag that breaks the line and None for any other markup.
    pieces = _MARKUP.split(markup)
    pieces[1::2] = ["" if mark is None else " " for mark in pieces[1::2]]
    text = " ".join("".join(pieces).split())[:MAX_TEXT_BYTES]
    if "&" not in text:
        return text
    # html.unescape raises on a number of thousands of digits.
    text = _LONG_NUMERIC_REFERENCE.sub(lambda match: f"&#{match[1] or 0}", text)
    return _REFERENCE_START.sub("&amp;", html.unescape(text))
