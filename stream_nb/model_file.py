"""Model files, which are also the bytes of a snapshot. docs/formats.md gives the layout."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, ValidationError, model_validator

from stream_nb.core import Model
from stream_nb.core.stored import ARRAY_TYPES, Overview, checked_stored, require
from stream_nb.encoder import new_model
from stream_nb.errors import ModelFileError
from stream_nb.files import replacing
from stream_nb.fitted import Precedent
from stream_nb.settings import StoredSettings, describe

MAGIC = b"STREAMNB"
VERSION = 3
_PREFIX = struct.Struct("<8sII")  # magic, version, length of the header
_CHECKSUM = struct.Struct("<I")
_TYPES = ARRAY_TYPES | {"extra": np.dtype("u1")}

_Arrays = dict[str, NDArray[Any]]


class _Header(Overview):
    settings: StoredSettings
    fingerprint: str
    lengths: list[Annotated[int, Field(ge=0, lt=2**48)]]  # of the arrays that follow
    # Only in files before format 3: about how many examples the weights were fitted on.
    sample_awaited: Annotated[int, Field(ge=0, le=10**6, exclude=True)] = 0

    @model_validator(mode="after")
    def _from_format_2(self) -> Self:
        """Estimate `precedent`, the summary of past weight fits, for a file in format 2.

        That format stored only the number of examples that the weights were fitted on.
        """
        if self.sample_awaited and self.weights and self.weights.classes:
            size = sum(map(len, self.weights.groups.values()))
            each, learned = self.sample_awaited / len(self.weights.classes), dict(self.classes)
            self.precedent = Precedent(
                weights=self.weights,
                curvature=(np.eye(size) * self.sample_awaited).tolist(),
                classes=[(each, each, learned.get(c[0], 0)) for c in self.weights.classes],
                sampled=self.sample_awaited,
            )
        return self


def to_bytes(model: Model, with_sample: bool = True) -> bytes:
    """Serialise a model. `with_sample` includes the individual examples kept for fitting."""
    with model.lock:
        overview, cells, *others = model.stored(with_sample)
        settings = model.settings
        arrays = [*cells, *others, np.frombuffer(model.extra_bytes(with_sample), np.uint8)]
    lengths = list(map(len, arrays))
    header = _Header(
        **dict(overview), settings=settings, fingerprint=model.fingerprint, lengths=lengths
    )
    text = header.model_dump_json().encode()
    parts: list[Any] = [_PREFIX.pack(MAGIC, VERSION, len(text)), text]
    parts += [array.view(np.uint8) for array in arrays]
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return b"".join([*parts, _CHECKSUM.pack(checksum)])


def from_bytes(data: bytes, name: str, fits_itself: bool = True) -> Model:
    """Return the model in `data`, or raise a `ModelFileError` that calls it `name`."""
    if len(data) < _PREFIX.size + _CHECKSUM.size or not data.startswith(MAGIC):
        raise ModelFileError(f"{name} is not a stream-nb model")
    _, version, header_length = _PREFIX.unpack_from(data)
    if version > VERSION:
        raise ModelFileError(
            f"{name} has format {version}, newer than this version's {VERSION}: upgrade stream-nb"
        )
    body = memoryview(data)[: -_CHECKSUM.size]
    with _blaming(name):
        require((zlib.crc32(body),) == _CHECKSUM.unpack_from(data, len(body)), "wrong checksum")
        header = _Header.model_validate_json(bytes(body[_PREFIX.size :][:header_length]))
        body = body[_PREFIX.size + header_length :]
        arrays = _from_format_1(body, header) if version == 1 else _read(body, header, _TYPES)
        stored = checked_stored(header, arrays)
    model = new_model(header.settings, fits_itself)
    check_fingerprint(model, header.fingerprint, name)
    with _blaming(name):
        model.restore(stored)
        require(model.n_features == len(stored.cells.keys), "a feature repeats")
        model.restore_extra(arrays["extra"].tobytes())
    return model


def check_fingerprint(model: Model, fingerprint: str, name: str) -> None:
    if model.fingerprint != fingerprint:
        raise ModelFileError(
            f"{name} was made with a tokenizer or stemmer that this installation does not "
            f"reproduce (fingerprint {fingerprint}, here {model.fingerprint}); "
            "use the versions of stream-nb and PyStemmer that made it"
        )


def save(model: Model, path: Path) -> None:
    """Write a model file, leaving out the examples kept for fitting so that it can be shared."""
    with model.lock:
        model.fit_if_due()
        data = to_bytes(model, with_sample=False)
    with replacing(path) as file:
        file.write(data)


def load(path: Path) -> Model:
    return from_bytes(path.read_bytes(), str(path))


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        problem = describe(error) if isinstance(error, ValidationError) else error
        raise ModelFileError(f"{name} is damaged: {problem}") from None


def _read(body: memoryview, header: _Header, types: dict[str, Any]) -> _Arrays:
    sizes = [length * kind.itemsize for length, kind in zip(header.lengths, types.values())]  # noqa: B905
    fits = len(header.lengths) == len(types) and sum(sizes) == len(body)
    require(fits, "its length is not what its header says")
    starts = np.cumsum([0, *sizes]).tolist()
    arrays = map(np.frombuffer, [body] * len(types), types.values(), header.lengths, starts)
    return dict(zip(types, arrays, strict=True))


def _from_format_1(body: memoryview, header: _Header) -> _Arrays:
    """Read format 1's arrays, which had a row for each feature with a count for every class."""
    row = np.dtype([("key", "<u8"), ("counts", "<u4", (len(header.classes),))])
    others = {name: _TYPES[name] for name in ("name_keys", "name_text", "members", "member_keys")}
    arrays = _read(body, header, {"rows": row} | others)
    rows = arrays.pop("rows")
    features, columns = np.nonzero(rows["counts"])
    return arrays | {
        "keys": rows["key"],
        "sizes": np.bincount(features, minlength=len(rows)),
        "columns": columns,
        "amounts": rows["counts"][features, columns],
        "extra": np.zeros(0, np.uint8),
    }
