"""Why a request was not carried out."""

from stream_nb.errors import StreamNBError


class Refused(StreamNBError):
    """It is answered with an HTTP status, and a `reason` and `detail` as in a dead letter."""

    def __init__(self, status: int, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.status, self.reason, self.detail = status, reason, detail


class Unavailable(Refused):
    """The broker is away. The same request may work later."""

    def __init__(self, detail: str = "the broker cannot be reached; nothing was stored") -> None:
        super().__init__(503, "broker_unavailable", detail)
