"""Tables and bars for the terminal. Text is never read as markup."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..display.text import percent, sanitized, visible
from ..engine.parameters import Parameters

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


def bar(fraction: float, width: int = 32, style: str = ACCENT) -> Text:
    whole, eighths = divmod(round(fraction * width * 8), 8)
    return Text("█" * whole + _EIGHTHS[eighths].strip(), style=style)


def candidates_table(candidates: Sequence[tuple[int, str, float]], others: int) -> Table:
    """Bars in proportion to the best token's, then the mass that the `others` tokens share."""
    result = table("token", ">id", ">probability", "")
    for token, text, prob in candidates:
        result.add_row(visible(text), str(token), percent(prob), bar(prob / candidates[0][2]))
    if others:
        rest = max(0.0, 1 - sum(prob for _, _, prob in candidates))
        result.add_row(f"the other {others:,}", "", percent(rest), "", style="dim")
    return result


def sizes_table(counts: Sequence[Parameters]) -> Table:
    result = table(
        "model", ">layers", ">width", ">parameters", ">embeddings", ">feed-fwd", ">attention"
    )
    for count in counts:
        sizes = (f"{n:,}" for n in (count.config.n_layers, count.config.d_model, count.total))
        shares = (f"{count.shares[part]:.1%}" for part in SHOWN_PARTS)
        result.add_row(sanitized(count.name), *sizes, *shares)
    return result
