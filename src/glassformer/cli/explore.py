import threading
import webbrowser
from urllib.parse import urlencode

import click

from . import options
from .loading import load
from .options import Keywords
from .terminal import note, write

_PORT = 8765


@click.command("explore")
@click.argument("text", required=False)
@click.option(
    "--port", type=click.IntRange(0, 65535), help=f"0 is any.  [default: {_PORT}, or the next free]"
)
@click.option("--browser/--no-browser", default=True, help="Open the page in a browser.")
@click.option("--bos/--no-bos", default=None, help="A start token.  [default: as the tokenizer]")
@options.loading
def command(
    text: str | None, port: int | None, browser: bool, bos: bool | None, loading: Keywords
) -> None:
    """Open the tour in a browser, on any text, live. Only this machine can reach it."""
    from ..explorer.app import create_app
    from ..server.listening import address_of, listen, serve

    listener = listen("127.0.0.1", _PORT, tries=20) if port is None else listen("127.0.0.1", port)
    app = create_app(load(**loading, bos=bos))
    query = f"?{urlencode({'prompt': text}, errors='replace')}" if text else ""
    write(f"{address_of(listener)}/{query}\n")
    note("The explorer is running. Press Ctrl-C to stop it.")
    if browser:  # a terminal browser would block until it exits
        opening = (f"{address_of(listener)}/{query}",)
        threading.Thread(target=webbrowser.open, args=opening, daemon=True).start()
    serve(app, listener)
