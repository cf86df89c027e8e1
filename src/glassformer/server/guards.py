"""Middleware that guards an app and its pages."""

import hmac
import ipaddress
import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

Refusal = Callable[[int, str], Response]  # builds the app's error from a status and a message

CLIENT_LEFT = 499, "The client has left."  # nginx's status for this; nobody receives it


async def disconnection(request: Request) -> None:
    """Returns when the client leaves."""
    while (await request.receive())["type"] != "http.disconnect":
        pass


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass
class LocalOnly:
    """Blocks cross-site requests (by the Origin header) and DNS rebinding (by the Host header)."""

    app: ASGIApp
    refuse: Refusal
    origins: Collection[str] = ()
    host_advice: str = ""
    origin_advice: str = ""  # its {} is filled with the refused origin

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            host = headers.get("host", "")
            origin = headers.get("origin", f"http://{host}")
            if not _names_loopback(host):
                problem = "This server answers only as localhost or 127.0.0.1."
                app = self.refuse(403, f"{problem} {self.host_advice}".strip())
            elif origin != f"http://{host}" and not {origin, "*"} & set(self.origins):
                problem = "This server does not answer pages from other sites."
                advice = self.origin_advice.format(shlex.quote(origin[:200]))
                app = self.refuse(403, f"{problem} {advice}".strip())
        await app(scope, receive, send)


class RequireKey:
    def __init__(
        self, app: ASGIApp, key: str, open_paths: Collection[str], refuse: Refusal
    ) -> None:
        self._app, self._open_paths, self._refuse = app, open_paths, refuse
        self._key = key.strip().encode(errors="surrogateescape")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and scope["path"] not in self._open_paths:
            scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(key.strip().encode("latin-1"), self._key)
            if not is_right or scheme.lower() != "bearer":
                app = self._refuse(401, "Send the server's key, as 'Authorization: Bearer KEY'.")
                app.headers["WWW-Authenticate"] = "Bearer"
        await app(scope, receive, send)


class KeyInPath:
    """Answers only below /KEY/, so that a link is all that a browser needs."""

    def __init__(self, app: ASGIApp, key: str, refuse: Refusal) -> None:
        self._app, self._root, self._refuse = app, f"/{key}", refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        root = "/".join(scope["path"].split("/")[:2])
        if hmac.compare_digest(root.encode(errors="replace"), self._root.encode()):
            return await self._app({**scope, "root_path": root}, receive, send)
        problem = "This link lacks the key, which changes at each start. Ask for the current link."
        return await self._refuse(403, problem)(scope, receive, send)


class WithHeaders:
    def __init__(self, app: ASGIApp, headers: Mapping[str, str]) -> None:
        self._app, self._headers = app, headers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(self._headers)
            await send(message)

        await self._app(scope, receive, send_with_headers)


class BodyLimit:
    """Reads a request's body for the app, and stops as soon as it is too large."""

    def __init__(self, app: ASGIApp, limit: int, refuse: Refusal) -> None:
        self._app, self._limit, self._refuse = app, limit, refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        declared = int(Headers(scope=scope).get("content-length", 0))
        body = bytearray()
        while max(declared, len(body)) <= self._limit:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            body += message.get("body", b"")
            if not message.get("more_body") and len(body) <= self._limit:
                return await self._app(scope, _replaying(bytes(body), receive), send)
        problem = f"The request is larger than the limit of {self._limit:,} bytes."
        return await self._refuse(413, problem)(scope, receive, send)


def _replaying(body: bytes, receive: Receive) -> Receive:
    pending: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return pending.pop() if pending else await receive()

    return replay


def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
