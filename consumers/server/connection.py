"""Limits on one HTTP connection, which uvicorn does not have: time, and the size of the headers."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES = 64 * 1024


def connection_class(timeout_s: float) -> type[asyncio.Protocol]:
    """A client has `timeout_s` to send a request whole, and as long to take its answer."""

    class Connection(HttpToolsProtocol):
        _sending_since: float | None = None
        _stalled_since: float | None = None
        _header_bytes: int | None = 0  # None during a body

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
            if self._header_bytes is not None:
                self._header_bytes += len(data)
            super().data_received(data)
            if (self._header_bytes or 0) > MAX_HEADER_BYTES:
                self.transport.abort()

        def on_headers_complete(self) -> None:
            self._header_bytes = None
            super().on_headers_complete()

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
            """One slow timer for a connection costs less than one for each request."""
            self._timer = self.loop.call_later(timeout_s / 4, self._check)
            for since in self._sending_since, self._stalled_since:
                if since is not None and self.loop.time() - since > timeout_s:
                    self.transport.abort()

    return Connection
