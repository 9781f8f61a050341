"""Remove from an HTML document the text that its reader cannot see.

The page is not rendered, so it is not always clear whether a style hides text. Such text is kept,
because a sender who could get visible text dropped could get any message past the filter.
"""

import re
from contextlib import suppress
from math import nan
from typing import Any, NamedTuple

from tinycss2.color4 import Color, parse_color
from turbohtml import Document, Element, Text

from stream_nb.inputs.css import CODE, UNKNOWN, Declarations, Styles, cached

Colour = tuple[float, ...]  # red, green, blue and alpha, from 0 to 1

_UNKNOWN_COLOUR = (nan, nan, nan, 1)  # NaN is never close to another colour
_FAINTEST = 0.06  # the least difference from the background that can be read
_SMALLEST = 3  # a font or a box smaller than this many pixels counts as invisible
_PIXELS = dict(px=1, pt=1.33, pc=16, cm=38, mm=3.8, rem=16, vw=30, vh=10) | {"in": 96}  # noqa: C408
_LENGTH = re.compile(r"([+-]?(?:\d*+\.)?\d++)([a-z%]*+)")
_FONT_SIZE = re.compile(
    r"""(?:(?:normal|bold|italic|[1-9]00) )*+([\w.%]++)(?:/[\w.%]++)? ++[a-z"'][\w ,"'-]*+"""
)
_PAINTS = {"display", "visibility", "font-size", "color", "background-color", "background-image"}
_SIZES = {"height", "max-height", "width", "max-width"}
_HEX = re.compile(r"#[0-9a-f]{6}")
_SIDES = ("top", "right", "bottom", "left")
_VANISHES = re.compile(
    r"content-visibility:hidden|filter:opacity\(0%?\)|scale:0|zoom:0?\.0\d*[1-9]"
    r"|transform:scale[xy]?\(0(?:\.0\d*+)?(?:, ?0)?\)"
    r"|clip-path:(?:inset\((?:[5-9]\d|100)%\)|circle\(0(?:px|%)?\))"
)
_TRANSLATES = re.compile(r"translate[xy]?\((-\d++px)(?:, ?0)?\)")
_NO_AREA = re.compile(r"rect\((?:(?:0|[01]px)[, ]*+){4}\)")
# These declarations can hide text, depending on the element and on what is around it.
_MAY_HIDE = re.compile(
    r"overflow|clip|trans|filter|content-|scale|zoom"
    r"|(?:left|right|top|bottom|margin|text-indent).*:.*(?:-|\d{3})"
)
_OVERLAPS = re.compile(r"position:(?:abs|fix|rel)|margin(?:-top|-bottom)?:.*-")
# These CSS properties can make text visible even if its colour, size or position would hide it.
_EFFECT = re.compile(
    r"(?:-webkit-)?(?:zoom|scale|translate|transform:|(?:backdrop-)?filter|mix-blend-mode"
    r"|(?:text|box)-shadow|text-(?:stroke|fill)|background-clip|border-image|animation)"
)


class Look(NamedTuple):
    """How an element's own text appears. Its children inherit these values."""

    is_shown: bool = True
    is_visible: bool = True  # false only if the CSS property `visibility` hides the element
    is_clipped: bool = False
    has_effects: bool = False
    is_layered: bool = False  # whether boxes on this page overlap, so that no background is known
    opacity: float = 1  # 0 hides the element and all its descendants, whatever their own styles
    font_size: float = 16
    colour: Colour = (0, 0, 0, 1)
    background: Colour = (1, 1, 1, 1)
    x: float = 0  # how far the element is moved, in pixels
    y: float = 0
    indent: float = 0


def remove_hidden(document: Document, has_doctype: bool, mark: str) -> str:
    """Put `mark` in place of each piece of hidden text, and return all the text that was hidden."""
    cascade = Styles(document, has_doctype)
    sources = list(cascade.sources())
    looks: dict[Any, Look] = {document: Look(is_layered=any(_overlaps(s) for s, _ in sources))}

    def look_at(element: Any) -> Look:
        path = []
        while (look := looks.get(element)) is None:
            path.append(element)
            element = element.parent
        for element in reversed(path):
            look = _look(look, cascade.declarations(element))
            if look.indent and element.find("br"):  # `text-indent` cannot hide lines after a <br>
                look = _look(look._replace(indent=0), ())
            looks[element] = look
        return look

    hidden, searched, gone = [], set(), []
    body = document.select_one("body")
    # To save time, start from the elements that may hide text, and skip subtrees that are shown.
    pending, faint = _suspects(sources, look_at(body))
    pending.append(body)
    while pending:
        if (element := pending.pop()) in searched:
            continue
        searched.add(element)
        if (look := look_at(element)).is_shown and look.colour not in faint:
            continue
        if not look.opacity:
            gone.append(element)
        for node in element:
            if type(node) is Element:
                if len(node) or not look.opacity:
                    pending.append(node)
            elif not look.is_shown and type(node) is Text:
                gap = " " if look.opacity and look.font_size >= _SMALLEST else ""
                if not node.data.isspace() and element.tag not in CODE:
                    hidden.append(node.data)
                    gap = mark + gap
                node.data = gap
    # Make invisible elements plain spans, so that they add no line break, link or quote.
    for element in gone:
        element.tag = "span"
        element.attrs.clear()
    return " ".join(hidden)


@cached
def _overlaps(style: Declarations) -> bool:
    """Tell whether a style can put one visible box over another."""
    is_moved = any(_OVERLAPS.match(f"{name}:{value}") for _, name, value in style)
    return is_moved and _look(Look(is_layered=True), style).is_shown


def _suspects(
    styles: list[tuple[Declarations, list[Element]]], page: Look
) -> tuple[list[Any], set[Colour]]:
    """Return the elements whose style may hide text, and the text colours close to a background."""
    sources = [(_alone(page, style), elements) for style, elements in styles]
    papers = {page.background, *(look.background for look, _ in sources if look)}
    inks = {look.colour for look, _ in sources if look} - {page.colour}
    faint = {ink for ink in inks if len(papers) > 50 or any(_is_faint(ink, p, 1) for p in papers)}
    return [e for look, each in sources if not look or look.colour in faint for e in each], faint


@cached
def _alone(page: Look, style: Declarations) -> Look | None:
    """Return how text in this style looks on `page`, or None if the style could help hide it."""
    look = _look(page, style)
    is_safe = look.is_shown and look.opacity == 1 and look.font_size > page.font_size * 0.6
    return look if is_safe and not any(_MAY_HIDE.match(f"{n}:{v}") for _, n, v in style) else None


def _is_faint(ink: Colour, paper: Colour, opacity: float) -> bool:
    red, green, blue, alpha = ink
    contrast = max(abs(red - paper[0]), abs(green - paper[1]), abs(blue - paper[2]))
    return alpha * opacity < _FAINTEST or contrast * alpha * opacity < _FAINTEST


@cached
def _look(parent: Look, declarations: Declarations) -> Look:
    """Return the look of an element that has these declarations."""
    style = _longhands(declarations)
    size = _pixels(style.get("font-size", "1em"), parent.font_size, parent.font_size)
    size = size if size >= 0 else 16
    look = parent._replace(font_size=size)
    if not _PAINTS.issuperset(style):
        look = _placed(look, style)

    visibility, is_visible = style.get("visibility", "inherit"), look.is_visible
    if visibility != "inherit":
        is_visible = visibility not in ("hidden", "collapse")
    colour = _colour(style.get("color", "inherit")) or look.colour
    paint = _colour(style.get("background-color", "transparent")) or _UNKNOWN_COLOUR
    behind = look.background
    if look.is_layered or style.get("background-image", "none") != "none":
        behind = _UNKNOWN_COLOUR
    elif paint[3] and paint != behind:
        # Text can overflow a box that has a set width or height, so its background is then unknown.
        is_solid = paint[3] == 1 and is_visible and _SIZES.isdisjoint(style)
        behind = paint if is_solid else _UNKNOWN_COLOUR

    is_away = not (-500 < look.x + look.indent < 3000 and look.y > -900)
    is_lost = is_away or size < _SMALLEST or _is_faint(colour, behind, look.opacity)
    is_gone = look.opacity < _FAINTEST or look.is_clipped or style.get("display") == "none"
    return look._replace(
        is_shown=is_visible and not is_gone and (look.has_effects or not is_lost),
        is_visible=is_visible,
        opacity=0 if style.get("display") == "none" else look.opacity,
        colour=colour,
        background=behind,
    )


def _placed(look: Look, style: dict[str, str]) -> Look:
    """Apply the properties that move, cut or fade an element."""

    def total(*names: str) -> float:
        lengths = (_pixels(style[name], look.font_size, 1000) for name in names if name in style)
        return sum(length for length in lengths if length == length)  # NaN is left out

    def is_flat(extent: str, *sides: str) -> bool:
        limits = (_pixels(style.get(m + extent, ""), look.font_size, 1000) for m in ("", "max-"))
        props = (
            style.get(name, "0") for name in (f"min-{extent}", *map("padding-".__add__, sides))
        )
        return any(0 <= limit < _SMALLEST for limit in limits) and all(p[:1] == "0" for p in props)

    position = style.get("position")
    floats = position in ("absolute", "fixed")
    is_box = floats or style.get("display") in ("block", "inline-block", "flex", "grid")
    is_clipped = (look.is_clipped and not floats) or (
        is_box
        and style.get("overflow") in ("hidden", "clip", "auto", "scroll")
        and (is_flat("height", "top", "bottom") or is_flat("width", "left", "right"))
    )
    x, y = (0.0, 0.0) if position == "fixed" else (look.x, look.y)
    x, y = x + total("margin-left", "padding-left"), y + total("margin-top") * is_box
    if floats or position == "relative":
        x, y = x + (total("left") or -total("right")), y + (total("top") or -total("bottom"))

    opacity = _number(style.get("opacity", ""))
    written = [f"{name}:{value}" for name, value in style.items() if value != "none"]
    has_no_area = floats and _NO_AREA.match(style.get("clip", ""))
    if has_no_area or (is_box and any(map(_VANISHES.fullmatch, written))):
        opacity = 0
    return look._replace(
        is_clipped=is_clipped,
        has_effects=look.has_effects or any(map(_EFFECT.match, written)),
        opacity=look.opacity * opacity if opacity < 1 else look.opacity,
        x=x,
        y=y,
        indent=total("text-indent") if is_box and "text-indent" in style else look.indent,
    )


def _longhands(declarations: Declarations) -> dict[str, str]:
    """Return the value in force for each property, with shorthands taken apart."""
    style: dict[str, str] = {}
    for _, name, value in sorted(declarations, key=lambda declaration: declaration[0]):
        if name == "font":
            style["font-size"] = size[1] if (size := _FONT_SIZE.fullmatch(value)) else value + " "
        elif name == "all":
            style = dict.fromkeys(_PAINTS, UNKNOWN)
        elif name == "background":
            style["background-color"] = "transparent" if value == "none" else value
            style["background-image"] = "none"
        elif name in ("margin", "padding") and (values := value.split()):
            values = values + values[1:2] if len(values) == 3 else values * 4
            style.update(zip((f"{name}-{side}" for side in _SIDES), values, strict=False))
        elif name == "transform" and (moved := _TRANSLATES.fullmatch(value)):
            style["margin-left"] = moved[1]
        else:
            style["overflow" if name in ("overflow-x", "overflow-y") else name] = value
    if style.get("animation", style.get("animation-name", "none")) != "none":
        return {"animation": UNKNOWN, "visibility": UNKNOWN}  # an animation may show the text
    return style


def _pixels(value: str, em: float, whole: float) -> float:
    """Return a length in pixels, or NaN if it is not understood."""
    if not (length := _LENGTH.fullmatch(value)):
        return nan
    number, unit = float(length[1]), length[2]
    relative = {"em": em, "ex": em / 2, "ch": em / 2, "%": whole / 100, "": nan if number else 0}
    return number * (_PIXELS.get(unit) or relative.get(unit, nan))


def _number(value: str) -> float:
    number = _LENGTH.fullmatch(value)
    return max(0, float(number[1])) / {"": 1, "%": 100}.get(number[2], nan) if number else nan


@cached
def _colour(value: str) -> Colour | None:
    """Parse a colour. Return None for `inherit` and `currentcolor`, which name no colour."""
    if value in ("inherit", "currentcolor"):
        return None
    if _HEX.fullmatch(value):  # a shortcut, for speed
        return (*(byte / 255 for byte in bytes.fromhex(value[1:])), 1)
    with suppress(NotImplementedError, ValueError, ArithmeticError):
        if isinstance(colour := parse_color(value), Color):
            return tuple(colour.to("srgb"))
    return _UNKNOWN_COLOUR
