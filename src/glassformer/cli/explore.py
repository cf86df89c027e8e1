import secrets
import socket
import threading
import webbrowser
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .. import load
from ..engine.loading import locate_model
from ..support.errors import InputError
from . import options
from .options import Keywords
from .terminal import note, write

if TYPE_CHECKING:
    from ..explorer.models import ModelSource

_PORT = 8765


@click.command("explore")
@click.argument("text", required=False)
@click.option(
    "--host",
    help="Share it at this address of this machine, or at all with 0.0.0.0. Its link then has a key.",
)
@click.option(
    "--port", type=click.IntRange(0, 65535), help=f"0 is any.  [default: {_PORT}, or the next free]"
)
@click.option("--browser/--no-browser", default=True, help="Open the page in a browser.")
@click.option(
    "--examples",
    multiple=True,
    metavar="FILE",
    help="A harvest, or a folder of them, whose passages Why shows. Repeatable.",
)
@options.course
@click.option("--bos/--no-bos", default=None, help="A start token.  [default: as the tokenizer]")
@options.loading_of("gpt2", several=True)
def command(
    text: str | None,
    host: str | None,
    port: int | None,
    browser: bool,
    examples: tuple[str, ...],
    course: str | None,
    bos: bool | None,
    loading: Keywords,
) -> None:
    """Open the model in a browser, on any text, live. A training folder brings its snapshots."""
    from ..explorer.app import create_app, link
    from ..explorer.course.files import read_course
    from ..explorer.exercises.posing import try_out
    from ..explorer.models import ModelList
    from ..server.listening import address_of, listen, serve

    read = None if course is None else read_course(course)
    address = "127.0.0.1" if host is None else host
    listener = listen(address, _PORT, tries=20) if port is None else listen(address, port)
    names = loading.pop("model")
    groups = [list(_choices(name, loading | {"bos": bos})) for name in names]
    choices = [choice for group in groups for choice in group]
    models = ModelList(choices, _harvests(examples), first=groups[0][-1], course=read)
    models.open()  # now, so that a model that cannot load is reported here
    if read:
        try_out(models)
    key = None if host is None else secrets.token_urlsafe(16)
    shared = own = address_of(listener)
    bound, port, *_ = listener.getsockname()
    if bound in ("0.0.0.0", "::"):  # which no browser can open
        shared, own = (f"http://{name}:{port}" for name in (socket.gethostname(), "localhost"))
    write(f"{link(shared, key, text)}\n")
    audience = "Anyone who has that link can use it" if key else "Only this machine can reach it"
    note(f"The explorer is running. {audience}. Press Ctrl-C to stop it.")
    if browser:  # a terminal browser would block until it exits
        threading.Thread(target=webbrowser.open, args=[link(own, key, text)], daemon=True).start()
    serve(create_app(models, key), listener)


def _choices(name: str, settings: dict[str, Any]) -> Iterator["ModelSource"]:
    """A folder's snapshots, then the model. A hub model is downloaded now, not on first use."""
    from ..explorer.models import ModelSource
    from ..training.run_folder import snapshots

    folder = locate_model(name, settings.get("revision"))
    if not Path(name).expanduser().is_dir():
        yield ModelSource(name, name, folder.name, partial(load, model=name, **settings))
        return
    run = folder if (folder / "loss.csv").is_file() else None
    steps = {
        str(Path(name, own.name)): int(own.name.partition("-")[2]) for own in snapshots(folder)
    }
    for path in (*steps, str(Path(name))):
        loading = partial(load, model=path, **settings)
        yield ModelSource(path, path, None, loading, run=run, step=steps.get(path))


def _harvests(names: Sequence[str]) -> Iterator[Path]:
    for path in map(Path, names):
        files = sorted(path.glob("[!.]*.safetensors")) if path.is_dir() else [path]
        if not files:
            raise InputError(
                f"The folder {path} has no harvest, whose name would end in .safetensors."
            )
        yield from files
