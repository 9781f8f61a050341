"""Starting and stopping a server: its ports, its event loop, and its worker processes."""

import asyncio
import gc
import logging
import multiprocessing
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from threading import Event, Lock, Thread
from typing import NamedTuple

import uvicorn

from consumers import logs, supervisor
from consumers.monitor import Monitor, Report, listen
from consumers.server.access import connection_class
from consumers.server.api import create_app
from consumers.server.backend import Backend
from consumers.server.publishing import WAIT_S
from consumers.server.settings import is_loopback
from consumers.server.spamd import Spamd, listening
from consumers.settings import Settings
from consumers.supervisor import Service
from stream_nb.core import Model
from stream_nb.errors import SettingsError, StreamNBError

log = logging.getLogger(__name__)

# How long requests may take to finish at shutdown. The supervisor allows 25 seconds in all.
_FINISH_HTTP_S = WAIT_S + 2
_FINISH_SPAMD_S = 3


LoadModel = Callable[[], Model]  # each worker process calls this to load a model file


class _Listeners(NamedTuple):
    http: socket.socket
    spamd: socket.socket | None

    def duplicate(self) -> _Listeners:
        return _Listeners(self.http.dup(), self.spamd and self.spamd.dup())

    def close(self) -> None:
        """Close these sockets. A port stays open until any `duplicate` is closed too."""
        for listener in filter(None, self):
            listener.close()


@contextmanager
def serving(
    settings: Settings,
    monitor: Monitor,
    stop: Event,
    services: Sequence[Service] = (),
    load_model: LoadModel | None = None,
) -> Iterator[str]:
    """Serve in the background, beside any other services, and yield the address once ready.

    If any part ends, `stop` is set and its error is raised on leaving. Requests in progress are
    finished before the services stop, since a request may be waiting for a service.
    """
    server = settings.server
    if not is_loopback(server.host) and not server.token:
        raise SettingsError(
            f"listening on {server.host} needs server.token, such as from the variable "
            "STREAM_NB_SERVER__TOKEN"
        )
    if server.allow_tell and (load_model or not server.spamd):
        raise SettingsError("--allow-tell needs --spamd, and a pipeline rather than a model file")
    with ExitStack() as stack:
        listeners = _Listeners(
            stack.enter_context(listen(server.host, server.port)),
            stack.enter_context(listening(server.spamd, server)) if server.spamd else None,
        )
        url = f"http://{_address(listeners.http)}"
        also = f", and spamd's protocol at {_address(listeners.spamd)}" if listeners.spamd else ""
        backend = Backend(settings, monitor, load_model() if load_model else None)
        stack.enter_context(_answering(backend, listeners, stop, services))
        if not stop.is_set():  # numba's code is cached by now, so the workers start quickly
            stack.enter_context(_further_workers(settings, monitor, listeners, load_model, stop))
            log.info("serving %s at %s%s", backend.description, url, also)
        listeners.close()
        yield url


def _address(listener: socket.socket) -> str:
    if isinstance(name := listener.getsockname(), str):
        return name
    return f"[{name[0]}]:{name[1]}" if ":" in name[0] else f"{name[0]}:{name[1]}"


@contextmanager
def _answering(
    backend: Backend, listeners: _Listeners, stop: Event, others: Sequence[Service] = ()
) -> Iterator[None]:
    """Answer requests in this process. New connections are queued until the model has loaded."""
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
        timeout_graceful_shutdown=_FINISH_HTTP_S,
    )
    http = uvicorn.Server(config)

    async def answer(listeners: _Listeners) -> None:
        async with AsyncExitStack() as stack:
            if listeners.spamd:
                spamd = Spamd(backend).serving(listeners.spamd, _FINISH_SPAMD_S)
                await stack.enter_async_context(spamd)
            await http.serve([listeners.http])

    with ExitStack() as stack:
        stack.enter_context(supervisor.in_background([*others, *backend.services], settings, stop))
        while not backend.is_ready and not stop.wait(0.02):
            pass
        if not stop.is_set():
            backend.score([""])  # loads the compiled code
            gc.freeze()  # so that later garbage collections skip numba's many objects
            sys.setswitchinterval(0.001)  # by default a request may wait 5 ms for another thread
            if not backend.is_fixed:
                stack.enter_context(supervisor.in_background(of_console, settings, stop))
            work = answer(listeners.duplicate())
            loop = partial(asyncio.run, work, loop_factory=config.get_loop_factory())
            stack.enter_context(supervisor.on_threads([loop], stop))
            stack.callback(setattr, http, "should_exit", True)
        yield


@contextmanager
def _further_workers(
    settings: Settings,
    monitor: Monitor,
    listeners: _Listeners,
    load_model: LoadModel | None,
    stop: Event,
) -> Iterator[None]:
    """Run the other processes that share the ports.

    Each worker has two pipes to this process. This process asks on one for the worker's metrics
    and health, and the worker asks on the other for those of all processes. A worker stops when
    the first pipe closes, so it does not outlive this process.
    """
    context, watchers, pipes = multiprocessing.get_context("spawn"), [], []
    reporters = [monitor.own_report]

    def report_of_all() -> Report:
        metrics, problems = zip(*(report() for report in reporters), strict=True)
        return Report(list(chain(*metrics)), list(chain(*problems)))

    def watch(process: BaseProcess, questions: Connection) -> None:
        _give_reports(questions, report_of_all)
        process.join()
        if process.exitcode:
            raise StreamNBError(
                f"a worker ended with status {process.exitcode}, so the server stops"
            )

    for number in range(2, settings.server.workers + 1):
        (we_ask, it_answers), (we_answer, it_asks) = context.Pipe(), context.Pipe()
        arguments = settings, listeners, load_model, it_answers, it_asks, gc.get_threshold()
        process = context.Process(target=_work, args=(f"server-{number}", *arguments))
        process.start()
        it_answers.close()
        it_asks.close()
        pipes.append(we_ask)
        watchers.append(partial(watch, process, we_answer))
    monitor.report = report_of_all
    with supervisor.on_threads(watchers, stop), ExitStack() as stack:
        for pipe in list(map(stack.enter_context, pipes)):
            while not (pipe.poll(0.1) or stop.is_set()):
                pass
            with suppress(EOFError, OSError):
                if not stop.is_set() and pipe.recv() == "ready":
                    reporters.append(partial(_ask_for_report, pipe, Lock()))
        yield


def _ask_for_report(pipe: Connection, lock: Lock) -> Report:
    with lock, suppress(EOFError, OSError):
        pipe.send(None)
        report: Report = pipe.recv()
        return report
    return Report([], ["a worker has stopped\n"])


def _give_reports(pipe: Connection, report: Callable[[], Report]) -> None:
    """Answer each request on the pipe with metrics and health problems, until the pipe closes."""
    with suppress(EOFError, OSError):
        while True:
            pipe.recv()
            pipe.send(report())


def _work(
    name: str,
    settings: Settings,
    listeners: _Listeners,
    load_model: LoadModel | None,
    answers: Connection,
    asks: Connection,
    gc_threshold: tuple[int, int, int],
) -> None:
    """Serve in a further worker process, until the first process ends or a signal comes."""
    stop, monitor = (
        supervisor.stop_on_signals(),
        Monitor(settings.monitor.by, is_first_process=False),
    )
    monitor.report = partial(_ask_for_report, asks, Lock())
    logs.configure(settings.log_format, logging.WARNING)
    gc.set_threshold(*gc_threshold)

    def answer_first_process() -> None:
        _give_reports(answers, monitor.own_report)
        stop.set()

    Thread(target=answer_first_process, daemon=True).start()
    try:
        backend = Backend(settings, monitor, load_model() if load_model else None, name)
        with _answering(backend, listeners, stop):
            listeners.close()
            with suppress(OSError):
                answers.send("ready")
            supervisor.wait_for(stop)
    except StreamNBError as error:
        logs.fail(str(error))
        sys.exit(1)
