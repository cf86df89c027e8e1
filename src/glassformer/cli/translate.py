import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise, tee

import click

from .. import InputError, Translation, load
from ..io.text_files import opened
from ..io.writing import text_output
from ..support.progress import progress_bar
from ..translation.sentences import is_wrapped, paragraphs, unwrapped
from ..translation.translator import (
    DEFAULT_MODEL,
    SplitText,
    TranslateOptions,
    Translator,
    warn_of_gaps,
)
from . import options
from .inputs import read_source, until_the_end
from .options import Keywords, option
from .terminal import note, standard_output

search = options.group(
    "search",
    option("--beams", type=int, help="Texts kept at each step.  [default: the checkpoint's]"),
    option("--length-penalty", type=float, help="Higher favours longer texts."),
    option("--max-tokens", "-n", type=int, help="The most tokens in a sentence's translation."),
    options.edit,
)


@click.command("translate")
@options.source
@click.option("--to", metavar="CODE", help="The language to translate into, such as de.")
@click.option("--align", is_flag=True, help="Show the source word that each word attends to most.")
@click.option(
    "--paragraphs/--lines",
    "joins_lines",
    default=None,
    help="Join the lines between blank ones, or keep each apart.  [default: stop if they look wrapped]",
)
@click.option(
    "--output", "-o", default="-", metavar="FILE", help="Write there; - is standard output."
)
@click.option("--batch-size", type=int, default=32, show_default=True, help="Sentences at once.")
@search
@options.loading_of(DEFAULT_MODEL)
@options.as_json
def command(
    source: Keywords,
    to: str | None,
    align: bool,
    joins_lines: bool | None,
    output: str,
    batch_size: int,
    search: TranslateOptions,
    loading: Keywords,
    as_json: bool,
) -> None:
    """Translate TEXT, or a file, a sentence at a time. Each line gives a line."""
    lines = _lines(source)
    if joins_lines is None:
        _refuse_wrapped(lines())
    with text_output(standard_output() if output == "-" else output) as stream:
        translator = Translator(load(**loading), to, search)
        # Every line is checked before any is translated, so that a mistake in the last costs no time.
        count = sum(1 for _ in _texts(translator, lines(), joins_lines))
        numbers, texts = tee(_texts(translator, lines(), joins_lines))
        results = translator.each((text for _, text in texts), batch_size)
        # On a terminal, the translations themselves show the progress.
        is_watched = None if count > 1 and (output != "-" or not sys.stdout.isatty()) else False
        with progress_bar("Translating", count, "line", is_watched) as bar:
            for (number, _), result in zip(numbers, results, strict=True):
                if as_json:
                    stream.write(json.dumps(_described(result, align)) + "\n")
                else:
                    stream.write(" ".join(result.text.splitlines()) + "\n")
                    stream.write(_pairs(result) if align else "")
                warn_of_gaps(result, f"Line {number:,}")
                bar.update()
    if align:
        blocks = translator.aligning_blocks
        note(
            f"The shares are means over all cross-attention heads of decoder blocks {blocks[0]} to "
            f"{blocks[-1]}. Attention is not a true alignment."
        )


def _lines(source: Keywords) -> Callable[[], Iterator[str]]:
    """A way to read the lines afresh, so that a file is never held whole."""
    text = source.get("text", "")
    is_named_like_a_file = re.fullmatch(r"\S+\.(txt|gz)", text, re.IGNORECASE)
    if "file" not in source and (os.path.isfile(text) or is_named_like_a_file):  # noqa: PTH113
        source = {"file": text, "encoding": source.get("encoding")}
    if "text" in source or ("file" not in source and sys.stdin.isatty()):
        return read_source(**source).split("\n").__iter__
    file = until_the_end(opened(source.get("file", "-"), source.get("encoding")))
    return lambda: (line.removesuffix("\n") for line in file.lines())


def _refuse_wrapped(lines: Iterable[str]) -> None:
    for number, (line, following) in enumerate(pairwise(lines), 1):
        if is_wrapped(line, following):
            raise InputError(
                f"Line {number:,} seems to break off in mid-sentence, after {line.strip()[-30:]!r}. "
                "Use --paragraphs to join the lines between blank ones, or --lines to translate each "
                "line by itself."
            )


def _texts(
    translator: Translator, lines: Iterable[str], joins_lines: bool | None
) -> Iterator[tuple[int, SplitText]]:
    """Each line or paragraph, with the number of the line on which it begins."""
    numbered: Iterable[tuple[int, str]] = enumerate(lines, 1)
    if joins_lines:
        numbered = ((number, unwrapped(own)) for number, own in paragraphs(lines))
    for number, text in numbered:
        try:
            yield number, translator.split(text)
        except InputError as error:
            raise InputError(f"Line {number:,}: {error}") from None


def _pairs(result: Translation) -> str:
    if not result.ids:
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
    if align and result.ids:
        grid = result.alignment()
        shares = grid.values.tolist()
        described["alignment"] = {"target": grid.rows, "source": grid.columns, "shares": shares}
    return described
