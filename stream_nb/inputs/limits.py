"""How large an input may be. Past a limit, a record is refused with `BadRecord`."""

from stream_nb.errors import BadRecord

MAX_RECORD_BYTES = 64 * 1024 * 1024
MAX_JSON_DEPTH = 1024  # enforced by orjson, which has no setting for it
MAX_VALUES = 2_000_000  # in a JSON record or a row; each becomes a Python object
MAX_MIME_DEPTH = 50
MAX_MIME_PARTS = 10_000
MAX_ID_CHARS = 1024
MAX_LABEL_CHARS = 256


def too_large() -> BadRecord:
    return BadRecord("too_large", f"the record is over the limit of {MAX_RECORD_BYTES >> 20} MiB")
