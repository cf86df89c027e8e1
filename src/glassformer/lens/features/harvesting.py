"""Streams a corpus through a model as far as one tap, and keeps each unit's strongest passages."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, TypedDict, Unpack

import numpy as np

from ...core.capabilities import require_support
from ...core.edits import Edit, checked_edits
from ...core.weights import Floats
from ...engine.model import Model, reader_of, runner_of
from ...engine.running.batching import batches
from ...engine.running.memory import refuse_beyond_memory
from ...support import checks
from ...support.errors import InputError
from ...support.foreign import as_list, is_list
from ...support.progress import progress_bar
from ...tokenizers.tokenizer import checked_text
from .examples import AFTER, BEFORE, SPAN, TopExamples

if TYPE_CHECKING:
    from ...scoring.perplexity.documents import Document

MOST_EXAMPLES = 1000
_DEFAULT_WINDOW = 128
_UNITS_IN_A_PLAIN_ROW = 8192  # an SAE's tap is much wider


class HarvestOptions(TypedDict, total=False):
    window: int | None
    bos: bool
    special: bool
    edits: Iterable[Edit]


class Window(NamedTuple):
    """Consecutive tokens of a document, which the model has read together."""

    document: int
    start: int
    ids: list[int]
    values: Floats  # [token, unit]


class Harvester:
    def __init__(self, model: Model, tap: str, options: HarvestOptions) -> None:
        require_support(model.config, "harvest")
        self.model, self._runner, self._reader = model, runner_of(model), reader_of(model)
        taps = self._runner.taps(tap)
        if len(taps) != 1 or "key" in taps[0].axes:
            raise InputError(f"A harvest is of one tap that has a row for each token, not {tap!r}.")
        self.tap = taps[0]
        self.units = math.prod(self.tap.shape(model.config, 1))
        special = self._reader.special_ids
        has_start = options.get("bos", special.start is not None and special.knows_start)
        self._start = [self._reader.start_token()] if has_start else []
        context, window = model.config.context, options.get("window")
        window = min(_DEFAULT_WINDOW, context) if window is None else window
        self._window = checks.whole("window", window, 2, context)
        self._special = options.get("special")
        self._edits = checked_edits(options.get("edits"))
        self.description: dict[str, object] = {
            "model": model.name,
            "revision": model.revision,
            "precision": model.precision,
            "tap": self.tap.name,
            "window": self._window,
            "bos": bool(has_start),
            "edits": list(map(repr, self._edits)),
        }

    def windows(
        self, documents: Iterable["Document"], advance: Callable[[int], object]
    ) -> Iterator[Window]:
        """Each window's activations, without the start token's. `advance` gets the bytes done."""
        runner, spell = self._runner, self.model.tokenizer.token_bytes
        weight = math.ceil(self.units / _UNITS_IN_A_PLAIN_ROW)
        is_empty = True
        for batch in batches(self._split(documents), lambda window: len(window[2]) + 1, weight):
            texts = ([*self._start, *ids] for _, _, ids in batch)
            sequences = [runner.sequence(ids, self._edits, [self.tap]) for ids in texts]
            runner.record(sequences)
            for (document, start, ids), sequence in zip(batch, sequences, strict=True):
                values = sequence.recorded()[self.tap.name][len(self._start) :]
                if not np.isfinite(values).all():
                    raise InputError(f"{self.tap.name} is not finite in document {document:,}.")
                yield Window(document, start, ids, values.reshape(len(ids), -1))
                advance(sum(len(spell(token)) for token in ids))
                is_empty = False
        if is_empty:
            raise InputError("There is no text to harvest.")

    def _split(self, documents: Iterable["Document"]) -> Iterator[tuple[int, int, list[int]]]:
        for number, document in enumerate(documents):
            pieces = document.pieces(self.model.tokenizer, self._special)
            tokens = (token for _, ids in pieces for token in ids)
            start = 0
            while ids := list(islice(tokens, self._window - len(self._start))):
                self._reader.checked([max(ids)])
                yield number, start, ids
                start += len(ids)


class ExampleKeeper:
    """Each unit's `k` strongest passages so far, of the windows that it is given."""

    def __init__(self, harvester: Harvester, k: int) -> None:
        units, k = harvester.units, checks.whole("k", k, 1, MOST_EXAMPLES)
        job = f"{k:,} passages for each of {units:,} units"
        refuse_beyond_memory(2 * 8 * units * k * SPAN, job, "Keep fewer.")
        self._harvester = harvester
        self._peaks = np.full((units, k), -np.inf, np.float32)
        self._places = np.full((units, k, 2), -1, np.int64)  # the document, and the position in it
        self._ids = np.full((units, k, SPAN), -1, np.int32)
        self._values = np.zeros((units, k, SPAN), np.float32)
        self._fired = np.zeros(units, np.int64)
        self._tokens = 0

    def add(self, window: Window) -> None:
        """A window gives a unit at most one passage, so that one phrase does not fill its list."""
        self._fired += (window.values > 0).sum(0)
        self._tokens += len(window.ids)
        best = window.values.max(0)
        # A unit that never fires gets no passage.
        better = np.flatnonzero((best > self._peaks.min(1)) & (best != 0))
        rows, slots = window.values[:, better].argmax(0), self._peaks[better].argmin(1)
        around = rows[:, None] + np.arange(-BEFORE, AFTER + 1)
        inside = around.clip(0, len(window.ids) - 1)
        self._peaks[better, slots] = best[better]
        self._places[better, slots, 0] = window.document
        self._places[better, slots, 1] = window.start + rows
        self._ids[better, slots] = np.where(around == inside, np.array(window.ids)[inside], -1)
        nearby = window.values[inside, better[:, None]]
        self._values[better, slots] = np.where(around == inside, nearby, 0)

    def examples(self) -> TopExamples:
        places, ids = self._places, self._ids
        ranks = np.lexsort((places[..., 1], places[..., 0], -self._peaks))
        order = np.arange(len(ids))[:, None], ranks
        spell = self._harvester.model.tokenizer.token_bytes
        return TopExamples(
            description=self._harvester.description | {"tokens": self._tokens},
            frequency=(self._fired / self._tokens).astype(np.float32),
            _places=places[order],
            _ids=ids[order],
            _values=self._values[order],
            _texts={token: spell(token) for token in np.unique(ids[ids >= 0]).tolist()},
        )


def select_examples(harvester: Harvester, windows: Iterable[Window], k: int) -> TopExamples:
    keeper = ExampleKeeper(harvester, k)
    for window in windows:
        keeper.add(window)
    return keeper.examples()


def top_examples(
    model: Model,
    texts: str | Iterable[str],
    tap: str,
    k: int = 10,
    *,
    progress: bool | None = None,
    **options: Unpack[HarvestOptions],
) -> TopExamples:
    """The `k` passages in which each neuron or feature of a tap is largest. `texts` may be a generator.

    Keyword Args:
        window (int): Each text is cut into windows of this many tokens, 128 by default.
        bos (bool): Whether each window begins with the start token, as it does by default.
    """
    from ...scoring.perplexity.documents import Document

    checks.keywords(options, HarvestOptions)
    harvester = Harvester(model, tap, options)
    texts = [texts] if isinstance(texts, str) else texts
    if not is_list(texts):
        as_list(texts, "a list of texts")
    documents = (Document([checked_text(text)]) for text in texts)
    with progress_bar("Harvesting", None, "B", progress, scale=True) as bar:
        return select_examples(harvester, harvester.windows(documents, bar.update), k)
