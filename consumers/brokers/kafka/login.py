"""Loading TLS files and fetching OAuth tokens, for either Kafka client library."""

import base64
import json
import pkgutil
import ssl
import threading
import time
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode
from urllib.request import Request, urlopen

from consumers.brokers.base import BrokerError, Interrupted
from consumers.brokers.settings import KafkaSettings, OAuthSettings, PasswordSettings, TlsSettings
from stream_nb.errors import SettingsError

_ASSUMED_LIFETIME_S = 300  # for a token whose issuer gives no lifetime


class Login:
    """Holds the TLS context and the OAuth token. Both are loaded up front, to report mistakes."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._token, self._renew_at = ("", 0.0), 0.0
        self.tls = _tls_context(settings.tls) if settings.tls.enabled else None
        if isinstance(settings.sasl, OAuthSettings):
            self.token()

    def token(self) -> tuple[str, float]:
        """Return a bearer token and its expiry in epoch seconds, renewing it at half its life."""
        sasl = self._settings.sasl
        assert isinstance(sasl, OAuthSettings)
        with self._lock:
            if time.time() >= self._renew_at:
                name = sasl.token_callback
                self._token = _call_back(name) if name else self._request_token(sasl)
                self._renew_at = (time.time() + self._token[1]) / 2
            return self._token

    def refusal(self, detail: str) -> BrokerError:
        """Return the error for a login that the broker has turned down."""
        sasl = self._settings.sasl
        if "authentication failed" in detail.lower() and isinstance(sasl, PasswordSettings):
            detail = "wrong user name or password"
        elif "invalid_token" in detail:
            detail = "the broker refused the token; check its issuer, audience and scope"
        return BrokerError(f"cannot log in to Kafka: {detail}")

    def _request_token(self, sasl: OAuthSettings) -> tuple[str, float]:
        """Get a token by OAuth's client credentials grant (RFC 6749, section 4.4)."""
        assert sasl.token_url and sasl.client_id and sasl.client_secret
        form = {"grant_type": "client_credentials"} | ({"scope": sasl.scope} if sasl.scope else {})
        secret = f"{quote_plus(sasl.client_id)}:{quote_plus(sasl.client_secret.get_secret_value())}"
        request = Request(sasl.token_url, urlencode(form).encode())
        request.add_unredirected_header(
            "Authorization", f"Basic {base64.b64encode(secret.encode()).decode()}"
        )
        context = _tls_context(TlsSettings(enabled=True, ca_file=self._settings.tls.ca_file))
        context.load_default_certs()  # the issuer may use a public CA even if the brokers do not
        failed = f"cannot get a token from {sasl.token_url}"
        timeout_s = self._settings.connect_timeout_s
        try:
            with urlopen(request, timeout=timeout_s, context=context) as response:
                answer = json.load(response)
            lifetime_s = float(answer.get("expires_in", _ASSUMED_LIFETIME_S))
            return answer["access_token"], time.time() + lifetime_s
        except HTTPError as error:
            if error.code >= 500 or error.code in (408, 429):
                raise Interrupted(f"{failed}: {error}") from None
            raise BrokerError(
                f"{failed}: {error}; check client_id, client_secret and scope"
            ) from None
        except (OSError, HTTPException) as error:
            raise Interrupted(f"{failed}: {getattr(error, 'reason', error)}") from None
        except ValueError, KeyError, AttributeError, TypeError:
            raise BrokerError(f"{failed}: its answer holds no access_token") from None


def _call_back(name: str) -> tuple[str, float]:
    try:
        callback = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingsError(f"kafka.sasl.token_callback: cannot import {name}: {error}") from None
    try:
        answer = callback()
    except Exception as error:  # the callback's source of tokens may only be down for a while
        raise Interrupted(f"the token callback {name} failed: {error!r}") from None
    match answer:
        case (str(token), int(expiry) | float(expiry)):
            return token, expiry / 1000 if expiry > 1e11 else expiry  # AWS gives milliseconds
    raise SettingsError(f"kafka.sasl.token_callback: {name} must return a token and its expiry")


def _tls_context(tls: TlsSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
    except OSError as error:
        raise SettingsError(f"cannot load the CA file {tls.ca_file}: {error.strerror}") from None
    # Python's strict check refuses many private CAs that Java and librdkafka accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if tls.certificate_file:
        # Given no password at all, OpenSSL would ask for one on the terminal.
        password = tls.key_password.get_secret_value() if tls.key_password else ""
        try:
            context.load_cert_chain(tls.certificate_file, tls.key_file, password)
        except OSError:
            raise SettingsError(
                f"cannot load {tls.certificate_file} with its key {tls.key_file}:"
                " check that both are readable PEM files, and key_password"
            ) from None
    return context
