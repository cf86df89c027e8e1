"""The `glassformer` command. Each subcommand is one module, which only parses and prints."""

import errno
import io
import logging
import os
import signal
import sys
import warnings
from importlib import import_module
from typing import Any, NoReturn

import click

from ..support.errors import GlassformerError, GlassformerWarning, is_out_of_memory
from .repeats import refuse_repeats
from .terminal import note

COMMANDS = (
    "generate",
    "next",
    "why",
    "translate",
    "tokens",
    "explain",
    "explore",
    "site",
    "course",
    "grade",
    "params",
    "surprisal",
    "pairs",
    "suite",
    "cloze",
    "perplexity",
    "harvest",
    "chat",
    "serve",
    "train",
    "bench",
)

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports those signals


class _Commands(click.Group):
    """Imports a command only when it is used, and ends every failure without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f".{cmd_name}", __name__).command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command:
            refuse_repeats(command, rest, ctx)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except KeyboardInterrupt:
            note("")
            sys.exit(_INTERRUPTED)
        except GlassformerError as error:
            _fail(str(error))
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            _fail(
                "There is not enough memory. Try a lower --precision, or a smaller model or input."
            )
        except OSError as error:
            _discard_output()
            if _is_closed_pipe(error):
                sys.exit(_PIPE_CLOSED)
            _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.")


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="glassformer")
def glassformer() -> None:
    """A transformer language model you can see through.

    \b
    Try:  glassformer generate "Canadians are friendly and"
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
    show_others = warnings.showwarning

    def show(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
        if issubclass(category, GlassformerWarning):
            note(f"Warning: {message}")
        else:
            show_others(message, category, *place, **more)

    warnings.showwarning = show
    notes = logging.getLogger("glassformer.notes")
    notes.addHandler(_Notes())
    notes.setLevel(logging.INFO)
    notes.propagate = False
    # Exiting lets cleanup code run. Windows has no SIGHUP, and nohup ignores it.
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    glassformer(prog_name="glassformer", windows_expand_args=False)  # globbing would alter prompts


def _fail(message: str) -> NoReturn:
    note(f"Error: {message}")
    sys.exit(1)


def _is_closed_pipe(error: OSError) -> bool:
    """Windows reports one as an invalid argument."""
    is_like_one = os.name == "nt" and error.errno == errno.EINVAL and not error.filename
    return is_like_one or isinstance(error, BrokenPipeError)


def _discard_output() -> None:
    """Python flushes standard output as it exits, and would report the same failure again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
