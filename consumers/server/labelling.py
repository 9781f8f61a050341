"""From the records of a request to their label records."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from consumers.server.backend import Backend
from stream_nb.content import Content
from stream_nb.errors import BadRecord
from stream_nb.explanation import explain
from stream_nb.inputs.records.messages import read_message
from stream_nb.label_records import labelled, unlabelled

# Messages scored at a time. The model cannot move to a newer version meanwhile.
_CHUNK = 500
_ENCODER_CHUNK = 16

_NO_MESSAGE = BadRecord("bad_json", "an array's items must be objects or strings")

Answer = bytes | BadRecord


class _Read(NamedTuple):
    ids: list[Any]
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

    def predict(self, values: list[bytes], explained: bool = False) -> list[Answer]:
        read = self._read(values)
        return self._label(read, [None] * len(values), explained)

    async def publish(self, values: list[bytes], explained: bool) -> list[Answer]:
        """Publish the messages that can be read, and answer for them."""
        backend, topic = self._backend, self._backend.settings.topics.messages
        backend.check_writable()
        size = sum(map(len, values))
        read = await backend.compute(size, self._read, values)
        for at, value in enumerate(values):
            try:
                backend.check_fits(topic, value, read.ids[at])
            except BadRecord as error:
                read.refused.setdefault(at, error)
        good = [at for at in range(len(values)) if at not in read.refused]
        stored = await backend.publish(
            topic, [values[at] for at in good], [read.ids[at] for at in good]
        )
        sources: list[str | None] = [None] * len(values)
        for at, source in zip(good, stored, strict=True):
            sources[at], read.ids[at] = source, read.ids[at] or source
        return await backend.compute(size, self._label, read, sources, explained)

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

    def _read(self, values: list[bytes]) -> _Read:
        found = _Read([], [], {})
        for at, value in enumerate(values):
            try:
                id, content = read_message(value, self._backend.input)
            except BadRecord as error:
                id, content, found.refused[at] = None, "", _NO_MESSAGE if value is None else error
            found.ids.append(id)
            found.contents.append(content)
        return found

    def _label(self, read: _Read, sources: Sequence[Any], explained: bool) -> list[Answer]:
        backend, records = self._backend, []
        chunk = _ENCODER_CHUNK if backend.model.settings.encoder else _CHUNK
        for start in range(0, len(sources), chunk):
            part = slice(start, start + chunk)
            results, version = backend.score(read.contents[part])
            records += labelled(
                results, read.ids[part], sources[part], version, backend.settings.output.top
            )
        if explained:
            reasons = (_as_json(explain(backend.model, content)) for content in read.contents)
            records = [
                _with(r, b"explanation", why) for r, why in zip(records, reasons, strict=True)
            ]
        answers: list[Answer] = list(records)
        for at, error in read.refused.items():
            answers[at] = error
        backend.gauges.answered("http", len(answers) - len(read.refused))
        return answers


def _as_json(value: Any) -> bytes:
    return orjson.dumps(value, lambda item: item._asdict(), orjson.OPT_NON_STR_KEYS)


def _with(record: bytes, key: bytes, value: bytes) -> bytes:
    return b'%b,"%b":%b}' % (record[:-1], key, value)
