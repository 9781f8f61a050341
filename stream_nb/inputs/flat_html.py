"""Turn HTML into text as models with tokenizer 1 or 2 learned it: flat, and with any hidden text.

A change here would change the answers of those stored models.

To keep the time linear, a pattern whose closing mark is missing matches to the end of the input.
"""

import html
import re

from stream_nb.content import MAX_TEXT_BYTES

_BREAKING_TAG = re.compile(
    r"/?(?:t[dhr]|br|p|div|table|li|h[1-6r]|d[dt]|blockquote|pre|option|center|section)", re.I
)
_TAG_REST = r"""(?:>|[^>=]*+(?:=\s*+(?:"[^"]*+"|'[^']*+')?[^>=]*+)*+>?)"""
_TAG = re.compile(rf"<([a-zA-Z/!?][^\s/>]{{0,20}}+){_TAG_REST}", re.ASCII)
# A comment; an element that ends only at its own end tag, with its content; or any other tag.
_MARKUP = re.compile(
    r"<!--(?:-?>|.*?(?:--!?>|\Z))"
    r"|<(?i:(script|style|textarea|xmp|plaintext|title|iframe|noembed|noframes)(?![^\s/>])"
    rf"{_TAG_REST}((?:[^<]++|<(?!/\1(?![^\s/>])))*+))|{_TAG.pattern}",
    re.DOTALL | re.ASCII,
)
_LONG_NUMBER = re.compile(r"&#0*+(\d{0,8})\d*+(?<=\d{9})")  # `html.unescape` may raise on these


def flat_text(markup: str) -> str:
    text = " ".join(_MARKUP.sub(_text_of, markup).replace("&nbsp;", " ").split())[:MAX_TEXT_BYTES]
    text = html.unescape(_LONG_NUMBER.sub(lambda match: f"&#{match[1] or 0}", text))
    return re.sub(r"&(?=#?\w+;)", "&amp;", text)  # so the tokenizer cannot unescape it again


def _text_of(markup: re.Match[str]) -> str:
    element, content, tag = markup.groups("")
    if element.lower() in ("", "script", "style"):
        return " " if _BREAKING_TAG.fullmatch(tag) else ""
    is_literal = element.lower() in ("textarea", "xmp", "plaintext")
    return f" {content if is_literal else _TAG.sub(' ', content)} "
