"""Failures that a user can act on. The command line prints them as one line."""


class StreamNBError(Exception):
    """The base of our errors. Each message names the cause and, if there is one, the remedy."""


class SettingsError(StreamNBError, ValueError):
    """A setting is unknown, out of range, or in conflict with another."""


class ModelFileError(StreamNBError, ValueError):
    """A model file or snapshot is damaged, or this installation cannot use it."""


class BadFile(StreamNBError, ValueError):
    """An input file cannot be read at all."""


class BadRecord(StreamNBError, ValueError):
    """One record cannot be used. In the pipeline it becomes a dead letter.

    `reason` is a short code from a fixed set, fit for a metric's label.
    """

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


def needs_extra(what: str, extra: str) -> str:
    """Return the message for a user who lacks one of the optional installs."""
    return f'{what} needs an extra: in your clone of stream-nb, run pip install ".[{extra}]"'
