"""The explorer over HTTP."""

import asyncio
import mimetypes
from functools import partial
from typing import Any
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from ..server.guards import CLIENT_LEFT, BodyLimit, KeyInPath, LocalOnly, WithHeaders, disconnection
from . import WEB
from .models import ModelList
from .routes import REQUESTS, route
from .scheduler import BusyError, Scheduler

MOST_BYTES = 256_000


def create_app(models: ModelList, key: str | None = None) -> FastAPI:
    """With a key, the app answers any link that holds it. Without, it answers only localhost."""
    app = FastAPI(openapi_url=None)
    scheduler = Scheduler()

    async def respond(name: str, request: Request) -> Response:
        # Another site can send a form's types without asking, but not this one.
        if not request.headers.get("content-type", "").startswith("application/json"):
            return _refuse(400, "The body must be sent as application/json.")
        try:
            future = scheduler.submit(*route(models, name, await request.body()))
        except BusyError:
            return _refuse(503, "Too many requests like this one are waiting.")
        answer = asyncio.wrap_future(future)
        left: asyncio.Future[Any] = asyncio.ensure_future(disconnection(request))
        try:
            await asyncio.wait([answer, left], return_when=asyncio.FIRST_COMPLETED)
            if not answer.done():
                return _refuse(*CLIENT_LEFT)
            status, content = answer.result()
            return Response(content, status, media_type="application/json")
        finally:
            left.cancel()
            answer.cancel()
            scheduler.abandon(future)

    for name in REQUESTS:
        app.add_api_route(f"/api/{name}", partial(respond, name), methods=["POST"], name=name)
    mimetypes.add_type("text/javascript", ".js")  # some Windows registries say text/plain
    app.mount("/", StaticFiles(directory=WEB, html=True))
    app.add_middleware(WithHeaders, headers=_headers(may_be_framed=bool(key)))
    app.add_middleware(BodyLimit, limit=MOST_BYTES, refuse=_refuse)
    if key:
        app.add_middleware(KeyInPath, key=key, refuse=_refuse)
    else:
        app.add_middleware(LocalOnly, refuse=_refuse)
    return app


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
