"""From the records of a request to their label records."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from consumers.server.backend import Backend
from stream_nb.content import Content
from stream_nb.errors import BadRecord
from stream_nb.explanation import explain
from stream_nb.inputs.records.messages import read_messages
from stream_nb.inputs.records.writing import message_record
from stream_nb.label_records import labelled, unlabelled
from stream_nb.terminal import to_json

# Scored at a time. Meanwhile other requests wait, and so does a newer version of the model.
_CHUNK_BYTES = 256 * 1024
_ENCODER_CHUNK = 16
_EXPLANATION_BYTES = 20_000

_NO_MESSAGE = BadRecord("bad_json", "an array's items must be objects or strings")

Values = Sequence[bytes | None]
Answer = bytes | BadRecord


class _Read(NamedTuple):
    ids: list[Any]
    contents: list[Content]
    refused: dict[int, BadRecord]
    size: int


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
        return self._label(read, [None] * len(values), explained)

    async def publish(self, values: Values, explained: bool) -> list[Answer]:
        """Publish the messages that can be read, and answer for them."""
        backend, topic = self._backend, self._backend.settings.topics.messages
        backend.check_writable()
        cost = cost_of(values, explained)
        read = ids, contents, refused, _ = await backend.compute(cost, self._read, values)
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
        return await backend.compute(cost, self._label, read, sources, explained)

    def refusal(self, error: BadRecord) -> bytes:
        """The label record that takes a bad record's place in an array."""
        nothing: Any = None
        record = unlabelled(nothing, error.reason, self._backend.version, nothing)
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
        return _Read(ids, contents, refused, cost_of(values, explained=False))

    def _label(self, read: _Read, sources: Sequence[Any], explained: bool) -> list[Answer]:
        backend, records = self._backend, []
        chunk = max(1, len(sources) * _CHUNK_BYTES // max(read.size, _CHUNK_BYTES))
        chunk = min(chunk, _ENCODER_CHUNK) if backend.model.settings.encoder else chunk
        for start in range(0, len(sources), chunk):
            part = slice(start, start + chunk)
            results, version = backend.score(read.contents[part])
            records += labelled(
                results, read.ids[part], sources[part], version, backend.settings.output.top
            )
        if explained:
            reasons = (to_json(explain(backend.model, content)) for content in read.contents)
            records = [
                _with(r, b"explanation", why) for r, why in zip(records, reasons, strict=True)
            ]
        answers: list[Answer] = list(records)
        for at, error in read.refused.items():
            answers[at] = error
        backend.gauges.answered("http", len(answers) - len(read.refused))
        return answers


def cost_of(values: Values, explained: bool) -> int:
    """The work, as so many bytes to score. Explaining is far slower than scoring."""
    return sum(map(len, filter(None, values))) + _EXPLANATION_BYTES * len(values) * explained


def _with(record: bytes, key: bytes, value: bytes) -> bytes:
    return b'%b,"%b":%b}' % (record[:-1], key, value)
