"""SpamAssassin's protocol, as in its spamd/PROTOCOL, for use by spamc and mail servers.

A connection carries one request. A mail that cannot be judged is reported as good mail, and
a request that cannot be read gets an error line, on which spamc passes the mail on unchanged.
"""

import asyncio
import errno
import logging
import re
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from ipaddress import ip_address
from pathlib import Path

from consumers.monitor import listen
from consumers.server.access import BytesInHand
from consumers.server.backend import Backend
from consumers.server.bodies import inflate
from consumers.server.errors import Refused
from consumers.server.marking import REQUIRED, Verdict, marked, report, verdict_of
from consumers.server.settings import ServerSettings, is_loopback
from stream_nb.content import parts_of
from stream_nb.errors import BadRecord, SettingsError
from stream_nb.inputs.limits import MAX_RECORD_BYTES, too_large
from stream_nb.inputs.records.feedback import Feedback
from stream_nb.inputs.records.messages import ParsedMessage, read_message
from stream_nb.inputs.records.writing import feedback_record
from stream_nb.inputs.settings import InputSettings
from stream_nb.labels import fold_label

log = logging.getLogger(__name__)

_ADDRESS = re.compile(r"(?:\[?([^/]+?)\]?:)?([0-9]+)")
_REQUEST = re.compile(
    rb"(PING|SKIP|CHECK|SYMBOLS|REPORT|REPORT_IFSPAM|PROCESS|HEADERS|TELL) SPAMC/(\d\.\d+)\r?\n"
)
_MAX_HEADERS = 100
_AS_MAIL = InputSettings(format="mail")
_OK = b"SPAMD/1.1 0 EX_OK\r\n"
_EX_DATAERR, _EX_UNAVAILABLE, _EX_TEMPFAIL, _EX_PROTOCOL, _EX_NOPERM = 65, 69, 75, 76, 77


class _Failure(Exception):
    """An error reply. The arguments are a code from sysexits.h and a message."""


@contextmanager
def listening(address: str, settings: ServerSettings) -> Iterator[socket.socket]:
    """Listen on `PORT` of loopback, on `HOST:PORT`, or on a Unix socket's path."""
    if tcp := _ADDRESS.fullmatch(address):
        host = tcp[1] or "127.0.0.1"
        if not is_loopback(host) and not settings.spamd_networks:
            raise SettingsError(
                f"spamd's protocol has no passwords, so listening on {host} needs "
                "server.spamd_networks to say who may connect"
            )
        with listen(host, int(tcp[2])) as listener:
            yield listener
        return
    if not hasattr(socket, "AF_UNIX"):
        raise SettingsError(f"this system has no Unix sockets: give --spamd a port, not {address}")
    path = Path(address)
    with socket.socket(socket.AF_UNIX) as probe, socket.socket(socket.AF_UNIX) as listener:
        if path.is_socket() and probe.connect_ex(address) == errno.ECONNREFUSED:
            path.unlink()  # left by a server that was killed
        try:
            listener.bind(address)
        except OSError as error:
            raise SettingsError(f"cannot listen on {path}: {error.strerror or error}") from None
        try:
            path.chmod(0o666)  # any local user may connect, unless the folder keeps them out
            listener.listen(socket.SOMAXCONN)
            yield listener
        finally:
            path.unlink(missing_ok=True)


class Spamd:
    """Answers spamd's commands with the server's model."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._settings = backend, backend.settings.server
        self._in_hand: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def serving(self, listener: socket.socket, finish_s: float) -> AsyncIterator[None]:
        """Accept connections during the block, then give open ones `finish_s` to finish."""

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._in_hand.add(task := asyncio.create_task(self._converse(reader, writer)))
            task.add_done_callback(self._in_hand.discard)

        server = await asyncio.start_server(accept, sock=listener, backlog=socket.SOMAXCONN)
        try:
            yield
        finally:
            server.close()
            if self._in_hand:
                await asyncio.wait(self._in_hand, timeout=finish_s)

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with BytesInHand() as held:
                writer.write(await self._answer_or_error(reader, writer, held))
                writer.close()
                async with asyncio.timeout(self._settings.client_timeout):
                    await writer.wait_closed()
        except OSError, EOFError:  # the client has left, or is too slow
            pass
        finally:
            writer.transport.abort()

    async def _answer_or_error(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, held: BytesInHand
    ) -> bytes:
        try:
            self.check_peer(writer)
            async with asyncio.timeout(self._settings.client_timeout):
                request = await _read_request(reader, held)
            return await self._answer(*request)
        except _Failure as failure:
            code, message = failure.args
        except BadRecord as error:
            code, message = _EX_DATAERR, error.detail
        except Refused as error:
            code, message = _EX_TEMPFAIL, error.detail
        log.warning("refused a spamd request: %s", message)
        return f"SPAMD/1.0 {code} {' '.join(message.split())}\r\n".encode(errors="replace")

    def check_peer(self, writer: asyncio.StreamWriter) -> None:
        if writer.get_extra_info("socket").family not in (socket.AF_INET, socket.AF_INET6):
            return
        if not (peer := writer.get_extra_info("peername")):
            raise EOFError
        address = ip_address(peer[0])
        if not (address.is_loopback or any(address in n for n in self._settings.spamd_networks)):
            raise _Failure(_EX_NOPERM, f"{address} is not in server.spamd_networks")

    async def _answer(
        self, command: str, version: float, headers: dict[str, str], mail: bytes
    ) -> bytes:
        if command in ("PING", "SKIP"):
            return b"SPAMD/1.5 0 PONG\r\n" if command == "PING" else b""
        if command == "TELL":
            return _OK + await self._tell(headers, mail) + b"\r\n"
        user = headers.get("user", "")
        return await self._backend.compute(len(mail), self._filter, command, version, user, mail)

    def _filter(self, command: str, version: float, user: str, mail: bytes) -> bytes:
        verdict, body = self._judge(user, mail), b""
        returns_mail = command in ("PROCESS", "HEADERS")
        if returns_mail:
            head, rest = marked(mail, verdict)
            body = head + rest if command == "PROCESS" else head
        elif command == "SYMBOLS":
            body = verdict.symbol.encode() + b"\r\n" * (version < 1.3)
        elif command == "REPORT" or (command == "REPORT_IFSPAM" and verdict.is_spam):
            body = report(verdict)
        length = f"Content-length: {len(body)}\r\n"
        spam = f"Spam: {verdict.is_spam} ; {verdict.score:.1f} / {REQUIRED}\r\n"
        if version < 1.3 or command == "CHECK":  # old clients, such as Exim, read one header
            return _OK + (length if returns_mail else spam).encode() + b"\r\n" + body
        return _OK + (length + spam).encode() + b"\r\n" + body

    def _judge(self, user: str, mail: bytes) -> Verdict:
        backend = self._backend
        try:
            content = self._read(mail).content
            headers, settings = parts_of(content)[1], backend.model.settings
            spam = fold_label(self._settings.spam_label)
            spam = fold_label(settings.renamed.get(spam) or spam)
            unconfirmed = backend.mailboxes.unconfirmed(user, headers, spam)
            with backend.one_version() as (model, _):
                results = model.score_without([content], unconfirmed)
            backend.gauges.answered("spamd", 1)
            backend.gauges.labelled(results)
            return verdict_of(results, settings, spam, backend.mailboxes.labels(user, headers))
        except BadRecord as error:
            return Verdict("STREAM_NB_UNREADABLE", f"the mail could not be read: {error.reason}")
        except Exception as error:
            log.error("a mail is passed as good, since scoring it failed: %r", error)
            return Verdict("STREAM_NB_ERROR", "scoring the mail failed")

    async def _tell(self, headers: dict[str, str], mail: bytes) -> bytes:
        """Send feedback under the mail's id, so that a later report on that mail replaces it."""
        settings = self._settings
        if not settings.allow_tell:
            raise _Failure(_EX_UNAVAILABLE, "TELL needs the server's --allow-tell")
        sets, removes = ("local" in headers.get(name, "") for name in ("set", "remove"))
        if not (sets or removes):  # ignore "remote", which asks to update shared lists of spam
            return b""
        labels = {"spam": settings.spam_label, "ham": settings.ham_label}
        label = labels.get(headers.get("message-class", "")) if sets else None
        if sets and (removes or label is None):
            raise _Failure(_EX_PROTOCOL, "Set needs a Message-class of spam or ham, and no Remove")
        user = headers.get("user")
        record = await self._backend.compute(len(mail), self._feedback, mail, label, user)
        [outcome] = await self._backend.send_feedback([record])
        if outcome.status == "refused":
            raise _Failure(_EX_DATAERR, f"{outcome.reason}: {outcome.detail}")
        return b"DidSet: local\r\n" if sets else b"DidRemove: local\r\n"

    def _feedback(self, mail: bytes, label: str | None, user: str | None) -> bytes:
        id, content = self._read(mail)
        return feedback_record(Feedback(id, label, content, None, None, user, own_mail=bool(user)))

    def _read(self, mail: bytes) -> ParsedMessage:
        return read_message(mail, _AS_MAIL.for_model(self._backend.model.settings))


async def _read_request(
    reader: asyncio.StreamReader, held: BytesInHand
) -> tuple[str, float, dict[str, str], bytes]:
    """Return the command, the protocol's version, the headers in lower case, and the mail."""
    try:
        if not (line := await reader.readline()):
            raise EOFError
        if not (request := _REQUEST.fullmatch(line)):
            raise ValueError("unknown command")
        command, version = request[1].decode(), float(request[2])
        headers: dict[str, str] = {}
        if command == "SKIP" or (command == "PING" and version < 1.5):
            return command, version, {}, b""
        for _ in range(_MAX_HEADERS):
            name, _, value = (
                (await reader.readline()).decode(errors="replace").lower().partition(":")
            )
            if not name.strip():
                mail = b"" if command == "PING" else await _read_mail(reader, headers, held)
                return command, version, headers, mail
            headers[name.strip()] = value.strip()
        raise ValueError("too many headers")
    except ValueError as error:
        raise _Failure(_EX_PROTOCOL, f"Bad request: {str(error)[:200]}") from None


async def _read_mail(
    reader: asyncio.StreamReader, headers: dict[str, str], held: BytesInHand
) -> bytes:
    """Read the mail. With no Content-length, it ends when the client stops sending."""
    length = int(headers["content-length"]) if "content-length" in headers else None
    if length is not None and length > MAX_RECORD_BYTES:
        raise too_large()
    wanted, chunks = MAX_RECORD_BYTES + 1 if length is None else length, []
    while held.size < wanted and (data := await reader.read(wanted - held.size)):
        held.add(len(data))
        chunks.append(data)
    if length not in (None, held.size):
        raise ValueError(f"Content-length is {length}, but {held.size} bytes came")
    mail = b"".join(chunks)
    if headers.get("compress") == "zlib":
        mail = await asyncio.to_thread(inflate, mail)
        held.add(len(mail))
    if len(mail) > MAX_RECORD_BYTES:
        raise too_large()
    return mail
