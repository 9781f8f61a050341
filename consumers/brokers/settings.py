"""How to reach Kafka, in terms that do not depend on the client."""

from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_serializer, model_validator

ClientName = Literal["kafka-python", "confluent"]
Options = dict[str, bool | int | float | str]


class SettingsTable(BaseModel):
    """A table of the settings file. Errors never show its values, which may be secrets."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


class TlsSettings(SettingsTable):
    """How to use TLS. The broker's certificate and host name are always verified."""

    enabled: bool = False
    ca_file: Path | None = None  # if not given, the system's CA certificates are used
    certificate_file: Path | None = None
    key_file: Path | None = None
    key_password: SecretStr | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.enabled and (self.ca_file or self.certificate_file):
            raise ValueError("TLS files are given but TLS is off: set enabled = true")
        if (self.certificate_file is None) != (self.key_file is None):
            raise ValueError("certificate_file and key_file go together")
        if self.key_password is not None and self.key_file is None:
            raise ValueError("key_password needs key_file")
        return self


class PasswordSettings(SettingsTable):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
    username: str = Field(min_length=1)
    password: SecretStr = Field(min_length=1)


class OAuthSettings(SettingsTable):
    """An OAuth login, with tokens from an issuer's `token_url` or from the user's own function."""

    mechanism: Literal["OAUTHBEARER"]
    token_url: str | None = None
    client_id: str | None = None
    client_secret: SecretStr | None = None
    scope: str | None = None
    token_callback: str | None = None  # "module:function", which returns a token and its expiry
    extensions: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        grant = (self.token_url, self.client_id, self.client_secret)
        if any(grant) if self.token_callback else not all(grant):
            raise ValueError("give token_url, client_id and client_secret, or else token_callback")
        url = urlsplit(self.token_url or "https://")
        is_local = url.scheme == "http" and url.hostname in ("localhost", "127.0.0.1", "::1")
        if url.scheme != "https" and not is_local:
            raise ValueError("token_url must be https, since the secret is sent to it")
        return self


class KerberosSettings(SettingsTable):
    """A Kerberos login, from the usual ticket cache or the keytab in KRB5_CLIENT_KTNAME."""

    mechanism: Literal["GSSAPI"]
    service_name: str = "kafka"


class KafkaSettings(SettingsTable):
    """The `[kafka]` table of the settings."""

    tls: TlsSettings = TlsSettings()
    sasl: PasswordSettings | OAuthSettings | KerberosSettings | None = Field(
        default=None, discriminator="mechanism"
    )
    # Replicas for each topic that stream-nb creates. The default is 3, or fewer on a small cluster.
    replication_factor: int | None = Field(default=None, ge=1)

    # How long to wait for any one answer from the broker.
    connect_timeout_s: float = Field(default=8, ge=0.5, le=300)
    # A scorer that is silent for this long loses its partitions. Kafka's default minimum is 6 s.
    session_timeout_s: float = Field(default=10, ge=0.5, le=300)
    # A killed scorer's open transaction blocks readers of the labels topic for up to this long.
    transaction_timeout_s: float = Field(default=10, ge=0.5, le=900)
    # The learner's transaction time-out is longer, as one transaction may hold a whole snapshot.
    writer_transaction_timeout_s: float = Field(default=120, ge=0.5, le=900)

    # Further options, under each client's own names. They may hold secrets.
    kafka_python: Options = Field(default_factory=dict, repr=False)
    confluent: Options = Field(default_factory=dict, repr=False)

    @field_serializer("kafka_python", "confluent", when_used="json")
    def _hide_values(self, options: Options) -> dict[str, str]:
        return dict.fromkeys(options, "**********")

    @property
    def security_protocol(self) -> str:
        transport = "SSL" if self.tls.enabled else "PLAINTEXT"
        return f"SASL_{transport}" if self.sasl else transport
