import warnings

import click

from .. import InputError, load
from ..engine.model import runner_of
from . import options
from .options import Keywords, option
from .terminal import note, write

_GRACE_SECONDS = 3
_MOST_DEFAULT_MEMORY = 4_000_000_000


limits = options.group(
    "limits",
    option("--batch-size", type=click.IntRange(1), default=32, help="Sequences that run at once."),
    option(
        "--queue", type=click.IntRange(0), default=256, help="Sequences that may wait; then 429."
    ),
    option(
        "--cache-memory",
        type=click.IntRange(1, 10**9),
        metavar="MB",
        help="For keys and values.  [default: half of what is free, up to 4,000]",
    ),
)
listening = options.group(
    "listening",
    option("--host", default="127.0.0.1", help="Any other than loopback needs a key."),
    option("--port", type=click.IntRange(0, 65535), default=8000, help="0 is any."),
)


@click.command("serve")
@listening
@click.option(
    "--api-key",
    envvar="GLASSFORMER_API_KEY",
    show_envvar=True,
    help="Clients must send it as a bearer token.",
)
@click.option("--no-api-key", is_flag=True, help="Let anyone who can reach --host use the server.")
@click.option(
    "--allow-origin",
    "origins",
    multiple=True,
    metavar="ORIGIN",
    help="Let pages from this origin, such as http://localhost:3000, call the server. Repeatable.",
)
@click.option("--bos/--no-bos", default=None, help="For text prompts.  [default: as the tokenizer]")
@limits
@options.loading
def command(
    listening: Keywords,
    api_key: str | None,
    no_api_key: bool,
    origins: tuple[str, ...],
    bos: bool | None,
    limits: Keywords,
    loading: Keywords,
) -> None:
    """Serve the model to OpenAI's clients: /v1/completions and /v1/chat/completions."""
    from ..server.app import create_app
    from ..server.guards import is_loopback
    from ..server.listening import address_of, listen, serve
    from ..server.worker import Limits, Worker

    host, cache_memory = listening["host"], limits.get("cache_memory")
    if api_key is not None and not api_key.strip():
        raise InputError("The API key is empty.")
    if not (is_loopback(host) or api_key or no_api_key):
        raise InputError(
            f"Other machines can reach {host or 'that address'}. Set --api-key, or let anyone in "
            "with --no-api-key."
        )
    # Each reply reports its own lost text.
    warnings.filterwarnings("ignore", "The tokenizer has no token")
    listener = listen(**listening)
    model = load(**loading, bos=bos)
    default = min(runner_of(model).ops.free_memory() / 2, _MOST_DEFAULT_MEMORY)
    memory = cache_memory * 1e6 if cache_memory else default
    worker = Worker(model, Limits(limits["batch_size"], limits["queue"], int(memory)))
    allowed = [origin.rstrip("/") for origin in origins]
    local_only = not (api_key or no_api_key)
    app = create_app(model, worker, api_key=api_key, local_only=local_only, origins=allowed)
    write(f"{address_of(listener)}/v1\n")
    note(f"Serving {model.name} at that base URL. Press Ctrl-C to stop.")
    try:
        serve(app, listener, on_stop=lambda: worker.stop(_GRACE_SECONDS))
    finally:
        worker.stop(0)
        worker.join()
