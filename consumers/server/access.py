"""Check each request's host, origin, token and size before the application sees it.

Any web page can make a browser send requests to loopback, directly or by DNS rebinding. So
`Host` and `Origin` are checked even when only this machine can connect.
"""

import asyncio
import gc
import hmac
import re
from functools import lru_cache
from typing import Self
from urllib.parse import urlencode

from starlette.requests import Request, cookie_parser
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from consumers.server.backend import LARGE_BYTES
from consumers.server.errors import EXPECTED_ERRORS, Refused, handle_error, to_root, wants_page
from consumers.server.settings import ServerSettings, is_loopback
from stream_nb.inputs.limits import MAX_RECORD_BYTES

_COOKIE_S = 30 * 86400
_PROBES = "/livez", "/healthz", "/metrics"
_OPEN_PATHS = re.compile("|".join([*_PROBES, "/login", "/static/.*"]))
_ADDRESS = re.compile(r"[0-9.]+|.*:.*")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")
_OTHER_SITES = b"cross-site", b"same-site"
_MAX_ANONYMOUS_BYTES = 16 * 1024  # the largest body accepted without the token
_MAX_HELD_BYTES = 4 * MAX_RECORD_BYTES  # the limit for all requests in progress together

MAX_HEADER_BYTES = 64 * 1024


def sign_in(request: Request, response: Response, typed: str) -> bool:
    """If `typed` is the token, give the browser a cookie that stands for it."""
    token = _token(request.app.state.settings)
    if not hmac.compare_digest(typed.strip().encode(errors="replace"), token):
        return False
    secure = request.headers.get("origin", "").startswith("https:")
    # Given no path, a browser uses the login page's folder, including any prefix that a proxy adds.
    response.set_cookie(
        *_cookie(token), _COOKIE_S, path=None, secure=secure, httponly=True, samesite="lax"
    )
    return True


def sign_out(request: Request, response: Response) -> None:
    response.set_cookie(_cookie(_token(request.app.state.settings))[0], max_age=0, path=None)


def _token(settings: ServerSettings) -> bytes:
    return settings.token.get_secret_value().encode() if settings.token else b""


def _cookie(token: bytes) -> tuple[str, str]:
    """Return the cookie's name and value.

    The name depends on the token, or two servers on one host would overwrite each other's cookie.
    """
    digest = hmac.new(token, b"console session", "sha256").hexdigest()
    return f"stream_nb_session_{digest[:8]}", digest


class BytesInHand:
    """Counts one request's bytes against the limit that all of this process's requests share."""

    _of_all = 0

    def __enter__(self) -> Self:
        self.size = 0
        return self

    def add(self, size: int) -> None:
        self.size += size
        BytesInHand._of_all += size
        if BytesInHand._of_all > _MAX_HELD_BYTES:
            raise Refused(503, "busy", "too many large requests are in hand")

    def __exit__(self, *_: object) -> None:
        BytesInHand._of_all -= self.size
        if self.size > LARGE_BYTES:
            gc.collect()  # a traceback's reference cycle could keep a large body in memory


class Guard:
    """Middleware that refuses unwanted requests, and puts an accepted body in `scope["body"]`."""

    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        self._app, self._token = app, _token(settings)
        self._listed = {name.lower() for name in settings.allowed_hosts}
        # On a public address the access token protects the server, so accept any `Host` header
        # unless `allowed_hosts` is set.
        self._any_host = not (is_loopback(settings.host) or self._listed)
        self._is_our_host = lru_cache(256)(self._check_host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, limit = dict(scope["headers"]), MAX_RECORD_BYTES
        try:
            self._check_site(scope, headers)
            if self._token and not self._has_token(headers):
                if not _OPEN_PATHS.fullmatch(scope["path"]):
                    if scope["method"] == "GET" and wants_page(scope):
                        return await _to_login(scope)(scope, receive, send)
                    raise Refused(401, "unauthorized", "send server.token as a bearer token")
                limit = _MAX_ANONYMOUS_BYTES
            with BytesInHand() as held:
                declared, chunks, more = int(headers.get(b"content-length", 0)), [], True
                while max(held.size, declared) <= limit and more:
                    if (message := await receive())["type"] != "http.request":
                        return None
                    held.add(len(message["body"]))
                    chunks.append(message["body"])
                    more = message["more_body"]
                if max(held.size, declared) > limit:
                    raise Refused(
                        413, "too_large", f"the body is over the limit of {limit:,} bytes"
                    )
                scope["body"], scope["held"], chunks = b"".join(chunks), held, []
                await self._app(scope, _replaying(scope["body"], receive), send)
        except EXPECTED_ERRORS as error:
            response = await handle_error(scope, error)
            await response(scope, receive, send)
        finally:
            scope.pop("body", None)  # free the body, as an open connection keeps its last scope

    def _check_site(self, scope: Scope, headers: dict[bytes, bytes]) -> None:
        host, origin = headers.get(b"host", b"localhost"), headers.get(b"origin")
        # Health probes may use any IP address as Host, since DNS rebinding needs a host name.
        if not self._is_our_host(host) and not (
            scope["path"] in _PROBES and _ADDRESS.fullmatch(_name_in(host))
        ):
            name = _name_in(host) or "this host name"
            raise Refused(403, "foreign_host", f"{name} is not in server.allowed_hosts")
        if headers.get(b"sec-fetch-site") == b"same-origin":
            return  # a page cannot forge this header, and it is right even if a proxy changes Host
        if origin is not None:
            site = origin.partition(b"://")[2]
            is_ours = site.lower() == host.lower() or _name_in(site) in self._listed
        else:  # Images and scripts send no Origin. From another site, allow only a followed link.
            follows_link = (
                scope["method"] == "GET" and headers.get(b"sec-fetch-dest") == b"document"
            )
            is_ours = follows_link or headers.get(b"sec-fetch-site") not in _OTHER_SITES
        if not is_ours:
            advice = (
                "if the page is this console behind a proxy, list its name in server.allowed_hosts"
            )
            raise Refused(403, "foreign_origin", f"other sites' pages are refused; {advice}")

    def _check_host(self, host: bytes) -> bool:
        name = _name_in(host)
        return self._any_host or is_loopback(name) or name in self._listed

    def _has_token(self, headers: dict[bytes, bytes]) -> bool:
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer":
            return hmac.compare_digest(given.strip(), self._token)
        name, value = _cookie(self._token)
        cookie = cookie_parser(headers.get(b"cookie", b"").decode("latin-1")).get(name, "")
        return hmac.compare_digest(cookie.encode(), value.encode())


def _to_login(scope: Scope) -> Response:
    """Send a browser to sign in. The address is relative, since a proxy may add a prefix."""
    asked = b"?".join(filter(None, [scope["raw_path"][1:], scope["query_string"]]))
    query = f"?{urlencode({'next': asked})}" if asked else ""
    return RedirectResponse(f"{to_root(scope)}login{query}", 303)


def _name_in(host: bytes) -> str:
    match = _HOST.fullmatch(host.decode("latin-1").lower())
    return match[1] or match[2] if match else ""


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


def connection_class(timeout_s: float) -> type[asyncio.Protocol]:
    """Return uvicorn's HTTP protocol, with added limits on headers' size and on a client's time.

    A client has `timeout_s` to send a request whole, and as long to take its answer.
    """

    class Connection(HttpToolsProtocol):
        _sending_since: float | None = None
        _stalled_since: float | None = None
        _header_bytes = 0  # bytes outside the body: headers, and a chunked body's trailers

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._sending_since = self.loop.time()
            self._check()

        def connection_lost(self, exc: Exception | None) -> None:
            self._timer.cancel()
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:  # type: ignore[override]
            if self._sending_since is None:
                self._sending_since = self.loop.time()
            self._header_bytes += len(data)
            super().data_received(data)
            if self._header_bytes > MAX_HEADER_BYTES:
                self.transport.abort()

        def on_headers_complete(self) -> None:
            self._header_bytes = 0
            super().on_headers_complete()

        def on_body(self, body: bytes) -> None:
            self._header_bytes = 0
            super().on_body(body)

        def on_message_complete(self) -> None:
            self._sending_since, self._header_bytes = None, 0
            super().on_message_complete()

        def pause_writing(self) -> None:
            self._stalled_since = self.loop.time()
            super().pause_writing()

        def resume_writing(self) -> None:
            self._stalled_since = None
            super().resume_writing()

        def _check(self) -> None:
            """Close a slow connection. One repeating timer costs less than one for each request."""
            self._timer = self.loop.call_later(timeout_s / 4, self._check)
            for since in self._sending_since, self._stalled_since:
                if since is not None and self.loop.time() - since > timeout_s:
                    self.transport.abort()

    return Connection
