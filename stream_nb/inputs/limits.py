"""How large an input may be. Past a limit, a record is refused with `BadRecord`."""

from stream_nb.errors import BadRecord

MAX_RECORD_BYTES = 64 * 1024 * 1024
MAX_JSON_DEPTH = 1024  # enforced by orjson, which has no setting for it
MAX_VALUES = 2_000_000  # in a JSON record or a row; each becomes a Python object
MAX_EXPANSION = 500  # the largest compression ratio, for data over MAX_UNCHECKED_BYTES
MAX_UNCHECKED_BYTES = 2 * MAX_RECORD_BYTES
MAX_MIME_DEPTH = 50
MAX_MIME_PARTS = 10_000
MAX_ID_CHARS = 1024
MAX_LABEL_CHARS = 256


def check_expansion(unpacked: int, packed: int) -> None:
    """Refuse a compression bomb. Real data unpacks to far less than the limit."""
    if unpacked > max(MAX_UNCHECKED_BYTES, MAX_EXPANSION * packed):
        raise OSError(
            f"it unpacks to over {MAX_EXPANSION} times its size; if that is right, "
            "unpack it or save it as CSV first"
        )


def too_large() -> BadRecord:
    return BadRecord("too_large", f"the record is over the limit of {MAX_RECORD_BYTES >> 20} MiB")
