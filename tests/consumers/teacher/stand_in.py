"""A stand-in for a language model's server, on loopback."""

import json
import time
from contextlib import contextmanager, suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import NamedTuple

MODEL = "stand-in"
TOKENS = 10  # for each call


class Call(NamedTuple):
    text: str
    body: dict
    headers: Message
    time: float


class Status(NamedTuple):
    code: int
    headers: dict | None = None
    message: str = "no"


DRIP = object()  # an answer that comes a byte at a time, and never ends


def completion(content, finish_reason="stop", **more):
    choice = {"message": {"content": content, **more}, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": {"total_tokens": TOKENS}}


class StandIn(ThreadingHTTPServer):
    """`answer` turns a text into a label, a whole completion or a `Status`. It may take its time.

    Trial calls, which offer classes of their own, get `trial`.
    """

    request_queue_size = 128

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.trial, self.calls, self.trials = answer, "praise", [], []

    @property
    def settings(self):
        return {"url": f"http://127.0.0.1:{self.server_port}/v1", "model": MODEL}

    @property
    def texts(self):
        return [call.text for call in self.calls]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        call = Call(body["messages"][-1]["content"], body, self.headers, time.time())
        is_trial = "praise" in str(body["response_format"])
        (server.trials if is_trial else server.calls).append(call)
        if body["model"] != MODEL:
            answer = Status(404, message="no such model")
        else:
            answer = server.trial if is_trial else server.answer(call.text)
        if answer is DRIP:
            return self._drip()
        if isinstance(answer, str):
            answer = completion(json.dumps({"label": answer}))
        code, headers = answer[:2] if isinstance(answer, Status) else (200, None)
        data = json.dumps({"error": {"message": answer.message}} if code != 200 else answer)
        with suppress(OSError):  # the caller may have given up
            self.send_response(code)
            for header in {"Content-Type": "application/json", **(headers or {})}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(data.encode())

    def _drip(self):
        with suppress(OSError):
            self.send_response(200)
            self.end_headers()
            while True:
                self.wfile.write(b" ")
                time.sleep(0.05)

    def log_message(self, *_):
        pass


@contextmanager
def standing_in(answer):
    with StandIn(answer) as server:
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
