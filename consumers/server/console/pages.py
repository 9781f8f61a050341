"""The routes that answer in HTML. Templates escape every value, and no page has inline code."""

import mimetypes
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from urllib.parse import parse_qs, urlencode

from anyio import from_thread
from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, PackageLoader, StrictUndefined

from consumers.brokers.base import BrokerError, Interrupted
from consumers.journal import Kept
from consumers.review.queue import Suspect, suspects
from consumers.server.access import sign_in
from consumers.server.backend import Backend
from consumers.server.console import overview
from consumers.server.console.answers import classes_of
from consumers.server.console.cache import ConsoleCache
from consumers.server.console.examples import Filter, SearchableLedger
from consumers.server.errors import Refused, Unavailable
from consumers.times import iso, moment, now_ms
from stream_nb.content import FIELD_BREAK
from stream_nb.core import Model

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
_PAGE = 30
_SUSPECTS = 100
_CHECKED, _CHECKED_AT_ONCE, _CHECKING_S = 50_000, 1000, 3
_EXCERPT = 280

_Typed = Annotated[str, Query(max_length=1000)]


class _Listed(NamedTuple):
    """One row of the Examples page."""

    kept: Kept
    suspect: Suspect | None = None

    @property
    def feedback(self) -> dict[str, str]:
        """The feedback fields that identify this example. Ids can repeat, so the text is one."""
        id, _, example = self.kept
        fields = {"id": id, "text": example.text, "headers": example.headers}
        return {key: value for key, value in fields.items() if value is not None}


def add_routes(app: FastAPI, backend: Backend, cache: ConsoleCache) -> None:
    templates, traffic = _templates(), overview.Traffic(backend.settings.topics.labels)
    mimetypes.add_type("text/javascript", ".js")  # Windows' registry may give .js another type
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))

    def render(screen: str, code: int = 200, **values: Any) -> Response:
        """Render a screen. If `values` has a `reason`, it is shown in place of the content."""
        template = templates.get_template(f"{'unavailable' if 'reason' in values else screen}.html")
        html = template.render(
            values, screen=screen, backend=backend, classes=classes_of(backend.model)
        )
        return HTMLResponse(html, code, _HEADERS)

    def render_cached(screen: str, values: Callable[[], dict[str, Any]]) -> Response:
        try:
            cache.refresh()
            return render(screen, **values())
        except Refused as refusal:
            code = 200 if backend.is_fixed else refusal.status
            return render(screen, code, reason=refusal.reason, detail=refusal.detail)

    @app.get("/", include_in_schema=False)
    def first_screen() -> Response:
        return try_screen() if backend.is_fixed else review_screen()

    @app.get("/review", include_in_schema=False)
    def review_screen() -> Response:
        return render("review", reason="read_only") if backend.is_fixed else render("review")

    @app.get("/overview", include_in_schema=False)
    def overview_screen(period: _Typed = "recent") -> Response:
        chosen = overview.PERIODS.get(period, overview.PERIODS["recent"])

        def values() -> dict[str, Any]:
            status = from_thread.run(backend.status)
            bars, scorers_behind = None, False
            try:
                with backend.settings.open_broker() as broker:
                    scorers_behind = overview.scorers_behind(broker, backend.settings, now_ms())
                    bars = traffic.read(broker, chosen, now_ms())
            except Interrupted:
                raise Unavailable from None
            except BrokerError:
                pass  # the server may lack the right to read these topics, so omit the chart
            return {
                "status": status,
                "learning": overview.learning(cache.examples),
                "periods": overview.PERIODS,
                "period": chosen,
                "bars": bars,
                "scorers_behind": scorers_behind,
                "series": overview.stacked(bars or []),
            }

        return render_cached("overview", values)

    @app.get("/examples", include_in_schema=False)
    def examples_screen(
        search: _Typed = "",
        label: _Typed = "",
        by: _Typed = "",
        suspect: bool = False,
        page: Annotated[int, Query(ge=1, le=10**9)] = 1,
    ) -> Response:
        wanted = Filter(search.strip(), label, by)

        def link(**changed: object) -> str:
            query = wanted._asdict() | {"suspect": suspect} | changed
            return "/examples?" + urlencode({key: value for key, value in query.items() if value})

        def values() -> dict[str, Any]:
            if suspect:
                found = _suspects(backend.model, cache.examples, wanted)
            else:
                rows = cache.examples.newest(wanted, _PAGE + 1, (page - 1) * _PAGE)
                found = {"rows": list(map(_Listed, rows[:_PAGE])), "more": len(rows) > _PAGE}
            asked = {"wanted": wanted, "suspect": suspect, "page": page, "link": link}
            return found | asked | {"labellers": cache.examples.labellers()}

        return render_cached("examples", values)

    @app.get("/try", include_in_schema=False)
    def try_screen() -> Response:
        return render("try")

    @app.get("/login", include_in_schema=False)
    def login_screen() -> Response:
        if backend.settings.server.token:
            return render("login", refused=False)
        return RedirectResponse("/", 303)

    @app.post("/login", include_in_schema=False)
    def login(request: Request) -> Response:
        typed = parse_qs(request.scope["body"].decode(errors="replace")).get("token", [""])[0]
        response = RedirectResponse("/", 303)
        if sign_in(request, response, typed):
            return response
        return render("login", 401, refused=True)


def _suspects(model: Model, examples: SearchableLedger, wanted: Filter) -> dict[str, Any]:
    """Find the likeliest wrong labels, checking the newest examples for a few seconds at most."""
    deadline, checked, more = time.monotonic() + _CHECKING_S, 0, True
    found: list[tuple[Suspect, Kept]] = []
    while more and checked < _CHECKED and time.monotonic() < deadline:
        rows = examples.newest(wanted, _CHECKED_AT_ONCE, checked)
        checked, more = checked + len(rows), len(rows) == _CHECKED_AT_ONCE
        counted, contents, labels = [], [], []
        for row in rows:
            if learned := row.example.learned:  # skip those the model does not count
                counted.append(row)
                contents.append(learned[0])
                labels.append(learned[1])
        doubted = suspects(model, contents, labels)
        found += [(suspect, counted[suspect.position]) for suspect in doubted]
        found = sorted(found, key=lambda pair: pair[0].support)[:_SUSPECTS]
    listed = [_Listed(example, suspect) for suspect, example in found]
    return {"rows": listed, "checked": checked, "more": more}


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
        "percent": "{:.0%}".format,
        "place": "{:.2%}".format,
        "axis_top": overview.axis_top,
        "iso": iso,
        "moment": moment,
        "ago": _ago,
        "excerpt": _excerpt,
    }
    templates.globals["now_ms"] = now_ms
    return templates


def _number(value: float) -> str:
    """
    >>> _number(12345.6), _number(2.25), _number(0.017), _number(0.0)
    ('12,346', '2.2', '0.017', '0')
    """
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def _ago(then_ms: int) -> str:
    minutes = (now_ms() - then_ms) // 60_000
    for size, unit in (525_600, "year"), (1440, "day"), (60, "hour"), (1, "minute"):
        if (count := minutes // size) >= 1:
            return f"{count} {unit}{'s' * (count > 1)} ago"
    return "just now"


def _excerpt(text: str, search: str) -> tuple[str, str, str, bool]:
    """Cut a text around its first match: return before, match, after, and whether it was cut."""
    text = text.replace(FIELD_BREAK, "\n")
    match = re.search(re.escape(search), text, re.IGNORECASE)
    start, end = match.span() if match else (0, 0)
    first = 0 if end <= _EXCERPT else max(start - _EXCERPT // 4, 0)
    last = max(first + _EXCERPT, end)
    before, after = "…" * (first > 0) + text[first:start], text[end:last] + "…" * (last < len(text))
    return before, text[start:end], after, last - first < len(text) or first > 0
