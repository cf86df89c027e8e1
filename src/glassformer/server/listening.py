"""Opens a port, and serves an app on it until the process is told to stop."""

import asyncio
import errno
import signal
import socket
import threading
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp

from ..support.errors import InputError

_SECONDS_TO_FINISH = 4


def listen(host: str, port: int, tries: int = 1) -> socket.socket:
    """Opened before a model loads, so that a port in use is reported at once. Port 0 is any."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        if error.errno == errno.EADDRINUSE and tries > 1:
            return listen(host, port + 1, tries - 1)
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def address_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(
    app: ASGIApp, listener: socket.socket, on_stop: Callable[[], None] = lambda: None
) -> None:
    """Returns after SIGTERM, and raises KeyboardInterrupt after Ctrl-C."""

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            on_stop()
            asyncio.get_running_loop().call_later(_SECONDS_TO_FINISH, self._hang_up)
            await super().shutdown(sockets)

        def _hang_up(self) -> None:
            """Abort the connections of clients that have stopped sending or reading."""
            for connection in list(self.server_state.connections):
                connection.transport.abort()

    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=30, backlog=1024)
    server = Server(config)
    # uvicorn raises the signal again once it has shut down, which by default would kill the process.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    server.run([listener])


class Background:
    """Serves an app from a thread, which leaves signals and logging to the program."""

    def __init__(self, app: ASGIApp, listener: socket.socket) -> None:
        config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=_SECONDS_TO_FINISH)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._server.should_exit = True
        self._thread.join()
