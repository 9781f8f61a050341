"""Checks on the options passed through to a client. Errors name an option, never its value."""

from collections.abc import Iterable
from fnmatch import fnmatch

from stream_nb.errors import SettingsError


def refuse_reserved(table: str, names: Iterable[str], reserved: Iterable[str]) -> None:
    for pattern in reserved:
        for name in names:
            if fnmatch(name.removeprefix("topic."), pattern):
                raise SettingsError(
                    f"kafka.{table}: {name} cannot be set here; stream-nb's guarantees rest on it,"
                    " or it has a setting of its own under [kafka]"
                )
