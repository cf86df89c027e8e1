"""What a run learns from: windows cut from one row of token ids, or a task's own texts."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.weights import Ints
from ..engine.prompts.reader import PromptReader
from ..io.text_files import TextFile
from ..support.errors import InputError
from ..support.progress import progress_bar
from ..tokenizers.streaming import encodable_pieces
from .recipe import Recipe
from .tasks import Task


def _dtype(reader: PromptReader) -> np.dtype:
    return np.dtype("<u2" if reader.config.vocab_size <= 2**16 else "<u4")


def write_tokens(
    files: Sequence[TextFile],
    reader: PromptReader,
    path: Path,
    special: bool,
    progress: bool | None,
) -> None:
    """An end-of-text token stands between files."""
    between = sorted(reader.special_ids.ends)[:1]
    size = sum(file.path.stat().st_size for file in files)
    bar = progress_bar("Tokenizing", size, "B", progress, scale=True)
    with path.open("wb") as tokens, bar:
        for number, file in enumerate(files):
            tokens.write(np.array(between if number else [], _dtype(reader)).tobytes())
            for piece, ids in encodable_pieces(reader.tokenizer, file.chunks(), special):
                reader.checked([max(ids, default=0)])
                tokens.write(np.array(ids, _dtype(reader)).tobytes())
                bar.update(len(piece))


class Corpus:
    """The end is held out. A window has one token more than the context: the last target."""

    def __init__(
        self, read: Callable[[int, int], list[int]], size: int, reader: PromptReader, recipe: Recipe
    ) -> None:
        """`read` gives a count of ids, from a place among `size`."""
        self._recipe, self._length = recipe, recipe.context + 1
        self.size, self.split = size, int(size * (1 - recipe.held_out))
        if self.split < self._length or (recipe.held_out and self.size - self.split < 2):
            raise InputError(
                f"The corpus is too short: {self.size:,} tokens, of which {self.size - self.split:,} "
                f"are held out. Training needs {self._length:,}, and testing 2. Give more text, or a "
                "smaller --context."
            )
        self._start, self._read_ids = [reader.start_token()] if recipe.bos else [], read

    @staticmethod
    def in_file(path: Path, reader: PromptReader, recipe: Recipe) -> "Corpus":
        """The file is not mapped, as Windows could then not remove it."""
        dtype = _dtype(reader)

        def read(start: int, count: int) -> Any:
            return np.fromfile(path, dtype, count, offset=start * dtype.itemsize).tolist()

        return Corpus(read, path.stat().st_size // dtype.itemsize, reader, recipe)

    def batch(self, step: int) -> Ints:
        """[window, token]. It depends on the seed and the step alone, so a run can resume anywhere."""
        random = np.random.default_rng([self._recipe.seed, step])
        starts = random.integers(self.split - self._length + 1, size=self._recipe.batch_size)
        return np.array([self._read(start, self._length) for start in starts], np.int64)

    def held_out(self, most_tokens: int) -> list[list[int]]:
        """Windows that score each held-out token once, or an even sample of them."""
        starts = range(self.split, self.size - 1, self._recipe.context)
        skip = -(-len(starts) * self._recipe.context // most_tokens) or 1
        return [self._read(start, self._length) for start in starts[::skip]]

    def sample_prompt(self) -> list[int]:
        return self._read(0, min(6, self._recipe.context // 2))

    def _read(self, start: int, count: int) -> list[int]:
        return [*self._start, *self._read_ids(int(start), count)[len(self._start) :]]


class TaskTexts:
    """As `Corpus`, with texts that are made as they are needed."""

    size = 0
    _MOST_HELD_OUT = 2000

    def __init__(self, task: Task, reader: PromptReader, recipe: Recipe) -> None:
        self._task, self._recipe, self._tokenizer = task, recipe, reader.tokenizer
        tokens = range(reader.tokenizer.vocab_size)
        self._ids = {reader.tokenizer.token_text(token): token for token in tokens}
        self._held_out = self._examples(0, self._MOST_HELD_OUT)

    def batch(self, step: int) -> Ints:
        return np.array([ids for ids, _ in self._examples(step, self._recipe.batch_size)], np.int64)

    def held_out(self, most_tokens: int) -> list[list[int]]:
        return [ids for ids, _ in self._held_out[: most_tokens // self._recipe.context or 1]]

    def accuracy(self, is_right: NDArray[np.bool_]) -> float:
        """From whether each token of the first held-out texts was the model's best guess."""
        is_counted = np.array(
            [is_knowable[1:] for _, is_knowable in self._held_out[: len(is_right)]]
        )
        if self._task.is_scored_whole:
            return float((is_right | ~is_counted).all(1).mean())
        return float(is_right[is_counted].mean())

    def sample_prompt(self) -> list[int]:
        if self._recipe.context == self._task.settings["context"]:
            return self._tokenizer.encode(self._task.prompt)
        return self._held_out[0][0][: (self._recipe.context + 1) // 2]

    def _examples(self, step: int, count: int) -> list[tuple[list[int], list[bool]]]:
        """Step 0 trains nothing, so its texts are the held-out ones."""
        random, length = np.random.default_rng([self._recipe.seed, step]), self._recipe.context + 1
        made = (self._task.example(random, length, step == 0) for _ in range(count))
        return [
            ([self._ids[token] for token in tokens], is_knowable) for tokens, is_knowable in made
        ]
