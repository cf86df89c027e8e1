"""The explorer's routes."""

import asyncio
import mimetypes
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic_core import to_json

from ..engine.model import Model
from ..engine.prompts import TRUNCATE_HINT
from ..server.guards import BodyLimit, KeyInPath, LocalOnly, WithHeaders
from ..support import checks
from ..support.errors import GlassformerError
from ..tour.arithmetic import WORKINGS
from ..tour.jsonable import jsonable
from . import replies
from .models import ModelList, ModelSource
from .scheduler import BusyError, Priority, Scheduler
from .view import ArithmeticRequest, View

WEB = Path(__file__).parent / "web"
MOST_BYTES = 256_000


def create_app(model: Model | ModelList, key: str | None = None) -> FastAPI:
    """With a key, the app answers any link that holds it. Without, it answers only localhost."""
    app = FastAPI(openapi_url=None)
    scheduler = Scheduler()
    listed = ModelList([ModelSource.of(model)]) if isinstance(model, Model) else model

    async def scheduled(request: Request, priority: Priority, job: Callable[[], Any]) -> Response:
        future = scheduler.submit(priority, lambda: to_json(job()))
        body = asyncio.wrap_future(future)
        left: asyncio.Future[Any] = asyncio.ensure_future(_disconnection(request))
        try:
            await asyncio.wait([body, left], return_when=asyncio.FIRST_COMPLETED)
            if not body.done():
                return _refuse(499, "The client has left.")
            return Response(body.result(), media_type="application/json")
        finally:
            left.cancel()
            body.cancel()
            scheduler.abandon(future)

    @app.get("/api/model")
    async def describe_model(request: Request, name: str | None = None) -> Response:
        return await scheduled(request, Priority.SHORT, lambda: listed.open(name).outline)

    @app.post("/api/view")
    async def show(request: Request, view: View) -> Response:
        priority = replies.priority(view)
        return await scheduled(
            request, priority, lambda: replies.answer(listed.open(view.model), view)
        )

    @app.post("/api/arithmetic")
    async def work_out(request: Request, question: ArithmeticRequest) -> Response:
        work = WORKINGS[checks.choice("kind", question.kind, WORKINGS)]
        view, priority = question.view, replies.priority(question.view)

        def job() -> Any:
            working = work(*listed.open(view.model).lessons[priority].open(view), question.index)
            return jsonable(working) | {"agrees": working.agrees}

        return await scheduled(request, priority, job)

    @app.post("/api/examples")
    async def harvest_more(request: Request, view: View) -> Response:
        return await scheduled(
            request, Priority.LONG, lambda: listed.open(view.model).own_examples.step()
        )

    @app.exception_handler(BusyError)
    def ask_to_wait(_: Request, error: BusyError) -> Response:
        return _refuse(503, "Too many requests like this one are waiting.")

    @app.exception_handler(GlassformerError)
    def explain_mistake(_: Request, error: GlassformerError) -> Response:
        return _refuse(400, str(error).replace(TRUNCATE_HINT, ""))

    @app.exception_handler(RequestValidationError)
    def explain_shape(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return _refuse(400, f"The value of {first['loc'][-1]!a} cannot be used. {first['msg']}.")

    mimetypes.add_type("text/javascript", ".js")  # some Windows registries say text/plain
    app.mount("/", StaticFiles(directory=WEB, html=True))
    app.add_middleware(WithHeaders, headers=_headers(may_be_framed=bool(key)))
    app.add_middleware(BodyLimit, limit=MOST_BYTES, refuse=_refuse)
    if key:
        app.add_middleware(KeyInPath, key=key, refuse=_refuse)
    else:
        app.add_middleware(LocalOnly, refuse=_refuse)
    return app


async def _disconnection(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


def link(address: str, key: str | None, prompt: str | None) -> str:
    query = urlencode({"prompt": prompt, "page": "map"}, errors="replace")
    return address + (f"/{key}/" if key else "/") + (f"?{query}" if prompt else "")


def _headers(may_be_framed: bool) -> dict[str, str]:
    """Notebooks need an iframe. That is safe with a key, which other sites do not know."""
    policy = "default-src 'self'; img-src 'self' data: blob:"
    return {
        "Content-Security-Policy": policy if may_be_framed else f"{policy}; frame-ancestors 'none'",
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "same-origin",
        "Cache-Control": "no-cache",
    }


def _refuse(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)
