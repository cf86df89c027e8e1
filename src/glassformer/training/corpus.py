"""The text as one row of token ids on disk, and the windows that are cut from it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..core.weights import Ints
from ..engine.prompts.reader import PromptReader
from ..io.text_files import TextFile
from ..support.errors import InputError
from ..support.progress import progress_bar
from ..tokenizers.streaming import encodable_pieces
from .recipe import Recipe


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


class TokenFile:
    """The end is held out. A window has one token more than the context: the last target."""

    def __init__(self, path: Path, reader: PromptReader, recipe: Recipe) -> None:
        self._recipe, self._length = recipe, recipe.context + 1
        self.size = path.stat().st_size // _dtype(reader).itemsize
        self.split = int(self.size * (1 - recipe.held_out))
        if self.split < self._length or (recipe.held_out and self.size - self.split < 2):
            raise InputError(
                f"The corpus is too short: {self.size:,} tokens, of which {self.size - self.split:,} "
                f"are held out. Training needs {self._length:,}, and testing 2. Give more text, or a "
                "smaller --context."
            )
        self._start = [reader.start_token()] if recipe.bos else []
        self._path, self._dtype = path, _dtype(reader)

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
        """The file is not mapped, as Windows could then not remove it."""
        offset = int(start) * self._dtype.itemsize
        ids = np.fromfile(self._path, self._dtype, count, offset=offset).tolist()
        return [*self._start, *ids[len(self._start) :]]
