"""The HTTP API. docs/serving.md describes it."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from consumers.server import bodies, console, schemas
from consumers.server.access import Guard
from consumers.server.backend import Backend
from consumers.server.errors import EXPECTED_ERRORS, handle_error, status_for
from consumers.server.labelling import Labeller, LabelOrError, Values
from consumers.supervisor import Service
from stream_nb.errors import BadRecord

_JSON = "application/json"


def create_app(backend: Backend) -> tuple[ASGIApp, Sequence[Service]]:
    """Return the application, and the services that its console needs."""
    app = FastAPI(
        title="stream-nb",
        version=version("stream-nb"),
        docs_url=None,  # these two pages load scripts from another host
        redoc_url=None,
        responses={code: {"model": schemas.Refusal} for code in ("4XX", "503")},
        exception_handlers=dict.fromkeys([*EXPECTED_ERRORS, Exception], handle_error),
    )
    # Trust X-Forwarded-* headers from anyone: a forged scheme only changes the sender's redirects.
    # These headers also set `request.client`, so never use that to grant access.
    app.add_middleware(ProxyHeadersMiddleware, trusted_hosts="*")
    app.state.settings = backend.settings.server
    labeller = Labeller(backend)
    _add_records(app, backend, labeller)
    _add_health(app, backend)
    services = console.mount(app, backend)

    async def shortcut(scope: Scope, receive: Receive, send: Send) -> None:
        """Answer one plain prediction without FastAPI, which would cost more than the scoring."""
        body = scope["body"]
        if (
            (scope["path"], scope["method"], scope["query_string"]) != ("/v1/predict", "POST", b"")
            or not backend.is_quick(len(body))
            or not bodies.is_one_plain_record(body, dict(scope["headers"]))
        ):
            return await app(scope, receive, send)
        record = await labeller.predict_soon(body)
        if isinstance(record, Exception):
            raise record
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(record))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": record})

    return Guard(shortcut, backend.settings.server), services


def _add_records(app: FastAPI, backend: Backend, labeller: Labeller) -> None:
    of_messages: dict[str, Any] = {
        "response_model": schemas.LabelRecord | list[schemas.LabelRecord],
        "openapi_extra": schemas.request_body(schemas.MessageBody, "text/plain", "message/rfc822"),
    }
    outcomes = schemas.FeedbackOutcome | list[schemas.FeedbackOutcome]

    async def messages_in(request: Request, explain: bool) -> tuple[Values, bool]:
        values, is_array = await bodies.messages_in(request, backend)
        request.scope["held"].add(labeller.answer_bytes(values, explain))
        return values, is_array

    def label_records(answers: list[LabelOrError], is_array: bool) -> Response:
        if not is_array and isinstance(answers[0], BadRecord):
            raise answers[0]
        records = [a if isinstance(a, bytes) else labeller.refusal(a) for a in answers]
        return Response(b"[%b]" % b",".join(records) if is_array else records[0], media_type=_JSON)

    @app.post("/v1/predict", **of_messages)
    async def predict(request: Request, explain: bool = False) -> Response:
        """Label a message, or an array of them. Nothing is stored."""
        values, is_array = await messages_in(request, explain)
        return label_records(await labeller.predict(values, explain), is_array)

    @app.post("/v1/messages", **of_messages)
    async def messages(request: Request, explain: bool = False, wait: bool = False) -> Response:
        """Label messages, and publish them so that they can later be corrected and reviewed.

        With `wait`, answer with their records on the labels topic, which may be the teacher's.
        """
        values, is_array = await messages_in(request, explain)
        return label_records(await labeller.publish(values, explain, wait), is_array)

    @app.post(
        "/v1/feedback",
        response_model=outcomes,
        responses={202: {"model": outcomes, "description": "Stored, and not yet learned"}},
        openapi_extra=schemas.request_body(schemas.FeedbackBody),
    )
    async def feedback(request: Request, wait: bool = False) -> Response:
        """Publish labels. With `wait`, answer once this server predicts with them."""
        values, is_array = await bodies.records_in(request, backend)
        found = await backend.send_feedback(values, wait)
        is_settled = wait and all(
            outcome.status not in ("accepted", "waiting") for outcome in found
        )
        status = 200 if is_settled else 202
        answers = [{k: v for k, v in vars(one).items() if v or k == "source"} for one in found]
        if not is_array and found[0].status == "refused":
            status = 422 if found[0].source else status_for(found[0].reason)
        return Response(orjson.dumps(answers if is_array else answers[0]), status, None, _JSON)


def _add_health(app: FastAPI, backend: Backend) -> None:
    text: dict[int | str, Any] = {503: {"content": {"text/plain": {}}, "description": "Not well"}}

    @app.get("/v1/status")
    async def status() -> dict[str, Any]:
        """The model, lag, accuracy, and feedback that waits or was dropped."""
        return await backend.status()

    @app.get("/livez", response_class=PlainTextResponse)
    async def livez() -> str:
        """200 while the process is alive, whatever the broker does."""
        return "ok\n"

    @app.get("/healthz", response_class=PlainTextResponse, responses=text)
    def healthz() -> Response:
        """503 while cut off from the broker. The text also says if no learner is running."""
        code, report = backend.health()
        return PlainTextResponse(report, code)

    @app.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        """Figures for Prometheus, from all the workers."""
        return Response(backend.monitor.metrics(), media_type=CONTENT_TYPE_LATEST)
