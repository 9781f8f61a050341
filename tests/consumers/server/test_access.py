"""Who may ask, and what a careless client can cost."""

import asyncio
import re
import time
from contextlib import suppress
from unittest.mock import Mock

import httpx
import pytest
from fastapi import Request, Response

from consumers.server import access
from consumers.server.settings import ServerSettings
from stream_nb.inputs.limits import MAX_RECORD_BYTES
from tests.consumers.server.support import EXAMPLES, connect, rest_of

TOKEN = "a-token-for-the-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
HEAD = b"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\n"


def test_a_request_from_a_foreign_page_or_host_is_refused(pipeline, serve):
    http = serve(allowed_hosts=["labels.example.org"])
    here = http.base_url.netloc.decode()
    for headers, reason in [
        ({"Host": "rebound.example"}, "foreign_host"),
        ({"Host": "127.0.0.1.example", "Origin": "http://127.0.0.1.example"}, "foreign_host"),
        ({"Origin": "https://page.example"}, "foreign_origin"),
        ({"Origin": "http://127.0.0.1:1"}, "foreign_origin"),
        ({"Origin": "null"}, "foreign_origin"),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"}, "foreign_origin"),
    ]:
        for answer in [
            http.post("/v1/feedback", json=EXAMPLES, headers=headers),
            http.post("/v1/predict", content="tea", headers=headers),
            http.get("/v1/status", headers=headers),
        ]:
            assert (answer.status_code, answer.json()["reason"]) == (403, reason), headers
    assert pipeline.records("feedback") == []

    for headers in [
        {"Origin": f"http://{here}"},
        {"Host": "LOCALHOST:8080"},
        {"Host": "[::1]:8080"},
        {"Host": "labels.example.org", "Origin": "https://labels.example.org"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
    ]:
        assert http.get("/v1/status", headers=headers).status_code == 200, headers


@pytest.mark.parametrize("path", ["/healthz", "/metrics", "/livez"])
def test_a_probe_may_ask_by_address_when_hosts_are_listed(serve, path):
    http = serve(allowed_hosts=["labels.example.org"])
    for host in "192.0.2.7:8080", "[2001:db8::7]:8080":
        assert http.get(path, headers={"Host": host}).status_code == 200
        assert http.get("/v1/status", headers={"Host": host}).status_code == 403
    assert http.get(path, headers={"Host": "rebound.example"}).status_code == 403


def test_a_redirect_keeps_the_scheme_that_a_proxy_names(serve):
    http = serve(allowed_hosts=["labels.example.org"])
    headers = {"Host": "labels.example.org", "X-Forwarded-Proto": "https"}
    answer = http.get("/v1/status/", headers=headers)
    assert answer.headers["location"] == "https://labels.example.org/v1/status"


@pytest.mark.parametrize("command", [["serve"], ["run", "--serve"]])
def test_an_open_address_without_a_token_does_not_start(pipeline, command):
    arguments = *command, "--host", "0.0.0.0", "--port", "0"
    assert "needs server.token" in pipeline.command(*arguments, code=1).stderr
    assert "server.token" in pipeline.command(*arguments, "--set=server.token= ", code=1).stderr


def test_a_token_guards_all_but_health_and_reaches_no_log(pipeline):
    server = pipeline.spawn("serve", "--port", "0", server={"token": TOKEN}).started()
    url = re.search(r"http://\S+", server.log)[0]
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
        for path in "/v1/status", "/openapi.json", f"/v1/status?token={TOKEN}":
            for wrong in "", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}":
                assert http.get(path, headers={"Authorization": wrong}).status_code == 401
            answer = http.get(path, headers=BEARER)
            assert answer.status_code == 200 and TOKEN not in answer.text
        assert http.post("/v1/predict", content="tea").json()["reason"] == "unauthorized"
        assert http.post("/v1/predict", content="tea", headers=BEARER).status_code == 200
        for path in "/livez", "/healthz", "/metrics":
            answer = http.get(path)
            assert answer.status_code == 200 and TOKEN not in answer.text
        assert http.get("/", headers={"Accept": "text/html"}).headers["location"] == "./login"
        with connect(http.base_url.port) as broken:
            broken.sendall(f"Authorization: Bearer {TOKEN}\r\n\r\n".encode())
            assert rest_of(broken).startswith(b"HTTP/1.1 400")
    assert server.stop() == 0 and TOKEN not in server.log


def test_a_token_typed_once_becomes_a_cookie_that_does_not_hold_it(pipeline, serve):
    http, response = serve(token=TOKEN), Response()
    app = Mock(state=Mock(settings=pipeline.settings.server))
    request = Request({"type": "http", "app": app, "headers": []})
    assert not access.sign_in(request, response, "wröng") and "set-cookie" not in response.headers
    assert access.sign_in(request, response, TOKEN)
    cookie = response.headers["set-cookie"]
    assert "HttpOnly" in cookie and TOKEN not in cookie
    pair = cookie.partition(";")[0]
    assert http.get("/v1/status", headers={"Cookie": pair}).status_code == 200
    assert http.get("/v1/status", headers={"Cookie": pair + "0"}).status_code == 401


def test_a_body_past_the_limit_is_refused_before_it_is_sent(serve):
    with connect(serve().base_url.port) as client:
        client.sendall(HEAD + b"Content-Length: %d\r\n\r\n" % (MAX_RECORD_BYTES + 1))
        assert client.recv(1000).startswith(b"HTTP/1.1 413")


def test_bodies_are_read_only_up_to_the_limits_for_one_and_for_all(monkeypatch):
    monkeypatch.setattr(access, "MAX_RECORD_BYTES", 1000)
    monkeypatch.setattr(access, "_MAX_HELD_BYTES", 4000)
    guard = access.Guard(Response("fine"), ServerSettings())

    async def endless_body():
        taken, sent = [], []

        async def receive():
            await asyncio.sleep(0)
            taken.append(100)
            return {"type": "http.request", "body": b"x" * 100, "more_body": True}

        async def send(message):
            sent.append(message)

        await guard({"type": "http", "method": "POST", "path": "/", "headers": []}, receive, send)
        return sent[0]["status"], sum(taken)

    async def at_once(clients):
        return await asyncio.gather(*(endless_body() for _ in range(clients)))

    assert (503, 500) in asyncio.run(at_once(10))
    assert asyncio.run(at_once(1)) == [(413, 1100)]


@pytest.mark.parametrize("before", [b"", b"Transfer-Encoding: chunked\r\n\r\n0\r\n"])
def test_endless_headers_or_trailers_end_the_connection(serve, before):
    with connect(serve(client_timeout=600).base_url.port) as client:
        with suppress(ConnectionError):
            client.sendall(HEAD + before + b"A: " + b"b" * 10 * access.MAX_HEADER_BYTES)
        assert rest_of(client) == b""


def test_slow_clients_hold_nobody_up_and_are_dropped(serve):
    http = serve(client_timeout=1)
    beginnings = [b"", HEAD, HEAD + b"Content-Length: 9\r\n\r\ntea"] * 30
    slow = [connect(http.base_url.port) for _ in beginnings]
    for client, beginning in zip(slow, beginnings, strict=True):
        client.sendall(beginning)
    assert http.post("/v1/predict", content="tea").status_code == 200
    for client in slow:
        with client:
            assert rest_of(client) == b""

    with connect(http.base_url.port) as trickling, pytest.raises(ConnectionError):
        trickling.sendall(HEAD + b"A: ")
        for _ in range(600):
            trickling.sendall(b"b")
            time.sleep(0.1)
