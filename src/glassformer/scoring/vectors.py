"""A vector for each word, from any of the model's taps."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice, pairwise
from pathlib import Path
from typing import IO, Any, Literal, TypeAlias, Unpack, overload

import numpy as np

from ..core.weights import Floats
from ..engine.model import Model, runner_of
from ..engine.running.batching import batches
from ..io.writing import replacing
from ..support import checks
from ..support.errors import InputError
from .predictors.texts import Tokenized
from .words import Text, TextOptions, WordScorer, with_contexts

Pool: TypeAlias = Literal["mean", "last", "first"]
POOLS = {"mean": slice(None), "last": slice(-1, None), "first": slice(1)}


@overload
def word_vectors(  # type: ignore[overload-overlap]
    model: Model,
    text: str,
    tap: str,
    *,
    pool: Pool = "mean",
    context: str = "",
    **options: Unpack[TextOptions],
) -> Floats: ...
@overload
def word_vectors(
    model: Model,
    text: Iterable[Text],
    tap: str,
    *,
    pool: Pool = "mean",
    context: str | Iterable[str] = "",
    **options: Unpack[TextOptions],
) -> list[Floats]: ...
@overload
def word_vectors(
    model: Model,
    text: str | Iterable[Text],
    tap: list[str],
    *,
    pool: Pool = "mean",
    context: str | Iterable[str] = "",
    **options: Unpack[TextOptions],
) -> dict[str, Any]: ...
def word_vectors(
    model: Model,
    text: str | Iterable[Text],
    tap: str | list[str],
    *,
    pool: Pool = "mean",
    context: str | Iterable[str] = "",
    **options: Unpack[TextOptions],
) -> Any:
    """A tap's value for each word that `surprisal` finds: [word, d], or a list for a list of texts.

    Args:
        tap: Such as "blocks.5.resid_post". Heads are laid end to end. A list of names or
            patterns gives a dict by tap, from one pass.
        pool: Of a word's tokens, take the "mean", the "last" or the "first". A word with none is NaN.
        context: Read first, and given no vectors.
        **options: The start token, joining, windows and edits, as in `surprisal`.
    """
    checks.keywords(options, TextOptions)
    scorer = WordScorer(model, **options)
    reader = VectorReader(scorer, tap, pool)
    texts = [scorer.tokenized(*own) for own in with_contexts(text, context)]
    arrays = []
    for tokenized, tokens in zip(texts, reader.of_tokens(texts), strict=True):
        words = [reader.pooled(tokens[start:stop]) for start, stop in pairwise(tokenized.cuts)]
        arrays.append(np.array(words, np.float32).reshape(-1, reader.width))
    found = {}
    for name, columns in reader.columns.items():
        own = [np.ascontiguousarray(array[:, columns]) for array in arrays]
        found[name] = own[0] if isinstance(text, str) else own
    return found.popitem()[1] if isinstance(tap, str) else found


class VectorReader:
    """Reads taps at each token, in the windows that `scorer` reads, with nothing masked."""

    def __init__(self, scorer: WordScorer, tap: str | list[str], pool: str) -> None:
        self._scorer, self._runner = scorer, runner_of(scorer.model)
        self._pool = POOLS[checks.choice("pool", pool, POOLS)]
        self._taps = taps = self._runner.taps(tap)
        if isinstance(tap, str) and len(taps) > 1:
            raise InputError(
                f"{tap!r:.60} is {len(taps)} taps. Name one tap, or give word_vectors a list."
            )
        if not taps or any(own.position_axis for own in taps):
            raise InputError(
                f"Vectors come from one tap that has a value at each position, such as "
                f"'blocks.5.resid_post', and not from {tap!r:.60}."
            )
        if "context_words" in scorer.settings:
            raise InputError("Vectors are read from the whole text, so they take no context_words.")
        self.columns: dict[str, slice] = {}
        self.width = 0
        for own in taps:
            start = self.width
            self.width += math.prod(own.shape(self._runner.config, 1))
            self.columns[own.name] = slice(start, self.width)

    def of_tokens(self, texts: Iterable[Tokenized]) -> Iterator[Floats]:
        """[token, d] for each text, with its context's tokens."""
        prompts = [list(self._scorer.predictor.prompts(text.ids)) for text in texts]
        rows = self._read(prompt for own in prompts for prompt in own)
        for own in prompts:
            yield np.concatenate([np.empty((0, self.width), np.float32), *islice(rows, len(own))])

    def pooled(self, tokens: Floats) -> Floats:
        if not len(tokens):
            return np.full(self.width, np.nan, np.float32)
        return np.asarray(tokens[self._pool].mean(0))

    def _read(self, prompts: Iterable[tuple[list[int], range]]) -> Iterator[Floats]:
        runner, edits = self._runner, self._scorer.readout.edits
        for batch in batches(prompts, lambda prompt: len(prompt[0])):
            sequences = [runner.sequence(ids, edits, self._taps) for ids, _ in batch]
            runner.record(sequences)
            for sequence, (_, positions) in zip(sequences, batch, strict=True):
                recorded, rows = sequence.recorded(), slice(positions.start, positions.stop)
                yield np.hstack(
                    [recorded[name].reshape(len(sequence), -1)[rows] for name in self.columns]
                )


class VectorFile:
    """Takes vectors as texts are scored, and writes them in the order of the table's rows."""

    def __init__(self, kept: IO[bytes], output: IO[bytes], width: int) -> None:
        self._kept, self._output, self._width = kept, output, width
        self._rows = 0
        self.write_header()

    def keep(self, vector: Floats) -> int:
        """Returns where it is."""
        place = self._kept.seek(0, 2)
        self._kept.write(vector.astype("<f4").tobytes())
        return place

    def add_row(self, place: int) -> None:
        self._kept.seek(place)
        self._output.write(self._kept.read(4 * self._width))
        self._rows += 1

    def write_header(self) -> None:
        """NumPy pads a header so that it is as long for any number of rows."""
        self._output.seek(0)
        header = {"descr": "<f4", "fortran_order": False, "shape": (self._rows, self._width)}
        np.lib.format.write_array_header_1_0(self._output, header)


@contextmanager
def vector_file(path: Path, width: int) -> Iterator[VectorFile]:
    with (
        replacing(path) as partial,
        partial.open("wb") as output,
        tempfile.TemporaryFile(dir=partial.parent) as kept,
    ):
        file = VectorFile(kept, output, width)
        yield file
        file.write_header()
