"""A small OAuth issuer on loopback. Its tokens are signed JWTs, which the broker verifies."""

import base64
import json
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, unquote_plus

CLIENT_SECRET = "a secret: with/odd+signs"
AUDIENCE = "kafka"


class Issuer:
    """A token's subject is the client's id, and its audience is the scope asked for."""

    def __init__(self, folder):
        self.lifetime_s, self.issued = 600, 0
        self._key, self.keys_file = folder / "issuer.key", folder / "jwks.json"
        _openssl("genrsa", "-out", self._key, "2048")
        modulus = _openssl("rsa", "-in", self._key, "-noout", "-modulus").decode().split("=")[1]
        key = {"kty": "RSA", "kid": "1", "e": "AQAB", "n": _base64(bytes.fromhex(modulus))}
        self.keys_file.write_text(json.dumps({"keys": [key]}))
        self._server = HTTPServer(("127.0.0.1", 0), _Handler)
        self._server.issuer = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/token"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def token(self, subject, audience=AUDIENCE):
        self.issued += 1
        now = int(time.time())
        claims = {"sub": subject, "aud": audience, "iat": now, "exp": now + self.lifetime_s + 1}
        parts = [
            _base64(json.dumps(part).encode()) for part in ({"alg": "RS256", "kid": "1"}, claims)
        ]
        signature = _openssl("dgst", "-sha256", "-sign", self._key, input=".".join(parts).encode())
        return ".".join([*parts, _base64(signature)])

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        basic = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        client_id, secret = map(unquote_plus, basic.split(":"))
        if secret != CLIENT_SECRET or form["grant_type"] != ["client_credentials"]:
            self.send_error(401)
            return
        issuer = self.server.issuer
        token = issuer.token(client_id, *form["scope"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(
            json.dumps({"access_token": token, "expires_in": issuer.lifetime_s}).encode()
        )

    def log_message(self, *_):
        pass


def _openssl(*arguments, input=None):
    return subprocess.run(
        ["openssl", *arguments], input=input, check=True, capture_output=True
    ).stdout


def _base64(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
