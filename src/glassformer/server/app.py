"""The routes of the OpenAI-compatible server."""

import json
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from importlib.metadata import version
from typing import Any, TypeVar

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from ..core.capabilities import require_support
from ..engine.model import Model
from ..engine.prompts.reader import TRUNCATE_HINT
from ..support.errors import GlassformerError
from .bodies import Body, ChatBody, CompletionBody
from .choices import Step
from .delivery import steps_of
from .guards import BodyLimit, LocalOnly, RequireKey
from .replies import ChatReply, CompletionReply, Json, Reply
from .requests import ContextError, GenerationRequest, read_chat, read_completion
from .worker import UnavailableError, Worker

MOST_BYTES = 2_000_000

_ROUTES = "POST /v1/completions, POST /v1/chat/completions, GET /v1/models and GET /health"
_HOW_TO_ALLOW = {
    "host_advice": "To reach it by another name, start it with --api-key.",
    "origin_advice": "To allow this one, start it with --allow-origin {}.",
}

B = TypeVar("B", bound=Body)

_TYPES = {401: "authentication_error", 429: "rate_limit_error"}
_CODES = {401: "invalid_api_key", 413: "request_too_large", 429: "rate_limit_exceeded"}


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class Error(BaseModel):
    error: ErrorDetail


def create_app(
    model: Model,
    worker: Worker,
    *,
    api_key: str | None,
    local_only: bool,
    origins: Sequence[str] = (),
) -> FastAPI:
    require_support(model.config, "serve")
    app = FastAPI(
        title="Glassformer",
        version=version("glassformer"),
        docs_url=None,  # those pages load their scripts from elsewhere
        redoc_url=None,
        responses={"4XX": {"model": Error}, 503: {"model": Error}},
    )
    created = int(time.time())
    card = {"id": model.name, "object": "model", "created": created, "owned_by": "glassformer"}

    async def answer(
        client: Request, body: B, read: Callable[[Model, B], GenerationRequest], kind: type[Reply]
    ) -> Response:
        worker.check_room()  # before the work of reading it
        request = await run_in_threadpool(read, model, body)
        reply = kind(model, request)
        steps = steps_of(worker, request, client, streamed=bool(body.stream))
        if not body.stream:
            finished = [step async for step in steps]
            return await run_in_threadpool(lambda: _json(reply.whole(finished)))
        first = await anext(steps)  # awaited here, so that an early error sets the HTTP status
        wants_usage = bool(body.stream_options and body.stream_options.include_usage)
        events = (f"data: {data}\n\n" async for data in _events(reply, first, steps, wants_usage))
        headers = {"Cache-Control": "no-cache"}
        return StreamingResponse(events, media_type="text/event-stream", headers=headers)

    @app.post("/v1/completions")
    async def complete(client: Request, body: CompletionBody) -> Response:
        return await answer(client, body, read_completion, CompletionReply)

    @app.post("/v1/chat/completions")
    async def chat(client: Request, body: ChatBody) -> Response:
        return await answer(client, body, read_chat, ChatReply)

    @app.get("/v1/models")
    async def list_models() -> Response:
        return _json({"object": "list", "data": [card]})

    @app.get("/v1/models/{name:path}")
    async def describe_model(name: str) -> Response:
        if name != model.name:
            return _refuse(404, f"This server has only {model.name}.")
        return _json(card)

    @app.get("/health")
    async def health() -> Response:
        return _json({"status": "ok", **worker.load})

    for kind in (GlassformerError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, lambda _, error: _refusal_of(error))
    app.add_middleware(BodyLimit, limit=MOST_BYTES, refuse=_refuse)
    if api_key:
        app.add_middleware(RequireKey, key=api_key, open_paths=["/health"], refuse=_refuse)
    if local_only:
        app.add_middleware(LocalOnly, refuse=_refuse, origins=origins, **_HOW_TO_ALLOW)
    if origins:  # outermost, so that errors get CORS headers and preflights need no key
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
        )
    return app


async def _events(
    reply: Reply, first: Step, rest: AsyncIterator[Step], wants_usage: bool
) -> AsyncIterator[str]:
    try:
        step: Step | None = first
        while step:
            for chunk in reply.chunks(step):
                yield _dumps(chunk | ({"usage": None} if wants_usage else {}))
            step = await anext(rest, None)
        if wants_usage:
            yield _dumps(reply.usage_chunk())
    except Exception as error:  # the status has been sent, so it becomes an event
        yield bytes(_refusal_of(error).body).decode()
    yield "[DONE]"


def _refusal_of(error: Exception) -> Response:
    match error:
        case UnavailableError():
            headers = {"Retry-After": "1"} if error.status == 429 else None
            return _refuse(error.status, str(error), headers=headers)
        case ContextError():
            return _refuse(400, str(error), error.param)
        case GlassformerError():
            return _refuse(400, str(error).replace(TRUNCATE_HINT, ""))
        case HTTPException(status_code=404 | 405):
            message = f"{error.detail}. The routes are {_ROUTES}."
            return _refuse(error.status_code, message, headers=error.headers)
        case HTTPException():
            return _refuse(error.status_code, f"{error.detail}.", headers=error.headers)
        case RequestValidationError():
            # A union gives an error for each member. The deepest is the most specific.
            worst = max(error.errors()[:100], key=lambda failure: len(failure["loc"]))
            if len(worst["loc"]) < 2 or worst["type"] == "json_invalid":
                return _refuse(400, "The body must be a JSON object, sent as application/json.")
            return _refuse(400, f"{worst['loc'][1]}: {worst['msg']}.", str(worst["loc"][1]))
    return _refuse(500, "The server failed. Its log has the cause.")


def _refuse(
    status: int, message: str, param: str | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    """An error in OpenAI's form. `param` is the offending field."""
    kind = "server_error" if status >= 500 else _TYPES.get(status, "invalid_request_error")
    is_too_long = message.startswith(ContextError.OPENING)
    code = "context_length_exceeded" if is_too_long else _CODES.get(status)
    detail = {"message": message[:1000], "type": kind, "param": param, "code": code}
    return _json({"error": detail}, status, headers)


def _json(content: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(_dumps(content), status, headers, "application/json")


def _dumps(content: Any) -> str:
    """ASCII-only JSON, so that a lone surrogate in a message can still be encoded."""
    return json.dumps(content, allow_nan=False, separators=(",", ":"))
