"""The routes that answer in HTML. Templates escape every value, and no page has inline code.

Every address in a page or a redirect is relative, so that a proxy can put the console under a path.
"""

import mimetypes
import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import parse_qs

from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, PackageLoader, StrictUndefined

from consumers.brokers.base import Broker, BrokerError, Interrupted, if_allowed
from consumers.server.access import sign_in, sign_out
from consumers.server.backend import Backend
from consumers.server.console import checks, overview
from consumers.server.console.answers import overall
from consumers.server.console.cache import ConsoleCache
from consumers.server.console.traffic import PERIODS, Bar, Period, TopicCounter
from consumers.status import teacher_status
from consumers.times import now_ms

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",  # so that an erased message is not kept by a browser
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_SCREENS = "review", "overview", "examples", "try"
_SCREEN_ADDRESS = re.compile(rf"(?:{'|'.join(_SCREENS)})(?:\?.*)?")
_COUNTING_S = 1.5  # the longest that one request spends counting one topic

_Typed = Annotated[str, Query(max_length=4000)]


class _Scripts(StaticFiles):
    """Files that a browser checks again at each use, so that an upgrade never mixes versions."""

    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers["Cache-Control"] = "no-cache"
        return response


def add_routes(app: FastAPI, backend: Backend, cache: ConsoleCache) -> None:
    templates, topics = _templates(), backend.settings.topics
    answers = TopicCounter(
        topics.labels, partial(overview.answer_in, field=backend.settings.monitor.by)
    )
    letters = TopicCounter(topics.dead_letters, overview.letter_in)
    mimetypes.add_type("text/javascript", ".js")  # Windows' registry may give .js another type
    app.mount("/static", _Scripts(directory=Path(__file__).parent / "static"))

    def render(screen: str, code: int = 200, **values: Any) -> Response:
        is_useless = backend.is_fixed and screen not in ("try", "login")
        template = templates.get_template("fixed.html" if is_useless else f"{screen}.html")
        html = template.render(values, screen=screen, screens=_SCREENS, backend=backend)
        return HTMLResponse(html, code, _HEADERS)

    def add_screen(path: str, screen: str) -> None:
        app.get(path, include_in_schema=False)(lambda: render(screen, state=overall(backend)))

    add_screen("/", "try" if backend.is_fixed else "review")
    for screen in "review", "examples", "try":
        add_screen(f"/{screen}", screen)

    def figures(period: Period, group: str) -> dict[str, Any]:
        if not backend.connected:
            raise Interrupted
        with backend.settings.open_broker() as broker:
            now = now_ms()
            lately = _counted(broker, letters, PERIODS["recent"], now)
            found = checks.run(broker, backend, lately if isinstance(lately, list) else None, now)
            refused = _counted(broker, letters, period, now) if period.minutes > 1 else lately
            bars = everyone = _counted(broker, answers, period, now)
            if group and isinstance(everyone, list):
                bars = _counted(broker, answers, period, now, lambda one: one.group == group)
            teacher = None
            with suppress(BrokerError):  # `checks` already reports unreadable teacher topics
                if backend.settings.teacher.url:
                    teacher = teacher_status(broker, backend.settings, backend.state)
        counts = {"letters": refused, "bars": bars, "everyone": everyone}
        return counts | {"checks": found, "teacher": teacher}

    @app.get("/overview", include_in_schema=False)
    def overview_screen(period: _Typed = "recent", group: _Typed = "") -> Response:
        if backend.is_fixed:
            return render("overview")
        cache.follow()
        period = period if period in PERIODS else "recent"
        try:
            found = figures(PERIODS[period], group)
        except BrokerError:
            return render("overview", 503, checks=None)
        learning = overview.learning(cache.examples) if cache.is_loaded else None
        found |= {"learning": learning, "periods": PERIODS, "chosen": period, "group": group}
        return render("overview", **found)

    @app.get("/login", include_in_schema=False)
    def login_screen() -> Response:
        if backend.settings.server.token:
            return render("login", refused=False)
        return RedirectResponse("./", 303)

    @app.post("/login", include_in_schema=False)
    def login(request: Request, next: _Typed = "") -> Response:
        typed = parse_qs(request.scope["body"].decode(errors="replace")).get("token", [""])[0]
        response = RedirectResponse(next if _SCREEN_ADDRESS.fullmatch(next) else "./", 303)
        if sign_in(request, response, typed):
            return response
        return render("login", 401, refused=True)

    @app.post("/logout", include_in_schema=False)
    def logout(request: Request) -> Response:
        sign_out(request, response := RedirectResponse("login", 303))
        return response

    def add_redirect(screen: str) -> None:
        """Redirect `/review/` to `/review`. FastAPI's own redirect would lose a proxy's prefix."""
        app.get(f"/{screen}/", include_in_schema=False)(lambda: RedirectResponse(f"../{screen}"))

    for screen in _SCREENS:
        add_redirect(screen)


def _counted[Kind: Hashable](
    broker: Broker,
    traffic: TopicCounter[Kind],
    period: Period,
    now: int,
    is_wanted: Callable[[Kind], bool] = lambda _: True,
) -> list[Bar[Kind]] | str:
    """Return a period's bars, or a word for why there are none: `counting` or `refused`."""
    with if_allowed():
        return traffic.read(broker, period, now, _COUNTING_S, is_wanted) or "counting"
    return "refused"


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "number": _number,
        "percent": _percent,
        "place": "{:.2%}".format,
        "ago": _ago,
        "axis_top": overview.axis_top,
        "by": overview.by,
        "totals": overview.totals,
        "refusals": overview.refusals,
        "stacked": overview.stacked,
    }
    return templates


def _number(value: float) -> str:
    """
    >>> _number(12345.6), _number(2.25), _number(0.017), _number(0.0)
    ('12,346', '2.2', '0.017', '0')
    """
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def _percent(share: float) -> str:
    """Format a fraction as a percentage, without ever rounding to 0% or 100%.

    >>> [_percent(share) for share in (0, 0.001, 0.015, 0.171, 0.999, 1)]
    ['0%', '<1%', '1.5%', '17%', '>99%', '100%']
    """
    if 0 < share < 0.01 or 0.99 < share < 1:
        return "<1%" if share < 0.5 else ">99%"
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"


def _ago(then_ms: int) -> str:
    minutes = (now_ms() - then_ms) // 60_000
    for size, unit in (1440, "day"), (60, "hour"), (1, "minute"):
        if (count := minutes // size) >= 1:
            return f"{count} {unit}{'s' * (count > 1)} ago"
    return "just now"
