"""Tables and bars for the terminal. Text is never read as markup."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

ACCENT = "dodger_blue2"
SHOWN_PARTS = ("embeddings", "feed_forward", "attention")  # of the parameters
_EIGHTHS = " ▏▎▍▌▋▊▉"


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # for the command's own handler


def console() -> Console:
    return _Console(markup=False, highlight=False, emoji=False)


def table(*headers: str, rows: Iterable[Sequence[str | Text]] = ()) -> Table:
    """A header that begins with > is for a column of numbers."""
    result = Table(box=None, header_style="dim", pad_edge=False, show_header=any(headers))
    for header in headers:
        justify = "right" if header.startswith(">") else "left"
        result.add_column(header.removeprefix(">"), justify=justify, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        result.add_row(*row)
    return result


def bar(fraction: float, width: int = 32) -> Text:
    whole, eighths = divmod(round(fraction * width * 8), 8)
    return Text("█" * whole + _EIGHTHS[eighths].strip(), style=ACCENT)
