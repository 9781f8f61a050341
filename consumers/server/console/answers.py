"""The routes that answer in JSON: the review queue, and what the console's scripts ask for."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal

import orjson
import webencodings
from fastapi import FastAPI, Query, Request, Response
from pydantic import BaseModel, Field

from consumers.controls import RECEIPT
from consumers.journal import Kept
from consumers.review.queue import Candidate, Suspect
from consumers.review.themes import Theme
from consumers.server.backend import Backend
from consumers.server.console import views
from consumers.server.console.cache import LOADING_S, ConsoleCache
from consumers.server.console.examples import Filter, Place, place
from consumers.server.console.themes import ThemeFinder
from consumers.times import now_ms
from stream_nb.content import content_of, parts_of
from stream_nb.inputs.mail.message import looks_like_mail
from stream_nb.inputs.records.feedback import read_feedback
from stream_nb.inputs.records.messages import read_message
from stream_nb.label_records import labelled

_PAGE = 30
_THEMES, _IN_A_THEME = 3, 60  # the most themes, and messages of one theme, shown at once
_CHARSET = re.compile(r"""(?i)(?<=charset=)["']?([\w.:-]+)["']?""")

Limit = Annotated[int, Query(ge=1, le=1000)]
_Typed = Annotated[str, Field(max_length=1000)]


class ReviewItem(BaseModel):
    """A message worth labelling, with the model's present answer."""

    id: str
    text: str
    headers: str | None = Field(None, description="A mail's header tokens, or a record's facts.")
    source: str
    why: Literal["unsure", "random"]
    label: str | None
    confidence: float | None
    probabilities: dict[str, float]
    model_version: int
    reason: str | None = None


class _Shown(BaseModel):
    """Identifies a message that the console showed. See `SearchableLedger.find` for the fields."""

    id: str
    variant: str | None = None
    source: str = ""
    key: int = 0  # the message's text hash


class _Page(BaseModel):
    """What an open page shows, and wants to be kept up to date on."""

    shown: list[_Shown] = Field([], max_length=1000)
    # The text hashes of the messages that this page reserves, so other reviewers do not get them.
    held: list[int] = Field([], max_length=1000)
    sent: list[tuple[int, int]] = []  # the partitions and offsets of feedback not yet answered
    labellers: bool = False  # whether the page wants the list of labellers


class _Search(BaseModel):
    search: _Typed = ""
    label: _Typed = ""
    by: _Typed = ""
    suspect: bool = False
    before: Place | None = None


def add_routes(app: FastAPI, backend: Backend, cache: ConsoleCache) -> None:
    themes = ThemeFinder(cache)

    @app.get("/v1/review", response_model=list[ReviewItem])
    def review(limit: Limit = 10) -> Response:
        """Unlabelled messages worth labelling. Each call returns new ones, until they run out.

        When you label a message whose `why` is `random`, also send `"random": true`, and set
        `predicted` to the model's answer given here. Those labels measure the model's accuracy.
        """
        cache.require_examples(LOADING_S)
        picks = cache.take(limit, again=True)
        messages = [pick.message for pick in picks]
        results, version = cache.unprompted(messages)
        ids, sources = [m.id for m in messages], [m.source for m in messages]
        records = labelled(results, ids, sources, version, backend.settings.output.top)
        pairs = zip(picks, records, strict=True)
        return _json(
            [_fields(p.message) | {"why": p.why} | orjson.loads(record) for p, record in pairs]
        )

    @app.get("/v1/themes")
    def latest_themes() -> list[Theme]:
        """Groups of recent messages that no class seems to cover, strongest first."""
        return themes.latest()

    def review_item(message: Candidate, why: str) -> dict[str, Any]:
        id, source, content, key, envelope = message
        subject, record = {"id": id, "source": source, "key": str(key)}, _fields(message)
        if why == "random" and len((results := cache.unprompted([message])[0]).labels) > 1:
            predicted = results.labels[results.probabilities[0].argmax()]
            record |= {"random": True, "predicted": str(predicted)}
        if why == "theme":
            shown = views.unanswered(backend.model, content, envelope)
        else:
            shown = views.answer(backend.model, content, envelope)
        stored = cache.stored(id, None, source, key)
        return {"subject": subject, "record": record, "why": why, "stored": stored, **shown}

    @app.get("/console/next", include_in_schema=False)
    def next_messages(limit: Limit, again: bool = False) -> Response:
        items = [review_item(*pick) for pick in cache.take(limit, again)]
        return _json({"items": items, "empty": None if items else cache.why_empty()})

    @app.get("/console/themes", include_in_schema=False)
    def offered_themes() -> Response:
        found = themes.offered()[:_THEMES]
        return _json([{"words": words, "keys": list(map(str, keys))} for words, keys in found])

    @app.post("/console/theme", include_in_schema=False)
    def theme(keys: list[int]) -> Response:
        messages = cache.messages(keys)[:_IN_A_THEME]
        return _json({"items": [review_item(message, "theme") for message in messages]})

    @app.post("/console/examples", include_in_schema=False)
    def examples(asked: _Search) -> Response:
        cache.require_examples()
        wanted, model = Filter(asked.search.strip(), asked.label, asked.by), backend.model

        def item(kept: Kept, suspect: Suspect | None = None) -> dict[str, Any]:
            id, variant, example = kept
            text, headers = example.text or "", example.headers
            return {
                "subject": {"id": id, "variant": variant},
                "record": {"id": id, "text": text} | ({"headers": headers} if headers else {}),
                "message": views.message(model, content_of(text, headers), wanted.marked(text)),
                "stored": views.stored(example),
                "doubt": suspect and suspect._asdict(),
            }

        if asked.suspect:
            found, checked = cache.examples.doubtful(model, wanted)
            return _json({"items": [item(*pair) for pair in found], "checked": checked})
        rows = cache.examples.newest(wanted, _PAGE + 1, asked.before)
        older = place(rows[_PAGE - 1]) if len(rows) > _PAGE else None
        return _json({"items": list(map(item, rows[:_PAGE])), "older": older})

    @app.post("/console/send", include_in_schema=False)
    async def send(request: Request) -> Response:
        """Publish one feedback record. `/console/state` later says what the learner made of it."""
        backend.check_writable()
        body, topic = request.scope["body"], backend.settings.topics.feedback
        id = read_feedback(body, backend.input).id
        backend.check_fits(topic, body, id)
        [source] = await backend.publish(topic, [body], [id], [(RECEIPT, b"")])
        return _json([int(number) for number in source.split(":")[-2:]])

    @app.post("/console/state", include_in_schema=False)
    def state(page: _Page) -> Response:
        """Give the current labels of a page's messages. Each open page asks every second or so."""
        found: dict[str, Any] = {"outcomes": [], "stored": []}
        if page.shown or page.sent or page.labellers:
            cache.follow()
            cache.hold(page.held)
            # Read outcomes first, so that a label reported as saved is sure to be in `stored`.
            found["outcomes"] = [cache.outcome(*where) for where in page.sent]
            found["stored"] = [cache.stored(s.id, s.variant, s.source, s.key) for s in page.shown]
            found["labellers"] = page.labellers and cache.is_loaded and cache.examples.labellers()
        return _json(found | overall(backend))

    @app.post("/console/try", include_in_schema=False)
    def try_text(request: Request) -> Response:
        """Explain the answer to a pasted message, parsing it as if it had come from a topic."""
        raw = _as_sent(request.scope["body"].decode(errors="replace"))
        content = read_message(raw, backend.input).content
        return _json(views.answer(backend.model, content, views.envelope_of(raw)))


def overall(backend: Backend) -> dict[str, Any]:
    """Describe the model's classes and the server's health, for the scripts of every page."""
    with backend.one_version() as (model, version):
        settings, counts = model.settings, {str(c): n for c, n in model.class_counts.items()}
        classes = list(settings.labels or map(str, model.classes))
    return {
        "version": version,
        "journal": backend.state.journal_id,
        "classes": classes,
        "counts": list(counts.items()),
        "isClosed": bool(settings.labels),
        "aliases": [*settings.aliases.items(), *settings.renamed.items()],
        "hasBroker": backend.is_ready,
        "hasLearner": backend.is_fixed or backend.learner_running,
        "now": now_ms(),
    }


def _as_sent(pasted: str) -> bytes:
    """Return a pasted message's bytes. A mail is encoded in the charset that its headers name."""
    mail = pasted.lstrip()
    if not looks_like_mail(mail.encode()):
        return pasted.encode()
    if (named := _CHARSET.search(mail)) and (encoding := webencodings.lookup(named[1])):
        with suppress(UnicodeEncodeError):
            if looks_like_mail(raw := encoding.codec_info.encode(mail)[0]):
                return bytes(raw)
    return _CHARSET.sub("utf-8", mail).encode()


def _fields(message: Candidate) -> dict[str, Any]:
    """Return the fields by which feedback names a message."""
    text, headers = parts_of(message.content)
    mail = {} if headers is None else {"headers": headers}
    return {"id": message.id, "text": text, **mail, "source": message.source}


def _json(value: object) -> Response:
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return Response(orjson.dumps(value), headers=headers, media_type="application/json")
