"""The explorer's routes."""

import mimetypes
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from ..core import checks
from ..core.errors import GlassformerError
from ..engine.model import Model
from ..engine.prompts import TRUNCATE_HINT
from ..server.guards import BodyLimit, LocalOnly
from ..tour.arithmetic import WORKINGS
from ..tour.jsonable import jsonable
from .view import Index, LessonCache, Strict, View, outline

WEB = Path(__file__).parent / "web"
MOST_BYTES = 256_000

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class Question(Strict):
    view: View
    kind: str
    index: Index


def create_app(model: Model) -> FastAPI:
    app = FastAPI(openapi_url=None)
    lessons, turn = LessonCache(model), threading.Lock()  # one at a time, to bound the memory

    @app.get("/api/model")
    def describe_model() -> Response:
        return JSONResponse(outline(model))

    @app.post("/api/view")
    def show(view: View) -> Response:
        with turn:
            return JSONResponse(lessons.answer(view))

    @app.post("/api/arithmetic")
    def work_out(question: Question) -> Response:
        work = WORKINGS[checks.choice("kind", question.kind, WORKINGS)]
        with turn:
            working = work(*lessons.open(question.view), question.index)
        return JSONResponse(jsonable(working) | {"agrees": working.agrees})

    @app.exception_handler(GlassformerError)
    def explain_mistake(_: Request, error: GlassformerError) -> Response:
        return _refuse(400, str(error).replace(TRUNCATE_HINT, ""))

    @app.exception_handler(RequestValidationError)
    def explain_shape(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return _refuse(400, f"{first['loc'][-1]!a}: {first['msg']}.")

    @app.middleware("http")
    async def add_headers(
        request: Request, inner: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response = await inner(request)
        response.headers.update(_HEADERS)
        return response

    mimetypes.add_type("text/javascript", ".js")  # some Windows registries say text/plain
    app.mount("/", StaticFiles(directory=WEB, html=True))
    app.add_middleware(BodyLimit, limit=MOST_BYTES, refuse=_refuse)
    app.add_middleware(LocalOnly, refuse=_refuse)
    return app


def _refuse(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)
