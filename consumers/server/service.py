"""Starting and stopping a server: its ports, its event loop, and its further processes."""

import logging
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from threading import Event
from typing import NamedTuple

import uvicorn

from consumers import supervisor
from consumers.monitor import Monitor, listen
from consumers.server.api import create_app
from consumers.server.backend import Backend
from consumers.server.connection import connection_class
from consumers.server.settings import is_loopback
from consumers.settings import Settings
from consumers.supervisor import Service
from stream_nb.core import Model
from stream_nb.errors import SettingsError

log = logging.getLogger(__name__)

_FINISH_WITHIN_S = 15  # the requests in hand; the supervisor allows the whole process 25


class _Listeners(NamedTuple):
    http: socket.socket


@contextmanager
def serving(
    settings: Settings,
    monitor: Monitor,
    stop: Event,
    services: Sequence[Service] = (),
    model: Model | None = None,
) -> Iterator[str]:
    """Serve in the background, beside any other services, and yield the address once ready.

    If any part ends, `stop` is set and its error is raised on leaving. The requests in hand are
    finished before the services stop, since they may be waiting for them.
    """
    server = settings.server
    if not is_loopback(server.host) and not server.token:
        raise SettingsError(
            f"listening on {server.host} needs server.token, such as from the variable "
            "STREAM_NB_SERVER__TOKEN"
        )
    with ExitStack() as stack:
        listeners = _Listeners(stack.enter_context(listen(server.host, server.port)))
        host = f"[{server.host}]" if ":" in server.host else server.host
        url = f"http://{host}:{listeners.http.getsockname()[1]}"
        backend = Backend(settings, monitor, model)
        stack.enter_context(_answering(backend, listeners, stop, services))
        if not stop.is_set():
            log.info("serving %s at %s", backend.description, url)
        yield url


@contextmanager
def _answering(
    backend: Backend, listeners: _Listeners, stop: Event, others: Sequence[Service] = ()
) -> Iterator[None]:
    """One process's part. Until the model is loaded, clients wait in the ports' queues."""
    settings = backend.settings
    app, of_console = create_app(backend)
    config = uvicorn.Config(
        app,
        http=connection_class(settings.server.client_timeout),
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than a load balancer keeps an idle connection
        timeout_graceful_shutdown=_FINISH_WITHIN_S,
    )
    http = uvicorn.Server(config)
    with ExitStack() as stack:
        stack.enter_context(supervisor.in_background([*others, *backend.services], settings, stop))
        while not backend.is_ready and not stop.wait(0.02):
            pass
        if not stop.is_set():
            backend.score([""])  # loads the compiled code
            if not backend.is_fixed:
                stack.enter_context(supervisor.in_background(of_console, settings, stop))
            stack.enter_context(supervisor.on_threads([lambda: http.run([listeners.http])], stop))
            stack.callback(setattr, http, "should_exit", True)
        yield
