"""Translation by an encoder-decoder model, and which source word each of its words attends to."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Unpack, cast

import numpy as np

from ..core.edits import Edit, checked_edits, frozen
from ..core.marks import source_of
from ..core.weights import Floats
from ..engine.beams import BeamOptions, BeamRules, Search, searched
from ..engine.model import Model, reader_of, runner_of
from ..engine.prompts import Seq2Seq, about_prompt
from ..engine.readers.seq2seq import Direction, Seq2SeqReader
from ..engine.results import FinishCause
from ..engine.sampling import Sampling
from ..support import checks
from ..support.errors import InputError, warn
from ..support.foreign import as_list
from ..support.progress import progress_bar
from ..text import notebook
from ..text.display import visible
from ..text.tokenizer import checked_text
from .display.grid import Grid

DEFAULT_MODEL = "google-t5/t5-small"


class TranslateOptions(BeamOptions, total=False):
    max_tokens: int
    edits: Edit | Iterable[Edit]


@dataclass(frozen=True)
class Translation:
    """`ids` and `logprobs` cover every token that was written, with the end token."""

    source: str
    text: str
    ids: list[int]
    logprobs: list[float]
    finish_cause: FinishCause
    _translator: "Translator" = field(compare=False, repr=False)

    def alignment(self) -> Grid:
        """[target word, source word]: where the decoder attends as it writes each word.

        It is the mean of all cross-attention heads in the later half of the decoder. The task's prefix
        and the special tokens are left out, and each row is scaled to sum to 1. Attention is not a
        true alignment: the encoder has mixed each word with its neighbours.
        """
        return self._translator.alignment(self.source, self.ids)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the alignment's figure as .svg, .png or .pdf."""
        self.alignment().save(path)

    def __str__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return notebook.text(self.source, self.text)


class Translator:
    """A model, with the prefix and the search that it wants for one language."""

    def __init__(self, model: Model, to: str | None, options: TranslateOptions) -> None:
        checks.keywords(options, TranslateOptions)
        reader = reader_of(model)
        if not isinstance(reader, Seq2SeqReader):
            raise InputError(
                f"translate needs an encoder-decoder model, such as {DEFAULT_MODEL}, and "
                f"{model.name} is not one."
            )
        self.model, self._reader = model, reader
        self._direction = _direction(reader, to)
        own = reader.search_settings.but(**self._direction.settings)
        longest = own.size("max_length", model.config.context) - len(reader.opening)
        chosen = cast("BeamOptions", checks.only(options, BeamOptions))
        self.rules = BeamRules.of(own, chosen, options.get("max_tokens", longest), Sampling())
        self.edits = frozen(checked_edits(options.get("edits")))

    def prompt(self, text: str, target: str | Sequence[int] = "") -> list[int]:
        return self._reader.read(
            Seq2Seq(self._direction.prefix + checked_text(text).strip(), target)
        )

    def search(self, text: str) -> Search:
        search = Search(
            runner_of(self.model), self._reader, self.prompt(text), self.edits, self.rules
        )
        if not text.strip():
            search.skip()
        return search

    def each(self, texts: Iterable[str], batch_size: int) -> Iterator[Translation]:
        """In order. Only the texts in hand are held, so there may be any number."""
        begun = deque[str]()

        def searches() -> Iterator[Search]:
            for text in texts:
                begun.append(text)
                yield self.search(text)

        batch_size = checks.whole("batch_size", batch_size, 1, 1024)
        for search in searched(runner_of(self.model), searches(), batch_size):
            found = search.completion()
            text = found.text.strip()
            yield Translation(
                begun.popleft(), text, found.ids, found.logprobs, found.finish_cause, self
            )

    @property
    def aligning_blocks(self) -> range:
        """Earlier blocks attend widely, or to the end token."""
        return range(self.model.config.n_layers // 2, self.model.config.n_layers)

    def alignment(self, text: str, written: Sequence[int]) -> Grid:
        if not text.strip() or not set(written) - self._reader.special_ids.ends:
            raise InputError("An empty text has no alignment.")
        blocks = self.aligning_blocks
        taps = [f"blocks.{layer}.cross_attn.pattern" for layer in blocks]
        trace = self.model.trace(self.prompt(text, written[:-1]), taps, edits=self.edits)
        pattern = np.mean([trace[tap] for tap in taps], (0, 1))
        title = f"Cross-attention, over all heads of decoder blocks {blocks[0]} to {blocks[-1]}"
        return self.by_word(pattern, text, written, title)

    def by_word(self, pattern: Floats, text: str, written: Sequence[int], title: str) -> Grid:
        """Sums cross-attention, [query, key], by words. A token's query is the position before it."""
        reader, spell = self._reader, self.model.tokenizer.token_text
        first = len(reader.source_opening) + len(
            reader.source_tokenizer.encode(self._direction.prefix.strip())
        )
        source = source_of(self.prompt(text))[first:-1]
        target = [token for token in written if token not in reader.special_ids.ends]
        pattern = pattern[len(reader.opening) - 1 :, first:-1]
        pattern = pattern / np.maximum(pattern.sum(1, keepdims=True), np.float32(1e-30))
        rows, columns = (_words(list(map(spell, ids))) for ids in (target, source))
        values = [[pattern[row, column].sum(1).mean() for column in columns] for row in rows]
        decode = self.model.tokenizer.decode
        return Grid(
            values=np.array(values, np.float32).reshape(len(rows), len(columns)),
            title=title,
            quantity="share of attention",
            row_axis="target word",
            rows=[visible(decode(target[word]).strip()) for word in rows],
            column_axis="source word",
            columns=[visible(decode(source[word]).strip()) for word in columns],
        )


def translate(
    model: Model,
    texts: str | Iterable[str],
    to: str | None = None,
    *,
    batch_size: int = 32,
    progress: bool | None = None,
    **options: Unpack[TranslateOptions],
) -> list[Translation]:
    """Translate each text, which should be a sentence or two, by beam search.

    Args:
        to: The language's code, such as "de". It may be left out if the model knows only one.
        **options: `beams`, `length_penalty`, `early_stopping` and `max_tokens`, as for
            `Model.generate`, but by default the checkpoint's own; and `edits`.
    """
    translator = Translator(model, to, options)
    listed = [texts] if isinstance(texts, str) else as_list(texts, "a list of texts")
    for index, text in enumerate(listed):
        with about_prompt(index, len(listed)):
            translator.prompt(text)
    results: list[Translation] = []
    with progress_bar("Translating", len(listed), "text", progress) as bar:
        for result in translator.each(listed, batch_size):
            if result.finish_cause != "end_of_text":
                warn(f"Translation {len(results)} was cut short, after {len(result.ids):,} tokens.")
            results.append(result)
            bar.update()
    return results


def _direction(reader: Seq2SeqReader, to: str | None) -> Direction:
    directions = reader.directions
    if not directions:
        raise InputError("This checkpoint names no language that it translates into. Try generate.")
    if to is None and len(directions) == 1:
        to = next(iter(directions))
    if not isinstance(to, str) or to not in directions:
        problem = (
            "Say which language you want" if to is None else f"There is no language {to!r:.40}"
        )
        known = checks.listing(sorted(directions), "and")
        raise InputError(f"{problem}. This model translates to {known}.")
    return directions[to]


def _words(tokens: Sequence[str]) -> list[slice]:
    """A word begins at a space. Punctuation at its end is a word of its own."""
    starts = []
    for index, token in enumerate(tokens):
        is_last = index + 1 == len(tokens) or tokens[index + 1].startswith(" ")
        is_closing = is_last and not any(map(str.isalnum, token)) and tokens[index - 1].strip()
        if index == 0 or token.startswith(" ") or is_closing:
            starts.append(index)
    return [
        slice(start, end) for start, end in zip(starts, [*starts[1:], len(tokens)], strict=False)
    ]
