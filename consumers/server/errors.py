"""Why a request was not carried out, and the HTTP answer that says so."""

from collections.abc import Mapping
from html import escape
from http import HTTPStatus
from typing import Any

import orjson
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, Response

from stream_nb.errors import BadRecord, StreamNBError
from stream_nb.inputs.records.registry import RegistryUnavailable

# The style is inline, because a request for the console's stylesheet might be refused too.
_PAGE = """<!doctype html>
<html lang="en" style="color-scheme: light dark; font: 1rem/1.5 system-ui, sans-serif">
<meta name="viewport" content="width=device-width"><title>stream-nb</title>
<main style="max-width: 36rem; margin: 20vh auto; padding: 1rem; background: Canvas">
<h1>This page cannot be shown</h1><p>{words}.</p><p><a href="{root}">Go to the console</a></p>
</main>"""


class Refused(StreamNBError):
    """A refusal with an HTTP status, a one-word `reason` and a `detail` for people."""

    def __init__(self, status: int, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.status, self.reason, self.detail = status, reason, detail


class Unavailable(Refused):
    """The broker cannot be reached. The same request may work later."""

    def __init__(self, detail: str = "the broker cannot be reached; nothing was stored") -> None:
        super().__init__(503, "broker_unavailable", detail)


# The client or the broker causes these errors. Any other error is logged as a fault of ours.
EXPECTED_ERRORS = Refused, BadRecord, RegistryUnavailable, HTTPException, RequestValidationError


def status_for(reason: str | None) -> int:
    return 413 if reason == "too_large" else 400


def wants_page(scope: Mapping[str, Any]) -> bool:
    """Tell whether a request comes from a person's browser, and not from a program or a script."""
    return b"text/html" in dict(scope["headers"]).get(b"accept", b"")


def to_root(scope: Mapping[str, Any]) -> str:
    """Return the relative address of the server's root, which works under a proxy's prefix too."""
    return "../" * (scope["raw_path"].count(b"/") - 1) or "./"


async def handle_error(scope: Mapping[str, Any], error: Exception) -> Response:
    """Return the answer for an error: JSON, or a page if a person's browser asked."""
    status, reason, detail = _describe(error)
    detail = detail.encode(errors="replace").decode()
    usual = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
    headers = getattr(error, "headers", usual)
    if wants_page(scope) and not scope["path"].startswith("/v1/"):
        words = "There is no page at this address" if status == 404 else f"Refused: {detail}"
        return HTMLResponse(_PAGE.format(words=escape(words), root=to_root(scope)), status, headers)
    body = orjson.dumps({"reason": reason, "detail": detail})
    return Response(body, status, headers, "application/json")


def _describe(error: Exception) -> tuple[int, str, str]:
    match error:
        case Refused():
            return error.status, error.reason, error.detail
        case BadRecord():
            return status_for(error.reason), error.reason, error.detail
        case RegistryUnavailable():
            return 503, "registry_unavailable", str(error)
        case HTTPException():
            return error.status_code, HTTPStatus(error.status_code).name.lower(), error.detail
        case RequestValidationError():
            problems = (f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
            return 400, "bad_parameter", "; ".join(problems)
    return 500, "internal_error", "the server's log has the details"
