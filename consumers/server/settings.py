"""The `[server]` table of the settings."""

from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated

from pydantic import AfterValidator, Field, IPvAnyNetwork, PositiveInt, SecretStr

from consumers.brokers.settings import SettingsTable
from consumers.times import Seconds


def _trimmed(token: SecretStr) -> SecretStr:
    """Strip the token, since one that is read from a file often ends in a newline."""
    if not (trimmed := token.get_secret_value().strip()):
        raise ValueError("it is blank")
    return SecretStr(trimmed)


class ServerSettings(SettingsTable):
    """Where the server listens, and who may use it. docs/settings.md describes each field."""

    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8080
    token: Annotated[SecretStr, AfterValidator(_trimmed)] | None = None
    allowed_hosts: tuple[str, ...] = ()
    banner: str = ""
    workers: PositiveInt = 1
    client_timeout: Seconds = 30

    spamd: Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)] | None = None
    spamd_networks: tuple[IPvAnyNetwork, ...] = ()
    allow_tell: bool = False
    spam_label: str = "spam"
    ham_label: str = "ham"


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"
