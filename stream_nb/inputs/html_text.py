"""Turn HTML into the text that its reader sees.

turbohtml builds the tree as a browser does, and in linear time whatever tags a sender chooses.
Other parsers fail on unclosed tags: lexbor takes quadratic time, and libxml2 drops the text.
"""

import re
from typing import NamedTuple

import turbohtml
from turbohtml import Element, Text

from stream_nb.content import MAX_TEXT_BYTES
from stream_nb.inputs.css import BLOCKS, CODE, TooComplex
from stream_nb.inputs.visibility import remove_hidden

MAX_MARKUP = 8 * MAX_TEXT_BYTES

_MAX_PREVIEW_WORDS = 40
_WORD = re.compile(r"\w{1,10}")
# Temporary markers put into the text. Each starts with NUL, which parsed HTML never holds.
_HIDDEN, _QUOTE, _UNQUOTE, _SIGNATURE = "\0h", "\0>", "\0<", "\0-"

# The classes and ids by which mail clients and help desks mark an earlier message or a signature.
_AROUND_QUOTE = (  # noqa: SIM905
    "gmail_quote yahoo_quoted protonmail_quote zmail_extra moz-cite-prefix moz-forward-container "
    "freshdesk_quote olk_src_body_section mail-editor-reference-message-container"
).split()
_BEFORE_QUOTE = {"divrplyfwdmsg", "appendonsend", "stopspelling", "outlookmessageheader"}
_OUTLOOK_RULE = re.compile(r"border-top: ?solid #(?:e1e1e1|b5c4df) 1\.0pt; ?padding: ?3\.0pt", re.I)
_SIGNATURE_NAME = re.compile(r"(?:.*[_-]|applemail)?signature(?:_block)?")

_INLINE = "a b big br code em font i img o:p s small span strike strong sub sup tbody td th thead u"
_KNOWN = "|".join([*sorted(BLOCKS), *_INLINE.split(), "html"])
# Markup that prose would not contain: an end tag, `<br>`, `<hr>`, a tag with a quoted attribute,
# or `<p>`, `<div>` or `<html>` at the very start.
_SIGN_OF_HTML = re.compile(
    rf"""<(?:/(?:{_KNOWN})\s*+>|[bh]r\s*+/?>|(?<!..)(?:p|div|html)>|(?:{_KNOWN})\s++[\w-]++=["'])""",
    re.IGNORECASE | re.DOTALL,
)
_STARTS_AS_HTML = re.compile(rf"<(?:[!?]|(?:{_KNOWN}|head|meta|style|link|title)[\s/>])", re.I)
_COMMON_TAG = re.compile(rf"</?(?:{_KNOWN})[\s/]*+(?:>|hidden|[\w-]++=)", re.IGNORECASE)
_ANY_TAG = re.compile(r"<[a-zA-Z!?/]")
_DOCTYPE = re.compile(r"\s*+<!doctype", re.IGNORECASE)
_CELL = re.compile(r"<(?=[tT][dDhH][\s/>])")
_OTHER_BLOCKS = sorted({*BLOCKS, "button", "textarea"} - {"body", "div", "p", "pre"})
_REFERENCE_START = re.compile(r"&(?=#?\w+;)")


class Page(NamedTuple):
    """What a reader gets from some HTML.

    The lines of a quoted message begin with "> ", and a line "-- " comes before a signature.
    """

    text: str
    links: str = ""  # the addresses of links, images and forms
    hides_text: bool = False  # text is hidden, other than a newsletter's short preview at the top


def field_text(text: str) -> str:
    """Return the visible text of a field that holds HTML, and any other field as it is.

    >>> field_text("<p>Lost <b>bag</b></p>"), field_text("a <b and c> d <3")
    ('Lost bag', 'a <b and c> d <3')
    """
    if "<" not in text or not _SIGN_OF_HTML.search(markup := text[:MAX_MARKUP].lstrip()):
        return text
    if _STARTS_AS_HTML.match(markup):
        return read_html(markup).text
    if 2 * len(_COMMON_TAG.findall(markup)) <= len(_ANY_TAG.findall(markup)):
        return text  # half or more of the tags are not common HTML, so this is prose about code
    return read_html(f"<pre>{markup}").text  # prose with some tags keeps its own line breaks


def read_html(markup: str) -> Page:
    """Read HTML. Inline tags and comments leave no gap, so `fr<b></b>ee` is one word."""
    has_doctype = bool(_DOCTYPE.match(markup))
    # Start with `<body>`, so that the parser ignores any `<frameset>`. A frameset would replace the
    # body, whose text webmail still shows. Also put a space before each table cell.
    markup = f"{'<!doctype html>' * has_doctype}<body>{_CELL.sub(' <', markup[:MAX_MARKUP])}"
    document = turbohtml.parse(markup, positions=False, allow_declarative_shadow_roots=False)
    document.remove("template")
    try:
        hidden = remove_hidden(document, has_doctype, _HIDDEN)
    except TooComplex:
        hidden = None
        document.remove(", ".join(CODE))
    links = document.iter_elements(["a", "area", "img", "form"])
    addresses = [e.attr("href") or e.attr("src") or e.attr("action") or "" for e in links]
    for element in document.select("blockquote, [class], [id], div[style]"):
        _mark(element)

    # Turn tables, lists and other block elements into divs. Otherwise `to_text` would pad and
    # indent them, which could use up all the memory.
    for element in document.iter_elements(_OTHER_BLOCKS):
        element.tag = "div"
    for element in document.select("pre :is(br, div, p)"):  # `to_text` adds no break in a `<pre>`
        element.insert_before(Text("\n"))
        element.insert_after(Text("\n"))
    text = document.strip_tags(":not(html, div, p, pre, br)").to_text()
    hides_text = hidden is None  # style sheets that are too large to apply could hide anything
    if hidden and (words := len(_WORD.findall(hidden))):
        is_first = not _WORD.search(text.rpartition(_HIDDEN)[0].replace(_HIDDEN, ""))
        hides_text = not is_first or words > _MAX_PREVIEW_WORDS
    return Page(_escaped(_lines(text.replace(_HIDDEN, ""))), " ".join(addresses), hides_text)


def _mark(element: Element) -> None:
    """Put marks around an element if it holds a quote or a signature, or comes before a quote."""
    written = f"{element.attr('class', '')} {element.attr('id', '')}".lower()
    names = {name.removeprefix("x_") for name in written.split()}  # Outlook adds that prefix
    if element.tag == "blockquote" or names.intersection(_AROUND_QUOTE):
        element.insert_before(Text(_QUOTE))
        element.insert_after(Text(_UNQUOTE))
    elif names & _BEFORE_QUOTE or _OUTLOOK_RULE.search(element.attr("style") or ""):
        element.insert_before(Text(_QUOTE))
    elif (
        "signature" in written
        and any(map(_SIGNATURE_NAME.fullmatch, names))
        and element.text.strip()
    ):
        element.insert_before(Text(_SIGNATURE))


def _lines(text: str) -> str:
    """Drop blank lines, and turn the markers from `_mark` into "> " prefixes and "-- " lines."""
    lines: list[str] = []
    depth = 0
    for piece in f" {text}".replace("\xa0", " ").split("\0"):
        depth += (piece[0] == ">") - (piece[0] == "<")
        own = list(filter(None, map(str.strip, piece[1:].split("\n"))))
        if piece[0] == "-" and own and own[0] != "--" and lines[-1:] != ["--"]:
            own.insert(0, "--")
        lines += [f"> {line}" for line in own] if depth else own
    return "\n".join(lines).replace("\n--\n", "\n-- \n")[:MAX_TEXT_BYTES]


def _escaped(text: str) -> str:
    """Escape text that looks like HTML, so the tokenizer and `field_text` do not decode it."""
    if "&" in text:
        text = _REFERENCE_START.sub("&amp;", text)
    return text.replace("<", "&lt;") if "<" in text and _SIGN_OF_HTML.search(text) else text
