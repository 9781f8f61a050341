"""Blocking requests to single brokers, over kafka-python's network layer. No thread is started."""

import errno
import socket
import ssl
import time
from typing import Any

from kafka import errors as codes
from kafka.net.connection import KafkaConnection
from kafka.net.inet import create_connection
from kafka.net.selector import NetworkSelector
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport

from consumers.brokers.base import BrokerError
from consumers.brokers.kafka.errors import Retry, explain
from consumers.brokers.kafka.python.config import connection_config
from consumers.brokers.settings import KafkaSettings

Node = tuple[str, int]

_SOCKET_OPTIONS = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
_REFUSED = "nothing is listening there"
_HINT = "if the broker is up, check that the TLS and SASL settings match its listener"


class _Plain(KafkaTCPTransport):  # type: ignore[misc]
    def _sock_recv(self) -> tuple[bytes, Exception | None]:
        """Keep a broker's last words, such as "wrong password", when it hangs up right after."""
        data, error = super()._sock_recv()
        return data, None if data else error


class _Tls(_Plain, KafkaSSLTransport):  # type: ignore[misc]
    pass


class Connections:
    def __init__(self, settings: KafkaSettings) -> None:
        self._config = connection_config(settings)
        self._loop: Any = None
        self._open: dict[Node, Any] = {}

    def send(self, node: Node, request: Any, timeout_s: float) -> Any:
        self._loop = self._loop or NetworkSelector()
        answer = self._loop.call_soon_with_future(self._exchange, node, request, timeout_s)
        self._loop.poll(timeout_ms=timeout_s * 1000, future=answer)
        if answer.succeeded():
            return answer.value
        error = answer.exception or TimeoutError()
        self.close()
        if not isinstance(error, Exception):
            raise error  # Ctrl-C, caught by the event loop
        raise _explain(node, error)

    def close(self) -> None:
        for connection in self._open.values():
            connection.close(codes.Cancelled())
        self._open.clear()
        if self._loop is not None:
            self._loop.close()
            self._loop = None

    async def _exchange(self, node: Node, request: Any, timeout_s: float) -> Any:
        if node not in self._open:
            await self._connect(node, time.monotonic() + timeout_s)
        connection = self._open[node]
        while connection.paused:  # by a quota
            await self._loop.sleep(0.01)
        return await connection.send_request(request, request_timeout_ms=timeout_s * 1000)

    async def _connect(self, node: Node, deadline: float) -> None:
        loop, config, host = self._loop, self._config, node[0]
        try:
            sock = await create_connection(
                loop, *node, _SOCKET_OPTIONS, proxy_url=config.get("proxy_url"), timeout_at=deadline
            )
        except codes.KafkaConnectionError as error:
            reason = str(error.args[0]).replace(f"{errno.ECONNREFUSED} ECONNREFUSED", _REFUSED)
            raise Retry(f"cannot reach Kafka at {host}:{node[1]}: {reason}") from None
        if config["ssl_context"]:
            transport = _Tls(loop, sock, host=host, ssl_context=config["ssl_context"])
        else:
            transport = _Plain(loop, sock, host=host)
        try:
            await transport.handshake()
        except BaseException:
            transport.abort()
            raise
        connection = self._open[node] = KafkaConnection(loop, node_id=host, **config)
        connection.connection_made(transport)
        await connection.initialize(timeout_at=deadline)
        await connection  # raises what made the log-in fail


def _explain(node: Node, error: Exception) -> BrokerError:
    where = f"Kafka at {node[0]}:{node[1]}"
    cause = error.args[0] if error.args and isinstance(error.args[0], Exception) else error
    if isinstance(cause, ssl.SSLCertVerificationError):
        return BrokerError(f"TLS with {where} failed: {cause.verify_message}")
    if isinstance(cause, ssl.SSLError) and cause.errno == ssl.SSL_ERROR_SSL:
        return BrokerError(f"TLS with {where} failed: {cause.reason}")
    if isinstance(cause, codes.BrokerResponseError):
        return explain(cause.errno, f"log in to {where}")
    if isinstance(cause, codes.IncompatibleBrokerVersion):
        return explain(codes.UnsupportedVersionError.errno, f"use {where}")
    if isinstance(cause, TimeoutError | codes.KafkaTimeoutError):
        return Retry(f"cannot reach {where}: no answer in time")
    if isinstance(cause, BrokerError):
        return cause
    return Retry(f"cannot reach {where}: the connection was closed; {_HINT}")
