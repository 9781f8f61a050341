"""spamd's protocol, through SpamAssassin's own client and by hand."""

import os
import re
import shutil
import socket
import subprocess
import zlib
from threading import Event
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from consumers.monitor import Monitor
from consumers.server.access import BytesInHand
from consumers.server.backend import Backend
from consumers.server.marking import Verdict, marked
from consumers.server.service import serving
from consumers.server.spamd import Spamd
from stream_nb.errors import SettingsError
from stream_nb.models import load_model
from tests.consumers.brokers.support import until
from tests.consumers.server.support import connect, rest_of

LOWER = {"thresholds": {"spam": 0.55}}
OURS = re.compile(rb"^X-Spam-(Flag|Level|Status|Checker-Version): .*\n", re.MULTILINE)


def mail(id, words, sender="shop@example.com"):
    head = f"From: {sender}\nTo: me@example.org\nMessage-ID: <{id}@example.com>\nSubject: {words}"
    return f"{head}\n\n{words}\n".encode()


SPAM = mail("s", "win a cheap prize now, claim your free pills")
HAM = mail("h", "minutes of the planning meeting on tuesday", "team@example.org")


def spamc(address, *flags, given=b""):
    if not shutil.which("spamc"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("spamc is not installed")
    host, _, port = address.rpartition(":")
    where = ["-d", host, "-p", port] if host else ["-U", address]
    done = subprocess.run(["spamc", *where, *flags], input=given, capture_output=True, timeout=60)
    return done.returncode, done.stdout


def ask(address, request):
    with connect(int(address.rpartition(":")[2])) as connection:
        connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
        return rest_of(connection)


def request(command, body, *headers, version="1.5"):
    lines = [f"{command} SPAMC/{version}", *headers, f"Content-length: {len(body)}", "", ""]
    return "\r\n".join(lines).encode() + body


def tell(address, kind, body):
    return ask(address, request("TELL", body, f"Message-class: {kind}", "Set: local"))


@pytest.fixture
def spamd(serve):
    address = serve(spamd="0", allow_tell=True).spamd
    for kind, body in ("spam", SPAM), ("ham", HAM):
        assert tell(address, kind, body) == b"SPAMD/1.1 0 EX_OK\r\nDidSet: local\r\n\r\n"
    return address


def test_spamc_pings_checks_and_reports(spamd):
    assert spamc(spamd, "-K") == (0, b"SPAMD/1.5 0\n")
    code, score = spamc(spamd, "-c", given=SPAM)
    assert code == 1 and score.endswith(b"/5.0\n") and float(score.split(b"/")[0]) >= 5
    code, score = spamc(spamd, "-c", given=HAM)
    assert code == 0 and float(score.split(b"/")[0]) < 0
    assert spamc(spamd, "-y", given=SPAM)[1] == b"STREAM_NB_SPAM"
    assert b"STREAM_NB_HAM" in spamc(spamd, "-R", given=HAM)[1]
    assert b"STREAM_NB_SPAM" in spamc(spamd, "-r", given=SPAM)[1]
    assert spamc(spamd, "-r", given=HAM) == (0, b"")


@pytest.mark.parametrize("flags", [[], ["--headers"]])
def test_spamc_gets_the_mail_back_whole_and_marked(spamd, flags):
    forged = b"X-Spam-Status: No,\n\tscore=-99\nx-spam-flag : NO\n"
    body = b"X-Spam-Flag: quoted in the body\n\xff\xfe no newline at the end"
    code, back = spamc(spamd, "-E", *flags, given=forged + SPAM + body)
    assert code == 1 and back.startswith(b"X-Spam-Flag: YES\nX-Spam-Level: *****")
    assert OURS.sub(b"", back, 4) == SPAM + body
    assert re.search(rb"tests=STREAM_NB_SPAM autolearn=disabled version=\d\.\d\.\d", back)
    crlf = HAM.replace(b"\n", b"\r\n")
    code, back = spamc(spamd, "-E", *flags, given=b"X-Spam-Flag: YES\r\n" + crlf)
    assert code == 0 and b"X-Spam-Status: No, " in back and b"X-Spam-Flag" not in back
    assert OURS.sub(b"", back) == crlf and back.count(b"\n") == back.count(b"\r\n")


@pytest.mark.parametrize("has_id", [True, False])
def test_moving_a_mail_to_junk_and_back_counts_it_once(spamd, pipeline, has_id):
    new = mail("n", "your parcel is waiting")
    new = new if has_id else re.sub(rb"Message-ID.*\n", b"", new)
    delivered = b"Delivered-To: me@example.org\n" + spamc(spamd, given=new)[1]
    for kind, copy, classes in [
        ("spam", new, {"ham": 1, "spam": 2}),
        ("spam", delivered, {"ham": 1, "spam": 2}),
        ("ham", delivered.replace(b"\n", b"\r\n"), {"ham": 2, "spam": 1}),
        ("forget", new, {"ham": 1, "spam": 1}),
    ]:
        assert spamc(spamd, "-L", kind, given=copy) == (0, b"Message successfully un/learned\n")
        assert pipeline.classes() == classes
    assert pipeline.reasons() == []


def test_exims_older_protocol_gets_one_header_and_may_give_no_length(spamd):
    answer = ask(spamd, request("REPORT", SPAM, "User: nobody", version="1.2"))
    assert re.match(rb"SPAMD/1.1 0 EX_OK\r\nSpam: True ; \d+\.\d / 5\.0\r\n\r\nContent an", answer)
    assert ask(spamd, b"REPORT SPAMC/1.2\r\n\r\n" + SPAM) == answer
    assert ask(spamd, b"SKIP SPAMC/1.5\r\n\r\n") == b""


def test_a_mail_may_be_compressed(spamd):
    compressed = request("PROCESS", zlib.compress(SPAM), "Compress: zlib")
    assert ask(spamd, compressed) == ask(spamd, request("PROCESS", SPAM))


def test_a_mail_is_spam_only_above_the_threshold_or_else_95_percent(pipeline, serve):
    http = serve(spamd="0", allow_tell=True)
    for kind, body in ("spam", mail("s", "prize")), ("ham", mail("h", "notes")):
        tell(http.spamd, kind, body)
    doubtful = mail("d", "prizes")
    assert 0.55 < http.post("/v1/predict", content=doubtful).json()["probabilities"]["spam"] < 0.95
    assert b"Spam: False" in ask(http.spamd, request("CHECK", doubtful))

    path = pipeline.folder / "model.snb"
    pipeline.command("snapshots", "export", path)
    lower = serve(learner=False, allow_tell=False, load_model=lambda: load_model(path, LOWER))
    assert b"Spam: True" in ask(lower.spamd, request("CHECK", doubtful))


def test_whatever_goes_wrong_the_mail_is_delivered(serve, monkeypatch):
    address = serve(spamd="0").spamd
    nested = b"".join(
        b'Content-Type: multipart/mixed; boundary="%d"\n\n--%d\n' % (n, n) for n in range(300)
    )

    def passes(body, symbol):
        code, back = spamc(address, "-E", given=body)
        return code == 0 and b"tests=" + symbol in back and OURS.sub(b"", back) == body

    assert passes(SPAM, b"STREAM_NB_UNTRAINED") and passes(nested, b"STREAM_NB_UNTRAINED")
    assert b"STREAM_NB_UNREADABLE" in ask(address, request("SYMBOLS", b"\x1f\x8b\x08\0gzip"))
    monkeypatch.setattr(Backend, "one_version", lambda *_: 1 / 0)
    assert passes(SPAM, b"STREAM_NB_ERROR")


def test_bad_requests_get_an_error_line(pipeline, serve):
    address = serve(spamd="0").spamd
    assert tell(address, "spam", SPAM).startswith(b"SPAMD/1.0 69 TELL needs")
    assert pipeline.records("feedback") == []
    for bad in [
        b"POST / HTTP/1.1\r\n\r\n",
        request("CHECK", SPAM)[:-1],
        request("CHECK", SPAM, "Compress: zlib"),
        b"CHECK SPAMC/1.5\r\nContent-length: -1\r\n\r\n",
        b"CHECK SPAMC/1.5\r\nContent-length: 99999999999\r\n\r\n",
        b"CHECK SPAMC/1.5\r\n" + b"A: b\r\n" * 101,
    ]:
        assert re.fullmatch(rb"SPAMD/1.0 76 [^\n]+\r\n", ask(address, bad)), bad


def test_mails_in_hand_share_the_limit_on_memory(serve, monkeypatch):
    address = serve(spamd="0").spamd
    monkeypatch.setattr("consumers.server.access._MAX_HELD_BYTES", len(SPAM) + 10)
    with connect(int(address.rpartition(":")[2])) as first:
        first.sendall(request("CHECK", SPAM)[:-5])
        until(lambda: BytesInHand._of_all)
        assert ask(address, request("CHECK", SPAM)).startswith(b"SPAMD/1.0 75 too many")
    until(lambda: b"EX_OK" in ask(address, request("CHECK", SPAM)))


def test_a_silent_client_is_dropped_and_holds_nobody_up(serve):
    address = serve(spamd="0", client_timeout=1).spamd
    with connect(int(address.rpartition(":")[2])) as silent:
        silent.sendall(request("CHECK", SPAM)[:-5])
        assert ask(address, b"PING SPAMC/1.5\r\n\r\n") == b"SPAMD/1.5 0 PONG\r\n"
        assert rest_of(silent) == b""


def test_a_unix_socket_replaces_a_dead_one_but_not_a_live_one(pipeline, serve, monkeypatch):
    monkeypatch.chdir(pipeline.folder)  # a socket's path must be short
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind("spamd.sock")
    serve(spamd="spamd.sock", learner=False)
    with pytest.raises(SettingsError, match="in use"):
        serve(learner=False)
    assert b"X-Spam-Status" in spamc("spamd.sock", given=HAM)[1]


def test_other_machines_need_listing(pipeline):
    pipeline.configure(server={"port": 0, "spamd": "0.0.0.0:0"})
    refusal = pytest.raises(SettingsError, match="spamd_networks")
    with refusal, serving(pipeline.settings, Monitor(), Event()):
        pass

    pipeline.configure(server={"spamd_networks": ["192.0.2.0/28"]})
    spamd = Spamd(Backend(pipeline.settings, Monitor()))

    def connection_from(host):
        facts = {"peername": (host, 1), "socket": Mock(family=socket.AF_INET)}
        return Mock(get_extra_info=facts.get)

    spamd.check_peer(connection_from("192.0.2.15"))
    with pytest.raises(Exception, match="is not in"):
        spamd.check_peer(connection_from("192.0.2.16"))


LINES = [
    b"From me\n",
    b"A: b\n",
    b"A: b\r\n",
    b" folded\n",
    b"\n",
    b"\r\n",
    b"\xff\0",
    b"x-spa: y\n",
]


@given(st.lists(st.sampled_from(LINES), max_size=8).map(b"".join))
def test_marking_changes_no_byte_of_any_mail(body):
    back = b"".join(marked(body, Verdict("SYMBOL", "", 7.5)))
    assert OURS.sub(b"", back) == body and len(OURS.findall(back)) == 4
    assert back.startswith(b"From me\n") == body.startswith(b"From me\n")
