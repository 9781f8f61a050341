"""Turn the messages of an HTTP request into label records, and publish them if asked."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import batched
from typing import NamedTuple

import orjson

from consumers.fields import MessageFields
from consumers.server.backend import QUICK_BYTES, Backend
from consumers.server.errors import Refused
from consumers.server.publishing import WAIT_S
from stream_nb.content import MAX_TEXT_BYTES, Content
from stream_nb.errors import BadRecord
from stream_nb.inputs.limits import MAX_RECORD_BYTES
from stream_nb.inputs.records.messages import read_messages
from stream_nb.inputs.records.writing import message_record
from stream_nb.label_records import labelled, unlabelled, with_field
from stream_nb.terminal import to_json

# Messages are scored in chunks, since other requests and model updates wait for each chunk.
_CHUNK_BYTES = 256 * 1024
_ENCODER_CHUNK = 16

MAX_EXPLAINED = 100
_MAX_EXPLAINED_PAIRS = 3_000_000  # the most (bytes of text × classes) explained in one request
# Count an explanation as this many bytes of text: enough that the request runs on a worker thread.
_EXPLANATION_BYTES = QUICK_BYTES
_PROBABILITY_BYTES = 25  # the size of one probability in the JSON answer, with its punctuation

_NO_MESSAGE = BadRecord("bad_json", "an array's items must be objects or strings")

Values = Sequence[bytes | None]
LabelOrError = bytes | BadRecord


class _Read(NamedTuple):
    ids: list[str | None]
    contents: list[Content]
    refused: dict[int, BadRecord]
    values: Values


class Labeller:
    """Reads and scores a request's messages. Each gets a label record or a `BadRecord`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._waiting: list[tuple[bytes, asyncio.Future[bytes | Exception]]] = []

    def predict_soon(self, value: bytes) -> asyncio.Future[bytes | Exception]:
        """Label a small message together with any others that arrive now, which is cheaper."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._predict_waiting)
        self._waiting.append((value, answer := loop.create_future()))
        return answer

    async def predict(self, values: Values, explained: bool) -> list[LabelOrError]:
        cost = self._cost(values, explained)
        return await self._backend.compute(cost, self._predict, values, cost, explained)

    async def publish(self, values: Values, explained: bool, wait: bool) -> list[LabelOrError]:
        """Publish the readable messages, and return a label record or an error for each message."""
        backend, topic = self._backend, self._backend.settings.topics.messages
        backend.check_writable()
        if wait and explained:
            raise Refused(
                400, "bad_request", "a label record that is waited for has no explanation"
            )
        cost = self._cost(values, explained)
        read = ids, contents, refused, _ = await backend.compute(cost, self._read, values)
        records = {}
        for at in (at for at in range(len(values)) if at not in refused):
            record = message_record(ids[at], contents[at], values[at], backend.input)
            try:
                backend.check_fits(topic, record, ids[at])
                records[at] = record
            except BadRecord as error:
                refused[at] = error
        sources: list[str | None] = [None] * len(values)
        with backend.final_labels.listening() if wait else nullcontext() as awaited:
            stored = await backend.publish(topic, [*records.values()], [ids[at] for at in records])
            for at, source in zip(records, stored, strict=True):
                sources[at], ids[at] = source, ids[at] or source
            if awaited:
                # Calls to the teacher (an LLM) are retried for up to `max_wait`. A test call to see
                # whether it is down may then take another `max_wait`.
                teacher = backend.settings.teacher
                wait_s = WAIT_S + (2 * teacher.max_wait if teacher.url else 0)
                found = await awaited.records([str(ids[at]) for at in records], stored, wait_s)
                if len(found) < len(stored):
                    late = f"stored, but not labelled within {wait_s:g} s; do not send it again"
                    raise Refused(504, "timeout", late)
                return [refused.get(at) or found[str(place)] for at, place in enumerate(sources)]
        return await backend.compute(cost, self._label, read, sources, cost, explained)

    def answer_bytes(self, values: Values, explained: bool) -> int:
        """Estimate the size of the answer, and refuse a request whose answer is too large."""
        classes, top = self._backend.model.classes, self._backend.settings.output.top or 0
        sizes = sorted(len(str(name).encode()) + _PROBABILITY_BYTES for name in classes)
        each = sum(sizes[-top:])
        if len(values) * each > MAX_RECORD_BYTES:
            advice = f"send up to {MAX_RECORD_BYTES // each:,} messages at once, or set output.top"
            raise BadRecord("too_large", f"with {len(classes):,} classes, {advice}")
        if explained:  # an explanation lists every feature for every class
            most = _MAX_EXPLAINED_PAIRS // max(len(classes), 1)
            size = sum(min(len(value), MAX_TEXT_BYTES) for value in values if value)
            if size > most or len(values) > MAX_EXPLAINED:
                limits = f"{MAX_EXPLAINED} records and {most:,} bytes"
                raise BadRecord("too_large", f"this model explains up to {limits} at once")
        return len(values) * each

    def refusal(self, error: BadRecord) -> bytes:
        """Return the label record that takes a bad record's place in an array."""
        record = unlabelled(None, error.reason, self._backend.version, None)
        return with_field(
            record, b"detail", orjson.dumps(error.detail.encode(errors="replace").decode())
        )

    def _cost(self, values: Values, explained: bool) -> int:
        """Estimate the work, in bytes of text. Each message costs an extra byte for each class."""
        each = len(self._backend.model.classes) + explained * _EXPLANATION_BYTES
        return sum(map(len, filter(None, values))) + len(values) * each

    def _predict_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        values = [value for value, _ in waiting]
        answers: Sequence[LabelOrError | Exception]
        try:
            answers = self._predict(values, sum(map(len, values)), False)
        except Exception as error:  # handed to every waiting request, which raises it
            answers = [error] * len(values)
        for (_, future), answer in zip(waiting, answers, strict=True):
            if not future.done():
                future.set_result(answer)

    def _predict(self, values: Values, cost: int, explained: bool) -> list[LabelOrError]:
        return self._label(self._read(values), [None] * len(values), cost, explained)

    def _read(self, values: Values) -> _Read:
        ids, contents, refused = read_messages(values, self._backend.input)
        refused |= {at: _NO_MESSAGE for at in refused if values[at] is None}
        return _Read(ids, contents, refused, values)

    def _label(
        self, read: _Read, sources: Sequence[str | None], cost: int, explained: bool
    ) -> list[LabelOrError]:
        backend, settings = self._backend, self._backend.settings
        answers: dict[int, LabelOrError] = dict(read.refused)
        readable = [at for at in range(len(sources)) if at not in read.refused]
        chunk = max(1, len(sources) * _CHUNK_BYTES // max(cost, _CHUNK_BYTES))
        chunk = min(chunk, _ENCODER_CHUNK) if backend.model.settings.encoder else chunk
        for part in batched(readable, chunk, strict=False):
            contents = [read.contents[at] for at in part]
            with backend.one_version() as (model, version):
                results = model.score(contents)
                reasons = list(map(model.explain, contents)) if explained else []
            ids, places = [read.ids[at] for at in part], [sources[at] for at in part]
            fields = MessageFields((read.values[at] for at in part), settings)
            records = fields.added_to(labelled(results, ids, places, version, settings.output.top))
            for at, why in enumerate(reasons):
                records[at] = with_field(records[at], b"explanation", to_json(why))
            answers.update(zip(part, records, strict=True))
            backend.gauges.labelled(results, fields.groups)
        backend.gauges.answered("http", len(readable))
        return [answers[at] for at in range(len(sources))]
