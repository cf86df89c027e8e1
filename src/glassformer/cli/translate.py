import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack

import click

from .. import GlassformerWarning, InputError, Translation
from ..lens.translation import DEFAULT_MODEL, TranslateOptions, Translator
from ..support.errors import warn
from ..support.files import replacing
from ..support.progress import progress_bar
from ..text.files import opened
from . import options
from .inputs import read_source, until_the_end
from .loading import load
from .options import Keywords, option
from .terminal import note, write, write_json

search = options.group(
    "search",
    option("--beams", type=int, help="Texts kept at each step.  [default: the checkpoint's]"),
    option("--length-penalty", type=float, help="Higher favours longer texts."),
    option("--max-tokens", "-n", type=int, help="The most tokens in a translation."),
    options.edit,
)


@click.command("translate")
@options.source
@click.option("--to", metavar="CODE", help="The language to translate into, such as de.")
@click.option("--align", is_flag=True, help="Show the source word that each word attends to most.")
@click.option(
    "--output", "-o", metavar="FILE", help="Write only the translations there, a line each."
)
@click.option("--batch-size", type=int, default=32, show_default=True, help="Lines at once.")
@search
@options.loading_of(DEFAULT_MODEL)
@options.as_json
def command(
    source: Keywords,
    to: str | None,
    align: bool,
    output: str | None,
    batch_size: int,
    search: TranslateOptions,
    loading: Keywords,
    as_json: bool,
) -> None:
    """Translate TEXT, or a file, a line at a time."""
    if output and (align or as_json):
        raise click.UsageError(
            "--output takes only the translations. Leave out --align and --json."
        )
    if os.path.isfile(text := source.get("text", "")):  # noqa: PTH113 (Path's raises for a long text)
        warn(f"{text} is translated as a text. For the lines of that file, put -f before it.")
    lines = _lines(source)
    translator = Translator(load(**loading), to, search)
    count = _checked_count(translator, lines())
    with ExitStack() as stack:
        show: Callable[[str], object] = write
        if output:
            draft = stack.enter_context(replacing(output))
            show = stack.enter_context(draft.open("w", encoding="utf-8", newline="\n")).write
        # On a terminal, the translations themselves show the progress.
        is_watched = None if count > 1 and (output or not sys.stdout.isatty()) else False
        bar = stack.enter_context(progress_bar("Translating", count, "line", is_watched))
        stack.enter_context(warnings.catch_warnings(action="ignore", category=GlassformerWarning))
        for number, result in enumerate(translator.each(lines(), batch_size), 1):
            if as_json:
                write_json(_described(result, align))
            else:
                show(" ".join(result.text.splitlines()) + "\n" + (_pairs(result) if align else ""))
            if result.finish_cause != "end_of_text":
                note(f"Warning: Line {number:,} was cut short, after {len(result.ids):,} tokens.")
            bar.update()
    if align:
        blocks = translator.aligning_blocks
        note(
            f"The shares are means over all cross-attention heads of decoder blocks {blocks[0]} to "
            f"{blocks[-1]}. Attention is not a true alignment."
        )


def _lines(source: Keywords) -> Callable[[], Iterator[str]]:
    """A way to read the lines afresh, so that a file is never held whole."""
    if "text" in source or ("file" not in source and sys.stdin.isatty()):
        return read_source(**source).split("\n").__iter__
    file = until_the_end(opened(source.get("file", "-"), source.get("encoding")))
    return lambda: (line.removesuffix("\n") for line in file.lines())


def _checked_count(translator: Translator, lines: Iterable[str]) -> int:
    """Reads every line before any is translated, so that a mistake in the last costs no time."""
    number, lossy = 0, []
    for number, line in enumerate(lines, 1):
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                translator.prompt(line)
            except InputError as error:
                raise InputError(f"Line {number:,}: {error}") from None
        if caught:
            lossy.append(f"Line {number:,}: {caught[0].message}")
    if lossy:
        warn(lossy[0] + (f" It lacks some in {len(lossy) - 1:,} more lines." if lossy[1:] else ""))
    return number


def _pairs(result: Translation) -> str:
    if not result.text:
        return ""
    grid = result.alignment()
    width = max(map(len, grid.rows))
    return "".join(
        f"  {word:{width}}  {shares.max():4.0%}  {grid.columns[shares.argmax()]}\n"
        for word, shares in zip(grid.rows, grid.values, strict=True)
    )


def _described(result: Translation, align: bool) -> Keywords:
    names = ("source", "text", "ids", "logprobs", "finish_cause")
    described = {name: getattr(result, name) for name in names}
    if align and result.text:
        grid = result.alignment()
        shares = grid.values.tolist()
        described["alignment"] = {"target": grid.rows, "source": grid.columns, "shares": shares}
    return described
