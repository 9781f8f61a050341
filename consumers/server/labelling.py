"""From the body of an HTTP request to its records, and from messages to their label records.

An array is split into the bytes of its records, so that each is read exactly as on a topic.
"""

import asyncio
import json
import re
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import orjson

from consumers.server.backend import Backend
from consumers.server.errors import Refused
from stream_nb.content import Content
from stream_nb.errors import BadRecord
from stream_nb.inputs.records.messages import read_messages
from stream_nb.inputs.records.writing import message_record
from stream_nb.label_records import labelled, unlabelled
from stream_nb.terminal import to_json

# Scored at a time. Meanwhile other requests wait, and so does a newer version of the model.
_CHUNK_BYTES = 256 * 1024
_ENCODER_CHUNK = 16
_EXPLANATION_BYTES = 20_000

_NO_MESSAGE = BadRecord("bad_json", "an array's items must be objects or strings")

MAX_ARRAY = 10_000
MAX_EXPLAINED = 100
ARRAY_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?=\[)")

_MAX_COMMAS = 2_000_000  # so that splitting an array to count it takes little memory
_OPEN_BRACE = ord("{")
_STRICT = msgspec.json.Decoder(list[msgspec.Raw])
_LENIENT = json.JSONDecoder(strict=False)
_SEPARATOR = re.compile(r"\s*+(?:,\s*+|(\])\s*+\Z)")

Values = Sequence[bytes | None]
Answer = bytes | BadRecord


class _Read(NamedTuple):
    ids: list[str | None]
    contents: list[Content]
    refused: dict[int, BadRecord]


class Labeller:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._waiting: list[tuple[bytes, asyncio.Future[Answer]]] = []

    def predict_soon(self, value: bytes) -> "asyncio.Future[Answer]":
        """For a quick message. Those that arrive together are scored together, which is cheaper."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._predict_waiting)
        self._waiting.append((value, answer := loop.create_future()))
        return answer

    def predict(self, values: Values, explained: bool = False) -> list[Answer]:
        read = self._read(values)
        return self._label(read, [None] * len(values), _cost(values, explained), explained)

    async def publish(self, values: Values, explained: bool) -> list[Answer]:
        """Publish the messages that can be read, and answer for them."""
        backend, topic = self._backend, self._backend.settings.topics.messages
        backend.check_writable()
        cost = _cost(values, explained)
        read = ids, contents, refused = await backend.compute(cost, self._read, values)
        records = {}
        for at in (at for at in range(len(values)) if at not in refused):
            record = message_record(ids[at], contents[at], values[at], backend.input)
            try:
                backend.check_fits(topic, record, ids[at])
                records[at] = record
            except BadRecord as error:
                refused[at] = error
        stored = await backend.publish(topic, list(records.values()), [ids[at] for at in records])
        sources: list[str | None] = [None] * len(values)
        for at, source in zip(records, stored, strict=True):
            sources[at], ids[at] = source, ids[at] or source
        return await backend.compute(cost, self._label, read, sources, cost, explained)

    def refusal(self, error: BadRecord) -> bytes:
        """The label record that takes a bad record's place in an array."""
        record = unlabelled(None, error.reason, self._backend.version, None)
        return _with(
            record, b"detail", orjson.dumps(error.detail.encode(errors="replace").decode())
        )

    def _predict_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        try:
            answers = self.predict([value for value, _ in waiting])
        except Exception as error:
            for _, future in waiting:
                if not future.done():
                    future.set_exception(error)
        else:
            for (_, future), answer in zip(waiting, answers, strict=True):
                if not future.done():
                    future.set_result(answer)

    def _read(self, values: Values) -> _Read:
        ids, contents, refused = read_messages(values, self._backend.input)
        refused |= {at: _NO_MESSAGE for at in refused if values[at] is None}
        return _Read(ids, contents, refused)

    def _label(
        self, read: _Read, sources: Sequence[str | None], cost: int, explained: bool
    ) -> list[Answer]:
        backend, top, records = self._backend, self._backend.settings.output.top, []
        chunk = max(1, len(sources) * _CHUNK_BYTES // max(cost, _CHUNK_BYTES))
        chunk = min(chunk, _ENCODER_CHUNK) if backend.model.settings.encoder else chunk
        for start in range(0, len(sources), chunk):
            part = slice(start, start + chunk)
            with backend.one_version() as (model, version):
                results = model.score(read.contents[part])
                reasons = [model.explain(each) for each in read.contents[part]] if explained else []
            new = labelled(results, read.ids[part], sources[part], version, top)
            for at, why in enumerate(reasons):
                new[at] = _with(new[at], b"explanation", to_json(why))
            records += new
        answers: list[Answer] = list(records)
        for at, error in read.refused.items():
            answers[at] = error
        backend.gauges.answered("http", len(answers) - len(read.refused))
        return answers


def _cost(values: Values, explained: bool) -> int:
    """The work, as so many bytes to score. An explanation is slow to make, and long."""
    if explained and len(values) > MAX_EXPLAINED:
        raise Refused(413, "too_large", f"up to {MAX_EXPLAINED} records are explained at once")
    return sum(map(len, filter(None, values))) + _EXPLANATION_BYTES * len(values) * explained


def _with(record: bytes, key: bytes, value: bytes) -> bytes:
    return b'%b,"%b":%b}' % (record[:-1], key, value)


def records_in(body: bytes) -> tuple[list[bytes], bool]:
    """A body's records, and whether it is an array. A text may open with a bracket too."""
    if not (start := ARRAY_START.match(body)):
        return [body], False
    too_many = Refused(413, "too_large", f"an array may hold up to {MAX_ARRAY:,} records")
    if len(body) > _MAX_COMMAS and body.count(b",") > _MAX_COMMAS:
        raise too_many
    try:
        items = _items(body[start.end() :])
    except (ValueError, RecursionError):
        return [body], False
    if len(items) > MAX_ARRAY:
        raise too_many
    return items, True


def messages_in(body: bytes) -> tuple[Values, bool]:
    """A string in an array is a message as text. A number, say, is no message, and is None."""
    items, is_array = records_in(body)
    if not is_array:
        return items, False
    return [item if item[0] == _OPEN_BRACE else _unquoted(item) for item in items], True


def _items(array: bytes) -> list[bytes]:
    """One record with half an emoji or a NaN, which the readers take, must not fail the others."""
    try:
        return list(map(bytes, _STRICT.decode(array)[: MAX_ARRAY + 1]))
    except msgspec.DecodeError:
        text, at = array[1:].lstrip().decode("latin-1"), 0
    items: list[bytes] = []
    while len(items) <= MAX_ARRAY:
        end = _LENIENT.raw_decode(text, at)[1]
        items.append(text[at:end].encode("latin-1"))
        if not (separator := _SEPARATOR.match(text, end)):
            raise ValueError("not an array")
        if separator[1]:
            break
        at = separator.end()
    return items


def _unquoted(item: bytes) -> bytes | None:
    if item[:1] != b'"':
        return None
    text: str = _LENIENT.decode(item.decode(errors="replace"))
    return text.encode(errors="replace")
