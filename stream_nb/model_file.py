"""Model files, which are also the bytes of a snapshot. docs/formats.md gives the layout.

Compiled code trusts its arrays, so everything read here is checked before it gets there.
"""

import struct
import zlib
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from stream_nb.core.counts import KEY_COLUMNS, Counts, groups_of_rows
from stream_nb.core.features import GROUP_SHIFT, GROUPS
from stream_nb.core.jit import Array
from stream_nb.core.model import Model, in_order
from stream_nb.core.names import END_OF_NAME, Names
from stream_nb.core.sample import MEMBER, NO_LIMIT, Memory, Sample
from stream_nb.errors import ModelFileError
from stream_nb.files import replacing
from stream_nb.fitted import Weights
from stream_nb.labels import Label
from stream_nb.settings import Probability, StoredSettings, describe

MAGIC = b"STREAMNB"
VERSION = 1
_PREFIX = struct.Struct("<8sII")  # magic, version, length of the header
_CHECKSUM = struct.Struct("<I")

_Size = Annotated[int, Field(ge=0, lt=2**48)]


class _Header(BaseModel):
    model_config = ConfigDict(extra="forbid")

    settings: StoredSettings
    fingerprint: str
    classes: list[tuple[Label, Annotated[int, Field(gt=0, lt=2**48)]]]
    weights: Weights | None
    changes_to_fit: Annotated[int, Field(gt=-(2**62), lt=2**62)]
    evicted: bool
    sample: tuple[Annotated[int, Field(ge=0, le=NO_LIMIT)], Probability, Probability, int]
    lengths: tuple[_Size, _Size, _Size, _Size, _Size]


def _dtypes(classes: int) -> list[np.dtype[Any]]:
    """Of the arrays after the header: rows, name keys, name text, sample members, sample keys."""
    row = np.dtype(("<u4", (KEY_COLUMNS + classes,)))
    return [row, np.dtype("<u8"), np.dtype("u1"), MEMBER, np.dtype("<u8")]


def to_bytes(model: Model) -> bytes:
    counts = model.arrays.counts
    members, keys = model.arrays.sample.held()
    arrays = [counts.occupied(), *model.arrays.names.tidied(counts), members, keys]
    header = _Header.model_validate(
        {
            "settings": model.settings,
            "fingerprint": model.featurizer.fingerprint,
            "classes": list(model.class_counts.items()),
            "weights": model.weights,
            "changes_to_fit": int(model.state["changes_to_fit"][0]),
            "evicted": bool(model.state["evicted"][0]),
            "sample": model.arrays.sample.memory,
            "lengths": [len(array) for array in arrays],
        }
    )
    text = header.model_dump_json().encode()
    parts: list[Any] = [_PREFIX.pack(MAGIC, VERSION, len(text)), text]
    parts += [array.reshape(-1).view(np.uint8) for array in arrays]
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return b"".join([*parts, _CHECKSUM.pack(checksum)])


def from_bytes(data: bytes, name: str, fits_itself: bool = True) -> Model:
    """The model in `data`, whole, or a `ModelFileError` that calls it `name`."""
    if len(data) < _PREFIX.size + _CHECKSUM.size or not data.startswith(MAGIC):
        raise ModelFileError(f"{name} is not a stream-nb model")
    _, version, header_length = _PREFIX.unpack_from(data)
    if version > VERSION:
        raise ModelFileError(
            f"{name} has format {version}, newer than this version's {VERSION}: upgrade stream-nb"
        )
    body = memoryview(data)[: -_CHECKSUM.size]
    try:
        _require((zlib.crc32(body),) == _CHECKSUM.unpack_from(data, len(body)), "wrong checksum")
        header = _Header.model_validate_json(bytes(body[_PREFIX.size :][:header_length]))
        arrays = _read_arrays(body[_PREFIX.size + header_length :], header)
        model = _assemble(header, arrays, fits_itself)
    except ValueError as error:
        problem = describe(error) if isinstance(error, ValidationError) else error
        raise ModelFileError(f"{name} is damaged: {problem}") from None
    check_fingerprint(model, header.fingerprint, name)
    return model


def check_fingerprint(model: Model, fingerprint: str, name: str) -> None:
    if model.featurizer.fingerprint != fingerprint:
        raise ModelFileError(
            f"{name} was made with a tokenizer or stemmer that this installation does not "
            f"reproduce (fingerprint {fingerprint}, here {model.featurizer.fingerprint}); "
            "use the versions of stream-nb and PyStemmer that made it"
        )


def save(model: Model, path: Path) -> None:
    model.fit_if_due()
    with replacing(path) as file:
        file.write(to_bytes(model))


def load(path: Path) -> Model:
    return from_bytes(path.read_bytes(), str(path))


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _read_arrays(body: memoryview, header: _Header) -> list[Array]:
    dtypes = _dtypes(len(header.classes))
    sizes = [length * dtype.itemsize for length, dtype in zip(header.lengths, dtypes, strict=True)]
    _require(sum(sizes) == len(body), "its length is not what its header says")
    starts = np.cumsum([0, *sizes]).tolist()
    return list(map(np.frombuffer, [body] * len(dtypes), dtypes, header.lengths, starts))


def _assemble(header: _Header, arrays: list[Array], fits_itself: bool) -> Model:
    rows, name_keys, name_text, members, keys = arrays
    classes = [label for label, _ in header.classes]
    _require(classes == in_order(set(classes)), "its classes repeat or are out of order")
    for groups in groups_of_rows(rows), name_keys >> GROUP_SHIFT, keys >> GROUP_SHIFT:
        _require(((groups > 0) & (groups < GROUPS)).all(), "a feature is in no group")
    ends = np.count_nonzero(name_text == END_OF_NAME)
    whole = not len(name_text) or name_text[-1] == END_OF_NAME
    _require(whole and ends == len(name_keys), "its names do not match their keys")
    lengths, columns = members["length"], members["column"]
    _require(
        ((lengths >= 0) & (lengths <= len(keys)) & (columns >= 0) & (columns < len(classes))).all()
        and ((members["copies"] > 0) & (members["copies"] < 2**48)).all()
        and lengths.sum() == len(keys)
        and (members["start"] == lengths.cumsum() - lengths).all()
        and -1 <= header.sample[-1] < max(len(classes), 1),
        "its sample is inconsistent",
    )
    counts = Counts.of(rows, np.array([examples for _, examples in header.classes]))
    _require(counts.size == len(rows), "a feature repeats or has no count")

    model = Model(header.settings, fits_itself)
    model.weights = header.weights
    model.state["changes_to_fit"], model.state["evicted"] = header.changes_to_fit, header.evicted
    sample = Sample.of(members, keys, Memory(*header.sample))
    model.install(classes, counts, Names.of(name_keys, name_text), sample)
    return model
