"""Find the style declarations that apply to each element of an HTML document.

turbohtml's own cascade is not used: it skips `@media`, the `font` and `background` shorthands and
attributes such as `bgcolor`, and it takes longer than all the rest of reading a mail.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, wraps
from typing import Any, cast

from turbohtml import Document, Element
from turbohtml.convert import css_specificity

Declaration = tuple[bool, str, str]  # whether it is `!important`, the property, and the value
Declarations = tuple[Declaration, ...]  # in rising order of precedence, apart from `!important`
Rule = tuple[tuple[int, int, int], str, Declarations]  # the first two are specificity and selector

BLOCKS = (  # noqa: SIM905
    "address article aside blockquote body caption center dd details dialog dir div dl dt fieldset "
    "figcaption figure footer form h1 h2 h3 h4 h5 h6 header hr legend li main menu nav ol option p "
    "pre section summary table tr ul xmp"
).split()
# The content of these tags is left out, but is not reported as hidden text.
CODE = ("script", "style", "title", "iframe", "noembed", "noframes")
UNKNOWN = "unknown"  # the value of a property that differs from one client or screen to the next

_UNSHOWN = (*CODE, "datalist")
_CONTROLS = ("button", "select", "textarea", "mark", "svg")  # these have default colours
_PAINTED = ("table", "thead", "tbody", "tfoot", "tr", "td", "th", "marquee")
# The attributes that give an element a style, by tag. `hidden` works on every tag.
_ATTRIBUTES = {
    **dict.fromkeys(_PAINTED, ("bgcolor", "background")),
    "body": ("bgcolor", "background", "text"),
    "font": ("color", "size"),
    "a": ("href",),
    "dialog": ("open",),
}
_HTML_COLOUR = re.compile(r"#?([0-9a-f]{6})|#[0-9a-f]{3}|(?!transparent|current|inherit)[a-z]++")
# These properties cannot hide text or bring it back, so they are skipped.
_IDLE = re.compile(r"mso-|font-(?:fam|w|st)|text-(?:al|dec|tr)|line-|border(?!-i)|cursor|vertical")
_MAX_WORK = 1_000_000  # for one document's style sheets, in units of about a microsecond
# The size limit of each `cached` function's cache, and the overhead counted for each entry in it.
_CACHE_CHARS, _ENTRY_CHARS = 2_000_000, 400
_NARROWEST, _WIDEST = 320, 2500  # the range of screen widths assumed for media queries, in pixels
_TOKEN = re.compile(
    r"""[^][(){};,"'/\\]++|/\*.*?(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|\\?.""",
    re.DOTALL,
)
_ESCAPE = re.compile(r"\\(?:0{0,4}([4-7][0-9a-f])\s?|([g-z]))")
_IMPORTANT = re.compile(r"!\s*+important$")
_PSEUDO = re.compile(r"::?[\w-]++(?:\([^()]*+\))?|&")
_WIDTH = re.compile(r"\(\s*+(min|max)-(?:device-)?width\s*+:\s*+(\d{1,9})(?:px)?\s*+\)")


class TooComplex(Exception):
    """A document's style sheets would take too long to apply."""


def cached[F: Callable[..., Any]](function: F) -> F:
    """Cache a function whose last argument may be huge. The cache empties itself when full."""
    size = 0

    @cache
    @wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal size
        if (size := size + len(str(arguments[-1])) + _ENTRY_CHARS) > _CACHE_CHARS:
            size = 0
            call.cache_clear()
        return function(*arguments)

    return cast(F, call)


class Styles:
    """The declarations of one document's elements, from every source in order of precedence."""

    def __init__(self, document: Document, has_doctype: bool) -> None:
        self._document, self._has_doctype = document, has_doctype
        self._from_sheets = _from_sheets(document)

    def declarations(self, element: Element) -> Declarations:
        """Return an element's default style, then what style sheets say, then its own style."""
        tag, attr = element.tag, element.attr
        values = tuple(map(attr, _ATTRIBUTES.get(tag, ())))
        own = _default_style(tag, self._has_doctype, attr("hidden") is not None, values)
        if self._from_sheets:
            own += self._from_sheets.get(element, ())
        return own + _inline(style) if (style := attr("style")) else own

    def sources(self) -> Iterator[tuple[Declarations, list[Element]]]:
        """Yield each distinct style that could hide text, with the elements that have it."""
        document = self._document
        yield (
            _inline("display:none"),
            [*document.select("[hidden]"), *document.iter_elements((*_UNSHOWN, "dialog"))],
        )
        for attribute, name in (("style", ""), ("color", "color"), ("bgcolor", "background-color")):
            having = defaultdict(list)
            for element in document.select(f"[{attribute}]"):
                having[element.attr(attribute) or ""].append(element)
            for value, elements in having.items():
                yield ((False, name, _colour(value)),) if name else _inline(value), elements
        for element, declarations in self._from_sheets.items():
            yield declarations, [element]


@cached
def _default_style(
    tag: str, has_doctype: bool, hidden: bool, values: tuple[Any, ...]
) -> Declarations:
    """Return the style that a browser gives an element for its tag and its attributes."""
    given = {k: v for k, v in zip(_ATTRIBUTES.get(tag, ()), values, strict=True) if v is not None}
    style = {}
    if hidden or tag in _UNSHOWN or (tag == "dialog" and "open" not in given):
        style["display"] = "none"
    elif tag in BLOCKS and tag not in ("table", "tr"):
        style["display"] = "block"
    if tag in ("big", "h1", "h2", "h3"):
        style["font-size"] = "2em"  # the largest size that any of these tags gives
    # With no doctype, a table inherits neither the size of the font nor its colour.
    if tag in _CONTROLS or (tag == "table" and not has_doctype):
        style["font-size"] = style["color"] = UNKNOWN
    for attribute, name in (("size", "font-size"), ("href", "color")):
        if attribute in given:
            style[name] = UNKNOWN
    if colour := given.get("color") or given.get("text"):
        style["color"] = _colour(colour)
    if given.get("background") or tag in _CONTROLS:
        style["background-image"] = UNKNOWN
    if colour := given.get("bgcolor"):
        style["background-color"] = _colour(colour)
    return tuple((False, name, value) for name, value in style.items())


def _colour(attribute: str) -> str:
    """Convert an HTML colour attribute to CSS, or to `UNKNOWN` if CSS may read it differently."""
    colour = _HTML_COLOUR.fullmatch(attribute.strip().lower()[:50])
    return UNKNOWN if not colour else f"#{colour[1]}" if colour[1] else colour[0]


def _from_sheets(document: Document) -> dict[Element, Declarations]:
    """Return what the `<style>` elements declare for each element that they select."""
    declared: dict[Element, list[Declaration]] = defaultdict(list)
    rules: list[Rule] = []
    for sheet in document.iter_elements("style"):
        if (sheet.attr("type") or "text/css").lower() == "text/css":
            media = (sheet.attr("media") or "").replace(",", "\0")
            rules += _rules(sheet.text.replace("<!--", " ").replace("-->", " "), f"@media {media}")
    work, size = 0, len(document.select("*")) if rules else 0
    for _, selector, declarations in sorted(rules, key=lambda rule: rule[0]):
        with suppress(ValueError, RecursionError):
            work += size * len(selector) // 200
            matches = document.select(selector) if work < _MAX_WORK else []
            if (work := work + len(matches) * len(declarations)) >= _MAX_WORK:
                raise TooComplex
            for element in matches:
                declared[element] += declarations
    return {element: tuple(each) for element, each in declared.items()}


@cached
def _inline(style: str) -> Declarations:
    """Parse a `style` attribute.

    >>> _inline("COLOR: /* a; b */ Red !important; top: 0; cursor: help")
    ((True, 'color', 'red'), (False, 'top', '0'))
    """
    return next((block for heads, block in _blocks(style) if not heads), ())


def _rules(css: str, media: str) -> Iterator[Rule]:
    """Yield a rule for each selector of a style sheet.

    If only some mail clients obey a rule, its values become `UNKNOWN`, so that it hides no text.
    """
    for heads, block in _blocks(css):
        applies = {_applies(head) for head in (media, *heads[:-1])}
        if not heads or False in applies:
            continue
        selectors = heads[-1].split("\0")
        if None in applies or None in map(_specificity, selectors):
            selectors = [_PSEUDO.sub(":is(*)", selector) for selector in selectors]
            block = tuple((first, name, UNKNOWN) for first, name, value in block if value != "none")
        yield from ((rank, each, block) for each in selectors if (rank := _specificity(each)))


def _blocks(css: str) -> Iterator[tuple[tuple[str, ...], Declarations]]:
    """Yield each run of declarations, with the selectors and at-rules of the blocks around it.

    Commas between selectors become NUL, which parsed HTML never holds, so callers can split on it.
    """
    heads: list[str] = []
    block: list[Declaration] = []
    text, depth = "", 0
    for token in [*_TOKEN.findall(css), None]:
        if token is not None and (depth or token not in (";", "{", "}")):
            depth = max(0, depth + (token in ("(", "[")) - (token in (")", "]")))
            text += " " if token[:2] == "/*" else "\0" if token == "," and not depth else token
            continue
        if token != "{" and ":" in text and not _IDLE.match(text.lstrip().lower()):
            block.append(_declaration(text))
        if token != ";" and block:
            yield tuple(heads[-8:]), tuple(block)
            block = []
        if token == "{":
            heads.append(text.strip()[:10_000])
        elif token == "}" and heads:
            heads.pop()
        text = ""


def _declaration(text: str) -> Declaration:
    text = text.lower()
    if "\\" in text:
        text = _ESCAPE.sub(lambda match: match[2] or chr(int(match[1], 16)).lower(), text)
    name, _, value = text.partition(":")
    value, is_important = _IMPORTANT.subn("", value.strip(" \t\n\f"))
    return bool(is_important), name.strip(" \t\n\f")[:50], value.rstrip(" \t\n\f")[:200]


@cached
def _specificity(selector: str) -> tuple[int, int, int] | None:
    with suppress(ValueError, RecursionError):
        return css_specificity(selector)[0]
    return None


@cached
def _applies(at_rule: str) -> bool | None:
    """Return True if a block applies on every screen, False if on none, and otherwise None."""
    if not at_rule.lower().startswith("@media"):
        return None
    answers = set()
    for query in at_rule[6:].lower().split("\0"):
        bounds = {kind: int(width) for kind, width in _WIDTH.findall(query)}
        low, high = bounds.get("min", 0), bounds.get("max", _WIDEST)
        words = set(_WIDTH.sub(" ", query).split()) - {"only", "and", "screen", "all"}
        if "not" not in words and ("print" in words or low > _WIDEST or high < _NARROWEST):
            continue
        answers.add(not words and low <= _NARROWEST and high >= _WIDEST)
    return True if True in answers else None if answers else False
