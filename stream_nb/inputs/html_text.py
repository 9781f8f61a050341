"""The text that a reader of some HTML sees.

Tags are scanned, and no tree is built. HTML5 tree construction takes quadratic time and memory
on unclosed tags, and the sender of a mail chooses the tags. Every pattern here runs to the end
of the input when its closing mark is missing, so nothing is scanned twice.
"""

import html
import re

from stream_nb.content import MAX_TEXT_BYTES

_TAG_REST = r"""[^>=]*+(?:=\s*+(?:"[^"]*+"|'[^']*+')?[^>=]*+)*+>?"""
_BREAKING_TAGS = "t[dhr]|br|p|div|table|li|h[1-6r]|d[dt]|blockquote|pre|option|center|section"
_NAME_END = r"(?![^\s/>])"  # so `<script-x>` is not a script
_MARKUP = re.compile(
    r"<(?:!--(?:-?>|.*?(?:--!?>|\Z))"
    rf"|style{_NAME_END}.*?(?:</style{_NAME_END}[^>]*+>?|\Z)"
    rf"|script{_NAME_END}.*?(?:</script{_NAME_END}[^>]*+>?|\Z)"
    # What looks like markup inside these is text, and hides nothing that follows.
    rf"|(textarea|xmp|plaintext|title|iframe|noembed|noframes){_NAME_END}{_TAG_REST}"
    rf"(.*?)(?:</\1{_NAME_END}[^>]*+>?|\Z)"
    rf"|(?:/?(?:{_BREAKING_TAGS}){_NAME_END}()|[a-z/!?]){_TAG_REST})",
    re.IGNORECASE | re.DOTALL | re.ASCII,
)
_LONG_NUMERIC_REFERENCE = re.compile(r"&#0*+(\d{0,8})\d*+(?<=\d{9})")
_REFERENCE_START = re.compile(r"&(?=#?\w+;)")


def html_to_text(markup: str) -> str:
    """Inline tags and comments leave no gap, so `fr<b></b>ee` is one word.

    The tokenizer unescapes references, so text that looks like one is returned escaped.
    """
    text = " ".join(_MARKUP.sub(_shown, markup).split())[:MAX_TEXT_BYTES]
    if "&" not in text:
        return text
    # html.unescape raises on a number of thousands of digits.
    text = _LONG_NUMERIC_REFERENCE.sub(lambda match: f"&#{match[1] or 0}", text)
    return _REFERENCE_START.sub("&amp;", html.unescape(text))


def _shown(markup: re.Match[str]) -> str:
    return f" {markup[2] or ''} " if markup.lastindex else ""
